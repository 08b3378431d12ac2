//! Who waits, for how long, and in what order the waiters are served.

use std::time::Duration;

use futures_util::future::join_all;
use rowlock::{BranchId, ListWaits};

use crate::{
    database::{PATIENCE, eventually},
    stage::{Stage, acquire, check, seen, xid},
    triggers::keep_journal,
};

const SHORT_WAIT: Duration = Duration::from_millis(200);

#[tokio::test]
async fn a_row_goes_to_its_waiters_in_the_order_they_came() {
    let stage = Stage::new().await;
    let names = ["ann", "zoe", "bob", "yan", "cat"];
    let mut fence = stage.take(names[0], 1, "stock:1").await;
    let mut answers = Vec::new();
    for name in &names[1..] {
        answers.push(stage.locks().acquire(acquire(name, 1, "stock:1").wait(PATIENCE)));
    }

    for (turn, answer) in answers.into_iter().enumerate() {
        eventually(async || stage.waiters().await == names[turn + 1..]).await;
        stage.release(names[turn]).await;
        let next = answer.await.unwrap().fence.unwrap();
        assert!(next > fence);
        fence = next;
    }
}

#[tokio::test]
async fn a_newcomer_does_not_get_past_a_waiter() {
    let stage = Stage::new().await;
    for _ in 0..20 {
        stage.take("ann", 1, "stock:1").await;
        let waiter = stage.park(acquire("bob", 1, "stock:1")).await;

        let newcomer = async { stage.ask(acquire("cat", 1, "stock:1")).await };
        let (_, newcomer) = tokio::join!(biased; stage.release("ann"), newcomer);

        assert!(newcomer.starts_with("conflict"), "{newcomer}");
        assert_eq!(waiter.await, "granted");
        stage.release("bob").await;
    }
}

#[tokio::test]
async fn a_row_passes_to_its_waiter_in_the_commit_that_frees_it() {
    let stage = Stage::new().await;
    keep_journal(&stage.database).await;
    stage.take("xid-0", 1, "stock:1").await;
    for turn in 0..3 {
        let (holder, next) = (format!("xid-{turn}"), format!("xid-{}", turn + 1));
        let waiter = stage.park(acquire(&next, 1, "stock:1")).await;
        match turn {
            0 => stage.release(&holder).await,
            1 => stage.release_branch(&holder, 1).await,
            _ => stage.release_rows(&holder, "stock:1").await,
        };
        assert_eq!(waiter.await, "granted");

        let handoffs = format!(
            "journal a JOIN journal b USING (tx) WHERE a.went = '{holder}' AND b.came = '{next}'"
        );
        assert_eq!(stage.count(&handoffs).await, 1, "from {holder}");
    }
}

#[tokio::test]
async fn a_waiter_keeps_waiting_while_another_branch_has_the_row() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "stock:1").await;
    stage.take("ann", 2, "stock:1").await;
    let bob = stage.park(acquire("bob", 1, "stock:1")).await;
    let _cat = stage.park(acquire("cat", 1, "stock:1")).await;

    stage.release_branch("ann", 1).await;
    assert_eq!(stage.waiters().await, ["bob", "cat"]);
    stage.release_branch("ann", 2).await;
    assert_eq!(bob.await, "granted");
}

#[tokio::test]
async fn a_waiter_neither_holds_nor_reserves_its_free_rows() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "stock:1").await;
    let bob = stage.park(acquire("bob", 1, "stock:1,2,3")).await;

    assert_eq!(stage.look("stock:2,3").await, "free");
    assert_eq!(stage.ask(acquire("ann", 2, "stock:2").wait(PATIENCE)).await, "granted");
    assert_eq!(stage.ask(acquire("cat", 1, "stock:3")).await, "granted");

    stage.release("ann").await;
    assert_eq!(stage.look("stock:1,2").await, "free");
    stage.release("cat").await;
    assert_eq!(bob.await, "granted");
}

#[tokio::test]
async fn at_its_deadline_a_waiter_is_told_the_holder_and_has_nothing() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "stock:1").await;
    let asked = std::time::Instant::now();

    let bob = stage.ask(acquire("bob", 1, "stock:1,2").wait(SHORT_WAIT));
    let checked = stage.locks().check(check("stock:1").wait(SHORT_WAIT));

    assert_eq!(bob.await, "conflict with ann");
    assert!(asked.elapsed() >= SHORT_WAIT);
    assert_eq!(seen(checked.await), "held by ann");
    stage.release("ann").await;
    assert_eq!(stage.look("stock:1,2").await, "free");
}

#[tokio::test]
async fn a_holder_reenters_past_the_queue() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "stock:1").await;
    let bob = stage.park(acquire("bob", 1, "stock:1")).await;

    assert_eq!(stage.ask(acquire("ann", 2, "stock:1").wait(PATIENCE)).await, "granted");
    stage.release("ann").await;
    assert_eq!(bob.await, "granted");
}

#[tokio::test]
async fn an_xid_that_gains_a_row_brings_its_other_waiters_along() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "stock:1").await;
    let first = stage.park(acquire("bob", 1, "stock:1")).await;
    let _cat = stage.park(acquire("cat", 1, "stock:1")).await;
    let second = stage.park(acquire("bob", 2, "stock:1")).await;

    stage.release("ann").await;

    assert_eq!(join_all([first, second]).await, ["granted"; 2]);
    assert_eq!(stage.waiters().await, ["cat"]);
}

#[tokio::test]
async fn nobody_waits_for_a_holder_that_is_rolling_back() {
    for coordinators in [1, 2] {
        let stage = Stage::of(coordinators).await;
        stage.take("ann", 1, "stock:1").await;
        let bob = stage.park(acquire("bob", 1, "stock:1").auto_commit(false)).await;
        let cat = stage.park(acquire("cat", 1, "stock:1")).await;
        let reader = stage.park_check(check("stock:1")).await;

        stage.mark("ann").await;

        eventually(async || stage.waiters().await.is_empty()).await;
        assert_eq!(bob.await, "fail_fast with ann");
        assert_eq!(cat.await, "conflict with ann");
        assert_eq!(reader.await, "held by ann");
        let late = stage.ask(acquire("dan", 1, "stock:1").wait(PATIENCE));
        assert_eq!(tokio::time::timeout(PATIENCE / 2, late).await.unwrap(), "conflict with ann");
    }
}

#[tokio::test]
async fn releasing_an_xid_calls_off_its_wait() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "stock:1").await;
    let bob = stage.park(acquire("bob", 1, "stock:1")).await;

    stage.release("bob").await;
    assert_eq!(bob.await, "cancelled");

    stage.release("ann").await;
    assert_eq!(stage.ask(acquire("cat", 1, "stock:1")).await, "granted");
}

#[tokio::test]
async fn a_waiter_whose_caller_has_gone_is_passed_over() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "stock:1").await;
    let bob = stage.park(acquire("bob", 1, "stock:1")).await;
    let cat = stage.park(acquire("cat", 1, "stock:1")).await;

    drop(bob);
    stage.release("ann").await;

    assert_eq!(cat.await, "granted");
    assert!(stage.held("bob").await.is_empty());
}

#[tokio::test]
async fn a_waiter_whose_caller_has_gone_gives_up_its_place_in_the_allowance() {
    let stage = Stage::with(|config| config.max_wait(10 * PATIENCE)).await;
    stage.take("ann", 1, "stock:1").await;
    let bob = stage.ask(acquire("bob", 1, "stock:1").wait(10 * PATIENCE));
    eventually(async || stage.waiters().await == ["bob"]).await;

    drop(bob);

    eventually(async || stage.locks().stats().await.unwrap().requests_in_flight == 0).await;
}

#[tokio::test]
async fn a_check_waits_for_a_row_and_delays_nobody() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "stock:1,2").await;
    let of_one = stage.park_check(check("stock:1")).await;
    let _of_two = stage.park_check(check("stock:2")).await;
    let bob = stage.park(acquire("bob", 1, "stock:2")).await;

    stage.release("ann").await;

    assert_eq!(of_one.await, "free");
    assert_eq!(bob.await, "granted");
}

#[tokio::test]
async fn the_list_of_waits_says_who_waits_for_whom() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "stock:1").await;
    let _bob = stage.park(acquire("bob", 7, "stock:1,2").owner("checkout")).await;

    let waits = stage.locks().list_waits(ListWaits::new()).await.unwrap();

    let [wait] = &waits[..] else { panic!("{waits:?}") };
    assert_eq!((&wait.xid, wait.branch_id), (&Some(xid("bob")), Some(BranchId::from(7))));
    assert_eq!((wait.owner.as_deref(), &*wait.resource_id), (Some("checkout"), "shop"));
    assert!(wait.remaining < PATIENCE && wait.waited > Duration::ZERO);
    let edges: Vec<String> = wait.blocked_by.iter().map(ToString::to_string).collect();
    assert_eq!(edges, ["bob waits for stock:1 in shop, held by ann"]);
    assert_eq!(stage.locks().stats().await.unwrap().waiters, 1);
}

#[tokio::test]
async fn a_long_queue_is_served_in_order_and_other_rows_meanwhile() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "stock:1").await;
    let turn = async |index: usize| {
        let name = format!("xid-{index}");
        let fence = stage.grant(acquire(&name, 1, "stock:1").wait(PATIENCE)).await;
        stage.release(&name).await;
        fence
    };
    let start = async {
        eventually(async || stage.waiters().await.len() == 300).await;
        let queue = stage.waiters().await;
        stage.take("bob", 1, "stock:2").await;
        stage.release("ann").await;
        queue
    };

    let (fences, queue) = tokio::join!(join_all((0..300).map(turn)), start);

    assert!(queue.iter().map(|name| fences[name[4..].parse::<usize>().unwrap()]).is_sorted());
}
