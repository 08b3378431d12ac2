//! The `rowlock` command. It uses only the library's public API and its wire forms.

mod cli;
#[cfg(feature = "server")]
mod server;

/// With the system's allocator, a fifth of a busy server's time goes into allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
