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
    web::{Bytes, Payload},
};
use futures_util::StreamExt;
use tokio::time::{Instant, timeout_at};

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
    /// The bytes of large bodies in memory, by [`Allowance`].
    in_memory: [Arc<AtomicUsize>; 2],
}

/// A body in memory. It keeps its share of the allowance for as long as it exists.
pub struct Body {
    bytes: Vec<u8>,
    allowance: Arc<AtomicUsize>,
    share: usize,
}

impl Bodies {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, in_memory: Default::default() }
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
        let allowance = self.in_memory[allowance as usize].clone();
        let mut body = Body { bytes: Vec::new(), allowance, share: 0 };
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
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn is_large(&self) -> bool {
        self.share > 0
    }

    /// Raises the body's share, and returns how much of the allowance is now taken.
    fn take_share(&mut self, share: usize) -> usize {
        let more = share - self.share;
        self.share = share;
        self.allowance.fetch_add(more, Relaxed) + more
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.allowance.fetch_sub(self.share, Relaxed);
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
