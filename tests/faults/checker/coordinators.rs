//! Three `rowlock serve`, and what can befall them.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use tokio::{process::Command, time::sleep};

use super::{REQUEST_TIMEOUT, api::Api, history::Coordinator};
use crate::server::Server;

/// How many coordinators run at a time. A successor takes the seat of the one that was killed.
pub const SEATS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CoordinatorFault {
    Kill,
    Pause,
}

pub struct Coordinators {
    api: Arc<Api>,
    seats: Vec<Seat>,
    started: Coordinator,
}

struct Seat {
    database_url: String,
    occupant: Option<(Coordinator, Server)>,
}

impl Coordinators {
    /// Starts one for each URL, all at the same moment.
    pub async fn start(api: Arc<Api>, database_urls: impl Iterator<Item = String>) -> Self {
        let seats = database_urls.map(|database_url| Seat { database_url, occupant: None });
        let mut coordinators = Self { api, seats: seats.collect(), started: 0 };
        coordinators.fill_seats().await;
        coordinators
    }

    pub async fn fill_seats(&mut self) {
        let timeout = format!("--request-timeout={}ms", REQUEST_TIMEOUT.as_millis());
        let settings = [&timeout, "--lease-grace=500ms"];
        let empty: Vec<_> = self.seats.iter_mut().filter(|seat| seat.occupant.is_none()).collect();
        let starts =
            empty.iter().map(|seat| Server::start(&seat.database_url, "public", &settings));
        let servers = join_all(starts).await;
        for (seat, server) in empty.into_iter().zip(servers) {
            self.api.started(self.started, server.url());
            seat.occupant = Some((self.started, server));
            self.started += 1;
        }
    }

    pub async fn inflict(&mut self, fault: CoordinatorFault, seat: usize, length: Duration) {
        match fault {
            CoordinatorFault::Kill => {
                // The first coordinator lives through the whole run, or a leak could never show.
                let (coordinator, mut server) = self.seats[seat.max(1)].occupant.take().unwrap();
                self.api.killed(coordinator);
                server.signal(Signal::SIGKILL);
                server.exited().await;
            }
            CoordinatorFault::Pause => {
                let (coordinator, server) = self.seats[seat].occupant.as_ref().unwrap();
                let paused = self.api.now();
                server.signal(Signal::SIGSTOP);
                sleep(length).await;
                server.signal(Signal::SIGCONT);
                self.api.absent(*coordinator, paused..self.api.now());
            }
        }
    }

    /// The resident memory of each, in KiB.
    pub async fn memory(&self) -> Vec<u64> {
        let resident = async |server: &Server| {
            let ps =
                Command::new("ps").args(["-o", "rss=", "-p", &server.pid().to_string()]).output();
            let size = String::from_utf8(ps.await.expect("ps runs").stdout).unwrap();
            size.trim().parse().unwrap_or_else(|_| panic!("a coordinator died:\n{}", server.log()))
        };
        join_all(
            self.seats.iter().flat_map(|seat| &seat.occupant).map(|(_, server)| resident(server)),
        )
        .await
    }

    /// The last lines that each has logged.
    pub fn logs(&self) -> String {
        let tail = |(coordinator, server): &(Coordinator, Server)| {
            let log = server.log();
            let lines: Vec<_> = log.lines().collect();
            format!(
                "coordinator {coordinator}:\n{}\n",
                lines[lines.len().saturating_sub(10)..].join("\n")
            )
        };
        self.seats.iter().flat_map(|seat| &seat.occupant).map(tail).collect()
    }
}
