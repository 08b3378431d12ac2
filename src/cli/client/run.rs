//! `rowlock run`: holds rows under a lease for as long as a command runs.

use std::{ffi::OsString, process::ExitCode, time::Duration};

use anyhow::Result;
use nix::unistd::gethostname;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{Client, Connection, Failure, Rows, millis};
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

/// Between attempts that end at once, as they do while the holder is rolling back.
const PAUSE: Duration = Duration::from_millis(250);

/// How long the exit waits for the release. Past that, the lease frees the rows.
const RELEASE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    rows: Rows,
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
    let xid = format!("run-{:016x}", rand::random::<u64>());
    let hold = Hold { client: args.connection.client()?, xid, lease: args.lease };
    let (fence, renewed) = tokio::select! {
        granted = hold.acquire(&args) => granted?,
        signal = signals.next() => {
            // The grant may be on its way.
            hold.release().await;
            return Ok(exit::by_signal(signal as i32));
        }
    };
    let variables = [("ROWLOCK_FENCE", fence.into()), ("ROWLOCK_XID", hold.xid.clone().into())];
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
    client: Client,
    xid: String,
    lease: Duration,
}

impl Hold {
    /// Returns the fence, and an instant from which the lease is known to last.
    async fn acquire(&self, args: &Args) -> Result<(String, Instant)> {
        let owner = match &args.owner {
            Some(owner) => owner.clone(),
            None => format!("{}/{}", gethostname()?.display(), std::process::id()),
        };
        let request = args.rows.add_to(json!({
            "xid": self.xid,
            "branch_id": 1,
            "owner": owner,
            "lease_ms": millis(self.lease),
        }));
        let (grant, mut asked) = self.wait_for(request, args.wait).await?;
        let Some(fence) = grant["fence"].as_str() else {
            return Err(Failure::new("invalid", "the lock key names no rows").into());
        };
        // After a long wait, the time of asking says nothing about when the lease began.
        if asked.elapsed() > self.lease / 3 {
            asked = self.renew(Instant::now() + self.lease).await?;
        }
        Ok((fence.to_owned(), asked))
    }

    /// Repeats an acquire until it is granted. Returns the grant, and when it was asked for.
    async fn wait_for(
        &self,
        mut request: Value,
        wait: Option<Duration>,
    ) -> Result<(Value, Instant)> {
        let (started, wait) = (Instant::now(), wait.unwrap_or(Duration::MAX));
        let left = || wait.saturating_sub(started.elapsed());
        // The first attempt does not wait: if it finds no server, that is a mistake and no outage.
        let (mut round, mut is_first) = (ROUND, true);
        loop {
            request["wait_ms"] = json!(if is_first { 0 } else { millis(left().min(round)) });
            let asked = Instant::now();
            let failure = match self.client.post("v1/acquire", request.clone()).await {
                Ok(grant) => return Ok((grant, asked)),
                Err(failure) => failure,
            };
            let may_retry = failure.code() == "conflict" || failure.is_passing() && !is_first;
            match failure.0["limit"].as_u64() {
                Some(limit) if failure.0["setting"] == "max_wait" && limit < millis(round) => {
                    round = Duration::from_millis(limit);
                }
                _ if !may_retry || left().is_zero() => return Err(failure.into()),
                _ if is_first => {}
                _ => sleep_until(asked + PAUSE.min(left())).await,
            }
            is_first = false;
        }
    }

    /// Renews the lease until it is lost, or until it may be about to lapse.
    async fn keep(&self, mut renewed: Instant) -> Failure {
        loop {
            sleep_until(renewed + self.lease / 3).await;
            match self.renew(renewed + self.lease - self.lease / 5).await {
                Ok(asked) => renewed = asked,
                Err(lost) => return lost,
            }
        }
    }

    /// Tries until `deadline`. Returns when the renewal that succeeded was asked for.
    async fn renew(&self, deadline: Instant) -> Result<Instant, Failure> {
        let request = json!({ "xid": self.xid, "lease_ms": millis(self.lease) });
        let attempts = async {
            loop {
                let asked = Instant::now();
                match self.client.post("v1/renew", request.clone()).await {
                    Ok(_) => return Ok(asked),
                    Err(failure) if failure.is_passing() => sleep(PAUSE.min(self.lease / 20)).await,
                    Err(lost) => return Err(lost),
                }
            }
        };
        let late = |_| Failure::new("unavailable", "the lease could not be renewed in time");
        timeout_at(deadline, attempts).await.map_err(late)?
    }

    async fn release(&self) {
        let request = json!({ "xid": self.xid, "close": true });
        let released =
            timeout(RELEASE_PATIENCE, self.client.post("v1/release/transaction", request));
        if !matches!(released.await, Ok(Ok(_))) {
            output::note("the release was not confirmed; any rows come free when the lease lapses");
        }
    }
}
