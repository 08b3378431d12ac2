//! Endings that race each other on two coordinators have one winner and leave no row behind.

use std::{collections::BTreeSet, time::Duration};

use futures_util::{StreamExt, future::join_all, stream};
use rowlock::{Filter, ForceRelease, ListLocks, Locks, MarkRollbacking, Status};
use tokio::time::{Instant, sleep};

use crate::{
    database::{PATIENCE, eventually},
    stage::{HOUR, INSTANT, Stage, acquire, release, told, xid},
    triggers::Gate,
};

const ROUNDS: usize = 2000;

/// Not a wait for anything: it spreads the rivals over each other's critical moments.
async fn jitter(most_ms: u64) {
    sleep(Duration::from_micros(rand::random_range(0..most_ms * 1000))).await;
}

#[derive(Clone, Copy, Debug)]
enum Closing {
    Release,
    Force,
    Mark,
}

const CLOSINGS: [Closing; 3] = [Closing::Release, Closing::Force, Closing::Mark];

/// Closes an xid, and counts the rows that the closing covered.
async fn close(locks: &Locks, name: &str, how: Closing) -> u64 {
    match how {
        Closing::Release => locks.release_transaction(release(name).close()).await.unwrap().rows,
        Closing::Force => {
            let order = ForceRelease::new(xid(name), "on-call", "a race");
            locks.force_release(order).await.unwrap().rows
        }
        Closing::Mark => {
            locks.mark_rollbacking(MarkRollbacking::new(xid(name))).await.unwrap();
            let marked = Filter::default().xid(xid(name)).status(Status::Rollbacking);
            let page = locks.list_locks(ListLocks::new(marked)).await.unwrap();
            locks.release_transaction(release(name)).await.unwrap();
            page.items.len() as u64
        }
    }
}

#[tokio::test]
async fn an_acquire_is_either_covered_by_a_closing_or_refused() {
    race_acquires_and_closings(&Stage::of(2).await, ROUNDS).await;
}

pub async fn race_acquires_and_closings(stage: &Stage, rounds: usize) {
    let round = async |round: usize| {
        let name = format!("xid-{round}");
        let acquired = async {
            jitter(20).await;
            let request = acquire(&name, 1, &format!("orders:{round};stock:{round}"));
            told(stage.coordinators[round % 2].acquire(request).await, "granted")
        };
        let covered = async {
            jitter(20).await;
            close(&stage.coordinators[1 - round % 2], &name, CLOSINGS[round % 3]).await
        };
        let (acquired, covered) = tokio::join!(acquired, covered);
        let is_sound = if acquired == "granted" { covered == 2 } else { covered == 0 };
        assert!(is_sound, "{name} was {acquired}, and its closing covered {covered} rows");
        assert!(acquired == "granted" || acquired.starts_with("closed"), "{acquired}");
        acquired == "granted"
    };

    let winners: BTreeSet<bool> =
        stream::iter(0..rounds).map(round).buffer_unordered(50).collect().await;

    assert_eq!(winners.len(), 2, "one side always won, so nothing raced");
    assert_eq!(stage.count("lock_table").await, 0);
}

#[tokio::test]
async fn a_closing_covers_an_acquire_that_has_only_its_commit_left() {
    for how in CLOSINGS {
        let stage = Stage::of(2).await;
        let gate = Gate::shut(&stage.database).await;
        let acquired = stage.coordinators[0].acquire(acquire("ann", 1, "gate:1"));
        gate.reached().await;

        let elsewhere = stage.coordinators[1].clone();
        let covered = tokio::spawn(async move { close(&elsewhere, "ann", how).await });
        eventually(async || covered.is_finished() || gate.has_queue().await).await;
        gate.open().await;

        acquired.await.unwrap();
        assert_eq!(covered.await.unwrap(), 1, "{how:?}");
        assert_eq!(stage.count("lock_table").await, 0);
    }
}

#[tokio::test]
async fn a_renewal_and_an_expiry_never_both_win() {
    let stage = Stage::of(2).await;
    race_expiry(&stage, "renewed", Status::Locked, async |name| stage.renew(name, HOUR).await)
        .await;
}

#[tokio::test]
async fn a_mark_and_an_expiry_never_both_win() {
    let stage = Stage::of(2).await;
    race_expiry(&stage, "marked", Status::Rollbacking, async |name| stage.mark(name).await).await;
}

/// Sends `rescue` for leases that have just lapsed. Each xid must end as its answer said: with its
/// row and no audit entry, or the other way round.
async fn race_expiry(
    stage: &Stage,
    won: &str,
    status: Status,
    rescue: impl AsyncFn(&str) -> String,
) {
    let round = async |round: usize| {
        let name = format!("xid-{round}");
        stage.grant(acquire(&name, 1, &format!("orders:{round}")).lease(INSTANT)).await;
        jitter(300).await;
        (rescue(&name).await, name)
    };
    let (mut rescued, mut expired) = (BTreeSet::new(), BTreeSet::new());
    let mut rounds = stream::iter(0..).map(round).buffer_unordered(400);
    let started = Instant::now();
    while rescued.len() + expired.len() < ROUNDS || rescued.is_empty() || expired.is_empty() {
        assert!(started.elapsed() < PATIENCE, "one side always won, so nothing raced");
        let (answer, name) = rounds.next().await.unwrap();
        assert!(answer == won || answer == "closed: expired", "{name}: {answer}");
        if answer == won { &mut rescued } else { &mut expired }.insert(name);
    }
    drop(rounds);
    stage.outlast(INSTANT).await;

    let held = stage.list(Filter::default().status(status)).await;
    let held: BTreeSet<String> = held.iter().map(|lock| lock.xid.to_string()).collect();
    let audited =
        stage.database.client().await.query("SELECT xid FROM lock_table_audit", &[]).await;
    let audited: BTreeSet<String> = audited.unwrap().iter().map(|row| row.get(0)).collect();
    assert!(rescued.is_subset(&held) && rescued.is_disjoint(&audited));
    assert!(expired.is_subset(&audited) && expired.is_disjoint(&held));
}

#[tokio::test]
async fn two_janitors_end_each_lease_once() {
    let stage = Stage::of(2).await;
    let lapse = async |round: usize| {
        jitter(1000).await;
        let request = acquire(&format!("xid-{round}"), 1, &format!("orders:{round};stock:{round}"));
        stage.grant(request.lease(INSTANT)).await;
    };
    join_all((0..ROUNDS).map(lapse)).await;

    let expired_by =
        async |index: usize| stage.coordinators[index].stats().await.unwrap().expired_leases;
    eventually(async || expired_by(0).await + expired_by(1).await >= ROUNDS as u64).await;

    assert_eq!(expired_by(0).await + expired_by(1).await, ROUNDS as u64);
    assert_eq!(stage.count("lock_table").await, 0);
    assert_eq!(stage.count("lock_table_audit").await, ROUNDS as i64);
    assert_eq!(
        stage.count("(SELECT DISTINCT xid FROM lock_table_audit) xids").await,
        ROUNDS as i64
    );
}
