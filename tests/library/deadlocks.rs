//! A cycle of waiters is broken at once, and nothing else is taken for one.

use rowlock::{Acquire, Error};

use crate::{
    database::PATIENCE,
    stage::{Stage, acquire, acquire_in},
};

/// The edges that a request is told when it closes a cycle.
async fn cycle_closed_by(stage: &Stage, request: Acquire) -> Vec<String> {
    match stage.locks().acquire(request.wait(PATIENCE)).await {
        Err(Error::Deadlock { cycle, .. }) => cycle.iter().map(ToString::to_string).collect(),
        answer => panic!("{answer:?}"),
    }
}

#[tokio::test]
async fn the_newest_request_of_a_cycle_across_resources_is_the_victim() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "orders:1").await;
    stage.grant(acquire_in("billing", "bob", 1, "invoices:1")).await;
    let ann = stage.park(acquire_in("billing", "ann", 2, "invoices:1")).await;

    assert_eq!(
        cycle_closed_by(&stage, acquire("bob", 2, "orders:1")).await,
        [
            "bob waits for orders:1 in shop, held by ann",
            "ann waits for invoices:1 in billing, held by bob"
        ]
    );

    assert_eq!(stage.waiters().await, ["ann"]);
    assert_eq!(stage.locks().stats().await.unwrap().deadlocks, 1);
    assert_eq!(stage.release("bob").await, 1, "a victim keeps what it held");
    assert_eq!(ann.await, "granted");
}

#[tokio::test]
async fn a_long_cycle_has_one_victim_who_is_told_every_edge() {
    let stage = Stage::new().await;
    let name = |seat: usize| format!("diner-{}", seat % 5);
    let fork = |seat: usize| format!("forks:{}", seat % 5);
    let mut waiting = Vec::new();
    for seat in 0..5 {
        stage.take(&name(seat), 1, &fork(seat)).await;
    }
    for seat in 0..4 {
        waiting.push(stage.park(acquire(&name(seat), 2, &fork(seat + 1))).await);
    }

    let cycle = cycle_closed_by(&stage, acquire(&name(4), 2, &fork(0))).await;

    let edge =
        |s| format!("{} waits for {} in shop, held by {}", name(s), fork(s + 1), name(s + 1));
    assert_eq!(cycle, (4..9).map(edge).collect::<Vec<_>>());
    for (seat, answer) in waiting.into_iter().enumerate().rev() {
        stage.release(&name(seat + 1)).await;
        assert_eq!(answer.await, "granted");
    }
}

#[tokio::test]
async fn a_chain_of_waiters_just_waits() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "orders:1").await;
    stage.take("bob", 1, "orders:2").await;
    let bob = stage.park(acquire("bob", 2, "orders:1")).await;
    let cat = stage.park(acquire("cat", 1, "orders:2")).await;

    stage.release("ann").await;
    assert_eq!(bob.await, "granted");
    assert_eq!(stage.waiters().await, ["cat"]);
    stage.release("bob").await;
    assert_eq!(cat.await, "granted");
}

#[tokio::test]
async fn a_cycle_that_a_handoff_closes_is_found_too() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "orders:1").await;
    stage.take("cat", 1, "orders:2").await;
    let bob_for_anns = stage.park(acquire("bob", 1, "orders:1")).await;
    let bob_for_cats = stage.park(acquire("bob", 2, "orders:2")).await;
    let cat = stage.park(acquire("cat", 2, "orders:1")).await;

    stage.release("ann").await;

    assert_eq!(bob_for_anns.await, "granted");
    assert_eq!(cat.await, "deadlock");
    stage.release("cat").await;
    assert_eq!(bob_for_cats.await, "granted");
}

#[tokio::test]
async fn a_cycle_that_the_table_no_longer_has_costs_no_victim() {
    let stage = Stage::new().await;
    let client = stage.database.client().await;
    for _ in 0..5 {
        stage.take("ann", 1, "orders:1").await;
        stage.take("bob", 1, "orders:2").await;
        let ann = stage.park(acquire("ann", 2, "orders:2")).await;

        // The coordinator still believes that Ann waits for Bob when Bob starts to wait for Ann.
        client.batch_execute("DELETE FROM lock_table WHERE xid = 'bob'").await.unwrap();
        let bob = stage.ask(acquire("bob", 2, "orders:1").wait(PATIENCE));

        assert_eq!(ann.await, "granted");
        stage.release("ann").await;
        assert_eq!(bob.await, "granted");
        stage.release("bob").await;
    }
}
