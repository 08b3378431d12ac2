//! The delay after SIGTERM, and restarts behind a real balancer.

use std::{
    fs,
    net::TcpListener,
    os::fd::OwnedFd,
    path::Path,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    process::{Child, Command},
};

use crate::{
    api::{Api, acquire, client},
    database::{Database, eventually},
    load::Load,
    server::Server,
};

#[tokio::test]
async fn after_sigterm_readiness_fails_and_serving_goes_on_until_a_second_signal() {
    let mut api = Api::start(&["--stop-delay", "1h"]).await;
    api.hold("ann", "orders:1").await;
    let bob = api.wait_for("bob", "orders:1").await;
    api.server.signal(Signal::SIGTERM);
    eventually(async || api.get("/readyz").await.status == 503).await;
    assert!(api.get("/readyz").await.text.contains("about to stop"));
    assert_eq!(api.metric("rowlock_ready").await, Some(0.0));
    api.get("/healthz").await.ok();

    api.post("/v1/release/transaction", json!({ "xid": "ann" })).await.ok();
    bob.await.unwrap().ok();
    let reply = api.post("/v1/acquire", acquire("cy", "orders:2")).await;
    reply.ok();
    assert_eq!(reply.headers["connection"], "close");

    api.server.signal(Signal::SIGTERM);
    assert!(api.server.exited().await.success(), "{}", api.server.log());
}

#[tokio::test]
async fn ctrl_c_is_not_delayed() {
    let mut api = Api::start(&["--stop-delay", "1h"]).await;
    api.server.signal(Signal::SIGINT);
    assert!(api.server.exited().await.success(), "{}", api.server.log());
}

#[tokio::test]
async fn two_servers_are_restarted_in_turn_behind_haproxy_and_no_request_fails() {
    let database = Database::new().await;
    let start = || Server::start(database.url(), database.schema(), &["--stop-delay", "3s"]);
    let mut servers = [("a", start().await), ("b", start().await)];
    let haproxy = Haproxy::start(servers.each_ref().map(|(_, server)| port(server)));
    let load = Load::start(&haproxy.url, client);

    for (name, server) in &mut servers {
        load.goes_on().await;
        let signalled = Instant::now();
        server.signal(Signal::SIGTERM);
        assert!(server.exited().await.success(), "{}", server.log());
        let served_for: Duration = signalled.elapsed();
        load.goes_on().await;
        assert!(served_for >= Duration::from_secs(3));

        // Its old port may have been taken meanwhile.
        *server = start().await;
        haproxy.ask(&format!("set server locks/{name} addr 127.0.0.1 port {}", port(server))).await;
        eventually(async || haproxy.is_up(name).await).await;
    }
    load.finish_without_a_failure().await;
}

fn port(server: &Server) -> &str {
    server.url().rsplit_once(':').unwrap().1
}

struct Haproxy {
    url: String,
    folder: TempDir,
    _process: Child,
}

impl Haproxy {
    /// It repeats nothing, so that every refused connection reaches a caller.
    fn start([a, b]: [&str; 2]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let config = format!(
            "global
                maxconn 100
                stats socket {}/admin level admin
            listen locks
                bind fd@0
                mode http
                retries 0
                timeout connect 60s
                timeout client 70s
                timeout server 70s
                timeout check 60s
                option abortonclose
                option httpchk GET /readyz
                default-server check inter 200ms fall 2 rise 1
                server a 127.0.0.1:{a}
                server b 127.0.0.1:{b}\n",
            folder.path().display()
        );
        let path = folder.path().join("haproxy.cfg");
        fs::write(&path, config).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        // Debian's is not on an ordinary user's path.
        let debian = Path::new("/usr/sbin/haproxy");
        let mut command = Command::new(if debian.exists() { debian } else { "haproxy".as_ref() });
        command.args(["-db", "-f"]).arg(path).stdin(OwnedFd::from(listener)).kill_on_drop(true);
        Self { url, folder, _process: command.spawn().expect("the tests need HAProxy") }
    }

    async fn is_up(&self, server: &str) -> bool {
        let table: String = self.ask("show stat").await;
        let line = table.lines().find(|line| line.starts_with(&format!("locks,{server},")));
        line.unwrap().contains(",UP,")
    }

    async fn ask(&self, command: &str) -> String {
        let mut socket = UnixStream::connect(self.folder.path().join("admin")).await.unwrap();
        socket.write_all(format!("{command}\n").as_bytes()).await.unwrap();
        let mut answer = String::new();
        socket.read_to_string(&mut answer).await.unwrap();
        answer
    }
}
