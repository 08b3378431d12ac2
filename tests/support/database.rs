//! A schema of its own for each test, in the PostgreSQL that `ROWLOCK_DATABASE_URL` names.

#![allow(dead_code, reason = "each test crate uses its own part of this file")]

use std::{any::Any, env, error::Error, sync::Arc, thread, time::Duration};

use bb8::ManageConnection;
use rowlock::{Config, Locks, Migration};
use tokio::time::{sleep, timeout};
use tokio_postgres::{Client, error::SqlState};

/// How long a test waits for something that must happen. Only a failing test uses it up.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// An empty schema. When this value is dropped, so are the schema and those of its partitions.
pub struct Database {
    url: String,
    schema: String,
    /// The server that `url` leads to, if it is to run for as long as the schema is there.
    server: Option<Arc<dyn Any + Send + Sync>>,
}

impl Database {
    /// A schema in the server that all tests share.
    pub async fn new() -> Self {
        let url = env::var("ROWLOCK_DATABASE_URL")
            .expect("the tests need a PostgreSQL: run `make test`, or set ROWLOCK_DATABASE_URL");
        Self::at(url).await
    }

    /// A schema in another server.
    pub async fn at(url: impl Into<String>) -> Self {
        let schema = format!("test_{:016x}", rand::random::<u64>());
        let database = Self { url: url.into(), schema, server: None };
        let create = format!("CREATE SCHEMA {}", database.schema);
        database.client().await.batch_execute(&create).await.expect("the schema is created");
        database
    }

    /// Keeps `server` running until the schema has been dropped.
    pub fn keeping(mut self, server: Arc<impl Any + Send + Sync>) -> Self {
        self.server = Some(server);
        self
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The schema's name, which needs no quoting.
    pub fn schema(&self) -> &str {
        &self.schema
    }

    /// The default settings, in this schema.
    pub fn config(&self) -> Config {
        Config::new(&self.url).schema(&self.schema)
    }

    /// Creates the tables with no coordinator. One that has been shut down would not do: a
    /// statement of its background jobs may still be running in the server.
    pub async fn migrate(&self) {
        let migration = Migration::plan(self.config()).await.expect("the migration is planned");
        migration.apply().await.expect("the migration is applied");
    }

    /// Starts one more coordinator.
    pub async fn locks(&self) -> Locks {
        Locks::connect(self.config()).await.expect("the coordinator starts")
    }

    /// A plain connection, on which `lock_table` means the one in this schema.
    pub async fn client(&self) -> Client {
        let client = connect(&self.url).await.expect("PostgreSQL accepts a connection");
        let settings = format!("SET search_path = {0}; SET application_name = {0}", self.schema);
        client.batch_execute(&settings).await.expect("the session is set up");
        client
    }

    async fn remove(&self) -> Result<(), Box<dyn Error>> {
        let client = connect(&self.url).await?;
        // A failing test may leave one of its clients in a transaction, which would block the drop.
        let remove = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE application_name = '{0}' AND state <> 'idle';
             DO $$ DECLARE v_schema name; BEGIN
                 FOR v_schema IN SELECT nspname FROM pg_namespace WHERE starts_with(nspname, '{0}') LOOP
                     EXECUTE format('DROP SCHEMA %I CASCADE', v_schema);
                 END LOOP;
             END $$",
            self.schema
        );
        loop {
            match client.batch_execute(&remove).await {
                // A coordinator that is still running locks the tables in another order.
                Err(error) if error.code() == Some(&SqlState::T_R_DEADLOCK_DETECTED) => {}
                outcome => return Ok(outcome?),
            }
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // The test's runtime cannot be entered from inside itself, so another thread does the work.
        let remove = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async { timeout(Duration::from_secs(10), self.remove()).await })?
        };
        let failure = thread::scope(|scope| {
            scope.spawn(|| remove().err().map(|error| error.to_string())).join()
        });
        if let Ok(Some(error)) = failure {
            eprintln!("schema {} was left behind: {error}", self.schema);
        }
    }
}

/// A plain connection, made with rowlock's own handling of URLs and TLS.
pub async fn connect(url: &str) -> Result<Client, Box<dyn Error>> {
    Ok(Config::new(url).raw_manager().await?.connect().await?)
}

/// Returns once `condition` holds, and fails the test if it never does.
#[track_caller]
pub fn eventually(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    async move {
        let holds = async {
            let mut pause = Duration::from_millis(1);
            while !condition().await {
                sleep(pause).await;
                pause = (pause * 2).min(Duration::from_millis(50));
            }
        };
        assert!(timeout(PATIENCE, holds).await.is_ok(), "the condition at {caller} never held");
    }
}
