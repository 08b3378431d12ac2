//! A worker, its standby or the Citus coordinator fails.

use std::time::Duration;

use rowlock::{Config, Locks};
use tokio::process::Command;

use crate::{
    citus::Citus,
    cluster::Cluster,
    database::{Database, PATIENCE, eventually},
    partitions::{RESOURCES, in_partition, partitioned_in, take_everywhere},
    stage::{Stage, acquire, acquire_in, told},
};

/// The partition of the resource that `acquire` names.
const SHOP: usize = 3;

const AWAITS_STANDBY: &str = "pg_stat_activity WHERE wait_event = 'SyncRep'";

async fn coordinator(stage: &Stage, request_timeout: Duration) -> Locks {
    let config: Config = stage.database.config().request_timeout(request_timeout);
    Locks::connect(config).await.unwrap()
}

#[tokio::test]
async fn a_worker_that_is_down_fails_only_its_own_resources() {
    let mut citus = Citus::with_workers(2).await;
    let stage = partitioned_in(Database::at(citus.url()).await, 1).await;
    take_everywhere(&stage, "ann").await;
    let mut places: Vec<(&str, usize)> = Vec::new();
    for (partition, place) in RESOURCES.into_iter().enumerate() {
        places.push((place, citus.worker_of(&in_partition(&stage, partition, "lock_table")).await));
    }
    assert_eq!(places.iter().filter(|(_, worker)| *worker == 0).count(), 2);

    citus.workers[0].crash().await;

    let newcomer: Locks = coordinator(&stage, Duration::from_secs(3)).await;
    for &(place, worker) in &places {
        let answer = newcomer.acquire(acquire_in(place, place, 1, "orders:2")).await;
        assert_eq!(told(answer, "granted"), ["unavailable", "granted"][worker]);
    }
    let mut doctor = Command::new(env!("CARGO_BIN_EXE_rowlock"));
    doctor.env_clear().args(["doctor", "--database-url", stage.database.url()]);
    doctor.args(["--schema", stage.database.schema()]);
    // On a crowded machine, the doctor can lose patience with a partition that is well.
    eventually(async || {
        let output = doctor.output().await.unwrap();
        assert!(!output.status.success());
        let findings = String::from_utf8(output.stdout).unwrap();
        println!("{findings}");
        places.iter().enumerate().all(|(partition, &(_, worker))| {
            let node = format!("_{partition} on 127.0.0.1:{}: ", citus.workers[worker].port());
            let state: Option<&str> = findings.split_once(&node).map(|(_, state)| state);
            state.is_some_and(|state| state.starts_with("2 rows held") == (worker == 1))
        })
    })
    .await;

    citus.workers[0].start().await;
    for place in RESOURCES {
        let bobs = || stage.ask(acquire_in(place, "bob", 1, "orders:1"));
        eventually(async || bobs().await != "unavailable").await;
        assert_eq!(bobs().await, "conflict with ann");
    }
}

#[tokio::test]
async fn a_statement_that_the_citus_coordinator_gives_up_is_a_lost_reply() {
    let citus = Citus::with_workers(2).await;
    let stage = partitioned_in(Database::at(citus.url()).await, 1).await;
    let worker: &Cluster =
        &citus.workers[citus.worker_of(&in_partition(&stage, SHOP, "lock_table")).await];
    // The worker goes on to commit, however often it is told to stop.
    let stubborn = "
        SET citus.enable_ddl_propagation = off;
        CREATE FUNCTION public.dawdle() RETURNS trigger LANGUAGE plpgsql AS $$
        DECLARE v_until timestamptz := clock_timestamp() + interval '3 s';
        BEGIN
            WHILE clock_timestamp() < v_until LOOP
                BEGIN PERFORM pg_sleep_until(v_until); EXCEPTION WHEN query_canceled THEN END;
            END LOOP;
            RETURN NULL;
        END $$";
    let client = worker.client().await;
    client.batch_execute(stubborn).await.unwrap();
    let name = "SELECT shard_name(logicalrelid, shardid) FROM pg_dist_shard
                WHERE logicalrelid = $1::text::regclass";
    let table: String = in_partition(&stage, SHOP, "lock_table");
    let shard: String = client.query_one(name, &[&table]).await.unwrap().get(0);
    let trigger = format!(
        "SET citus.enable_manual_changes_to_shards = on;
         CREATE TRIGGER dawdle AFTER INSERT ON {shard} FOR EACH ROW WHEN (NEW.xid <> 'bob')
         EXECUTE FUNCTION public.dawdle()"
    );
    client.batch_execute(&trigger).await.unwrap();
    let is_dawdling = "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep'";

    for (name, statement_timeout) in [("cancelled", "0"), ("timed-out", "1s")] {
        citus.coordinator.set("statement_timeout", statement_timeout).await;
        let locks: Locks = coordinator(&stage, Duration::from_secs(2)).await;
        let row: String = format!("orders:{name}");
        let answer = locks.acquire(acquire(name, 1, &row));
        worker.until(&client, is_dawdling).await;
        if name == "cancelled" {
            let cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity
                          WHERE usename = 'rowlock' AND state = 'active'";
            citus.run(cancel).await;
        }

        assert_eq!(told(answer.await, "granted"), "outcome_unknown");
        citus.coordinator.set("statement_timeout", "0").await;
        let bobs = stage.ask(acquire("bob", 1, &row)).await;
        assert_eq!(bobs, format!("conflict with {name}"));
    }
}

#[tokio::test]
async fn a_workers_cancelled_wait_for_its_standby_is_no_grant() {
    let citus = Citus::with_workers(2).await;
    let stage = partitioned_in(Database::at(citus.url()).await, 0).await;
    let worker: &Cluster =
        &citus.workers[citus.worker_of(&in_partition(&stage, SHOP, "lock_table")).await];
    // Each of these would hide the warning.
    citus.coordinator.set("citus.worker_min_messages", "error").await;
    citus.coordinator.set("client_min_messages", "error").await;
    worker.set("client_min_messages", "error").await;
    let locks: Locks = coordinator(&stage, Duration::from_secs(3)).await;
    eventually(async || locks.acquire(acquire("ann", 1, "orders:0")).await.is_ok()).await;
    worker.set("synchronous_standby_names", "absent").await;

    let client = worker.client().await;
    let mut cancelled: u64 = 0;
    let cancel = format!("SELECT pg_cancel_backend(pid) FROM {AWAITS_STANDBY}");
    let keep_cancelling = eventually(async || {
        cancelled += client.execute(&cancel, &[]).await.unwrap();
        false
    });
    let answer = tokio::select! {
        answer = locks.acquire(acquire("ann", 1, "orders:1")) => answer,
        () = keep_cancelling => unreachable!("it goes on for {PATIENCE:?}"),
    };

    assert_eq!(told(answer, "granted"), "outcome_unknown");
    assert!(cancelled > 0);
    worker.set("synchronous_standby_names", "").await;
    eventually(async || locks.acquire(acquire("ann", 1, "orders:1")).await.is_ok()).await;
}
