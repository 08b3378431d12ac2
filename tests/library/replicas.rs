//! Coordinators on one table act as one: they break each other's deadlocks, wake each other's
//! waiters, and list them.

use std::time::Duration;

use futures_util::{
    FutureExt,
    future::{join_all, select_all},
};
use rowlock::{Error, ListDeadlocks, ListWaits, Locks, Wait};
use tokio::time::sleep;

use crate::{
    database::{PATIENCE, eventually},
    stage::{BRIEF, Stage, acquire, acquire_in, check, told},
};

async fn all_waits(locks: &Locks) -> Vec<Wait> {
    locks.list_waits(ListWaits::new().all()).await.unwrap()
}

async fn until_listed(locks: &Locks, count: usize) {
    eventually(async || all_waits(locks).await.len() == count).await;
}

#[tokio::test]
async fn a_cycle_through_any_number_of_coordinators_has_its_newest_request_as_the_one_victim() {
    let play = async |seats: usize| {
        let stage = Stage::of(seats).await;
        let name = |seat: usize| format!("diner-{}", seat % seats);
        let fork = |seat: usize| format!("forks:{}", seat % seats);
        let reach = |seat: usize| {
            let request = acquire(&name(seat), 2, &fork(seat + 1)).wait(PATIENCE);
            stage.coordinators[seat].acquire(request)
        };
        for seat in 0..seats {
            stage.take(&name(seat), 1, &fork(seat)).await;
        }
        let last = seats - 1;
        let waiting: Vec<_> = (0..last).map(reach).collect();
        until_listed(&stage.coordinators[last], last).await;

        let Err(Error::Deadlock { cycle, .. }) = reach(last).await else { panic!("no victim") };

        let edge =
            |s| format!("{} waits for {} in shop, held by {}", name(s), fork(s + 1), name(s + 1));
        let told: Vec<String> = cycle.iter().map(ToString::to_string).collect();
        assert_eq!(told, (last..last + seats).map(edge).collect::<Vec<_>>());
        for (seat, answer) in waiting.into_iter().enumerate().rev() {
            stage.release(&name(seat + 1)).await;
            answer.await.unwrap();
        }
    };
    tokio::join!(play(2), play(4));
}

#[tokio::test]
async fn cycles_that_close_from_both_ends_at_once_have_one_victim_each() {
    let stage = Stage::of(2).await;
    let play = async |pair: usize| {
        let names = [format!("ann-{pair}"), format!("bob-{pair}")];
        let keys = [format!("orders:{pair}"), format!("stock:{pair}")];
        for side in 0..2 {
            stage.take(&names[side], 1, &keys[side]).await;
        }
        let reach = |side: usize| {
            let request = acquire(&names[side], 2, &keys[1 - side]).wait(PATIENCE);
            stage.coordinators[side].acquire(request).map(|answer| told(answer, "granted")).boxed()
        };

        let (first, victim, mut others) = select_all([reach(0), reach(1)]).await;

        assert_eq!(first, "deadlock");
        // The survivor gets time to be refused by mistake.
        sleep(Duration::from_millis(300)).await;
        stage.release(&names[victim]).await;
        assert_eq!(others.remove(0).await, "granted");
    };
    join_all((0..20).map(play)).await;
}

#[tokio::test]
async fn a_wait_that_has_ended_elsewhere_makes_no_victim() {
    let stage = Stage::of(2).await;
    let [here, there] = &stage.coordinators[..] else { unreachable!() };
    stage.take("ann", 1, "orders:1").await;
    stage.take("bob", 1, "orders:2").await;
    let anns = there.acquire(acquire("ann", 2, "orders:2").wait(PATIENCE));
    until_listed(here, 1).await;
    // Her coordinator can no longer take back what it has published.
    let blocker = stage.database.client().await;
    blocker.batch_execute("BEGIN; SELECT FROM lock_table_waits FOR UPDATE").await.unwrap();
    drop(anns);

    let bobs = here.acquire(acquire("bob", 2, "orders:1").wait(BRIEF)).await;

    assert_eq!(told(bobs, "granted"), "conflict with ann");
}

#[tokio::test]
async fn every_coordinator_lists_the_waits_of_all_and_says_whose_they_are() {
    let stage = Stage::of(2).await;
    let [here, there] = &stage.coordinators[..] else { unreachable!() };
    let shop = "postgres://app:hunter2@db/shop";
    stage.grant(acquire_in(shop, "ann", 1, "orders:1")).await;
    stage.take("ann", 2, "orders:1").await;
    let bobs = there.acquire(acquire_in(shop, "bob", 7, "orders:1,2").owner("till").wait(PATIENCE));
    until_listed(here, 1).await;
    let _look = here.check(check("orders:1").wait(PATIENCE));
    until_listed(there, 2).await;

    let bobs_at_home = there.list_waits(ListWaits::new()).await.unwrap().remove(0);
    for locks in [here, there] {
        let [bob, look] = &all_waits(locks).await[..] else { panic!("two requests wait") };
        assert_eq!(
            (&bob.coordinator, &bob.xid, bob.branch_id, &bob.owner, &bob.blocked_by),
            (
                &bobs_at_home.coordinator,
                &bobs_at_home.xid,
                bobs_at_home.branch_id,
                &bobs_at_home.owner,
                &bobs_at_home.blocked_by
            )
        );
        assert!(!format!("{bob:?}").contains("hunter2"), "{bob:?}");
        assert_ne!(look.coordinator, bob.coordinator);
        assert_eq!(look.blocked_by[0].holder.as_str(), "ann");
    }
    assert_eq!(here.list_waits(ListWaits::new()).await.unwrap().len(), 1);

    drop(bobs);
    until_listed(here, 1).await;
}

#[tokio::test]
async fn a_release_wakes_a_waiter_elsewhere_with_a_notification() {
    let stage = Stage::of(2).await;
    let [here, there] = &stage.coordinators[..] else { unreachable!() };
    // The claim of a coordinator that has been notified no longer asks for that.
    let note_wake_ups = "
        CREATE TABLE wake_ups (row_key text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS
            'BEGIN INSERT INTO wake_ups VALUES (NEW.row_key); RETURN NULL; END';
        CREATE TRIGGER note AFTER UPDATE ON lock_table_claims FOR EACH ROW
            WHEN (OLD.wake_until > now() AND NEW.wake_until IS NULL) EXECUTE FUNCTION note()";
    stage.sql(note_wake_ups).await;

    // A probe can happen to come first, so it may take a few turns.
    eventually(async || {
        here.acquire(acquire("ann", 1, "orders:1")).await.unwrap();
        let bobs = there.acquire(acquire("bob", 1, "orders:1").wait(PATIENCE));
        eventually(async || stage.count("lock_table_claims WHERE wake_until > now()").await == 1)
            .await;
        here.release_transaction(crate::stage::release("ann")).await.unwrap();
        bobs.await.unwrap();
        stage.release("bob").await;
        stage.count("wake_ups").await > 0
    })
    .await;
}

#[tokio::test]
async fn an_attempt_at_a_row_that_is_still_held_keeps_its_coordinators_place() {
    let stage = Stage::of(2).await;
    stage.take("ann", 1, "orders:1").await;
    let _bobs = stage.coordinators[1].acquire(acquire("bob", 1, "orders:1").wait(PATIENCE));
    eventually(async || stage.count("lock_table_claims WHERE expires_at > now()").await == 1).await;
    let note_deletes = "
        CREATE TABLE deleted (row_key text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS
            'BEGIN INSERT INTO deleted VALUES (OLD.row_key); RETURN NULL; END';
        CREATE TRIGGER note AFTER DELETE ON lock_table_claims FOR EACH ROW
            WHEN (OLD.expires_at > now()) EXECUTE FUNCTION note()";
    stage.sql(note_deletes).await;

    // Each of these wake-ups makes Bob try.
    for _ in 0..10 {
        stage.sql("SELECT pg_notify('rowlock_' || to_hex(coordinator), row_key) FROM lock_table_claims").await;
        sleep(Duration::from_millis(30)).await;
    }

    assert_eq!(stage.count("deleted").await, 0);
}

#[tokio::test]
async fn a_lone_coordinator_publishes_nothing_until_another_starts() {
    let stage = Stage::new().await;
    let version = "(SELECT generate_series(1, version) FROM lock_table_coordinators) AS posts";
    stage.take("ann", 1, "orders:1").await;
    let _bobs = stage.park(acquire("bob", 1, "orders:1")).await;
    let posts = stage.count(version).await;

    stage.outlast(Duration::from_millis(500)).await;

    assert_eq!(stage.count("lock_table_waits").await, 0);
    assert_eq!(stage.count("lock_table_claims WHERE wake_until IS NOT NULL").await, 0);
    assert!(stage.count(version).await <= posts + 1, "it announces itself, and no more");
    until_listed(&stage.database.locks().await, 1).await;
}

#[tokio::test]
async fn waits_are_published_again_after_a_crash_has_emptied_the_unlogged_tables() {
    let stage = Stage::of(2).await;
    let [here, there] = &stage.coordinators[..] else { unreachable!() };
    stage.take("ann", 1, "orders:1").await;
    let _bobs = there.acquire(acquire("bob", 1, "orders:1").wait(PATIENCE));
    until_listed(here, 1).await;

    stage.sql("TRUNCATE lock_table_coordinators, lock_table_waits, lock_table_claims").await;

    until_listed(here, 1).await;
}

#[tokio::test]
async fn the_last_hundred_deadlocks_are_listed_everywhere_and_outlive_their_coordinator() {
    let mut stage = Stage::new().await;
    stage.take("ann", 1, "orders:0").await;
    for turn in 1..=105 {
        let (bob, bobs_row) = (format!("bob-{turn}"), format!("orders:{turn}"));
        stage.take(&bob, 1, &bobs_row).await;
        let anns = stage.park(acquire("ann", 2, &bobs_row)).await;
        assert_eq!(stage.ask(acquire(&bob, 2, "orders:0").wait(PATIENCE)).await, "deadlock");
        stage.release(&bob).await;
        assert_eq!(anns.await, "granted");
    }
    let at_home = stage.locks().list_deadlocks(ListDeadlocks::new()).await.unwrap();

    stage.restart().await;

    let deadlocks = stage.locks().list_deadlocks(ListDeadlocks::new()).await.unwrap();
    assert_eq!(deadlocks, at_home);
    assert_eq!(stage.count("lock_table_deadlocks").await, 100);
    assert_eq!((deadlocks[0].victim.as_str(), deadlocks[99].victim.as_str()), ("bob-105", "bob-6"));
    assert_eq!(
        deadlocks[0].cycle.iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "bob-105 waits for orders:0 in shop, held by ann",
            "ann waits for orders:105 in shop, held by bob-105"
        ]
    );
}
