//! `rowlock run`.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    database::eventually,
    scripted::{Reply, Scripted},
    server::Server,
    shell::{Running, Service, finish, rowlock},
};

const ANN_TAKES: &str = "acquire --xid ann --resource jobs --lock-key report:daily";

fn run(service: &Service, flags: &str, script: &str) -> Running {
    let line = format!("run --resource jobs --lock-key report:daily {flags} -- sh -c");
    Running::start(service.command(&line).arg(script))
}

#[tokio::test]
async fn the_command_holds_the_rows_gets_the_fence_and_gives_its_exit_code() {
    let service = Service::start(&[]).await;
    let earlier = service.run(&format!("{ANN_TAKES} --json")).await.json();
    service.run("release --xid ann").await.exits(0);

    let mut job =
        run(&service, "", "echo $ROWLOCK_FENCE; echo $ROWLOCK_XID; read code; exit $code");
    let fence: i64 = job.line().await.parse().unwrap();
    assert!(fence > earlier["fence"].as_str().unwrap().parse().unwrap());
    service.run(ANN_TAKES).await.exits(3).complains(&job.line().await);
    assert_eq!(job.answer("42\n").await.exits(42).err, "");
    service.run(ANN_TAKES).await.exits(0);
}

#[tokio::test]
async fn it_waits_for_the_rows_whatever_the_servers_longest_wait() {
    let service = Service::start(&["--max-wait", "300ms"]).await;
    service.run(ANN_TAKES).await.exits(0);
    for wait in ["--wait 0", "--wait 700ms"] {
        run(&service, wait, "echo ran").outcome().await.exits(3).complains("ann").hides("ran\n");
    }
    let job = run(&service, "", "echo ran");
    eventually(async || !service.list("waits").await.is_empty()).await;
    service.run("release --xid ann").await.exits(0);
    job.outcome().await.exits(0).prints("ran");
}

#[tokio::test]
async fn it_stays_in_the_queue_while_the_holder_rolls_back() {
    let service = Service::start(&[]).await;
    service.run(ANN_TAKES).await.exits(0);
    service.run("rollbacking --xid ann").await.exits(0);
    let job = run(&service, "", "echo ran");
    let waited_ms = async || service.list("waits").await.first()?["waited_ms"].as_u64();
    eventually(async || waited_ms().await > Some(500)).await;
    service.run("release --xid ann").await.exits(0);
    job.outcome().await.exits(0).prints("ran");
}

#[tokio::test]
async fn it_still_waits_at_a_server_that_cannot_wait_through_a_rollback() {
    let released = Scripted::start(|path, body| match path {
        "/v1/acquire" if body["wait_through_rollback"] == true => {
            let refusal =
                json!({ "error": "invalid", "field": "wait_through_rollback", "message": "" });
            Reply::Says(400, refusal.to_string())
        }
        "/v1/acquire" if body["wait_ms"].is_null() => Reply::refuses(409, "conflict"),
        "/v1/acquire" => Reply::grants(),
        _ => Reply::ok(json!({ "released": 1, "remaining_ms": 30_000 })),
    })
    .await;
    let line = format!("run --server {} --resource jobs --row a:1 -- echo ran", released.url);
    finish(&mut rowlock(&line)).await.exits(0).prints("ran");
    assert_eq!(released.bodies()[1]["wait_through_rollback"], true);
}

#[tokio::test]
async fn a_signal_ends_the_waiting_or_else_reaches_the_command() {
    let service = Service::start(&[]).await;
    let mut holder = run(&service, "", "trap 'exit 9' TERM; echo started; read never");
    holder.line().await;
    let waiter = run(&service, "", "echo ran");
    eventually(async || !service.list("waits").await.is_empty()).await;

    waiter.signal(Signal::SIGINT);
    waiter.outcome().await.exits(130).hides("ran");
    holder.signal(Signal::SIGTERM);
    holder.outcome().await.exits(9);
    assert!(service.list("locks").await.is_empty());
}

#[tokio::test]
async fn the_lease_is_renewed_and_its_loss_stops_all_that_the_command_started() {
    let service = Service::start(&[]).await;
    let mut job = run(&service, "--lease 4s", "trap '' TERM; sleep 600 & echo $ROWLOCK_XID; wait");
    let xid = job.line().await;
    eventually(async || service.list("transactions").await[0]["age_ms"].as_u64() > Some(4500))
        .await;

    service.run(&format!("force-release --xid {xid} --reason test --yes")).await.exits(0);
    // `sleep` shares the output, so this returns only if it has been killed too.
    job.outcome().await.exits(6).complains("an operator released its locks");
}

#[tokio::test]
async fn the_command_is_stopped_when_the_server_falls_silent() {
    let service = Service::start(&[]).await;
    let mut job =
        run(&service, "--lease 3s", "trap 'echo stopped; exit' TERM; echo started; read never");
    job.line().await;
    service.server.signal(Signal::SIGSTOP);
    assert_eq!(job.line().await, "stopped");
    service.server.signal(Signal::SIGCONT);
    job.outcome().await.exits(6).complains("could not be renewed in time");
}

#[tokio::test]
async fn the_command_outlives_a_server_that_dies_or_falls_silent() {
    let service = Service::start(&[]).await;
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let first = Server::start(service.database.url(), service.database.schema(), &[]).await;
        let flags = format!("--lease 5s --server {},{}", first.url(), service.server.url());
        let mut job = run(&service, &flags, "echo started; read code; exit $code");
        job.line().await;
        first.signal(signal);
        let age_ms = async || service.list("transactions").await[0]["age_ms"].as_u64();
        eventually(async || age_ms().await > Some(5500)).await;
        assert_eq!(job.answer("42\n").await.exits(42).err, "");
        assert!(service.list("locks").await.is_empty());
    }
}

#[tokio::test]
async fn a_mistake_runs_nothing_and_leaves_no_lock() {
    let service = Service::start(&[]).await;
    let no_rows = service.run("run --resource jobs --lock-key report: -- echo ran").await;
    no_rows.exits(2).complains("names no rows").hides("ran");
    let no_program = service.run("run --resource jobs --lock-key report:1 -- ./missing").await;
    no_program.exits(1).complains("cannot run ./missing");
    assert!(service.list("locks").await.is_empty());
}

#[tokio::test]
async fn the_command_outlives_a_partition_that_has_none_of_its_rows() {
    let service = Service::start(&["--partitions", "4"]).await;
    // `shop` is in partition 3.
    let sessions = format!("{}_lock_table_2.lock_table_sessions", service.database.schema());
    let take_down = format!("ALTER TABLE {sessions} RENAME TO away");
    service.database.client().await.batch_execute(&take_down).await.unwrap();

    let outcome = service.run("run --resource shop --row stock:1 --lease 3s -- sleep 3").await;

    assert_eq!(outcome.exits(0).err, "");
    assert!(service.list("locks").await.is_empty());
}
