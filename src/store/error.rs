//! Failures to start, and the wording of the database's errors.

use std::{error::Error as _, fmt::Display};

use tokio_postgres::error::{Severity, SqlState};

use crate::model::{Failure, FailureKind, Shown, mask};

/// What rowlock's functions raise on a connection whose session is no longer valid.
const SESSION_ENDED: &str = "RL001";

/// What `apply` raises when a batch would touch more rows than it may.
const TOO_MANY_ROWS: &str = "RL002";

/// Why a coordinator could not start, or a migration could not run. No message holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// A setting has a value that cannot be used.
    #[error("invalid {setting}: {problem}")]
    #[non_exhaustive]
    Setting {
        /// The setting, by the name of its method on [`Config`](crate::Config).
        setting: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// No host accepted a connection for writing.
    #[error("cannot connect to {cause}")]
    #[non_exhaustive]
    Connect {
        /// Each host, and what it said.
        cause: String,
    },
    /// The table exists, but rowlock did not create it and has not adopted it.
    #[error(
        "{table} exists but is not rowlock's, so nothing was changed; \
         to share it with Seata, run `rowlock migrate --database-url URL` once"
    )]
    #[non_exhaustive]
    NotAdopted {
        /// The table, with its schema.
        table: String,
    },
    /// A newer release wrote the database.
    #[error(
        "the database has format version {found}, from a newer release, and this one knows \
         {known}; nothing was changed, upgrade rowlock"
    )]
    #[non_exhaustive]
    NewerFormat {
        /// The database's version.
        found: i32,
        /// The newest that this release can use.
        known: i32,
    },
    /// The database is from another release, and this database user could not upgrade it.
    #[error(
        "the database needs an upgrade for this release, which failed: {cause}; nothing was \
         changed; as the table's owner, run `rowlock migrate --database-url URL` once"
    )]
    #[non_exhaustive]
    NotUpgraded {
        /// What the database said.
        cause: String,
    },
    /// The database, or the operating system, refused a step.
    #[error("cannot set up the lock table: {cause}")]
    #[non_exhaustive]
    Failed {
        /// What it said.
        cause: String,
    },
}

impl SetupError {
    pub(crate) fn setting(setting: &'static str, problem: impl Into<String>) -> Self {
        Self::Setting { setting, problem: problem.into() }
    }

    pub(crate) fn failed(cause: impl Display) -> Self {
        Self::Failed { cause: cause.to_string() }
    }

    pub(super) fn database(error: tokio_postgres::Error) -> Self {
        Self::failed(describe(&error))
    }
}

/// The cause of an error that displays as just "db error". The server's detail is left out, since
/// it can quote a row.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    let text = match (error.as_db_error(), error.source()) {
        (Some(db), _) => format!("{} (SQLSTATE {})", db.message(), db.code().code()),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    };
    Shown(&mask(&text)).to_string()
}

/// What an error says about the statement that met it.
pub(super) fn classify(error: tokio_postgres::Error) -> Failure {
    let cause = describe(&error);
    // Only an ERROR from PostgreSQL itself proves a rollback. A pooler reports a lost server in class 08.
    let rolled_back = error.as_db_error().filter(|db| {
        db.parsed_severity() == Some(Severity::Error) && !db.code().code().starts_with("08")
    });
    let Some(code) = rolled_back.map(|db| db.code().clone()) else {
        return FailureKind::Lost.because(cause);
    };
    match code {
        SqlState::LOCK_NOT_AVAILABLE => FailureKind::Stalled.because(format!(
            "another session's open transaction has locked a row or the table: {cause}"
        )),
        SqlState::QUERY_CANCELED => FailureKind::Stalled.because(format!(
            "the database's statement_timeout or an operator stopped the statement: {cause}"
        )),
        // Out of memory is also how the shared table of locks says that it is full.
        SqlState::T_R_DEADLOCK_DETECTED | SqlState::OUT_OF_MEMORY => {
            FailureKind::Stalled.because(cause)
        }
        SqlState::UNTRANSLATABLE_CHARACTER => FailureKind::Unstorable.because(cause),
        SqlState::DISK_FULL => FailureKind::DiskFull.because(cause),
        SqlState::READ_ONLY_SQL_TRANSACTION => FailureKind::Interrupted.because(cause),
        _ if code.code() == SESSION_ENDED => FailureKind::Interrupted.because(cause),
        _ if code.code() == TOO_MANY_ROWS => FailureKind::TooManyRows.because(cause),
        _ => FailureKind::Rejected.because(cause),
    }
}
