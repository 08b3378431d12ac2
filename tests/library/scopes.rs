//! The ending of a scoped transaction while a partition is down, or ahead of the others.

use rowlock::{CloseReason, Error, ReleaseTransaction, Scope};
use tokio::{sync::oneshot, time::timeout};

use crate::{
    database::PATIENCE,
    partitions::{RESOURCES, in_partition, partitioned},
    stage::{BRIEF, HOUR, Stage, acquire_in, resource, rows, xid},
};

/// Afterwards, listings fail, and so do requests that name no resources.
async fn take_down_another_partition(stage: &Stage) {
    for table in ["lock_table", "lock_table_sessions"] {
        let name: String = in_partition(stage, 2, table);
        stage.sql(&format!("ALTER TABLE {name} RENAME TO {table}_away")).await;
    }
}

#[tokio::test]
async fn without_a_listing_the_undo_runs_unless_the_xid_is_known_to_be_closed() {
    let play = async |is_closed: bool| {
        let stage = partitioned(1).await;
        let (undone, is_undone) = oneshot::channel();
        let body = async |tx: Scope| {
            tx.acquire(resource(RESOURCES[0]), rows("orders:1")).await?;
            tx.on_rollback(async { undone.send(()).map_err(|()| "nobody listens") })?;
            if is_closed {
                let release = ReleaseTransaction::new(tx.xid().clone()).close();
                stage.locks().release_transaction(release).await?;
                timeout(PATIENCE, tx.lost()).await.unwrap();
            }
            take_down_another_partition(&stage).await;
            Err::<(), Error>(Error::Cancelled)
        };
        let lease = if is_closed { BRIEF } else { HOUR };
        let outcome = stage.locks().transaction().lease(lease).run(body).await;
        (outcome.unwrap_err().code(), is_undone.await.is_ok())
    };
    let outcomes = tokio::join!(play(false), play(true));
    assert_eq!(outcomes, (("cancelled", true), ("rollback_failed", false)));
}

/// Leaves the xid as a sweep of that one partition does, before the others have followed.
async fn expire_in(stage: &Stage, partition: usize, holder: &str) {
    let [locks, leases, closures] = ["lock_table", "lock_table_leases", "lock_table_closures"]
        .map(|table| in_partition(stage, partition, table));
    let expiry = format!(
        "DELETE FROM {locks} WHERE xid = '{holder}';
         DELETE FROM {leases} WHERE xid = '{holder}';
         INSERT INTO {closures} (xid, reason, idle_since) VALUES ('{holder}', 'expired', now())"
    );
    stage.sql(&expiry).await;
}

#[tokio::test]
async fn a_loss_in_one_partition_is_not_hidden_by_a_release_in_the_others() {
    let stage = partitioned(1).await;
    for (partition, name) in RESOURCES.into_iter().enumerate() {
        let guard = stage.locks().guard(xid(name)).lease(HOUR);
        guard.acquire_now(1, resource(name), rows("orders:1")).await.unwrap();
        expire_in(&stage, partition, name).await;
        let loss: Error = guard.commit().await.unwrap_err();
        assert!(matches!(loss, Error::Closed { reason: CloseReason::Expired, .. }), "{loss}");
    }
}

#[tokio::test]
async fn after_a_doubt_a_commit_that_frees_only_some_of_its_rows_fails() {
    let stage = partitioned(1).await;
    // A longer lease that the guard does not know of keeps the real sweep away.
    stage.grant(acquire_in(RESOURCES[0], "ann", 1, "orders:1").lease(HOUR)).await;
    let guard = stage.locks().guard(xid("ann")).lease(BRIEF);
    guard.acquire_now(2, resource(RESOURCES[1]), rows("orders:1")).await.unwrap();
    // Renewals wait for this session, until the guard is in doubt and its commit is on its way.
    let sweeper = stage.database.client().await;
    let leases: String = in_partition(&stage, 0, "lock_table_leases");
    sweeper.batch_execute(&format!("BEGIN; SELECT FROM {leases} FOR UPDATE")).await.unwrap();
    assert_eq!(timeout(PATIENCE, guard.lost()).await.unwrap().code(), "unavailable");
    expire_in(&stage, 1, "ann").await;

    let (committed, _) = tokio::join!(biased; guard.commit(), sweeper.batch_execute("COMMIT"));
    assert_eq!(committed.unwrap_err().code(), "closed");
}
