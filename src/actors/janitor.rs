//! The actor that ends lapsed leases, forgets what is old, and vacuums. Every coordinator has one.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, WrapFuture};
use tokio::time::sleep;

use super::{Uplink, dispatcher::Halt, manager::Expired};
use crate::{
    config::Config,
    model::{BackgroundJob, Failure},
    store::Store,
};

/// Well within the second in which a lapsed lease must be released.
const SWEEP_INTERVAL: Duration = Duration::from_millis(200);

/// So long without a sweep by any coordinator is an outage, and not a busy machine.
const OUTAGE: Duration = Duration::from_secs(2);

/// After a failure of our own, two missed sweeps are evidence enough.
const OUTAGE_AFTER_FAILURE: Duration = Duration::from_millis(500);

const FORGET_INTERVAL: Duration = Duration::from_secs(5);

/// About 20 MB. Vacuuming this often keeps the table and its indexes in the shared buffers.
const VACUUM_AFTER_ROWS: u64 = 100_000;

/// A vacuum reads both indexes whole, and behind an old snapshot it frees nothing. So it rests this
/// many times as long as it worked. At full load it needs a twentieth of the time: held to that,
/// each vacuum would meet more work than the last.
const VACUUM_REST: u32 = 5;

/// One failure may be a restart of the database. So many in a row are worth a warning.
const FAILURES_TO_WARN: u64 = 3;

/// A job that goes on failing is logged again this often.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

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
        let expire = expire(store.clone(), lease_grace, manager.clone(), records.expire.clone());
        let forget =
            forget(store.clone(), closure_retention, audit_retention, records.forget.clone());
        let vacuum = vacuum(store.clone(), records.vacuum.clone());
        ctx.spawn(expire.into_actor(self));
        ctx.spawn(forget.into_actor(self));
        ctx.spawn(vacuum.into_actor(self));
    }
}

impl Handler<Halt> for Janitor {
    type Result = ();

    fn handle(&mut self, _: Halt, ctx: &mut Context<Self>) {
        ctx.stop();
    }
}

async fn expire(store: Arc<Store>, grace: Duration, manager: Uplink, record: Record) {
    let mut outage = OUTAGE;
    loop {
        let sweep = record.note(store.maintenance.expire(outage, grace).await);
        outage = if sweep.is_some() { OUTAGE } else { OUTAGE_AFTER_FAILURE };
        let sweep = sweep.unwrap_or_default();
        store.batches.add_dead_rows(sweep.leases as u64);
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
        let is_more_due = record.note(store.maintenance.forget(closures, audit).await);
        if is_more_due != Some(true) {
            sleep(interval).await;
        }
    }
}

async fn vacuum(store: Arc<Store>, record: Record) {
    let mut dead_rows = 0;
    loop {
        let began = Instant::now();
        dead_rows += store.batches.take_dead_rows();
        if dead_rows >= VACUUM_AFTER_ROWS && record.note(store.maintenance.vacuum().await).is_some()
        {
            dead_rows = 0;
        }
        sleep((began.elapsed() * VACUUM_REST).clamp(SWEEP_INTERVAL, Duration::from_secs(60))).await;
    }
}

/// How each job is going. The manager has a clone, for its statistics.
#[derive(Clone)]
pub(super) struct Records {
    expire: Record,
    forget: Record,
    vacuum: Record,
}

impl Records {
    pub fn new() -> Self {
        Self {
            expire: Record::new("expire_leases"),
            forget: Record::new("forget_closures"),
            vacuum: Record::new("vacuum"),
        }
    }

    pub fn jobs(&self) -> Vec<BackgroundJob> {
        let job = |record: &Record| record.0.lock().expect("no panic under this lock").job.clone();
        [&self.expire, &self.forget, &self.vacuum].map(job).into()
    }
}

#[derive(Clone)]
struct Record(Arc<Mutex<History>>);

struct History {
    job: BackgroundJob,
    /// When the failures that are going on were last logged.
    warned: Option<Instant>,
}

impl Record {
    fn new(name: &'static str) -> Self {
        let job = BackgroundJob { name, runs: 0, failures: 0, error: None };
        Self(Arc::new(Mutex::new(History { job, warned: None })))
    }

    /// Counts one run, and logs a job that keeps failing or has recovered.
    fn note<T>(&self, result: Result<T, Failure>) -> Option<T> {
        let History { job, warned } = &mut *self.0.lock().expect("no panic under this lock");
        job.runs += 1;
        job.error = result.as_ref().err().map(Failure::to_string);
        let Some(error) = &job.error else {
            job.failures = 0;
            if warned.take().is_some() {
                tracing::info!(job = job.name, "a background job works again");
            }
            return result.ok();
        };
        job.failures += 1;
        let is_news = warned.is_none_or(|warned| warned.elapsed() > WARNING_INTERVAL);
        if job.failures >= FAILURES_TO_WARN && is_news {
            tracing::warn!(job = job.name, "a background job keeps failing: {error}");
            *warned = Some(Instant::now());
        }
        None
    }
}
