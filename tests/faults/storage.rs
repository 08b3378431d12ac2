//! A database that answers, and will not write.

use rowlock::Error;

use crate::{
    cluster::Cluster,
    database::eventually,
    fixtures::{acquire, hasty, held, patient, release, retried},
};

/// Has the inserts for which `condition` holds fail as they do on a full disk.
fn fill_disk(condition: &str) -> String {
    format!(
        "CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql
         AS $$ BEGIN RAISE 'No space left on device' USING ERRCODE = '53100'; END $$;
         CREATE TRIGGER no_space BEFORE INSERT ON lock_table
         FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION no_space()"
    )
}

#[tokio::test]
async fn a_read_only_database_is_unavailable_and_changes_nothing() {
    let cluster = Cluster::new().await;
    let locks = hasty(&cluster.url()).await;
    retried(|| locks.acquire(acquire("ann", "orders:1"))).await.unwrap();

    cluster.set("default_transaction_read_only", "on").await;
    eventually(async || locks.ready().await.is_err()).await;
    let (granted, released) = tokio::join!(
        locks.acquire(acquire("bob", "orders:2")),
        locks.release_transaction(release("ann")),
    );
    for refusal in [granted.unwrap_err(), released.unwrap_err()] {
        assert_eq!(refusal.code(), "unavailable");
        assert!(refusal.to_string().contains("read-only"), "{refusal}");
    }
    assert_eq!(held(&cluster).await, ["ann orders:1"]);

    cluster.set("default_transaction_read_only", "off").await;
    retried(|| locks.acquire(acquire("bob", "orders:2"))).await.unwrap();
}

#[tokio::test]
async fn a_full_disk_refuses_acquires_by_name_and_lets_releases_pass() {
    let cluster = Cluster::new().await;
    let (locks, client) = (patient(&cluster.url()).await, cluster.client().await);
    locks.acquire(acquire("ann", "orders:1")).await.unwrap();

    client.batch_execute(&fill_disk("true")).await.unwrap();
    let (granted, released) = tokio::join!(
        locks.acquire(acquire("bob", "orders:2")),
        locks.release_transaction(release("ann")),
    );
    let refusal = granted.unwrap_err();
    assert_eq!(refusal.code(), "unavailable");
    assert!(refusal.to_string().contains("No space left"), "{refusal}");
    assert_eq!(released.unwrap().rows, 1);
    assert_eq!(held(&cluster).await, [""; 0]);

    client.batch_execute("DROP FUNCTION no_space CASCADE").await.unwrap();
    locks.acquire(acquire("bob", "orders:2")).await.unwrap();
}

#[tokio::test]
async fn readiness_fails_on_whatever_would_fail_an_acquire_and_names_it() {
    let cluster = Cluster::new().await;
    let admin = cluster.client().await;
    hasty(&cluster.url()).await.shutdown().await;
    let grant_all = "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app;
                     GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO app";
    admin.batch_execute(&format!("CREATE USER app; {grant_all}")).await.unwrap();
    let locks = hasty(&format!("{}?user=app", cluster.url())).await;

    for (trouble, remedy, cause) in [
        ("BEGIN; LOCK TABLE lock_table", "ROLLBACK", "has locked"),
        ("BEGIN; LOCK TABLE lock_table IN SHARE MODE", "ROLLBACK", "has locked"),
        (&fill_disk("true"), "DROP FUNCTION no_space CASCADE", "No space left"),
        ("REVOKE ALL ON lock_table_fence FROM app", grant_all, "permission denied for sequence"),
        ("REVOKE DELETE ON lock_table FROM app", grant_all, "permission denied for table"),
    ] {
        retried(|| locks.ready()).await.unwrap();
        admin.batch_execute(trouble).await.unwrap();
        let names_cause = |error: Error| error.to_string().contains(cause);
        assert!(locks.ready().await.is_err(), "{trouble}");
        eventually(async || locks.ready().await.is_err_and(names_cause)).await;
        admin.batch_execute(remedy).await.unwrap();
    }
    assert_eq!(held(&cluster).await, [""; 0], "a trial leaves nothing behind");
}

#[tokio::test]
async fn a_disk_that_is_too_full_only_for_callers_rows_fails_readiness_too() {
    let cluster = Cluster::new().await;
    let locks = patient(&cluster.url()).await;
    cluster.client().await.batch_execute(&fill_disk("NEW.table_name = 'orders'")).await.unwrap();

    locks.acquire(acquire("ann", "orders:1")).await.unwrap_err();

    assert!(locks.ready().await.unwrap_err().to_string().contains("No space left"));
}
