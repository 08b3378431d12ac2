//! The `POST` routes: each body, the request that it stands for, and its answer.
//!
//! The comments on these types are the descriptions in `/openapi.json`.

use std::time::Duration;

use actix_web::http::StatusCode;
use rowlock::{
    Acquire, Check, Error, ForceRelease, MarkRollbacking, ReleaseBranch, ReleaseRows,
    ReleaseTransaction, Renew,
};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use utoipa::ToSchema;

use super::{
    State,
    answers::{Done, Grant, Lease, Lockable, Released},
    body::Allowance,
    fields::{Flag, Int64, LockKey, Millis, Resource, Row, Xid},
    given::Given,
    json::Source,
    refusal::Refusal,
    routes::{Call, Reply, json_response},
};

/// Seata keeps 2,000 characters of it.
const MAX_APPLICATION_DATA_BYTES: usize = 64 << 10;

/// The body of a `POST` route.
pub trait Operation: DeserializeOwned + ToSchema + 'static {
    /// The name of the handle's method, which is also its name in metrics and in OpenAPI.
    const NAME: &'static str;
    const ALLOWANCE: Allowance = Allowance::Releases;
    type Request: Send;
    type Answer: Serialize + ToSchema;

    fn parse(self, source: &Source<'_>) -> Result<Self::Request, Refusal>;

    /// Dropping the future does what dropping that of the handle's method does.
    async fn run(state: &State, request: Self::Request) -> Result<Self::Answer, Refusal>;
}

pub async fn serve<O: Operation>(call: Call<'_>) -> Reply {
    let Call { state, caller, query, declared_length, payload } = call;
    if !query.is_empty() {
        return Err(Refusal::invalid("query", "this route takes its fields in a JSON body"));
    }
    let body = state.bodies.read(payload, declared_length, O::ALLOWANCE).await?;
    let (max_rows, caller) = (state.max_rows, caller.to_owned());
    let request = body.parse(move |json| {
        let source = Source::new(json, max_rows, &caller);
        source.decode::<O>()?.parse(&source)
    });
    Ok(json_response(StatusCode::OK, &O::run(state, request.await?).await?))
}

/// Takes all of the rows for one branch, or none of them.
///
/// Repeating it is safe until the caller sends a release.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Acquire)]
pub struct AcquireBody {
    xid: Xid,
    branch_id: Int64,
    resource_id: Resource,
    lock_key: Option<LockKey>,
    #[schema(value_type = Option<Vec<Row>>)]
    rows: Option<IgnoredAny>,
    /// The default is the number after the xid's last `:`.
    transaction_id: Option<Int64>,
    /// Which service or session asks, for whoever is refused because of it.
    #[schema(pattern = r"^[^\x00]*$")]
    owner: Option<String>,
    /// Seata's `applicationData`, such as `{"autoCommit":false}`. A flag set directly wins.
    #[schema(max_length = 65536)]
    application_data: Option<String>,
    /// `false` says that the caller holds the rows in a local transaction, so that a rollbacking
    /// holder is `fail_fast`. The default is `true`.
    #[schema(value_type = Option<bool>)]
    auto_commit: Option<Flag>,
    /// Accepted because Seata's clients send it. There is no separate check to skip.
    #[serde(rename = "skip_check_lock")]
    #[schema(value_type = Option<bool>)]
    _skip_check_lock: Option<Flag>,
    /// How long to wait for the rows, holding none of them. The default is 0,
    /// and the most is the server's `max_wait`.
    #[schema(value_type = Option<u64>)]
    wait_ms: Option<Millis>,
    /// Gives the xid a lease, or extends it. When it lapses, all of the xid's rows are released.
    #[schema(value_type = Option<u64>, minimum = 1, maximum = 31622400000_u64)]
    lease_ms: Option<Millis>,
}

impl Operation for AcquireBody {
    const NAME: &'static str = "acquire";
    const ALLOWANCE: Allowance = Allowance::Acquires;
    type Request = (Acquire, Duration);
    type Answer = Grant;

    fn parse(self, source: &Source<'_>) -> Result<Self::Request, Refusal> {
        let wait = self.wait_ms.map_or(Duration::ZERO, |wait| wait.0);
        let rows = source.rows(self.lock_key, self.rows)?;
        let request =
            Acquire::new(self.xid.0.parse()?, self.branch_id.0, self.resource_id.0.parse()?, rows)
                .given(self.transaction_id.map(|id| id.0), Acquire::transaction_id)
                .given(self.owner, Acquire::owner)
                .given(self.auto_commit.map(|flag| flag.0), Acquire::auto_commit)
                .given(self.lease_ms.map(|lease| lease.0), Acquire::lease);
        match self.application_data {
            // Parsed, JSON takes many times the memory of its text.
            Some(data) if data.len() > MAX_APPLICATION_DATA_BYTES => {
                let problem = format!("it is longer than {MAX_APPLICATION_DATA_BYTES} bytes");
                Err(Refusal::invalid("application_data", problem))
            }
            Some(data) => Ok((request.application_data(&data)?, wait)),
            None => Ok((request, wait)),
        }
    }

    async fn run(state: &State, (request, wait): Self::Request) -> Result<Grant, Refusal> {
        let admission = state.connections.admit(wait)?;
        let answer = state.locks.acquire(request.wait(admission.wait())).await;
        state.activity.record(answer.as_ref().err());
        if matches!(answer, Err(Error::Conflict { .. })) {
            admission.refuse_if_wait_was_denied()?;
        }
        Ok(answer?.into())
    }
}

/// Says whether any other xid holds one of the rows.
///
/// It takes nothing, reserves nothing and delays nobody.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Check)]
pub struct CheckBody {
    /// Leaves out the rows that this xid holds.
    xid: Option<Xid>,
    resource_id: Resource,
    lock_key: Option<LockKey>,
    #[schema(value_type = Option<Vec<Row>>)]
    rows: Option<IgnoredAny>,
    /// How long to wait for the rows to come free. The default is 0,
    /// and the most is the server's `max_wait`.
    #[schema(value_type = Option<u64>)]
    wait_ms: Option<Millis>,
}

impl Operation for CheckBody {
    const NAME: &'static str = "check";
    const ALLOWANCE: Allowance = Allowance::Acquires;
    type Request = (Check, Duration);
    type Answer = Lockable;

    fn parse(self, source: &Source<'_>) -> Result<Self::Request, Refusal> {
        let wait = self.wait_ms.map_or(Duration::ZERO, |wait| wait.0);
        let rows = source.rows(self.lock_key, self.rows)?;
        let request = Check::new(self.resource_id.0.parse()?, rows)
            .given(self.xid.map(|xid| xid.0.parse()).transpose()?, Check::xid);
        Ok((request, wait))
    }

    async fn run(state: &State, (request, wait): Self::Request) -> Result<Lockable, Refusal> {
        let admission = state.connections.admit(wait)?;
        let seen = state.locks.check(request.wait(admission.wait())).await?;
        if !seen.lockable {
            admission.refuse_if_wait_was_denied()?;
        }
        Ok(seen.into())
    }
}

/// Ends one branch's hold on its rows.
///
/// A row stays held while another branch of the xid has it.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = ReleaseBranch)]
pub struct ReleaseBranchBody {
    xid: Xid,
    branch_id: Int64,
}

impl Operation for ReleaseBranchBody {
    const NAME: &'static str = "release_branch";
    type Request = ReleaseBranch;
    type Answer = Released;

    fn parse(self, _: &Source<'_>) -> Result<ReleaseBranch, Refusal> {
        Ok(ReleaseBranch::new(self.xid.0.parse()?, self.branch_id.0))
    }

    async fn run(state: &State, request: ReleaseBranch) -> Result<Released, Refusal> {
        Ok(Released::from(state.locks.release_branch(request).await?))
    }
}

/// Frees every row of an xid, in every resource.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = ReleaseTransaction)]
pub struct ReleaseTransactionBody {
    xid: Xid,
    /// Also closes the xid, so that an acquire that arrives late is refused.
    #[schema(value_type = Option<bool>)]
    close: Option<Flag>,
}

impl Operation for ReleaseTransactionBody {
    const NAME: &'static str = "release_transaction";
    type Request = ReleaseTransaction;
    type Answer = Released;

    fn parse(self, _: &Source<'_>) -> Result<ReleaseTransaction, Refusal> {
        let request = ReleaseTransaction::new(self.xid.0.parse()?);
        Ok(if self.close.is_some_and(|flag| flag.0) { request.close() } else { request })
    }

    async fn run(state: &State, request: ReleaseTransaction) -> Result<Released, Refusal> {
        Ok(Released::from(state.locks.release_transaction(request).await?))
    }
}

/// Frees those of the rows that an xid holds, whichever of its branches took them.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = ReleaseRows)]
pub struct ReleaseRowsBody {
    xid: Xid,
    resource_id: Resource,
    lock_key: Option<LockKey>,
    #[schema(value_type = Option<Vec<Row>>)]
    rows: Option<IgnoredAny>,
}

impl Operation for ReleaseRowsBody {
    const NAME: &'static str = "release_rows";
    type Request = ReleaseRows;
    type Answer = Released;

    fn parse(self, source: &Source<'_>) -> Result<ReleaseRows, Refusal> {
        let rows = source.rows(self.lock_key, self.rows)?;
        Ok(ReleaseRows::new(self.xid.0.parse()?, self.resource_id.0.parse()?, rows))
    }

    async fn run(state: &State, request: ReleaseRows) -> Result<Released, Refusal> {
        Ok(Released::from(state.locks.release_rows(request).await?))
    }
}

/// Says that an xid is undoing its changes.
///
/// It is closed, keeps its rows and never expires. `closed` means that its locks are already lost.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = MarkRollbacking)]
pub struct MarkRollbackingBody {
    xid: Xid,
}

impl Operation for MarkRollbackingBody {
    const NAME: &'static str = "mark_rollbacking";
    type Request = MarkRollbacking;
    type Answer = Done;

    fn parse(self, _: &Source<'_>) -> Result<MarkRollbacking, Refusal> {
        Ok(MarkRollbacking::new(self.xid.0.parse()?))
    }

    async fn run(state: &State, request: MarkRollbacking) -> Result<Done, Refusal> {
        state.locks.mark_rollbacking(request).await?;
        Ok(Done {})
    }
}

/// Extends an xid's lease, and never shortens it.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Renew)]
pub struct RenewBody {
    xid: Xid,
    /// The lease will last at least this long from now.
    #[schema(value_type = u64, minimum = 1, maximum = 31622400000_u64, example = 30000)]
    lease_ms: Millis,
}

impl Operation for RenewBody {
    const NAME: &'static str = "renew";
    type Request = Renew;
    type Answer = Lease;

    fn parse(self, _: &Source<'_>) -> Result<Renew, Refusal> {
        Ok(Renew::new(self.xid.0.parse()?, self.lease_ms.0))
    }

    async fn run(state: &State, request: Renew) -> Result<Lease, Refusal> {
        Ok(Lease::from(state.locks.renew(request).await?))
    }
}

/// Releases and closes an xid on an operator's order, and audits that under the token's name.
///
/// Freeing a rollbacking xid can make its undo overwrite newer data.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = ForceRelease)]
pub struct ForceReleaseBody {
    xid: Xid,
    /// Why, for the audit trail.
    #[schema(pattern = r"^\s*[^\x00\s][^\x00]*$", max_length = 4096, example = "its host is gone")]
    reason: String,
}

impl Operation for ForceReleaseBody {
    const NAME: &'static str = "force_release";
    type Request = ForceRelease;
    type Answer = Released;

    fn parse(self, source: &Source<'_>) -> Result<ForceRelease, Refusal> {
        Ok(ForceRelease::new(self.xid.0.parse()?, source.caller, self.reason))
    }

    async fn run(state: &State, request: ForceRelease) -> Result<Released, Refusal> {
        Ok(Released::from(state.locks.force_release(request).await?))
    }
}
