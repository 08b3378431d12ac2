//! One admitted request, and the right to answer it exactly once.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use tokio::sync::oneshot;

use crate::model::{Answer, Error, FromAnswer, Request, Resource, Row, Xid};

/// A request's place in the order of arrival.
pub(crate) type Id = u64;

/// Whoever waits for an answer.
pub(crate) trait Caller: Send {
    fn answer(self: Box<Self>, answer: Result<Answer, Error>);
    fn has_gone(&self) -> bool;
}

impl<T: FromAnswer> Caller for oneshot::Sender<Result<T, Error>> {
    fn answer(self: Box<Self>, answer: Result<Answer, Error>) {
        drop(self.send(answer.map(T::from_answer)));
    }

    fn has_gone(&self) -> bool {
        self.is_closed()
    }
}

/// The one thing that the ledger, a queue and the backlog share. A message could not stop an acquire
/// that is about to be sent, nor say in time whether one was.
pub(crate) struct Ticket {
    pub id: Id,
    pub request: Request,
    pub arrived: Instant,
    state: Mutex<State>,
}

struct State {
    caller: Option<Box<dyn Caller>>,
    withdrawn: bool,
    /// An attempt is in flight, or has taken effect.
    sent: bool,
    /// An attempt's reply was lost, and no later attempt has shown how things stand.
    in_doubt: bool,
}

impl Ticket {
    pub fn new(
        id: Id,
        request: Request,
        arrived: Instant,
        caller: Option<Box<dyn Caller>>,
    ) -> Self {
        let state = State { caller, withdrawn: false, sent: false, in_doubt: false };
        Self { id, request, arrived, state: Mutex::new(state) }
    }

    pub fn xid(&self) -> Option<&Xid> {
        self.request.xid()
    }

    /// The resource of an acquire or a check.
    pub fn resource(&self) -> &Resource {
        self.request.rows().expect("the request names rows").0
    }

    pub fn rows(&self) -> &[Row] {
        self.request.rows().map_or(&[], |(_, rows)| rows.sorted())
    }

    /// When its last attempt starts.
    pub fn waits_until(&self) -> Instant {
        self.arrived + self.request.wait()
    }

    /// Whether it should still be sent. A release goes ahead without its caller.
    pub fn is_wanted(&self) -> bool {
        let state = self.state();
        let has_gone = || state.caller.as_ref().is_some_and(|caller| caller.has_gone());
        !(state.withdrawn || self.request.wants_rows() && has_gone())
    }

    /// Stops every attempt that has not been sent yet.
    pub fn withdraw(&self) {
        self.state().withdrawn = true;
    }

    pub fn mark_sent(&self) {
        self.state().sent = true;
    }

    /// The attempt was rolled back, which says nothing about an earlier one.
    pub fn mark_rolled_back(&self) {
        self.state().sent = false;
    }

    pub fn mark_lost(&self) {
        self.state().in_doubt = true;
    }

    /// The table refused the acquire, so no earlier attempt stands either.
    pub fn mark_refused(&self) {
        let mut state = self.state();
        (state.sent, state.in_doubt) = (false, false);
    }

    pub fn may_have_applied(&self) -> bool {
        let state = self.state();
        state.sent || state.in_doubt
    }

    /// Answers, unless that has been done.
    pub fn answer(&self, answer: Result<Answer, Error>) {
        let caller = self.state().caller.take();
        if let Some(caller) = caller {
            caller.answer(answer);
        }
    }

    /// Answers that it ran out of time or of coordinator, and withdraws it.
    pub fn fail(&self, cause: &str) {
        self.withdraw();
        self.answer(Err(Error::failed(cause, self.may_have_applied())));
    }

    // Callers are answered even while the coordinator is panicking.
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
