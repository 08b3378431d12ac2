//! The actors, which carry out what `schedule` decides. All of them run on one thread.
//!
//! Each takes in its whole mailbox before it acts, so that requests that arrive together travel
//! together.

mod dispatcher;
mod janitor;
mod liaison;
mod locker;
mod manager;
mod messages;
mod records;

use std::thread;

use actix::{Actor, AsyncContext, Context, Handler, Message, WeakAddr};

pub use manager::LockManager;
pub use messages::Shutdown;
pub(crate) use messages::{GetHealth, GetStats, Operation, Ping, Submit};

pub(crate) const STOPPED: &str = "the coordinator has stopped";

/// What an actor sends itself, to act once its mailbox is empty.
struct Flush;

one_way!(Flush);

/// Whether a [`Flush`] is on its way.
#[derive(Default)]
struct Flushing(bool);

impl Flushing {
    fn request<A: Actor<Context = Context<A>> + Handler<Flush>>(&mut self, ctx: &mut Context<A>) {
        if !std::mem::replace(&mut self.0, true) {
            ctx.notify(Flush);
        }
    }

    fn begin(&mut self) {
        self.0 = false;
    }
}

/// Another actor's way to the manager. It does not keep the manager running, and it reports a
/// panic of its owner, which actix would let pass in silence.
#[derive(Clone)]
struct Uplink(WeakAddr<LockManager>);

impl Uplink {
    fn send<M: Message<Result = ()> + Send + 'static>(&self, message: M)
    where
        LockManager: Handler<M>,
    {
        if let Some(manager) = self.0.upgrade() {
            manager.do_send(message);
        }
    }

    /// `None` if the manager has gone.
    async fn ask<M: Message<Result: Send> + Send + 'static>(&self, message: M) -> Option<M::Result>
    where
        LockManager: Handler<M>,
    {
        self.0.upgrade()?.send(message).await.ok()
    }
}

impl Drop for Uplink {
    fn drop(&mut self) {
        if thread::panicking() {
            self.send(manager::Crashed);
        }
    }
}

/// Declares messages that have no reply.
macro_rules! one_way {
    ($($message:ty),*) => {$(
        impl actix::Message for $message {
            type Result = ();
        }
    )*};
}
use one_way;
