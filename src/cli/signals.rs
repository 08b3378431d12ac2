//! The signals that ask a command to stop, as events.

use std::{future::poll_fn, task::Poll};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};

/// While one exists, and afterwards, its signals no longer end this process by themselves.
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// Ctrl-C and SIGTERM.
    pub fn stopping() -> Result<Self> {
        Self::catch(&[Signal::SIGINT, Signal::SIGTERM])
    }

    /// All that are meant for a command that this process runs.
    pub fn forwarded() -> Result<Self> {
        use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
        Self::catch(&[SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])
    }

    fn catch(signals: &[Signal]) -> Result<Self> {
        let streams = signals.iter().map(|&signal| {
            let stream = unix::signal(SignalKind::from_raw(signal as i32));
            Ok((signal, stream.with_context(|| format!("cannot catch {signal}"))?))
        });
        streams.collect::<Result<_>>().map(Self)
    }

    /// The next signal. Dropping the future loses none.
    pub async fn next(&mut self) -> Signal {
        poll_fn(|cx| {
            let mut streams = self.0.iter_mut();
            let caught =
                streams.find_map(|(signal, it)| it.poll_recv(cx).is_ready().then_some(*signal));
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
