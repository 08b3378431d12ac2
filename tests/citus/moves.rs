//! Citus's own tools move partitions while locks are being taken.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::join_all;
use rowlock::Filter;
use tokio::time::sleep;

use crate::{
    citus::Citus,
    database::{Database, PATIENCE},
    partitions::{PARTITIONS, RESOURCES, in_partition, partitioned_in},
    stage::{Stage, acquire_in},
};

/// Short enough that some grant falls into every step of a move.
const PAUSE: Duration = Duration::from_millis(10);

/// Takes one new row after another until `is_over`, and returns the xids that hold them.
async fn keep_taking(stage: &Stage, place: &str, is_over: &AtomicBool) -> Vec<String> {
    let (mut holders, mut last_fence): (Vec<String>, i64) = (Vec::new(), 0);
    while !is_over.load(Relaxed) {
        let name: String = format!("{place}-{}", holders.len());
        let fence: i64 = stage.grant(acquire_in(place, &name, 1, &format!("orders:{name}"))).await;
        assert!(fence > last_fence, "the fence in {place} went from {last_fence} to {fence}");
        last_fence = fence;
        holders.push(name);
        sleep(PAUSE).await;
    }
    holders
}

async fn workers_in_use(citus: &Citus, stage: &Stage) -> BTreeSet<usize> {
    let worker_of =
        async |partition| citus.worker_of(&in_partition(stage, partition, "lock_table")).await;
    join_all((0..PARTITIONS).map(worker_of)).await.into_iter().collect()
}

#[tokio::test]
async fn no_lock_is_lost_and_no_fence_goes_back_while_workers_are_added_and_drained() {
    let mut citus = Citus::with_workers(1).await;
    let Stage { database, .. } = partitioned_in(Database::at(citus.url()).await, 0).await;
    let stage = Stage::on(database, 2, |config| config.request_timeout(PATIENCE)).await;
    let is_over = AtomicBool::new(false);

    let load = join_all(RESOURCES.map(|place| keep_taking(&stage, place, &is_over)));
    let scale = async {
        citus.add_worker().await;
        citus.rebalance().await.unwrap();
        assert_eq!(workers_in_use(&citus, &stage).await, [0, 1].into());

        // These go to a node whose sequences count from a lower range, and where they have been before.
        let port: u16 = citus.workers[1].port();
        citus.run(&format!("SELECT citus_drain_node('127.0.0.1', {port})")).await;
        assert_eq!(workers_in_use(&citus, &stage).await, [0].into());

        citus.allow_partitions_on(1, true).await;
        let schema: String = format!("{}_lock_table_0", stage.database.schema());
        citus.run(&citus.move_statement(&schema, 1, "block_writes")).await;
        sleep(50 * PAUSE).await;
        is_over.store(true, Relaxed);
    };
    let (granted, ()) = tokio::join!(load, scale);

    let locks = stage.list(Filter::default()).await;
    let held: BTreeSet<&str> = locks.iter().map(|lock| lock.xid.as_str()).collect();
    let granted: Vec<String> = granted.concat();
    let lost: usize = granted.iter().filter(|name| !held.contains(name.as_str())).count();
    assert_eq!(lost, 0, "of {} grants", granted.len());
    println!("{} grants were kept", granted.len());
}
