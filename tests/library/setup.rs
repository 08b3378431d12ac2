//! What starting creates, and what it refuses to touch.

use futures_util::future::join_all;
use rowlock::{Config, Locks, Migration, SetupError};

use crate::{
    cluster::Cluster,
    database::{Database, PATIENCE, eventually},
    stage::{INSTANT, Stage, acquire, told},
};

#[tokio::test]
async fn coordinators_that_start_together_on_an_empty_database_all_come_up() {
    for _ in 0..3 {
        let database = Database::new().await;
        let drop_schema = format!("DROP SCHEMA {}", database.schema());
        database.client().await.batch_execute(&drop_schema).await.unwrap();

        let all = join_all((0..6).map(|_| database.locks())).await;

        let racers = all
            .iter()
            .enumerate()
            .map(|(index, locks)| locks.acquire(acquire(&format!("xid-{index}"), 1, "orders:1")));
        let answers = join_all(racers).await.into_iter().map(|answer| told(answer, "granted"));
        let mut answers: Vec<String> = answers.collect();
        answers.retain(|answer| !answer.starts_with("conflict"));
        assert_eq!(answers, ["granted"]);
    }
}

#[tokio::test]
async fn two_tables_in_one_schema_share_nothing() {
    let stage = Stage::new().await;
    let longest = format!("Ünï-{}", "x".repeat(34));
    let other = Locks::connect(stage.database.config().table(&longest)).await.unwrap();
    stage.take("ann", 1, "orders:1").await;
    stage.close("bob").await;

    other.acquire(acquire("bob", 1, "orders:1")).await.unwrap();

    assert_eq!(stage.count(&format!("\"{longest}\" WHERE xid = 'bob'")).await, 1);
    assert_eq!(stage.look("orders:1").await, "held by ann");
}

#[tokio::test]
async fn a_database_from_a_newer_release_is_refused_untouched() {
    let stage = Stage::of(0).await;
    stage.database.migrate().await;
    stage.sql("INSERT INTO lock_table (row_key, xid, branch_id) VALUES ('k', 'ann', 1)").await;
    stage.sql("UPDATE lock_table_meta SET version = 99").await;

    let refusals = [
        Locks::connect(stage.database.config()).await.unwrap_err(),
        Migration::plan(stage.database.config()).await.unwrap_err(),
    ];

    for refusal in refusals {
        assert!(matches!(refusal, SetupError::NewerFormat { found: 99, .. }), "{refusal}");
    }
    assert_eq!(stage.count("lock_table_meta WHERE version = 99").await, 1);
    assert_eq!((stage.count("lock_table").await, stage.count("lock_table_sessions").await), (1, 0));
}

#[tokio::test]
async fn a_user_without_ddl_rights_can_do_everything_but_create_the_table() {
    let cluster = Cluster::new().await;
    let database = Database::at(cluster.url()).await;
    let (admin, schema) = (database.client().await, database.schema().to_owned());
    let create = format!("CREATE USER app; GRANT USAGE ON SCHEMA {schema} TO app");
    admin.batch_execute(&create).await.unwrap();
    let as_app = |_| Config::new(format!("{}?user=app", cluster.url())).schema(&schema);

    let refusal = Locks::connect(as_app(database.config())).await.unwrap_err();
    assert!(refusal.to_string().contains("permission denied"), "{refusal}");

    database.migrate().await;
    let grants = format!(
        "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO app;
         GRANT USAGE ON ALL SEQUENCES IN SCHEMA {schema} TO app"
    );
    admin.batch_execute(&grants).await.unwrap();
    let stage = Stage::on(database, 1, |config| as_app(config).audit_retention(INSTANT)).await;

    stage.grant(acquire("ann", 1, "orders:1").lease(INSTANT)).await;
    stage.grant(acquire("bob", 1, "orders:1").wait(PATIENCE)).await;
    assert_eq!(stage.mark("bob").await, "marked");
    assert_eq!(stage.force("bob").await, 1);
    eventually(async || stage.audited("bob").await.is_empty()).await;
    assert!(!stage.locks().health().await.unwrap().may_vacuum);
}
