//! A database written by format version 1 is found whole.
//!
//! Once that version is released, its dump must never change. Until then, this rewrites it:
//!
//! ```text
//! ROWLOCK_REWRITE_FIXTURE=1 cargo test --test library stored_data
//! ```

use std::{env, fs, path::Path};

use rowlock::{CloseReason, Filter, ForceRelease, ListTransactions, Status};
use tokio::process::Command;

use crate::{
    database::Database,
    stage::{HOUR, INSTANT, Stage, acquire, keys, xid},
};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/library/fixtures/v1.sql");

/// The schema's name in the dump.
const SCHEMA: &str = "fixture_v1";

const ANN: &str = "10.0.0.1:8091:11";

/// Moves every time in the dump forward, as if it had been made just now.
const MAKE_RECENT: &str = "
    DO $$
    DECLARE
        age interval := now() - (SELECT max(at) FROM lock_table_audit);
        shift text;
    BEGIN
        FOR shift IN
            SELECT format('UPDATE %I SET %2$I = %2$I + $1', table_name, column_name)
            FROM information_schema.columns
            WHERE table_schema = current_schema() AND data_type = 'timestamp with time zone'
        LOOP
            EXECUTE shift USING age;
        END LOOP;
    END $$";

async fn rewrite_fixture() {
    let stage = Stage::new().await;
    stage.grant(acquire(ANN, 1, "Orders:1,2").owner("checkout")).await;
    stage.take(ANN, 2, "orders:2").await;
    stage.grant(acquire("bob", 1, "orders:3").lease(HOUR)).await;
    stage.take("cat", 1, "orders:4").await;
    stage.mark("cat").await;
    stage.close("dan").await;
    stage.take("eve", 1, "orders:5").await;
    let order = ForceRelease::new(xid("eve"), "on-call", "its host is gone");
    stage.locks().force_release(order).await.unwrap();
    stage.locks().shutdown().await;

    let programs = env::var_os("ROWLOCK_PG_BIN").unwrap_or_default();
    let mut dump = Command::new(Path::new(&programs).join("pg_dump"));
    dump.args(["--inserts", "--no-owner", "--no-privileges", "--schema", stage.database.schema()]);
    let dump = dump.arg(stage.database.url()).output().await.unwrap();
    assert!(dump.status.success(), "{}", String::from_utf8_lossy(&dump.stderr));

    // What is left out is for psql, or for one release of PostgreSQL.
    let is_portable = |line: &&str| {
        !line.is_empty() && !["--", "\\", "SET "].iter().any(|start| line.starts_with(start))
    };
    let dump = String::from_utf8(dump.stdout).unwrap().replace(stage.database.schema(), SCHEMA);
    let header = "-- A dump of format version 1. ../stored_data.rs says how it was made.\n\
                  SET check_function_bodies = false;";
    let lines: Vec<&str> = [header].into_iter().chain(dump.lines().filter(is_portable)).collect();
    fs::write(FIXTURE, lines.join("\n") + "\n").unwrap();
}

async fn restore_fixture() -> Stage {
    let database = Database::new().await;
    let dump = fs::read_to_string(FIXTURE).unwrap().replace(SCHEMA, database.schema());
    let restore = format!("DROP SCHEMA {};\n{dump}", database.schema());
    database.client().await.batch_execute(&restore).await.unwrap();
    database.client().await.batch_execute(MAKE_RECENT).await.unwrap();
    Stage::on(database, 1, |config| config).await
}

#[tokio::test]
async fn locks_reentry_closures_a_lease_and_an_audit_entry_are_all_found() {
    if env::var_os("ROWLOCK_REWRITE_FIXTURE").is_some() {
        rewrite_fixture().await;
    }
    let stage = restore_fixture().await;
    // Five acquires wrote the dump, and each drew a fence.
    assert!(stage.take("zoe", 1, "orders:5").await > 5);
    stage.release("zoe").await;
    stage.outlast(INSTANT).await;

    let locks = stage.list(Filter::default()).await;
    assert_eq!(keys(&locks), ["orders:1", "orders:2", "orders:3", "orders:4"]);
    assert_eq!((locks[0].transaction_id, locks[0].owner.as_deref()), (Some(11), Some("checkout")));
    assert_eq!(locks[3].status, Status::Rollbacking);
    assert_eq!(stage.ask(acquire("zoe", 1, "ORDERS:1")).await, format!("conflict with {ANN}"));

    assert_eq!(stage.release_branch(ANN, 1).await, 1);
    assert_eq!(stage.held(ANN).await, ["orders:2"]);
    assert_eq!(stage.release_branch(ANN, 2).await, 1);

    for (name, reason) in [("cat", "rollbacking"), ("dan", "released"), ("eve", "forced")] {
        assert_eq!(stage.ask(acquire(name, 2, "orders:6")).await, format!("closed: {reason}"));
    }

    let bobs = ListTransactions::new(Filter::default().xid(xid("bob")));
    let lease = stage.locks().list_transactions(bobs).await.unwrap().items[0].lease.unwrap();
    assert!((HOUR / 2..HOUR).contains(&lease), "{lease:?}");
    assert_eq!(stage.renew("bob", HOUR).await, "renewed");

    let [entry] = &stage.audited("eve").await[..] else { panic!("not one entry") };
    assert_eq!((entry.action, entry.operator.as_deref()), (CloseReason::Forced, Some("on-call")));
    assert_eq!(entry.reason, "its host is gone");
    assert_eq!(entry.row_keys, ["shop^^^orders^^^5"]);
}
