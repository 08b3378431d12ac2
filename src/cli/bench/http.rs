//! The load through `rowlock serve`.
//!
//! The generator shares the machine with the server and the database, so it speaks just enough
//! HTTP/1.1 for this one server: one write and, as a rule, one read for each request.

use std::{
    env,
    net::SocketAddr,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::{Child, Command},
};

use super::{
    drive::Client,
    load::{Cycle, Load, append},
    schema::Schema,
    tally::Miss,
};

/// The server closes idle connections, so one that has rested this long is not used again.
const MAX_IDLE: Duration = Duration::from_secs(2);

/// This program's `serve`, as a child process.
pub struct Server {
    child: Child,
    address: SocketAddr,
}

impl Server {
    pub async fn start(schema: &Schema) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        // The tokens and certificates of a real deployment are not meant for this server.
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"ROWLOCK_") {
                command.env_remove(name);
            }
        }
        let mut child = command
            .args(["serve", "--listen", "127.0.0.1:0", "--schema", schema.name()])
            .env("ROWLOCK_DATABASE_URL", schema.url())
            .env("ROWLOCK_LOG_LEVEL", "warn")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .context("cannot start `rowlock serve`")?;
        let mut line = String::new();
        let stdout = child.stdout.as_mut().expect("stdout is piped");
        BufReader::new(stdout).read_line(&mut line).await?;
        let address = line.trim().strip_prefix("listening on http://");
        let address = address.context("`rowlock serve` stopped before it listened")?.parse()?;
        Ok(Self { child, address })
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.id()
    }

    pub async fn stop(mut self) {
        // Nothing that it holds is of value, and it may have had the terminal's Ctrl-C already.
        self.child.kill().await.ok();
    }
}

/// One client, with one connection that it keeps alive.
pub struct Caller<'a> {
    load: &'a Load,
    address: SocketAddr,
    connection: Option<(TcpStream, Instant)>,
    body: String,
    request: String,
    response: Vec<u8>,
}

impl<'a> Caller<'a> {
    pub fn new(server: &Server, load: &'a Load) -> Self {
        Self {
            load,
            address: server.address,
            connection: None,
            body: String::new(),
            request: String::new(),
            response: Vec::with_capacity(512),
        }
    }

    /// Sends `self.body`, and succeeds on a 200.
    async fn post(&mut self, path: &str) -> Result<()> {
        self.request.clear();
        for part in ["POST ", path, " HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: "] {
            self.request.push_str(part);
        }
        append(&mut self.request, format_args!("{}\r\n\r\n{}", self.body.len(), self.body));
        let mut stream = match self.connection.take() {
            Some((stream, used)) if used.elapsed() < MAX_IDLE => stream,
            _ => {
                let stream = TcpStream::connect(self.address).await?;
                stream.set_nodelay(true)?;
                stream
            }
        };
        stream.write_all(self.request.as_bytes()).await?;
        self.response.clear();
        let body = loop {
            ensure!(stream.read_buf(&mut self.response).await? > 0, "the server hung up");
            if let Some(body) = whole_body(&self.response)? {
                break body;
            }
        };
        ensure!(self.response.starts_with(b"HTTP/1.1 200"), "{}", String::from_utf8_lossy(body));
        self.connection = Some((stream, Instant::now()));
        Ok(())
    }
}

// The xids, resources and lock keys of a load hold nothing that JSON would escape.
impl Client for Caller<'_> {
    async fn acquire(&mut self, cycle: &Cycle, _: Instant) -> Result<(), Miss> {
        let (Cycle { xid, id, .. }, body) = (cycle, &mut self.body);
        let resource = &self.load.resources[cycle.resource];
        body.clear();
        append(body, format_args!(r#"{{"xid":"{xid}","branch_id":{id},"#));
        if let Some(lease) = self.load.lease {
            append(body, format_args!(r#""lease_ms":{},"#, lease.as_millis()));
        }
        append(body, format_args!(r#""resource_id":"{resource}","lock_key":""#));
        cycle.append_lock_key(body);
        body.push_str(r#""}"#);
        let Err(failure) = self.post("/v1/acquire").await else { return Ok(()) };
        self.release(cycle).await.ok();
        Err(Miss::Failed(failure.to_string()))
    }

    async fn release(&mut self, cycle: &Cycle) -> Result<(), Miss> {
        let close = if self.load.lease.is_some() { r#","close":true"# } else { "" };
        self.body.clear();
        append(&mut self.body, format_args!(r#"{{"xid":"{}"{close}}}"#, cycle.xid));
        let released = self.post("/v1/release/transaction").await;
        released.map_err(|failure| Miss::Failed(failure.to_string()))
    }
}

/// The body of `response`, once all of it has arrived.
fn whole_body(response: &[u8]) -> Result<Option<&[u8]>> {
    let (mut head, mut length) = (0, None);
    for line in response.split_inclusive(|&byte| byte == b'\n') {
        head += line.len();
        if line == b"\r\n" {
            let length = length.context("a response has no content-length")?;
            let length: usize = str::from_utf8(length)?.trim().parse()?;
            return Ok(response[head..].get(..length));
        }
        length = length.or(line.strip_prefix(b"content-length:"));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::whole_body;

    #[test]
    fn a_response_is_whole_only_with_its_last_byte() {
        let response = b"HTTP/1.1 200 OK\r\ncontent-length: 12\r\ndate: x\r\n\r\n{\"fence\": 1}";
        for cut in 0..response.len() {
            assert_eq!(whole_body(&response[..cut]).unwrap(), None);
        }
        assert_eq!(whole_body(response).unwrap(), Some(&b"{\"fence\": 1}"[..]));
    }
}
