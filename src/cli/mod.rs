//! The command line.

mod child;
mod exit;
mod postgres;
mod signals;
mod with_postgres;

use std::process::ExitCode;

use clap::Parser;

/// A global row-lock coordinator on PostgreSQL
#[derive(Parser)]
#[command(name = "rowlock", version)]
enum Command {
    /// Run a command with ROWLOCK_DATABASE_URL set, to a private PostgreSQL unless it is set already
    #[command(hide = true)]
    WithPostgres(with_postgres::Args),
}

pub fn main() -> ExitCode {
    let outcome = actix_rt::System::new().block_on(match Command::parse() {
        Command::WithPostgres(args) => with_postgres::run(args),
    });
    outcome.unwrap_or_else(|error| {
        eprintln!("rowlock: {error:#}");
        ExitCode::FAILURE
    })
}
