//! Each coordinator's way to the databases, and what can befall it.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rand::{RngExt, rngs::StdRng};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{REQUEST_TIMEOUT, coordinators::SEATS};
use crate::proxy::{Caught, Proxy, WRITE};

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
    pub async fn to(ports: [u16; 2]) -> Self {
        Self {
            proxies: join_all((0..SEATS).map(|_| Proxy::to(&ports))).await,
            strays: JoinSet::new(),
        }
    }

    pub fn urls(&self) -> impl Iterator<Item = String> {
        self.proxies.iter().map(Proxy::url)
    }

    pub async fn inflict(
        &mut self,
        fault: NetworkFault,
        seat: usize,
        length: Duration,
        mut rng: StdRng,
    ) {
        let (proxy, end) = (&self.proxies[seat], Instant::now() + length);
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            let mut pause = Duration::from_millis(rng.random_range(20..200));
            match fault {
                NetworkFault::Delay => proxy.delay(pause / 2),
                NetworkFault::Drop => proxy.cut(),
                NetworkFault::BlackHole => {
                    if rng.random() {
                        proxy.partition()
                    } else {
                        proxy.black_hole()
                    }
                    pause = left;
                }
                NetworkFault::LostReply | NetworkFault::LateStatement => {
                    let Ok(caught) = timeout(left, proxy.catch(WRITE)).await else { break };
                    // Mostly the socket is closed at once. Otherwise only a timeout can notice.
                    let is_silent = rng.random_bool(0.1);
                    let hold = if is_silent { 4 * REQUEST_TIMEOUT } else { 5 * pause };
                    self.strays.spawn(mislay(caught, fault, is_silent, hold));
                }
            }
            sleep(pause).await;
        }
        proxy.heal();
    }

    /// Waits until no statement is under way any more.
    pub async fn drain(&mut self) {
        while self.strays.join_next().await.is_some() {}
    }
}

async fn mislay(mut caught: Caught, fault: NetworkFault, is_silent: bool, hold: Duration) {
    if fault == NetworkFault::LostReply {
        timeout(hold, caught.deliver()).await.ok();
    }
    if !is_silent {
        caught.hang_up().await;
    }
    sleep(hold).await;
    if fault == NetworkFault::LateStatement {
        timeout(hold, caught.deliver()).await.ok();
    }
}
