//! One caller's slow or huge work holds up nobody else.

use std::collections::BTreeSet;

use futures_util::future::{BoxFuture, FutureExt, join_all};
use rowlock::{Config, ListAudit};

use crate::{
    connections::with_parameter,
    database::{Database, eventually},
    neighbours::{insert, left_open},
    stage::{BRIEF, Stage, acquire, acquire_in},
};

#[tokio::test]
async fn hundreds_of_requests_for_keys_in_an_open_transaction_fail_no_other() {
    let stage = Stage::new().await;
    let _zoe = left_open(&stage, &(0..400).map(insert).collect::<String>()).await;
    let stalled = |pk| stage.ask(acquire(&format!("stalled-{pk}"), 1, &format!("orders:{pk}")));

    let _stalled: Vec<_> = (0..400).map(stalled).collect();

    for round in 0..20 {
        stage.grant(acquire_in("billing", "ann", 1, &format!("invoices:{round}"))).await;
        assert_eq!(stage.release("ann").await, 1);
    }
    let in_flight = stage.locks().stats().await.unwrap().requests_in_flight;
    assert_eq!(in_flight, 400, "Ann was served only once the others had timed out");
}

#[tokio::test]
async fn no_request_shares_a_commit_with_the_ending_of_a_huge_transaction() {
    let stage = Stage::with(|config| config.writers(1)).await;
    let huge = "
        INSERT INTO lock_table (row_key, xid, branch_id, resource_id, table_name, pk)
        SELECT 'shop^^^lines^^^' || n, 'ann', 1, 'shop', 'lines', n FROM generate_series(1, 25000) n
        ON CONFLICT DO NOTHING";
    // It notes the transaction in which the last of her rows changes.
    let witness = "
        CREATE TABLE witness ();
        CREATE FUNCTION witness() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT
            AS 'BEGIN INSERT INTO witness DEFAULT VALUES; RETURN NULL; END';
        CREATE TRIGGER witness AFTER UPDATE OR DELETE ON lock_table
            FOR EACH ROW WHEN (OLD.pk = '25000') EXECUTE FUNCTION witness()";
    stage.sql(witness).await;
    let endings: [(BoxFuture<'_, String>, &str); 4] = [
        (stage.mark("ann").boxed(), "marked"),
        (stage.release("ann").map(|rows| rows.to_string()).boxed(), "25000"),
        (stage.release_branch("ann", 1).map(|rows| rows.to_string()).boxed(), "25000"),
        (stage.force("ann").map(|rows| rows.to_string()).boxed(), "25000"),
    ];

    for (round, (ending, expected)) in endings.into_iter().enumerate() {
        stage.sql(huge).await;
        let names: Vec<_> = (0..40).map(|n| format!("small-{round}-{n}")).collect();
        let close = |names| join_all(<[String]>::iter(names).map(|name| stage.close(name)));
        let (_, answer, _) = tokio::join!(close(&names[..20]), ending, close(&names[20..]));
        assert_eq!(answer, expected);
    }

    assert_eq!(stage.count("witness").await, 4);
    let shared = "lock_table_closures c JOIN witness w ON c.xmin = w.xmin WHERE c.xid <> 'ann'";
    assert_eq!(stage.count(shared).await, 0);
}

#[tokio::test]
async fn a_listing_that_times_out_costs_no_connection_but_its_own() {
    let database = Database::new().await;
    let name = format!("{}_coordinator", database.schema());
    let url = with_parameter(database.url(), "application_name", &name);
    let config = Config::new(url).schema(database.schema()).request_timeout(2 * BRIEF);
    let stage = Stage::on(database, 1, |_| config.clone()).await;
    let client = stage.database.client().await;
    let backends = async || -> BTreeSet<i32> {
        let pids = "SELECT pid FROM pg_stat_activity WHERE application_name = $1";
        client.query(pids, &[&name]).await.unwrap().iter().map(|row| row.get(0)).collect()
    };
    eventually(async || {
        join_all((0..4).map(|_| stage.audited("ann"))).await;
        backends().await.len() >= 3
    })
    .await;
    let before = backends().await;
    let _zoe = left_open(&stage, "LOCK TABLE lock_table_audit").await;

    let listing = stage.locks().list_audit(ListAudit::new()).await;
    assert_eq!(listing.unwrap_err().code(), "unavailable");
    stage.take("ann", 1, "orders:1").await;

    eventually(async || !before.is_subset(&backends().await)).await;
    assert_eq!(before.difference(&backends().await).count(), 1);
}
