//! The requests that concern all rows of one xid.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use crate::{
    CloseReason, Error, Filter, Lease, ListLocks, Locks, MarkRollbacking, ReleaseTransaction,
    Released, Renew, Resource, Xid,
};

/// The lease in a renewal that is sent only for its refusal. Any valid one would do.
const PROBE_LEASE: Duration = Duration::from_secs(1);

/// Sends them to the partitions of the resources that were noted, or to all if there are none.
#[derive(Clone, Debug)]
pub(crate) struct Requests {
    pub locks: Locks,
    pub xid: Xid,
    resources: Arc<Mutex<BTreeSet<Resource>>>,
}

impl Requests {
    pub fn new(locks: Locks, xid: Xid) -> Self {
        Self { locks, xid, resources: Arc::default() }
    }

    /// Only for whoever has made the xid up, and so knows every resource in which it asks for rows.
    pub fn note_resource(&self, resource: &Resource) {
        self.resources.lock().unwrap_or_else(PoisonError::into_inner).insert(resource.clone());
    }

    pub fn resources(&self) -> Vec<Resource> {
        self.resources.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }

    pub async fn renew(&self, lease: Duration) -> Result<Lease, Error> {
        self.locks.renew(Renew::new(self.xid.clone(), lease).resources(self.resources())).await
    }

    pub async fn mark(&self) -> Result<(), Error> {
        let mark = MarkRollbacking::new(self.xid.clone()).resources(self.resources());
        self.locks.mark_rollbacking(mark).await
    }

    pub async fn release(&self) -> Result<Released, Error> {
        let release = ReleaseTransaction::new(self.xid.clone()).close().resources(self.resources());
        self.locks.release_transaction(release).await
    }

    /// A listing needs every partition, whatever resources were noted.
    pub async fn has_rows(&self) -> Result<bool, Error> {
        let any_row = ListLocks::new(Filter::default().xid(self.xid.clone())).limit(1);
        Ok(!self.locks.list_locks(any_row).await?.items.is_empty())
    }

    /// Why the xid has no rows any more. It has no lease either, so the renewal only asks.
    pub async fn why_closed(&self) -> Result<CloseReason, Error> {
        match self.renew(PROBE_LEASE).await {
            Err(Error::Closed { reason, .. }) => Ok(reason),
            Ok(_) | Err(Error::NoLease { .. }) => Ok(CloseReason::Released),
            Err(failure) => Err(failure),
        }
    }

    pub fn closed(&self, reason: CloseReason) -> Error {
        Error::Closed { xid: self.xid.clone(), reason }
    }
}
