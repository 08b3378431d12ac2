//! PostgreSQL: a batch goes in, and its outcomes come out.

mod batch;
mod connect;
mod connection;
mod cursor;
mod error;
mod health;
mod listing;
mod maintenance;
mod migration;
mod peers;
mod pool;
mod reader;
mod sql;
mod values;
mod waits;

use std::sync::Arc;

#[cfg(feature = "cli")]
pub use connect::RawManager;
pub use migration::Migration;
pub(crate) use peers::KEPT_DEADLOCKS;

use self::{
    batch::Batches,
    connect::Address,
    connection::{Identity, Session},
    cursor::Cursors,
    health::Monitor,
    listing::Listings,
    maintenance::Maintenance,
    peers::Board,
    pool::Pool,
    reader::Reader,
    sql::Sql,
    waits::Waits,
};
use crate::{
    config::Config,
    model::{KeyMode, SetupError},
};

/// Connections beside those of the writers and the listings: two each for checks, large batches and
/// stalled ones, three each for the Janitor and the Liaison, and one for readiness. None is opened
/// before it is needed.
const OTHER_CONNECTIONS: usize = 13;

/// The lock table, as one coordinator sees it.
pub(crate) struct Store {
    pub key_mode: KeyMode,
    pub identity: Identity,
    pub batches: Batches,
    pub listings: Listings,
    pub maintenance: Maintenance,
    pub monitor: Monitor,
    pub board: Board,
    pub waits: Waits,
    pool: Pool,
}

impl Store {
    /// Connects, and creates or upgrades the tables and functions if need be.
    pub async fn open(config: &Config) -> Result<Self, SetupError> {
        config.validate()?;
        let address = Address::parse(&config.database_url)?;
        let sql = Arc::new(Sql::new(config));
        let meta = migration::prepare(&address, &sql.names, config.key_mode).await?;
        let key_mode = meta.key_mode;
        let size = config.writers + reader::CONNECTIONS + OTHER_CONNECTIONS;
        let identity = Identity::new();
        let session = Session::new(sql.clone(), key_mode, identity.id);
        let pool = Pool::open(address, session, size).await?;
        let timeout = config.limits.request_timeout;
        let reader = Arc::new(Reader::new(pool.clone(), sql.clone(), &config.limits));
        let cursors = Cursors::new(&meta.cursor_key)?;
        Ok(Self {
            key_mode,
            batches: Batches::new(pool.clone(), sql.clone(), timeout),
            listings: Listings::new(reader.clone(), sql.clone(), cursors, key_mode),
            maintenance: Maintenance::new(pool.clone(), sql.clone(), timeout),
            board: Board::new(pool.clone(), sql.clone(), identity.clone()),
            waits: Waits::new(reader.clone(), sql.clone(), identity.id),
            monitor: Monitor::new(reader, sql),
            identity,
            pool,
        })
    }

    /// How many connections are open, and how many of them idle.
    pub fn connection_counts(&self) -> (usize, usize) {
        self.pool.counts()
    }
}

/// A connection with no session, for a test to look behind the store's back.
#[cfg(test)]
pub(crate) async fn plain_connection(url: &str) -> Result<tokio_postgres::Client, SetupError> {
    Address::parse(url)?.connect().await
}
