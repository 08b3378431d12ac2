//! One transaction's locks, as a value that must be ended.

use std::{
    future::{Future, pending},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::watch,
    task::AbortHandle,
    time::{Instant, sleep, sleep_until, timeout_at},
};

use crate::{
    Acquire, BranchId, Error, Filter, Grant, ListLocks, Locks, MarkRollbacking, ReleaseTransaction,
    Released, Renew, Resource, Rows, Xid,
};

/// How often a guard without a lease asks whether an operator has taken its rows.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// How long a guard without a lease goes without an answer before it reports that it cannot know.
const WATCH_PATIENCE: Duration = Duration::from_secs(30);

/// The locks of one xid, from its first acquire to an explicit [`commit`](Self::commit) or
/// [`rollback`](Self::rollback). It needs a tokio runtime with timers.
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
}

impl Guard {
    pub(crate) fn new(locks: Locks, xid: Xid) -> Self {
        let (keeper, lost) = (Mutex::new(None), watch::Sender::new(None));
        Self { locks, xid, lease: None, keeper, lost }
    }

    /// Puts the locks under a lease, renewed in the background. Call it before the first acquire.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = Some(lease);
        self
    }

    /// The transaction.
    pub fn xid(&self) -> &Xid {
        &self.xid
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

    /// Releases and closes the xid. After a failure, repeat that with
    /// [`Locks::release_transaction`]. Once the future has been polled, the release goes ahead.
    pub async fn commit(self) -> Result<Released, Error> {
        // A renewal that came after the release would report the locks as lost.
        self.keeper().take();
        self.locks.release_transaction(ReleaseTransaction::new(self.xid.clone()).close()).await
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
        // The mark ends the lease, but an operator can still take the rows.
        if self.keeper().take().is_some() {
            self.watch(false, watch_rows(self.locks.clone(), self.xid.clone()));
        }
        self.locks.mark_rollbacking(MarkRollbacking::new(self.xid.clone())).await?;
        undo.await?;
        Ok(self.commit().await?)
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
                    && locks.renew(Renew::new(xid.clone(), lease)).await.is_ok()
                {
                    asked = now;
                }
                self.watch(true, renew(locks, xid, lease, asked));
            }
            (None, None) => self.watch(false, watch_rows(locks, xid)),
            _ => {}
        }
    }

    fn watch(&self, renews: bool, until_lost: impl Future<Output = Error> + Send + 'static) {
        let lost = self.lost.clone();
        let task = tokio::spawn(async move { lost.send_replace(Some(until_lost.await)) });
        *self.keeper() = Some(Keeper { task: task.abort_handle(), renews });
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
struct Keeper {
    task: AbortHandle,
    renews: bool,
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Renews a lease that began no earlier than `renewed`, until it is lost or may have lapsed.
async fn renew(locks: Locks, xid: Xid, lease: Duration, mut renewed: Instant) -> Error {
    // A third of the lease passes between renewals, which leaves time for several to fail.
    let mut next = renewed + lease / 3;
    loop {
        // The last tenth is the owner's, to stop in, and covers clocks that run unevenly.
        let known_until = renewed + lease - lease / 10;
        sleep_until(next.min(known_until)).await;
        let asked = Instant::now();
        match timeout_at(known_until, locks.renew(Renew::new(xid.clone(), lease))).await {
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
    // With no rows there is no lease to extend, so this only asks what closed the xid.
    match locks.renew(Renew::new(xid.clone(), WATCH_INTERVAL)).await {
        Err(closed @ Error::Closed { .. }) => closed,
        _ => Error::Closed { xid, reason: crate::CloseReason::Released },
    }
}
