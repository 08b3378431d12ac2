//! Other sessions and other coordinators on the same table.

use std::{cell::RefCell, time::Duration};

use futures_util::{FutureExt, future::join_all};
use tokio::time::timeout;
use tokio_postgres::Client;

use crate::{
    database::{PATIENCE, eventually},
    stage::{BRIEF, Stage, acquire, check, release},
};

/// Takes a row of `orders` for Zoe by plain SQL.
pub fn insert(pk: u32) -> String {
    format!(
        "INSERT INTO lock_table (row_key, xid, branch_id, resource_id, table_name, pk)
         VALUES ('shop^^^orders^^^{pk}', 'zoe', 1, 'shop', 'orders', '{pk}');"
    )
}

/// A session that has run `statements` in a transaction, and left it open.
pub async fn left_open(stage: &Stage, statements: &str) -> Client {
    let client = stage.database.client().await;
    client.batch_execute(&format!("BEGIN; {statements}")).await.unwrap();
    client
}

pub async fn until_it_blocks_someone(client: &Client) {
    let blocked = "SELECT FROM pg_locks
                   WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
    eventually(async || !client.query(blocked, &[]).await.unwrap().is_empty()).await;
}

#[tokio::test]
async fn an_open_insert_delays_only_the_requests_that_name_its_key() {
    for (end, expected) in [("COMMIT", "conflict with zoe"), ("ROLLBACK", "granted")] {
        let stage = Stage::new().await;
        let zoe = left_open(&stage, &insert(50)).await;
        let request = |pk| stage.ask(acquire(&format!("xid-{pk}"), 1, &format!("orders:{pk}")));

        let mut others: Vec<_> = (0..100).map(request).collect();
        let mut delayed = others.remove(50);

        assert_eq!(join_all(others).await, ["granted"; 99]);
        assert_eq!(stage.release("xid-49").await, 1);
        assert!((&mut delayed).now_or_never().is_none());
        zoe.batch_execute(end).await.unwrap();
        assert_eq!(delayed.await, expected);
    }
}

#[tokio::test]
async fn a_row_lock_on_a_held_key_delays_only_its_release() {
    let stage = Stage::new().await;
    let name = |pk| format!("xid-{pk}");
    for pk in 0..20 {
        stage.take(&name(pk), 1, &format!("orders:{pk}")).await;
    }
    let zoe = left_open(&stage, "SELECT FROM lock_table WHERE pk = '10' FOR UPDATE").await;

    let mut others: Vec<_> =
        (0..20).map(|pk| stage.locks().release_transaction(release(&name(pk)))).collect();
    let delayed = others.remove(10);

    assert!(join_all(others).await.into_iter().all(|released| released.unwrap().rows == 1));
    assert_eq!(stage.look("orders:10").await, "held by xid-10");
    zoe.batch_execute("COMMIT").await.unwrap();
    assert_eq!(delayed.await.unwrap().rows, 1);
}

#[tokio::test]
async fn a_key_that_stays_blocked_gets_an_honest_answer_and_no_late_grant() {
    let stage = Stage::with(|config| config.request_timeout(BRIEF)).await;
    let zoe = left_open(&stage, &insert(1)).await;

    let answer = stage.ask(acquire("ann", 1, "orders:1")).await;
    zoe.batch_execute("ROLLBACK").await.unwrap();

    eventually(async || stage.locks().stats().await.unwrap().requests_in_flight == 0).await;
    match &*answer {
        "unavailable" => assert!(stage.held("ann").await.is_empty()),
        answer => assert_eq!(answer, "outcome_unknown"),
    }
}

#[tokio::test]
async fn a_writer_that_takes_rows_in_the_opposite_order_is_never_seen_by_the_caller() {
    let stage = Stage::new().await;
    let zoe = left_open(&stage, &insert(2)).await;
    let ann = stage.ask(acquire("ann", 1, "orders:1,2"));
    until_it_blocks_someone(&zoe).await;

    // Each now waits for the other. Whichever of them PostgreSQL aborts, Zoe ends with nothing.
    zoe.batch_execute(&insert(1)).await.ok();
    zoe.batch_execute("ROLLBACK").await.unwrap();

    assert_eq!(ann.await, "granted");
}

#[tokio::test]
async fn a_batch_that_postgresql_aborts_as_a_deadlock_victim_is_sent_again() {
    let stage = Stage::new().await;
    let abort_twice = "
        CREATE SEQUENCE attempts;
        CREATE FUNCTION abort() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
        BEGIN
            IF nextval('attempts') % 3 > 0 THEN RAISE deadlock_detected; END IF;
            RETURN NULL;
        END $$;
        CREATE TRIGGER abort AFTER INSERT OR DELETE ON lock_table
            FOR EACH ROW EXECUTE FUNCTION abort()";
    stage.sql(abort_twice).await;

    assert_eq!(stage.ask(acquire("ann", 1, "orders:1")).await, "granted");
    assert_eq!(stage.release("ann").await, 1);
    assert_eq!(stage.count("attempts WHERE last_value = 6").await, 1);
}

#[tokio::test]
async fn waiters_see_a_release_made_by_plain_sql() {
    let stage = Stage::new().await;
    stage.sql(&(insert(1) + &insert(2))).await;
    let ann = stage.park(acquire("ann", 1, "orders:1")).await;
    let reader = stage.park_check(check("orders:2")).await;

    stage.sql("DELETE FROM lock_table").await;

    // A last attempt at the deadline would succeed as well, so the answers must come before it.
    let answers = timeout(PATIENCE / 2, join_all([ann, reader])).await;
    assert_eq!(answers.unwrap(), ["granted", "free"]);
}

#[tokio::test]
async fn three_coordinators_share_a_hot_row_and_each_gets_a_fifth_at_least() {
    let stage = Stage::of(3).await;
    let grants = RefCell::new(Vec::new());
    let client = async |client: usize| {
        let locks = &stage.coordinators[client % 3];
        while grants.borrow().len() < 600 {
            let name = format!("xid-{client}");
            let grant = locks.acquire(acquire(&name, 1, "stock:1").wait(PATIENCE)).await.unwrap();
            grants.borrow_mut().push((grant.fence, client % 3));
            assert_eq!(locks.release_transaction(release(&name)).await.unwrap().rows, 1);
        }
    };

    join_all((0..24).map(client)).await;

    let grants = grants.into_inner();
    assert!(grants.is_sorted_by(|a, b| a.0 < b.0), "fences rise from holder to holder");
    let shares = [0, 1, 2].map(|index| grants.iter().filter(|grant| grant.1 == index).count());
    assert!(shares.iter().all(|share| *share >= grants.len() / 5), "{shares:?}");
}

#[tokio::test]
async fn requests_held_up_by_one_key_do_not_hold_up_their_other_rows() {
    let stage = Stage::new().await;
    let zoe = left_open(&stage, &insert(1)).await;
    let request = |pk| acquire(&format!("xid-{pk}"), 1, &format!("carts:{pk};orders:1"));
    let _delayed: Vec<_> = (0..20).map(|pk| stage.ask(request(pk).wait(PATIENCE))).collect();
    until_it_blocks_someone(&zoe).await;

    assert_eq!(stage.ask(acquire("ann", 1, "carts:19")).await, "granted");
}

#[tokio::test]
async fn a_mark_does_not_wait_out_its_own_acquires_that_are_held_up_and_they_hear_closed() {
    for wait in [Duration::ZERO, PATIENCE] {
        let stage = Stage::with(|config| config.request_timeout(2 * PATIENCE)).await;
        stage.take("ann", 1, "orders:2").await;
        let zoe = left_open(&stage, &(insert(1) + &insert(3))).await;
        let _rival = stage.ask(acquire("bob", 1, "orders:3"));
        let stalled = stage.ask(acquire("ann", 2, "orders:1").wait(wait));
        let behind_a_stalled_rival = stage.ask(acquire("ann", 3, "orders:3").wait(wait));
        until_it_blocks_someone(&zoe).await;

        let answers = async {
            assert_eq!(stage.mark("ann").await, "marked");
            let late = stage.ask(acquire("ann", 4, "orders:1"));
            join_all([stalled, behind_a_stalled_rival, late]).await
        };

        let answers = timeout(PATIENCE / 2, answers).await.expect("nobody waits for Zoe");
        assert_eq!(answers, ["closed: rollbacking"; 3]);
    }
}
