//! The example client, against a real server and against one that gives scripted refusals.

use std::process::Output;

use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
    process::Command,
};

use crate::api::{Api, LOCK};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/clients");

/// Compiled once, into this folder.
struct Client(TempDir);

impl Client {
    async fn java() -> Self {
        let classes = tempfile::tempdir().unwrap();
        let mut javac = Command::new("javac");
        javac.arg("-d").arg(classes.path()).arg(format!("{EXAMPLES}/Rm.java"));
        assert!(javac.status().await.expect("the tests need a JDK, 17 or later").success());
        Self(classes)
    }

    async fn run(&self, url: &str, xid: &str, token: &str) -> Output {
        let mut command = Command::new("java");
        command.args(["-XX:TieredStopAtLevel=1", "-cp"]).arg(self.0.path()).arg("Rm");
        command.args([url, xid, "orders:1"]).env("ROWLOCK_TOKEN", token).kill_on_drop(true);
        command.output().await.expect("the tests need java")
    }
}

#[tokio::test]
async fn the_java_client_handles_every_answer() {
    let client = Client::java().await;
    with_a_real_server(&client).await;
    with_scripted_answers(&client).await;
}

async fn with_a_real_server(client: &Client) {
    let api = Api::with_tokens().await;
    let refused = async |xid, token, error: &str| {
        let output = client.run(api.server.url(), xid, token).await;
        let (said, did) = (text(&output.stderr), text(&output.stdout));
        assert!(said.contains(&format!("{error}: ")), "{said}");
        assert!(
            did.starts_with("change the rows\nroll back locally\n") && !output.status.success()
        );
    };
    let awkward = "ann \"\\\t";
    let output = client.run(api.server.url(), awkward, LOCK).await;
    assert!(output.status.success() && text(&output.stdout).contains("commit"), "{output:?}");
    refused(awkward, LOCK, "closed").await;
    refused("bob", "no-such-token", "unauthorized").await;

    api.hold("holder", "orders:1").await;
    refused("cy", LOCK, "conflict").await;
    api.post("/v1/rollbacking", json!({ "xid": "holder" })).await.ok();
    refused("di", LOCK, "fail_fast").await;
    assert_eq!(api.column("/v1/locks", "locks", "xid").await, ["holder"]);
}

/// Each script has the routes that the client must call, in order, with the answer to each.
async fn with_scripted_answers(client: &Client) {
    let roll_back = "rollbacking=ok release/transaction=ok";
    let scripts = [
        ("acquire=overloaded acquire=too_slow acquire=ok release/transaction=ok".to_owned(), true),
        ("acquire=hang_up acquire=proxy acquire=ok release/transaction=ok".to_owned(), true),
        ("acquire=ok release/transaction=unavailable release/transaction=ok".to_owned(), true),
        (format!("{}{roll_back}", "acquire=outcome_unknown ".repeat(4)), false),
        (format!("acquire=deadlock {roll_back}"), false),
        (format!("acquire=invalid {roll_back}"), false),
        (format!("acquire=too_large {roll_back}"), false),
        ("acquire=forbidden rollbacking=forbidden".to_owned(), false),
        ("acquire=conflict rollbacking=closed".to_owned(), false),
        ("acquire=cancelled".to_owned(), false),
        ("acquire=closed".to_owned(), false),
    ];
    for (script, commits) in scripts {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mut steps = script.split(' ').map(|step| step.split_once('=').unwrap());
        let play = async {
            loop {
                let called = answer(&listener, || steps.next().expect(&script)).await;
                assert_eq!(called.0, called.1, "{script}");
            }
        };
        let output = tokio::select! {
            output = client.run(&url, "ann", "") => output,
            never = play => never,
        };
        assert_eq!(steps.next(), None, "{script}: {output:?}");
        let did = text(&output.stdout);
        assert_eq!(
            (output.status.success(), did.contains("commit")),
            (commits, commits),
            "{script}"
        );
        assert_eq!(did.contains("undo"), script.contains(roll_back), "{script}");
    }
}

/// Answers one request with the next step, and returns the path called and the path expected.
async fn answer<'a>(
    listener: &TcpListener,
    step: impl FnOnce() -> (&'a str, &'a str),
) -> (String, String) {
    let mut stream = BufReader::new(listener.accept().await.unwrap().0);
    let mut head = String::new();
    while stream.read_line(&mut head).await.unwrap() > 2 {}
    let head = head.to_ascii_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    stream.read_exact(&mut vec![0; length.parse().unwrap()]).await.unwrap();

    let (route, outcome) = step();
    let paths = (head.split(' ').nth(1).unwrap().to_owned(), format!("/v1/{route}"));
    let refusal = json!({ "error": outcome, "message": "as scripted" }).to_string();
    let (status, body) = match outcome {
        "hang_up" => return paths,
        "ok" => (200, r#"{"fence": "7"}"#),
        "proxy" => (502, "<h1>Bad Gateway</h1>"),
        "invalid" => (400, &*refusal),
        "forbidden" => (403, &*refusal),
        "too_slow" => (408, &*refusal),
        "too_large" => (413, &*refusal),
        "overloaded" => (429, &*refusal),
        "unavailable" => (503, &*refusal),
        "outcome_unknown" => (504, &*refusal),
        _ => (409, &*refusal),
    };
    let headers = format!("Connection: close\r\nRetry-After: 0\r\nContent-Length: {}", body.len());
    let reply = format!("HTTP/1.1 {status} Scripted\r\n{headers}\r\n\r\n{body}");
    stream.write_all(reply.as_bytes()).await.unwrap();
    paths
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
