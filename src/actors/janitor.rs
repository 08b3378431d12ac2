//! The actor that ends lapsed leases, forgets what is old, and vacuums. Every coordinator has one.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, WrapFuture};
use tokio::time::sleep;

use super::{Uplink, dispatcher::Halt, manager::Expired};
use crate::{Config, store::Store};

/// Well within the second in which a lapsed lease must be released.
const SWEEP_INTERVAL: Duration = Duration::from_millis(200);

/// So long without a sweep by any coordinator is an outage, and not a busy machine.
const OUTAGE: Duration = Duration::from_secs(2);

/// After a failure of our own, two missed sweeps are evidence enough.
const OUTAGE_AFTER_FAILURE: Duration = Duration::from_millis(500);

const FORGET_INTERVAL: Duration = Duration::from_secs(5);

/// A vacuum reads both indexes whole, and behind an old snapshot it frees nothing. So it rests this
/// many times as long as it worked. At full load it needs a twentieth of the time: held to that,
/// each vacuum would meet more work than the last.
const VACUUM_REST: u32 = 5;

pub(super) struct Janitor {
    pub store: Arc<Store>,
    pub config: Config,
    pub manager: Uplink,
}

impl Actor for Janitor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let Self { store, config, manager } = &*self;
        ctx.spawn(expire(store.clone(), config.lease_grace, manager.clone()).into_actor(self));
        ctx.spawn(
            forget(store.clone(), config.closure_retention, config.audit_retention)
                .into_actor(self),
        );
        ctx.spawn(vacuum(store.clone()).into_actor(self));
    }
}

impl Handler<Halt> for Janitor {
    type Result = ();

    fn handle(&mut self, _: Halt, ctx: &mut Context<Self>) {
        ctx.stop();
    }
}

async fn expire(store: Arc<Store>, grace: Duration, manager: Uplink) {
    let mut outage = OUTAGE;
    loop {
        let swept = store.expire(outage, grace).await;
        outage = if swept.is_ok() { OUTAGE } else { OUTAGE_AFTER_FAILURE };
        let (xids, more) = swept
            .inspect_err(|error| tracing::debug!("cannot sweep leases: {error}"))
            .unwrap_or_default();
        if let Some(first) = xids.first() {
            tracing::warn!(count = xids.len(), %first, "released transactions whose leases had lapsed");
            manager.send(Expired(xids));
        }
        if !more {
            sleep(SWEEP_INTERVAL).await;
        }
    }
}

async fn forget(store: Arc<Store>, closures: Duration, audit: Duration) {
    let interval = (closures.min(audit) / 2).clamp(SWEEP_INTERVAL, FORGET_INTERVAL);
    loop {
        sleep(interval).await;
        let log = |error: &_| tracing::debug!("cannot forget old closures: {error}");
        while store.forget(closures, audit).await.inspect_err(log).unwrap_or(false) {}
    }
}

async fn vacuum(store: Arc<Store>) {
    loop {
        let began = Instant::now();
        if let Err(error) = store.vacuum().await {
            tracing::debug!("cannot vacuum: {error}");
        }
        sleep((began.elapsed() * VACUUM_REST).clamp(SWEEP_INTERVAL, Duration::from_secs(60))).await;
    }
}
