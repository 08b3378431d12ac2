//! An xid's releases take effect in arrival order with its acquires, and every request is answered.

use std::time::Duration;

use futures_util::{FutureExt, future::join_all};
use rowlock::{ReleaseBranch, ReleaseRows};

use crate::{
    database::eventually,
    stage::{Stage, acquire, acquire_in, release, resource, rows, told, xid},
    triggers::Gate,
};

#[tokio::test]
async fn a_release_never_overtakes_its_own_acquire() {
    let stage = Stage::new().await;
    let locks = stage.locks();
    let round = async |round: u64| {
        let (name, key) = (format!("xid-{round}"), format!("orders:{round}"));
        let acquired = stage.ask(acquire(&name, 1, &key));
        // Lets the release find the acquire anywhere between its queue and its commit.
        for _ in 0..round % 5 {
            stage.look("clock:1").await;
        }
        let released = match round % 3 {
            0 => locks.release_transaction(release(&name)).await,
            1 => locks.release_branch(ReleaseBranch::new(xid(&name), 1)).await,
            _ => {
                locks.release_rows(ReleaseRows::new(xid(&name), resource("shop"), rows(&key))).await
            }
        };
        let outcome = (&*acquired.await, released.unwrap().rows);
        assert!(matches!(outcome, ("granted", 1) | ("cancelled", 0)), "{outcome:?}");
    };
    for wave in 0..30 {
        join_all((0..30).map(|index| round(wave * 30 + index))).await;
    }
    assert_eq!(stage.count("lock_table").await, 0);
}

#[tokio::test]
async fn an_acquire_never_overtakes_the_release_before_it() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "orders:1").await;
    for _ in 0..100 {
        let released = stage.locks().release_transaction(release("ann"));
        let acquired = stage.ask(acquire("ann", 1, "orders:1"));
        assert_eq!((released.await.unwrap().rows, &*acquired.await), (1, "granted"));
    }
    assert_eq!(stage.held("ann").await, ["orders:1"]);
}

#[tokio::test]
async fn a_release_awaits_an_acquire_that_was_already_sent() {
    let stage = Stage::new().await;
    let gate = Gate::shut(&stage.database).await;
    let acquired = stage.ask(acquire("ann", 1, "gate:1"));
    gate.reached().await;

    let mut released = stage.locks().release_transaction(release("ann")).boxed();
    stage.grant(acquire_in("billing", "bob", 1, "orders:1")).await;
    assert!((&mut released).now_or_never().is_none());

    gate.open().await;
    assert_eq!((&*acquired.await, released.await.unwrap().rows), ("granted", 1));
    assert_eq!(stage.look("gate:1").await, "free");
}

#[tokio::test]
async fn a_release_cancels_only_the_unsent_acquires_in_its_scope() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "orders:1,2,3").await;
    let first = stage.park(acquire("bob", 1, "orders:1")).await;
    let second = stage.park(acquire("bob", 2, "orders:2")).await;
    let third = stage.park(acquire("bob", 3, "orders:3")).await;

    stage.release_branch("bob", 1).await;
    assert_eq!(first.await, "cancelled");
    stage.release_rows("bob", "orders:2").await;
    assert_eq!(second.await, "cancelled");

    stage.release("ann").await;
    assert_eq!(third.await, "granted");
    assert_eq!(stage.held("bob").await, ["orders:3"]);
}

#[tokio::test]
async fn a_release_goes_ahead_though_its_caller_has_gone() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "orders:1").await;
    drop(stage.locks().release_transaction(release("ann")));
    eventually(async || stage.held("ann").await.is_empty()).await;
}

#[tokio::test]
async fn a_sent_acquire_is_not_undone_when_its_caller_goes() {
    let stage = Stage::new().await;
    let gate = Gate::shut(&stage.database).await;
    let acquired = stage.ask(acquire("ann", 1, "gate:1"));
    gate.reached().await;

    drop(acquired);
    gate.open().await;

    eventually(async || stage.locks().stats().await.unwrap().requests_in_flight == 0).await;
    assert_eq!(stage.held("ann").await, ["gate:1"]);
}

#[tokio::test]
async fn a_commit_that_outlasts_the_timeout_is_unknown_and_a_release_still_covers_it() {
    let stage = Stage::with(|config| config.request_timeout(Duration::from_secs(2))).await;
    let gate = Gate::shut(&stage.database).await;
    assert_eq!(stage.ask(acquire("ann", 1, "gate:1")).await, "outcome_unknown");

    let released = stage.locks().release_transaction(release("ann"));
    stage.look("clock:1").await;
    gate.open().await;

    assert_eq!(told(released.await, "released"), "released");
    assert_eq!(stage.ask(acquire("bob", 1, "gate:1")).await, "granted");
}
