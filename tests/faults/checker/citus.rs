//! A Citus coordinator with two workers, and what can befall them.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use tokio::time::{sleep, timeout};

use super::{
    databases::{client_connections, keep_signalling},
    layout::{PARTITIONS, partition_schema},
};
use crate::{
    citus::{Citus, ROLE},
    cluster::Cluster,
    database::PATIENCE,
};

const WORKERS: usize = 2;

const ONLINE: &str = "force_logical";
const BLOCKING: &str = "block_writes";

/// After so long, a move that a crash has interrupted is cancelled, as an operator would do.
const INTERRUPTED_MOVE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CitusFault {
    OnlineMove,
    BlockingMove,
    Rebalance,
    CrashWorker,
    CrashCitusCoordinator,
    CrashInMove,
    CancelOnCitus,
}

pub struct Nodes(Citus);

impl Nodes {
    pub async fn start() -> Self {
        let citus: Citus = Citus::with_workers(WORKERS).await;
        // This hides the warning that a wait for a standby was cancelled.
        citus.coordinator.set("client_min_messages", "error").await;
        Self(citus)
    }

    pub fn port(&self) -> u16 {
        self.0.coordinator.port()
    }

    /// Returns once all nodes are running, and no partition is on the move.
    pub async fn inflict(&mut self, fault: CitusFault, length: Duration, mut rng: StdRng) {
        let (partition, worker) = (rng.random_range(0..PARTITIONS), rng.random_range(0..WORKERS));
        match fault {
            CitusFault::OnlineMove => self.relocate(partition, ONLINE).await,
            CitusFault::BlockingMove => self.relocate(partition, BLOCKING).await,
            CitusFault::Rebalance => self.rebalance(worker).await,
            CitusFault::CrashWorker => crash(&mut self.0.workers[worker], length).await,
            CitusFault::CrashCitusCoordinator => crash(&mut self.0.coordinator, length).await,
            CitusFault::CrashInMove => self.crash_in_move(partition, length, rng).await,
            CitusFault::CancelOnCitus => {
                let some: String = format!(
                    "pg_cancel_backend(pid) FROM pg_stat_activity
                     WHERE usename = '{ROLE}' AND state = 'active' AND random() < 0.5"
                );
                join_all(self.0.nodes().map(|node| keep_signalling(node, &some, length))).await;
            }
        }
    }

    async fn worker_of(&self, partition: usize) -> usize {
        self.0.worker_of(&format!("{}.lock_table", partition_schema(partition))).await
    }

    async fn move_to_next_worker(&self, partition: usize, mode: &str) -> String {
        let next: usize = (self.worker_of(partition).await + 1) % WORKERS;
        self.0.move_statement(&partition_schema(partition), next, mode)
    }

    /// A move fails until Citus has cleaned up after one that was interrupted.
    async fn relocate(&self, partition: usize, mode: &str) {
        let statement: String = self.move_to_next_worker(partition, mode).await;
        let began = Instant::now();
        while let Err(error) = self.0.coordinator.client().await.batch_execute(&statement).await {
            assert!(began.elapsed() < PATIENCE, "{statement}: {error:?}");
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// Spreads the partitions if one worker has them all, and otherwise drains `worker`.
    async fn rebalance(&self, worker: usize) {
        let places: Vec<usize> = join_all((0..PARTITIONS).map(|it| self.worker_of(it))).await;
        let is_spread: bool = places.iter().any(|place| *place != places[0]);
        self.0.allow_partitions_on(worker, !is_spread).await;
        self.0.rebalance().await.unwrap();
        self.0.allow_partitions_on(worker, true).await;
    }

    async fn crash_in_move(&mut self, partition: usize, length: Duration, mut rng: StdRng) {
        // Each with about the time that such a move takes.
        let (mode, millis) = *[(ONLINE, 3000), (BLOCKING, 600)].choose(&mut rng).unwrap();
        let statement: String = format!(
            "SET statement_timeout = {}; {}",
            INTERRUPTED_MOVE.as_millis(),
            self.move_to_next_worker(partition, mode).await
        );
        let client = self.0.coordinator.client().await;
        let victim: &mut Cluster = match self.0.workers.get_mut(rng.random_range(0..=WORKERS)) {
            Some(worker) => worker,
            None => &mut self.0.coordinator,
        };
        let strike = async {
            sleep(Duration::from_millis(rng.random_range(0..millis))).await;
            crash(victim, length).await;
        };
        let (moved, ()) = tokio::join!(timeout(PATIENCE, client.batch_execute(&statement)), strike);
        moved.expect("the move ends, one way or the other").ok();
    }

    pub async fn connections(&self) -> u64 {
        client_connections(self.0.nodes()).await
    }
}

async fn crash(node: &mut Cluster, length: Duration) {
    node.crash().await;
    sleep(length).await;
    node.start().await;
}
