//! Users' text, on its way into a row key or a message.

use std::fmt::{self, Write};

/// Joins resource, table and pk into a row key.
pub(crate) const SEPARATOR: &str = "^^^";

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
