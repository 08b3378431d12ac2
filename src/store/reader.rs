//! Statements that may be slow, and must not take the connections that locks need.

use std::{sync::Arc, time::Duration};

use tokio::sync::Semaphore;
use tokio_postgres::{Row, types::Type};

use super::{connection::Arguments, pool::Pool, sql::Sql};
use crate::model::{Error, FailureKind, Limits};

/// How many connections such statements may have at once.
pub(super) const CONNECTIONS: usize = 4;

/// A proof is one small commit.
const PROOF_TIMEOUT: Duration = Duration::from_secs(2);

/// Whether what was read must be shown to come from the current primary.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Proof {
    Needed,
    /// Figures about a database are of most use when it cannot commit.
    NotNeeded,
}

pub(super) struct Reader {
    pool: Pool,
    sql: Arc<Sql>,
    limits: Limits,
    in_flight: Semaphore,
    connections: Semaphore,
}

impl Reader {
    pub fn new(pool: Pool, sql: Arc<Sql>, limits: &Limits) -> Self {
        let in_flight = Semaphore::new(limits.max_requests_in_flight);
        Self { pool, sql, limits: *limits, in_flight, connections: Semaphore::new(CONNECTIONS) }
    }

    /// Dropping the future cancels the statement.
    pub async fn read(
        &self,
        sql: &str,
        arguments: &Arguments<'_>,
        proof: Proof,
    ) -> Result<Vec<Row>, Error> {
        let Limits { max_requests_in_flight: limit, request_timeout, .. } = self.limits;
        let overloaded = |_| Error::Overloaded { setting: "max_requests_in_flight", limit };
        let _admitted = self.in_flight.try_acquire().map_err(overloaded)?;
        let read = async {
            let _permit = self.connections.acquire().await;
            let mut connection = self.pool.get(request_timeout).await?;
            let rows = connection.cancellable().query(sql, arguments).await?;
            if proof == Proof::Needed {
                let session = connection.session;
                let session: &Arguments = &[(&session, Type::INT8)];
                let prove = connection.cancellable().query(&self.sql.prove_primary, session);
                self.pool.expect_within(PROOF_TIMEOUT, prove).await?;
            }
            Ok(rows)
        };
        self.pool.allow_up_to(request_timeout, read).await.map_err(|failure| match failure.kind {
            FailureKind::Unstorable => Error::unstorable("query", &failure.cause),
            _ => Error::unavailable(failure.cause),
        })
    }
}
