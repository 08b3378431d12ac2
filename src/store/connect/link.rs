//! Logging in at one address, with the second try that `allow` and `prefer` make.

use std::{env, path::PathBuf, sync::Arc};

use nix::unistd::Uid;
use tokio_postgres::{
    CancelToken, Client, Config,
    config::{ChannelBinding, SslMode, SslNegotiation},
};
use tokio_util::either::Either;

use super::{
    SetupError, Socket,
    authentication::AllowedMethods,
    invalid,
    parameters::Parameters,
    password,
    socket::{Endpoint, Host, SocketOptions, Transport, user_name},
    tls::{Mode, Tls},
    wire::{Settled, Stream, Wire},
};
use crate::store::error::describe;

/// A connection that has logged in.
pub(in crate::store) struct Link {
    pub client: Client,
    pub socket: Socket,
    pub canceller: Canceller,
    pub application_name: Option<String>,
}

/// Stops the statement that a link is running.
#[derive(Clone)]
pub(in crate::store) struct Canceller {
    token: CancelToken,
    route: Route,
}

impl Canceller {
    /// The server never says whether it worked. This has no timeout of its own.
    pub async fn cancel(self) {
        if let Ok(stream) = self.route.open().await {
            self.token.cancel_query_raw(Wire::new(stream, None), Settled).await.ok();
        }
    }
}

/// What all hosts of a connection string share.
pub(super) struct Login {
    config: Config,
    password_file: Option<PathBuf>,
    methods: Option<AllowedMethods>,
    sockets: SocketOptions,
    tls: Arc<Tls>,
}

impl Login {
    pub fn new(parameters: &Parameters) -> Result<Self, SetupError> {
        let user: String = (parameters.text("user").map(String::from))
            .or_else(|| user_name(Uid::effective()))
            .ok_or_else(|| invalid("it names no user, and this process's user has no name"))?;
        let application: Option<&str> =
            parameters.text("application_name").or(parameters.text("fallback_application_name"));
        let bindings: [(&str, ChannelBinding); 3] = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        let binding: Option<ChannelBinding> = parameters.choice("channel_binding", &bindings)?;
        let mut config: Config = Config::new();
        config
            .user(&user)
            .dbname(parameters.text("dbname").unwrap_or(&user))
            .application_name(application.unwrap_or("rowlock"))
            .channel_binding(binding.unwrap_or(ChannelBinding::Prefer))
            // These two make tokio-postgres leave TLS to `Settled`, whatever `sslmode` says.
            .ssl_mode(SslMode::Require)
            .ssl_negotiation(SslNegotiation::Direct);
        if let Some(options) = parameters.text("options") {
            config.options(options);
        }
        if let Some(password) = parameters.text("password") {
            config.password(password);
        }
        let named_file: Option<PathBuf> = parameters.text("passfile").map(PathBuf::from);
        Ok(Self {
            config,
            password_file: named_file.or_else(|| Some(env::home_dir()?.join(".pgpass"))),
            methods: AllowedMethods::new(parameters)?,
            sockets: SocketOptions::new(parameters)?,
            tls: Arc::new(Tls::new(parameters)?),
        })
    }

    pub async fn link(self: &Arc<Self>, host: &Host, endpoint: &Endpoint) -> Result<Link, String> {
        let mut config: Config = self.config.clone();
        let mut causes: Vec<String> = Vec::new();
        match self.saved_password(host) {
            Ok(Some(password)) => {
                config.password(password);
            }
            Ok(None) => {}
            Err(cause) => causes.push(cause),
        }
        let tries_tls: &[bool] = match (endpoint, self.tls.mode) {
            (Endpoint::Unix(_), _) | (_, Mode::Disable) => &[false],
            (_, Mode::Allow) => &[false, true],
            (_, Mode::Prefer) => &[true, false],
            (_, Mode::Require | Mode::VerifyCa | Mode::VerifyFull) => &[true],
        };
        for &asks_for_tls in tries_tls {
            let (host, endpoint): (String, Endpoint) = (host.name.clone(), endpoint.clone());
            let route: Route = Route { login: self.clone(), host, endpoint, asks_for_tls };
            let Failure { cause, other_way_may_work } = match route.log_in(&config).await {
                Ok(link) => return Ok(link),
                Err(failure) => failure,
            };
            if !causes.contains(&cause) {
                causes.push(cause);
            }
            if !other_way_may_work {
                break;
            }
        }
        Err(causes.join(", and "))
    }

    fn saved_password(&self, host: &Host) -> Result<Option<String>, String> {
        let (None, Some(file)) = (self.config.get_password(), &self.password_file) else {
            return Ok(None);
        };
        let database: &str = self.config.get_dbname().unwrap_or_default();
        let user: &str = self.config.get_user().unwrap_or_default();
        password::saved(file, [&host.name, &host.port.to_string(), database, user])
    }
}

/// One way to one address.
#[derive(Clone)]
struct Route {
    login: Arc<Login>,
    host: String,
    endpoint: Endpoint,
    asks_for_tls: bool,
}

struct Failure {
    cause: String,
    /// Whether it might go differently with TLS if this try was without, or the reverse.
    other_way_may_work: bool,
}

impl Route {
    async fn open(&self) -> Result<Stream, Failure> {
        let transport: Transport = (self.login.sockets.open(&self.endpoint).await)
            .map_err(|error| Failure { cause: error.to_string(), other_way_may_work: false })?;
        if !self.asks_for_tls {
            return Ok(Either::Left(transport));
        }
        let started: Result<Stream, String> = self.login.tls.start(transport, &self.host).await;
        started.map_err(|cause| Failure { cause, other_way_may_work: true })
    }

    async fn log_in(self, config: &Config) -> Result<Link, Failure> {
        let stream: Stream = self.open().await?;
        let is_encrypted: bool = matches!(stream, Either::Right(_));
        let wire: Wire = Wire::new(stream, self.login.methods.clone());
        let (client, socket) = config.connect_raw(wire, Settled).await.map_err(|error| {
            // `pg_hba.conf` turns a client away in class 28, and PgBouncer in class 08.
            let class: Option<&str> = error.code().and_then(|code| code.code().get(..2));
            let is_turned_away: bool = matches!(class, Some("28" | "08"));
            let server_lacks_tls: bool = self.asks_for_tls && !is_encrypted;
            Failure {
                cause: describe(&error),
                other_way_may_work: is_turned_away && !server_lacks_tls,
            }
        })?;
        let route: Self = Self { asks_for_tls: is_encrypted, ..self };
        let canceller: Canceller = Canceller { token: client.cancel_token(), route };
        let application_name: Option<String> = config.get_application_name().map(String::from);
        Ok(Link { client, socket, canceller, application_name })
    }
}
