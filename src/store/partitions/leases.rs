//! One lease for an xid whose rows are in several partitions.
//!
//! An acquire writes its lease only in its own partition. So a lease that has lapsed in one is ended
//! only after all others have said that they have no longer one. The partition that ends an xid
//! records that with its audit entry, and the others then follow. Every step is safe to abandon, and
//! to run twice at once.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    future::pending,
    sync::atomic::Ordering::Relaxed,
    time::Duration,
};

use futures_util::future::{join_all, try_join_all};
use tokio::time::sleep;
use tokio_postgres::{Row, types::Type};

use super::Partitions;
use crate::{
    model::{Failure, FailureKind, Xid},
    store::{
        connection::Arguments,
        maintenance::{SWEEP_ROWS, SWEEP_TIMEOUT, SWEEP_XIDS, Sweep},
        table::Table,
        values::{from_micros, millis},
    },
};

/// For the statements that touch only leases. A caller's release may be waiting for them.
const QUICK: Duration = Duration::from_secs(1);

/// Well within the shortest silence that is taken for an outage.
const RECORD_INTERVAL: Duration = Duration::from_millis(200);

/// How long a silence is an outage, and for how long leases are spared after one.
#[derive(Clone, Copy)]
struct Outage {
    silence: Duration,
    grace: Duration,
}

/// What the other partitions know of an xid.
#[derive(Default)]
struct Standing {
    has_rows: bool,
    is_marked: bool,
    /// What is left of the longest lease, or of its grace after an outage.
    lease: Duration,
}

/// One sweep of one partition.
pub(super) async fn sweep(
    partitions: &Partitions,
    number: usize,
    silence: Duration,
    grace: Duration,
) -> Result<Sweep, Failure> {
    let here = &partitions[number];
    let others = (0..partitions.count()).filter(|other| *other != number);
    let others: Vec<&Table> = others.map(|other| &partitions[other]).collect();
    let outage = Outage { silence, grace };

    let due = record_sweep(here, outage).await?;
    let work = async {
        if here.is_down.load(Relaxed) {
            find_out_if_down(here).await;
        }
        end_and_have_others_follow(here, &others, &due, outage).await
    };
    tokio::select! {
        swept = work => swept,
        never = keep_recording(here, outage) => match never {},
    }
}

/// Returns what is due.
async fn record_sweep(here: &Table, outage: Outage) -> Result<Row, Failure> {
    let arguments: &Arguments = &[
        (&millis(outage.silence), Type::INT8),
        (&millis(outage.grace), Type::INT8),
        (&SWEEP_XIDS, Type::INT4),
    ];
    Ok(here.pool.query(&here.sql.due, arguments, SWEEP_TIMEOUT).await?.remove(0))
}

/// A long sweep is no outage. One record at its end would come too late for a partition that asks
/// meanwhile, and would hide a real outage during the sweep.
async fn keep_recording(here: &Table, outage: Outage) -> Infallible {
    loop {
        sleep(RECORD_INTERVAL).await;
        if record_sweep(here, outage).await.is_err() {
            // The next sweep judges the silence that begins here.
            return pending().await;
        }
    }
}

async fn end_and_have_others_follow(
    here: &Table,
    others: &[&Table],
    due: &Row,
    outage: Outage,
) -> Result<Sweep, Failure> {
    let lapsed: Vec<&str> = due.get::<_, Option<_>>("leases").unwrap_or_default();
    let ended = if lapsed.is_empty() {
        Ok(Sweep::default())
    } else {
        end(here, others, &lapsed, outage).await
    };
    let has_ended_any = ended.as_ref().is_ok_and(|ended| !ended.expired.is_empty());
    let has_unfollowed: bool = due.get("has_unfollowed");
    let followed =
        if has_ended_any || has_unfollowed { have_others_follow(here, others).await? } else { 0 };
    ended.map(|ended| Sweep { leases: ended.leases + followed, ..ended })
}

async fn end(
    here: &Table,
    others: &[&Table],
    lapsed: &[&str],
    outage: Outage,
) -> Result<Sweep, Failure> {
    let standings = standings(others, lapsed, outage).await?;
    let those = |condition: fn(&Standing) -> bool| -> Vec<&str> {
        standings.iter().filter(|(_, it)| condition(it)).map(|(xid, _)| xid.as_str()).collect()
    };
    let live = standings.iter().filter(|(_, standing)| !standing.lease.is_zero());
    let live: BTreeMap<&str, Duration> = live.map(|(xid, it)| (xid.as_str(), it.lease)).collect();
    if !live.is_empty() {
        extend(here, &live).await?;
    }
    let arguments: &Arguments = &[
        (&those(|standing| standing.lease.is_zero()), Type::TEXT_ARRAY),
        (&SWEEP_ROWS, Type::INT8),
        (&those(|standing| standing.has_rows), Type::TEXT_ARRAY),
        (&those(|standing| standing.is_marked), Type::TEXT_ARRAY),
    ];
    Sweep::from_rows(&here.pool.query(&here.sql.end_leases, arguments, SWEEP_TIMEOUT).await?)
}

async fn standings(
    tables: &[&Table],
    xids: &[&str],
    outage: Outage,
) -> Result<BTreeMap<String, Standing>, Failure> {
    let arguments: &Arguments = &[
        (&xids, Type::TEXT_ARRAY),
        (&millis(outage.silence), Type::INT8),
        (&millis(outage.grace), Type::INT8),
    ];
    let ask = tables.iter().map(|table| table.pool.query(&table.sql.standings, arguments, QUICK));
    let mut standings: BTreeMap<String, Standing> = BTreeMap::new();
    for answer in join_all(ask).await {
        for row in answer? {
            let standing = standings.entry(row.get("subject")).or_default();
            standing.has_rows |= row.get::<_, bool>("has_rows");
            standing.is_marked |= row.get::<_, bool>("is_marked");
            let lease = from_micros(row.get::<_, Option<i64>>("lease_micros").unwrap_or(0));
            standing.lease = standing.lease.max(lease);
        }
    }
    Ok(standings)
}

/// Returns the number of endings that all partitions have now followed.
async fn have_others_follow(here: &Table, others: &[&Table]) -> Result<usize, Failure> {
    let limit: &Arguments = &[(&SWEEP_XIDS, Type::INT4)];
    let unfollowed = here.pool.query(&here.sql.unfollowed, limit, QUICK).await?;
    let Some(entries) = unfollowed[0].get::<_, Option<&str>>(0) else { return Ok(0) };

    let arguments: &Arguments = &[(&entries, Type::TEXT), (&SWEEP_ROWS, Type::INT8)];
    let follow = others.iter().map(|it| it.pool.query(&it.sql.follow, arguments, SWEEP_TIMEOUT));
    let answers: Result<Vec<_>, _> = join_all(follow).await.into_iter().collect();
    let followed = answers?.iter().map(|rows| xids_in(rows)).reduce(|one, other| &one & &other);

    let followed = Vec::from_iter(followed.unwrap_or_default());
    let arguments: &Arguments = &[(&followed, Type::TEXT_ARRAY)];
    here.pool.query(&here.sql.set_followed, arguments, QUICK).await?;
    Ok(followed.len())
}

/// A release has freed the last rows that these xids had in one partition. Each lease goes to the
/// partitions where its xid still has rows, and ends if there are none.
pub(super) async fn pass_on(
    partitions: &Partitions,
    leases: Vec<(Xid, Duration)>,
) -> Result<(), Failure> {
    let mut leases: BTreeMap<&str, Duration> =
        leases.iter().map(|(xid, remaining)| (xid.as_str(), *remaining)).collect();
    let answers =
        join_all(partitions.0.iter().map(|it| unless_down(it, extend(it, &leases)))).await;
    for holders in answers {
        let holders = holders?;
        leases.retain(|xid, _| !holders.contains(*xid));
    }
    if !leases.is_empty() {
        let xids: Vec<&str> = leases.into_keys().collect();
        let xids: &Arguments = &[(&xids, Type::TEXT_ARRAY)];
        let drop = partitions
            .0
            .iter()
            .map(|it| unless_down(it, it.pool.query(&it.sql.drop_leases, xids, QUICK)));
        try_join_all(drop).await?;
    }
    Ok(())
}

/// A whole batch of another partition waits for the `statement`. So a partition that is down is not
/// asked again until its own sweep finds that it is back.
async fn unless_down<T>(
    table: &Table,
    statement: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    if table.is_down.load(Relaxed) {
        return Err(FailureKind::Unreachable.because("a partition is down"));
    }
    let result = statement.await;
    if result.is_err() {
        find_out_if_down(table).await;
    }
    result
}

/// It names no xid, since one that is busy says nothing about the partition.
async fn find_out_if_down(table: &Table) {
    let is_down = extend(table, &BTreeMap::new()).await.is_err();
    table.is_down.store(is_down, Relaxed);
}

/// Returns those of the xids that have rows in `table`.
async fn extend(
    table: &Table,
    leases: &BTreeMap<&str, Duration>,
) -> Result<BTreeSet<String>, Failure> {
    let (xids, leases_ms): (Vec<&str>, Vec<i64>) =
        leases.iter().map(|(xid, lease)| (*xid, millis(*lease))).unzip();
    let arguments: &Arguments = &[(&xids, Type::TEXT_ARRAY), (&leases_ms, Type::INT8_ARRAY)];
    Ok(xids_in(&table.pool.query(&table.sql.extend_leases, arguments, QUICK).await?))
}

fn xids_in(reply: &[Row]) -> BTreeSet<String> {
    reply[0].get::<_, Vec<String>>(0).into_iter().collect()
}
