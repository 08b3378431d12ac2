//! A transaction that ends by itself, however its body ends.

mod ending;
mod register;

use std::{
    fmt::{self, Display},
    panic::{AssertUnwindSafe, resume_unwind},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};

use ending::{Ending, Exit};
pub(crate) use register::Register;

use crate::{Acquire, CloseReason, Error, Grant, Guard, Locks, Resource, Rows, Xid};

type UndoStep = BoxFuture<'static, Result<(), String>>;

/// The settings of a transaction that is yet to [`run`](Self::run), from [`Locks::transaction`].
#[derive(Debug)]
#[must_use = "a transaction does nothing until it is run"]
pub struct ScopedTransaction {
    locks: Locks,
    lease: Option<Duration>,
    owner: Option<String>,
}

impl Locks {
    /// Begins a transaction that makes up its xid, numbers its branches, and ends by itself.
    ///
    /// ```no_run
    /// # use rowlock::{Error, Locks, Rows};
    /// # async fn take_one() -> Result<(), Error> { Ok(()) }
    /// # async fn put_one_back() -> Result<(), Error> { Ok(()) }
    /// # async fn charge() -> Result<(), Error> { Ok(()) }
    /// # async fn order(locks: &Locks) -> Result<(), Error> {
    /// locks.transaction().run(async |tx| {
    ///     tx.acquire("shop".parse()?, Rows::of("stock", [7])?).await?;
    ///     take_one().await?;
    ///     tx.on_rollback(put_one_back());
    ///     charge().await
    /// }).await
    /// # }
    /// ```
    pub fn transaction(&self) -> ScopedTransaction {
        ScopedTransaction { locks: self.clone(), lease: None, owner: None }
    }
}

impl ScopedTransaction {
    /// Puts the locks under a lease, renewed in the background. If this process dies they lapse,
    /// undone or not.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = Some(lease);
        self
    }

    /// Says which service or session asks, for whoever is refused because of it.
    pub fn owner(mut self, owner: impl Into<String>) -> Self {
        self.owner = Some(owner.into());
        self
    }

    /// Runs `body`, and then ends the transaction. It needs a tokio runtime with timers.
    ///
    /// After `Ok` it releases and closes the xid, and fails with [`Error::LocksLost`] if the rows
    /// were not held to the end. After an error or a panic it marks the xid, runs the undo steps,
    /// last first, releases, and passes the error or the panic on. If the mark or a step fails, the
    /// error is [`Error::RollbackFailed`] instead. A release that cannot be confirmed is repeated
    /// in the background, and [`Locks::close`] waits for that.
    ///
    /// Dropping the future drops `body`, and the transaction ends in the background as after an
    /// error. An ending that has begun goes on.
    pub async fn run<T, E, F>(self, body: impl FnOnce(Scope) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error> + Display,
    {
        let Self { locks, lease, owner } = self;
        let guard: Guard = match lease {
            Some(lease) => locks.guard_for_fresh_xid().lease(lease),
            None => locks.guard_for_fresh_xid(),
        };
        locks.register().begin(guard.xid())?;
        let scope = Scope(Arc::new(Shared { locks, guard, owner, progress: Mutex::default() }));
        let ending = Ending::new(scope.clone());
        match AssertUnwindSafe(async { body(scope).await }).catch_unwind().await {
            Ok(Ok(value)) => {
                ending.run(Exit::Normal).await?;
                Ok(value)
            }
            Ok(Err(error)) => {
                let exit = Exit::Failed(error.to_string());
                ending.run(exit).await?;
                Err(error)
            }
            Err(panic) => {
                // A failure to roll back has been logged, and the panic has to go on.
                ending.run(Exit::Failed("it panicked".to_owned())).await.ok();
                resume_unwind(panic)
            }
        }
    }
}

/// A running [`ScopedTransaction`], as its body sees it. Its clones may go to other tasks.
#[derive(Clone)]
pub struct Scope(Arc<Shared>);

struct Shared {
    locks: Locks,
    guard: Guard,
    owner: Option<String>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    branches: i64,
    undo_steps: Vec<UndoStep>,
    has_ended: bool,
}

impl Scope {
    /// The xid that was made up for the transaction.
    pub fn xid(&self) -> &Xid {
        self.0.guard.xid()
    }

    /// Takes rows as a new branch, and is refused at once if another xid holds one.
    ///
    /// Dropping the future withdraws an unsent acquire. A sent one is covered by the ending.
    pub async fn acquire(&self, resource: Resource, rows: Rows) -> Result<Grant, Error> {
        self.acquire_with(resource, rows, |request| request).await
    }

    /// Like [`acquire`](Self::acquire), with `options` that add a wait or flags to the request.
    pub async fn acquire_with(
        &self,
        resource: Resource,
        rows: Rows,
        options: impl FnOnce(Acquire) -> Acquire,
    ) -> Result<Grant, Error> {
        if let Some(why) = self.0.guard.known_loss() {
            return Err(locks_lost(self.xid(), why));
        }
        let branch_id: i64 = self.next_branch(&resource)?;
        let labelled = |mut request: Acquire| {
            request.owner.clone_from(&self.0.owner);
            options(request)
        };
        self.0.guard.acquire(branch_id, resource, rows, labelled).await
    }

    /// Registers a step that undoes a change. It is run, with the rows still held, only if the
    /// body fails, panics or is dropped. Steps run last first, and the first failure stops them.
    pub fn on_rollback<E: Display>(
        &self,
        step: impl Future<Output = Result<(), E>> + Send + 'static,
    ) {
        let mut progress = self.progress();
        if progress.has_ended {
            tracing::error!(xid = %self.xid(), "an undo step came after the end, and will not run");
            return;
        }
        progress.undo_steps.push(step.map(|done| done.map_err(|error| error.to_string())).boxed());
    }

    /// Resolves with [`Error::LocksLost`] when the rows are lost, or can no longer be known to be
    /// held. Under a lease, that is before it can have lapsed. Dropping the future changes nothing.
    pub fn lost(&self) -> impl Future<Output = Error> + Send + use<> {
        let xid: Xid = self.xid().clone();
        self.0.guard.lost().map(move |why| locks_lost(&xid, why))
    }

    fn next_branch(&self, resource: &Resource) -> Result<i64, Error> {
        let mut progress = self.progress();
        if progress.has_ended {
            return Err(Error::Closed { xid: self.xid().clone(), reason: CloseReason::Released });
        }
        // Under this lock, so that an ending on another thread cannot leave the resource out.
        self.0.guard.note_resource(resource);
        progress.branches += 1;
        Ok(progress.branches)
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.0.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").field("xid", self.xid()).finish_non_exhaustive()
    }
}

fn locks_lost(xid: &Xid, why: Error) -> Error {
    Error::LocksLost { xid: xid.clone(), why: Box::new(why) }
}
