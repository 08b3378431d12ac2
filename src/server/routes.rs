//! The table of routes, and the steps that every request goes through.

use actix_web::{
    HttpRequest, HttpResponse,
    http::{
        ConnectionType, Method, StatusCode,
        header::{self, HeaderValue},
    },
    web::{self, Bytes},
};
use futures_util::{FutureExt, future::LocalBoxFuture};
use serde::Serialize;

use super::{
    State,
    answers::Done,
    body, console,
    listings::{self, Listing},
    metrics,
    openapi::{self, Description},
    operations::{self, Operation},
    refusal::Refusal,
    tokens::Role,
};

pub const JSON: &str = "application/json";

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    /// What a caller needs when there are tokens.
    pub role: Option<Role>,
    /// Only the routes under `/v1` have one.
    pub description: Option<Description>,
    target: Target,
}

enum Target {
    Handler(Handler),
    File { content_type: &'static str, content: Bytes },
}

type Handler = for<'a> fn(Call<'a>) -> LocalBoxFuture<'a, Reply>;

pub type Reply = Result<HttpResponse, Refusal>;

/// A request that has been let in.
pub struct Call<'a> {
    pub state: &'a State,
    /// The name of the caller's token.
    pub caller: &'a str,
    pub query: &'a str,
    pub declared_length: Option<u64>,
    pub payload: &'a mut web::Payload,
}

pub fn all() -> Vec<Route> {
    let mut routes = vec![
        Route::post::<operations::AcquireBody>("/v1/acquire", Role::Lock),
        Route::post::<operations::ReleaseTransactionBody>("/v1/release/transaction", Role::Lock),
        Route::post::<operations::ReleaseBranchBody>("/v1/release/branch", Role::Lock),
        Route::post::<operations::ReleaseRowsBody>("/v1/release/rows", Role::Lock),
        Route::post::<operations::MarkRollbackingBody>("/v1/rollbacking", Role::Lock),
        Route::post::<operations::RenewBody>("/v1/renew", Role::Lock),
        Route::post::<operations::CheckBody>("/v1/check", Role::Read),
        Route::post::<operations::ForceReleaseBody>("/v1/admin/force-release", Role::Admin),
        Route::list::<listings::Locks>("/v1/locks", Role::Read),
        Route::list::<listings::Transactions>("/v1/transactions", Role::Read),
        Route::list::<listings::Waits>("/v1/waits", Role::Read),
        Route::list::<listings::Audit>("/v1/admin/audit", Role::Admin),
        Route::get("/metrics", Some(Role::Read), |call| metrics::scrape(call.state).boxed_local()),
        Route::get("/console/overview", Some(Role::Read), |call| {
            console::overview(call.state).boxed_local()
        }),
        Route::get("/healthz", None, |call| healthz(call.state).boxed_local()),
        Route::get("/readyz", None, |call| readyz(call.state).boxed_local()),
    ];
    routes.push(Route::file("/openapi.json", JSON, openapi::document(&routes).to_string()));
    routes.extend(console::FILES.map(|(path, kind, content)| Route::file(path, kind, content)));
    routes
}

impl Route {
    fn post<O: Operation>(path: &'static str, role: Role) -> Self {
        Self {
            method: Method::POST,
            description: Some(Description::of_operation::<O>()),
            ..Self::get(path, Some(role), |call| operations::serve::<O>(call).boxed_local())
        }
    }

    fn list<L: Listing>(path: &'static str, role: Role) -> Self {
        Self {
            description: Some(Description::of_listing::<L>()),
            ..Self::get(path, Some(role), |call| listings::serve::<L>(call).boxed_local())
        }
    }

    fn get(path: &'static str, role: Option<Role>, handler: Handler) -> Self {
        let target = Target::Handler(handler);
        Self { method: Method::GET, path, role, description: None, target }
    }

    fn file(path: &'static str, content_type: &'static str, content: impl Into<Bytes>) -> Self {
        let target = Target::File { content_type, content: content.into() };
        Self { method: Method::GET, path, role: None, description: None, target }
    }

    /// The route's name in metrics.
    pub fn operation(&self) -> Option<&'static str> {
        self.description.as_ref().map(|description| description.operation)
    }

    async fn serve(
        &self,
        state: &State,
        request: &HttpRequest,
        payload: &mut web::Payload,
    ) -> Reply {
        let method = if request.method() == Method::HEAD { &Method::GET } else { request.method() };
        if method != self.method {
            return Err(Refusal::MethodNotAllowed {
                path: self.path,
                allowed: self.method.clone(),
            });
        }
        let headers = request.headers();
        state.access.check_host(headers)?;
        match &self.target {
            // A link from an alert to the console comes from another site, and is harmless.
            Target::File { content_type, content } => Ok(console::file(content_type, content)),
            Target::Handler(handler) => {
                let caller = state.access.admit(headers, self.role)?;
                let declared_length = headers
                    .get(header::CONTENT_LENGTH)
                    .and_then(|length| length.to_str().ok()?.parse().ok());
                let query = request.query_string();
                handler(Call { state, caller, query, declared_length, payload }).await
            }
        }
    }
}

/// Answers any request. It is dropped if the client disconnects, which withdraws a waiter.
pub async fn answer(
    state: web::Data<State>,
    request: HttpRequest,
    mut payload: web::Payload,
) -> HttpResponse {
    let mut response = dispatch(&state, &request, &mut payload).await;
    if state.connections.are_crowded() {
        response.head_mut().set_connection_type(ConnectionType::Close);
    }
    if request.headers().contains_key(header::TRANSFER_ENCODING) {
        return body::close_if_unread(response, payload);
    }
    response
}

async fn dispatch(
    state: &State,
    request: &HttpRequest,
    payload: &mut web::Payload,
) -> HttpResponse {
    let Some(route) = state.routes.iter().find(|route| route.path == request.path()) else {
        return Refusal::NotFound.into_response();
    };
    let measurement = route.operation().map(|operation| state.metrics.measure(operation));
    let reply = route.serve(state, request, payload).await;
    if let Some(measurement) = measurement {
        measurement.finish(reply.as_ref().map_or_else(Refusal::code, |_| "ok"));
    }
    reply.unwrap_or_else(|refusal| {
        tracing::debug!(path = route.path, error = refusal.code(), "refused");
        refusal.into_response()
    })
}

pub fn json_response(status: StatusCode, body: &impl Serialize) -> HttpResponse {
    let mut body = serde_json::to_vec(body).expect("answers have no map with other keys than text");
    // So that a shell's prompt does not run on from what curl printed.
    body.push(b'\n');
    let mut response = HttpResponse::with_body(status, body).map_into_boxed_body();
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
    response
}

/// Fails only once the coordinator has stopped, which a restart cures and an outage does not cause.
async fn healthz(state: &State) -> Reply {
    state.locks.stats().await?;
    Ok(json_response(StatusCode::OK, &Done {}))
}

async fn readyz(state: &State) -> Reply {
    state.locks.ready().await?;
    Ok(json_response(StatusCode::OK, &Done {}))
}
