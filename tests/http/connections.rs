//! Clients that leave or dawdle, and a server that stops.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    api::{Api, until_closed},
    database::eventually,
};

#[tokio::test]
async fn a_waiter_whose_client_has_gone_is_never_granted() {
    let api = Api::start(&[]).await;
    api.hold("ann", "orders:1").await;
    let bob = api.wait_for("bob", "orders:1").await;
    let cy = api.wait_for("cy", "orders:1").await;
    bob.abort();
    let series = r#"rowlock_requests_total{operation="acquire",answer="disconnected"}"#;
    eventually(async || api.metric(series).await == Some(1.0)).await;
    eventually(async || api.column("/v1/waits", "waits", "xid").await == ["cy"]).await;

    api.post("/v1/release/transaction", json!({ "xid": "ann" })).await.ok();
    cy.await.unwrap().ok();
    assert_eq!(api.column("/v1/locks", "locks", "xid").await, ["cy"]);
}

#[tokio::test]
async fn a_stop_answers_the_waiters_and_keeps_the_locks() {
    let mut api = Api::start(&[]).await;
    api.hold("ann", "orders:1").await;
    let bob = api.wait_for("bob", "orders:1").await;
    api.server.signal(Signal::SIGTERM);
    let reply = bob.await.unwrap();
    reply.refused(503, "unavailable");
    assert_eq!(reply.headers["retry-after"], "1");
    assert!(api.server.exited().await.success(), "{}", api.server.log());

    let restarted = Api::on(api.database, &[]).await;
    assert_eq!(restarted.column("/v1/locks", "locks", "xid").await, ["ann"]);
}

#[tokio::test]
async fn slow_and_idle_connections_are_closed_and_a_waiter_is_not() {
    let api = Api::start(&[]).await;
    api.hold("ann", "orders:1").await;
    let bob = api.wait_for("bob", "orders:1").await;
    let post = "POST /v1/acquire HTTP/1.1\r\nHost: localhost\r\n";
    let requests = [
        (String::new(), "HTTP/1.1 408"),
        (post.to_owned(), "HTTP/1.1 408"),
        (format!("{post}Content-Length: 50\r\n\r\n{{"), r#""error":"too_slow""#),
        ("GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n".to_owned(), "HTTP/1.1 200"),
    ];
    let closings = requests.iter().map(async |(request, expected)| {
        let answer = until_closed(api.raw(request).await).await;
        assert!(answer.contains(expected), "{request:?} got {answer:?}");
    });
    futures_util::future::join_all(closings).await;

    api.post("/v1/release/transaction", json!({ "xid": "ann" })).await.ok();
    bob.await.unwrap().ok();
}
