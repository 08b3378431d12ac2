//! The checks on users' text that make ids valid by construction.

use std::str::FromStr;

use super::{Error, Resource, Status, Xid, text::SEPARATOR};

impl FromStr for Xid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        required("xid", text)?;
        Ok(Self::stored(text))
    }
}

impl FromStr for Resource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        required("resource_id", text)?;
        if text.contains(SEPARATOR) {
            let problem = "it contains ^^^, which separates the parts of a row key";
            return Err(Error::invalid("resource_id", problem));
        }
        Ok(Self::stored(text))
    }
}

impl FromStr for Status {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().to_ascii_lowercase().as_str() {
            "locked" => Ok(Self::Locked),
            "rollbacking" => Ok(Self::Rollbacking),
            _ => Err(Error::invalid("status", "it must be locked or rollbacking")),
        }
    }
}

/// PostgreSQL cannot store a NUL, and one would fail the whole batch that carried it.
pub(super) fn without_nul(field: &'static str, text: &str) -> Result<(), Error> {
    if text.contains('\0') {
        return Err(Error::invalid(field, "it contains a NUL character"));
    }
    Ok(())
}

pub(super) fn required(field: &'static str, text: &str) -> Result<(), Error> {
    if text.is_empty() {
        return Err(Error::invalid(field, "it is empty"));
    }
    without_nul(field, text)
}
