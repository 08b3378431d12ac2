//! A server that says what a test tells it to, for the replies that a real one cannot be made to give.

#![allow(dead_code, reason = "each test crate uses its own part of this file")]

use std::{
    future::pending,
    io,
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

pub enum Reply {
    Says(u16, String),
    HangsUp,
    StaysSilent,
}

impl Reply {
    pub fn ok(body: Value) -> Self {
        Self::Says(200, body.to_string())
    }

    pub fn grants() -> Self {
        Self::ok(json!({ "fence": "7" }))
    }

    pub fn refuses(status: u16, error: &str) -> Self {
        Self::Says(status, json!({ "error": error, "message": "it says: no" }).to_string())
    }
}

type Script = dyn Fn(&str, &Value) -> Reply + Send + Sync;
type Heard = Mutex<Vec<(String, Value)>>;

pub struct Scripted {
    pub url: String,
    heard: Arc<Heard>,
    _listener: JoinSet<()>,
}

impl Scripted {
    /// `script` is given the path and the body of each request.
    pub async fn start(script: impl Fn(&str, &Value) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (script, heard): (Arc<Script>, Arc<Heard>) = (Arc::new(script), Arc::default());
        let (mut task, record) = (JoinSet::new(), heard.clone());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(serve(stream, script.clone(), record.clone()));
            }
        });
        Self { url, heard, _listener: task }
    }

    pub fn paths(&self) -> Vec<String> {
        self.heard.lock().unwrap().iter().map(|(path, _)| path.clone()).collect()
    }

    pub fn bodies(&self) -> Vec<Value> {
        self.heard.lock().unwrap().iter().map(|(_, body)| body.clone()).collect()
    }
}

async fn serve(stream: TcpStream, script: Arc<Script>, heard: Arc<Heard>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body: Vec<u8> = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body).await?;
        let path: &str = head.split(' ').nth(1).unwrap();
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let reply: Reply = script(path, &body);
        heard.lock().unwrap().push((path.to_owned(), body));
        match reply {
            Reply::Says(status, text) => {
                let head = format!("HTTP/1.1 {status} X\r\ncontent-length: {}", text.len());
                stream.write_all(format!("{head}\r\n\r\n{text}").as_bytes()).await?;
            }
            Reply::HangsUp => return Ok(()),
            Reply::StaysSilent => pending().await,
        }
    }
}
