//! Every way to say no, and its one JSON form.

use std::{
    fmt::Display,
    io::{Cursor, Write},
};

use actix_web::{
    HttpResponse,
    http::{
        Method, StatusCode,
        header::{self, HeaderValue},
    },
};
use rowlock::Error;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    answers::{Edge, Lock, all},
    routes::json_response,
    tokens::Role,
};

/// A parser's message quotes what it met, which may be as long as the body.
const MAX_QUOTED_BYTES: usize = 400;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Coordinator(#[from] Error),
    #[error("invalid {field}: {problem}")]
    Invalid { field: String, problem: String },
    #[error("{what} is over the limit of {limit}; send less, or raise {setting}")]
    TooLarge { what: &'static str, setting: &'static str, limit: usize },
    #[error(
        "overloaded: large bodies, {times} times max_body_bytes in all, are being read; \
         nothing changed, retry shortly"
    )]
    TooManyBodies { times: usize, max_body_bytes: usize },
    #[error(
        "overloaded: ulimit -n is {open_files}, and connections have taken most of that; \
         nothing changed, retry shortly"
    )]
    TooManyConnections { open_files: usize },
    #[error("the body arrived too slowly; nothing changed, retry")]
    SlowBody,
    #[error("this server needs a token; send the header Authorization: Bearer SECRET")]
    NoToken,
    #[error("this server does not know that token; send only the SECRET of NAME:ROLE:SECRET")]
    UnknownToken,
    #[error("this needs a token with the {} role, and yours has {}", needed.name(), has.name())]
    LesserRole { has: Role, needed: Role },
    #[error("a web page from another site may not call this server")]
    CrossSite,
    #[error(
        "without tokens the Host must be localhost or a loopback address; use one, or set tokens"
    )]
    ForeignHost,
    #[error("there is no such route; /openapi.json lists them")]
    NotFound,
    #[error("{path} takes {allowed}")]
    MethodNotAllowed { path: &'static str, allowed: Method },
}

/// Why a request was not carried out or, with `outcome_unknown`, may not have been.
#[derive(Serialize, ToSchema)]
#[schema(as = Refusal)]
pub struct RefusalBody {
    /// The name to act on, such as `conflict`.
    error: &'static str,
    /// Who, what and what next, for people.
    message: String,
    /// With `conflict` and `fail_fast`: at most 16 of the locks in the way, rollbacking ones first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    holders: Vec<Lock>,
    /// With `deadlock`: every edge of the cycle, starting with this request's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cycle: Vec<Edge>,
    /// With `closed`: `rollbacking`, `released`, `expired` or `forced`.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    /// With `invalid`: the field at fault, or `body` or `query` for the whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
    /// With `too_large` and `overloaded`: the setting that holds the limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    setting: Option<&'static str>,
    /// That setting's value.
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<usize>,
}

/// The status of each refusal. One that is not listed would be a bug, and a 500.
pub const STATUSES: [(StatusCode, &[&str]); 11] = [
    (StatusCode::BAD_REQUEST, &["invalid"]),
    (StatusCode::UNAUTHORIZED, &["unauthorized"]),
    (StatusCode::FORBIDDEN, &["forbidden"]),
    (StatusCode::NOT_FOUND, &["not_found"]),
    (StatusCode::METHOD_NOT_ALLOWED, &["method_not_allowed"]),
    (StatusCode::REQUEST_TIMEOUT, &["too_slow"]),
    (
        StatusCode::CONFLICT,
        &["conflict", "fail_fast", "deadlock", "cancelled", "closed", "no_lease"],
    ),
    (StatusCode::PAYLOAD_TOO_LARGE, &["too_large"]),
    (StatusCode::TOO_MANY_REQUESTS, &["overloaded"]),
    (StatusCode::SERVICE_UNAVAILABLE, &["unavailable"]),
    (StatusCode::GATEWAY_TIMEOUT, &["outcome_unknown"]),
];

impl Refusal {
    pub fn invalid(field: impl Display, problem: impl Display) -> Self {
        Self::Invalid { field: quoted(field), problem: quoted(problem) }
    }

    /// Takes the field from serde's `problem` with one that is missing, unknown or given twice.
    pub fn invalid_field_in(whole: &str, problem: impl Display) -> Self {
        let problem = quoted(problem);
        let named = problem.split_once(" field `").and_then(|(_, rest)| rest.split_once('`'));
        Self::Invalid { field: named.map_or(whole, |(field, _)| field).to_owned(), problem }
    }

    /// The refusal's name on the wire and in metrics.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Coordinator(error) => error.code(),
            Self::Invalid { .. } => "invalid",
            Self::TooLarge { .. } => "too_large",
            Self::TooManyBodies { .. } | Self::TooManyConnections { .. } => "overloaded",
            Self::SlowBody => "too_slow",
            Self::NoToken | Self::UnknownToken => "unauthorized",
            Self::LesserRole { .. } | Self::CrossSite | Self::ForeignHost => "forbidden",
            Self::NotFound => "not_found",
            Self::MethodNotAllowed { .. } => "method_not_allowed",
        }
    }

    pub fn into_response(self) -> HttpResponse {
        let listed = STATUSES.iter().find(|(_, codes)| codes.contains(&self.code()));
        let status = listed.map_or(StatusCode::INTERNAL_SERVER_ERROR, |(status, _)| *status);
        let advice = match (status, &self) {
            (StatusCode::UNAUTHORIZED, _) => Some((header::WWW_AUTHENTICATE, "Bearer")),
            (StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE, _) => {
                Some((header::RETRY_AFTER, "1"))
            }
            (_, Self::MethodNotAllowed { allowed, .. }) => {
                Some((header::ALLOW, if allowed == Method::GET { "GET, HEAD" } else { "POST" }))
            }
            _ => None,
        };
        let mut response = json_response(status, &RefusalBody::from(self));
        if let Some((name, value)) = advice {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }
}

impl From<Refusal> for RefusalBody {
    fn from(refusal: Refusal) -> Self {
        let plain = Self {
            error: refusal.code(),
            message: refusal.to_string(),
            holders: Vec::new(),
            cycle: Vec::new(),
            reason: None,
            field: None,
            setting: None,
            limit: None,
        };
        match refusal {
            Refusal::Coordinator(
                Error::Conflict { holders, .. } | Error::FailFast { holders, .. },
            ) => Self { holders: all(holders), ..plain },
            Refusal::Coordinator(Error::Deadlock { cycle, .. }) => {
                Self { cycle: all(cycle), ..plain }
            }
            Refusal::Coordinator(Error::Closed { reason, .. }) => {
                Self { reason: Some(reason.to_string()), ..plain }
            }
            Refusal::Coordinator(Error::Invalid { field, .. }) => {
                Self { field: Some(field.to_owned()), ..plain }
            }
            Refusal::Invalid { field, .. } => Self { field: Some(field), ..plain },
            Refusal::TooLarge { setting, limit, .. }
            | Refusal::Coordinator(
                Error::TooLarge { setting, limit, .. } | Error::Overloaded { setting, limit, .. },
            ) => Self { setting: Some(setting), limit: Some(limit), ..plain },
            Refusal::TooManyBodies { max_body_bytes, .. } => {
                Self { setting: Some("max_body_bytes"), limit: Some(max_body_bytes), ..plain }
            }
            Refusal::TooManyConnections { open_files } => {
                Self { setting: Some("ulimit -n"), limit: Some(open_files), ..plain }
            }
            _ => plain,
        }
    }
}

/// A caller's text, cut short without being copied first, and safe for whoever prints the message.
fn quoted(text: impl Display) -> String {
    let mut room = [0; MAX_QUOTED_BYTES];
    let mut cursor = Cursor::new(&mut room[..]);
    let end = if write!(cursor, "{text}").is_ok() { "" } else { "…" };
    let length = cursor.position() as usize;
    String::from_utf8_lossy(&room[..length]).replace(char::is_control, "\u{fffd}") + end
}
