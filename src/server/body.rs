//! Reads request bodies within bounds of size, time and memory.

use std::{
    pin::Pin,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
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
    in_memory: [AtomicUsize; 2],
}

/// A body's share of its allowance, given back on drop.
#[must_use]
pub struct Share<'a> {
    of: &'a AtomicUsize,
    bytes: usize,
}

impl Bodies {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, in_memory: Default::default() }
    }

    /// Dropping the future gives the share back.
    pub async fn read(
        &self,
        payload: &mut Payload,
        declared_length: Option<u64>,
        allowance: Allowance,
    ) -> Result<(Vec<u8>, Share<'_>), Refusal> {
        if declared_length.is_some_and(|length| length > self.max_bytes as u64) {
            return Err(self.too_large());
        }
        let started = Instant::now();
        let mut share = Share { of: &self.in_memory[allowance as usize], bytes: 0 };
        let mut body = Vec::new();
        loop {
            let earned = Duration::from_secs((body.len() / SLOWEST_BYTES_PER_SECOND) as u64);
            let next = timeout_at(started + TIMEOUT + earned, payload.next());
            let Some(chunk) = next.await.map_err(|_| Refusal::SlowBody)? else {
                return Ok((body, share));
            };
            let chunk = chunk.map_err(|error| Refusal::invalid("body", error.to_string()))?;
            let length = body.len() + chunk.len();
            if length > self.max_bytes {
                return Err(self.too_large());
            }
            // Only what has arrived counts, so that declaring a length takes nothing from others.
            if length > SMALL_BYTES
                && share.grow_to(length) > self.max_bytes.saturating_mul(LARGE_BODIES)
            {
                let max_body_bytes = self.max_bytes;
                return Err(Refusal::TooManyBodies { times: LARGE_BODIES, max_body_bytes });
            }
            body.extend_from_slice(&chunk);
        }
    }

    fn too_large(&self) -> Refusal {
        let what = "the body's size in bytes";
        Refusal::TooLarge { what, setting: "max_body_bytes", limit: self.max_bytes }
    }
}

impl Share<'_> {
    pub fn is_large(&self) -> bool {
        self.bytes > 0
    }

    /// Returns how much of the allowance is now taken.
    fn grow_to(&mut self, bytes: usize) -> usize {
        let more = bytes - self.bytes;
        self.bytes = bytes;
        self.of.fetch_add(more, Relaxed) + more
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        if self.is_large() {
            self.of.fetch_sub(self.bytes, Relaxed);
        }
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
