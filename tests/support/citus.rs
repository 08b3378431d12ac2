//! A Citus cluster of the test's own: a Citus coordinator and its workers, on loopback.

#![allow(dead_code, reason = "each test crate uses its own part of this file")]

use std::iter;

use futures_util::future::join_all;
use tokio_postgres::Error;

use crate::cluster::Cluster;

/// The role that rowlock runs as. It is no superuser.
pub const ROLE: &str = "rowlock";

const SETTINGS: &str = "
shared_preload_libraries = 'citus'
citus.enable_statistics_collection = off
citus.local_hostname = '127.0.0.1'
wal_level = logical
max_connections = 300
# A move that a crash has interrupted blocks its partition until these two have cleaned up.
citus.recover_2pc_interval = 500ms
citus.defer_shard_delete_interval = 1s
citus.background_task_queue_interval = 100ms
";

const ADVICE: &str = "these tests need Citus 13 in the PostgreSQL that they run: install its package \
    for that PostgreSQL, such as postgresql-17-citus-13.2, and set ROWLOCK_PG_BIN if there are several";

pub struct Citus {
    pub coordinator: Cluster,
    pub workers: Vec<Cluster>,
}

impl Citus {
    pub async fn with_workers(count: usize) -> Self {
        let (coordinator, workers) = tokio::join!(node(), join_all((0..count).map(|_| node())));
        let citus = Self { coordinator, workers };
        let port: u16 = citus.coordinator.port();
        citus.run(&format!("SELECT citus_set_coordinator_host('127.0.0.1', {port})")).await;
        for worker in &citus.workers {
            citus.register(worker).await;
        }
        citus.run(&format!("CREATE ROLE {ROLE} LOGIN")).await;
        citus.run(&format!("GRANT CREATE ON DATABASE postgres TO {ROLE}")).await;
        citus.run(&format!("GRANT CREATE ON SCHEMA public TO {ROLE}")).await;
        citus
    }

    /// Several clusters at once can make a small machine slow to connect.
    pub fn url(&self) -> String {
        format!(
            "postgres://{ROLE}@127.0.0.1:{}/postgres?connect_timeout=20",
            self.coordinator.port()
        )
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Cluster> {
        iter::once(&self.coordinator).chain(&self.workers)
    }

    pub async fn add_worker(&mut self) {
        let worker: Cluster = node().await;
        self.register(&worker).await;
        self.workers.push(worker);
    }

    async fn register(&self, worker: &Cluster) {
        self.run(&format!("SELECT citus_add_node('127.0.0.1', {})", worker.port())).await;
    }

    /// Runs a statement on the Citus coordinator, as the superuser.
    pub async fn run(&self, statement: &str) {
        let result = self.coordinator.client().await.batch_execute(statement).await;
        result.unwrap_or_else(|error| panic!("{statement}: {error:?}"));
    }

    /// Which of the workers has the distributed `table`.
    pub async fn worker_of(&self, table: &str) -> usize {
        let query =
            "SELECT nodeport FROM pg_dist_shard JOIN pg_dist_shard_placement USING (shardid)
                     WHERE logicalrelid = $1::text::regclass";
        let row = self.coordinator.client().await.query_one(query, &[&table]).await.unwrap();
        let port: i32 = row.get(0);
        self.workers.iter().position(|worker| i32::from(worker.port()) == port).unwrap()
    }

    /// The statement that moves `schema` to a worker. `mode` is `force_logical` or `block_writes`.
    pub fn move_statement(&self, schema: &str, worker: usize, mode: &str) -> String {
        let port: u16 = self.workers[worker].port();
        format!("SELECT citus_schema_move('{schema}', '127.0.0.1', {port}, '{mode}')")
    }

    /// Has the background rebalancer even out the partitions on the workers that may have some.
    pub async fn rebalance(&self) -> Result<(), Error> {
        let client = self.coordinator.client().await;
        client.batch_execute("SELECT citus_rebalance_start('by_shard_count')").await?;
        client.batch_execute("SELECT citus_rebalance_wait()").await
    }

    /// Says whether the rebalancer may leave partitions on a worker.
    pub async fn allow_partitions_on(&self, worker: usize, is_allowed: bool) {
        let node: String = format!("'127.0.0.1', {}", self.workers[worker].port());
        let set =
            format!("SELECT citus_set_node_property({node}, 'shouldhaveshards', {is_allowed})");
        self.run(&set).await;
    }
}

async fn node() -> Cluster {
    let mut node: Cluster = Cluster::new().await;
    let installed = "SELECT FROM pg_available_extensions WHERE name = 'citus'";
    assert!(!node.client().await.query(installed, &[]).await.unwrap().is_empty(), "{ADVICE}");
    node.drop_templates().await;
    node.restart_with(SETTINGS).await;
    node.client().await.batch_execute("CREATE EXTENSION citus").await.unwrap();
    node
}
