//! Exit codes. Beside these, 1 is any other failure, and 2 is clap's code for a wrong command line.

use std::process::ExitCode;

/// As a shell reports a death by `signal`.
pub fn by_signal(signal: i32) -> ExitCode {
    u8::try_from(128 + signal).map_or(ExitCode::FAILURE, ExitCode::from)
}
