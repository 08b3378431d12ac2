//! Databases as people really run them: restored, published, limited, or not in UTF-8.

use rowlock::{Config, Error, Filter, ForceRelease, ListLocks, Locks, ReleaseRows};

use crate::{
    cluster::Cluster,
    connections::with_parameter,
    database::{Database, PATIENCE},
    stage::{BRIEF, INSTANT, Stage, acquire, acquire_in, resource, rows, told, xid},
};

#[tokio::test]
async fn fences_go_on_rising_in_a_restored_dump_and_in_a_copied_database() {
    let cluster = Cluster::new().await;
    let admin = cluster.client().await;
    let fence_in = async |database: &str, user: &str, grants: usize| {
        let url = format!("{}?dbname={database}&user={user}", cluster.url());
        let locks = Locks::connect(Config::new(url)).await.unwrap();
        let mut fence = None;
        for _ in 0..grants {
            fence = locks.acquire(acquire("ann", 1, "orders:1")).await.unwrap().fence;
        }
        locks.shutdown().await;
        fence.unwrap()
    };
    for statement in ["CREATE USER app", "CREATE DATABASE live", "CREATE DATABASE restored"] {
        admin.batch_execute(statement).await.unwrap();
    }
    assert_eq!(fence_in("live", "postgres", 1).await, 1, "a new table has no reason to jump");
    let rights = "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app;
                  GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO app";
    cluster.run("psql", &["--command", rights, "live"]).await;
    cluster.run("pg_dump", &["--format=custom", "--file=dump", "live"]).await;
    admin.batch_execute("CREATE DATABASE copied TEMPLATE live").await.unwrap();
    let last = fence_in("live", "app", 50).await;
    assert_eq!(last, 51, "nor has a coordinator that starts again");

    cluster.run("pg_restore", &["--dbname=restored", "dump"]).await;

    assert!(fence_in("restored", "app", 1).await > last);
    assert!(fence_in("copied", "app", 1).await > last);
}

#[tokio::test]
async fn everything_works_under_a_publication_of_all_tables() {
    let cluster = Cluster::new().await;
    let stage = Stage::on(Database::at(cluster.url()).await, 1, |config| config).await;
    stage.sql("CREATE PUBLICATION everything FOR ALL TABLES").await;

    stage.outlast(INSTANT).await;

    stage.take("ann", 1, "orders:1").await;
    stage.take("ann", 2, "orders:1").await;
    assert_eq!(stage.mark("ann").await, "marked");
    assert_eq!(stage.force("ann").await, 1);
    stage.locks().ready().await.unwrap();
}

#[tokio::test]
async fn text_that_the_encoding_lacks_is_invalid_by_its_field_and_harms_no_neighbour() {
    let cluster = Cluster::new().await;
    let create = "CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0";
    cluster.client().await.batch_execute(create).await.unwrap();
    let database = Database::at(format!("{}?dbname=latin", cluster.url())).await;
    let stage = Stage::on(database, 1, |config| config).await;
    let locks = stage.locks();

    let answers = tokio::join!(
        stage.ask(acquire("zoë", 1, "users:O’Neil")),
        stage.ask(acquire("zoë’s", 1, "users:1").wait(PATIENCE)),
        stage.ask(acquire("renée", 1, "users:Müller")),
        stage.ask(acquire_in("café’s", "ann", 1, "users:2")),
        stage.ask(acquire("bob", 1, "users:3").owner("Bob’s")),
    );
    let expected =
        ["invalid: rows", "invalid: xid", "granted", "invalid: resource_id", "invalid: owner"];
    assert_eq!(<[String; 5]>::from(answers), expected);

    assert_eq!(stage.look("users:O’Neil").await, "invalid: rows");
    assert_eq!(stage.look("users:Müller").await, "held by renée");
    let release = ReleaseRows::new(xid("ann"), resource("shop"), rows("users:’"));
    assert_eq!(told(locks.release_rows(release).await, ""), "invalid: rows");
    let order = ForceRelease::new(xid("renée"), "on-call", "it’s stuck");
    let refusal = locks.force_release(order).await.unwrap_err();
    assert!(matches!(refusal, Error::Invalid { field: "reason", .. }), "{refusal}");
    assert!(refusal.to_string().contains("LATIN1"), "{refusal}");
    let listing = locks.list_locks(ListLocks::new(Filter::default().pk("’"))).await;
    assert_eq!(told(listing, ""), "invalid: query");
}

#[tokio::test]
async fn a_statement_timeout_of_the_database_is_named_as_the_cause() {
    let database = Database::new().await;
    database.migrate().await;
    let dawdle = "
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(60); RETURN NULL; END';
        CREATE TRIGGER dawdle AFTER INSERT ON lock_table EXECUTE FUNCTION dawdle()";
    database.client().await.batch_execute(dawdle).await.unwrap();
    let url = with_parameter(database.url(), "options", "-cstatement_timeout=700");
    let config = Config::new(url).schema(database.schema()).request_timeout(2 * BRIEF);
    let locks = Locks::connect(config).await.unwrap();

    let message = locks.acquire(acquire("ann", 1, "orders:1")).await.unwrap_err().to_string();

    assert!(message.contains("statement_timeout"), "{message}");
    assert!(!message.contains("request_timeout"), "{message}");
}

#[tokio::test]
async fn fences_go_on_rising_when_a_dump_is_restored_under_a_running_coordinator() {
    let cluster = Cluster::new().await;
    let stage = Stage::on(Database::at(cluster.url()).await, 1, |config| config).await;
    stage.take("ann", 1, "orders:1").await;
    cluster.run("pg_dump", &["--format=custom", "--file=dump", "postgres"]).await;
    stage.take("ann", 1, "orders:1").await;
    let last = stage.take("ann", 1, "orders:1").await;

    let restore = ["--clean", "--single-transaction", "--dbname=postgres", "dump"];
    cluster.run("pg_restore", &restore).await;

    assert!(stage.take("ann", 1, "orders:1").await > last);
}
