//! Each coordinator's way to the databases, and what can befall it.

use std::time::Duration;

use futures_util::future::{join_all, select_all};
use rand::{RngExt, rngs::StdRng};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    REQUEST_TIMEOUT,
    api::{OWNER, XID_PREFIX},
    coordinators::{SEATS, application_name},
};
use crate::proxy::{Caught, Proxy};

/// How many writes one fault mislays. A late one does harm only if it is an acquire, its xid has
/// ended without closing, and its rows are free, so it takes several to be sure of one.
const MISLAID_WRITES: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NetworkFault {
    Delay,
    Drop,
    BlackHole,
    LostReply,
    LateStatement,
}

pub struct Network {
    proxies: Vec<Proxy>,
    /// Caught statements, which stay under way through the faults that follow.
    strays: JoinSet<()>,
}

impl Network {
    pub async fn to(ports: &[u16]) -> Self {
        let proxies = join_all((0..SEATS).map(|_| Proxy::to(ports))).await;
        Self { proxies, strays: JoinSet::new() }
    }

    pub fn urls(&self, role: &str) -> impl Iterator<Item = String> {
        let url = move |(seat, proxy): (usize, &Proxy)| {
            format!("{}&application_name={}", proxy.url_for(role), application_name(seat))
        };
        self.proxies.iter().enumerate().map(url)
    }

    pub async fn inflict(
        &mut self,
        fault: NetworkFault,
        seat: usize,
        length: Duration,
        mut rng: StdRng,
    ) {
        let proxy = &self.proxies[seat];
        match fault {
            NetworkFault::Delay => proxy.delay(Duration::from_millis(rng.random_range(5..100))),
            NetworkFault::BlackHole if rng.random() => proxy.partition(),
            NetworkFault::BlackHole => proxy.black_hole(),
            NetworkFault::Drop => {
                for _ in 0..5 {
                    proxy.cut();
                    sleep(length / 5).await;
                }
                return;
            }
            NetworkFault::LostReply | NetworkFault::LateStatement => {
                return self.mislay_writes(fault, length, rng).await;
            }
        }
        sleep(length).await;
        proxy.heal();
    }

    async fn mislay_writes(&mut self, fault: NetworkFault, length: Duration, mut rng: StdRng) {
        for _ in 0..MISLAID_WRITES {
            let marker = if rng.random_bool(0.75) { OWNER } else { XID_PREFIX };
            let traps = select_all(self.proxies.iter().map(|proxy| Box::pin(proxy.catch(marker))));
            let Ok((caught, _, _)) = timeout(2 * REQUEST_TIMEOUT, traps).await else { return };
            // Mostly the socket is closed at once. Otherwise only a timeout can notice.
            let is_silent = rng.random_bool(0.1);
            let hold =
                REQUEST_TIMEOUT.mul_f64(if is_silent { 4.0 } else { rng.random_range(0.3..2.5) });
            self.strays.spawn(mislay(caught, fault, is_silent, hold));
            sleep(length / MISLAID_WRITES as u32).await;
        }
    }

    /// Waits until no statement is under way any more.
    pub async fn drain(&mut self) {
        while self.strays.join_next().await.is_some() {}
    }
}

async fn mislay(mut caught: Caught, fault: NetworkFault, is_silent: bool, hold: Duration) {
    if fault == NetworkFault::LostReply {
        timeout(REQUEST_TIMEOUT, caught.deliver()).await.ok();
    }
    if !is_silent {
        caught.hang_up().await;
    }
    sleep(hold).await;
    if fault == NetworkFault::LateStatement {
        timeout(REQUEST_TIMEOUT, caught.deliver()).await.ok();
    }
}
