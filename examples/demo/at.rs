//! A global transaction the AT way. This is the part to copy.
//!
//! Each branch commits in its own database at once, and leaves a before-image there. If the global
//! transaction rolls back, the before-images are written back. That is only right if nobody else
//! has changed those rows in between, which is what the global lock sees to.

use std::time::Duration;

use anyhow::Result;
use rowlock::{Acquire, Error, Guard, Locks, Rows, Xid};
use tokio::time::sleep;

use crate::databases::Bank;

/// How long a branch waits for a row that another transaction holds.
pub const WAIT: Duration = Duration::from_secs(10);

/// The time that a branch gives to the rollback for which it has stepped aside.
const STEP_ASIDE: Duration = Duration::from_millis(10);

pub struct GlobalTransaction<'a> {
    xid: Xid,
    /// Your own code needs no `Option`: the demo also runs without locks, to show what goes wrong.
    guard: Option<Guard>,
    /// The branches that have committed locally, with their ids.
    branches: Vec<(i64, &'a Bank)>,
}

impl<'a> GlobalTransaction<'a> {
    pub fn begin(locks: Option<&Locks>, xid: &str) -> Result<Self> {
        let xid: Xid = xid.parse()?;
        let guard = locks.map(|locks| locks.guard(xid.clone()));
        Ok(Self { xid, guard, branches: Vec::new() })
    }

    /// Adds `amount` to an account, in a branch of its own.
    ///
    /// After an error, roll the whole transaction back.
    pub async fn add(&mut self, bank: &'a Bank, account: i32, amount: i64) -> Result<()> {
        loop {
            match self.try_add(bank, account, amount, WAIT).await {
                // The holder's undo needed the row that this branch had locked in the database.
                // The branch has now let go of it, so the undo can finish.
                Err(error) if matches!(error.downcast_ref(), Some(Error::FailFast { .. })) => {
                    sleep(STEP_ASIDE).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// One attempt at a branch. An early return drops `local`, which rolls it back.
    pub async fn try_add(
        &mut self,
        bank: &'a Bank,
        account: i32,
        amount: i64,
        wait: Duration,
    ) -> Result<()> {
        let branch_id = self.branches.len() as i64 + 1;
        let mut connection = bank.pool.get().await?;
        let local = connection.transaction().await?;

        // 1. Change the row, and keep its before-image in the same local transaction.
        let change = "
            WITH changed AS (
                UPDATE accounts SET balance = balance + $4 WHERE id = $3 RETURNING id, balance
            )
            INSERT INTO undo_log (xid, branch_id, account, balance_before)
            SELECT $1, $2, id, balance - $4 FROM changed";
        local.execute(change, &[&self.xid.as_str(), &branch_id, &account, &amount]).await?;

        // 2. Take the global lock. `auto_commit(false)` says that the row is locked in the
        //    database meanwhile, so that rowlock tells this branch if it is in a rollback's way.
        if let Some(guard) = &self.guard {
            let rows = Rows::from_pairs([("accounts", account.to_string())])?;
            let options = |acquire: Acquire| acquire.wait(wait).auto_commit(false).owner("demo");
            guard.acquire(branch_id, bank.resource.clone(), rows, options).await?;
        }

        // 3. Commit locally. The branch is noted first: a commit whose reply is lost may need undoing.
        self.branches.push((branch_id, bank));
        Ok(local.commit().await?)
    }

    /// Every branch is committed already, so this only frees the rows and tidies up.
    pub async fn commit(self) -> Result<()> {
        if let Some(guard) = self.guard {
            guard.commit().await?;
        }
        for (_, bank) in self.branches {
            let forget = "DELETE FROM undo_log WHERE xid = $1";
            bank.pool.get().await?.execute(forget, &[&self.xid.as_str()]).await?;
        }
        Ok(())
    }

    /// Writes the before-images back, newest first. The rows stay locked until that is done.
    pub async fn rollback(self) -> Result<()> {
        let restore = "
            WITH image AS (
                DELETE FROM undo_log WHERE xid = $1 AND branch_id = $2
                RETURNING account, balance_before
            )
            UPDATE accounts SET balance = balance_before FROM image WHERE id = account";
        let undo = async {
            for (branch_id, bank) in self.branches.iter().rev() {
                bank.pool.get().await?.execute(restore, &[&self.xid.as_str(), branch_id]).await?;
            }
            Ok(())
        };
        match self.guard {
            Some(guard) => guard.rollback(undo).await.map(drop),
            None => undo.await,
        }
    }
}
