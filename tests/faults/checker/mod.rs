//! Real coordinators and databases under seeded faults, judged by what their clients saw.
//!
//! `ROWLOCK_TEST_SECONDS` sets the length of the run and `ROWLOCK_TEST_SEED` its seed. A seed
//! repeats the faults and the clients' choices, though not the timing between them.

mod api;
mod client;
mod coordinators;
mod databases;
mod history;
mod judge;
mod network;
mod plan;
mod report;

use std::{
    env,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use futures_util::future::{OptionFuture, join_all};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::{task::JoinSet, time::sleep};

use self::{
    api::Api,
    client::Transaction,
    coordinators::{Coordinators, SEATS},
    databases::Databases,
    history::{Answer, History, ROWS_PER_RESOURCE},
    judge::{Violation, judge},
    network::Network,
    plan::Episode,
    report::{Record, Report},
};

const CLIENTS: usize = 10;

/// Short, so that many faults outlast it.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);

/// What HTTP and a crowded machine may add to the request timeout.
const SLACK: Duration = Duration::from_secs(2);

/// Plain service between two episodes.
const CALM: Duration = Duration::from_millis(300);

/// Far longer than the longest lease with its grace.
const LAST_LEASE: Duration = Duration::from_secs(15);

/// A shorter run shares its machine with other tests, and has too few samples for a trend.
const LONG_RUN: Duration = Duration::from_secs(60);

const MAX_RECOVERY: Duration = Duration::from_secs(3);

#[tokio::test(flavor = "multi_thread")]
async fn keeps_every_guarantee_under_faults() {
    let length = Duration::from_secs(setting("ROWLOCK_TEST_SECONDS").unwrap_or(20));
    let seed = setting("ROWLOCK_TEST_SEED").unwrap_or_else(rand::random);
    let replay = format!(
        "ROWLOCK_TEST_SEED={seed} ROWLOCK_TEST_SECONDS={} cargo test --test faults checker::keeps -- --nocapture",
        length.as_secs()
    );
    println!("replay with: {replay}");

    let (records, history) = World::start().await.run(seed, length).await;
    let report = Report { records: &records, history: &history };
    println!("{report}");

    let violations = judge(&history, REQUEST_TIMEOUT + SLACK);
    assert!(violations.is_empty(), "{}replay with: {replay}", verdict(&violations, &records));
    let grants = history.calls.iter().filter(|call| matches!(call.answer, Answer::Granted { .. }));
    assert!(grants.count() > SEATS * records.len(), "only the probes were granted anything");
    if length >= LONG_RUN {
        assert!(report.slowest_recovery() <= MAX_RECOVERY, "service resumed too late");
        assert!(report.memory().all(|memory| memory.is_flat()), "memory grew");
        assert!(report.connections().is_flat(), "connections grew");
    }
}

fn setting(name: &str) -> Option<u64> {
    let value = env::var(name).ok().filter(|value| !value.trim().is_empty())?;
    Some(
        value.trim().parse().unwrap_or_else(|_| panic!("{name} must be a whole number: {value:?}")),
    )
}

/// The first violation of each rule, since the later ones are mostly its echoes.
fn verdict(violations: &[Violation], records: &[Record]) -> String {
    let (mut text, mut shown) = (format!("{} violations\n", violations.len()), Vec::new());
    for violation in violations {
        if shown.contains(&violation.rule) {
            continue;
        }
        shown.push(violation.rule);
        text += &violation.to_string();
        if let Some(record) = records.iter().rfind(|record| record.began < violation.shown_at()) {
            text += &format!(
                "    after {}, from {:.1} s\n",
                record.episode,
                record.began.as_secs_f64()
            );
        }
    }
    text
}

struct World {
    api: Arc<Api>,
    coordinators: Coordinators,
    network: Network,
    databases: Databases,
}

impl World {
    async fn start() -> Self {
        let databases = Databases::start().await;
        let network = Network::to(databases.ports()).await;
        let api = Arc::new(Api::new());
        Self {
            coordinators: Coordinators::start(api.clone(), network.urls()).await,
            api,
            network,
            databases,
        }
    }

    /// Runs for `length`, but at least until every kind of fault has struck.
    async fn run(mut self, seed: u64, length: Duration) -> (Vec<Record>, History) {
        let (mut rng, is_over) = (StdRng::seed_from_u64(seed), Arc::new(AtomicBool::new(false)));
        let mut clients = JoinSet::new();
        for _ in 0..CLIENTS {
            let (api, is_over, mut rng) =
                (self.api.clone(), is_over.clone(), StdRng::from_rng(&mut rng));
            clients.spawn(async move {
                while !is_over.load(Ordering::Relaxed) {
                    Transaction::new(api.clone(), rng.random()).run().await;
                }
            });
        }

        let mut records = Vec::new();
        for episode in plan::episodes(rng.random()) {
            sleep(CALM).await;
            if records.len() >= plan::ROUND && self.api.now() >= length {
                break;
            }
            records.push(self.suffer(episode).await);
        }

        is_over.store(true, Ordering::Relaxed);
        clients.join_all().await;
        self.network.drain().await;
        Transaction::new(self.api.clone(), seed).await_empty_table(LAST_LEASE).await;
        (records, self.api.take_history())
    }

    async fn suffer(&mut self, episode: Episode) -> Record {
        let Self { api, coordinators, network, databases } = self;
        let Episode { seat, length, seed, .. } = episode;
        let (began, rng) = (api.now(), || StdRng::seed_from_u64(seed));
        // It strikes a little later, so that a statement can be caught before its sender dies.
        let coordinator = episode.coordinator.map(async |fault| {
            sleep(length / 4).await;
            coordinators.inflict(fault, seat, length).await;
        });
        tokio::join!(
            OptionFuture::from(coordinator),
            OptionFuture::from(episode.network.map(|fault| network.inflict(
                fault,
                seat,
                length,
                rng()
            ))),
            OptionFuture::from(episode.database.map(|fault| databases.inflict(
                fault,
                length,
                rng()
            ))),
        );

        let mended = Instant::now();
        coordinators.fill_seats().await;
        let probes = api.addresses().into_iter().zip(2 * ROWS_PER_RESOURCE..);
        let probes =
            probes.map(|(address, row)| Transaction::new(api.clone(), seed).probe(address, row));
        let Some(served) = join_all(probes).await.into_iter().collect::<Option<Vec<_>>>() else {
            panic!("service never resumed after {episode}\n{}", coordinators.logs());
        };
        let recovery = served.into_iter().max().unwrap() - mended;
        let (memory, connections) = tokio::join!(coordinators.memory(), databases.connections());
        Record { episode, began, recovery, memory, connections }
    }
}
