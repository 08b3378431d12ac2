//! The guard: one xid's locks as a value that must be ended.

use std::{convert::identity, error::Error as StdError};

use futures_util::FutureExt;
use rowlock::{Error, Guard};
use tokio::time::timeout;

use crate::{
    database::{PATIENCE, eventually},
    stage::{BRIEF, HOUR, Stage, acquire, resource, rows, told, xid},
    triggers::Gate,
};

async fn take(guard: &Guard, branch: i64, key: &str) {
    guard.acquire(branch, resource("shop"), rows(key), identity).await.unwrap();
}

/// A guard for Ann that holds `orders:1`, with a brief lease or none.
async fn anns(stage: &Stage, is_leased: bool) -> Guard {
    let guard = stage.locks().guard(xid("ann"));
    let guard = if is_leased { guard.lease(BRIEF) } else { guard };
    take(&guard, 1, "orders:1").await;
    guard
}

async fn loss(guard: &Guard) -> String {
    told::<()>(Err(timeout(PATIENCE, guard.lost()).await.expect("the loss is reported")), "")
}

#[tokio::test]
async fn a_commit_releases_every_branch_and_closes_the_xid() {
    let stage = Stage::new().await;
    let guard = anns(&stage, false).await;
    take(&guard, 2, "orders:1,2").await;
    let lost = guard.lost();

    assert_eq!(guard.commit().await.unwrap().rows, 2);

    assert_eq!(stage.ask(acquire("ann", 3, "orders:3")).await, "closed: released");
    assert!(lost.now_or_never().is_none(), "a commit is no loss");
}

#[tokio::test]
async fn a_refused_branch_leaves_the_guard_usable() {
    let stage = Stage::new().await;
    stage.take("bob", 1, "orders:2").await;
    let guard = anns(&stage, false).await;

    let refused = guard.acquire(2, resource("shop"), rows("orders:2"), identity).await;
    assert_eq!(told(refused, "granted"), "conflict with bob");

    let waited = guard.acquire(2, resource("shop"), rows("orders:2"), |a| a.wait(PATIENCE));
    let (granted, _) = tokio::join!(waited, stage.release("bob"));
    assert_eq!(told(granted, "granted"), "granted");
    assert_eq!(guard.commit().await.unwrap().rows, 2);
}

#[tokio::test]
async fn a_lease_is_renewed_in_the_background() {
    let stage = Stage::new().await;
    let guard = anns(&stage, true).await;

    stage.outlast(BRIEF + BRIEF / 2).await;

    assert!(guard.lost().now_or_never().is_none());
    assert_eq!(guard.commit().await.unwrap().rows, 1);
}

#[tokio::test]
async fn a_lease_runs_from_the_grant_however_long_the_wait() {
    let stage = Stage::new().await;
    stage.grant(acquire("bob", 1, "orders:1").lease(BRIEF)).await;
    let guard = stage.locks().guard(xid("ann")).lease(BRIEF);

    guard.acquire(1, resource("shop"), rows("orders:1"), |a| a.wait(PATIENCE)).await.unwrap();
    stage.outlast(BRIEF).await;

    assert!(guard.lost().now_or_never().is_none());
    assert_eq!(guard.commit().await.unwrap().rows, 1);
}

#[tokio::test]
async fn an_ending_that_outlasts_the_lease_is_no_loss() {
    let stage = Stage::new().await;
    let guard = anns(&stage, true).await;
    let lost = guard.lost();

    guard.rollback(stage.outlast(BRIEF).map(Ok::<(), Error>)).await.unwrap();
    stage.outlast(BRIEF).await;

    assert!(lost.now_or_never().is_none());
}

#[tokio::test]
async fn a_rollback_holds_the_rows_until_the_undo_has_finished() {
    let stage = Stage::new().await;
    let undo = async {
        stage.outlast(BRIEF).await;
        let bob = acquire("bob", 1, "orders:1").auto_commit(false);
        assert_eq!(stage.ask(bob).await, "fail_fast with ann");
        Ok::<(), Error>(())
    };

    assert_eq!(anns(&stage, true).await.rollback(undo).await.unwrap().rows, 1);
    assert_eq!(stage.look("orders:1").await, "free");
}

#[tokio::test]
async fn an_undo_that_fails_leaves_the_rows_held() {
    let stage = Stage::new().await;
    let undo = async { Err::<(), Box<dyn StdError>>("the shop is down".into()) };

    let failure = anns(&stage, false).await.rollback(undo).await.unwrap_err();

    assert_eq!(failure.to_string(), "the shop is down");
    let bob = acquire("bob", 1, "orders:1").auto_commit(false);
    assert_eq!(stage.ask(bob).await, "fail_fast with ann");
}

#[tokio::test]
async fn a_forced_release_is_reported_and_no_undo_runs_after_it() {
    let play = async |is_leased| {
        let stage = Stage::new().await;
        let guard = anns(&stage, is_leased).await;
        stage.force("ann").await;
        assert_eq!(loss(&guard).await, "closed: forced");

        let undo = async { panic!("the undo ran on rows that were lost") };
        assert_eq!(told(guard.rollback(undo).await, "released"), "closed: forced");
    };
    tokio::join!(play(true), play(false));
}

#[tokio::test]
async fn a_lease_that_cannot_be_renewed_is_reported_lost() {
    let stage = Stage::new().await;
    let guard = anns(&stage, true).await;
    stage.locks().shutdown().await;
    assert_eq!(loss(&guard).await, "unavailable");
}

#[tokio::test]
async fn dropping_a_guard_releases_nothing() {
    let stage = Stage::new().await;
    drop(anns(&stage, false).await);
    // An xid's requests keep their order, so a release sent by the drop would be done after this.
    stage.take("ann", 2, "orders:2").await;
    assert_eq!(stage.held("ann").await, ["orders:1", "orders:2"]);
}

#[tokio::test]
async fn the_lease_of_a_dropped_guard_lapses() {
    let stage = Stage::new().await;
    drop(anns(&stage, true).await);
    eventually(async || stage.held("ann").await.is_empty()).await;
    assert_eq!(stage.mark("ann").await, "closed: expired");
}

#[tokio::test]
async fn only_a_guard_that_is_dropped_unfinished_logs_a_warning() {
    let stage = Stage::new().await;
    let log = tempfile::NamedTempFile::new().unwrap();
    // For the whole process, because tracing caches across threads whether anyone is listening.
    tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).init();
    let [ended, dropped] = ["well-ended", "forgotten"].map(|name| stage.locks().guard(xid(name)));
    take(&ended, 1, "orders:1").await;
    take(&dropped, 1, "orders:2").await;

    ended.commit().await.unwrap();
    drop(dropped);

    let log = std::fs::read_to_string(log.path()).unwrap();
    assert!(log.lines().any(|line| line.contains("WARN") && line.contains("forgotten")), "{log}");
    assert!(!log.contains("well-ended"), "{log}");
}

#[tokio::test]
async fn a_commit_fails_if_the_locks_were_lost_however_shortly_before() {
    let stage = Stage::new().await;
    let lapse = "UPDATE lock_table_leases SET expires_at = now()";
    for (name, lease, reason) in
        [("ann", None, "forced"), ("bob", Some(HOUR), "forced"), ("cat", Some(HOUR), "expired")]
    {
        let guard = stage.locks().guard(xid(name));
        let guard = if let Some(lease) = lease { guard.lease(lease) } else { guard };
        take(&guard, 1, "orders:1").await;
        if reason == "forced" {
            stage.force(name).await;
        } else {
            stage.sql(lapse).await;
            eventually(async || stage.held(name).await.is_empty()).await;
        }

        assert_eq!(told(guard.commit().await, "released"), format!("closed: {reason}"));
    }
}

#[tokio::test]
async fn a_commit_of_no_rows_is_no_loss() {
    let stage = Stage::new().await;
    assert_eq!(stage.locks().guard(xid("ann")).commit().await.unwrap().rows, 0);
}

#[tokio::test]
async fn the_lease_stays_alive_while_the_mark_of_a_rollback_is_held_up() {
    let stage = Stage::with(|config| config.request_timeout(PATIENCE)).await;
    let guard = anns(&stage, true).await;
    // Her mark waits for her acquire, which waits for its turn behind Bob's.
    let gate = Gate::shut(&stage.database).await;
    let _bobs = stage.ask(acquire("bob", 1, "gate:1"));
    gate.reached().await;
    let _anns = stage.ask(acquire("ann", 2, "gate:1"));

    let (rolled_back, ()) = tokio::join!(guard.rollback(async { Ok::<(), Error>(()) }), async {
        stage.outlast(BRIEF + BRIEF / 2).await;
        gate.open().await;
    });

    assert_eq!(rolled_back.unwrap().rows, 1);
}
