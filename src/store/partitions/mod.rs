//! The tables that hold the locks: the partitions, or the one whole table.

mod health;
mod leases;

use std::{ops::Index, sync::Arc, time::Duration};

use futures_util::future::{join_all, select_ok};

use super::{maintenance::Sweep, table::Table};
use crate::model::{Attempt, Error, Failure, Look, Outcome, Resource, Row, Write, partition_of};

pub(crate) struct Partitions(pub(super) Vec<Arc<Table>>);

impl Partitions {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Commits the writes in one transaction, and returns an outcome for each. See
    /// [`Batches::write`](super::batch::Batches::write) for what a failure means.
    pub async fn write(
        &self,
        partition: usize,
        writes: &[Write<'_>],
        attempt: Attempt,
    ) -> Result<Vec<Outcome>, Failure> {
        let written = self[partition].batches.write(writes, attempt).await?;
        if !written.stranded_leases.is_empty()
            && let Err(failure) = leases::pass_on(self, written.stranded_leases).await
        {
            tracing::debug!("a lease stays in a partition where its xid has no rows: {failure}");
        }
        Ok(written.outcomes)
    }

    /// Reads the holders for all of the looks in one snapshot. Dropping the future changes nothing.
    pub async fn look(
        &self,
        partition: usize,
        looks: &[&Look],
        attempt: Attempt,
    ) -> Result<Vec<Outcome>, Failure> {
        self[partition].batches.look(looks, attempt).await
    }

    /// Ends the transactions whose leases have lapsed in this partition. See
    /// [`Maintenance::expire`](super::maintenance::Maintenance::expire) for the times.
    pub async fn expire(
        &self,
        partition: usize,
        silence: Duration,
        grace: Duration,
    ) -> Result<Sweep, Failure> {
        match &self.0[..] {
            [whole] => whole.maintenance.expire(silence, grace).await,
            _ => leases::sweep(self, partition, silence, grace).await,
        }
    }

    /// Succeeds if a caller could take a lock in any partition. While one is down, every coordinator
    /// is as good as any other, and none should be taken out of service.
    pub async fn ready(&self) -> Result<(), Error> {
        select_ok(self.0.iter().map(|table| Box::pin(table.batches.ready()))).await.map(drop)
    }

    /// Gives up our claims on the `unwanted` rows, and wakes the coordinators whose rows have changed.
    pub async fn wake_others(&self, unwanted: &[(Resource, Row)]) -> Result<(), Failure> {
        let mut by_partition = vec![vec![]; self.count()];
        for row in unwanted {
            by_partition[partition_of(&row.0, self.count())].push(row);
        }
        let wake = self.0.iter().zip(by_partition).map(|(table, rows)| table.wake_others(rows));
        join_all(wake).await.into_iter().collect()
    }
}

impl Index<usize> for Partitions {
    type Output = Table;

    fn index(&self, partition: usize) -> &Table {
        &self.0[partition]
    }
}
