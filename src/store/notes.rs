//! Reads the notes that `apply` and `look` return.

use std::time::UNIX_EPOCH;

use foldhash::HashMap;
use serde::Deserialize;
use tokio_postgres::Row;

use super::{batch::RowArrays, from_micros};
use crate::model::{
    Answer, CloseReason, Error, Grant, Holder, Lease, Lock, Outcome, Released, Request, Status,
    Write, Xid, mask,
};

/// What `apply` has said. Each note is a verdict, a value and a subject, joined by spaces.
#[derive(Default)]
pub(super) struct Notes<'a> {
    pub met_a_lock: bool,
    fence: Option<i64>,
    /// By the number of the acquire, from 0.
    refusals: HashMap<usize, &'a str>,
    holders: HashMap<usize, Vec<Holder>>,
    /// The verdict and the value of each request that is not an acquire.
    by_xid: HashMap<&'a str, (&'a str, &'a str)>,
}

impl<'a> Notes<'a> {
    pub fn read(all: Vec<&'a str>, rows: &RowArrays<'_>) -> Self {
        let mut notes = Self::default();
        for note in all {
            let mut parts = note.splitn(3, ' ');
            let [verdict, value, subject] = [(); 3].map(|()| parts.next().unwrap_or_default());
            match verdict {
                "met_a_lock" => notes.met_a_lock = true,
                "fence" => notes.fence = Some(number(value)),
                "refused" => _ = notes.refusals.insert(number(subject) as usize - 1, value),
                "holder" => {
                    let (acquire, index) = rows.origin(number(value));
                    notes
                        .holders
                        .entry(acquire)
                        .or_default()
                        .push(Holder { index, lock: lock(subject) });
                }
                _ => _ = notes.by_xid.insert(subject, (verdict, value)),
            }
        }
        notes
    }

    pub fn outcomes(mut self, writes: &[Write<'_>]) -> Vec<Outcome> {
        let mut acquires = 0;
        let outcome = |write: &Write<'_>| match write.request {
            Request::Acquire(acquire) => {
                acquires += 1;
                self.of_acquire(acquires - 1, &acquire.xid)
            }
            other => Outcome::Done(self.of_xid(other.xid().expect("every write has an xid"))),
        };
        writes.iter().map(outcome).collect()
    }

    fn of_acquire(&mut self, acquire: usize, xid: &Xid) -> Outcome {
        match self.refusals.get(&acquire).copied() {
            None => {
                let fence = self.fence.expect("a batch with acquires draws a fence");
                Outcome::Done(Ok(Answer::Grant(Grant { fence: Some(fence) })))
            }
            Some("held") => {
                Outcome::Seen(self.holders.remove(&acquire).expect("a holder is named"))
            }
            Some("missed") => Outcome::Missed,
            Some("gave_way") => Outcome::GaveWay,
            Some(reason) => Outcome::Done(Err(closed(xid, reason))),
        }
    }

    fn of_xid(&self, xid: &Xid) -> Result<Answer, Error> {
        match self.by_xid.get(xid.as_str()).copied().unwrap_or(("released", "0")) {
            ("released", rows) => {
                Ok(Answer::Released(Released { rows: number(rows).unsigned_abs() }))
            }
            ("marked", _) => Ok(Answer::Marked),
            ("renewed", left) => Ok(Answer::Lease(Lease { remaining: from_micros(number(left)) })),
            ("no_lease", _) => Err(Error::NoLease { xid: xid.clone() }),
            ("closed", reason) => Err(closed(xid, reason)),
            (other, _) => unreachable!("apply has no verdict {other}"),
        }
    }
}

fn number(text: &str) -> i64 {
    text.parse().expect("apply writes a number here")
}

fn closed(xid: &Xid, reason: &str) -> Error {
    Error::Closed { xid: xid.clone(), reason: close_reason(reason) }
}

pub(super) fn of_looks(count: usize, rows: &RowArrays<'_>, notes: &[Row]) -> Vec<Outcome> {
    let mut holders = vec![vec![]; count];
    for note in notes {
        let (look, index) = rows.origin(note.get(0));
        holders[look].push(Holder { index, lock: lock(note.get(1)) });
    }
    holders.into_iter().map(Outcome::Seen).collect()
}

/// About how many row versions the batch has left for vacuum.
pub(super) fn dead_rows(writes: &[Write<'_>], outcomes: &[Outcome]) -> u64 {
    let dead = |(write, outcome): (&Write<'_>, &Outcome)| match outcome {
        Outcome::Done(Ok(Answer::Grant(_))) => 0,
        Outcome::Done(Ok(Answer::Released(released))) => released.rows,
        _ => write.request.row_count().max(1) as u64,
    };
    writes.iter().zip(outcomes).map(dead).sum()
}

/// A lock as `describe` lists its fields. Seata's table lets other writers leave most of them null.
#[derive(Deserialize)]
struct Described {
    row_key: String,
    resource_id: Option<String>,
    table: Option<String>,
    pk: Option<String>,
    xid: Option<String>,
    transaction_id: Option<i64>,
    branch_id: i64,
    owner: Option<String>,
    status: i32,
    since: Option<i64>,
    age: Option<i64>,
}

pub(super) fn lock(described: &str) -> Lock {
    let it: Described = serde_json::from_str(described).expect("describe returns a lock");
    Lock {
        row_key: mask_row_key(&it.row_key),
        resource_id: mask(&it.resource_id.unwrap_or_default()).into_owned(),
        table: it.table.unwrap_or_default(),
        pk: it.pk.unwrap_or_default(),
        xid: Xid::stored(&it.xid.unwrap_or_default()),
        transaction_id: it.transaction_id,
        branch_id: it.branch_id.into(),
        owner: it.owner,
        status: status(it.status),
        since: UNIX_EPOCH + from_micros(it.since.unwrap_or(0)),
        age: from_micros(it.age.unwrap_or(0)),
    }
}

pub(super) fn mask_row_key(row_key: &str) -> String {
    let (resource, row) = row_key.split_at(row_key.find("^^^").unwrap_or(row_key.len()));
    format!("{}{row}", mask(resource))
}

pub(super) fn status(code: i32) -> Status {
    if code == 1 { Status::Rollbacking } else { Status::Locked }
}

pub(super) fn close_reason(name: &str) -> CloseReason {
    CloseReason::from_name(name).expect("only rowlock writes closures")
}
