//! A database of the first release is upgraded so that both releases can use it.

use futures_util::{FutureExt, future::join_all};
use rowlock::{Config, Locks, SetupError};
use tokio_postgres::Client;

use crate::{
    cluster::Cluster,
    database::{Database, eventually},
    neighbours::until_it_blocks_someone,
    stage::{Stage, acquire},
    stored_data::restore_fixture,
};

/// Every function in the schema that is not of a named set, with its source.
async fn first_releases_functions(client: &Client) -> Vec<String> {
    let sources = "SELECT proname || prosrc FROM pg_proc
                   WHERE pronamespace = current_schema()::regnamespace AND proname NOT LIKE '%$%' ORDER BY 1";
    client.query(sources, &[]).await.unwrap().iter().map(|row| row.get(0)).collect()
}

/// What a coordinator of the first release sends to acquire `orders:PK`, and the notes that it gets.
async fn first_releases_acquire(client: &Client, xid: &str, pk: &str) -> String {
    let apply = "
        SELECT array_to_string(lock_table_apply(7, ARRAY[$1], ARRAY[$1], '{1}', NULL, NULL, NULL, NULL,
            '{shop}', '{orders}', '{1}', '{1}', ARRAY[$2], NULL, NULL, NULL, true, 16), '; ')";
    client.query_one(apply, &[&xid, &pk]).await.unwrap().get(0)
}

#[tokio::test]
async fn the_first_releases_functions_stay_as_they_are_and_exclude_ours() {
    let database = restore_fixture(Database::new().await).await;
    let old = database.client().await;
    let before = first_releases_functions(&old).await;
    old.batch_execute("SELECT lock_table_open_session(7, 7, false)").await.unwrap();
    assert!(first_releases_acquire(&old, "yan", "8").await.starts_with("fence"));

    let stage = Stage::on(database, 1, |config| config).await;

    assert_eq!(first_releases_functions(&old).await, before);
    assert_eq!(stage.count("lock_table_meta WHERE version = 1").await, 1);
    assert_eq!(stage.ask(acquire("zoe", 1, "orders:8")).await, "conflict with yan");
    stage.take("zoe", 1, "orders:9").await;
    assert!(first_releases_acquire(&old, "yan", "9").await.contains("refused held"));
    old.batch_execute("SELECT lock_table_expire(2000, 0, 10, 10)").await.unwrap();

    // Both take the same lock on an xid, so a close waits for the other release's acquire.
    old.batch_execute("BEGIN").await.unwrap();
    first_releases_acquire(&old, "yan", "10").await;
    let mut close = stage.close("yan").boxed();
    let awaits_the_xid = "SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted
                          AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
    tokio::select! {
        _ = &mut close => panic!("the close passed an acquire of its xid"),
        () = eventually(async || !old.query(awaits_the_xid, &[]).await.unwrap().is_empty()) => {}
    }
    old.batch_execute("COMMIT").await.unwrap();
    assert_eq!(close.await, 2);
}

#[tokio::test]
async fn the_first_release_can_use_a_database_that_this_one_created() {
    let stage = Stage::new().await;
    let old = stage.database.client().await;
    old.batch_execute("SELECT lock_table_open_session(7, 7, false)").await.unwrap();

    assert!(first_releases_acquire(&old, "yan", "1").await.starts_with("fence"));
    assert_eq!(stage.look("orders:1").await, "held by yan");
}

#[tokio::test]
async fn a_user_who_may_not_upgrade_is_told_to_migrate_and_needs_no_new_rights_afterwards() {
    let cluster = Cluster::new().await;
    let database = restore_fixture(Database::at(cluster.url()).await).await;
    let schema = database.schema().to_owned();
    let rights = format!(
        "CREATE USER app; GRANT USAGE ON SCHEMA {schema} TO app;
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO app;
         GRANT USAGE ON ALL SEQUENCES IN SCHEMA {schema} TO app"
    );
    database.client().await.batch_execute(&rights).await.unwrap();
    let as_app = Config::new(format!("{}?user=app", cluster.url())).schema(&schema);

    let refusal = Locks::connect(as_app.clone()).await.unwrap_err();
    assert!(matches!(refusal, SetupError::NotUpgraded { .. }), "{refusal}");
    assert!(refusal.to_string().contains("rowlock migrate"), "{refusal}");

    database.migrate().await;
    let stage = Stage::on(database, 1, |_| as_app.clone()).await;
    stage.take("zoe", 1, "orders:9").await;
    stage.locks().ready().await.unwrap();
}

#[tokio::test]
async fn an_upgrade_behind_a_long_reader_of_any_table_lets_running_coordinators_through() {
    let play = async |table: &str| {
        let database = restore_fixture(Database::new().await).await;
        let (dump, old) = (database.client().await, database.client().await);
        dump.batch_execute(&format!("BEGIN; SELECT FROM lock_table_{table}")).await.unwrap();

        let (locks, ()) = tokio::join!(database.locks(), async {
            until_it_blocks_someone(&dump).await;
            // They pass between two attempts, so the upgrade is still there to succeed afterwards.
            let use_all = "SELECT lock_table_open_session(7, 7, false);
                           TABLE lock_table_claims; TABLE lock_table_closures";
            old.batch_execute(use_all).await.unwrap();
            dump.batch_execute("COMMIT").await.unwrap();
        });

        locks.acquire(acquire("zoe", 1, "orders:9")).await.unwrap();
        assert!(first_releases_acquire(&old, "yan", "8").await.starts_with("fence"));
    };
    join_all(["sessions", "claims", "closures", "meta"].map(play)).await;
}

#[tokio::test]
async fn a_throttled_autovacuum_gives_way_to_an_upgrade() {
    let cluster = Cluster::new().await;
    cluster.set("autovacuum_naptime", "1s").await;
    // Seconds for each page that it changes.
    cluster.set("autovacuum_vacuum_cost_limit", "1").await;
    cluster.set("autovacuum_vacuum_cost_delay", "100ms").await;
    let database = restore_fixture(Database::at(cluster.url()).await).await;
    let (churner, watcher) = (database.client().await, database.client().await);
    // Each worker takes a table of its own, and a catalog could keep all of them busy.
    watcher.batch_execute("VACUUM ANALYZE").await.unwrap();
    let churn = "
        INSERT INTO lock_table_closures SELECT n, 'churn' FROM generate_series(1, 30000) n;
        DELETE FROM lock_table_closures WHERE reason = 'churn'";
    churner.batch_execute(churn).await.unwrap();
    drop(churner);
    let is_vacuuming = "SELECT count(*) > 0 FROM pg_stat_progress_vacuum WHERE relid = 'lock_table_closures'::regclass";
    cluster.until(&watcher, is_vacuuming).await;

    database.locks().await.acquire(acquire("zoe", 1, "orders:9")).await.unwrap();
}
