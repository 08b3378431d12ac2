//! Expiry, forgetting, vacuum and health. Each is safe to abandon, and to run twice at once.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use tokio_postgres::types::Type;

use super::{Store, connection::Arguments, from_micros, millis};
use crate::{Error, Health, Xid};

/// A ping that has had no answer for this long has met a dead connection.
const PING_PATIENCE: Duration = Duration::from_secs(2);

/// The xids of one sweep: each takes a slot in PostgreSQL's shared table of locks.
const SWEEP_XIDS: i32 = 256;

/// The rows after which a sweep takes on no further xid: a fraction of a second.
const SWEEP_ROWS: i64 = 20_000;

/// Giving up on a sweep rolls it back, and the next would meet the same work.
const SWEEP_PATIENCE: Duration = Duration::from_secs(10);

const VACUUM_PATIENCE: Duration = Duration::from_secs(60);

const FORGET_SIZE: usize = 20_000;

/// About 20 MB. Vacuuming this often keeps the table and its indexes in the shared buffers.
const VACUUM_AFTER: u64 = 100_000;

/// A count of all locks, which takes a scan of the table.
#[derive(Clone, Copy)]
pub(super) struct Census {
    locks: u64,
    oldest: Option<Duration>,
    taken: Instant,
    good_for: Duration,
}

impl Store {
    /// Ends transactions whose leases have lapsed. Returns them, and whether more may be due.
    ///
    /// If no coordinator has swept for `silence`, owners are taken to have been cut off as well,
    /// and get `grace` to renew.
    pub async fn expire(
        &self,
        silence: Duration,
        grace: Duration,
    ) -> Result<(Vec<Xid>, bool), Error> {
        let arguments: &Arguments = &[
            (&millis(silence), Type::INT8),
            (&millis(grace), Type::INT8),
            (&SWEEP_XIDS, Type::INT4),
            (&SWEEP_ROWS, Type::INT8),
        ];
        let rows = self
            .connections
            .query(&self.sql.expire, arguments, SWEEP_PATIENCE.max(self.request_timeout))
            .await?;
        self.dead_rows.fetch_add(rows.len() as u64, Relaxed);
        let evicted = rows.iter().filter(|row| row.get(1)).map(|row| Xid::stored(row.get(0)));
        Ok((evicted.collect(), !rows.is_empty()))
    }

    /// Deletes old closures, audit entries, claims and sessions. Returns whether more may be due.
    pub async fn forget(&self, closures: Duration, audit: Duration) -> Result<bool, Error> {
        let arguments: &Arguments = &[
            (&millis(closures), Type::INT8),
            (&millis(audit), Type::INT8),
            (&(FORGET_SIZE as i32), Type::INT4),
        ];
        let rows =
            self.connections.query(&self.sql.forget, arguments, self.request_timeout).await?;
        Ok(rows[0].get::<_, i64>(0) == FORGET_SIZE as i64)
    }

    /// Vacuums if enough rows have died.
    pub async fn vacuum(&self) -> Result<(), Error> {
        if self.dead_rows.load(Relaxed) >= VACUUM_AFTER {
            self.dead_rows.store(0, Relaxed);
            self.connections.query(&self.sql.vacuum, &[], VACUUM_PATIENCE).await?;
        }
        Ok(())
    }

    pub async fn ping(&self) -> Result<(), Error> {
        let ping = async {
            let _one_at_a_time = self.pinging.lock().await;
            // The first connection may be one that is about to be replaced.
            for _ in 0..2 {
                let mut connection = self.connections.get(PING_PATIENCE).await?;
                let session = connection.session;
                match connection.query(&self.sql.ping, &[(&session, Type::INT8)]).await {
                    Ok(rows) if rows[0].get(0) => return Ok(()),
                    _ => self.connections.distrust(),
                }
            }
            Err("the database does not take writes".to_owned())
        };
        self.connections.within(PING_PATIENCE, ping).await
    }

    pub async fn health(&self) -> Result<Health, Error> {
        let census = self.census().await?;
        let row = &self.read(&self.sql.health, &[]).await?[0];
        Ok(Health {
            locks: census.locks,
            oldest_lock: census.oldest.map(|age| age + census.taken.elapsed()),
            oldest_snapshot: row.get::<_, Option<i64>>(0).map(from_micros),
            table_bytes: row.get::<_, i64>(1).unsigned_abs(),
            dead_rows: row.get::<_, i64>(2).unsigned_abs(),
            may_vacuum: row.get(3),
            fsync: row.get(4),
            full_page_writes: row.get(5),
            synchronous_commit: row.get(6),
        })
    }

    async fn census(&self) -> Result<Census, Error> {
        let last = *self.census.lock().expect("no panic under this lock");
        if let Some(census) = last.filter(|it| it.taken.elapsed() < it.good_for) {
            return Ok(census);
        }
        let row = &self.read(&self.sql.census, &[]).await?[0];
        let locks = row.get::<_, i64>(0).unsigned_abs();
        // Counting ten thousand takes a millisecond. A million are counted once a minute.
        let good_for = Duration::from_micros(60 * locks.saturating_sub(10_000).min(1_000_000));
        let oldest = row.get::<_, Option<i64>>(1).map(from_micros);
        let census = Census { locks, oldest, taken: Instant::now(), good_for };
        *self.census.lock().expect("no panic under this lock") = Some(census);
        Ok(census)
    }
}
