//! Sending a batch of writes so that its fate is always known: it is answered, or it has provably
//! ended.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_postgres::{Row, types::Type};

use crate::{
    model::{Failure, FailureKind},
    store::{
        connection::Arguments,
        pool::{Lent, Pool},
        sql::Sql,
    },
};

/// A healthy batch takes milliseconds. After this much silence it is worth asking after it.
const SILENCE: Duration = Duration::from_secs(1);

/// A reply that left the server just before we asked has this long to arrive.
const IN_TRANSIT: Duration = Duration::from_millis(250);

const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// How long a batch may be silent: longer if it is large, and twice as long after each lost reply,
/// so that one on a slow link gets through in the end.
pub(super) fn patience(rows: usize, lost_replies: u32) -> Duration {
    (SILENCE + Duration::from_micros(20 * rows as u64)) * (1 << lost_replies.min(4))
}

/// Watches one session's batch from other connections.
pub(super) struct Watch<'a> {
    pub pool: &'a Pool,
    pub sql: &'a Sql,
    pub session: i64,
}

impl Watch<'_> {
    /// Runs a batch's `statement` on the session's `connection`. It asks after the batch once that has been
    /// silent for `patience`, and gives it up after `limit`.
    pub async fn apply(
        &self,
        mut connection: Lent<'_>,
        statement: &str,
        arguments: &Arguments<'_>,
        patience: Duration,
        limit: Duration,
    ) -> Result<Vec<Row>, Failure> {
        let result = tokio::select! {
            biased;
            result = connection.query_prepared(statement, arguments) => result,
            _ = timeout(limit, self.until_abandoned(patience)) => {
                self.pool.replace_all();
                Err(FailureKind::Lost.because("the database did not answer"))
            }
        };
        drop(connection);
        if let Err(Failure { kind: FailureKind::Lost, cause }) = &result {
            tracing::warn!("a batch has no reply, so its session is being ended: {cause}");
            self.end_session().await;
        }
        result
    }

    /// Resolves once the database says that it is not working on the batch.
    async fn until_abandoned(&self, patience: Duration) {
        sleep(patience).await;
        while self.poll_while_working().await.is_none() {
            sleep(RETRY_PAUSE).await;
        }
        sleep(IN_TRANSIT).await;
    }

    /// Returns `None` if the database could not be asked.
    async fn poll_while_working(&self) -> Option<()> {
        // If the batch's connection is a black hole, so may every idle one be.
        let mut connection = self.pool.connect().await.ok()?;
        loop {
            let session: &Arguments = &[(&self.session, Type::INT8)];
            let reply = timeout(SILENCE, connection.query(&self.sql.is_working, session));
            let is_working: bool = reply.await.ok()?.ok()?[0].get(0);
            if !is_working {
                return Some(());
            }
            sleep(SILENCE).await;
        }
    }

    async fn end_session(&self) {
        let mut patience = SILENCE;
        loop {
            let end = async {
                let mut connection = self.pool.get(patience).await?;
                connection.query(&self.sql.end_session, &[(&self.session, Type::INT8)]).await
            };
            if self.pool.expect_within(patience, end).await.is_ok() {
                return;
            }
            patience = 2 * SILENCE;
            sleep(RETRY_PAUSE).await;
        }
    }
}
