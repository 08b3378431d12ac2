//! Turns a batch into the arrays that `apply` and `look` take.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;
use tokio_postgres::types::Type;

use super::{Store, connection::Arguments, millis, notes, settle::patience};
use crate::model::{
    Acquire, Failure, Look, MAX_BATCH_ROWS, Outcome, Request, Resource, Row, Write,
};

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
        let xids = column(&acquires, |(it, _)| it.xid.as_str());
        let branches = column(&acquires, |(it, _)| i64::from(it.branch_id));
        let transaction_ids = column(&acquires, |(it, _)| it.transaction_id);
        let owners = column(&acquires, |(it, _)| it.owner.as_deref());
        let leases = column(&acquires, |(it, _)| it.lease.map(millis));
        let leases = leases.iter().any(Option::is_some).then_some(leases);
        let gives_way = column(&acquires, |&(_, gives_way)| gives_way);
        let gives_way = gives_way.contains(&true).then_some(gives_way);
        let arguments: [&Arguments; 3] = [
            &[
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
                (&MAX_HOLDERS, Type::INT4),
            ],
        ];
        let size = writes.iter().map(|write| write.request.row_count()).sum();
        let notes = self.send_write(&arguments.concat(), patience(size, losses)).await?;
        let outcomes = notes::of_writes(writes, &rows, &notes);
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
