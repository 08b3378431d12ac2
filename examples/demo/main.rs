//! Moves money between two databases, once without global locks and once with them.
//!
//! Run it with `make demo`. Then read `at.rs`, which is how a service uses rowlock, and
//! `payments.rs`, which is the business on top of it.

mod at;
mod databases;
mod payments;
mod refusals;

use std::env;

use anyhow::{Context, Result, anyhow, ensure};
use rowlock::{Config, Locks};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    databases::Sandbox,
    payments::{PAYMENTS_A_SESSION, SESSIONS, SHOPS},
};

#[tokio::main]
async fn main() -> Result<()> {
    let url = env::var("ROWLOCK_DATABASE_URL")
        .context("set ROWLOCK_DATABASE_URL, or let `make demo` start a PostgreSQL")?;
    let sandbox = Sandbox::connect(url.trim()).await?;
    let mut ctrl_c = signal(SignalKind::interrupt())?;

    let locks = Locks::connect(Config::new(url).schema(&sandbox.name)).await?;
    let outcome = tokio::select! {
        outcome = demo(&sandbox, &locks) => outcome,
        _ = ctrl_c.recv() => Err(anyhow!("interrupted")),
    };
    locks.shutdown().await;
    outcome.and(sandbox.remove().await)
}

async fn demo(sandbox: &Sandbox, locks: &Locks) -> Result<()> {
    let banks = sandbox.create_banks().await?;
    println!(
        "{SESSIONS} sessions each make {PAYMENTS_A_SESSION} payments from a wallet in one database \
         to {SHOPS} shops in another.\n\
         One payment in five is declined after the money has moved, and is rolled back."
    );

    println!("\nWithout global locks:");
    println!("{}", payments::run(&banks, None).await?);

    println!("\nWith global locks:");
    let books = payments::run(&banks, Some(locks)).await?;
    println!("{books}");
    ensure!(books.balance(), "the books must balance under global locks");

    refusals::conflict(&banks, locks).await?;
    refusals::fail_fast(&banks, locks).await?;
    refusals::deadlock(&banks, locks).await
}
