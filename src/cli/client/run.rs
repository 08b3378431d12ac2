//! `rowlock run`: holds rows under a lease for as long as a command runs.

use std::{ffi::OsString, process::ExitCode, time::Duration};

use anyhow::{Result, bail};
use nix::unistd::gethostname;
use rowlock::{Acquire, Error, Grant, Locks, ReleaseTransaction, Renew, Resource, Rows, Xid};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::{Connection, RowFlags};
use crate::cli::{child::Child, exit, output, settings::parse, signals::Signals};

pub const EXAMPLES: &str = "\
The command finds its fence in ROWLOCK_FENCE and its transaction in ROWLOCK_XID, and its exit code
is passed on. If the rows stay held for all of --wait, the code is 3. If the lease is lost, the
command is stopped and the code is 6.

Examples:
  rowlock run --resource jobs --lock-key report:daily -- ./make-report
  rowlock run --resource jobs --lock-key backup:main --wait 0 -- ./backup --full";

/// The longest wait of one request: a server's default `max_wait`.
const ROUND: Duration = Duration::from_secs(60);

/// Between attempts that end at once, as they do during an outage.
const PAUSE: Duration = Duration::from_millis(250);

/// How long the exit waits for the release. Past that, the lease frees the rows.
const RELEASE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    rows: RowFlags,
    /// Give up after this long; 0 does not wait [default: never]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    wait: Option<Duration>,
    /// How long the rows stay held if this process dies
    #[arg(long, value_name = "TIME", value_parser = parse::duration, default_value = "30s")]
    lease: Duration,
    /// Who is asking [default: this host and process]
    #[arg(long, value_name = "LABEL")]
    owner: Option<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut signals = Signals::forwarded()?;
    let (resource, rows) = args.rows.parse()?;
    if rows.is_empty() {
        output::note("the command was not run, since it would hold nothing");
        return Ok(exit::INVALID.into());
    }
    let xid: Xid = format!("run-{:016x}", rand::random::<u64>()).parse()?;
    let hold = Hold { locks: args.connection.repeating().await?, xid, resource, lease: args.lease };
    let (fence, renewed) = tokio::select! {
        granted = hold.acquire(&args, rows) => match granted {
            Err(late) if late.is::<NotRenewed>() => {
                output::note(&late.to_string());
                return Ok(exit::UNAVAILABLE.into());
            }
            granted => granted?,
        },
        signal = signals.next() => {
            // The grant may be on its way.
            hold.release().await;
            return Ok(exit::by_signal(signal as i32));
        }
    };
    let variables = [("ROWLOCK_FENCE", fence.into()), ("ROWLOCK_XID", hold.xid.as_str().into())];
    let supervised = async {
        let mut child = Child::spawn(&args.command, &variables)?;
        let lost = tokio::select! {
            // After a pause of this process both are ready, and the command may have outrun its lease.
            biased;
            lost = hold.keep(renewed) => lost,
            code = child.exit(&mut signals) => return code,
        };
        // `keep` leaves a fifth of the lease: half is the command's, and half covers uneven clocks.
        tokio::join!(child.stop(hold.lease / 10), async {
            output::note(&format!("stopping the command, because its rows are lost: {lost}"));
        });
        Ok(exit::LOST.into())
    };
    let code = supervised.await;
    hold.release().await;
    code
}

/// A transaction of this process's own.
struct Hold {
    locks: Locks,
    xid: Xid,
    /// Named in every request, so that no other partition has to be up.
    resource: Resource,
    lease: Duration,
}

impl Hold {
    /// Returns the fence, and an instant from which the lease is known to last.
    async fn acquire(&self, args: &Args, rows: Rows) -> Result<(String, Instant)> {
        let owner = match &args.owner {
            Some(owner) => owner.clone(),
            None => format!("{}/{}", gethostname()?.display(), std::process::id()),
        };
        let request = Acquire::new(self.xid.clone(), 1, self.resource.clone(), rows)
            .owner(owner)
            .lease(self.lease);
        let locks: Locks = args.connection.trying_each_once().await?;
        let (grant, mut asked) = wait_for(&locks, request, args.wait).await?;
        let Some(fence) = grant.fence else { bail!("the grant has no fence") };
        // After a long wait, the time of asking says nothing about when the lease began.
        if asked.elapsed() > self.lease / 3 {
            asked = self.renew(Instant::now() + self.lease).await?;
        }
        Ok((fence.to_string(), asked))
    }

    /// Renews the lease until it is lost, or until it may be about to lapse.
    async fn keep(&self, mut renewed: Instant) -> anyhow::Error {
        loop {
            sleep_until(renewed + self.lease / 3).await;
            match self.renew(renewed + self.lease - self.lease / 5).await {
                Ok(asked) => renewed = asked,
                Err(lost) => return lost,
            }
        }
    }

    /// Tries until `deadline`. Returns when the renewal that succeeded was asked for.
    async fn renew(&self, deadline: Instant) -> Result<Instant> {
        let attempts = async {
            loop {
                let asked = Instant::now();
                let renewal = Renew::new(self.xid.clone(), self.lease);
                match self.locks.renew(renewal.resources([self.resource.clone()])).await {
                    Ok(_) => return Ok(asked),
                    Err(outage) if is_passing(&outage) => sleep_until(asked + PAUSE).await,
                    Err(lost) => return Err(lost.into()),
                }
            }
        };
        timeout_at(deadline, attempts).await.map_err(|_| NotRenewed)?
    }

    async fn release(&self) {
        let release = ReleaseTransaction::new(self.xid.clone()).close();
        let released = self.locks.release_transaction(release.resources([self.resource.clone()]));
        if !matches!(timeout(RELEASE_PATIENCE, released).await, Ok(Ok(_))) {
            output::note("the release was not confirmed; any rows come free when the lease lapses");
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the lease could not be renewed in time")]
struct NotRenewed;

/// Repeats an acquire until it is granted. Returns the grant, and when it was asked for.
async fn wait_for(
    locks: &Locks,
    request: Acquire,
    wait: Option<Duration>,
) -> Result<(Grant, Instant), Error> {
    let (started, wait) = (Instant::now(), wait.unwrap_or(Duration::MAX));
    let left = || wait.saturating_sub(started.elapsed());
    // The first attempt does not wait: if it finds no server, that is a mistake and no outage.
    let (mut round, mut is_first) = (ROUND, true);
    // It has no local lock that could hold up a rollback, so it keeps its place in the queue.
    let mut waits_through_rollback: bool = true;
    loop {
        let wait: Duration = if is_first { Duration::ZERO } else { left().min(round) };
        let mut attempt: Acquire = request.clone().wait(wait);
        if waits_through_rollback && !wait.is_zero() {
            attempt = attempt.wait_through_rollback();
        }
        let asked = Instant::now();
        let failure: Error = match locks.acquire(attempt).await {
            Ok(grant) => return Ok((grant, asked)),
            Err(failure) => failure,
        };
        let may_retry: bool =
            matches!(failure, Error::Conflict { .. }) || is_passing(&failure) && !is_first;
        match failure {
            Error::TooLarge { setting: "max_wait", limit, .. }
                if (limit as u128) < round.as_millis() =>
            {
                round = Duration::from_millis(limit as u64);
            }
            // A server of release 0.1 does not know the field.
            Error::Invalid { field: "wait_through_rollback", .. } if waits_through_rollback => {
                waits_through_rollback = false;
            }
            _ if !may_retry || left().is_zero() => return Err(failure),
            _ if is_first => {}
            _ => sleep_until(asked + PAUSE.min(left())).await,
        }
        is_first = false;
    }
}

/// A server that is being replaced may have a wrong certificate for a while.
fn is_passing(failure: &Error) -> bool {
    failure.is_retryable() || matches!(failure, Error::Tls { .. })
}
