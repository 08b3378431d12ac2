//! Leases on a partitioned table, when one partition has had an outage, is slow, or is down.

use crate::{
    database::{PATIENCE, eventually},
    partitions::{RESOURCES, in_partition, partitioned},
    stage::{BRIEF, HOUR, INSTANT, Stage, acquire, acquire_in},
};

/// The partition of the resource `shop`.
const SHOP: usize = 3;

/// One coordinator, whose grace after an outage no test outlives.
async fn with_long_grace() -> Stage {
    Stage::on(partitioned(0).await.database, 1, |config| config.lease_grace(2 * PATIENCE)).await
}

/// The SQL that makes the leases in partition 0 lapse as if in an outage.
fn lapse_unrenewed(stage: &Stage) -> String {
    let leases = in_partition(stage, 0, "lock_table_leases");
    format!("UPDATE {leases} SET expires_at = now(), renewed_at = now() - interval '1 day';")
}

/// The SQL that has the next sweep of partition 0 find an outage.
fn forget_last_sweep(stage: &Stage) -> String {
    let meta = in_partition(stage, 0, "lock_table_meta");
    format!("UPDATE {meta} SET swept_at = '-infinity';")
}

async fn assert_ann_is_spared(stage: &Stage) {
    stage.outlast(INSTANT).await;
    assert_eq!(stage.look("orders:2").await, "held by ann");
    assert_eq!(stage.renew("ann", HOUR).await, "renewed");
}

#[tokio::test]
async fn a_lease_keeps_its_grace_when_it_is_passed_on_to_another_partition() {
    let stage = with_long_grace().await;
    stage.grant(acquire_in(RESOURCES[0], "ann", 1, "orders:1").lease(HOUR)).await;
    stage.take("ann", 2, "orders:2").await;
    stage.sql(&[forget_last_sweep(&stage), lapse_unrenewed(&stage)].concat()).await;
    let meta = in_partition(&stage, 0, "lock_table_meta");
    eventually(async || stage.count(&format!("{meta} WHERE isfinite(swept_at)")).await == 1).await;

    stage.release_branch("ann", 1).await;

    assert_ann_is_spared(&stage).await;
}

#[tokio::test]
async fn an_outage_of_one_partition_spares_the_lease_in_all_before_a_sweep_has_recorded_it() {
    let stage = with_long_grace().await;
    stage.grant(acquire_in(RESOURCES[0], "ann", 1, "orders:1")).await;
    // Every sweep of that partition gives way to this session.
    let sweeper = stage.database.client().await;
    let meta = in_partition(&stage, 0, "lock_table_meta");
    sweeper.batch_execute(&format!("BEGIN; SELECT FROM {meta} FOR UPDATE")).await.unwrap();
    stage.grant(acquire_in(RESOURCES[0], "ann", 1, "orders:1").lease(HOUR)).await;
    stage.sql(&lapse_unrenewed(&stage)).await;

    stage.grant(acquire("ann", 2, "orders:2").lease(INSTANT)).await;

    assert_ann_is_spared(&stage).await;
}

#[tokio::test]
async fn a_sweep_that_takes_seconds_in_any_partition_is_no_outage() {
    let play = async |slow_partition: usize| {
        let stage = with_long_grace().await;
        let audit = in_partition(&stage, slow_partition, "lock_table_audit");
        let as_if_ann_had_many_rows = format!(
            "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN PERFORM pg_sleep(3); RETURN NULL; END';
             CREATE TRIGGER dawdle AFTER INSERT ON {audit}
                 FOR EACH ROW WHEN (NEW.xid = 'ann') EXECUTE FUNCTION dawdle()"
        );
        stage.sql(&as_if_ann_had_many_rows).await;
        stage.grant(acquire_in(RESOURCES[0], "ann", 1, "orders:1")).await;
        stage.grant(acquire("bob", 1, "orders:2").lease(BRIEF)).await;

        stage.grant(acquire("ann", 2, "orders:1").lease(INSTANT)).await;

        eventually(async || stage.held("bob").await.is_empty()).await;
    };
    tokio::join!(play(SHOP), play(0));
}

#[tokio::test]
async fn the_batches_of_others_ask_a_partition_that_is_down_once_and_again_when_it_is_back() {
    let stage = partitioned(1).await;
    let names = ["ann", "bob", "cat"];
    for name in names {
        let key = format!("orders:{name}");
        stage.grant(acquire_in(RESOURCES[0], name, 1, &key)).await;
        stage.grant(acquire(name, 2, &key).lease(HOUR)).await;
    }
    let leases = in_partition(&stage, 0, "lock_table_leases");
    let count_and_fail = format!(
        "CREATE SEQUENCE asked;
         CREATE FUNCTION count_it() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT
             AS $$ BEGIN PERFORM nextval('asked'); RETURN NEW; END $$;
         CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'down'; END $$;
         CREATE TRIGGER count_it BEFORE INSERT ON {leases} FOR EACH ROW EXECUTE FUNCTION count_it();
         CREATE TRIGGER fail AFTER INSERT ON {leases} EXECUTE FUNCTION fail()"
    );
    stage.sql(&count_and_fail).await;

    for name in names {
        assert_eq!(stage.release_rows(name, &format!("orders:{name}")).await, 1);
    }
    assert_eq!(stage.count("asked WHERE is_called AND last_value = 1").await, 1);

    stage.sql(&format!("DROP TRIGGER fail ON {leases}")).await;
    eventually(async || {
        stage.grant(acquire("dan", 1, "orders:dan").lease(HOUR)).await;
        stage.release_rows("dan", "orders:dan").await;
        stage.renew("dan", HOUR).await == "no_lease"
    })
    .await;
}
