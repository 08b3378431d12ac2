//! The actor that takes batches to the store, and outcomes back to whoever sent the jobs.

use std::{
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message,
    MessageResult, WrapFuture,
};

use super::{Flush, Flushing, Uplink, locker::Locker, one_way};
use crate::{
    model::{FailureKind, Outcome},
    schedule::{Departure, Fanout, Job, OpenSpan, Work},
    store::Store,
};

/// How long a batch that hangs can keep a free connection idle, or a withdrawn job in the backlog with its
/// xid's release waiting for it.
const TICK: Duration = Duration::from_millis(50);

/// Jobs from a Locker, or from the manager if there is none.
pub(super) struct Jobs {
    pub jobs: Vec<Job>,
    pub locker: Option<Addr<Locker>>,
}

pub(super) struct Settled(pub Job, pub Outcome);

/// Stops an actor, whatever it still has in flight.
pub(super) struct Halt;

one_way!(Jobs, Settled, Halt);

pub(super) struct GetBatchSizes;

#[derive(Clone, Default)]
pub(super) struct BatchSizes {
    /// By power of two.
    pub counts: [u64; 9],
    pub requests: u64,
}

impl Message for GetBatchSizes {
    type Result = BatchSizes;
}

type Sender = Option<Rc<Addr<Locker>>>;

pub(super) struct Dispatcher {
    backlogs: Fanout<Sender>,
    store: Arc<Store>,
    manager: Uplink,
    flushing: Flushing,
    is_ticking: bool,
    sizes: BatchSizes,
}

impl Dispatcher {
    pub fn new(store: Arc<Store>, writers: usize, manager: Uplink) -> Self {
        let (flushing, sizes) = Default::default();
        let backlogs = Fanout::new(store.partitions.count(), writers);
        Self { backlogs, store, manager, flushing, is_ticking: false, sizes }
    }

    fn send(&mut self, batch: Departure<Sender>, ctx: &mut Context<Self>) {
        if let Some(size) = batch.writes() {
            self.sizes.counts[size.next_power_of_two().ilog2() as usize] += 1;
            self.sizes.requests += size as u64;
        }
        let (store, spans) = (self.store.clone(), batch.spans());
        let run = async move {
            let (partitions, partition, attempt) =
                (&store.partitions, batch.partition, batch.attempt());
            let result = match batch.work() {
                Work::Writes(writes) => partitions.write(partition, &writes, attempt).await,
                Work::Looks(looks) => partitions.look(partition, &looks, attempt).await,
            };
            if result.is_err() {
                spans.iter().for_each(OpenSpan::set_failed);
            }
            (batch, result)
        };
        ctx.spawn(run.into_actor(self).map(|(batch, result), this, ctx| {
            match &result {
                Err(failure)
                    if matches!(failure.kind, FailureKind::Rejected | FailureKind::DiskFull) =>
                {
                    tracing::warn!("the database rejected a batch: {failure}")
                }
                Err(failure) => tracing::debug!("a batch failed: {failure}"),
                Ok(_) => {}
            }
            this.backlogs.settle(batch, result, Instant::now());
            this.flushing.request(ctx);
        }));
    }
}

impl Actor for Dispatcher {
    type Context = Context<Self>;
}

impl Handler<Jobs> for Dispatcher {
    type Result = ();

    fn handle(&mut self, Jobs { jobs, locker }: Jobs, ctx: &mut Context<Self>) {
        let sender = locker.map(Rc::new);
        jobs.into_iter().for_each(|job| self.backlogs.push(job, sender.clone()));
        self.flushing.request(ctx);
    }
}

impl Handler<Flush> for Dispatcher {
    type Result = ();

    fn handle(&mut self, _: Flush, ctx: &mut Context<Self>) {
        self.flushing.begin();
        let now = Instant::now();
        while let Some(batch) = self.backlogs.next_batch(now) {
            self.send(batch, ctx);
        }
        for (sender, job, outcome) in self.backlogs.take_finished() {
            match sender {
                Some(locker) => locker.do_send(Settled(job, outcome)),
                None => self.manager.send(Settled(job, outcome)),
            }
        }
        if !self.backlogs.is_empty() && !self.is_ticking {
            self.is_ticking = true;
            ctx.run_later(TICK, |this, ctx| {
                this.is_ticking = false;
                this.backlogs.tick();
                this.flushing.request(ctx);
            });
        }
    }
}

impl Handler<GetBatchSizes> for Dispatcher {
    type Result = MessageResult<GetBatchSizes>;

    fn handle(&mut self, _: GetBatchSizes, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.sizes.clone())
    }
}

impl Handler<Halt> for Dispatcher {
    type Result = ();

    fn handle(&mut self, _: Halt, ctx: &mut Context<Self>) {
        ctx.stop();
    }
}
