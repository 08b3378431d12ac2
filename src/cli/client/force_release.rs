//! `rowlock force-release`: shows what an order will free, asks, and gives it.

use std::io;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{Client, Reply, listings, requests};
use crate::cli::output;

/// As many as leave the question on the screen.
const SHOWN_ROWS: u64 = 15;

#[derive(clap::Args)]
pub struct Args {
    /// The global transaction
    #[arg(long)]
    xid: String,
    /// Why, for whoever reads the audit trail
    #[arg(long, value_name = "TEXT")]
    reason: String,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub(super) async fn force_release(client: &Client, args: Args) -> Result<Reply> {
    preview(client, &args.xid).await?;
    if !args.yes {
        output::aside("Release and close this transaction? [y/N] ");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).context("cannot read the answer")?;
        if answer.is_empty() {
            output::aside("\n");
        }
        let agreed = matches!(&*answer.trim().to_ascii_lowercase(), "y" | "yes");
        ensure!(agreed, "nothing was released; --yes skips the question");
    }
    let order = json!({ "xid": args.xid, "reason": args.reason });
    Ok(requests::released(client.post("v1/admin/force-release", order).await?))
}

async fn preview(client: &Client, xid: &str) -> Result<()> {
    let found = client.get("v1/transactions", json!({ "xid": xid })).await?;
    let (transaction, shown) = (&found["transactions"][0], output::shown(xid));
    let Some(rows) = transaction["rows"].as_u64() else {
        output::aside(&format!("{shown} holds no rows, so this only closes it.\n"));
        return Ok(());
    };
    let page = client.get("v1/locks", json!({ "xid": xid, "limit": SHOWN_ROWS })).await?;
    let (count, table) = (output::counted(rows, "row"), listings::locks_table(&page["locks"]));
    output::aside(&format!("This frees {count} of {shown}:\n{table}\n"));
    if rows > SHOWN_ROWS {
        output::aside(&format!("and {} more\n", rows - SHOWN_ROWS));
    }
    output::aside(if transaction["status"] == "rollbacking" {
        "WARNING: it is rolling back. Once these rows are free, its undo can overwrite newer data.\n"
    } else {
        "If it rolls back after this, its undo can overwrite newer data.\n"
    });
    Ok(())
}
