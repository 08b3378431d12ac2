//! The `rowlock` command. It uses only the library's public API.

mod cli;
#[cfg(feature = "server")]
mod server;

fn main() -> std::process::ExitCode {
    cli::main()
}
