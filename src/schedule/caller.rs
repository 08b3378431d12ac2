//! Where a request's answer goes.

use tokio::sync::oneshot;

use super::span::{BatchFacts, OpenSpan};
use crate::model::{Answer, Error, FromAnswer, Row};

/// Whoever waits for an answer.
pub(crate) trait Caller: Send {
    fn answer(self: Box<Self>, answer: Result<Answer, Error>);
    fn has_gone(&self) -> bool;

    /// The request has joined the line of `row`. Only a trace cares.
    fn waits_for(&mut self, _row: &Row) {}

    /// The request has joined a batch. A trace returns a span, to be kept until that comes back.
    fn joins_batch(&mut self, _batch: BatchFacts) -> Option<OpenSpan> {
        None
    }
}

impl<T: FromAnswer> Caller for oneshot::Sender<Result<T, Error>> {
    fn answer(self: Box<Self>, answer: Result<Answer, Error>) {
        self.send(answer.map(T::from_answer)).ok();
    }

    fn has_gone(&self) -> bool {
        self.is_closed()
    }
}
