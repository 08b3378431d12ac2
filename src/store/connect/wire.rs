//! The stream that tokio-postgres is given, with TLS already settled.
//!
//! tokio-postgres neither tells whether it used TLS, which `sslmode=prefer` needs to know, nor
//! limits the methods of authentication.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    io,
    pin::Pin,
    task::{self, Context, Poll},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use tokio_util::either::Either;

use super::{authentication::AllowedMethods, socket::Transport};

/// A request for authentication starts with `R`, four bytes of length and four of its code.
const REQUEST_LENGTH: usize = 9;

/// Plain on the left, and encrypted on the right.
pub(super) type Stream = Either<Transport, postgres_openssl::TlsStream<Transport>>;

pub(in crate::store) struct Wire {
    stream: Stream,
    /// `None` once the server's first message has been judged.
    allowed: Option<AllowedMethods>,
    first_bytes: Vec<u8>,
}

impl Wire {
    pub(super) fn new(stream: Stream, allowed: Option<AllowedMethods>) -> Self {
        Self { stream, allowed, first_bytes: Vec::new() }
    }

    /// Fails before tokio-postgres has the whole of a forbidden request, so no password answers it.
    fn inspect(&mut self, received: &[u8]) -> Result<(), String> {
        let Some(allowed) = &self.allowed else { return Ok(()) };
        self.first_bytes.extend(received);
        let Some(header) = self.first_bytes.first_chunk::<REQUEST_LENGTH>() else { return Ok(()) };
        // Any other first message ends the attempt anyway.
        if let [b'R', _, _, _, _, code @ ..] = *header {
            allowed.check(u32::from_be_bytes(code))?;
        }
        self.allowed = None;
        Ok(())
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before: usize = buffer.filled().len();
        task::ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        Poll::Ready(self.inspect(&buffer.filled()[before..]).map_err(io::Error::other))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl TlsStream for Wire {
    fn channel_binding(&self) -> ChannelBinding {
        match &self.stream {
            Either::Left(_) => ChannelBinding::none(),
            Either::Right(encrypted) => encrypted.channel_binding(),
        }
    }
}

/// Hands a wire back as it is. Under direct negotiation tokio-postgres sends nothing of its own
/// first, and still asks the wire for its channel binding.
pub(super) struct Settled;

impl TlsConnect<Wire> for Settled {
    type Stream = Wire;
    type Error = Infallible;
    type Future = Ready<Result<Wire, Infallible>>;

    fn connect(self, wire: Wire) -> Self::Future {
        ready(Ok(wire))
    }
}
