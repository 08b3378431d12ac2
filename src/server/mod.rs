//! The HTTP interface, the console and the metrics, on top of the public API.
//!
//! A request is matched and let in by [`routes`], and its body is read by [`extract`]. One of the
//! [`handlers`] calls the coordinator, and [`reply`] writes the answer or the refusal. The JSON
//! forms of all of these are in `rowlock::wire`.

mod access;
mod activity;
mod batch;
mod body;
mod connections;
mod console;
mod extract;
mod handlers;
mod metrics;
mod openapi;
mod operation;
mod reply;
mod routes;
mod settings;
mod state;
mod tls;
mod tokens;

use std::{net::TcpListener, num::NonZero, thread, time::Duration};

use actix_web::{App, HttpServer, middleware::from_fn, web};
use anyhow::Context;
use rowlock::Locks;

pub use settings::Settings;
use state::State;
pub use tls::TlsFiles;

/// For a TLS handshake, and again for the headers of each request.
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// By then the coordinator has answered everyone, and only the writing of replies is left.
const STOP_TIMEOUT_SECONDS: u64 = 5;

/// Serves until `shutdown` resolves. Then it shuts the coordinator down, which answers everyone
/// who still waits, and delivers those answers. Locks stay held.
///
/// It must run inside an actix system. Dropping the future cuts the connections without answers.
pub async fn serve(
    locks: Locks,
    settings: Settings,
    listener: TcpListener,
    shutdown: impl Future,
) -> anyhow::Result<()> {
    let address = listener.local_addr()?;
    connections::drop_unresponsive_peers(&listener)?;
    let state = web::Data::new(State::new(locks, &settings, address)?);
    let (shared, counted) = (state.clone(), state.clone());
    let app = move || {
        App::new()
            .app_data(shared.clone())
            .configure(routes::configure)
            .wrap(from_fn(routes::manage_connection))
    };
    // The other half is left to the coordinator and, often, to PostgreSQL.
    let workers = thread::available_parallelism().map_or(1, NonZero::get).div_ceil(2).min(8);
    let server = HttpServer::new(app)
        .workers(workers)
        .max_connections(state.connections.capacity().div_ceil(workers))
        .on_connect(move |_, data| {
            data.insert(counted.connections.open());
        })
        // Otherwise a handler outlives its client, and a waiter is granted rows that nobody wants.
        // HTTP/2 is not built in because nothing cancels its handlers.
        .h1_allow_half_closed(false)
        .tls_handshake_timeout(HEAD_TIMEOUT)
        .client_request_timeout(HEAD_TIMEOUT)
        .keep_alive(IDLE_TIMEOUT)
        .shutdown_timeout(STOP_TIMEOUT_SECONDS)
        .disable_signals();
    let server = match &settings.tls {
        Some(files) => server.listen_rustls_0_23(listener, tls::load(files)?),
        None => server.listen(listener),
    };
    let server = server.with_context(|| format!("cannot serve on {address}"))?.run();

    let handle = server.handle();
    let stop = async {
        shutdown.await;
        state.locks.shutdown().await;
        handle.stop(true).await;
        std::future::pending().await
    };
    tokio::select! {
        ended = server => ended.context("the HTTP server failed"),
        never = stop => never,
        never = state.activity.keep_time() => match never {},
    }
}
