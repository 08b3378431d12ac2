//! The load test and the examples, run as programs and judged by what they print.

#[path = "../support/cluster.rs"]
mod cluster;
#[path = "../support/database.rs"]
mod database;

mod bench;
mod examples;

use std::process::Output;

use tokio::{process::Command, sync::Mutex, time::timeout};

use crate::cluster::Cluster;

/// Each of these programs takes all the cores and many of the connections that it can get.
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

async fn output(command: &mut Command) -> Output {
    let _turn = ONE_AT_A_TIME.lock().await;
    let output = timeout(2 * database::PATIENCE, command.kill_on_drop(true).output()).await;
    output.expect("the program ends").expect("the program starts")
}

/// What a program that must succeed has printed.
async fn stdout(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = output(command).await;
    let (stdout, stderr) = (String::from_utf8(stdout).unwrap(), String::from_utf8_lossy(&stderr));
    assert!(status.success(), "{status}\n{stdout}\n{stderr}");
    stdout
}

/// The schemas and databases that programs have made in `cluster`.
async fn leftovers(cluster: &Cluster) -> Vec<String> {
    let made = "SELECT nspname::text FROM pg_namespace WHERE nspname LIKE 'rowlock%'
                UNION ALL SELECT datname::text FROM pg_database WHERE datname LIKE 'rowlock%'";
    cluster.client().await.query_scalar(made, &[]).await.unwrap()
}
