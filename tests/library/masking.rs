//! A password in a resource tells resources apart, and is shown to nobody.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rowlock::{Check, Config, Filter, ListDeadlocks, ListLocks, ListWaits};

use crate::{
    database::{PATIENCE, eventually},
    stage::{Stage, acquire_in, keys, resource, rows},
};

const PASSWORD: &str = "hunter2hunter2";
const SHOP: &str = "jdbc:mysql://db/shop?user=app&password=hunter2hunter2";
const MASKED: &str = "jdbc:mysql://db/shop?user=app&password=***";

#[track_caller]
fn assert_masked(text: &str) {
    assert!(text.contains(MASKED) && !text.contains(PASSWORD), "{text}");
}

#[tokio::test]
async fn no_answer_shows_the_password() {
    let stage = Stage::new().await;
    let locks = stage.locks();
    stage.grant(acquire_in(SHOP, "ann", 1, "orders:1")).await;
    stage.grant(acquire_in(SHOP, "bob", 1, "orders:2")).await;
    let _ann = stage.park(acquire_in(SHOP, "ann", 2, "orders:2")).await;

    let bob = acquire_in(SHOP, "bob", 2, "orders:1");
    for request in [bob.clone(), bob.wait(PATIENCE)] {
        let refusal = locks.acquire(request).await.unwrap_err();
        assert_masked(&refusal.to_string());
        assert_masked(&format!("{refusal:?}"));
    }
    assert_masked(&format!(
        "{:?}",
        locks.check(Check::new(resource(SHOP), rows("orders:1"))).await
    ));
    assert_masked(&format!("{:?}", locks.list_locks(ListLocks::default()).await));
    assert_masked(&format!("{:?}", locks.list_waits(ListWaits::new()).await));

    stage.force("ann").await;
    assert_eq!(stage.audited("ann").await[0].row_keys, [format!("{MASKED}^^^orders^^^1")]);
}

#[tokio::test]
async fn what_another_coordinator_lists_of_waits_and_deadlocks_shows_no_password() {
    let stage = Stage::of(2).await;
    let (here, there) = (&stage.coordinators[0], &stage.coordinators[1]);
    stage.grant(acquire_in(SHOP, "ann", 1, "orders:1")).await;
    stage.grant(acquire_in(SHOP, "bob", 1, "orders:2")).await;
    let _ann = here.acquire(acquire_in(SHOP, "ann", 2, "orders:2").wait(PATIENCE));

    let waits = async || there.list_waits(ListWaits::new().all()).await.unwrap();
    eventually(async || !waits().await.is_empty()).await;
    assert_masked(&format!("{:?}", waits().await));

    let bob = there.acquire(acquire_in(SHOP, "bob", 2, "orders:1").wait(PATIENCE));
    assert_masked(&format!("{:?}", bob.await.unwrap_err()));
    for locks in [there, here] {
        assert_masked(&format!("{:?}", locks.list_deadlocks(ListDeadlocks::new()).await));
    }
}

#[test]
fn no_request_or_setting_prints_the_password() {
    assert_masked(&resource(SHOP).to_string());
    assert_masked(&format!("{:?}", acquire_in(SHOP, "ann", 1, "orders:1")));
    assert_masked(&format!("{:?}", ListLocks::new(Filter::default().resource(resource(SHOP)))));

    let config = Config::new(format!("postgres://app:{PASSWORD}@localhost/locks"));
    assert!(!format!("{config:?}").contains(PASSWORD));
}

#[tokio::test]
async fn a_cursor_does_not_carry_the_password() {
    let stage = Stage::of(2).await;
    stage.grant(acquire_in(SHOP, "ann", 1, "orders:1,2")).await;
    let first = ListLocks::default().limit(1);

    let cursor = stage.locks().list_locks(first.clone()).await.unwrap().next.unwrap();

    let decoded = BASE64_URL_SAFE_NO_PAD.decode(&cursor).unwrap();
    assert!(!String::from_utf8_lossy(&decoded).contains(PASSWORD) && !cursor.contains(PASSWORD));
    let second = stage.locks().list_locks(first.after(cursor)).await.unwrap();
    assert_eq!(keys(&second.items), ["orders:2"]);
}

#[tokio::test]
async fn a_filter_takes_the_resource_in_full_or_as_it_is_shown() {
    let stage = Stage::new().await;
    stage.grant(acquire_in(SHOP, "ann", 1, "orders:1")).await;
    stage.grant(acquire_in(&SHOP.replace(PASSWORD, "rotated"), "bob", 1, "orders:2")).await;
    stage.grant(acquire_in(&format!("{SHOP}&ssl=true"), "cat", 1, "orders:3")).await;
    let within = async |name| keys(&stage.list(Filter::default().resource(resource(name))).await);

    assert_eq!(within(SHOP).await, ["orders:1"]);
    assert_eq!(within(MASKED).await, ["orders:1", "orders:2"]);
}
