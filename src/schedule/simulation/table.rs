//! The lock table, as plainly as it can be written.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, UNIX_EPOCH},
};

use crate::model::{
    Acquire, Answer, BranchId, CloseReason, Error, Grant, Holder, Lock, Look, Outcome, Released,
    Request, Resource, Row, Status, Write, Xid,
};

pub type Key = (Resource, Row);

#[derive(Clone, Debug)]
pub struct Hold {
    pub xid: Xid,
    pub status: Status,
    /// Each branch that has the row, with the number of the first acquire that took it.
    pub branches: BTreeMap<BranchId, usize>,
}

#[derive(Default)]
pub struct Table {
    pub rows: BTreeMap<Key, Hold>,
    pub closed: BTreeSet<Xid>,
    /// The rows that acquires have gained since this was last emptied, each with its acquire.
    pub gained: Vec<(Key, usize)>,
}

pub fn keys(request: &Request) -> Vec<Key> {
    let Some((resource, rows)) = request.rows() else { return vec![] };
    rows.sorted().iter().map(|row| (resource.clone(), row.clone())).collect()
}

/// Whether `release` ends the hold of `branch` of its xid on `key`.
pub fn covers(release: &Request, key: &Key, branch: BranchId) -> bool {
    match release {
        Request::ReleaseBranch(it) => it.branch_id == branch,
        Request::ReleaseRows(_) => keys(release).contains(key),
        other => other.releases_all(),
    }
}

impl Table {
    /// One commit. `interfere` may replace an acquire that would be granted by another outcome.
    pub fn write(
        &mut self,
        writes: &[Write<'_>],
        mut interfere: impl FnMut(&Write<'_>) -> Option<Outcome>,
    ) -> Vec<Outcome> {
        let acquires = writes.iter().filter(|write| write.request.wants_rows());
        let wanted: Vec<Key> = acquires.flat_map(|write| keys(write.request)).collect();
        assert_eq!(
            wanted.len(),
            BTreeSet::from_iter(&wanted).len(),
            "acquires in a batch share a row"
        );
        let ended: Vec<_> = writes
            .iter()
            .map(|it| (!it.request.wants_rows()).then(|| self.end(it.request)))
            .collect();
        let outcome = |(write, ended): (&Write<'_>, Option<Answer>)| match write.request {
            Request::Acquire(acquire) => {
                self.acquire(acquire, &keys(write.request), || interfere(write))
            }
            _ => Outcome::Done(Ok(ended.expect("it is an ending"))),
        };
        writes.iter().zip(ended).map(outcome).collect()
    }

    pub fn look(&self, look: &Look) -> Outcome {
        Outcome::Seen(self.holders(&look.rows, look.except.as_ref()))
    }

    pub fn blocker(&self, key: &Key, xid: Option<&Xid>) -> Option<&Hold> {
        self.rows.get(key).filter(|hold| Some(&hold.xid) != xid)
    }

    pub fn end(&mut self, request: &Request) -> Answer {
        let (xid, before) = (request.xid().expect("it has an xid"), self.rows.len());
        let marks = matches!(request, Request::MarkRollbacking(_));
        if marks || matches!(request, Request::ReleaseTransaction(it) if it.close) {
            self.closed.insert(xid.clone());
        }
        self.rows.retain(|key, hold| {
            if hold.xid == *xid {
                hold.branches.retain(|&branch, _| !covers(request, key, branch));
                hold.status = if marks { Status::Rollbacking } else { hold.status };
            }
            !hold.branches.is_empty()
        });
        let rows = (before - self.rows.len()) as u64;
        if marks { Answer::Marked } else { Answer::Released(Released { rows }) }
    }

    fn acquire(
        &mut self,
        acquire: &Acquire,
        keys: &[Key],
        interfere: impl FnOnce() -> Option<Outcome>,
    ) -> Outcome {
        let Acquire { xid, branch_id, .. } = acquire;
        let has = |key| {
            self.rows
                .get(key)
                .is_some_and(|it| it.xid == *xid && it.branches.contains_key(branch_id))
        };
        let granted = Outcome::Done(Ok(Answer::Grant(Grant { fence: Some(0) })));
        if keys.iter().all(has) {
            return granted;
        }
        if self.closed.contains(xid) {
            return Outcome::Done(Err(Error::Closed {
                xid: xid.clone(),
                reason: CloseReason::Released,
            }));
        }
        let holders = self.holders(keys, Some(xid));
        if !holders.is_empty() {
            return Outcome::Seen(holders);
        }
        if let Some(outcome) = interfere() {
            return outcome;
        }
        let number = acquire.transaction_id.expect("callers number their acquires") as usize;
        for key in keys {
            let hold = self.rows.entry(key.clone()).or_insert_with(|| {
                self.gained.push((key.clone(), number));
                Hold { xid: xid.clone(), status: Status::Locked, branches: BTreeMap::new() }
            });
            hold.branches.entry(*branch_id).or_insert(number);
        }
        granted
    }

    fn holders(&self, keys: &[Key], except: Option<&Xid>) -> Vec<Holder> {
        let holder = |(index, key): (usize, &Key)| {
            let Hold { xid, status, .. } = self.blocker(key, except)?.clone();
            let lock = Lock {
                row_key: String::new(),
                resource_id: key.0.masked(),
                table: key.1.table.to_string(),
                pk: key.1.pk.to_string(),
                xid,
                transaction_id: None,
                branch_id: 0.into(),
                owner: None,
                status,
                since: UNIX_EPOCH,
                age: Duration::ZERO,
            };
            Some(Holder { index, lock })
        };
        let mut holders: Vec<Holder> = keys.iter().enumerate().filter_map(holder).collect();
        holders.sort_by_key(|holder| holder.lock.status != Status::Rollbacking);
        holders
    }
}
