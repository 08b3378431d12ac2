//! Eight callers take turns on one row while two servers are killed, paused and restarted.

use std::{
    env,
    net::TcpListener,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use anyhow::{Result, bail};
use nix::sys::signal::Signal;
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use rowlock::{Error, Grant, ListLocks, Locks, Scope};
use tokio::{process::Command, task::JoinSet, time::sleep};

use crate::{
    database::{Database, PATIENCE, eventually},
    server::Server,
    site::{shop, stock},
};

const CALLERS: u32 = 8;
const FAULTS: usize = 50;

// A paused server is left only after a request's wait and this timeout, so both are short.
const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(250);
const WAIT: Duration = Duration::from_millis(100);

/// The callers' own record of who has the row.
#[derive(Default)]
struct Turns {
    is_taken: AtomicBool,
    fences: Mutex<Vec<i64>>,
    /// How many transactions have ended, through each handle.
    ended: [AtomicUsize; 2],
    are_over: AtomicBool,
}

impl Turns {
    fn count(&self) -> usize {
        self.fences.lock().unwrap().len()
    }

    /// Every third turn ends only in its undo, so the row must be held throughout a rollback.
    async fn take(self: Arc<Self>, tx: Scope, wait: Duration) -> Result<()> {
        let grant: Grant = loop {
            match tx.acquire_with(shop(), stock(7), |it| it.wait(wait)).await {
                Err(Error::Conflict { .. }) => sleep(Duration::from_millis(5)).await,
                answer => break answer?,
            }
        };
        assert!(!self.is_taken.swap(true, SeqCst), "two callers hold the row");
        self.fences.lock().unwrap().push(grant.fence.unwrap());
        let turns: Arc<Self> = self.clone();
        tx.on_rollback(async move {
            turns.is_taken.store(false, SeqCst);
            Ok::<(), Error>(())
        })?;
        sleep(Duration::from_millis(2)).await;
        if self.count().is_multiple_of(3) {
            bail!("declined");
        }
        self.is_taken.store(false, SeqCst);
        Ok(())
    }
}

/// A port below those that the system hands out, so that nobody gets it while its server is down.
fn spare_address() -> String {
    loop {
        let address = format!("127.0.0.1:{}", rand::random_range(10_000..30_000));
        if TcpListener::bind(&address).is_ok() {
            return address;
        }
    }
}

async fn serve(database: &Database, address: &str) -> Server {
    let usual = Server::command(database.url(), database.schema()).into_std();
    let mut command = Command::new(usual.get_program());
    command.args(
        usual.get_args().map(|arg| if arg == "127.0.0.1:0" { address.as_ref() } else { arg }),
    );
    for (name, _removed) in usual.get_envs() {
        command.env_remove(name);
    }
    Server::spawn(command).await.unwrap()
}

#[tokio::test]
async fn no_two_hold_the_row_nobody_sees_an_error_and_no_lock_is_left() {
    let seed: u64 =
        env::var("ROWLOCK_TEST_SEED").map_or_else(|_| rand::random(), |it| it.parse().unwrap());
    println!("ROWLOCK_TEST_SEED={seed} repeats these faults");
    let mut random = SmallRng::seed_from_u64(seed);
    let database = Database::new().await;
    let (mut addresses, mut servers) = (Vec::<String>::new(), Vec::<Server>::new());
    for nth in 0..2 {
        addresses.push(spare_address());
        servers.push(serve(&database, &addresses[nth]).await);
    }
    // Half of the callers begin at each server.
    let mut handles: Vec<Locks> = Vec::new();
    for urls in [[&addresses[0], &addresses[1]], [&addresses[1], &addresses[0]]] {
        let remote = Locks::remote(urls).attempt_timeout(ATTEMPT_TIMEOUT).deadline(PATIENCE);
        handles.push(remote.connect().await.unwrap());
    }
    let (turns, mut callers) = (Arc::new(Turns::default()), JoinSet::new());
    for nth in 0..CALLERS {
        let handle: usize = nth as usize / 4;
        let (locks, turns) = (handles[handle].clone(), turns.clone());
        callers.spawn(async move {
            while !turns.are_over.load(SeqCst) {
                let turn = locks.transaction().run(|tx| turns.clone().take(tx, WAIT * (nth % 2)));
                if let Err(error) = turn.await {
                    assert_eq!(error.to_string(), "declined");
                }
                turns.ended[handle].fetch_add(1, SeqCst);
            }
        });
    }

    // A fault lasts until both handles have got past it.
    let mut some_turns_pass = async || {
        let ended = |handle: usize| turns.ended[handle].load(SeqCst);
        let before: [usize; 2] = [ended(0), ended(1)];
        eventually(async || {
            assert!(callers.try_join_next().is_none(), "a caller has failed");
            (0..2).all(|handle| ended(handle) >= before[handle] + 2)
        })
        .await;
    };
    for fault in 0..FAULTS {
        // A fault drives the callers to the other server, so that is where the next one strikes.
        let nth: usize = fault % 2;
        let signal = [Signal::SIGKILL, Signal::SIGSTOP, Signal::SIGTERM][random.random_range(0..3)];
        servers[nth].signal(signal);
        some_turns_pass().await;
        if signal == Signal::SIGSTOP {
            servers[nth].signal(Signal::SIGCONT);
        } else {
            servers[nth].exited().await;
            servers[nth] = serve(&database, &addresses[nth]).await;
        }
    }
    some_turns_pass().await;

    turns.are_over.store(true, SeqCst);
    callers.join_all().await;
    for locks in handles {
        locks.close(PATIENCE).await.unwrap();
    }
    assert!(turns.fences.lock().unwrap().is_sorted_by(|earlier, later| earlier < later));
    assert_eq!(database.locks().await.list_locks(ListLocks::default()).await.unwrap().items, []);
}
