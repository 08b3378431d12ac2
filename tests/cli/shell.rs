//! Runs the binary, and looks at what it did.

use std::{env, process::Stdio};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    time::timeout,
};

use crate::{
    database::{Database, PATIENCE},
    server::Server,
};

/// `rowlock` with the words of `line` as its arguments, and without the developer's own settings.
pub fn rowlock(line: &str) -> Command {
    let mut command = without_settings(env!("CARGO_BIN_EXE_rowlock"));
    command.args(line.split_whitespace());
    command
}

/// A program that sees none of the developer's own settings for rowlock.
pub fn without_settings(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        if name.to_string_lossy().starts_with("ROWLOCK_") && name != "ROWLOCK_PG_BIN" {
            command.env_remove(name);
        }
    }
    command.kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The same, for a command that opens the table itself.
pub fn rowlock_on(database: &Database, line: &str) -> Command {
    let mut command = rowlock(line);
    command.args(["--database-url", database.url(), "--schema", database.schema()]);
    command
}

/// A server on a table of its own.
pub struct Service {
    pub server: Server,
    pub database: Database,
}

impl Service {
    pub async fn start(flags: &[&str]) -> Self {
        let database = Database::new().await;
        Self { server: Server::start(database.url(), database.schema(), flags).await, database }
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = rowlock(line);
        command.env("ROWLOCK_SERVER", self.server.url());
        command
    }

    pub async fn run(&self, line: &str) -> Outcome {
        finish(&mut self.command(line)).await
    }

    /// The list that `rowlock NAME --json` prints.
    pub async fn list(&self, name: &str) -> Vec<Value> {
        self.run(&format!("{name} --json")).await.exits(0).json()[name].as_array().unwrap().clone()
    }
}

/// A command that has been started.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    /// Its next line of output.
    pub async fn line(&mut self) -> String {
        let (stdout, mut line) = (self.0.stdout.as_mut().unwrap(), Vec::new());
        loop {
            match timeout(PATIENCE, stdout.read_u8()).await.unwrap().expect("it prints a line") {
                b'\n' => return String::from_utf8(line).unwrap(),
                byte => line.push(byte),
            }
        }
    }

    pub async fn answer(mut self, text: &str) -> Outcome {
        self.0.stdin.as_mut().unwrap().write_all(text.as_bytes()).await.unwrap();
        self.0.stdin = None;
        self.outcome().await
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id().unwrap().cast_signed()), signal).unwrap();
    }

    /// Waits until it, and all that share its output, have exited. Its input stays open till then.
    pub async fn outcome(mut self) -> Outcome {
        let _input = self.0.stdin.take();
        let output = timeout(PATIENCE, self.0.wait_with_output()).await.expect("it exits").unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }
}

pub async fn finish(command: &mut Command) -> Outcome {
    Running::start(command).answer("").await
}

#[derive(Debug)]
pub struct Outcome {
    code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.out.contains(text), "{text:?} is not in the output of {self:#?}");
        self
    }

    #[track_caller]
    pub fn complains(self, text: &str) -> Self {
        assert!(self.err.contains(text), "{text:?} is not in the errors of {self:#?}");
        self
    }

    #[track_caller]
    pub fn hides(self, text: &str) -> Self {
        assert!(!self.out.contains(text) && !self.err.contains(text), "{text:?} is in {self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).expect("the output is JSON")
    }
}
