//! The servers of one lock table, and the repeating of a request among them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::{sleep, timeout};

use super::{
    attempts::{Attempts, Patience},
    server::Server,
};
use crate::Error;

#[derive(Debug)]
pub struct Cluster {
    pub patience: Patience,
    servers: Vec<Arc<Server>>,
    current: AtomicUsize,
}

impl Cluster {
    pub fn new(servers: Vec<Arc<Server>>, patience: Patience) -> Self {
        Self { patience, servers, current: AtomicUsize::new(0) }
    }

    pub fn len(&self) -> usize {
        self.servers.len()
    }

    /// The server that gets every request for as long as it is well.
    pub fn current(&self) -> &Arc<Server> {
        &self.servers[self.current.load(Relaxed)]
    }

    /// Moves on to the next server, unless another request has already left the `failed` one.
    pub fn leave(&self, failed: &Arc<Server>, why: &Error) {
        let index: usize = self.current.load(Relaxed);
        let next: usize = (index + 1) % self.len();
        if Arc::ptr_eq(&self.servers[index], failed)
            && self.current.compare_exchange(index, next, Relaxed, Relaxed).is_ok()
        {
            tracing::debug!(%why, next = %self.servers[next], "leaving a server");
        }
    }

    /// Makes attempts until one has a definite answer, or the time is up. `attempt` is given the
    /// server and what is left of the wait. `outage` is that of an attempt made in a batch.
    pub async fn repeat<T, F: Future<Output = Result<T, Error>>>(
        &self,
        attempts: &mut Attempts,
        mut outage: Option<Error>,
        mut attempt: impl FnMut(Arc<Server>, Duration) -> F,
    ) -> Result<T, Error> {
        loop {
            if let Some(outage) = outage {
                sleep(attempts.pause_after(outage, self.len())?).await;
            }
            let (server, limit) = (self.current(), attempts.timeout());
            let failure: Error =
                match timeout(limit, attempt(server.clone(), attempts.wait())).await {
                    Ok(Err(failure)) if is_outage(&failure) => failure,
                    Ok(answer) => return answer,
                    Err(_) => {
                        attempts.note_silence();
                        server.silent_for(limit)
                    }
                };
            self.leave(server, &failure);
            outage = Some(failure);
        }
    }
}

/// Whether it says nothing about the rows, so that another attempt or server may do better.
pub fn is_outage(error: &Error) -> bool {
    error.is_outage() || matches!(error, Error::Tls { .. })
}
