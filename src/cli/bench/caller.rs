//! The load through a `Locks` handle, embedded or remote.

use std::{
    future::Future,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rowlock::{Acquire, Error, Locks, ReleaseTransaction, Released, Resource, Rows, Xid};
use tokio::time::{sleep, timeout_at};

use super::{
    drive::Client,
    load::{Cycle, Load},
    tally::Miss,
};

/// The wait of a parked request, which outlasts the longest run.
pub const PARKED_WAIT: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub struct Caller<'a> {
    locks: &'a Locks,
    load: &'a Load,
    resources: &'a [Resource],
    lock_key: String,
}

impl<'a> Caller<'a> {
    /// `resources` are those of `load`, parsed.
    pub fn new(locks: &'a Locks, load: &'a Load, resources: &'a [Resource]) -> Self {
        Self { locks, load, resources, lock_key: String::new() }
    }

    async fn release_xid(&self, xid: Xid) -> Result<Released, Error> {
        let release = ReleaseTransaction::new(xid);
        let release = if self.load.lease.is_some() { release.close() } else { release };
        self.locks.release_transaction(release).await
    }
}

impl Client for Caller<'_> {
    async fn acquire(&mut self, cycle: &Cycle, cutoff: Instant) -> Result<(), Miss> {
        self.lock_key.clear();
        cycle.append_lock_key(&mut self.lock_key);
        let (resource, rows) = (self.resources[cycle.resource].clone(), self.lock_key.parse()?);
        let mut acquire = Acquire::new(cycle.xid.parse()?, cycle.id, resource, rows);
        if let Some(lease) = self.load.lease {
            acquire = acquire.lease(lease);
        }
        let answer = self.locks.acquire(acquire.wait(self.load.wait));
        let answer = match self.load.wait {
            Duration::ZERO => Ok(answer.await),
            _ => timeout_at(cutoff.into(), answer).await,
        };
        let miss = match answer {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(refusal)) => refusal.into(),
            Err(_) => Miss::Unfinished,
        };
        // The acquire may have been sent, and a row left held would block every later round.
        self.release_xid(cycle.xid.parse()?).await?;
        Err(miss)
    }

    async fn release(&mut self, cycle: &Cycle) -> Result<(), Miss> {
        match self.release_xid(cycle.xid.parse()?).await?.rows {
            freed if freed == cycle.pks.len() as u64 => Ok(()),
            freed => Err(Miss::Failed(format!("a release freed {freed} of {}", cycle.pks.len()))),
        }
    }
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Queues `waiters` requests behind one held row. They wait until the result is dropped.
pub async fn park(
    locks: &Locks,
    resource: &Resource,
    waiters: usize,
) -> Result<Vec<impl Future + use<>>> {
    let row: Rows = "parked:1".parse()?;
    let acquire = |nth: usize| -> Result<Acquire> {
        let xid = format!("10.0.0.3:8091:{nth}").parse()?;
        Ok(Acquire::new(xid, 1, resource.clone(), row.clone()).wait(PARKED_WAIT))
    };
    locks.acquire(acquire(0)?).await?;
    let parked = (1..=waiters).map(|nth| Ok(locks.acquire(acquire(nth)?)));
    let parked = parked.collect::<Result<_>>()?;
    let asked = Instant::now();
    while locks.stats().await?.waiters < waiters {
        ensure!(asked.elapsed().as_secs() < 60, "{waiters} waiters were not queued in a minute");
        sleep(Duration::from_millis(5)).await;
    }
    Ok(parked)
}
