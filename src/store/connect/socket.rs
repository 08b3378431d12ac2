//! Hosts, their addresses, and a socket to one of them.

use std::{
    fmt, io,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use nix::unistd::{Uid, User};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio_util::either::Either;

use super::{SetupError, invalid, parameters::Parameters};
use crate::model::Shown;

/// Builds of libpq look for a local server's socket in one of these.
pub(super) const USUAL_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// The system's default of two hours would keep a dead connection in the pool as long.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(10);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(2);

pub(super) type Transport = Either<TcpStream, UnixStream>;

#[derive(Clone)]
pub(super) struct Host {
    /// A name, an IP address, a socket's folder, or `@` and an abstract socket's name.
    pub name: String,
    pub port: u16,
    /// Given by `hostaddr`, in place of looking the name up.
    address: Option<IpAddr>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Endpoint {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Host {
    pub fn all(parameters: &Parameters) -> Result<Vec<Self>, SetupError> {
        let [names, addresses, ports] =
            ["host", "hostaddr", "port"].map(|key| parameters.list(key));
        let count: usize = names.len().max(addresses.len()).max(1);
        if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
            return Err(invalid("it needs one hostaddr for each host"));
        }
        if ports.len() > 1 && ports.len() != count {
            return Err(invalid("it needs one port, or one for each host"));
        }
        let item = |list: &[&str], i: usize| -> Option<String> {
            list.get(i).filter(|item| !item.is_empty()).map(|item| (*item).to_owned())
        };
        let host = |i: usize| -> Result<Self, SetupError> {
            let port: u16 = item(&ports, if ports.len() == 1 { 0 } else { i })
                .map_or(Ok(5432), |port| port.parse())
                .map_err(|_| invalid("a port is not a number up to 65535"))?;
            let address: Option<IpAddr> = item(&addresses, i)
                .map(|address| address.parse())
                .transpose()
                .map_err(|_| invalid("hostaddr is not an IP address"))?;
            let name: String =
                item(&names, i).or(item(&addresses, i)).unwrap_or_else(|| local(port));
            Ok(Self { name, port, address })
        };
        (0..count).map(host).collect()
    }

    pub async fn resolve(&self) -> io::Result<Vec<Endpoint>> {
        if let Some(address) = self.address {
            return Ok(vec![Endpoint::Tcp(SocketAddr::new(address, self.port))]);
        }
        if self.name.starts_with('/') {
            return Ok(vec![Endpoint::Unix(socket_in(&self.name, self.port))]);
        }
        if let Some(name) = self.name.strip_prefix('@') {
            return Ok(vec![Endpoint::Unix(socket_in(&format!("\0{name}"), self.port))]);
        }
        let mut endpoints: Vec<Endpoint> = Vec::new();
        for endpoint in lookup_host((self.name.as_str(), self.port)).await?.map(Endpoint::Tcp) {
            if !endpoints.contains(&endpoint) {
                endpoints.push(endpoint);
            }
        }
        Ok(endpoints)
    }

    /// The host, with the address that was tried if its name does not say it.
    pub fn at(&self, endpoint: &Endpoint) -> String {
        match endpoint {
            Endpoint::Tcp(address) if address.ip().to_string() != self.name => {
                format!("{self} ({})", address.ip())
            }
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", Shown(&self.name), self.port)
    }
}

/// Where a string without a host leads: to the socket of a local server, if there is one.
fn local(port: u16) -> String {
    let has_socket = |folder: &&str| socket_in(folder, port).exists();
    USUAL_FOLDERS.into_iter().find(has_socket).unwrap_or("localhost").to_owned()
}

fn socket_in(folder: &str, port: u16) -> PathBuf {
    Path::new(folder).join(format!(".s.PGSQL.{port}"))
}

pub(super) fn user_name(id: Uid) -> Option<String> {
    User::from_uid(id).ok().flatten().map(|user| user.name)
}

pub(super) struct SocketOptions {
    keepalive: Option<TcpKeepalive>,
    #[cfg_attr(
        not(target_os = "linux"),
        expect(dead_code, reason = "only Linux has this timeout")
    )]
    user_timeout: Option<Duration>,
    /// The user that a server on a Unix socket must run as.
    peer: Option<String>,
}

impl SocketOptions {
    pub fn new(parameters: &Parameters) -> Result<Self, SetupError> {
        let positive = |key: &str| -> Result<Option<u32>, SetupError> {
            Ok(parameters.number::<i32>(key)?.filter(|it| *it > 0).map(i32::unsigned_abs))
        };
        let seconds = |key: &str| -> Result<Option<Duration>, SetupError> {
            Ok(positive(key)?.map(|seconds| Duration::from_secs(seconds.into())))
        };
        let mut keepalive: TcpKeepalive = TcpKeepalive::new()
            .with_time(seconds("keepalives_idle")?.unwrap_or(KEEPALIVE_IDLE))
            .with_interval(seconds("keepalives_interval")?.unwrap_or(KEEPALIVE_INTERVAL));
        if let Some(count) = positive("keepalives_count")? {
            keepalive = keepalive.with_retries(count);
        }
        Ok(Self {
            keepalive: (parameters.number::<i32>("keepalives")? != Some(0)).then_some(keepalive),
            user_timeout: positive("tcp_user_timeout")?.map(|ms| Duration::from_millis(ms.into())),
            peer: parameters.text("requirepeer").map(String::from),
        })
    }

    pub async fn open(&self, endpoint: &Endpoint) -> io::Result<Transport> {
        match endpoint {
            Endpoint::Tcp(address) => self.open_tcp(*address).await.map(Either::Left),
            Endpoint::Unix(path) => self.open_unix(path).await.map(Either::Right),
        }
    }

    async fn open_tcp(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let stream: TcpStream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        if let Some(keepalive) = &self.keepalive {
            SockRef::from(&stream).set_tcp_keepalive(keepalive)?;
        }
        #[cfg(target_os = "linux")]
        if self.user_timeout.is_some() {
            SockRef::from(&stream).set_tcp_user_timeout(self.user_timeout)?;
        }
        Ok(stream)
    }

    async fn open_unix(&self, path: &Path) -> io::Result<UnixStream> {
        let stream: UnixStream = UnixStream::connect(path).await?;
        if let Some(wanted) = &self.peer
            && user_name(Uid::from_raw(stream.peer_cred()?.uid())).as_ref() != Some(wanted)
        {
            let wanted = Shown(wanted);
            return Err(io::Error::other(format!(
                "requirepeer: the server does not run as {wanted}"
            )));
        }
        Ok(stream)
    }
}
