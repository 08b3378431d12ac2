//! Runs every workload of `rowlock bench` beside its rivals.
//!
//! `cargo bench --bench workloads -- hot skewed` runs only those. The database is the one in
//! `ROWLOCK_DATABASE_URL`, or else a private PostgreSQL.

use std::{env, process::Command};

use anyhow::{Result, ensure};

const WORKLOADS: [&str; 8] =
    ["spread", "alone", "resources", "large", "http", "hot", "skewed", "crossed"];

fn main() -> Result<()> {
    let (flags, filters): (Vec<_>, Vec<_>) =
        env::args().skip(1).partition(|argument| argument.starts_with('-'));
    // `cargo test --all-targets` also runs this program, unoptimised and without the flag.
    if !flags.iter().any(|flag| flag == "--bench") {
        return Ok(());
    }
    for workload in WORKLOADS {
        if filters.is_empty() || filters.iter().any(|filter| workload.contains(filter)) {
            let status = Command::new(env!("CARGO_BIN_EXE_rowlock"))
                .args(["bench", "--workload", workload, "--seconds", "10", "--compare"])
                .status()?;
            ensure!(status.success(), "{workload} ended with {status}");
            println!();
        }
    }
    Ok(())
}
