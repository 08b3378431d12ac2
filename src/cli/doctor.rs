//! `rowlock doctor`: what is wrong with a table and its database, and what to do about it.

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use rowlock::{Filter, Health, ListTransactions, Locks, Migration, Page, Transaction};
use serde::Serialize;
use serde_json::json;

use super::{
    exit,
    output::{self, counted, span},
    settings::{Flags, Settings, parse},
};

pub const EXAMPLES: &str = "\
It exits with 3 if it finds a problem.

Example:
  rowlock doctor --database-url postgres://rowlock@db/locks --older-than 10m";

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// A hot row slows down badly once its dead versions have piled up for this long.
const OLD_SNAPSHOT: Duration = Duration::from_secs(60);

/// Several times what a busy table needs between two vacuums, and what a typical lock needs.
const SPARE_BYTES: u64 = 256 << 20;
const BYTES_A_LOCK: u64 = 2048;

/// Ten times what a coordinator deletes before it vacuums.
const SPARE_DEAD_ROWS: u64 = 1_000_000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: Flags<false>,
    /// The age from which a lock is old; Seata times a transaction out after a minute
    #[arg(long, value_name = "TIME", value_parser = parse::duration, default_value = "5m")]
    older_than: Duration,
    /// Print the findings as one line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    found: String,
    /// What to do. Only a problem has any.
    advice: Option<&'static str>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let settings = Settings::load(args.flags)?;
    // The coordinator that looks must not forget what the servers are set to keep.
    let config = settings.running_config()?;
    let config = config.closure_retention(366 * DAY).audit_retention(36_600 * DAY);
    // Connecting would create a table where a mistyped name finds none.
    let migration = Migration::plan(config.clone()).await.map_err(|error| settings.blame(error))?;
    ensure!(
        migration.steps().next().is_none(),
        "there is no current rowlock table here; check --schema, --table and --key-mode, \
         or see what `rowlock migrate --dry-run` would change"
    );
    let locks = Locks::connect(config).await?;
    let old = ListTransactions::new(Filter::default().older_than(args.older_than)).limit(20);
    let seen = tokio::try_join!(locks.health(), locks.list_transactions(old));
    locks.shutdown().await;
    let (health, old) = seen?;

    let mut findings = vec![old_locks(&health, &old, args.older_than)];
    findings.extend(database(&health));
    if args.json {
        let old: Vec<_> = old.items.iter().map(as_json).collect();
        output::print(&output::json(&json!({ "findings": findings, "old_transactions": old })))?;
    } else {
        report(&findings, &old.items)?;
    }
    let is_well = findings.iter().all(|finding| finding.advice.is_none());
    Ok(if is_well { ExitCode::SUCCESS } else { exit::REFUSED.into() })
}

fn old_locks(health: &Health, old: &Page<Transaction>, age: Duration) -> Finding {
    let more = if old.next.is_some() { "more than " } else { "" };
    let (held, transactions) =
        (counted(health.locks, "row"), counted(old.items.len() as u64, "transaction"));
    Finding {
        check: "old locks",
        found: format!("{held} held; {more}{transactions} older than {}", span(age)),
        advice: (!old.items.is_empty()).then_some(
            "Ask each owner to finish; `rowlock locks --xid XID` shows its rows. If one is gone \
             for good, finish its undo, then `rowlock force-release --xid XID --reason WHY`.",
        ),
    }
}

fn database(health: &Health) -> [Finding; 6] {
    let finding = |check, found: &str, is_problem: bool, advice| Finding {
        check,
        found: found.to_owned(),
        advice: is_problem.then_some(advice),
    };
    let on_off = |is_on| if is_on { "on" } else { "off" };
    let megabytes = health.table_bytes as f64 / 1e6;
    [
        finding(
            "oldest snapshot",
            &health.oldest_snapshot.map_or("none".to_owned(), span),
            health.oldest_snapshot > Some(OLD_SNAPSHOT),
            "It keeps released rows from being vacuumed, which slows hot rows. Find it in \
             pg_stat_activity by xact_start and end it, and give rowlock a database of its own.",
        ),
        finding(
            "table bloat",
            &format!("{megabytes:.1} MB, with {}", counted(health.dead_rows, "dead row")),
            health.table_bytes > SPARE_BYTES + health.locks * BYTES_A_LOCK
                || health.dead_rows > SPARE_DEAD_ROWS + health.locks,
            "End any old snapshot first. Then run VACUUM FULL on the table at a quiet moment: \
             requests stall while it runs.",
        ),
        finding(
            "vacuum",
            if health.may_vacuum { "allowed" } else { "not allowed to this database user" },
            !health.may_vacuum,
            "Autovacuum alone lets a busy table grow. Make rowlock's user the owner of its tables, \
             or from PostgreSQL 17 on, GRANT MAINTAIN on them.",
        ),
        finding(
            "fsync",
            on_off(health.fsync),
            !health.fsync,
            "A power cut can lose grants, and so give a row to two holders. \
             Run ALTER SYSTEM SET fsync = on, then SELECT pg_reload_conf().",
        ),
        finding(
            "full_page_writes",
            on_off(health.full_page_writes),
            !health.full_page_writes,
            "Unless the storage never tears a page, a power cut can corrupt the table. \
             Run ALTER SYSTEM SET full_page_writes = on, then SELECT pg_reload_conf().",
        ),
        finding(
            "synchronous_commit",
            &health.synchronous_commit,
            health.synchronous_commit == "off",
            "rowlock's own commits stay synchronous, but a crash can lose the locks of any other \
             writer, such as Seata. Set synchronous_commit = on for this database.",
        ),
    ]
}

fn report(findings: &[Finding], old: &[Transaction]) -> Result<()> {
    for Finding { check, found, advice } in findings {
        let verdict = if advice.is_some() { "PROBLEM" } else { "ok" };
        output::print(&format!("{verdict:<9}{check}: {found}"))?;
        if let Some(advice) = advice {
            output::print(&format!("{:9}{advice}", ""))?;
        }
    }
    if old.is_empty() {
        return Ok(());
    }
    let rows = old.iter().map(|transaction| {
        vec![
            transaction.xid.as_str().to_owned(),
            transaction.rows.to_string(),
            transaction.owner.clone().unwrap_or("-".to_owned()),
            transaction.status.to_string(),
            span(transaction.age),
            transaction.lease.map_or("-".to_owned(), span),
        ]
    });
    let table = output::table(&["XID", "ROWS", "OWNER", "STATUS", "AGE", "LEASE"], rows);
    output::print(&format!("\nOld transactions:\n{table}"))
}

fn as_json(transaction: &Transaction) -> serde_json::Value {
    json!({
        "xid": transaction.xid.as_str(),
        "rows": transaction.rows,
        "owner": transaction.owner,
        "status": transaction.status.to_string(),
        "age_ms": transaction.age.as_millis(),
        "lease_ms": transaction.lease.map(|lease| lease.as_millis()),
    })
}
