//! The end of a scoped transaction. It is a task of its own, so that no cancellation can stop it
//! between the mark and the release.

use std::{mem, panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use tokio::{runtime::Handle, sync::oneshot, time::sleep};
use tracing::Instrument;

use super::running::{Scope, UndoStep, locks_lost};
use crate::{
    Error, Locks, MarkRollbacking, ReleaseTransaction, Released, Resource, Xid,
    guard::{Keeper, confirm_held, is_definite_loss},
};

/// A request that fails at once is not repeated in a tight loop.
const PAUSE: Duration = Duration::from_millis(250);

/// How the body was left.
pub enum Exit {
    Normal,
    /// With the reason in words.
    Failed(String),
}

/// The duty to end a transaction. Dropping it ends that as a cancelled one.
pub struct Ending {
    scope: Option<Scope>,
    runtime: Handle,
}

impl Ending {
    pub fn new(scope: Scope) -> Self {
        Self { scope: Some(scope), runtime: Handle::current() }
    }

    /// Returns what the owner has to be told. Dropping the future only stops the waiting.
    pub async fn run(mut self, exit: Exit) -> Result<(), Error> {
        let report = self.start(exit).await;
        report.unwrap_or_else(|_| Err(Error::failed("the tokio runtime has ended", true)))
    }

    fn start(&mut self, exit: Exit) -> oneshot::Receiver<Result<(), Error>> {
        let (owner, report) = oneshot::channel();
        if let Some(scope) = self.scope.take() {
            let undo_steps: Vec<UndoStep> = {
                let mut progress = scope.progress();
                progress.has_ended = true;
                mem::take(&mut progress.undo_steps)
            };
            let keeper: Option<Keeper> = scope.0.guard.take_keeper_for_ending();
            let task = Task { had_rows: keeper.is_some(), keeper, scope, exit, owner: Some(owner) };
            self.runtime.spawn(task.run(undo_steps).in_current_span());
        }
        report
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        if self.scope.is_some() {
            drop(self.start(Exit::Failed("it was cancelled".to_owned())));
        }
    }
}

struct Task {
    scope: Scope,
    exit: Exit,
    /// It renews the lease until the mark or the release has been confirmed.
    keeper: Option<Keeper>,
    had_rows: bool,
    /// Told once, which may be before the task is over.
    owner: Option<oneshot::Sender<Result<(), Error>>>,
}

impl Task {
    async fn run(mut self, undo_steps: Vec<UndoStep>) {
        let outcome: Result<(), Error> = match self.exit {
            Exit::Failed(_) if !undo_steps.is_empty() => self.roll_back(undo_steps).await,
            _ => self.release().await,
        };
        self.keeper = None;
        self.locks().register().finish(self.xid());
        self.tell(outcome);
    }

    async fn roll_back(&mut self, undo_steps: Vec<UndoStep>) -> Result<(), Error> {
        self.mark().await?;
        // The mark has ended the lease.
        self.keeper = None;
        for step in undo_steps.into_iter().rev() {
            let done = AssertUnwindSafe(step).catch_unwind().await;
            if let Err(why) = done.unwrap_or_else(|_| Err("it panicked".to_owned())) {
                return Err(self.still_held(format!("an undo step failed ({why})")));
            }
        }
        self.release().await
    }

    /// Succeeds if the undo steps may run.
    async fn mark(&mut self) -> Result<(), Error> {
        let locks: Locks = self.locks().clone();
        let request = MarkRollbacking::new(self.xid().clone()).resources(self.resources());
        let mark = || locks.mark_rollbacking(request.clone());
        match mark().await {
            // A mark also succeeds for an xid whose rows someone else has released.
            Ok(()) => match self.scope.0.guard.known_loss() {
                Some(loss @ Error::Closed { .. }) => Err(self.too_late_to_undo(&loss)),
                _ => Ok(()),
            },
            Err(loss @ Error::Closed { .. }) => Err(self.too_late_to_undo(&loss)),
            Err(failure) => {
                let error: Error = self.still_held(format!("it could not be marked ({failure})"));
                self.tell(Err(error.clone()));
                // Until it is marked, a lease could lapse under changes that were never undone.
                self.repeat(failure, mark).await;
                Err(error)
            }
        }
    }

    /// Fails if the rows were not held to the end, or if the release is refused.
    async fn release(&mut self) -> Result<(), Error> {
        // A lease that runs out during a slow release was still good for all of the work.
        let known_loss: Option<Error> = self.scope.0.guard.known_loss();
        let (locks, xid) = (self.locks().clone(), self.xid().clone());
        let request = ReleaseTransaction::new(xid.clone()).close().resources(self.resources());
        let release = || locks.release_transaction(request.clone());
        let released: Released = match release().await {
            Ok(released) => released,
            Err(failure) => {
                self.tell(match known_loss {
                    Some(why) => Err(locks_lost(&xid, why)),
                    None if failure.is_outage() => Ok(()),
                    None => Err(failure.clone()),
                });
                self.repeat(failure, release).await;
                return Ok(());
            }
        };
        self.keeper = None;
        match known_loss.filter(is_definite_loss) {
            Some(why) => Err(locks_lost(&xid, why)),
            None if !self.had_rows => Ok(()),
            None => confirm_held(&locks, &xid, released).await.map_err(|why| locks_lost(&xid, why)),
        }
    }

    /// Repeats a request that met `failure`, until it succeeds, is refused, or the handle stops.
    async fn repeat<T, F>(&mut self, mut failure: Error, request: impl Fn() -> F)
    where
        F: Future<Output = Result<T, Error>>,
    {
        tracing::warn!(xid = %self.xid(), %failure, "the end of a transaction is not confirmed");
        while failure.is_outage() && !self.locks().register().has_stopped() {
            sleep(PAUSE).await;
            match request().await {
                Ok(_) => return,
                Err(next) => failure = next,
            }
        }
        if !is_definite_loss(&failure) {
            tracing::error!(xid = %self.xid(), %failure, "a transaction may still hold rows");
            self.locks().register().give_up(self.xid());
        }
    }

    /// Tells the owner, unless it has been told. A body that failed passes its own error on,
    /// except where its changes stand. What the owner does not hear is logged.
    fn tell(&mut self, outcome: Result<(), Error>) {
        let Some(owner) = self.owner.take() else { return };
        if let Err(error) = &outcome {
            tracing::error!(xid = %self.xid(), %error, "a transaction did not end cleanly");
        }
        let told: Result<(), Error> = match (&self.exit, outcome) {
            (Exit::Normal, outcome) | (_, outcome @ Err(Error::RollbackFailed { .. })) => outcome,
            (Exit::Failed(_), _) => Ok(()),
        };
        owner.send(told).ok();
    }

    fn still_held(&self, why: String) -> Error {
        let problem = format!("{why}, so its rows stay held; finish the undo, and then release it");
        self.rollback_failed(problem, true)
    }

    fn too_late_to_undo(&self, loss: &Error) -> Error {
        self.rollback_failed(format!("its rows are lost, and may have new holders ({loss})"), false)
    }

    fn rollback_failed(&self, problem: String, rows_stay_held: bool) -> Error {
        let after: String = match &self.exit {
            Exit::Failed(why) => why.clone(),
            Exit::Normal => unreachable!("only a body that failed is rolled back"),
        };
        let resources: Vec<Resource> = self.resources();
        Error::RollbackFailed { xid: self.xid().clone(), resources, rows_stay_held, problem, after }
    }

    fn resources(&self) -> Vec<Resource> {
        self.scope.0.guard.resources().into_iter().collect()
    }

    fn locks(&self) -> &Locks {
        &self.scope.0.locks
    }

    fn xid(&self) -> &Xid {
        self.scope.xid()
    }
}
