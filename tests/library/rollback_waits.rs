//! A request that waits through a rollback takes a rollbacking holder for one like any other.

use std::time::Duration;

use rowlock::Acquire;

use crate::{
    database::PATIENCE,
    stage::{Stage, acquire, check, on_one_and_two},
};

fn patient(name: &str, branch: i64, key: &str) -> Acquire {
    acquire(name, branch, key).wait_through_rollback()
}

#[tokio::test]
async fn a_mark_sends_away_only_those_who_do_not_wait_through_it() {
    on_one_and_two(async |stage| {
        stage.take("ann", 1, "orders:1").await;
        let bob = stage.park(patient("bob", 1, "orders:1")).await;
        let cat = stage.park(acquire("cat", 1, "orders:1")).await;
        let look = stage.park_check(check("orders:1").wait_through_rollback()).await;

        stage.mark("ann").await;

        assert_eq!(cat.await, "conflict with ann");
        let dan = stage.park(patient("dan", 1, "orders:1")).await;
        assert_eq!(
            stage.ask(acquire("eve", 1, "orders:1").wait(PATIENCE)).await,
            "conflict with ann"
        );
        drop(dan);
        stage.release("ann").await;
        assert_eq!(bob.await, "granted");
        stage.release("bob").await;
        stage.close("dan").await;
        assert_eq!(look.await, "free");
    })
    .await;
}

#[tokio::test]
async fn a_victims_rollback_does_not_refuse_the_survivor() {
    on_one_and_two(async |stage| {
        stage.take("ann", 1, "orders:1").await;
        stage.take("bob", 1, "orders:2").await;
        let ann = stage.park(patient("ann", 2, "orders:2")).await;
        // Across coordinators, the newer of two requests is told by the database's clock.
        stage.outlast(Duration::from_millis(300)).await;
        assert_eq!(stage.ask(patient("bob", 2, "orders:1").wait(PATIENCE)).await, "deadlock");

        stage.mark("bob").await;
        stage.release("bob").await;

        assert_eq!(ann.await, "granted");
    })
    .await;
}

#[tokio::test]
async fn a_rollback_that_outlasts_the_wait_is_a_conflict() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "orders:1").await;
    stage.mark("ann").await;

    let bobs = patient("bob", 1, "orders:1").wait(Duration::from_millis(100));

    assert_eq!(stage.ask(bobs).await, "conflict with ann");
}

#[tokio::test]
async fn a_caller_with_a_local_lock_may_not_wait_through_a_rollback() {
    let stage = Stage::new().await;

    let request = patient("bob", 1, "orders:1").auto_commit(false);

    assert_eq!(stage.ask(request).await, "invalid: wait_through_rollback");
    assert_eq!(stage.look("orders:1").await, "free");
}
