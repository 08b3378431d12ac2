//! A transaction that has ended takes no more rows.

use crate::{
    database::eventually,
    stage::{HOUR, INSTANT, Stage, acquire, on_one_and_two, release},
};

#[tokio::test]
async fn a_rolled_back_xid_is_refused_before_and_after_its_release() {
    on_one_and_two(async |stage| {
        stage.take("ann", 1, "orders:1").await;
        stage.mark("ann").await;
        assert_eq!(stage.ask(acquire("ann", 2, "orders:2")).await, "closed: rollbacking");
        assert_eq!(stage.release("ann").await, 1);
        assert_eq!(stage.ask(acquire("ann", 2, "orders:2")).await, "closed: rollbacking");
        assert!(stage.held("ann").await.is_empty());
    })
    .await;
}

#[tokio::test]
async fn an_xid_can_be_closed_before_its_first_acquire_arrives() {
    on_one_and_two(async |stage| {
        assert_eq!(stage.mark("ann").await, "marked");
        stage.release("ann").await;
        assert_eq!(stage.close("bob").await, 0);

        assert_eq!(stage.ask(acquire("ann", 1, "orders:1")).await, "closed: rollbacking");
        assert_eq!(stage.ask(acquire("bob", 1, "orders:1")).await, "closed: released");
    })
    .await;
}

#[tokio::test]
async fn after_a_plain_release_the_xid_may_go_on() {
    on_one_and_two(async |stage| {
        stage.take("ann", 1, "orders:1").await;
        stage.release("ann").await;
        assert_eq!(stage.ask(acquire("ann", 2, "orders:1")).await, "granted");
        assert_eq!(stage.count("lock_table_closures").await, 0);
    })
    .await;
}

#[tokio::test]
async fn after_a_release_with_close_it_may_not() {
    on_one_and_two(async |stage| {
        stage.take("ann", 1, "orders:1").await;
        assert_eq!(stage.close("ann").await, 1);
        assert_eq!(stage.ask(acquire("ann", 1, "orders:1")).await, "closed: released");
        assert_eq!(stage.look("orders:1").await, "free");
        assert_eq!(stage.close("ann").await, 0);
    })
    .await;
}

#[tokio::test]
async fn a_closed_xid_may_only_repeat_what_a_branch_already_has() {
    on_one_and_two(async |stage| {
        stage.take("ann", 1, "orders:1,2").await;
        stage.take("ann", 2, "orders:2").await;
        stage.mark("ann").await;

        assert_eq!(stage.ask(acquire("ann", 1, "orders:1").lease(INSTANT)).await, "granted");
        assert_eq!(stage.ask(acquire("ann", 2, "orders:2")).await, "granted");
        assert_eq!(stage.ask(acquire("ann", 2, "orders:1,2")).await, "closed: rollbacking");
        assert_eq!(stage.ask(acquire("ann", 1, "orders:1,3")).await, "closed: rollbacking");

        stage.outlast(INSTANT).await;
        assert_eq!(stage.release_branch("ann", 1).await, 1);
        assert_eq!(stage.held("ann").await, ["orders:2"]);
    })
    .await;
}

#[tokio::test]
async fn a_closure_survives_a_restart() {
    let mut stage = Stage::new().await;
    stage.close("ann").await;
    stage.restart().await;
    assert_eq!(stage.ask(acquire("ann", 1, "orders:1")).await, "closed: released");
}

#[tokio::test]
async fn a_waiter_that_was_closed_elsewhere_does_not_get_the_row() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "orders:1").await;
    let bob = stage.park(acquire("bob", 1, "orders:1")).await;
    let cat = stage.park(acquire("cat", 1, "orders:1")).await;

    let elsewhere = stage.database.locks().await;
    elsewhere.release_transaction(release("bob").close()).await.unwrap();
    stage.release("ann").await;

    assert_eq!([bob.await, cat.await], ["closed: released", "granted"]);
}

#[tokio::test]
async fn a_closure_is_forgotten_in_time_but_never_while_its_xid_has_rows() {
    let stage = Stage::with(|config| config.closure_retention(INSTANT)).await;
    let is_open =
        async |name| stage.ask(acquire(name, 2, &format!("new:{name}"))).await == "granted";
    stage.take("ann", 1, "orders:1").await;
    stage.mark("ann").await;
    stage.close("bob").await;

    eventually(async || is_open("bob").await).await;
    assert!(!is_open("ann").await);

    stage.release("ann").await;
    eventually(async || is_open("ann").await).await;
}

#[tokio::test]
async fn a_closure_is_kept_for_its_retention() {
    let stage = Stage::with(|config| config.closure_retention(HOUR).audit_retention(INSTANT)).await;
    stage.force("ann").await;
    // The audit entry going shows that the coordinator has been tidying up.
    eventually(async || stage.audited("ann").await.is_empty()).await;
    assert_eq!(stage.ask(acquire("ann", 1, "orders:1")).await, "closed: forced");
}

#[tokio::test]
async fn an_xid_whose_locks_were_taken_hears_so_for_as_long_as_its_audit_entry_lives() {
    let stage = Stage::with(|config| config.closure_retention(INSTANT)).await;
    stage.take("ann", 1, "orders:1").await;
    stage.force("ann").await;
    stage.grant(acquire("bob", 1, "orders:2").lease(INSTANT)).await;
    eventually(async || stage.audited("bob").await.len() == 1).await;

    for (name, answer) in [("ann", "closed: forced"), ("bob", "closed: expired")] {
        eventually(async || stage.count("lock_table_closures").await == 0).await;
        assert_eq!(stage.renew(name, HOUR).await, answer);
        assert_eq!(stage.mark(name).await, answer);
        eventually(async || stage.count("lock_table_closures").await == 0).await;
        stage.close(name).await;
        assert_eq!(stage.mark(name).await, answer, "a later release makes it no less lost");
    }
}

#[tokio::test]
async fn a_reason_from_a_newer_release_closes_an_xid_like_any_other() {
    let stage = Stage::new().await;
    let from_the_future = "
        INSERT INTO lock_table_closures VALUES ('ann', 'preempted', NULL);
        INSERT INTO lock_table_audit (at, xid, action, reason, row_keys)
        VALUES (now(), 'ann', 'preempted', 'by an older one', '{}')";
    stage.sql(from_the_future).await;

    assert_eq!(stage.ask(acquire("ann", 1, "orders:1")).await, "closed: unknown");
    assert_eq!(stage.mark("ann").await, "closed: unknown");
    assert_eq!(stage.renew("ann", HOUR).await, "closed: unknown");
    assert_eq!(stage.audited("ann").await[0].action.to_string(), "unknown");
}
