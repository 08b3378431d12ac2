//! Turns a batch into the arrays that `apply` and `look` take.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;
use tokio_postgres::types::Type;

use super::{
    Store,
    connection::Arguments,
    millis,
    notes::{self, Notes},
    settle::patience,
};
use crate::model::{
    Acquire, Failure, Look, MAX_BATCH_ROWS, Outcome, Request, Resource, Row, Write, Xid,
};

/// A plain insert is a fifth cheaper than one that skips taken rows, and wasted if it meets one. So
/// it is tried only after this many batches in a row have met none.
pub(super) const CALM_BATCHES: u64 = 8;

const MAX_HOLDERS: i32 = MAX_BATCH_ROWS as i32;

impl Store {
    /// Commits the writes in one transaction, and returns an outcome for each. `losses` counts how
    /// often their reply has been lost before.
    ///
    /// Dropping the future leaves the transaction unsettled.
    pub async fn write(&self, writes: &[Write<'_>], losses: u32) -> Result<Vec<Outcome>, Failure> {
        let mut acquires: Vec<(&Acquire, bool)> = Vec::with_capacity(writes.len());
        let (mut releases, mut closes, mut others) = (vec![], vec![], vec![]);
        for write in writes {
            match write.request {
                Request::Acquire(acquire) => acquires.push((acquire, write.gives_way)),
                Request::ReleaseTransaction(release) => {
                    releases.push(release.xid.as_str());
                    closes.extend(release.close.then_some(release.xid.as_str()));
                }
                other => others.push(to_json(other)),
            }
        }
        let rows = RowArrays::new(
            acquires.iter().map(|(it, _)| it.rows.sorted().iter().map(|row| (&it.resource, row))),
        );
        let mut named = column(writes, |write| write.request.xid().map(Xid::as_str));
        named.sort_unstable();
        let xids = column(&acquires, |(it, _)| it.xid.as_str());
        let branches = column(&acquires, |(it, _)| i64::from(it.branch_id));
        let transaction_ids = sparse(column(&acquires, |(it, _)| it.transaction_id));
        let owners = sparse(column(&acquires, |(it, _)| it.owner.as_deref()));
        let leases = sparse(column(&acquires, |(it, _)| it.lease.map(millis)));
        let gives_way = sparse(column(&acquires, |(_, gives_way)| gives_way.then_some(true)));
        let expects_free = self.calm_batches.load(Relaxed) >= CALM_BATCHES;
        let (xids, branches) = (unless_empty(xids), unless_empty(branches));
        let (releases, closes) = (unless_empty(releases), unless_empty(closes));
        let others = unless_empty(others);
        let arguments: [&Arguments; 3] = [
            &[
                (&named, Type::TEXT_ARRAY),
                (&xids, Type::TEXT_ARRAY),
                (&branches, Type::INT8_ARRAY),
                (&transaction_ids, Type::INT8_ARRAY),
                (&owners, Type::TEXT_ARRAY),
                (&leases, Type::INT8_ARRAY),
                (&gives_way, Type::BOOL_ARRAY),
            ],
            &rows.arguments(),
            &[
                (&releases, Type::TEXT_ARRAY),
                (&closes, Type::TEXT_ARRAY),
                (&others, Type::TEXT_ARRAY),
                (&expects_free, Type::BOOL),
                (&MAX_HOLDERS, Type::INT4),
            ],
        ];
        let size = writes.iter().map(|write| write.request.row_count()).sum();
        let reply = self.send_write(&arguments.concat(), patience(size, losses)).await?;
        let notes = Notes::read(reply[0].get(0), &rows);
        if notes.met_a_lock {
            self.calm_batches.store(0, Relaxed);
        } else if !acquires.is_empty() {
            self.calm_batches.fetch_add(1, Relaxed);
        }
        let outcomes = notes.outcomes(writes);
        self.dead_rows.fetch_add(notes::dead_rows(writes, &outcomes), Relaxed);
        Ok(outcomes)
    }

    /// Reads the holders for all of the looks in one snapshot. Dropping the future changes nothing.
    pub async fn look(&self, looks: &[&Look], losses: u32) -> Result<Vec<Outcome>, Failure> {
        let rows = RowArrays::new(
            looks.iter().map(|look| look.rows.iter().map(|(resource, row)| (resource, row))),
        );
        let except = column(looks, |look| look.except.as_ref().map(|xid| xid.as_str()));
        let claims = column(looks, |look| look.claim.map(millis));
        let arguments: [&Arguments; 3] = [
            &[(&except, Type::TEXT_ARRAY), (&claims, Type::INT8_ARRAY)],
            &rows.arguments(),
            &[(&MAX_HOLDERS, Type::INT4)],
        ];
        let notes = self.send_look(&arguments.concat(), patience(rows.pks.len(), losses)).await?;
        Ok(notes::of_looks(looks.len(), &rows, &notes))
    }
}

fn column<'a, T, C>(items: &'a [T], field: impl Fn(&'a T) -> C) -> Vec<C> {
    items.iter().map(field).collect()
}

/// PostgreSQL sets up memory for each array that it is given, and none for a null.
fn unless_empty<T>(array: Vec<T>) -> Option<Vec<T>> {
    (!array.is_empty()).then_some(array)
}

fn sparse<T>(array: Vec<Option<T>>) -> Option<Vec<Option<T>>> {
    array.iter().any(Option::is_some).then_some(array)
}

/// The rows of all requests, in the one order in which every coordinator inserts. Each resource and
/// table is sent once.
#[derive(Default)]
pub(super) struct RowArrays<'a> {
    resources: Vec<&'a str>,
    tables: Vec<&'a str>,
    /// For each row, its request and its table, counted from 1 as SQL does.
    requests: Vec<i32>,
    row_tables: Vec<i32>,
    pks: Vec<&'a str>,
    /// For each row, its place among the rows of its request.
    indexes: Vec<usize>,
}

impl<'a> RowArrays<'a> {
    fn new<R>(requests: impl Iterator<Item = R>) -> Self
    where
        R: Iterator<Item = (&'a Resource, &'a Row)>,
    {
        let mut rows = vec![];
        for (request, its_rows) in (1..).zip(requests) {
            rows.extend(its_rows.enumerate().map(|(index, (resource, row))| {
                (resource.unmasked(), &*row.table, &*row.pk, request, index)
            }));
        }
        rows.sort_unstable();
        let mut arrays = Self::default();
        for (resource, table, pk, request, index) in rows {
            if (arrays.resources.last(), arrays.tables.last()) != (Some(&resource), Some(&table)) {
                arrays.resources.push(resource);
                arrays.tables.push(table);
            }
            arrays.requests.push(request);
            arrays.row_tables.push(arrays.tables.len() as i32);
            arrays.pks.push(pk);
            arrays.indexes.push(index);
        }
        arrays
    }

    fn arguments(&self) -> Box<Arguments<'_>> {
        Box::new([
            (&self.resources as _, Type::TEXT_ARRAY),
            (&self.tables as _, Type::TEXT_ARRAY),
            (&self.requests as _, Type::INT4_ARRAY),
            (&self.row_tables as _, Type::INT4_ARRAY),
            (&self.pks as _, Type::TEXT_ARRAY),
        ])
    }

    /// The request that SQL's row `number` belongs to, and its place there, both counted from 0.
    pub fn origin(&self, number: i64) -> (usize, usize) {
        let row = number as usize - 1;
        (self.requests[row] as usize - 1, self.indexes[row])
    }
}

/// One of the less common writes, as `perform` reads it.
fn to_json(request: &Request) -> String {
    let mut object = match request {
        Request::ReleaseBranch(it) => {
            json!({"operation": "release_branch", "branch_id": i64::from(it.branch_id)})
        }
        Request::ReleaseRows(it) => {
            let rows: Vec<_> =
                it.rows.iter().map(|(table, pk)| format!("{table}^^^{pk}")).collect();
            json!({"operation": "release_rows", "resource": it.resource.unmasked(), "rows": rows})
        }
        Request::ForceRelease(it) => {
            json!({"operation": "force_release", "operator": it.operator, "reason": it.reason})
        }
        Request::MarkRollbacking(_) => json!({"operation": "mark_rollbacking"}),
        Request::Renew(it) => json!({"operation": "renew", "lease_ms": millis(it.lease)}),
        Request::Acquire(_) | Request::Check(_) | Request::ReleaseTransaction(_) => {
            unreachable!("{request:?} has arrays of its own")
        }
    };
    object["xid"] = request.xid().map(|xid| xid.as_str()).into();
    object.to_string()
}
