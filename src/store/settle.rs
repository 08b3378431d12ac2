//! Sending a batch so that its fate is always known: it is answered, or it has provably ended.

use std::time::Duration;

use bb8::PooledConnection;
use tokio::time::{sleep, timeout};
use tokio_postgres::{Row, types::Type};

use super::{Store, connection::Arguments, pool::Connector};
use crate::model::Failure;

/// A healthy batch takes milliseconds. After this much silence it is worth asking after it.
const SILENCE: Duration = Duration::from_secs(1);

/// A reply that left the server just before we asked has this long to arrive.
const IN_TRANSIT: Duration = Duration::from_millis(250);

const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// How long a batch may be silent: longer if it is large, and twice as long after each loss, so
/// that one on a slow link gets through in the end.
pub(super) fn patience(rows: usize, losses: u32) -> Duration {
    (SILENCE + Duration::from_micros(20 * rows as u64)) * (1 << losses.min(4))
}

impl Store {
    /// Runs `apply`. After [`Failure::Lost`] its transaction has ended, and cannot start later,
    /// however long the database had to be waited for.
    pub(super) async fn send_write(
        &self,
        arguments: &Arguments<'_>,
        patience: Duration,
    ) -> Result<Vec<Row>, Failure> {
        let mut connection = self.connection().await?;
        let session = connection.session;
        let arguments = [&[(&session as _, Type::INT8)], arguments].concat();
        let result = tokio::select! {
            biased;
            result = connection.query_often(&self.sql.apply, &arguments) => result,
            _ = timeout(self.request_timeout, self.until_abandoned(session, patience)) => Err(self.silence()),
        };
        drop(connection);
        if let Err(Failure::Lost(cause)) = &result {
            tracing::warn!("a batch has no reply, so its session is being ended: {cause}");
            self.end_session(session).await;
        }
        result
    }

    /// Runs `look`, which needs no settling.
    pub(super) async fn send_look(
        &self,
        arguments: &Arguments<'_>,
        patience: Duration,
    ) -> Result<Vec<Row>, Failure> {
        let mut connection = self.connection().await?;
        let session = connection.session;
        let arguments = [&[(&session as _, Type::INT8)], arguments].concat();
        let reply = timeout(patience, connection.query_often(&self.sql.look, &arguments));
        reply.await.unwrap_or_else(|_| Err(self.silence()))
    }

    async fn connection(&self) -> Result<PooledConnection<'_, Connector>, Failure> {
        self.connections.get(self.request_timeout).await.map_err(Failure::Unreachable)
    }

    fn silence(&self) -> Failure {
        self.connections.distrust();
        Failure::Lost("the database did not answer".to_owned())
    }

    /// Resolves once the database says that it is not working on the session's batch.
    async fn until_abandoned(&self, session: i64, patience: Duration) {
        sleep(patience).await;
        let arguments: &Arguments = &[(&session, Type::INT8)];
        // If the batch's connection is a black hole, so may the next idle one be.
        self.connections.distrust();
        loop {
            match self.connections.query(&self.sql.is_working, arguments, SILENCE).await {
                Ok(rows) if rows.iter().all(|row| !row.get::<_, bool>(0)) => break,
                Ok(_) => sleep(SILENCE).await,
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
        sleep(IN_TRANSIT).await;
    }

    async fn end_session(&self, session: i64) {
        let arguments: &Arguments = &[(&session, Type::INT8)];
        for tries in 0.. {
            let ended =
                self.connections.query(&self.sql.end_session, arguments, patience(0, tries.min(1)));
            if ended.await.is_ok() {
                break;
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}
