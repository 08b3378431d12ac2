//! The same strings and variables go to `psql` and to rowlock, and must come to the same end.
//!
//! A case is a line of `VARIABLES | STRING | OUTCOME`. The outcome is the user, database and
//! encryption in the server's log, or `no:` and words from rowlock's refusal.

mod bed;
mod certificates;
mod encryption;
mod sources;
