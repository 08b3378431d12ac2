//! The state of the table and of its database, for metrics and for `rowlock doctor`.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tokio_postgres::Row;

use super::{
    reader::{Proof, Reader},
    sql::Sql,
    values::from_micros,
};
use crate::model::{Error, Health, Shown};

pub(crate) struct Monitor {
    reader: Arc<Reader>,
    sql: Arc<Sql>,
    last_census: Mutex<Option<Census>>,
    /// The oldest transaction that vacuum must keep rows for, and when it was first seen to be that.
    horizon: Mutex<Option<(String, Instant)>>,
}

/// A count of all locks, which takes a scan of the table.
#[derive(Clone, Copy)]
struct Census {
    locks: u64,
    oldest: Option<Duration>,
    taken: Instant,
}

impl Census {
    /// Counting ten thousand takes a millisecond. A million are counted once a minute.
    fn is_fresh(&self) -> bool {
        let slow_part = self.locks.saturating_sub(10_000).min(1_000_000);
        self.taken.elapsed() < Duration::from_micros(60 * slow_part)
    }
}

impl Monitor {
    pub(super) fn new(reader: Arc<Reader>, sql: Arc<Sql>) -> Self {
        Self { reader, sql, last_census: Mutex::default(), horizon: Mutex::default() }
    }

    /// Dropping the future changes nothing.
    pub async fn health(&self) -> Result<Health, Error> {
        let census = self.census().await?;
        let table = &self.read(&self.sql.health).await?[0];
        let blockers = self.read(&self.sql.vacuum_blocker).await?;
        let blocker = blockers.first();
        Ok(Health {
            locks: census.locks,
            oldest_lock: census.oldest.map(|age| age + census.taken.elapsed()),
            oldest_snapshot: blocker.map(|blocker| self.age_of(blocker)),
            vacuum_blocker: blocker.map(|blocker| Shown(blocker.get("what")).to_string()),
            vacuum_lag: blocker.map_or(0, |blocker| count(blocker, "lag")),
            overdue_lease: span(table, "overdue_micros"),
            table_bytes: count(table, "table_bytes"),
            dead_rows: count(table, "dead_rows"),
            may_vacuum: table.get("may_vacuum"),
            fsync: table.get("fsync"),
            full_page_writes: table.get("full_page_writes"),
            synchronous_commit: table.get("synchronous_commit"),
        })
    }

    /// PostgreSQL keeps no time for a replication slot, and hides that of another role's session.
    /// Such a blocker is at least as old as our first sight of it.
    fn age_of(&self, blocker: &Row) -> Duration {
        let horizon: String = blocker.get("horizon");
        let mut known = self.horizon.lock().expect("no panic under this lock");
        let first_seen = match &*known {
            Some((same, first_seen)) if *same == horizon => *first_seen,
            _ => Instant::now(),
        };
        *known = Some((horizon, first_seen));
        span(blocker, "age_micros").unwrap_or_else(|| first_seen.elapsed())
    }

    async fn census(&self) -> Result<Census, Error> {
        let last = *self.last_census.lock().expect("no panic under this lock");
        if let Some(census) = last.filter(Census::is_fresh) {
            return Ok(census);
        }
        let row = &self.read(&self.sql.census).await?[0];
        let (locks, oldest) = (count(row, "locks"), span(row, "oldest_micros"));
        let census = Census { locks, oldest, taken: Instant::now() };
        *self.last_census.lock().expect("no panic under this lock") = Some(census);
        Ok(census)
    }

    async fn read(&self, sql: &str) -> Result<Vec<Row>, Error> {
        self.reader.read(sql, &[], Proof::NotNeeded).await
    }
}

fn count(row: &Row, column: &str) -> u64 {
    row.get::<_, i64>(column).max(0).unsigned_abs()
}

fn span(row: &Row, column: &str) -> Option<Duration> {
    row.get::<_, Option<i64>>(column).map(from_micros)
}
