//! Locks that end by themselves, and only when their owner asked for that.

use rowlock::{CloseReason, Filter, ListTransactions, Renew};

use crate::{
    database::{PATIENCE, eventually},
    stage::{BRIEF, HOUR, INSTANT, Stage, acquire, acquire_in, on_one_and_two, xid},
};

#[tokio::test]
async fn a_lapsed_lease_releases_closes_and_audits_the_whole_xid() {
    on_one_and_two(async |stage| {
        stage.grant(acquire_in("billing", "ann", 1, "invoices:1")).await;
        let anns = stage.grant(acquire("ann", 2, "orders:1").lease(INSTANT)).await;

        let bobs = stage.grant(acquire("bob", 1, "orders:1").wait(PATIENCE)).await;

        assert!(bobs > anns);
        assert!(stage.held("ann").await.is_empty());
        assert_eq!(stage.renew("ann", HOUR).await, "closed: expired");
        assert_eq!(stage.mark("ann").await, "closed: expired");
        assert_eq!(stage.ask(acquire("ann", 3, "orders:2")).await, "closed: expired");
        let [entry] = &mut stage.audited("ann").await[..] else { panic!("not one entry") };
        assert_eq!((entry.action, &entry.operator), (CloseReason::Expired, &None));
        entry.row_keys.sort();
        assert_eq!(entry.row_keys, ["billing^^^invoices^^^1", "shop^^^orders^^^1"]);
    })
    .await;
}

#[tokio::test]
async fn a_lease_does_not_lapse_once_it_is_extended_or_its_xid_is_rolling_back() {
    on_one_and_two(async |stage| {
        stage.grant(acquire("renewed", 1, "orders:1").lease(BRIEF)).await;
        assert_eq!(stage.renew("renewed", HOUR).await, "renewed");
        stage.grant(acquire("extended", 1, "orders:2").lease(BRIEF)).await;
        stage.grant(acquire("extended", 2, "orders:2").lease(HOUR)).await;
        stage.grant(acquire("marked", 1, "orders:3").lease(BRIEF)).await;
        assert_eq!(stage.mark("marked").await, "marked");

        stage.outlast(BRIEF).await;

        for name in ["renewed", "extended", "marked"] {
            assert_eq!(stage.held(name).await.len(), 1, "{name}");
            assert_eq!(stage.audited(name).await, []);
        }
    })
    .await;
}

#[tokio::test]
async fn a_lease_is_never_shortened() {
    on_one_and_two(async |stage| {
        stage.grant(acquire("ann", 1, "orders:1").lease(HOUR)).await;
        stage.grant(acquire("ann", 2, "orders:2").lease(INSTANT)).await;
        stage.take("ann", 3, "orders:3").await;

        let lease = stage.locks().renew(Renew::new(xid("ann"), INSTANT)).await.unwrap();

        assert!((HOUR / 2..=HOUR).contains(&lease.remaining), "{lease:?}");
        stage.outlast(INSTANT).await;
        assert_eq!(stage.held("ann").await.len(), 3);
    })
    .await;
}

#[tokio::test]
async fn without_a_lease_there_is_no_renewal_and_no_expiry() {
    on_one_and_two(async |stage| {
        stage.take("ann", 1, "orders:1").await;
        assert_eq!(stage.renew("ann", INSTANT).await, "no_lease");
        assert_eq!(stage.renew("nobody", HOUR).await, "no_lease");
        stage.outlast(INSTANT).await;
        assert_eq!(stage.held("ann").await, ["orders:1"]);
    })
    .await;
}

#[tokio::test]
async fn a_refused_acquire_starts_no_lease() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "orders:1").await;
    stage.take("bob", 1, "orders:2").await;
    assert_eq!(stage.ask(acquire("bob", 2, "orders:1").lease(INSTANT)).await, "conflict with ann");

    stage.outlast(INSTANT).await;
    assert_eq!(stage.held("bob").await, ["orders:2"]);
}

#[tokio::test]
async fn a_waiters_lease_starts_at_its_grant() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "orders:1").await;
    let bob = stage.park(acquire("bob", 1, "orders:1").lease(HOUR)).await;
    stage.outlast(BRIEF / 4).await;

    let released = std::time::Instant::now();
    stage.release("ann").await;
    assert_eq!(bob.await, "granted");

    let page = stage.locks().list_transactions(ListTransactions::new(Filter::default())).await;
    let used = HOUR - page.unwrap().items[0].lease.unwrap();
    assert!(used <= released.elapsed() + BRIEF / 20, "{used:?}");
}

#[tokio::test]
async fn a_lease_without_rows_is_dropped_unaudited_and_closes_nothing() {
    let stage = Stage::new().await;
    stage.grant(acquire("ann", 1, "orders:1").lease(BRIEF)).await;
    assert_eq!(stage.release("ann").await, 1);

    eventually(async || stage.count("lock_table_leases").await == 0).await;

    assert_eq!(stage.audited("ann").await, []);
    assert_eq!(stage.ask(acquire("ann", 2, "orders:1")).await, "granted");
}

#[tokio::test]
async fn any_coordinator_ends_a_lease_whose_own_has_gone() {
    let mut stage = Stage::of(2).await;
    let gone = stage.coordinators.pop().unwrap();
    gone.acquire(acquire("ann", 1, "orders:1").lease(BRIEF / 4)).await.unwrap();
    gone.shutdown().await;

    assert_eq!(stage.ask(acquire("bob", 1, "orders:1").wait(PATIENCE)).await, "granted");
}

#[tokio::test]
async fn a_late_commit_does_not_hide_that_the_lease_was_lost() {
    let stage = Stage::new().await;
    stage.grant(acquire("ann", 1, "orders:1").lease(INSTANT)).await;
    eventually(async || stage.held("ann").await.is_empty()).await;

    assert_eq!(stage.close("ann").await, 0);
    assert_eq!(stage.mark("ann").await, "closed: expired");
}
