//! A user's command, run in this process's place: it gets our signals, and we take its exit code.

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    os::unix::process::ExitStatusExt,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};
use tokio::{process::Command, time::timeout};

use super::{exit, signals::Signals};

pub struct Child {
    process: tokio::process::Child,
    pid: Pid,
    /// A process group of its own lets a signal reach all that the command has started. Only our
    /// group may read the terminal, though, so a command that has one stays with us.
    has_own_group: bool,
}

impl Child {
    pub fn spawn(command: &[OsString], variables: &[(&str, OsString)]) -> Result<Self> {
        let (program, arguments) = command.split_first().context("no command was given")?;
        let has_own_group = !io::stdin().is_terminal();
        let mut command = Command::new(program);
        command.args(arguments).envs(variables.iter().cloned());
        if has_own_group {
            command.process_group(0);
        }
        let process =
            command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
        let pid = Pid::from_raw(process.id().expect("it has not been awaited").try_into()?);
        Ok(Self { process, pid, has_own_group })
    }

    /// Forwards signals until the command exits. Dropping the future leaves it running.
    pub async fn exit(&mut self, signals: &mut Signals) -> Result<ExitCode> {
        let status = loop {
            tokio::select! {
                status = self.process.wait() => break status?,
                signal = signals.next() => {
                    // The terminal sends these to its whole group, and many programs take a second
                    // Ctrl-C as an order to skip their cleaning up.
                    let is_typed = matches!(signal, Signal::SIGINT | Signal::SIGQUIT);
                    if self.has_own_group || !is_typed {
                        self.signal(signal);
                    }
                }
            }
        };
        Ok(match status.signal() {
            Some(signal) => exit::by_signal(signal),
            None => ExitCode::from(u8::try_from(status.code().unwrap_or(1))?),
        })
    }

    /// Asks the command to end, and kills what is left of it after `grace`.
    /// Dropping the future skips the killing.
    pub async fn stop(mut self, grace: Duration) {
        self.signal(Signal::SIGTERM);
        if timeout(grace, self.process.wait()).await.is_err() || self.has_own_group {
            self.signal(Signal::SIGKILL);
        }
        self.process.wait().await.ok();
    }

    fn signal(&self, signal: Signal) {
        // It fails only if nobody is left to receive it.
        if self.has_own_group { killpg(self.pid, signal) } else { kill(self.pid, signal) }.ok();
    }
}
