//! A primary with its synchronous standby, and what can befall them.

use std::{
    mem,
    time::{Duration, Instant},
};

use rand::{RngExt, rngs::StdRng};
use tokio::time::sleep;

use super::{api::spelled, history::ROWS_PER_RESOURCE};
use crate::cluster::Cluster;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DatabaseFault {
    CrashPrimary,
    CrashStandby,
    Failover,
    OpenTransaction,
    SlowBatch,
}

pub struct Databases {
    primary: Cluster,
    standby: Cluster,
}

impl Databases {
    pub async fn start() -> Self {
        let primary = Cluster::new().await;
        Self { standby: primary.synchronous_standby().await, primary }
    }

    /// The two swap roles, and keep their ports.
    pub fn ports(&self) -> [u16; 2] {
        [self.primary.port(), self.standby.port()]
    }

    /// Returns once the database can commit again.
    pub async fn inflict(&mut self, fault: DatabaseFault, length: Duration, mut rng: StdRng) {
        match fault {
            DatabaseFault::CrashPrimary => {
                self.primary.crash().await;
                sleep(length).await;
                self.primary.start().await;
            }
            DatabaseFault::CrashStandby => {
                self.standby.crash().await;
                sleep(length).await;
                self.standby.start().await;
            }
            DatabaseFault::Failover => {
                // With the standby gone first, the primary takes commits to its grave.
                if rng.random() {
                    self.standby.crash().await;
                    sleep(length).await;
                    self.primary.crash().await;
                    self.standby.start().await;
                } else {
                    self.primary.crash().await;
                }
                self.standby.promote().await;
                mem::swap(&mut self.primary, &mut self.standby);
                self.standby.rebuild_from(&self.primary).await;
            }
            DatabaseFault::OpenTransaction => self.obstruct(length, rng).await,
            DatabaseFault::SlowBatch => self.slow_down(length).await,
        }
        self.primary.replicated().await;
    }

    /// Inserts one key after another, and rolls each back.
    async fn obstruct(&self, length: Duration, mut rng: StdRng) {
        let (client, began) = (self.primary.client().await, Instant::now());
        while began.elapsed() < length {
            let (resource, table, pk) = spelled(rng.random_range(0..2 * ROWS_PER_RESOURCE));
            let insert = format!(
                "BEGIN;
                 INSERT INTO lock_table (row_key, xid, branch_id, resource_id, table_name, pk)
                 VALUES ('{resource}^^^{table}^^^{pk}', '0', 0, '{resource}', '{table}', '{pk}')
                 ON CONFLICT DO NOTHING"
            );
            client.batch_execute(&insert).await.unwrap();
            sleep(Duration::from_millis(rng.random_range(10..80))).await;
            client.batch_execute("ROLLBACK").await.unwrap();
        }
    }

    /// Stops two batches at a time before they insert, while the rest take and release their rows.
    async fn slow_down(&self, length: Duration) {
        let dawdle = "
            CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN PERFORM pg_sleep(0.3); RETURN NULL; END $$;
            CREATE TRIGGER dawdle BEFORE INSERT ON lock_table
            WHEN (pg_try_advisory_xact_lock(random()::integer)) EXECUTE FUNCTION dawdle()";
        let client = self.primary.client().await;
        client.batch_execute(dawdle).await.unwrap();
        sleep(Duration::from_secs(1) + length).await;
        client.batch_execute("DROP FUNCTION dawdle CASCADE").await.unwrap();
    }

    /// The clients of both servers, apart from the one that asks.
    pub async fn connections(&self) -> u64 {
        let count =
            "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'";
        let mut connections = 0;
        for cluster in [&self.primary, &self.standby] {
            connections +=
                cluster.client().await.query_one(count, &[]).await.unwrap().get::<_, i64>(0);
        }
        connections.cast_unsigned()
    }
}
