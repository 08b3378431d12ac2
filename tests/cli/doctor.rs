//! `rowlock doctor`.

use crate::{
    cluster::Cluster,
    database::{Database, eventually},
    shell::{Service, finish, rowlock_on},
};

#[tokio::test]
async fn old_locks_are_named_with_their_owners() {
    let service = Service::start(&[]).await;
    service
        .run("acquire --xid ann --owner till --resource shop --lock-key orders:1")
        .await
        .exits(0);
    let doctor = async |line| finish(&mut rowlock_on(&service.database, line)).await;
    doctor("doctor").await.prints("ok       old locks: 1 row held").hides("till");

    let age = "UPDATE lock_table SET since = since - interval '1 hour'";
    service.database.client().await.batch_execute(age).await.unwrap();
    doctor("doctor").await.exits(3).prints("PROBLEM  old locks").prints("till").prints("1h0m");
    assert_eq!(doctor("doctor --json").await.exits(3).json()["old_transactions"][0]["xid"], "ann");
    doctor("doctor --older-than 2h").await.prints("ok       old locks");
}

#[tokio::test]
async fn settings_that_break_the_guarantees_come_with_their_remedy() {
    let cluster = Cluster::new().await;
    let database = Database::at(cluster.url()).await;
    database.locks().await.shutdown().await;
    finish(&mut rowlock_on(&database, "doctor")).await.exits(0).hides("PROBLEM");

    cluster.set("full_page_writes", "off").await;
    cluster.set("synchronous_commit", "off").await;
    cluster.set("fsync", "off").await;
    let doctor = async || finish(&mut rowlock_on(&database, "doctor")).await;
    eventually(async || doctor().await.out.contains("PROBLEM  fsync: off")).await;
    let outcome = doctor().await.exits(3).prints("ALTER SYSTEM SET fsync = on");
    outcome.prints("PROBLEM  synchronous_commit: off").prints("PROBLEM  full_page_writes: off");
}

#[tokio::test]
async fn it_creates_no_table_where_there_is_none() {
    let database = Database::new().await;
    let outcome = finish(&mut rowlock_on(&database, "doctor")).await;
    outcome.exits(1).complains("there is no current rowlock table here");
    assert!(database.client().await.batch_execute("TABLE lock_table").await.is_err());
}
