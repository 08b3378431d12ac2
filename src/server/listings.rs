//! The `GET` routes under `/v1`: each query, and the page that answers it.
//!
//! The comments on these types are the descriptions in `/openapi.json`.

use std::{str::FromStr, time::Duration};

use actix_web::{
    error::QueryPayloadError,
    http::{StatusCode, header},
    web,
};
use rowlock::{Filter, ListAudit, ListLocks, ListTransactions, ListWaits};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use utoipa::{IntoParams, ToSchema};

use super::{
    answers::{AuditEntry, Lock, Transaction, Wait, all},
    given::Given,
    refusal::Refusal,
    routes::{Call, Reply, json_response},
};

/// The answer of a `GET` route.
pub trait Listing: Serialize + ToSchema + Sized + 'static {
    /// The name of the handle's method, which is also its name in metrics and in OpenAPI.
    const NAME: &'static str;
    /// Its fields are text, because the query parser's errors about numbers name no field.
    type Query: DeserializeOwned + IntoParams;

    /// Dropping the future changes nothing.
    async fn fetch(locks: &rowlock::Locks, query: Self::Query) -> Result<Self, Refusal>;
}

pub async fn serve<L: Listing>(call: Call<'_>) -> Reply {
    let query = web::Query::<L::Query>::from_query(call.query).map_err(|error| match error {
        QueryPayloadError::Deserialize(problem) => Refusal::invalid_field_in("query", problem),
        other => Refusal::invalid("query", other),
    })?;
    let mut response = json_response(StatusCode::OK, &L::fetch(&call.state.locks, query.0).await?);
    let never_stale = header::HeaderValue::from_static("no-store");
    response.headers_mut().insert(header::CACHE_CONTROL, never_stale);
    Ok(response)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct FilterQuery {
    #[param(pattern = r"^[^\x00]+$")]
    xid: Option<String>,
    #[param(value_type = Option<i64>)]
    transaction_id: Option<String>,
    /// Also matches the rows that this branch re-entered.
    #[param(value_type = Option<i64>)]
    branch_id: Option<String>,
    /// In full, or masked as replies show it.
    #[param(pattern = r"^[^\x00]+$")]
    resource_id: Option<String>,
    #[param(pattern = r"^[^\x00]*$")]
    table: Option<String>,
    #[param(pattern = r"^[^\x00]*$")]
    pk: Option<String>,
    #[param(pattern = r"^[^\x00]*$")]
    owner: Option<String>,
    /// `locked` or `rollbacking`.
    #[param(pattern = "^(locked|rollbacking)$")]
    status: Option<String>,
    /// Only locks that have been held for at least this long.
    #[param(value_type = Option<u64>, format = "uint64")]
    older_than_ms: Option<String>,
    /// The size of a page. The default is 100.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    limit: Option<String>,
    /// The `next` of an earlier page.
    after: Option<String>,
}

impl FilterQuery {
    fn filter(&self) -> Result<Filter, Refusal> {
        let older_than = number("older_than_ms", &self.older_than_ms)?.map(Duration::from_millis);
        Ok(Filter::default()
            .given(parsed(&self.xid)?, Filter::xid)
            .given(number("transaction_id", &self.transaction_id)?, Filter::transaction_id)
            .given(number::<i64>("branch_id", &self.branch_id)?, Filter::branch_id)
            .given(parsed(&self.resource_id)?, Filter::resource)
            .given(self.table.as_deref(), Filter::table)
            .given(self.pk.as_deref(), Filter::pk)
            .given(self.owner.as_deref(), Filter::owner)
            .given(parsed(&self.status)?, Filter::status)
            .given(older_than, Filter::older_than))
    }
}

/// The locks that match, in the order of their row keys.
#[derive(Serialize, ToSchema)]
pub struct Locks {
    locks: Vec<Lock>,
    /// The `after` of the next page, or null on the last.
    #[schema(required)]
    next: Option<String>,
}

impl Listing for Locks {
    const NAME: &'static str = "list_locks";
    type Query = FilterQuery;

    async fn fetch(locks: &rowlock::Locks, query: FilterQuery) -> Result<Self, Refusal> {
        let request = ListLocks::new(query.filter()?)
            .given(number("limit", &query.limit)?, ListLocks::limit)
            .given(query.after, ListLocks::after);
        let page = locks.list_locks(request).await?;
        Ok(Self { locks: all(page.items), next: page.next })
    }
}

/// The transactions with at least one lock that matches, oldest first.
///
/// It reads all locks unless an xid is given.
#[derive(Serialize, ToSchema)]
pub struct Transactions {
    transactions: Vec<Transaction>,
    /// The `after` of the next page, or null on the last.
    #[schema(required)]
    next: Option<String>,
}

impl Listing for Transactions {
    const NAME: &'static str = "list_transactions";
    type Query = FilterQuery;

    async fn fetch(locks: &rowlock::Locks, query: FilterQuery) -> Result<Self, Refusal> {
        let request = ListTransactions::new(query.filter()?)
            .given(number("limit", &query.limit)?, ListTransactions::limit)
            .given(query.after, ListTransactions::after);
        let page = locks.list_transactions(request).await?;
        Ok(Self { transactions: all(page.items), next: page.next })
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct NoQuery {}

/// The requests that are waiting in this server, in arrival order.
#[derive(Serialize, ToSchema)]
pub struct Waits {
    waits: Vec<Wait>,
}

impl Listing for Waits {
    const NAME: &'static str = "list_waits";
    type Query = NoQuery;

    async fn fetch(locks: &rowlock::Locks, _: NoQuery) -> Result<Self, Refusal> {
        Ok(Self { waits: all(locks.list_waits(ListWaits::new()).await?) })
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct AuditQuery {
    #[param(pattern = r"^[^\x00]+$")]
    xid: Option<String>,
    /// The size of a page. The default is 100.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    limit: Option<String>,
    /// The `next` of an earlier page.
    after: Option<String>,
}

/// Forced releases and expiries, newest first.
#[derive(Serialize, ToSchema)]
pub struct Audit {
    entries: Vec<AuditEntry>,
    /// The `after` of the next page, or null on the last.
    #[schema(required)]
    next: Option<String>,
}

impl Listing for Audit {
    const NAME: &'static str = "list_audit";
    type Query = AuditQuery;

    async fn fetch(locks: &rowlock::Locks, query: AuditQuery) -> Result<Self, Refusal> {
        let request = ListAudit::new()
            .given(parsed(&query.xid)?, ListAudit::xid)
            .given(number("limit", &query.limit)?, ListAudit::limit)
            .given(query.after, ListAudit::after);
        let page = locks.list_audit(request).await?;
        Ok(Self { entries: all(page.items), next: page.next })
    }
}

fn parsed<T: FromStr>(text: &Option<String>) -> Result<Option<T>, T::Err> {
    text.as_deref().map(str::parse).transpose()
}

fn number<T: FromStr>(field: &str, text: &Option<String>) -> Result<Option<T>, Refusal> {
    let number = text.as_deref().map(|text| text.trim().parse()).transpose();
    number.map_err(|_| Refusal::invalid(field, "it is not a whole number, or is out of range"))
}
