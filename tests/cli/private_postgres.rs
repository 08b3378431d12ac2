//! The PostgreSQL that rowlock runs when it is given none.

use std::{fs, path::Path};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    database::{connect, eventually},
    server::Server,
    shell::{Running, finish, rowlock},
};

/// Under a parent that PostgreSQL's own account can enter, in case the tests run as root.
fn directory() -> TempDir {
    TempDir::with_prefix_in("rowlock test ", "/tmp").unwrap()
}

fn serve(directory: &TempDir) -> Command {
    let mut command = rowlock("serve --listen 127.0.0.1:0 --data-dir");
    command.arg(directory.path());
    command
}

async fn show(url: &str, setting: &str) -> String {
    let client = connect(url).await.unwrap();
    client.query_one(&format!("SHOW {setting}"), &[]).await.unwrap().get(0)
}

#[tokio::test]
async fn a_temporary_one_is_durable_private_and_gone_after_ctrl_c() {
    let mut command = rowlock("with-postgres -- sh -c");
    let mut running = Running::start(command.arg("echo $ROWLOCK_DATABASE_URL; read never"));
    let url = running.line().await;
    assert_eq!(show(&url, "fsync").await, "on");
    assert_eq!(show(&url, "listen_addresses").await, "127.0.0.1");
    assert!(connect(&url.replace('@', "wrong@")).await.is_err());
    let files = show(&url, "data_directory").await;

    running.signal(Signal::SIGINT);
    running.outcome().await.exits(130);
    assert!(connect(&url).await.is_err());
    assert!(!Path::new(&files).parent().unwrap().exists());
}

#[tokio::test]
async fn a_database_that_is_given_is_used() {
    let mut command = rowlock("with-postgres -- sh -c");
    command.arg("echo $ROWLOCK_DATABASE_URL; exit 7").env("ROWLOCK_DATABASE_URL", "dbname=mine");
    finish(&mut command).await.exits(7).prints("dbname=mine");
}

#[tokio::test]
async fn missing_programs_are_named() {
    let empty = directory();
    let outcome =
        finish(rowlock("with-postgres -- true").env("ROWLOCK_PG_BIN", empty.path())).await;
    outcome.exits(1).complains("ROWLOCK_PG_BIN: there is no initdb");
}

#[tokio::test]
async fn a_kept_one_has_its_locks_after_a_stop_and_after_a_kill() {
    let directory = directory();
    let pid_file = directory.path().join("cluster/postmaster.pid");
    // What a first start leaves if it is killed.
    fs::create_dir_all(directory.path().join("cluster.new/base")).unwrap();

    for (held, signal) in
        [Signal::SIGTERM, Signal::SIGKILL, Signal::SIGKILL].into_iter().enumerate()
    {
        let mut server = Server::spawn(serve(&directory)).await.unwrap();
        assert!(server.log().contains(directory.path().to_str().unwrap()), "{}", server.log());
        let call =
            async |line: &str| finish(rowlock(line).env("ROWLOCK_SERVER", server.url())).await;
        assert_eq!(call("locks --json").await.json()["locks"].as_array().unwrap().len(), held);
        call(&format!("acquire --xid ann --resource shop --lock-key orders:{held}")).await.exits(0);

        server.signal(signal);
        if server.exited().await.success() {
            assert!(!pid_file.exists(), "PostgreSQL stops before rowlock does");
        }
    }
    eventually(async || !pid_file.exists()).await;
}

#[tokio::test]
async fn a_kept_one_recovers_when_postgres_was_killed_too() {
    let directory = directory();
    let mut server = Server::spawn(serve(&directory)).await.unwrap();
    let acquire = "acquire --xid ann --resource shop --lock-key orders:1";
    finish(rowlock(acquire).env("ROWLOCK_SERVER", server.url())).await.exits(0);
    let status = fs::read_to_string(directory.path().join("cluster/postmaster.pid")).unwrap();
    kill(Pid::from_raw(status.lines().next().unwrap().parse().unwrap()), Signal::SIGKILL).unwrap();
    server.signal(Signal::SIGKILL);
    server.exited().await;

    let mut server = Server::spawn(serve(&directory)).await.unwrap();
    finish(rowlock("locks").env("ROWLOCK_SERVER", server.url())).await.exits(0).prints("ann");
    server.signal(Signal::SIGTERM);
    assert!(server.exited().await.success());
}

#[tokio::test]
async fn a_kept_one_has_one_server_at_a_time_and_the_doctor_finds_it() {
    let directory = directory();
    let mut server = Server::spawn(serve(&directory)).await.unwrap();
    finish(&mut serve(&directory)).await.exits(1).complains("another rowlock is using");
    finish(rowlock("doctor --data-dir").arg(directory.path())).await.exits(0).prints("fsync: on");
    server.signal(Signal::SIGTERM);
    assert!(server.exited().await.success());
}
