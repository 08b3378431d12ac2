//! PostgreSQL: a batch goes in, and its outcomes come out.

mod batch;
mod chores;
mod connect;
mod connection;
mod cursor;
mod error;
mod listing;
mod migration;
mod notes;
mod pool;
mod settle;
mod sql;

use std::{
    sync::{Arc, Mutex, atomic::AtomicU64},
    time::Duration,
};

use tokio::sync::Semaphore;

#[cfg(feature = "cli")]
pub use connect::RawManager;
pub use error::SetupError;
pub use migration::Migration;

use self::{chores::Census, connect::Address, cursor::Cursors, pool::Connections, sql::Sql};
use crate::{Config, KeyMode};

/// Connections beside the writers' and the readers': two for large and stalled batches, two for
/// looks, three for the Janitor, and three for settling and pings. None is opened before it is needed.
const SPARE_CONNECTIONS: usize = 10;

/// The lock table, as one coordinator sees it.
pub(crate) struct Store {
    connections: Connections,
    sql: Arc<Sql>,
    cursors: Cursors,
    key_mode: KeyMode,
    request_timeout: Duration,
    max_requests_in_flight: usize,
    /// Permits for listings: to be in flight at all, and to use a connection.
    reads: Semaphore,
    readers: Semaphore,
    pinging: tokio::sync::Mutex<()>,
    /// Rows that have died since the last vacuum.
    dead_rows: AtomicU64,
    /// Batches since one last met a row that was taken.
    calm_batches: AtomicU64,
    census: Mutex<Option<Census>>,
}

impl Store {
    /// Connects, and creates the schema if there is none.
    pub async fn open(config: &Config) -> Result<Self, SetupError> {
        config.validate()?;
        let address = Address::parse(&config.database_url)?;
        let sql = Arc::new(Sql::new(config));
        let meta = migration::create_or_verify(&address, &sql, config).await?;
        let size = config.writers + listing::READERS + SPARE_CONNECTIONS;
        Ok(Self {
            connections: Connections::open(address, sql.clone(), meta.key_mode, size).await?,
            sql,
            cursors: Cursors::new(&meta.cursor_key)?,
            key_mode: meta.key_mode,
            request_timeout: config.limits.request_timeout,
            max_requests_in_flight: config.limits.max_requests_in_flight,
            reads: Semaphore::new(config.limits.max_requests_in_flight),
            readers: Semaphore::new(listing::READERS),
            pinging: Default::default(),
            dead_rows: AtomicU64::new(0),
            calm_batches: AtomicU64::new(batch::CALM_BATCHES),
            census: Mutex::new(None),
        })
    }

    pub fn key_mode(&self) -> KeyMode {
        self.key_mode
    }

    /// How many connections are open, and how many of them idle.
    pub fn connection_counts(&self) -> (usize, usize) {
        self.connections.counts()
    }
}

fn millis(span: Duration) -> i64 {
    i64::try_from(span.as_micros().div_ceil(1000)).unwrap_or(i64::MAX)
}

/// A span from the database. One that has run out, or met a clock step, is zero.
fn from_micros(micros: i64) -> Duration {
    Duration::from_micros(micros.max(0).unsigned_abs())
}
