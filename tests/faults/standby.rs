//! Commits that the synchronous standby has not confirmed.

use std::time::Duration;

use rowlock::{ListLocks, Locks};
use tokio::time::sleep;

use crate::{
    cluster::Cluster,
    fixtures::{acquire, check, hasty, held, is_failure, release, retried},
};

/// A primary whose standby has stopped since Ann was granted `orders:1`.
async fn without_its_standby() -> (Cluster, Cluster, Locks) {
    let primary = Cluster::new().await;
    let mut standby = primary.synchronous_standby().await;
    // The only sign of a cancelled wait is a warning, and this would hide it.
    primary.set("client_min_messages", "error").await;
    let locks = hasty(&primary.url()).await;
    retried(|| locks.acquire(acquire("ann", "orders:1"))).await.unwrap();
    standby.stop().await;
    (primary, standby, locks)
}

/// Runs `request` while every wait for the standby is cancelled. PostgreSQL then reports such a
/// commit as done, with a mere warning.
async fn with_waits_cancelled<T>(primary: &Cluster, request: impl Future<Output = T>) -> T {
    let cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    let client = primary.client().await;
    let cancelling = async {
        loop {
            client.batch_execute(cancel).await.unwrap();
            sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        answer = request => answer,
        never = cancelling => never,
    }
}

#[tokio::test]
async fn nothing_is_granted_until_the_standby_has_confirmed_it() {
    let (_primary, mut standby, locks) = without_its_standby().await;
    let bobs = || locks.acquire(acquire("bob", "orders:2"));
    assert_eq!(bobs().await.unwrap_err().code(), "outcome_unknown");

    standby.start().await;
    retried(bobs).await.unwrap();
    standby.promote().await;
    assert_eq!(held(&standby).await, ["ann orders:1", "bob orders:2"]);
}

#[tokio::test]
async fn a_cancelled_wait_for_the_standby_is_not_called_granted() {
    let (primary, _standby, locks) = without_its_standby().await;
    let bobs = || with_waits_cancelled(&primary, locks.acquire(acquire("bob", "orders:2")));
    assert_eq!(bobs().await.unwrap_err().code(), "outcome_unknown");

    // The primary alone has the row, so a repeat finds nothing left to write.
    assert_eq!(held(&primary).await, ["ann orders:1", "bob orders:2"]);
    let repeat = bobs().await;
    assert!(repeat.as_ref().is_err_and(is_failure), "{repeat:?}");
}

#[tokio::test]
async fn a_cancelled_wait_for_the_standby_is_not_called_released() {
    let (primary, _standby, locks) = without_its_standby().await;
    let anns = || with_waits_cancelled(&primary, locks.release_transaction(release("ann")));
    assert_eq!(anns().await.unwrap_err().code(), "outcome_unknown");

    assert_eq!(held(&primary).await, [""; 0]);
    let repeat = anns().await;
    assert!(repeat.as_ref().is_err_and(is_failure), "{repeat:?}");
}

#[tokio::test]
async fn reads_that_await_the_standby_leave_no_backends_behind() {
    let (primary, _standby, locks) = without_its_standby().await;
    for _ in 0..2 {
        let (checked, listed, ready) = tokio::join!(
            locks.check(check("orders:2")),
            locks.list_locks(ListLocks::default()),
            locks.ready()
        );
        for refusal in [checked.unwrap_err(), listed.unwrap_err(), ready.unwrap_err()] {
            assert_eq!(refusal.code(), "unavailable");
        }
    }

    let none_waits = "SELECT count(*) = 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    primary.until(&primary.client().await, none_waits).await;
    assert_eq!(retried(|| locks.health()).await.unwrap().locks, 1);
}
