//! The hosts of a database, and the search for the one that takes writes.

use std::{
    path::Path,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use bb8::ManageConnection;
use bb8_postgres::PostgresConnectionManager;
use tokio::time::timeout;
use tokio_postgres::{Client, config::TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    SetupError,
    error::describe,
    parameters::{self, Parameters, invalid},
    tls,
};
use crate::model::Shown;

/// Long enough for TLS and SCRAM across a continent, and short enough to move on to the next host.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) type Manager = PostgresConnectionManager<MakeRustlsConnect>;

pub(super) struct Host {
    name: String,
    pub config: tokio_postgres::Config,
    pub manager: Manager,
}

pub(super) struct Address {
    pub hosts: Vec<Host>,
    pub tls: MakeRustlsConnect,
    timeout: Duration,
    last_good: AtomicUsize,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, SetupError> {
        let mut parameters = parameters::parse(text)?;
        let (ssl_mode, tls) = tls::configure(&mut parameters)?;
        if parameters
            .remove("target_session_attrs")
            .is_some_and(|it| it.contains("standby") || it == "read-only")
        {
            return Err(invalid(
                "target_session_attrs asks for a standby, and locks need the primary",
            ));
        }
        let mut list = |key| -> Vec<String> {
            parameters
                .remove(key)
                .map_or(vec![], |all| all.split(',').map(|it| it.trim().into()).collect())
        };
        let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
        let count = names.len().max(addresses.len()).max(1);
        if ports.len() > 1 && ports.len() != count {
            return Err(invalid("it needs one port, or one for each host"));
        }
        let passfile = parameters.remove("passfile");
        let mut common = common_config(parameters)?;
        common.ssl_mode(ssl_mode);

        let host = |i: usize| {
            let item =
                |list: &'_ [String], i: usize| list.get(i).filter(|it| !it.is_empty()).cloned();
            let port = item(&ports, i.min(ports.len().saturating_sub(1))).unwrap_or("5432".into());
            let name = item(&names, i).or(item(&addresses, i)).unwrap_or_else(|| local_host(&port));
            let mut config = common.clone();
            config
                .host(&name)
                .port(port.parse().map_err(|_| invalid("a port is not a number up to 65535"))?);
            if let Some(address) = item(&addresses, i) {
                config.hostaddr(
                    address.parse().map_err(|_| invalid("hostaddr is not an IP address"))?,
                );
            }
            let is_socket = name.starts_with('/');
            if is_socket {
                config.ssl_mode(tokio_postgres::config::SslMode::Disable);
            }
            let user = config
                .get_user()
                .map(String::from)
                .or(std::env::var("USER").ok())
                .unwrap_or_default();
            let database = config.get_dbname().unwrap_or(&user).to_owned();
            let wanted = [if is_socket { "localhost" } else { &name }, &port, &database, &user];
            if config.get_password().is_none()
                && let Some(password) = parameters::saved_password(passfile.as_deref(), wanted)
            {
                config.password(password);
            }
            let manager = Manager::new(config.clone(), tls.clone());
            Ok(Host { name: format!("{}:{port}", Shown(&name)), config, manager })
        };
        let hosts = (0..count).map(host).collect::<Result<_, SetupError>>()?;
        let timeout = common.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        Ok(Self { hosts, tls, timeout, last_good: AtomicUsize::new(0) })
    }

    /// Tries `connect` on each host, starting with the last one that worked.
    ///
    /// tokio-postgres would wait for ever on a host that accepts the socket and then says nothing.
    pub async fn find<'a, T, F>(&'a self, connect: impl Fn(&'a Host) -> F) -> Result<T, SetupError>
    where
        F: Future<Output = Result<T, String>>,
    {
        let (first, mut causes) = (self.last_good.load(Relaxed), vec![]);
        for i in (first..self.hosts.len()).chain(0..first) {
            let host = &self.hosts[i];
            let silence = |_| Err(format!("no answer within {:?}", self.timeout));
            match timeout(self.timeout, connect(host)).await.unwrap_or_else(silence) {
                Ok(connection) => {
                    self.last_good.store(i, Relaxed);
                    return Ok(connection);
                }
                Err(cause) => causes.push(format!("{}: {cause}", host.name)),
            }
        }
        Err(SetupError::Connect { cause: causes.join("; nor to ") })
    }

    /// A plain connection to the primary, with the manager that makes more like it.
    pub async fn connect(&self) -> Result<(Client, Manager), SetupError> {
        self.find(|host| async {
            let mut config = host.config.clone();
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
            let manager = Manager::new(config, self.tls.clone());
            Ok((manager.connect().await.map_err(|error| describe(&error))?, manager))
        })
        .await
    }
}

/// Hands the parameters that all hosts share to tokio-postgres, in its spelling.
fn common_config(mut parameters: Parameters) -> Result<tokio_postgres::Config, SetupError> {
    if let Some(count) = parameters.remove("keepalives_count") {
        parameters.insert("keepalives_retries".to_owned(), count);
    }
    // libpq counts this one in milliseconds, and tokio-postgres in seconds.
    let user_timeout = parameters.remove("tcp_user_timeout").map(|ms| ms.parse()).transpose();
    let user_timeout = user_timeout.map_err(|_| invalid("tcp_user_timeout is not a number"))?;
    // Keepalives default to two hours, which would keep a dead connection in the pool as long.
    for (key, default) in
        [("application_name", "rowlock"), ("keepalives_idle", "10"), ("keepalives_interval", "2")]
    {
        parameters.entry(key.to_owned()).or_insert(default.to_owned());
    }
    let quote = |(key, value): (String, String)| {
        format!("{key}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'"))
    };
    let text: String = parameters.into_iter().map(quote).collect();
    let mut config: tokio_postgres::Config =
        text.parse().map_err(|error| invalid(describe(&error)))?;
    if let Some(ms) = user_timeout {
        config.tcp_user_timeout(Duration::from_millis(ms));
    }
    Ok(config)
}

/// Where `psql` goes without a host: to the socket of a local server.
fn local_host(port: &str) -> String {
    let has_socket = |folder: &&str| Path::new(folder).join(format!(".s.PGSQL.{port}")).exists();
    ["/var/run/postgresql", "/tmp"].into_iter().find(has_socket).unwrap_or("localhost").to_owned()
}

#[cfg(feature = "cli")]
impl crate::Config {
    /// Plain connections to the same database, for the load test's baseline. Not part of the API.
    #[doc(hidden)]
    pub async fn raw_manager(
        &self,
    ) -> Result<PostgresConnectionManager<MakeRustlsConnect>, SetupError> {
        Ok(Address::parse(&self.database_url)?.connect().await?.1)
    }
}
