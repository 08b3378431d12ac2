//! Pages of locks, transactions and audit entries. Dropping any of these futures changes nothing.

use std::time::UNIX_EPOCH;

use tokio_postgres::{Row, types::Type};

use super::{Store, connection::Arguments, from_micros, millis, notes};
use crate::model::{
    AuditEntry, Error, Filter, ListAudit, ListLocks, ListTransactions, Lock, MASK, Page, Paging,
    Resource, Status, Transaction, Xid, mask,
};

/// Listings can be slow, and must not take the connections that locks need.
pub(super) const READERS: usize = 4;

impl Store {
    /// Runs a listing or a survey when one of the [`READERS`] is free.
    pub(super) async fn read(
        &self,
        sql: &str,
        arguments: &Arguments<'_>,
    ) -> Result<Vec<Row>, Error> {
        let (limit, patience) = (self.max_requests_in_flight, self.request_timeout);
        let overloaded = |_| Error::Overloaded { setting: "max_requests_in_flight", limit };
        let _admitted = self.reads.try_acquire().map_err(overloaded)?;
        let read = async {
            let _reader = self.readers.acquire().await;
            let mut connection = self.connections.get(patience).await?;
            connection.query_or_cancel(sql, arguments).await.map_err(|failure| failure.to_string())
        };
        self.connections.within(patience, read).await
    }

    pub async fn list_locks(&self, request: ListLocks) -> Result<Page<Lock>, Error> {
        let read = |row: &Row| notes::lock(row.get(1));
        self.filtered("locks", &self.sql.list_locks, request.filter, &request.paging, read).await
    }

    pub async fn list_transactions(
        &self,
        request: ListTransactions,
    ) -> Result<Page<Transaction>, Error> {
        let read = |row: &Row| Transaction {
            xid: Xid::stored(row.get(1)),
            transaction_id: row.get(2),
            rows: row.get::<_, i64>(3).unsigned_abs(),
            status: notes::status(row.get(4)),
            owner: row.get(5),
            since: UNIX_EPOCH + from_micros(row.get(6)),
            age: from_micros(row.get(7)),
            lease: row.get::<_, Option<i64>>(8).map(from_micros),
        };
        let sql = &self.sql.list_transactions;
        self.filtered("transactions", sql, request.filter, &request.paging, read).await
    }

    pub async fn list_audit(&self, request: ListAudit) -> Result<Page<AuditEntry>, Error> {
        let read = |row: &Row| AuditEntry {
            xid: Xid::stored(row.get(1)),
            action: notes::close_reason(row.get(2)),
            at: row.get(3),
            operator: row.get(4),
            reason: row.get(5),
            released: row.get::<_, i32>(6).unsigned_abs().into(),
            row_keys: row.get::<_, Vec<&str>>(7).into_iter().map(notes::mask_row_key).collect(),
        };
        let xid = request.xid.as_ref().map(Xid::as_str);
        self.page(
            "audit entries",
            &self.sql.list_audit,
            &[(&xid, Type::TEXT)],
            &request.paging,
            read,
        )
        .await
    }

    async fn filtered<T>(
        &self,
        listing: &str,
        sql: &str,
        filter: Filter,
        paging: &Paging,
        read: impl Fn(&Row) -> T,
    ) -> Result<Page<T>, Error> {
        filter.validate()?;
        let resources = match &filter.resource {
            Some(resource) => Some(self.resources_named(resource).await?),
            None => None,
        };
        let arguments: &Arguments = &[
            (&filter.xid.as_ref().map(Xid::as_str), Type::TEXT),
            (&filter.transaction_id, Type::INT8),
            (&filter.branch_id.map(i64::from), Type::INT8),
            (&resources, Type::TEXT_ARRAY),
            (&filter.table.as_deref().map(|table| self.key_mode.table(table)), Type::TEXT),
            (&filter.pk.as_deref().map(|pk| self.key_mode.pk(pk)), Type::TEXT),
            (&filter.owner, Type::TEXT),
            (&filter.status.map(|status| status == Status::Rollbacking), Type::BOOL),
            // A thousand years: older than any lock, and within the range of an interval.
            (&filter.older_than.map(|age| millis(age).min(1 << 45)), Type::INT8),
        ];
        self.page(listing, sql, arguments, paging, read).await
    }

    /// The stored resources that `resource` names, itself or as their masked form.
    async fn resources_named(&self, resource: &Resource) -> Result<Vec<String>, Error> {
        let name = resource.unmasked();
        let Some((start, _)) = name.split_once(MASK) else {
            return Ok(vec![name.to_owned()]);
        };
        let arguments: &Arguments = &[(&start, Type::TEXT)];
        let rows = self.read(&self.sql.resources, arguments).await?;
        let stored = rows.iter().map(|row| row.get::<_, String>(0));
        Ok(stored.filter(|stored| stored == name || mask(stored) == name).collect())
    }

    /// Runs a listing whose last arguments are the limit and the position to go on from, and whose
    /// first column is each row's position.
    async fn page<T>(
        &self,
        listing: &str,
        sql: &str,
        arguments: &Arguments<'_>,
        paging: &Paging,
        read: impl Fn(&Row) -> T,
    ) -> Result<Page<T>, Error> {
        let limit = paging.limit()?;
        let after = paging.after.as_ref().map(|it| self.cursors.open(listing, it)).transpose()?;
        let one_more = limit as i64 + 1;
        let arguments = [arguments, &[(&one_more, Type::INT8), (&after, Type::TEXT)]].concat();
        let rows = self.read(sql, &arguments).await?;
        Ok(Page {
            items: rows.iter().take(limit).map(read).collect(),
            next: (rows.len() > limit).then(|| self.cursors.seal(listing, rows[limit - 1].get(0))),
        })
    }
}
