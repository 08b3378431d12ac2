//! The Janitor's statements. Each is safe to abandon, and to run twice at once.

use std::{sync::Arc, time::Duration};

use tokio_postgres::{Row, types::Type};

use super::{connection::Arguments, pool::Pool, sql::Sql, values::millis};
use crate::model::{Failure, FailureKind, Shown, Xid, mask};

/// The xids of one sweep: each takes a slot in PostgreSQL's shared table of locks.
pub(super) const SWEEP_XIDS: i32 = 256;

/// The rows after which a sweep takes on no further xid: a fraction of a second.
pub(super) const SWEEP_ROWS: i64 = 20_000;

/// Giving up on a sweep rolls it back, and the next would meet the same work.
pub(super) const SWEEP_TIMEOUT: Duration = Duration::from_secs(10);

const VACUUM_TIMEOUT: Duration = Duration::from_secs(60);

/// The closures, and again the audit entries, that one statement deletes.
const FORGET_ROWS: i32 = 20_000;

pub(crate) struct Maintenance {
    pool: Pool,
    sql: Arc<Sql>,
    request_timeout: Duration,
}

/// What one sweep of the leases has done.
#[derive(Default)]
pub(crate) struct Sweep {
    /// The transactions that it has released and closed.
    pub expired: Vec<Xid>,
    /// The leases that it has ended, with or without rows. If there were any, more may be due.
    pub leases: usize,
}

impl Sweep {
    /// What `end_leases` has returned.
    pub(super) fn from_rows(rows: &[Row]) -> Result<Self, Failure> {
        if let Some(error) = rows.iter().find_map(|row| row.get::<_, Option<&str>>("error")) {
            return Err(FailureKind::Rejected.because(Shown(&mask(error)).to_string()));
        }
        let evicted = rows.iter().filter(|row| row.get("evicted"));
        let expired = evicted.map(|row| Xid::stored(row.get("lapsed"))).collect();
        Ok(Self { expired, leases: rows.len() })
    }
}

impl Maintenance {
    pub(super) fn new(pool: Pool, sql: Arc<Sql>, request_timeout: Duration) -> Self {
        Self { pool, sql, request_timeout }
    }

    /// Ends transactions whose leases have lapsed.
    ///
    /// If no coordinator has swept for `silence`, owners are taken to have been cut off as well,
    /// and get `grace` to renew.
    pub async fn expire(&self, silence: Duration, grace: Duration) -> Result<Sweep, Failure> {
        let arguments: &Arguments = &[
            (&millis(silence), Type::INT8),
            (&millis(grace), Type::INT8),
            (&SWEEP_XIDS, Type::INT4),
            (&SWEEP_ROWS, Type::INT8),
        ];
        let timeout = SWEEP_TIMEOUT.max(self.request_timeout);
        Sweep::from_rows(&self.pool.query(&self.sql.expire, arguments, timeout).await?)
    }

    /// Deletes old closures, audit entries, claims and sessions. Returns whether more may be due.
    pub async fn forget(&self, closures: Duration, audit: Duration) -> Result<bool, Failure> {
        let arguments: &Arguments = &[
            (&millis(closures), Type::INT8),
            (&millis(audit), Type::INT8),
            (&FORGET_ROWS, Type::INT4),
        ];
        let rows = self.pool.query(&self.sql.forget, arguments, self.request_timeout).await?;
        Ok(rows[0].get::<_, i64>(0) == i64::from(FORGET_ROWS))
    }

    pub async fn vacuum(&self) -> Result<(), Failure> {
        let run = async {
            let mut connection = self.pool.get(VACUUM_TIMEOUT).await?;
            connection.query_bare(&self.sql.vacuum, &[]).await
        };
        self.pool.allow_up_to(VACUUM_TIMEOUT, run).await.map(drop)
    }
}
