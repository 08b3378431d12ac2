//! The commands that take, test and end locks.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Client, Reply, Rows, listings, millis};
use crate::cli::{output, settings::parse};

#[derive(clap::Args)]
pub struct Acquire {
    /// The global transaction
    #[arg(long)]
    xid: String,
    /// The local transaction within it
    #[arg(
        long,
        alias = "branch-id",
        value_name = "ID",
        default_value_t = 1,
        allow_negative_numbers = true
    )]
    branch: i64,
    #[command(flatten)]
    rows: Rows,
    /// Wait this long for held rows, such as 5s [default: not at all]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    wait: Option<Duration>,
    /// Release the whole transaction unless it is renewed within this time [default: never]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    lease: Option<Duration>,
    /// Who is asking, for whoever is refused because of it
    #[arg(long, value_name = "LABEL")]
    owner: Option<String>,
    /// Seata's number for the transaction [default: the number that ends the xid]
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    transaction_id: Option<i64>,
    /// With false, a holder that is rolling back is answered fail_fast [default: true]
    #[arg(long, value_name = "BOOL")]
    auto_commit: Option<bool>,
    /// Seata's applicationData
    #[arg(long, value_name = "JSON")]
    application_data: Option<String>,
}

pub(super) async fn acquire(client: &Client, args: Acquire) -> Result<Reply> {
    let fields = json!({
        "xid": args.xid,
        "branch_id": args.branch,
        "wait_ms": args.wait.map(millis),
        "lease_ms": args.lease.map(millis),
        "owner": args.owner,
        "transaction_id": args.transaction_id,
        "auto_commit": args.auto_commit,
        "application_data": args.application_data,
    });
    let body = client.post("v1/acquire", args.rows.add_to(fields)).await?;
    let text = match body["fence"].as_str() {
        Some(fence) => format!("granted, with fence {}", output::shown(fence)),
        None => "granted, but the lock key names no rows".to_owned(),
    };
    Ok(Reply { body, text })
}

#[derive(clap::Args)]
pub struct Check {
    /// Leave out the rows that this transaction holds
    #[arg(long)]
    xid: Option<String>,
    #[command(flatten)]
    rows: Rows,
    /// Wait this long for the rows to come free, such as 5s [default: not at all]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    wait: Option<Duration>,
}

pub(super) async fn check(client: &Client, args: Check) -> Result<Reply> {
    let fields = json!({ "xid": args.xid, "wait_ms": args.wait.map(millis) });
    let body = client.post("v1/check", args.rows.add_to(fields)).await?;
    let text = match body["lockable"].as_bool() {
        Some(true) => "lockable".to_owned(),
        _ => format!("not lockable\n{}", listings::locks_table(&body["holders"])),
    };
    Ok(Reply { body, text })
}

#[derive(clap::Args)]
#[command(mut_arg("resource", |resource| resource.required(false)))]
pub struct Release {
    /// The global transaction
    #[arg(long)]
    xid: String,
    /// Also close it, so that an acquire that arrives late is refused
    #[arg(long, conflicts_with_all = ["branch", "resource", "rows"])]
    close: bool,
    /// Only this branch; a row stays held while another branch has it
    #[arg(long, alias = "branch-id", value_name = "ID", allow_negative_numbers = true)]
    #[arg(conflicts_with_all = ["resource", "rows"])]
    branch: Option<i64>,
    #[command(flatten)]
    rows: Rows,
}

pub(super) async fn release(client: &Client, args: Release) -> Result<Reply> {
    let (route, fields) = if let Some(branch) = args.branch {
        ("v1/release/branch", json!({ "xid": args.xid, "branch_id": branch }))
    } else if args.rows.resource.is_some() {
        ("v1/release/rows", args.rows.add_to(json!({ "xid": args.xid })))
    } else {
        ("v1/release/transaction", json!({ "xid": args.xid, "close": args.close }))
    };
    Ok(released(client.post(route, fields).await?))
}

pub(super) fn released(body: Value) -> Reply {
    let rows = output::counted(body["released"].as_u64().unwrap_or_default(), "row");
    Reply { body, text: format!("released {rows}") }
}

#[derive(clap::Args)]
pub struct Rollbacking {
    /// The global transaction
    #[arg(long)]
    xid: String,
}

pub(super) async fn rollbacking(client: &Client, args: Rollbacking) -> Result<Reply> {
    let body = client.post("v1/rollbacking", json!({ "xid": args.xid })).await?;
    Ok(Reply { body, text: "marked rollbacking".to_owned() })
}

#[derive(clap::Args)]
pub struct Renew {
    /// The global transaction
    #[arg(long)]
    xid: String,
    /// Make the lease last at least this long from now, such as 30s
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    lease: Duration,
}

pub(super) async fn renew(client: &Client, args: Renew) -> Result<Reply> {
    let fields = json!({ "xid": args.xid, "lease_ms": millis(args.lease) });
    let body = client.post("v1/renew", fields).await?;
    let text = format!("renewed, with {} left", listings::cell(&body, "remaining_ms"));
    Ok(Reply { body, text })
}
