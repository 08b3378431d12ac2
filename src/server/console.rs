//! The console's files, and the one route that only it uses.

use actix_web::{
    HttpResponse,
    http::header,
    web::{Bytes, Data},
};
use rowlock::wire::Wire;
use serde_json::{Value, json};

use super::{metrics::Snapshot, reply::Answer, state::State};

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The path, content type and content of each file.
pub const FILES: [(&str, &str, &str); 10] = [
    ("/", "text/html; charset=utf-8", include_str!("console/index.html")),
    ("/console/style.css", "text/css; charset=utf-8", include_str!("console/style.css")),
    ("/console/icon.svg", "image/svg+xml", include_str!("console/icon.svg")),
    ("/console/main.js", SCRIPT, include_str!("console/main.js")),
    ("/console/api.js", SCRIPT, include_str!("console/api.js")),
    ("/console/dom.js", SCRIPT, include_str!("console/dom.js")),
    ("/console/views.js", SCRIPT, include_str!("console/views.js")),
    ("/console/chart.js", SCRIPT, include_str!("console/chart.js")),
    ("/console/graph.js", SCRIPT, include_str!("console/graph.js")),
    ("/console/release.js", SCRIPT, include_str!("console/release.js")),
];

/// Trusted types make the browser refuse any attempt to parse text as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'";

pub async fn file(content_type: &'static str, content: Bytes) -> HttpResponse {
    HttpResponse::Ok()
        .content_type(content_type)
        .insert_header((header::CONTENT_SECURITY_POLICY, POLICY))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((header::REFERRER_POLICY, "same-origin"))
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .body(content)
}

/// Answers also while the database is away, and says so in `outage`.
pub async fn overview(state: Data<State>) -> Answer<Value> {
    let Snapshot { ready, stats, health } = Snapshot::take(state.locks()).await;
    Answer(json!({
        "outage": ready.err().map(|error| match error {
            rowlock::Error::Unavailable { cause, .. } => cause,
            other => other.to_string(),
        }),
        "locks": health.as_ref().map(|health| health.locks),
        "oldest_lock_ms": health.and_then(|health| health.oldest_lock).to_wire(),
        "waiters": stats.as_ref().map(|stats| stats.waiters),
        "deadlocks": stats.as_ref().map(|stats| stats.deadlocks),
        "history": state.activity.history(),
        "contended": state.activity.contended(),
    }))
}
