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

/// One row of `apply`'s result.
struct Note<'a>(&'a Row);

impl<'a> Note<'a> {
    fn verdict(&self) -> &'a str {
        self.0.get(0)
    }

    fn acquire(&self) -> usize {
        self.0.get::<_, i32>(1) as usize - 1
    }

    fn xid(&self) -> &'a str {
        self.0.get(2)
    }

    fn number(&self) -> i64 {
        self.0.get(3)
    }

    fn detail(&self) -> &'a str {
        self.0.get(4)
    }

    fn is_about_an_xid(&self) -> bool {
        self.0.get::<_, Option<&str>>(2).is_some()
    }
}

pub(super) fn of_writes(writes: &[Write<'_>], rows: &RowArrays<'_>, notes: &[Row]) -> Vec<Outcome> {
    let mut fence = None;
    let mut by_xid = HashMap::default();
    let mut refusals = HashMap::default();
    let mut holders: HashMap<usize, Vec<Holder>> = HashMap::default();
    for note in notes.iter().map(Note) {
        match note.verdict() {
            "fence" => fence = Some(note.number()),
            "holder" => {
                let (acquire, index) = rows.origin(note.number());
                holders
                    .entry(acquire)
                    .or_default()
                    .push(Holder { index, lock: lock(note.detail()) });
            }
            _ if note.is_about_an_xid() => drop(by_xid.insert(note.xid(), note)),
            _ => drop(refusals.insert(note.acquire(), note)),
        }
    }

    let mut acquires = 0..;
    let outcome = |write: &Write<'_>| {
        let xid = write.request.xid().expect("every write has an xid");
        let acquire =
            matches!(write.request, Request::Acquire(_)).then(|| acquires.next()).flatten();
        let note = acquire.map_or_else(|| by_xid.get(xid.as_str()), |n| refusals.get(&n));
        let Some(note) = note else {
            return Outcome::Done(Ok(match acquire {
                Some(_) => {
                    Answer::Grant(Grant { fence: Some(fence.expect("acquires draw a fence")) })
                }
                None => Answer::Released(Released { rows: 0 }),
            }));
        };
        Outcome::Done(match note.verdict() {
            "held" => {
                return Outcome::Seen(holders.remove(&note.acquire()).expect("a holder is named"));
            }
            "missed" => return Outcome::Missed,
            "gave_way" => return Outcome::GaveWay,
            "released" => Ok(Answer::Released(Released { rows: note.number().unsigned_abs() })),
            "marked" => Ok(Answer::Marked),
            "renewed" => Ok(Answer::Lease(Lease { remaining: from_micros(note.number()) })),
            "no_lease" => Err(Error::NoLease { xid: xid.clone() }),
            "closed" => {
                Err(Error::Closed { xid: xid.clone(), reason: close_reason(note.detail()) })
            }
            other => unreachable!("apply has no verdict {other}"),
        })
    };
    writes.iter().map(outcome).collect()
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
