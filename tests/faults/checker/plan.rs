//! The order of the faults, which follows from the seed alone.

use std::{fmt, iter, time::Duration};

use rand::{
    RngExt, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};

use super::{
    coordinators::{CoordinatorFault, SEATS},
    databases::DatabaseFault,
    network::NetworkFault,
};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Coordinator(CoordinatorFault),
    Database(DatabaseFault),
    Network(NetworkFault),
}

const FAULTS: [Fault; 12] = [
    Fault::Coordinator(CoordinatorFault::Kill),
    Fault::Coordinator(CoordinatorFault::Pause),
    Fault::Database(DatabaseFault::CrashPrimary),
    Fault::Database(DatabaseFault::CrashStandby),
    Fault::Database(DatabaseFault::Failover),
    Fault::Database(DatabaseFault::OpenTransaction),
    Fault::Database(DatabaseFault::SlowBatch),
    Fault::Network(NetworkFault::Delay),
    Fault::Network(NetworkFault::Drop),
    Fault::Network(NetworkFault::BlackHole),
    Fault::Network(NetworkFault::LostReply),
    Fault::Network(NetworkFault::LateStatement),
];

/// This many episodes have every kind of fault among them.
pub const ROUND: usize = FAULTS.len();

/// One fault, or two at once, after which everything is mended.
pub struct Episode {
    pub coordinator: Option<CoordinatorFault>,
    pub database: Option<DatabaseFault>,
    pub network: Option<NetworkFault>,
    pub seat: usize,
    /// Some end within the request timeout, and some outlast it.
    pub length: Duration,
    pub seed: u64,
}

/// Endless rounds, each in an order of its own.
pub fn episodes(seed: u64) -> impl Iterator<Item = Episode> {
    let mut rng = StdRng::seed_from_u64(seed);
    let round = move || {
        let mut faults = FAULTS;
        faults.shuffle(&mut rng);
        faults.map(|fault| Episode::around(fault, &mut rng))
    };
    iter::repeat_with(round).flatten()
}

impl Episode {
    fn around(fault: Fault, rng: &mut StdRng) -> Self {
        let (seat, length) =
            (rng.random_range(0..SEATS), Duration::from_millis(rng.random_range(300..1800)));
        let mut episode = Self {
            coordinator: None,
            database: None,
            network: None,
            seat,
            length,
            seed: rng.random(),
        };
        let companion = FAULTS.choose(rng).copied().filter(|_| rng.random_bool(0.4));
        // The round's own fault comes last, so it replaces a companion of the same part.
        for fault in companion.into_iter().chain([fault]) {
            match fault {
                Fault::Coordinator(fault) => episode.coordinator = Some(fault),
                Fault::Database(fault) => episode.database = Some(fault),
                Fault::Network(fault) => episode.network = Some(fault),
            }
        }
        episode
    }

    pub fn is_outage(&self) -> bool {
        use DatabaseFault::*;
        matches!(self.database, Some(CrashPrimary | CrashStandby | Failover))
    }

    pub fn kinds(&self) -> impl Iterator<Item = String> {
        let coordinator = self.coordinator.map(|fault| format!("{fault:?}"));
        let database = self.database.map(|fault| format!("{fault:?}"));
        let network = self.network.map(|fault| format!("{fault:?}"));
        [coordinator, database, network].into_iter().flatten()
    }
}

impl fmt::Display for Episode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds: Vec<_> = self.kinds().collect();
        write!(f, "{} for {:?} at seat {}", kinds.join(" and "), self.length, self.seat)
    }
}
