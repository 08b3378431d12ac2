//! A coordinator that is dead or paused has published waits that it can no longer vouch for.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rowlock::{ListWaits, Locks};
use tokio::time::sleep_until;

use crate::{
    database::{Database, PATIENCE, eventually},
    fixtures::acquire,
    server::Server,
};

/// How long its waits may stay in the listing.
const LISTED_FOR: Duration = Duration::from_secs(5);

/// Several times as long as it takes to break a deadlock.
const BOBS_WAIT: Duration = Duration::from_secs(2);

#[tokio::test]
async fn the_waits_of_a_killed_or_paused_coordinator_make_no_victim_and_leave_the_listing() {
    let play = async |signal: Signal| {
        let database = Database::new().await;
        let start = || Server::start(database.url(), database.schema(), &[]);
        let (survivor, stricken) = tokio::join!(start(), start());
        let remote = async |server: &Server| {
            Locks::remote([server.url()]).max_attempts(1).connect().await.unwrap()
        };
        let (here, there) = tokio::join!(remote(&survivor), remote(&stricken));
        let listed = async || here.list_waits(ListWaits::new().all()).await.unwrap().len();
        there.acquire(acquire("ann", "orders:1")).await.unwrap();
        here.acquire(acquire("bob", "orders:2")).await.unwrap();
        let _anns = tokio::spawn(there.acquire(acquire("ann", "orders:2").wait(PATIENCE)));
        eventually(async || listed().await == 1).await;

        stricken.signal(signal);
        let struck = Instant::now();
        let bobs = here.acquire(acquire("bob", "orders:1").wait(BOBS_WAIT)).await;

        assert_eq!(bobs.unwrap_err().code(), "conflict", "after {signal}");
        sleep_until((struck + LISTED_FOR).into()).await;
        assert_eq!(listed().await, 0, "after {signal}");
    };
    tokio::join!(play(Signal::SIGKILL), play(Signal::SIGSTOP));
}
