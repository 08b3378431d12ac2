//! From a connection string to an established connection, by the rules of libpq.

mod address;
mod authentication;
mod link;
mod parameters;
mod password;
#[cfg(feature = "cli")]
mod raw;
mod service;
mod socket;
mod syntax;
mod tls;
mod tls_files;
mod wire;

use std::env;

pub(super) use address::Address;
pub(super) use link::{Canceller, Link};
#[cfg(feature = "cli")]
pub use raw::RawManager;

use crate::model::SetupError;

/// The half of a connection that does the reading and writing. It must be polled.
pub(super) type Socket = tokio_postgres::Connection<wire::Wire, wire::Wire>;

fn invalid(problem: impl Into<String>) -> SetupError {
    SetupError::setting("database_url", problem)
}

/// A variable that is set and not empty.
fn variable(name: &str) -> Result<Option<String>, SetupError> {
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.is_empty())),
        Err(env::VarError::NotPresent) => Ok(None),
        Err(env::VarError::NotUnicode(_)) => Err(invalid(format!("{name} is not UTF-8"))),
    }
}
