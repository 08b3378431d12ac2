//! PostgreSQL: a batch goes in, and its outcomes come out.

mod address;
mod batch;
mod chores;
mod connection;
mod cursor;
mod error;
mod listing;
mod migration;
mod notes;
mod parameters;
mod settle;
mod sql;
mod tls;

use std::{
    sync::{Arc, Mutex, atomic::AtomicU64},
    time::Duration,
};

pub use error::SetupError;
pub use migration::Migration;

use self::{address::Address, chores::Census, connection::Connections, cursor::Cursors, sql::Sql};
use crate::{Config, KeyMode};

/// Connections beside the writers': for large and stalled batches, looks, listings and chores.
const SPARE_CONNECTIONS: usize = 10;

/// The lock table, as one coordinator sees it.
pub(crate) struct Store {
    connections: Connections,
    sql: Arc<Sql>,
    cursors: Cursors,
    key_mode: KeyMode,
    request_timeout: Duration,
    /// Rows that have died since the last vacuum.
    dead_rows: AtomicU64,
    census: Mutex<Option<Census>>,
}

impl Store {
    /// Connects, and creates the schema if there is none.
    pub async fn open(config: &Config) -> Result<Self, SetupError> {
        config.validate()?;
        let address = Address::parse(&config.database_url)?;
        let sql = Arc::new(Sql::new(config));
        let meta = migration::create_or_verify(&address, &sql, config).await?;
        let size = config.writers + SPARE_CONNECTIONS;
        Ok(Self {
            connections: Connections::open(address, sql.clone(), meta.key_mode, size).await?,
            sql,
            cursors: Cursors::new(&meta.cursor_key)?,
            key_mode: meta.key_mode,
            request_timeout: config.limits.request_timeout,
            dead_rows: AtomicU64::new(0),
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
