//! One request never harms another, and past a limit the refusal names its setting.

use std::time::Duration;

use futures_util::{FutureExt, future::join_all};
use rowlock::{Config, ListAudit, Locks};
use tokio::time::timeout;

use crate::{
    database::{Database, PATIENCE, eventually},
    stage::{HOUR, Stage, acquire, many},
    triggers::Gate,
};

#[tokio::test]
async fn a_bad_or_huge_request_harms_no_neighbour() {
    let stage = Stage::with(|config| config.max_rows(20_000).request_timeout(PATIENCE)).await;
    stage.take("ann", 1, "stock:1").await;
    let odd = |key: &str| acquire("odd", 1, key);
    let oddities = [
        (odd("stock:1,2"), "conflict with ann"),
        (odd(&many("lines", 20_000)), "granted"),
        (odd(&many("lines", 20_001)), "too_large: max_rows"),
        (odd(&format!("files:{}", "x".repeat(3000))), "too_large: max_row_key_bytes"),
        (acquire(&"x".repeat(257), 1, "files:1"), "too_large: max_xid_bytes"),
        (odd("files:1").owner("x".repeat(257)), "too_large: max_xid_bytes"),
        (odd("files:1").owner("a\0b"), "invalid: owner"),
        (odd("files:1").wait(Duration::MAX), "too_large: max_wait"),
        (odd("files:1").lease(Duration::MAX), "invalid: lease_ms"),
        (odd("files:1").lease(Duration::ZERO), "invalid: lease_ms"),
        (acquire("host:1:99999999999999999999", 1, "files:2"), "granted"),
    ];

    let mut sent = Vec::new();
    for (index, (request, expected)) in oddities.into_iter().enumerate() {
        let neighbour = |side| acquire(&format!("{side}-{index}"), 1, &format!("{side}:{index}"));
        sent.push((stage.ask(neighbour("before")), "granted"));
        sent.push((stage.ask(request), expected));
        sent.push((stage.ask(neighbour("after")), "granted"));
    }
    for (answer, expected) in sent {
        assert_eq!(answer.await, expected);
    }
}

#[tokio::test]
async fn the_longest_names_that_the_settings_allow_fit_the_indexes() {
    let stage = Stage::with(|config| config.max_row_key_bytes(2600).max_xid_bytes(2600)).await;
    let noise = |bytes| (0..bytes).map(|_| rand::random_range('a'..='z')).collect::<String>();
    let (name, key) = (noise(2600), format!("t:{}", noise(2600 - "shop^^^t^^^".len())));

    stage.grant(acquire(&name, 1, &key).owner(noise(2600)).lease(HOUR)).await;
    let waiter = stage.park(acquire("bob", 1, &key)).await;

    assert_eq!(stage.force(&name).await, 1);
    assert_eq!(waiter.await, "granted");
}

#[tokio::test]
async fn a_flood_is_refused_while_releases_and_renewals_still_pass() {
    let stage = Stage::with(|config| config.max_requests_in_flight(50)).await;
    stage.take("ann", 1, "stock:1").await;
    stage.grant(acquire("bob", 1, "orders:1").lease(HOUR)).await;

    let flooder = |index| acquire(&format!("flood-{index}"), 1, "stock:1").wait(PATIENCE);
    let mut admitted: Vec<_> = (0..1000).map(|index| stage.ask(flooder(index))).collect();
    let refused = join_all(admitted.split_off(50)).await;

    assert_eq!(refused, ["overloaded: max_requests_in_flight"; 950]);
    assert_eq!(stage.look("orders:1").await, "overloaded: max_requests_in_flight");
    assert_eq!(stage.renew("bob", HOUR).await, "renewed");
    assert_eq!(stage.release("bob").await, 1);

    stage.release("ann").await;
    for (index, answer) in admitted.into_iter().enumerate() {
        assert_eq!(answer.await, "granted");
        stage.release(&format!("flood-{index}")).await;
    }
    assert_eq!(stage.ask(flooder(0)).await, "granted");
}

#[tokio::test]
async fn rows_in_flight_are_bounded_and_held_rows_are_not() {
    let stage = Stage::with(|config| config.max_rows(100).max_rows_in_flight(100)).await;
    for table in ["a", "b", "c"] {
        stage.take("ann", 1, &many(table, 100)).await;
    }
    let gate = Gate::shut(&stage.database).await;
    let sent = stage.ask(acquire("bob", 1, &many("gate", 60)));
    gate.reached().await;

    let more = acquire("cat", 1, &many("d", 60));
    assert_eq!(stage.ask(more.clone()).await, "overloaded: max_rows_in_flight");
    assert_eq!(stage.release_rows("ann", &many("a", 100)).await, 100);

    gate.open().await;
    assert_eq!(sent.await, "granted");
    assert_eq!(stage.ask(more).await, "granted");
}

#[tokio::test]
async fn requests_that_arrive_together_share_a_commit() {
    let stage = Stage::new().await;
    let request = |index| acquire(&format!("xid-{index}"), 1, &format!("orders:{index}"));
    let requests: Vec<_> = (0..1000).map(request).collect();

    let answers = join_all(requests.into_iter().map(|request| stage.ask(request))).await;

    assert_eq!(answers, ["granted"; 1000]);
    let commits = stage.count("(SELECT DISTINCT xmin::text FROM lock_table) commits").await;
    assert!(commits < 500, "{commits} commits");
}

#[tokio::test]
async fn a_setting_out_of_range_is_named() {
    let database = Database::new().await;
    let config = || database.config();
    let cases: [(Config, &str); 7] = [
        (config().max_rows(0), "max_rows"),
        (config().max_row_key_bytes(3000), "max_row_key_bytes"),
        (config().writers(0), "writers"),
        (config().request_timeout(Duration::ZERO), "request_timeout"),
        (config().max_wait(Duration::MAX), "max_wait"),
        (config().table("locks\"; --"), "table"),
        (config().schema(""), "schema"),
    ];
    for (config, setting) in cases {
        let refusal = Locks::connect(config).await.unwrap_err();
        assert!(refusal.to_string().contains(setting), "{refusal}");
    }
}

#[tokio::test]
async fn a_renewal_and_a_release_do_not_queue_behind_a_flood_of_rows() {
    let stage = Stage::with(|config| config.writers(1).request_timeout(PATIENCE)).await;
    stage.grant(acquire("ann", 1, "orders:1").lease(HOUR)).await;
    stage.take("bob", 1, "orders:2").await;
    let gate = Gate::shut(&stage.database).await;
    let _at_the_gate = stage.ask(acquire("cat", 1, "gate:1"));
    gate.reached().await;
    let request = |index| acquire(&format!("flood-{index}"), 1, &many(&format!("t{index}"), 2100));
    let _flood: Vec<_> = (0..20).map(|index| stage.ask(request(index))).collect();
    // A check goes through the same queue, so the flood has reached the writer when it is answered.
    stage.look("orders:3").await;

    let (renewed, released, ()) =
        tokio::join!(biased; stage.renew("ann", HOUR), stage.release("bob"), gate.open());

    assert_eq!((&*renewed, released), ("renewed", 1));
    assert!(stage.locks().stats().await.unwrap().requests_in_flight > 0, "they came last");
}

#[tokio::test]
async fn slow_listings_do_not_take_the_connections_that_locks_need() {
    let stage = Stage::with(|config| config.request_timeout(PATIENCE)).await;
    let zoe = stage.database.client().await;
    zoe.batch_execute("BEGIN; LOCK lock_table_audit").await.unwrap();
    let mut listings =
        Box::pin(join_all((0..30).map(|_| stage.locks().list_audit(ListAudit::new()))));
    assert!((&mut listings).now_or_never().is_none());
    let blocked =
        "SELECT FROM pg_locks WHERE relation = 'lock_table_audit'::regclass AND NOT granted";
    eventually(async || zoe.query(blocked, &[]).await.unwrap().len() > 1).await;

    let answer = timeout(PATIENCE / 4, stage.ask(acquire("ann", 1, "orders:1"))).await;

    assert_eq!(answer.expect("it waited for the listings"), "granted");
}
