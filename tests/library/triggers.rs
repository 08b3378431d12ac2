//! Triggers that let a test stop a coordinator's commit, or see what was in it.

use tokio_postgres::Client;

use crate::database::{Database, eventually};

/// Holds open every transaction that inserts a row of the table `gate`. It stops at the worst
/// moment: all its statements have run, and only the commit is left.
pub struct Gate {
    keeper: Client,
}

/// The sessions that stand at the gate of the session that asks.
const ARRIVED: &str =
    "SELECT pid FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";

impl Gate {
    pub async fn shut(database: &Database) -> Self {
        let (keeper, key) = (database.client().await, rand::random::<u32>());
        let shut = format!(
            "CREATE FUNCTION stand_at_gate() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
                 AS 'BEGIN PERFORM pg_advisory_xact_lock_shared({key}); RETURN NULL; END';
             CREATE CONSTRAINT TRIGGER gate AFTER INSERT ON lock_table INITIALLY DEFERRED
                 FOR EACH ROW WHEN (NEW.table_name = 'gate') EXECUTE FUNCTION stand_at_gate();
             SELECT pg_advisory_lock({key})"
        );
        keeper.batch_execute(&shut).await.unwrap();
        Self { keeper }
    }

    /// Returns once a transaction stands at the gate.
    pub async fn reached(&self) {
        eventually(async || !self.keeper.query(ARRIVED, &[]).await.unwrap().is_empty()).await;
    }

    /// Whether another session is waiting for the transaction at the gate.
    pub async fn has_queue(&self) -> bool {
        let queue = format!(
            "SELECT FROM pg_locks WHERE NOT granted AND pg_blocking_pids(pid) && ARRAY({ARRIVED})"
        );
        !self.keeper.query(&queue, &[]).await.unwrap().is_empty()
    }

    pub async fn open(self) {
        self.keeper.batch_execute("SELECT pg_advisory_unlock_all()").await.unwrap();
    }
}

/// Notes each committed change of a lock in a table `journal`: the xid that `went`, the one that
/// `came`, the database transaction `tx`, and the `synchronous_commit` that it committed under.
pub async fn keep_journal(database: &Database) {
    let journal = "
        CREATE TABLE journal (went text, came text, tx bigint, synchronous_commit text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
        BEGIN
            INSERT INTO journal
            VALUES (OLD.xid, NEW.xid, txid_current(), current_setting('synchronous_commit'));
            RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER journal AFTER INSERT OR UPDATE OR DELETE ON lock_table
            INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()";
    database.client().await.batch_execute(journal).await.unwrap();
}
