//! An operator's forced release, and the trail that it leaves.

use std::time::SystemTime;

use rowlock::{CloseReason, ForceRelease, ListAudit};

use crate::{
    database::eventually,
    stage::{HOUR, INSTANT, Stage, acquire, many, on_one_and_two, told, xid},
};

#[tokio::test]
async fn a_forced_release_frees_closes_and_records_who_when_why_and_what() {
    on_one_and_two(async |stage| {
        let anns = stage.grant(acquire("ann", 1, "orders:1,2").lease(HOUR)).await;
        let order = ForceRelease::new(xid("ann"), "night shift", "its pod is gone");

        assert_eq!(stage.locks().force_release(order).await.unwrap().rows, 2);

        assert!(stage.take("bob", 1, "orders:1").await > anns);
        assert_eq!(stage.ask(acquire("ann", 2, "orders:3")).await, "closed: forced");
        assert_eq!(stage.renew("ann", HOUR).await, "closed: forced");
        assert_eq!(stage.mark("ann").await, "closed: forced");
        let [entry] = &mut stage.audited("ann").await[..] else { panic!("not one entry") };
        assert_eq!((entry.action, entry.released), (CloseReason::Forced, 2));
        assert_eq!(entry.operator.as_deref(), Some("night shift"));
        assert_eq!(entry.reason, "its pod is gone");
        assert!((SystemTime::now() - HOUR..SystemTime::now() + HOUR).contains(&entry.at));
        entry.row_keys.sort();
        assert_eq!(entry.row_keys, ["shop^^^orders^^^1", "shop^^^orders^^^2"]);
    })
    .await;
}

#[tokio::test]
async fn an_operator_can_free_the_rows_of_a_rollback_that_will_never_finish() {
    on_one_and_two(async |stage| {
        stage.take("ann", 1, "orders:1").await;
        stage.mark("ann").await;
        assert_eq!(stage.force("ann").await, 1);

        assert_eq!(stage.ask(acquire("bob", 1, "orders:1").auto_commit(false)).await, "granted");
        assert_eq!(stage.mark("ann").await, "closed: forced");
        assert_eq!(stage.audited("ann").await.len(), 1);
    })
    .await;
}

#[tokio::test]
async fn an_order_needs_an_operator_and_a_reason() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "orders:1").await;
    for (operator, reason, expected) in [
        ("on-call", " ", "invalid: reason"),
        ("on-call", "a\0b", "invalid: reason"),
        ("", "stuck", "invalid: operator"),
    ] {
        let order = ForceRelease::new(xid("ann"), operator, reason);
        assert_eq!(told(stage.locks().force_release(order).await, "released"), expected);
    }
    assert_eq!(stage.held("ann").await, ["orders:1"]);
}

#[tokio::test]
async fn no_row_is_freed_if_its_entry_cannot_be_written() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "orders:1").await;
    stage.sql("ALTER TABLE lock_table_audit ADD CHECK (false)").await;

    let order = ForceRelease::new(xid("ann"), "on-call", "stuck");
    assert_eq!(told(stage.locks().force_release(order).await, "released"), "unavailable");
    assert_eq!(stage.held("ann").await, ["orders:1"]);
}

#[tokio::test]
async fn an_entry_lists_every_row_however_many() {
    let stage = Stage::new().await;
    stage.take("ann", 1, &many("lines", 5000)).await;
    stage.force("ann").await;
    let entry = &stage.audited("ann").await[0];
    assert_eq!((entry.released, entry.row_keys.len()), (5000, 5000));
}

#[tokio::test]
async fn the_trail_is_paged_newest_first_on_any_coordinator() {
    let stage = Stage::of(2).await;
    for name in ["a", "b", "c", "d", "e"] {
        stage.take(name, 1, "orders:1").await;
        stage.force(name).await;
    }

    let (mut request, mut pages) = (Some(ListAudit::new().limit(2)), Vec::new());
    while let Some(next) = request {
        let page = stage.locks().list_audit(next.clone()).await.unwrap();
        pages.push(page.items.iter().map(|entry| entry.xid.as_str()).collect::<String>());
        request = page.next.map(|cursor| next.after(cursor));
    }

    assert_eq!(pages, ["ed", "cb", "a"]);
}

#[tokio::test]
async fn an_entry_goes_after_its_retention() {
    let stage = Stage::with(|config| config.audit_retention(INSTANT)).await;
    stage.take("ann", 1, "orders:1").await;
    assert_eq!(stage.force("ann").await, 1);
    eventually(async || stage.count("lock_table_audit").await == 0).await;
}

#[tokio::test]
async fn an_entry_outlives_the_closure() {
    let stage = Stage::with(|config| config.closure_retention(INSTANT)).await;
    stage.take("ann", 1, "orders:1").await;
    stage.force("ann").await;
    eventually(async || stage.count("lock_table_closures").await == 0).await;
    assert_eq!(stage.audited("ann").await.len(), 1);
}
