//! The key mode belongs to the table.

use rowlock::{Filter, KeyMode, Locks, Migration};
use tokio_postgres::error::SqlState;

use crate::{
    database::Database,
    stage::{Stage, acquire, keys},
};

async fn change_mode(database: &Database, mode: KeyMode) -> Result<(), rowlock::SetupError> {
    Migration::plan(database.config().key_mode(mode)).await?.apply().await
}

#[tokio::test]
async fn exact_mode_keeps_every_byte() {
    let stage = Stage::with(|config| config.key_mode(KeyMode::Exact)).await;
    stage.take("ann", 1, "Orders: 1").await;
    stage.take("bob", 1, "orders: 1;Orders:1").await;

    assert_eq!(stage.ask(acquire("cat", 1, "Orders: 1")).await, "conflict with ann");
    assert_eq!(stage.count("lock_table WHERE row_key = 'shop^^^Orders^^^ 1'").await, 1);
    assert_eq!(keys(&stage.list(Filter::default().table("orders")).await), ["orders: 1"]);
}

#[tokio::test]
async fn a_coordinator_that_states_no_mode_follows_the_table() {
    let mut stage = Stage::with(|config| config.key_mode(KeyMode::Exact)).await;
    stage.restart().await;
    stage.take("ann", 1, "Orders:1").await;
    assert_eq!(stage.held("ann").await, ["Orders:1"]);
}

#[tokio::test]
async fn a_coordinator_that_wants_the_other_mode_does_not_start() {
    let stage = Stage::new().await;
    let refusal = Locks::connect(stage.database.config().key_mode(KeyMode::Exact)).await;
    let message = refusal.unwrap_err().to_string();
    assert!(message.contains("normalized") && message.contains("exact"), "{message}");
}

#[tokio::test]
async fn only_ascii_letters_are_lowered() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "ÄPFEL:\u{a0}1").await;
    assert_eq!(stage.held("ann").await, ["Äpfel:\u{a0}1"]);
}

#[tokio::test]
async fn a_writer_that_does_not_normalize_fails_loudly() {
    let stage = Stage::new().await;
    let client = stage.database.client().await;
    let insert = "INSERT INTO lock_table (row_key, xid, branch_id, resource_id, table_name, pk)
                  VALUES ('shop^^^' || $1::text || '^^^' || $2::text, 'zoe', 1, 'shop', $1, $2)";

    for (table, pk) in [("Orders", "1"), ("orders ", "1"), ("orders", " 1"), ("orders", "1\t")] {
        let refusal = client.execute(insert, &[&table, &pk]).await.unwrap_err();
        assert_eq!(refusal.code(), Some(&SqlState::CHECK_VIOLATION), "{table:?} {pk:?}");
    }
    client.execute(insert, &[&"orders", &"A 1"]).await.unwrap();
    assert_eq!(stage.look("ORDERS: A 1").await, "held by zoe");
}

#[tokio::test]
async fn the_mode_changes_only_while_the_table_is_empty() {
    let mut stage = Stage::new().await;
    stage.take("ann", 1, "Orders:1").await;

    let refusal = change_mode(&stage.database, KeyMode::Exact).await.unwrap_err();
    assert!(refusal.to_string().contains("empty"), "{refusal}");
    assert_eq!(stage.look("ORDERS:1").await, "held by ann");

    stage.release("ann").await;
    change_mode(&stage.database, KeyMode::Exact).await.unwrap();
    stage.restart().await;
    stage.take("ann", 1, "Orders:1").await;
    assert_eq!(stage.held("ann").await, ["Orders:1"]);
}

#[tokio::test]
async fn a_lock_taken_after_the_plan_was_made_still_stops_the_change() {
    let stage = Stage::new().await;
    let plan = Migration::plan(stage.database.config().key_mode(KeyMode::Exact)).await.unwrap();
    stage.take("ann", 1, "Orders:1").await;

    plan.apply().await.unwrap_err();
    assert_eq!(stage.look("ORDERS:1").await, "held by ann");
}

#[tokio::test]
async fn a_running_coordinator_does_not_go_on_in_the_old_mode() {
    for (old, new) in [(KeyMode::Exact, KeyMode::Normalized), (KeyMode::Normalized, KeyMode::Exact)]
    {
        let stale = Stage::with(|config| config.key_mode(old)).await;
        stale.take("ann", 1, "Orders:1").await;
        stale.release("ann").await;

        change_mode(&stale.database, new).await.unwrap();
        stale.database.locks().await.acquire(acquire("bob", 1, "Orders:1")).await.unwrap();

        let checked = stale.look("Orders:1").await;
        assert!(["unavailable", "held by bob"].contains(&&*checked), "{new}: {checked}");
        let answer = stale.ask(acquire("ann", 1, "Orders:1")).await;
        assert!(["unavailable", "conflict with bob"].contains(&&*answer), "{new}: {answer}");
        assert_eq!(stale.count("lock_table").await, 1);
    }
}
