//! The connection to a server, and the ways in which a call can fail.

use std::{fs, net::IpAddr, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result, ensure};
use reqwest::{
    Certificate, RequestBuilder, Url,
    header::{AUTHORIZATION, HeaderMap, HeaderValue},
    redirect::Policy,
};
use serde_json::{Value, json};

use crate::cli::exit;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How long past a request's wait a server may be silent: far more than its request timeout.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The server
    #[arg(
        long,
        env = "ROWLOCK_SERVER",
        value_name = "URL",
        default_value = "http://127.0.0.1:7491"
    )]
    server: String,
    /// The secret of a bearer token; other users cannot read the variable, but can the flag
    #[arg(long, env = "ROWLOCK_TOKEN", value_name = "SECRET", hide_env_values = true)]
    token: Option<String>,
    /// Trust these PEM certificates in place of the system's
    #[arg(long, env = "ROWLOCK_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
}

impl Connection {
    pub fn client(&self) -> Result<Client> {
        let server = self.url().context("--server must be a URL such as http://127.0.0.1:7491")?;
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let mut http = reqwest::Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(Policy::none())
            // A connection that the server has timed out must not make an outcome unknown.
            .pool_max_idle_per_host(0)
            .default_headers(self.headers()?);
        if let Some(path) = &self.ca_cert {
            let blame = || format!("--ca-cert: cannot read certificates from {}", path.display());
            let pem = fs::read(path).with_context(blame)?;
            let roots = Certificate::from_pem_bundle(&pem).with_context(blame)?;
            ensure!(!roots.is_empty(), blame());
            http = http.tls_certs_only(roots);
        } else if server.scheme() == "http" {
            // Loading the system's certificates is slow, and fails where there are none.
            http = http.tls_certs_only([]);
        }
        let host = server.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
            http = http.no_proxy();
        }
        Ok(Client { http: http.build().context("cannot set up the connection")?, server })
    }

    fn url(&self) -> Option<Url> {
        let text = self.server.trim().trim_end_matches('/');
        let scheme = if text.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{text}/")).ok()?;
        matches!(url.scheme(), "http" | "https").then_some(url)
    }

    fn headers(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        if let Some(token) = self.token.as_deref().map(str::trim).filter(|it| !it.is_empty()) {
            let value = HeaderValue::try_from(format!("Bearer {token}"));
            let mut value = value.context("--token has a control character")?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        Ok(headers)
    }
}

pub struct Client {
    http: reqwest::Client,
    server: Url,
}

impl Client {
    /// Sends `fields`, but for the null ones, as the query. Dropping the future changes nothing.
    pub async fn get(&self, route: &str, fields: Value) -> Result<Value, Failure> {
        let request = self.http.get(self.url(route)).query(&without_nulls(fields));
        self.send(request.timeout(PATIENCE), "unavailable").await
    }

    /// Sends `fields`, but for the null ones. Dropping the future leaves the outcome unknown.
    pub async fn post(&self, route: &str, fields: Value) -> Result<Value, Failure> {
        let wait = Duration::from_millis(fields["wait_ms"].as_u64().unwrap_or(0));
        let request = self.http.post(self.url(route)).json(&without_nulls(fields));
        self.send(request.timeout(wait + PATIENCE), "outcome_unknown").await
    }

    fn url(&self, route: &str) -> Url {
        self.server.join(route).expect("a route is a relative path")
    }

    /// `unanswered` is what a request that may have arrived is called, if no answer comes.
    async fn send(&self, request: RequestBuilder, unanswered: &str) -> Result<Value, Failure> {
        let server = self.server.origin().ascii_serialization();
        let broken = |error: reqwest::Error| {
            let is_unsent = error.is_connect();
            let error = anyhow::Error::new(error.without_url());
            let cause = error.root_cause();
            if is_unsent {
                let advice = "is `rowlock serve` running there? --server names another";
                Failure::new("unavailable", &format!("cannot reach {server}: {cause}; {advice}"))
            } else {
                Failure::new(unanswered, &format!("no answer from {server}: {cause}"))
            }
        };
        let response = request.send().await.map_err(broken)?;
        let status = response.status();
        match serde_json::from_slice::<Value>(&response.bytes().await.map_err(broken)?) {
            Ok(body) if status.is_success() && body.is_object() => Ok(body),
            Ok(body) if body["error"].is_string() && body["message"].is_string() => {
                Err(Failure(body))
            }
            _ => {
                let message = format!("{server} answered {status}, but not as rowlock does");
                Err(Failure::new(unanswered, &message))
            }
        }
    }
}

fn without_nulls(mut fields: Value) -> Value {
    if let Value::Object(fields) = &mut fields {
        fields.retain(|_, value| !value.is_null());
    }
    fields
}

/// A refusal in the server's JSON form. A call that got no answer is given the same form.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0["message"].as_str().unwrap_or_default())]
pub struct Failure(pub Value);

impl Failure {
    pub fn new(code: &str, message: &str) -> Self {
        Self(json!({ "error": code, "message": message }))
    }

    pub fn code(&self) -> &str {
        self.0["error"].as_str().unwrap_or_default()
    }

    /// Whether sending the same request again may help.
    pub fn is_passing(&self) -> bool {
        matches!(self.code(), "overloaded" | "unavailable" | "outcome_unknown")
    }

    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self.code() {
            "conflict" | "fail_fast" | "deadlock" | "cancelled" | "closed" | "no_lease" => {
                exit::REFUSED
            }
            "invalid" | "too_large" => exit::INVALID,
            "overloaded" | "unavailable" => exit::UNAVAILABLE,
            "outcome_unknown" => exit::OUTCOME_UNKNOWN,
            _ => 1,
        })
    }
}
