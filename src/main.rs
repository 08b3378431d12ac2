//! The `rowlock` command. It uses only the library's public API and its wire forms.

mod cli;
#[cfg(feature = "server")]
mod server;

fn main() -> std::process::ExitCode {
    cli::main()
}
