//! A `tracing` span that may be ended on any thread.

use std::mem;

use tracing::{Span, dispatcher::with_default};

/// What a request's span says about its batch.
#[derive(Clone, Copy)]
pub(crate) struct BatchFacts {
    pub writes: bool,
    pub size: usize,
    pub partition: usize,
}

/// A span that ends when it is dropped. The caller's thread may have a subscriber of its own, and
/// that of the coordinator's thread would panic over a parent that it has never seen.
pub(crate) struct OpenSpan(pub(super) Span);

impl OpenSpan {
    pub fn set_failed(&self) {
        self.0.record("otel.status_code", "error");
    }

    pub(super) fn child(&self, make: impl FnOnce(&Span) -> Span) -> Self {
        let child =
            self.0.with_subscriber(|(_, subscriber)| with_default(subscriber, || make(&self.0)));
        Self(child.unwrap_or_else(Span::none))
    }
}

impl Drop for OpenSpan {
    fn drop(&mut self) {
        let span: Span = mem::replace(&mut self.0, Span::none());
        if let Some(subscriber) = span.with_subscriber(|(_, subscriber)| subscriber.clone()) {
            with_default(&subscriber, || drop(span));
        }
    }
}
