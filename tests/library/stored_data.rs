//! A database written by format version 1 is found whole.
//!
//! `fixtures/v1.sql` is a `pg_dump --inserts` of what the first release wrote, and never changes. Ann
//! holds two rows, one of them from two branches. Bob has a lease, Cat is rolling back, Dan is closed,
//! and Eve was released by force.

use std::fs;

use rowlock::{CloseReason, Filter, ListTransactions, Status};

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

/// Fills the schema with the dump. No coordinator of this release has seen it yet.
pub async fn restore_fixture(database: Database) -> Database {
    let dump = fs::read_to_string(FIXTURE).unwrap().replace(SCHEMA, database.schema());
    let restore = format!("DROP SCHEMA {};\n{dump}", database.schema());
    database.client().await.batch_execute(&restore).await.unwrap();
    database.client().await.batch_execute(MAKE_RECENT).await.unwrap();
    database
}

#[tokio::test]
async fn locks_reentry_closures_a_lease_and_an_audit_entry_are_all_found() {
    let database = restore_fixture(Database::new().await).await;
    let stage = Stage::on(database, 1, |config| config).await;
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
