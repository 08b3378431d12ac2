//! The ending of a scoped transaction while a partition that has none of its rows is down.

use rowlock::{Error, ReleaseTransaction, Scope};
use tokio::{sync::oneshot, time::timeout};

use crate::{
    database::PATIENCE,
    partitions::{RESOURCES, in_partition, partitioned},
    stage::{BRIEF, HOUR, Stage, resource, rows},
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
