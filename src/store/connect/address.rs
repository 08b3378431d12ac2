//! The hosts of a database, and the search for the one that takes writes.

use std::{
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bb8::ManageConnection;
use bb8_postgres::PostgresConnectionManager;
use tokio::time::timeout;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};

use super::{
    Link, SetupError,
    link::Login,
    parameters::Parameters,
    socket::{Endpoint, Host},
};
use crate::store::error::describe;

/// Long enough for TLS and SCRAM across a continent, and short enough to move on to the next host.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub(in crate::store) struct Address {
    hosts: Vec<Host>,
    login: Arc<Login>,
    timeout: Duration,
    /// A position in `hosts`, and the address of that host.
    last_good: Mutex<Option<(usize, Endpoint)>>,
    has_several_addresses: AtomicBool,
    /// It only checks connections, and makes none.
    validator: PostgresConnectionManager<NoTls>,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, SetupError> {
        let parameters: Parameters = Parameters::gather(text)?;
        let seconds: Option<i64> = parameters.number("connect_timeout")?.filter(|it| *it > 0);
        Ok(Self {
            hosts: Host::all(&parameters)?,
            login: Arc::new(Login::new(&parameters)?),
            timeout: seconds.map_or(CONNECT_TIMEOUT, |it| Duration::from_secs(it.unsigned_abs())),
            last_good: Mutex::new(None),
            has_several_addresses: AtomicBool::new(false),
            validator: PostgresConnectionManager::new(Config::new(), NoTls),
        })
    }

    /// True also where one name had several addresses when it was last looked up.
    pub fn has_several_hosts(&self) -> bool {
        self.hosts.len() > 1 || self.has_several_addresses.load(Relaxed)
    }

    /// Logs in at each address of each host, starting with the last one that worked, until `open`
    /// accepts a link. One timeout covers both steps at each address.
    pub async fn find<T, F>(&self, open: impl Fn(Link) -> F) -> Result<T, SetupError>
    where
        F: Future<Output = Result<T, String>>,
    {
        let (first, favourite): (Option<usize>, Option<Endpoint>) =
            self.last_good().clone().unzip();
        let first: usize = first.unwrap_or(0);
        let mut causes: Vec<String> = Vec::new();
        for i in (first..self.hosts.len()).chain(0..first) {
            let host: &Host = &self.hosts[i];
            let lookup = async { host.resolve().await.map_err(|error| error.to_string()) };
            let mut endpoints: Vec<Endpoint> = match self.in_time(lookup).await {
                Ok(endpoints) => endpoints,
                Err(cause) => {
                    causes.push(format!("{host}: {cause}"));
                    continue;
                }
            };
            self.has_several_addresses.store(endpoints.len() > 1, Relaxed);
            endpoints.sort_by_key(|endpoint| Some(endpoint) != favourite.as_ref());
            for endpoint in endpoints {
                let attempt = async {
                    let link: Link = self.login.link(host, &endpoint).await?;
                    open(link).await
                };
                match self.in_time(attempt).await {
                    Ok(connection) => {
                        *self.last_good() = Some((i, endpoint));
                        return Ok(connection);
                    }
                    Err(cause) => causes.push(format!("{}: {cause}", host.at(&endpoint))),
                }
            }
        }
        Err(SetupError::Connect { cause: causes.join("; nor to ") })
    }

    /// A plain connection to a host that takes writes.
    pub async fn connect(&self) -> Result<Client, SetupError> {
        self.find(require_writes).await
    }

    /// One round trip, to see that a connection still works.
    pub async fn validate(&self, client: &mut Client) -> Result<(), tokio_postgres::Error> {
        self.validator.is_valid(client).await
    }

    async fn in_time<T>(&self, step: impl Future<Output = Result<T, String>>) -> Result<T, String> {
        let silence = |_| Err(format!("no answer within {:?}", self.timeout));
        timeout(self.timeout, step).await.unwrap_or_else(silence)
    }

    fn last_good(&self) -> MutexGuard<'_, Option<(usize, Endpoint)>> {
        self.last_good.lock().expect("no panic under this lock")
    }
}

async fn require_writes(Link { client, mut socket, .. }: Link) -> Result<Client, String> {
    // The socket is spawned only afterwards, so that giving up on a silent host closes it.
    let answer: Vec<SimpleQueryMessage> = tokio::select! {
        answer = client.simple_query("SHOW transaction_read_only") => {
            answer.map_err(|error| describe(&error))?
        }
        ended = &mut socket => {
            return Err(ended.map_or_else(|error| describe(&error), |()| "it hung up".to_owned()));
        }
    };
    let says_off = |message: &SimpleQueryMessage| matches!(message, SimpleQueryMessage::Row(row) if row.get(0) == Some("off"));
    if !answer.iter().any(says_off) {
        return Err("database does not allow writes".to_owned());
    }
    tokio::spawn(socket);
    Ok(client)
}
