//! What the body of a scoped transaction works with.

use std::{
    fmt::{self, Display},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures_util::{FutureExt, future::BoxFuture};

use crate::{Acquire, CloseReason, Error, Grant, Guard, Locks, Resource, Rows, Xid};

pub(super) type UndoStep = BoxFuture<'static, Result<(), String>>;

/// A running [`ScopedTransaction`](crate::ScopedTransaction), as its body sees it. Its clones may go to other tasks.
#[derive(Clone)]
pub struct Scope(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub locks: Locks,
    pub guard: Guard,
    owner: Option<String>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
pub(super) struct Progress {
    branches: i64,
    pub undo_steps: Vec<UndoStep>,
    pub has_ended: bool,
}

impl Scope {
    pub(super) fn new(locks: Locks, guard: Guard, owner: Option<String>) -> Self {
        Self(Arc::new(Shared { locks, guard, owner, progress: Mutex::default() }))
    }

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

    pub(super) fn progress(&self) -> MutexGuard<'_, Progress> {
        self.0.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").field("xid", self.xid()).finish_non_exhaustive()
    }
}

pub(super) fn locks_lost(xid: &Xid, why: Error) -> Error {
    Error::LocksLost { xid: xid.clone(), why: Box::new(why) }
}
