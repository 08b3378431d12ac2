//! The actor that ends lapsed leases, forgets what is old, and vacuums. Every coordinator has one.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, WrapFuture};
use tokio::time::sleep;

use super::{
    Uplink,
    dispatcher::Halt,
    manager::Expired,
    records::{Record, Records},
};
use crate::{config::Config, store::Store};

/// Well within the second in which a lapsed lease must be released.
const SWEEP_INTERVAL: Duration = Duration::from_millis(200);

/// So long without a sweep by any coordinator is an outage, and not a busy machine.
const OUTAGE: Duration = Duration::from_secs(2);

/// After a failure of our own, two missed sweeps are evidence enough.
const OUTAGE_AFTER_FAILURE: Duration = Duration::from_millis(500);

const FORGET_INTERVAL: Duration = Duration::from_secs(5);

/// About 4 MB. Vacuuming this often keeps the indexes small enough for the processor's cache.
const VACUUM_AFTER_ROWS: u64 = 20_000;

/// A vacuum reads both indexes whole, and behind an old snapshot it frees nothing. So it rests this
/// many times as long as it worked. At full load it needs a twentieth of the time: held to that,
/// each vacuum would meet more work than the last.
const VACUUM_REST: u32 = 5;

pub(super) struct Janitor {
    pub store: Arc<Store>,
    pub config: Config,
    pub manager: Uplink,
    pub records: Records,
}

impl Actor for Janitor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let Self { store, config, manager, records } = &*self;
        let Config { lease_grace, closure_retention, audit_retention, .. } = *config;
        let record = records.forget.clone();
        ctx.spawn(
            forget(store.clone(), closure_retention, audit_retention, record).into_actor(self),
        );
        for partition in 0..store.partitions.count() {
            let (manager, record) = (manager.clone(), records.expire[partition].clone());
            ctx.spawn(
                expire(store.clone(), partition, lease_grace, manager, record).into_actor(self),
            );
            let record = records.vacuum[partition].clone();
            ctx.spawn(vacuum(store.clone(), partition, record).into_actor(self));
        }
    }
}

impl Handler<Halt> for Janitor {
    type Result = ();

    fn handle(&mut self, _: Halt, ctx: &mut Context<Self>) {
        ctx.stop();
    }
}

async fn expire(
    store: Arc<Store>,
    partition: usize,
    grace: Duration,
    manager: Uplink,
    record: Record,
) {
    let mut outage = OUTAGE;
    loop {
        let sweep = record.note(store.partitions.expire(partition, outage, grace).await);
        outage = if sweep.is_some() { OUTAGE } else { OUTAGE_AFTER_FAILURE };
        let sweep = sweep.unwrap_or_default();
        store.partitions[partition].batches.add_dead_rows(sweep.leases as u64);
        if let Some(first) = sweep.expired.first() {
            let count = sweep.expired.len();
            tracing::warn!(count, %first, "released transactions whose leases had lapsed");
            manager.send(Expired(sweep.expired));
        }
        if sweep.leases == 0 {
            sleep(SWEEP_INTERVAL).await;
        }
    }
}

async fn forget(store: Arc<Store>, closures: Duration, audit: Duration, record: Record) {
    let interval = (closures.min(audit) / 2).clamp(SWEEP_INTERVAL, FORGET_INTERVAL);
    loop {
        let is_more_due = record.note(store.forget(closures, audit).await);
        if is_more_due != Some(true) {
            sleep(interval).await;
        }
    }
}

async fn vacuum(store: Arc<Store>, partition: usize, record: Record) {
    let partition = &store.partitions[partition];
    let mut dead_rows = 0;
    loop {
        let began = Instant::now();
        dead_rows += partition.batches.take_dead_rows();
        if dead_rows >= VACUUM_AFTER_ROWS
            && record.note(partition.maintenance.vacuum().await).is_some()
        {
            dead_rows = 0;
        }
        sleep((began.elapsed() * VACUUM_REST).clamp(SWEEP_INTERVAL, Duration::from_secs(60))).await;
    }
}
