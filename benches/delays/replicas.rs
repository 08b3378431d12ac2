//! How soon one coordinator acts on what has happened at another.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::{select_all, try_join_all};
use rowlock::{Error, Locks, MarkRollbacking, Xid};
use tokio::time::sleep;

use crate::{
    acquire,
    database::{Database, PATIENCE},
    release, report,
};

/// The samples overlap, and begin this far apart.
const SPACING: Duration = Duration::from_millis(37);

const SAMPLES: u32 = 60;

/// By then a waiter's probe has slowed down as far as it will.
const LONG_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
enum Event {
    Release,
    Mark,
}

pub async fn run() -> Result<()> {
    let database = Database::new().await;
    let mut coordinators: Vec<Locks> = Vec::new();
    for _ in 0..4 {
        coordinators.push(database.locks().await);
    }
    for event in [Event::Release, Event::Mark] {
        let times = samples(async |row| wake_up(&coordinators, event, row).await).await?;
        report(&format!("{event:?} to a waiter elsewhere"), times);
    }
    for seats in [1, 2, 4] {
        let times = samples(async |table| deadlock(&coordinators[..seats], table).await).await?;
        report(&format!("A deadlock through {seats} coordinators"), times);
    }
    Ok(())
}

/// Gives each sample a name of its own.
async fn samples(sample: impl AsyncFn(String) -> Result<Duration>) -> Result<Vec<Duration>> {
    let delayed = async |number: u32| {
        sleep(SPACING * number).await;
        sample(format!("t{:x}", rand::random::<u64>())).await
    };
    try_join_all((0..SAMPLES).map(delayed)).await
}

/// From the sending of the event until the waiter has its answer.
async fn wake_up(coordinators: &[Locks], event: Event, name: String) -> Result<Duration> {
    let (here, there) = (&coordinators[0], &coordinators[1]);
    let (holder, waiter) = (Xid::fresh(), Xid::fresh());
    here.acquire(acquire(&holder, &name, "orders:1")?).await?;
    let answer = there.acquire(acquire(&waiter, &name, "orders:1")?.wait(PATIENCE));
    sleep(LONG_WAIT + Duration::from_millis(rand::random_range(0..200))).await;

    let sent = Instant::now();
    match event {
        Event::Release => here.release_transaction(release(&holder)).await.map(drop)?,
        Event::Mark => here.mark_rollbacking(MarkRollbacking::new(holder)).await?,
    }
    let is_granted = answer.await.is_ok();
    ensure!(is_granted == matches!(event, Event::Release), "the waiter had the wrong answer");
    Ok(sent.elapsed())
}

/// From the sending of all requests of a cycle until one is refused.
async fn deadlock(coordinators: &[Locks], table: String) -> Result<Duration> {
    let seats = coordinators.len().max(2);
    let xids: Vec<Xid> = (0..seats).map(|_| Xid::fresh()).collect();
    let ask = |seat: usize, row: usize| -> Result<_> {
        let request = acquire(&xids[seat], "shop", &format!("{table}:{}", row % seats))?;
        Ok(Box::pin(coordinators[seat % coordinators.len()].acquire(request.wait(PATIENCE))))
    };
    for seat in 0..seats {
        ask(seat, seat)?.await?;
    }

    let sent = Instant::now();
    let requests: Vec<_> = (0..seats).map(|seat| ask(seat, seat + 1)).collect::<Result<_>>()?;
    let (first, _, _) = select_all(requests).await;
    ensure!(matches!(first, Err(Error::Deadlock { .. })), "the first answer was {first:?}");
    Ok(sent.elapsed())
}
