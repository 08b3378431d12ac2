//! Cycles of waits that are made on purpose, each through several coordinators.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use tokio::time::sleep;

use super::{
    api::{Address, Api},
    client::Transaction,
    history::{Answer, RING_ROWS},
};

/// A victim keeps its row for so long, in which the others could be refused by mistake.
const AFTERMATH: Duration = Duration::from_millis(200);

/// Two or three xids take a row each, and then each waits for its neighbour's at a coordinator of
/// its own. Returns the number of victims.
pub async fn ring(api: Arc<Api>, wait: Duration, seed: u64) -> usize {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut addresses: Vec<Address> = api.addresses();
    addresses.shuffle(&mut rng);
    addresses.truncate(rng.random_range(2..=RING_ROWS.len()));
    let size: usize = addresses.len();

    let mut members: Vec<Transaction> = Vec::new();
    for (address, row) in addresses.iter().zip(RING_ROWS) {
        let mut member = Transaction::new(api.clone(), rng.random());
        member.take(address, row, Duration::ZERO).await;
        members.push(member);
    }
    let reach = members.into_iter().zip(&addresses).enumerate().map(|(place, (mut member, at))| {
        // Some cycles close from all ends at once.
        let delay = Duration::from_millis(rng.random_range(0..2) * rng.random_range(0..100));
        async move {
            sleep(delay).await;
            let answer: Answer = member.take(at, RING_ROWS[(place + 1) % size], wait).await;
            let is_victim: bool = matches!(answer, Answer::Deadlock(_));
            if is_victim {
                sleep(AFTERMATH).await;
            }
            member.finish().await;
            usize::from(is_victim)
        }
    });
    join_all(reach).await.into_iter().sum()
}
