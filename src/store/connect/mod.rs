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

pub(super) use address::Address;
pub(super) use link::{Canceller, Link};
#[cfg(feature = "cli")]
pub use raw::RawManager;

use super::SetupError;

/// The half of a connection that does the reading and writing. It must be polled.
pub(super) type Socket = tokio_postgres::Connection<wire::Wire, wire::Wire>;

fn invalid(problem: impl Into<String>) -> SetupError {
    SetupError::setting("database_url", problem)
}
