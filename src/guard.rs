//! One transaction's locks, as a value that must be ended.

use std::{
    collections::BTreeSet,
    future::{Future, pending},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::watch,
    task::AbortHandle,
    time::{Instant, sleep, sleep_until, timeout_at},
};

use crate::{
    Acquire, BranchId, CloseReason, Error, Filter, Grant, ListLocks, Locks, MarkRollbacking,
    ReleaseTransaction, Released, Renew, Resource, Rows, Xid,
};

/// How often a guard without a lease asks whether an operator has taken its rows.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// How long a guard without a lease goes without an answer before it reports that it cannot know.
const WATCH_PATIENCE: Duration = Duration::from_secs(30);

/// The locks of one xid, from its first acquire to an explicit [`commit`](Self::commit) or
/// [`rollback`](Self::rollback). It needs a tokio runtime with timers. Prefer
/// [`Locks::transaction`], which ends by itself, unless the xid is given to you.
///
/// **Dropping a guard releases nothing.** It stops renewing and logs a warning, just as if the
/// process had died. Without a lease, and once `rollback` has marked the xid, the rows stay held
/// until someone finishes the undo and releases them. With a lease and no mark they lapse with it:
/// changes that were committed locally are then open to other writers, and a later undo would
/// overwrite their work.
///
/// ```no_run
/// # use std::time::Duration;
/// # async fn transfer(locks: rowlock::Locks) -> Result<(), rowlock::Error> {
/// let guard = locks.guard("10.0.0.1:8091:7".parse()?).lease(Duration::from_secs(30));
/// guard.acquire(1, "shop".parse()?, "orders:17".parse()?, |acquire| acquire.owner("orders")).await?;
/// tokio::select! {
///     () = async { /* change the rows */ } => {}
///     why = guard.lost() => return Err(why),
/// }
/// guard.commit().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "end a guard with `commit` or `rollback`: dropping it releases nothing"]
pub struct Guard {
    locks: Locks,
    xid: Xid,
    lease: Option<Duration>,
    keeper: Mutex<Option<Keeper>>,
    lost: watch::Sender<Option<Error>>,
    asked_in: AskedIn,
}

/// The resources in which an xid has asked for rows, granted or not. They are known only if the guard
/// has made the xid up, since nobody else can then have used it.
#[derive(Clone, Debug, Default)]
struct AskedIn(Option<Arc<Mutex<BTreeSet<Resource>>>>);

impl AskedIn {
    fn add(&self, resource: &Resource) {
        if let Some(resources) = &self.0 {
            resources.lock().unwrap_or_else(PoisonError::into_inner).insert(resource.clone());
        }
    }

    /// It is empty if they are not known.
    fn resources(&self) -> BTreeSet<Resource> {
        let known = self.0.as_ref().map(|it| it.lock().unwrap_or_else(PoisonError::into_inner));
        known.map(|resources| resources.clone()).unwrap_or_default()
    }
}

impl Locks {
    /// A guard for the locks of one xid. See [`Guard`] for what dropping it means.
    pub fn guard(&self, xid: Xid) -> Guard {
        let (keeper, lost) = (Mutex::new(None), watch::Sender::new(None));
        Guard { locks: self.clone(), xid, lease: None, keeper, lost, asked_in: AskedIn::default() }
    }

    pub(crate) fn guard_for_fresh_xid(&self) -> Guard {
        let mut guard = self.guard(Xid::fresh());
        guard.asked_in = AskedIn(Some(Arc::default()));
        guard
    }
}

impl Guard {
    /// Puts the locks under a lease, renewed in the background. Call it before the first acquire.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = Some(lease);
        self
    }

    /// The transaction.
    pub fn xid(&self) -> &Xid {
        &self.xid
    }

    /// Takes rows for one branch, as [`acquire`](Self::acquire) does with no options.
    pub async fn acquire_now(
        &self,
        branch_id: impl Into<BranchId>,
        resource: Resource,
        rows: Rows,
    ) -> Result<Grant, Error> {
        self.acquire(branch_id, resource, rows, |request| request).await
    }

    /// Takes rows for one branch. `options` may add a wait, an owner or flags to the request.
    ///
    /// Dropping the future withdraws an unsent acquire. A sent one is covered by the guard's end.
    pub async fn acquire(
        &self,
        branch_id: impl Into<BranchId>,
        resource: Resource,
        rows: Rows,
        options: impl FnOnce(Acquire) -> Acquire,
    ) -> Result<Grant, Error> {
        let mut request = options(Acquire::new(self.xid.clone(), branch_id, resource, rows));
        request.lease = request.lease.max(self.lease);
        let (lease, asked) = (request.lease, Instant::now());
        let grant = self.locks.acquire(request).await?;
        if grant.fence.is_some() {
            self.keep(lease, asked).await;
        }
        Ok(grant)
    }

    /// Resolves when the locks are lost ([`Error::Closed`], [`Error::NoLease`]) or can no longer be
    /// known to be held ([`Error::Unavailable`]). Under a lease, that is before it can have lapsed.
    ///
    /// Dropping the future changes nothing.
    pub fn lost(&self) -> impl Future<Output = Error> + Send + use<> {
        let mut lost = self.lost.subscribe();
        async move {
            let why = lost.wait_for(Option::is_some).await.ok().and_then(|why| why.clone());
            match why {
                Some(why) => why,
                None => pending().await,
            }
        }
    }

    /// Releases and closes the xid. Once the future has been polled, the release goes ahead.
    ///
    /// [`Error::Closed`] and [`Error::NoLease`] mean that the locks were lost before this, so others
    /// may have changed the rows. After any other failure, repeat the release with
    /// [`Locks::release_transaction`].
    pub async fn commit(self) -> Result<Released, Error> {
        let known_loss = self.known_loss().filter(is_definite_loss);
        let keeper = self.take_keeper_for_ending();
        let release = ReleaseTransaction::new(self.xid.clone()).close();
        let released = self.locks.release_transaction(release).await?;
        if let Some(loss) = known_loss {
            return Err(loss);
        }
        let had_rows = keeper.is_some();
        if had_rows {
            confirm_held(&self.locks, &self.xid, released).await?;
        }
        Ok(released)
    }

    /// Marks the xid rollbacking, runs `undo` with the rows still held, and then releases them.
    ///
    /// If the mark fails, `undo` is not run: after [`Error::Closed`] the rows may belong to someone
    /// else. If `undo` fails, or the future is dropped after the mark, the rows stay held for good,
    /// for whoever finishes the undo.
    pub async fn rollback<E: From<Error>>(
        self,
        undo: impl Future<Output = Result<(), E>>,
    ) -> Result<Released, E> {
        let keeper = self.take_keeper_for_ending();
        self.locks.mark_rollbacking(MarkRollbacking::new(self.xid.clone())).await?;
        // The mark has ended the lease, but an operator can still take the rows.
        if let Some(keeper) = keeper {
            drop(keeper);
            self.watch(false, watch_rows(self.locks.clone(), self.xid.clone()));
        }
        undo.await?;
        Ok(self.commit().await?)
    }

    /// The owner of a fresh xid calls this before each acquire.
    pub(crate) fn note_resource(&self, resource: &Resource) {
        self.asked_in.add(resource);
    }

    /// The resources in which the xid has asked for rows. It is empty if they are not known.
    pub(crate) fn resources(&self) -> BTreeSet<Resource> {
        self.asked_in.resources()
    }

    /// What [`lost`](Self::lost) has reported, if anything.
    pub(crate) fn known_loss(&self) -> Option<Error> {
        self.lost.borrow().clone()
    }

    /// The keeper goes on renewing until it is dropped, since an ending can take longer than the
    /// lease. But it no longer takes the effects of that ending for a loss.
    pub(crate) fn take_keeper_for_ending(&self) -> Option<Keeper> {
        self.keeper().take().inspect(|keeper| keeper.is_ending.store(true, Relaxed))
    }

    /// Starts looking after the rows that were granted to a request made at `asked`.
    async fn keep(&self, lease: Option<Duration>, mut asked: Instant) {
        let (locks, xid) = (self.locks.clone(), self.xid.clone());
        let renews = self.keeper().as_ref().map(|keeper| keeper.renews);
        match (lease, renews) {
            (Some(lease), None | Some(false)) => {
                // After a long wait, the time of asking says little about when the lease began.
                let now = Instant::now();
                if now - asked > lease / 3
                    && locks
                        .renew(Renew::new(xid.clone(), lease).resources(self.resources()))
                        .await
                        .is_ok()
                {
                    asked = now;
                }
                self.watch(true, renew(locks, xid, self.asked_in.clone(), lease, asked));
            }
            (None, None) => self.watch(false, watch_rows(locks, xid)),
            _ => {}
        }
    }

    fn watch(&self, renews: bool, until_lost: impl Future<Output = Error> + Send + 'static) {
        let (lost, is_ending) = (self.lost.clone(), Arc::new(AtomicBool::new(false)));
        let has_begun_to_end = is_ending.clone();
        let task = tokio::spawn(async move {
            let why = until_lost.await;
            let follows_from_ending = matches!(
                why,
                Error::NoLease { .. } | Error::Closed { reason: CloseReason::Released, .. }
            );
            if !(follows_from_ending && has_begun_to_end.load(Relaxed)) {
                lost.send_replace(Some(why));
            }
        });
        *self.keeper() = Some(Keeper { task: task.abort_handle(), renews, is_ending });
    }

    fn keeper(&self) -> MutexGuard<'_, Option<Keeper>> {
        self.keeper.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if self.keeper().take().is_some() {
            tracing::warn!(xid = %self.xid, "guard dropped unfinished: its rows stay held, or lapse with their lease");
        }
    }
}

/// The task that renews or watches a guard's rows.
#[derive(Debug)]
pub(crate) struct Keeper {
    task: AbortHandle,
    renews: bool,
    is_ending: Arc<AtomicBool>,
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Renews a lease that began no earlier than `renewed`, until it is lost or may have lapsed.
async fn renew(
    locks: Locks,
    xid: Xid,
    asked_in: AskedIn,
    lease: Duration,
    mut renewed: Instant,
) -> Error {
    // A third of the lease passes between renewals, which leaves time for several to fail.
    let mut next = renewed + lease / 3;
    loop {
        // The last tenth is the owner's, to stop in, and covers clocks that run unevenly.
        let known_until = renewed + lease - lease / 10;
        sleep_until(next.min(known_until)).await;
        let asked = Instant::now();
        let renewal = Renew::new(xid.clone(), lease).resources(asked_in.resources());
        match timeout_at(known_until, locks.renew(renewal)).await {
            Ok(Ok(_)) => (renewed, next) = (asked, asked + lease / 3),
            Ok(Err(lost @ (Error::Closed { .. } | Error::NoLease { .. }))) => return lost,
            Ok(Err(_)) if asked < known_until => next = Instant::now() + lease / 20,
            _ => return Error::unavailable(format!("the lease of {xid} was not renewed in time")),
        }
    }
}

/// Watches rows that have no lease, until they are gone or the database has long been silent.
async fn watch_rows(locks: Locks, xid: Xid) -> Error {
    let mut seen = Instant::now();
    loop {
        sleep(WATCH_INTERVAL).await;
        let any_row = ListLocks::new(Filter::default().xid(xid.clone())).limit(1);
        match locks.list_locks(any_row).await {
            Ok(page) if page.items.is_empty() => break,
            Ok(_) => seen = Instant::now(),
            Err(silent) if seen.elapsed() > WATCH_PATIENCE => return silent,
            Err(_) => {}
        }
    }
    let reason = why_closed(&locks, &xid).await.unwrap_or(CloseReason::Released);
    Error::Closed { xid, reason }
}

/// Fails if an xid that had rows lost them before the release that answered `released`.
pub(crate) async fn confirm_held(
    locks: &Locks,
    xid: &Xid,
    released: Released,
) -> Result<(), Error> {
    if released.rows > 0 {
        return Ok(());
    }
    // The rows may have gone since the keeper last looked. Or the release was repeated after a
    // lost reply, and then the xid is closed as `released`.
    match why_closed(locks, xid).await? {
        CloseReason::Released | CloseReason::Rollbacking => Ok(()),
        reason => Err(Error::Closed { xid: xid.clone(), reason }),
    }
}

/// Why an xid has no rows any more. It has no lease either, so the renewal only asks.
async fn why_closed(locks: &Locks, xid: &Xid) -> Result<CloseReason, Error> {
    match locks.renew(Renew::new(xid.clone(), WATCH_PATIENCE)).await {
        Err(Error::Closed { reason, .. }) => Ok(reason),
        Ok(_) | Err(Error::NoLease { .. }) => Ok(CloseReason::Released),
        Err(failure) => Err(failure),
    }
}

/// An outage is none: the rows may well be held still.
pub(crate) fn is_definite_loss(why: &Error) -> bool {
    matches!(why, Error::Closed { .. } | Error::NoLease { .. })
}
