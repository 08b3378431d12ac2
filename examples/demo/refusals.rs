//! The three refusals that a resource manager must expect, each staged once.

use std::time::Duration;

use anyhow::{Result, bail};
use rowlock::{Error, ListWaits, Locks};
use tokio::{time::sleep, try_join};

use crate::{
    at::{GlobalTransaction, WAIT},
    databases::Banks,
};

pub async fn conflict(Banks { shops, .. }: &Banks, locks: &Locks) -> Result<()> {
    println!("\nA payment will wait only 100 ms for a row that a slow one holds:");
    let mut slow = GlobalTransaction::begin(Some(locks), "slow-payment")?;
    let mut hasty = GlobalTransaction::begin(Some(locks), "hasty-payment")?;
    slow.add(shops, 1, 10).await?;

    show(hasty.try_add(shops, 1, 10, Duration::from_millis(100)).await)?;
    hasty.rollback().await?;
    slow.rollback().await
}

pub async fn fail_fast(Banks { shops, .. }: &Banks, locks: &Locks) -> Result<()> {
    println!("\nA payment is waiting for a row when its holder starts to roll back:");
    let mut declined = GlobalTransaction::begin(Some(locks), "declined-payment")?;
    let mut waiting = GlobalTransaction::begin(Some(locks), "waiting-payment")?;
    declined.add(shops, 1, 10).await?;

    let wait = async { show(waiting.try_add(shops, 1, 10, WAIT).await) };
    let roll_back = async {
        until_someone_waits(locks).await?;
        declined.rollback().await
    };
    try_join!(wait, roll_back)?;
    waiting.rollback().await
}

pub async fn deadlock(Banks { wallets, shops }: &Banks, locks: &Locks) -> Result<()> {
    println!("\nA payment and a refund take the same two accounts in opposite order:");
    let mut payment = GlobalTransaction::begin(Some(locks), "payment")?;
    let mut refund = GlobalTransaction::begin(Some(locks), "refund")?;
    payment.add(wallets, 1, -10).await?;
    refund.add(shops, 1, -10).await?;

    let close_the_cycle = async {
        until_someone_waits(locks).await?;
        show(refund.add(wallets, 1, 10).await)?;
        refund.rollback().await
    };
    try_join!(payment.add(shops, 1, 10), close_the_cycle)?;
    payment.commit().await?;
    println!("  The refund rolled back, and the payment went through.");
    Ok(())
}

/// Prints the refusal that a branch got.
fn show(branch: Result<()>) -> Result<()> {
    let Err(error) = branch else { bail!("the branch should have been refused") };
    let refusal: Error = error.downcast()?;
    println!("  Refused with `{}`:\n    {refusal}", refusal.code());
    Ok(())
}

async fn until_someone_waits(locks: &Locks) -> Result<()> {
    while locks.list_waits(ListWaits::new()).await?.iter().all(|wait| wait.blocked_by.is_empty()) {
        sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}
