//! A real PgBouncer in transaction mode, with fewer backends than the coordinators have connections.

#![allow(dead_code, reason = "each test crate uses its own part of this file")]

use std::{env, fs};

use tempfile::TempDir;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
};

use crate::{
    cluster::{free_port, unprivileged, unprivileged_folder},
    database::eventually,
};

/// Killed on drop.
pub struct PgBouncer {
    pub url: String,
    _process: Child,
    _home: TempDir,
}

impl PgBouncer {
    pub async fn before(database_port: u16) -> Self {
        Self::logging_in_as("postgres", database_port).await
    }

    pub async fn logging_in_as(user: &str, database_port: u16) -> Self {
        let (home, port) = (unprivileged_folder(), free_port());
        // Taking the backends in turn moves every connection to another one all the time.
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={database_port} user={user}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        );
        fs::write(home.path().join("pgbouncer.ini"), settings).unwrap();
        let mut command = Command::from(unprivileged("pgbouncer", home.path()));
        // Debian installs it where an ordinary user's PATH does not look.
        command.env("PATH", format!("{}:/usr/sbin", env::var("PATH").unwrap()));
        let process = command.args(["--quiet", "pgbouncer.ini"]).kill_on_drop(true).spawn();
        let process = process.expect("these tests need pgbouncer: install it with apt or Homebrew");
        eventually(async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
        let url = format!("postgres://{user}@127.0.0.1:{port}/postgres");
        Self { url, _process: process, _home: home }
    }
}
