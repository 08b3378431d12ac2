//! A handle's record of the scoped transactions that may still hold rows.

use std::{collections::BTreeSet, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use crate::{Error, Locks, Xid};

/// Shared by all clones of a handle.
#[derive(Clone, Debug, Default)]
pub(crate) struct Register(watch::Sender<State>);

#[derive(Debug, Default)]
struct State {
    /// Those whose body or ending is still running.
    unfinished: BTreeSet<Xid>,
    /// Those whose mark or release was never confirmed.
    given_up: BTreeSet<Xid>,
    is_closing: bool,
    has_stopped: bool,
}

impl Locks {
    /// Refuses new [scoped transactions](Self::transaction), waits up to `patience` for the others
    /// to end, and then does a [`shutdown`](Self::shutdown) in the time that is left.
    ///
    /// [`Error::Unreleased`] names those whose end has not been confirmed. Dropping the future
    /// only stops the waiting.
    pub async fn close(&self, patience: Duration) -> Result<(), Error> {
        let (began, Register(state)) = (Instant::now(), self.register());
        state.send_modify(|state| state.is_closing = true);
        let mut changes: watch::Receiver<State> = state.subscribe();
        timeout(patience, changes.wait_for(|state| state.unfinished.is_empty())).await.ok();
        timeout(patience.saturating_sub(began.elapsed()), self.shutdown()).await.ok();
        let state = state.borrow();
        let xids: Vec<Xid> = state.unfinished.union(&state.given_up).cloned().collect();
        if xids.is_empty() { Ok(()) } else { Err(Error::Unreleased { xids }) }
    }
}

impl Register {
    pub fn begin(&self, xid: &Xid) -> Result<(), Error> {
        let is_let_in: bool = self.0.send_if_modified(|state| {
            !state.is_closing && !state.has_stopped && state.unfinished.insert(xid.clone())
        });
        if is_let_in { Ok(()) } else { Err(Error::unavailable("the handle has been closed")) }
    }

    pub fn finish(&self, xid: &Xid) {
        self.0.send_if_modified(|state| state.unfinished.remove(xid));
    }

    pub fn give_up(&self, xid: &Xid) {
        self.0.send_if_modified(|state| state.given_up.insert(xid.clone()));
    }

    /// Ends the repeating in the background, which could never succeed after a shutdown.
    pub fn stop(&self) {
        self.0.send_modify(|state| state.has_stopped = true);
    }

    pub fn has_stopped(&self) -> bool {
        self.0.borrow().has_stopped
    }
}
