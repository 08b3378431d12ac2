//! Rules for users' text, on its way in and on its way into a message.

use std::fmt::{self, Write};

use super::Error;

/// Joins resource, table and pk into a row key.
pub(super) const SEPARATOR: &str = "^^^";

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

/// Users' text as a message shows it: cut short, and with control characters escaped.
pub(crate) struct Shown<'a>(pub &'a str);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut chars = self.0.chars();
        for c in chars.by_ref().take(256) {
            if c.is_control() {
                write!(f, "{}", c.escape_default())?;
            } else {
                f.write_char(c)?;
            }
        }
        chars.next().map_or(Ok(()), |_| f.write_char('…'))
    }
}
