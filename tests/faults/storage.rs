//! A database that answers, and will not write.

use crate::{
    cluster::Cluster,
    database::eventually,
    fixtures::{acquire, hasty, held, patient, release, retried},
};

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

    let fill = "
        CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN RAISE 'No space left on device' USING ERRCODE = '53100'; END $$;
        CREATE TRIGGER no_space BEFORE INSERT ON lock_table FOR EACH ROW EXECUTE FUNCTION no_space()";
    client.batch_execute(fill).await.unwrap();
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
