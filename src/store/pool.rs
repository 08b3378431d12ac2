//! The pool, and what its connections share.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bb8::{ManageConnection, Pool, PooledConnection, QueueStrategy};
use tokio::time::timeout;
use tokio_postgres::Row;

use super::{
    Address, SetupError, Sql,
    connection::{Arguments, Connection, random_id},
};
use crate::{Error, KeyMode};

/// bb8 does not wake a caller when a connect fails, so callers look again this often.
const CHECK_OUT_STEP: Duration = Duration::from_millis(250);

pub(super) struct Connections {
    pool: Pool<Connector>,
    shared: Arc<Shared>,
}

pub(super) struct Shared {
    pub address: Address,
    pub sql: Arc<Sql>,
    pub key_mode: KeyMode,
    pub coordinator: i64,
    /// Whatever broke one connection has probably broken the idle ones too, and finding that out
    /// for each would cost a timeout each. So a new generation replaces them all.
    generation: AtomicU64,
    /// Why the last connect failed, which bb8 does not pass on. `None` after a success.
    trouble: Mutex<Option<String>>,
}

impl Shared {
    pub fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    /// Closes the idle connections, and the busy ones when they are done.
    pub fn distrust(&self) {
        self.generation.fetch_add(1, Relaxed);
    }
}

impl Connections {
    pub async fn open(
        address: Address,
        sql: Arc<Sql>,
        key_mode: KeyMode,
        size: usize,
    ) -> Result<Self, SetupError> {
        let (generation, trouble) = Default::default();
        let shared = Arc::new(Shared {
            address,
            sql,
            key_mode,
            coordinator: random_id(),
            generation,
            trouble,
        });
        let pool = Pool::builder()
            .max_size(size as u32)
            // The backend that ran last has its plans and caches warm, and the others can retire.
            .queue_strategy(QueueStrategy::Lifo)
            .idle_timeout(Duration::from_secs(60))
            .test_on_check_out(false)
            .retry_connection(false)
            .connection_timeout(CHECK_OUT_STEP)
            .build_unchecked(Connector(shared.clone()));
        drop(pool.add(pool.dedicated_connection().await?));
        Ok(Self { pool, shared })
    }

    /// A connection, or why there is none within `patience`.
    pub async fn get(&self, patience: Duration) -> Result<PooledConnection<'_, Connector>, String> {
        let mut waited = Duration::ZERO;
        loop {
            match self.pool.get().await {
                Ok(connection) if connection.is_usable() => return Ok(connection),
                Ok(_) => continue,
                Err(_) => waited += CHECK_OUT_STEP,
            }
            if let Some(trouble) =
                self.shared.trouble.lock().expect("no panic under this lock").clone()
            {
                return Err(trouble);
            }
            if waited >= patience {
                return Err("no connection to the database came free".to_owned());
            }
        }
    }

    /// Runs a statement that is safe to abandon, within `patience`.
    pub async fn query(
        &self,
        sql: &str,
        arguments: &Arguments<'_>,
        patience: Duration,
    ) -> Result<Vec<Row>, Error> {
        let run = async {
            let mut connection = self.get(patience).await?;
            connection.query(sql, arguments).await.map_err(|failure| failure.to_string())
        };
        self.within(patience, run).await
    }

    /// Gives up on `run` after `patience`, and then takes the connections for dead.
    pub async fn within<T>(
        &self,
        patience: Duration,
        run: impl Future<Output = Result<T, String>>,
    ) -> Result<T, Error> {
        let silence = |_| {
            self.distrust();
            Err(format!("the database did not answer within {patience:?}"))
        };
        timeout(patience, run).await.unwrap_or_else(silence).map_err(Error::unavailable)
    }

    pub fn distrust(&self) {
        self.shared.distrust();
    }

    pub fn counts(&self) -> (usize, usize) {
        let state = self.pool.state();
        (state.connections as usize, state.idle_connections as usize)
    }
}

/// bb8-postgres's manager hides the server's notices and never closes a silent socket, so this one
/// does the connecting.
pub(super) struct Connector(Arc<Shared>);

impl ManageConnection for Connector {
    type Connection = Connection;
    type Error = SetupError;

    async fn connect(&self) -> Result<Connection, SetupError> {
        let result = self.0.address.find(|link| Connection::open(link, &self.0)).await;
        let trouble = result.as_ref().err().map(SetupError::to_string);
        let mut known = self.0.trouble.lock().expect("no panic under this lock");
        match (&*known, &trouble) {
            (None, Some(cause)) => tracing::warn!("{cause}"),
            (Some(_), None) => tracing::info!("the database is back"),
            _ => {}
        }
        *known = trouble;
        result
    }

    async fn is_valid(&self, connection: &mut Connection) -> Result<(), SetupError> {
        self.0.address.validate(&mut connection.client).await.map_err(SetupError::database)
    }

    fn has_broken(&self, connection: &mut Connection) -> bool {
        !connection.is_usable()
    }
}
