//! Reads request bodies within bounds of size, time and memory.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use actix_web::{
    HttpResponse,
    body::{BodySize, BoxBody, MessageBody},
    web::{self, Bytes, Payload},
};
use futures_util::StreamExt;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use super::refusal::Refusal;

/// A body up to this size costs less than its connection's buffers, and is never turned away.
const SMALL_BYTES: usize = 64 << 10;

/// Large bodies may take up this many times `max_body_bytes` at once.
const LARGE_BODIES: usize = 4;

/// A body has this long, plus a second for every [`SLOWEST_BYTES_PER_SECOND`] that have arrived.
const TIMEOUT: Duration = Duration::from_secs(10);

const SLOWEST_BYTES_PER_SECOND: usize = 256 << 10;

/// Releases have an allowance to themselves, so that acquires cannot crowd them out.
#[derive(Clone, Copy)]
pub enum Allowance {
    Acquires,
    Releases,
}

pub struct Bodies {
    max_bytes: usize,
    /// One for each [`Allowance`].
    budgets: [Arc<Budget>; 2],
}

/// What the large bodies of one allowance share.
struct Budget {
    bytes_in_memory: AtomicUsize,
    /// Parsing a large body takes several times its size, so they take turns.
    parser: Arc<Semaphore>,
}

/// A body in memory. It keeps its share of the allowance for as long as it exists.
pub struct Body {
    bytes: Vec<u8>,
    budget: Arc<Budget>,
    share: usize,
}

impl Bodies {
    pub fn new(max_bytes: usize) -> Self {
        let budget =
            || Budget { bytes_in_memory: AtomicUsize::new(0), parser: Arc::new(Semaphore::new(1)) };
        Self { max_bytes, budgets: [Arc::new(budget()), Arc::new(budget())] }
    }

    /// Dropping the future discards what has been read.
    pub async fn read(
        &self,
        payload: &mut Payload,
        declared_length: Option<u64>,
        allowance: Allowance,
    ) -> Result<Body, Refusal> {
        if declared_length.is_some_and(|length| length > self.max_bytes as u64) {
            return Err(self.too_large());
        }
        let started = Instant::now();
        let budget = self.budgets[allowance as usize].clone();
        let mut body = Body { bytes: Vec::new(), budget, share: 0 };
        loop {
            let earned = Duration::from_secs((body.bytes.len() / SLOWEST_BYTES_PER_SECOND) as u64);
            let next = timeout_at(started + TIMEOUT + earned, payload.next());
            let Some(chunk) = next.await.map_err(|_| Refusal::SlowBody)? else {
                return Ok(body);
            };
            let chunk = chunk.map_err(|error| Refusal::invalid("body", error))?;
            let length = body.bytes.len() + chunk.len();
            if length > self.max_bytes {
                return Err(self.too_large());
            }
            // Only what has arrived counts, so that declaring a length takes nothing from others.
            if length > SMALL_BYTES
                && body.take_share(length) > self.max_bytes.saturating_mul(LARGE_BODIES)
            {
                let max_body_bytes = self.max_bytes;
                return Err(Refusal::TooManyBodies { times: LARGE_BODIES, max_body_bytes });
            }
            // Left to itself the vector would double, from just under the limit to twice that.
            let room = length.next_power_of_two().min(self.max_bytes);
            body.bytes.reserve_exact(room - body.bytes.len());
            body.bytes.extend_from_slice(&chunk);
        }
    }

    fn too_large(&self) -> Refusal {
        let what = "the body's size in bytes";
        Refusal::TooLarge { what, setting: "max_body_bytes", limit: self.max_bytes }
    }
}

impl Body {
    /// Consumes the body, so that a request waits without it. A large one is parsed on another
    /// thread, because every connection of this worker would stand still meanwhile.
    pub async fn parse<T: Send + 'static>(
        self,
        parse: impl FnOnce(&[u8]) -> T + Send + 'static,
    ) -> T {
        if self.bytes.len() <= SMALL_BYTES {
            return parse(&self.bytes);
        }
        let turn = self.budget.parser.clone().acquire_owned().await.expect("it is never closed");
        let parsing = web::block(move || {
            let parsed = parse(&self.bytes);
            drop((self, turn));
            parsed
        });
        parsing.await.expect("parsing does not panic")
    }

    /// Raises the body's share, and returns how much of the allowance is now taken.
    fn take_share(&mut self, share: usize) -> usize {
        let more = share - self.share;
        self.share = share;
        self.budget.bytes_in_memory.fetch_add(more, Relaxed) + more
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.budget.bytes_in_memory.fetch_sub(self.share, Relaxed);
    }
}

/// Once a chunked body is dropped, actix-web discards the rest of it with no limit on size or time.
/// If it is still held when the response ends, the connection is closed instead.
pub fn close_if_unread(response: HttpResponse, payload: Payload) -> HttpResponse {
    response.map_body(|_, body| Holding { body, _payload: payload }).map_into_boxed_body()
}

struct Holding {
    body: BoxBody,
    _payload: Payload,
}

impl MessageBody for Holding {
    type Error = <BoxBody as MessageBody>::Error;

    fn size(&self) -> BodySize {
        self.body.size()
    }

    fn poll_next(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, Self::Error>>> {
        Pin::new(&mut self.body).poll_next(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::{Allowance, Bodies, Body, SMALL_BYTES};

    #[tokio::test]
    async fn a_large_release_is_parsed_while_a_large_acquire_still_is() {
        let bodies = Bodies::new(1 << 20);
        let large = |allowance: Allowance| {
            let budget = bodies.budgets[allowance as usize].clone();
            Body { bytes: vec![b' '; SMALL_BYTES + 1], budget, share: 0 }
        };
        let (finish, finished) = mpsc::channel::<()>();
        let mut acquire = large(Allowance::Acquires).parse(move |_| finished.recv()).boxed();
        assert!((&mut acquire).now_or_never().is_none());

        large(Allowance::Releases).parse(move |_| finish.send(())).await.unwrap();
        acquire.await.unwrap();
    }
}
