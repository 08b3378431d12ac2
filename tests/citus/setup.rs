//! Creating and upgrading partitions on Citus, and the tables that are refused there.

use rowlock::{Locks, Migration};

use crate::{
    citus::{Citus, ROLE},
    database::Database,
    database_for_partitions,
    partitions::{RESOURCES, partitioned, partitioned_in, refusal, take_everywhere},
    pooler::PgBouncer,
    shared_cluster,
    stage::{Stage, acquire, acquire_in, many, release, told},
};

#[tokio::test]
async fn a_table_that_was_distributed_by_hand_is_refused() {
    let stage = Stage::on(database_for_partitions().await, 1, |config| config).await;
    stage.take("ann", 1, "orders:1").await;
    stage.locks().shutdown().await;

    stage.sql("SELECT create_distributed_table('lock_table', 'row_key', shard_count => 2)").await;
    assert!(refusal(stage.database.config()).await.contains("distributed by hand"));
    assert!(Migration::plan(stage.database.config()).await.is_err());
}

#[tokio::test]
async fn a_start_creates_its_functions_on_the_workers_and_a_migration_drops_the_old_ones() {
    let citus = shared_cluster().await;
    let mut stage = partitioned(1).await;
    take_everywhere(&stage, "ann").await;
    stage.locks().shutdown().await;
    let ours: String = format!(
        "pg_proc WHERE starts_with(pronamespace::regnamespace::text, '{}')",
        stage.database.schema()
    );
    // The functions become those of another release.
    let rename = format!(
        "DO $$ DECLARE v record; BEGIN
             SET LOCAL citus.multi_shard_modify_mode = 'sequential';
             FOR v IN SELECT oid, proname FROM {ours} LOOP
                 EXECUTE format('ALTER FUNCTION %s RENAME TO %I', v.oid::regprocedure, replace(v.proname, '$', '$old'));
             END LOOP;
         END $$"
    );
    stage.sql(&rename).await;

    stage.restart().await;
    let migration = Migration::plan(stage.database.config()).await.unwrap();
    migration.drop_old_functions().apply().await.unwrap();

    assert_eq!(stage.release("ann").await, 4);
    for node in citus.nodes() {
        let old = format!("SELECT FROM {ours} AND proname LIKE '%$old%'");
        assert_eq!(node.client().await.query(&old, &[]).await.unwrap().len(), 0);
    }
}

#[tokio::test]
async fn partitions_work_on_a_citus_coordinator_alone_and_can_leave_it_for_a_first_worker() {
    let mut citus = Citus::with_workers(0).await;
    let node: String = format!("'127.0.0.1', {}", citus.coordinator.port());
    citus.run(&format!("SELECT citus_set_node_property({node}, 'shouldhaveshards', true)")).await;
    let stage = partitioned_in(Database::at(citus.url()).await, 1).await;
    take_everywhere(&stage, "ann").await;
    // The release of so many rows is refused in a batch, and then sent alone.
    for table in ["orders", "stock", "bills"] {
        stage.take("bob", 1, &many(&format!("large_{table}"), 7000)).await;
    }
    assert_eq!(stage.release("bob").await, 21_000);
    assert_eq!(stage.locks().health().await.unwrap().locks, 4);

    citus.add_worker().await;
    let schema: String = format!("{}_lock_table_3", stage.database.schema());
    citus.run(&citus.move_statement(&schema, 0, "block_writes")).await;

    assert_eq!(stage.ask(acquire("bob", 1, "orders:1")).await, "conflict with ann");
}

#[tokio::test]
async fn partitions_work_behind_pgbouncer_unless_warnings_are_hidden() {
    let citus = Citus::with_workers(2).await;
    let stage = partitioned_in(Database::at(citus.url()).await, 0).await;
    let through = async |pooler: &PgBouncer| {
        let config = rowlock::Config::new(&pooler.url).schema(stage.database.schema());
        Locks::connect(config).await.unwrap()
    };
    let pooler = PgBouncer::logging_in_as(ROLE, citus.coordinator.port()).await;
    let locks: Locks = through(&pooler).await;

    for place in RESOURCES {
        locks.acquire(acquire_in(place, "ann", 1, "orders:1")).await.unwrap();
        let bobs = locks.acquire(acquire_in(place, "bob", 1, "orders:1")).await;
        assert_eq!(told(bobs, "granted"), "conflict with ann");
    }
    assert_eq!(locks.list_locks(Default::default()).await.unwrap().items.len(), 4);
    assert_eq!(locks.release_transaction(release("ann")).await.unwrap().rows, 4);

    citus.coordinator.set("citus.worker_min_messages", "error").await;
    let refusal = through(&pooler).await.acquire(acquire("ann", 1, "orders:1")).await.unwrap_err();
    assert!(refusal.to_string().contains("citus.worker_min_messages"), "{refusal}");
}
