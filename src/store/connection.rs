//! One connection with its session, and what a statement on it can come to.

use std::{
    future::poll_fn,
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use tokio::{task::AbortHandle, time::timeout};
use tokio_postgres::{
    AsyncMessage, Client, Row, Statement,
    error::{Severity, SqlState},
    types::{ToSql, Type},
};

use super::{
    connect::{Canceller, Link},
    error::describe,
    migration::FORMAT_VERSION,
    pool::Shared,
};
use crate::model::Failure;

/// What `apply` and `look` raise on a connection whose session row has gone.
const SESSION_ENDED: &str = "RL001";

pub(super) type Arguments<'a> = [(&'a (dyn ToSql + Sync), Type)];

pub(super) struct Connection {
    pub session: i64,
    pub client: Client,
    socket: AbortHandle,
    canceller: Canceller,
    shared: Arc<Shared>,
    /// `None` until it has a session.
    generation: Option<u64>,
    /// `None` behind a pooler, which would mix named statements up between its clients.
    prepared: Option<HashMap<String, Statement>>,
    /// Set while a statement runs. Dropping a query does not cancel it, so it stays set then.
    busy: bool,
    /// The server has reported a commit as done that its standby did not confirm.
    unconfirmed: Arc<AtomicBool>,
}

impl Connection {
    pub async fn open(link: Link, shared: &Arc<Shared>) -> Result<Self, String> {
        let Shared { address, sql, coordinator, .. } = &**shared;
        let Link { client, mut socket, canceller, application_name: name } = link;
        let unconfirmed = Arc::new(AtomicBool::new(false));
        let warned = unconfirmed.clone();
        let socket = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| socket.poll_message(cx)).await {
                // The text depends on the server's language, and the name of the routine does not.
                if let AsyncMessage::Notice(notice) = message
                    && notice.routine() == Some("SyncRepWaitForLSN")
                {
                    warned.store(true, Relaxed);
                }
            }
        });
        let (session, socket) = (random_id(), socket.abort_handle());
        let mut connection = Self {
            session,
            client,
            socket,
            canceller,
            shared: shared.clone(),
            generation: None,
            prepared: None,
            busy: false,
            unconfirmed,
        };

        let failed = |failure: Failure| failure.to_string();
        let configured =
            connection.query(&sql.configure, &[(&name, Type::TEXT)]).await.map_err(failed)?;
        connection.prepared = configured[0].get::<_, bool>(0).then(HashMap::default);
        let has_rivals = address.has_several_hosts();
        let arguments: &Arguments =
            &[(&session, Type::INT8), (coordinator, Type::INT8), (&has_rivals, Type::BOOL)];
        // A backend that awaits its standby does not notice that its client has left, so without the
        // cancel every connect that timed out would leave one behind.
        let meta =
            &connection.query_or_cancel(&sql.open_session, arguments).await.map_err(failed)?[0];
        let (version, mode): (i32, &str) = (meta.get(0), meta.get(1));
        if version != FORMAT_VERSION || mode != connection.shared.key_mode.to_string() {
            return Err(format!(
                "the table is now format {version} in key mode {mode}; restart this coordinator"
            ));
        }
        connection.generation = Some(shared.generation());
        Ok(connection)
    }

    fn is_current(&self) -> bool {
        self.generation == Some(self.shared.generation())
    }

    pub fn is_usable(&self) -> bool {
        !self.busy && !self.client.is_closed() && self.is_current()
    }

    /// One round trip. The statement is unnamed, so a pooler may move it to any backend.
    pub async fn query(
        &mut self,
        sql: &str,
        arguments: &Arguments<'_>,
    ) -> Result<Vec<Row>, Failure> {
        self.busy = true;
        let result = self.client.query_typed(sql, arguments).await;
        self.conclude(result)
    }

    /// Like `query`, but parsed only once where the backend is ours alone. That saves a lone
    /// caller a sixth of its time.
    pub async fn query_often(
        &mut self,
        sql: &str,
        arguments: &Arguments<'_>,
    ) -> Result<Vec<Row>, Failure> {
        let Some(prepared) = &mut self.prepared else { return self.query(sql, arguments).await };
        self.busy = true;
        let (values, types): (Vec<_>, Vec<_>) = arguments.iter().cloned().unzip();
        let run = async {
            if !prepared.contains_key(sql) {
                prepared.insert(sql.to_owned(), self.client.prepare_typed(sql, &types).await?);
            }
            self.client.query(&prepared[sql], &values).await
        };
        let result = run.await;
        self.conclude(result)
    }

    /// Like `query`, but dropping the future also stops the server's work.
    pub async fn query_or_cancel(
        &mut self,
        sql: &str,
        arguments: &Arguments<'_>,
    ) -> Result<Vec<Row>, Failure> {
        let mut cancel = Cancel(Some(self.canceller.clone()));
        let result = self.query(sql, arguments).await;
        cancel.0 = None;
        result
    }

    fn conclude(
        &mut self,
        result: Result<Vec<Row>, tokio_postgres::Error>,
    ) -> Result<Vec<Row>, Failure> {
        let result = result.map_err(|error| classify(&error));
        if self.unconfirmed.load(Relaxed) {
            return Err(Failure::Lost(
                "the synchronous standby did not confirm the commit".to_owned(),
            ));
        }
        match result {
            Err(Failure::Lost(_) | Failure::Interrupted(_)) if self.is_current() => {
                self.shared.distrust()
            }
            // Its generation has been replaced already.
            Err(Failure::Lost(_) | Failure::Interrupted(_)) => {}
            _ => self.busy = false,
        }
        result
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // A healthy connection says goodbye by itself. One with a statement out would wait for its reply.
        if self.busy {
            self.socket.abort();
        }
    }
}

/// Cancels a statement when dropped.
struct Cancel(Option<Canceller>);

impl Drop for Cancel {
    fn drop(&mut self) {
        if let (Some(canceller), Ok(runtime)) =
            (self.0.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(timeout(Duration::from_secs(2), canceller.cancel()));
        }
    }
}

fn classify(error: &tokio_postgres::Error) -> Failure {
    let cause = describe(error);
    // Only an ERROR from PostgreSQL itself proves a rollback. A pooler reports a lost server in class 08.
    let rolled_back = error.as_db_error().filter(|db| {
        db.parsed_severity() == Some(Severity::Error) && !db.code().code().starts_with("08")
    });
    match rolled_back.map(|db| db.code().clone()) {
        None => Failure::Lost(cause),
        Some(
            SqlState::LOCK_NOT_AVAILABLE
            | SqlState::T_R_DEADLOCK_DETECTED
            | SqlState::QUERY_CANCELED
            // This is also how the shared table of locks says that it is full.
            | SqlState::OUT_OF_MEMORY,
        ) => Failure::Stalled(cause),
        Some(SqlState::READ_ONLY_SQL_TRANSACTION) => Failure::Interrupted(cause),
        Some(code) if code.code() == SESSION_ENDED => Failure::Interrupted(cause),
        Some(_) => Failure::Rejected(cause),
    }
}

/// Random and not counted, because a counter can repeat itself after a failover.
pub(super) fn random_id() -> i64 {
    RandomState::new().hash_one(()).cast_signed()
}
