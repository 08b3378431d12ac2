//! rowlock as a contender: its coordinators, in this process or behind HTTP.

use std::future::Future;

use anyhow::Result;
use rowlock::{LockManager, Locks, Resource};

use super::{
    args::{Args, Workload},
    drive::{Stretch, drive},
    embedded::{self, PARKED_WAIT},
    http::{self, Server},
    load::Load,
    schema::Schema,
    tally::Tally,
};

pub enum Coordinators {
    Embedded { handles: Vec<Locks>, resources: Vec<Resource> },
    Http(Vec<Server>),
}

impl Coordinators {
    pub async fn start(schema: &Schema, args: &Args, load: &Load) -> Result<Self> {
        if load.workload == Workload::Http {
            let mut servers = Vec::new();
            for _ in 0..args.coordinators {
                servers.push(Server::start(schema).await?);
            }
            return Ok(Self::Http(servers));
        }
        // The limits make room for the load that was asked for, twice over for withdrawn waiters.
        let config = schema
            .config()
            .max_wait(PARKED_WAIT)
            .max_requests_in_flight(2 * load.clients + args.waiters)
            .max_rows_in_flight(2 * load.clients * load.rows + args.waiters);
        let mut handles = Vec::new();
        for _ in 0..args.coordinators {
            // In the clients' own actix system, as the baseline's connections are.
            handles.push(LockManager::connect(config.clone()).await?.into());
        }
        let resources = load.resources.iter().map(|name| name.parse()).collect::<Result<_, _>>()?;
        Ok(Self::Embedded { handles, resources })
    }

    /// Queues `waiters` requests in the first coordinator, until the result is dropped.
    pub async fn park(&self, waiters: usize) -> Result<Vec<impl Future + use<>>> {
        match self {
            Self::Embedded { handles, resources } if waiters > 0 => {
                embedded::park(&handles[0], &resources[0], waiters).await
            }
            _ => Ok(Vec::new()),
        }
    }

    /// Deals the clients out in turn, so client `n` calls coordinator `n % count`.
    pub async fn run(&self, load: &Load, stretch: Stretch) -> Tally {
        match self {
            Self::Embedded { handles, resources } => {
                let locks = |nth: usize| &handles[nth % handles.len()];
                drive(load, stretch, |nth| embedded::Caller::new(locks(nth), load, resources)).await
            }
            Self::Http(servers) => {
                let server = |nth: usize| &servers[nth % servers.len()];
                drive(load, stretch, |nth| http::Caller::new(server(nth), load)).await
            }
        }
    }

    /// The processes that the coordinators run in.
    pub fn pids(&self) -> Vec<u32> {
        match self {
            Self::Embedded { .. } => vec![std::process::id()],
            Self::Http(servers) => servers.iter().filter_map(Server::pid).collect(),
        }
    }

    pub async fn stop(self) {
        match self {
            Self::Embedded { handles, .. } => {
                for locks in handles {
                    locks.shutdown().await;
                }
            }
            Self::Http(servers) => {
                for server in servers {
                    server.stop().await;
                }
            }
        }
    }
}
