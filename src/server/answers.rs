//! The library's answers as JSON.
//!
//! The comments on these types are the descriptions in `/openapi.json`. 64-bit numbers are written
//! as strings, because Seata's ids exceed what JavaScript can hold.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;
use utoipa::ToSchema;

pub fn all<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(U::from).collect()
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// RFC 3339. Another writer may have stored a time that it cannot express.
fn timestamp(time: SystemTime) -> String {
    let end_of_9999 = UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_millis(time.clamp(UNIX_EPOCH, end_of_9999)).to_string()
}

/// It is done.
#[derive(Serialize, ToSchema)]
pub struct Done {}

/// The rows are held, durably.
#[derive(Serialize, ToSchema)]
pub struct Grant {
    /// Greater than the fence of every earlier grant of any of these rows to another xid. Null
    /// for a grant of no rows.
    #[schema(required, example = "1042")]
    fence: Option<String>,
}

impl From<rowlock::Grant> for Grant {
    fn from(grant: rowlock::Grant) -> Self {
        Self { fence: grant.fence.map(|fence| fence.to_string()) }
    }
}

/// What the check saw.
#[derive(Serialize, ToSchema)]
pub struct Lockable {
    /// Whether no other xid held any of the rows.
    lockable: bool,
    /// At most 16 of the locks in the way, rollbacking ones first.
    holders: Vec<Lock>,
}

impl From<rowlock::Lockable> for Lockable {
    fn from(seen: rowlock::Lockable) -> Self {
        Self { lockable: seen.lockable, holders: all(seen.holders) }
    }
}

/// The release is committed.
#[derive(Serialize, ToSchema)]
pub struct Released {
    /// How many rows came free.
    released: u64,
}

impl From<rowlock::Released> for Released {
    fn from(released: rowlock::Released) -> Self {
        Self { released: released.rows }
    }
}

/// The lease is renewed.
#[derive(Serialize, ToSchema)]
pub struct Lease {
    /// What is left of it, by the database's clock.
    remaining_ms: u64,
}

impl From<rowlock::Lease> for Lease {
    fn from(lease: rowlock::Lease) -> Self {
        Self { remaining_ms: millis(lease.remaining) }
    }
}

/// One held row, in its stored spelling and with any password masked.
#[derive(Serialize, ToSchema)]
pub struct Lock {
    /// `resource^^^table^^^pk`.
    row_key: String,
    resource_id: String,
    table: String,
    pk: String,
    xid: String,
    #[schema(required)]
    transaction_id: Option<String>,
    /// The earliest branch that still holds the row.
    branch_id: String,
    #[schema(required)]
    owner: Option<String>,
    #[schema(pattern = "^(locked|rollbacking)$")]
    status: String,
    /// When the row was taken.
    #[schema(format = DateTime)]
    since: String,
    /// How long ago that was, by the database's clock.
    age_ms: u64,
}

impl From<rowlock::Lock> for Lock {
    fn from(lock: rowlock::Lock) -> Self {
        Self {
            row_key: lock.row_key,
            resource_id: lock.resource_id,
            table: lock.table,
            pk: lock.pk,
            xid: lock.xid.as_str().to_owned(),
            transaction_id: lock.transaction_id.map(|id| id.to_string()),
            branch_id: lock.branch_id.to_string(),
            owner: lock.owner,
            status: lock.status.to_string(),
            since: timestamp(lock.since),
            age_ms: millis(lock.age),
        }
    }
}

/// An xid that holds locks.
#[derive(Serialize, ToSchema)]
pub struct Transaction {
    xid: String,
    #[schema(required)]
    transaction_id: Option<String>,
    /// How many rows it holds, in all resources.
    rows: u64,
    #[schema(pattern = "^(locked|rollbacking)$")]
    status: String,
    /// One of the owner labels on its locks.
    #[schema(required)]
    owner: Option<String>,
    /// When its oldest lock was taken.
    #[schema(format = DateTime)]
    since: String,
    /// How long ago that was, by the database's clock.
    age_ms: u64,
    /// What is left of its lease, or null without one.
    #[schema(required)]
    lease_ms: Option<u64>,
}

impl From<rowlock::Transaction> for Transaction {
    fn from(transaction: rowlock::Transaction) -> Self {
        Self {
            xid: transaction.xid.as_str().to_owned(),
            transaction_id: transaction.transaction_id.map(|id| id.to_string()),
            rows: transaction.rows,
            status: transaction.status.to_string(),
            owner: transaction.owner,
            since: timestamp(transaction.since),
            age_ms: millis(transaction.age),
            lease_ms: transaction.lease.map(millis),
        }
    }
}

/// Who waits for which row, held by whom.
#[derive(Serialize, ToSchema)]
pub struct Edge {
    /// Null for a check without an xid.
    #[schema(required)]
    waiter: Option<String>,
    resource_id: String,
    table: String,
    pk: String,
    holder: String,
}

impl From<rowlock::Edge> for Edge {
    fn from(edge: rowlock::Edge) -> Self {
        Self {
            waiter: edge.waiter.map(|xid| xid.as_str().to_owned()),
            resource_id: edge.resource_id,
            table: edge.table,
            pk: edge.pk,
            holder: edge.holder.as_str().to_owned(),
        }
    }
}

/// A request that is waiting for rows.
#[derive(Serialize, ToSchema)]
pub struct Wait {
    /// Null for a check without an xid.
    #[schema(required)]
    xid: Option<String>,
    /// Null for a check.
    #[schema(required)]
    branch_id: Option<String>,
    #[schema(required)]
    owner: Option<String>,
    resource_id: String,
    /// At most 16 of the rows in its way, as last seen. Empty while a row is changing hands.
    blocked_by: Vec<Edge>,
    waited_ms: u64,
    /// How much longer it will wait.
    remaining_ms: u64,
}

impl From<rowlock::Wait> for Wait {
    fn from(wait: rowlock::Wait) -> Self {
        Self {
            xid: wait.xid.map(|xid| xid.as_str().to_owned()),
            branch_id: wait.branch_id.map(|id| id.to_string()),
            owner: wait.owner,
            resource_id: wait.resource_id,
            blocked_by: all(wait.blocked_by),
            waited_ms: millis(wait.waited),
            remaining_ms: millis(wait.remaining),
        }
    }
}

/// A transaction whose locks were ended by an operator or by its lease.
#[derive(Serialize, ToSchema)]
pub struct AuditEntry {
    xid: String,
    #[schema(pattern = "^(forced|expired)$")]
    action: String,
    #[schema(format = DateTime)]
    at: String,
    /// Who gave the order. Null for an expiry.
    #[schema(required)]
    operator: Option<String>,
    reason: String,
    /// How many rows were freed.
    released: u64,
    /// The row keys of all of them.
    row_keys: Vec<String>,
}

impl From<rowlock::AuditEntry> for AuditEntry {
    fn from(entry: rowlock::AuditEntry) -> Self {
        Self {
            xid: entry.xid.as_str().to_owned(),
            action: entry.action.to_string(),
            at: timestamp(entry.at),
            operator: entry.operator,
            reason: entry.reason,
            released: entry.released,
            row_keys: entry.row_keys,
        }
    }
}
