//! Failures to start.

use std::fmt::Display;

/// Why a coordinator could not start, or a migration could not run. No message holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// A setting has a value that cannot be used.
    #[error("invalid {setting}: {problem}")]
    #[non_exhaustive]
    Setting {
        /// The setting, by the name of its method on [`Config`](crate::Config) or `Remote`.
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
}
