//! How long an unrelated acquire takes while another caller does something slow.

use std::time::{Duration, Instant};

use anyhow::Result;
use rowlock::{Acquire, Check, ListLocks, Locks, MarkRollbacking, Rows, Xid};
use tokio::time::{interval, sleep};

use crate::{acquire, database::Database, release, report};

const LENGTH: Duration = Duration::from_secs(4);

/// Marking them can take longer than the default `request_timeout`.
const TIME_FOR_A_MILLION_ROWS: Duration = Duration::from_secs(60);

pub async fn run() -> Result<()> {
    let database = Database::new().await;
    let locks = Locks::connect(database.config().request_timeout(TIME_FOR_A_MILLION_ROWS)).await?;
    for rate in [30, 100] {
        let what = format!("Beside {rate} acquires a second of keys in an open transaction");
        beside(&locks, &what, stall(&database, &locks, rate)).await?;
    }

    let large = Xid::fresh();
    for table in 0..5 {
        let rows = Rows::of(&format!("t{table}"), 0..200_000)?;
        locks.acquire(Acquire::new(large.clone(), 1, "large".parse()?, rows)).await?;
    }
    let end = async {
        locks.mark_rollbacking(MarkRollbacking::new(large.clone())).await?;
        locks.release_transaction(release(&large)).await?;
        Ok(())
    };
    beside(&locks, "Beside the mark and the release of a million rows", end).await?;

    let rows: Rows = format!("{}:{}", "t".repeat(100_000), pks(200_000)).parse()?;
    let oversized = async {
        let check = locks.check(Check::new("shop".parse()?, rows));
        let (answer, ()) = tokio::join!(check, sleep(LENGTH / 8));
        anyhow::ensure!(answer.is_err(), "its row keys are too long");
        Ok(())
    };
    beside(&locks, "Beside a check of 200,000 rows of a table with a 100 KB name", oversized)
        .await?;

    let url = format!("jdbc:postgresql://db/shop?password=secret{}", "&option=1".repeat(205));
    locks.acquire(acquire(&Xid::fresh(), &url, &format!("orders:{}", pks(1000)))?).await?;
    let list = async {
        for _ in 0..20 {
            locks.list_locks(ListLocks::default().limit(1000)).await?;
        }
        Ok(())
    };
    beside(&locks, "Beside listings of 1,000 locks with a 1,900-byte resource", list).await
}

/// Takes a row every 5 ms for as long as `strain` lasts. Any failure ends the run.
async fn beside(locks: &Locks, what: &str, strain: impl Future<Output = Result<()>>) -> Result<()> {
    let mut times: Vec<Duration> = Vec::new();
    let mut strain = std::pin::pin!(strain);
    let mut is_over = false;
    while !is_over {
        let mut cycle = std::pin::pin!(timed_acquire(locks));
        tokio::select! {
            time = &mut cycle => times.push(time?),
            ended = &mut strain => {
                ended?;
                times.push(cycle.await?);
                is_over = true;
            }
        }
    }
    report(what, times);
    Ok(())
}

async fn timed_acquire(locks: &Locks) -> Result<Duration> {
    let (xid, sent) = (Xid::fresh(), Instant::now());
    locks.acquire(acquire(&xid, "unrelated", "orders:1")?).await?;
    let time = sent.elapsed();
    locks.release_transaction(release(&xid)).await?;
    sleep(Duration::from_millis(5)).await;
    Ok(time)
}

/// Asks for a new one of the keys that an open transaction has inserted, `rate` times a second.
async fn stall(database: &Database, locks: &Locks, rate: u32) -> Result<()> {
    let blocker = database.client().await;
    let insert = "BEGIN;
        INSERT INTO lock_table (row_key, xid, branch_id, resource_id, table_name, pk)
        SELECT 'stalled^^^orders^^^' || pk, 'open', 1, 'stalled', 'orders', pk FROM generate_series(0, 999) AS pk";
    blocker.batch_execute(insert).await?;
    let (mut ticks, mut asked) = (interval(Duration::from_secs(1) / rate), Vec::new());
    for pk in 0..rate * LENGTH.as_secs() as u32 {
        ticks.tick().await;
        let xid = Xid::fresh();
        asked.push((locks.acquire(acquire(&xid, "stalled", &format!("orders:{pk}"))?), xid));
    }
    blocker.batch_execute("ROLLBACK").await?;
    for (_, xid) in asked {
        locks.release_transaction(release(&xid)).await?;
    }
    Ok(())
}

fn pks(count: usize) -> String {
    (0..count).map(|pk| pk.to_string()).collect::<Vec<_>>().join(",")
}
