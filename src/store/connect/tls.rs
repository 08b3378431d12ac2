//! `sslmode` and the handshake. OpenSSL makes every check, as it does for libpq.

use std::{
    net::IpAddr,
    sync::{Arc, LazyLock},
};

use openssl::{
    error::ErrorStack,
    ssl::{ConnectConfiguration, SslConnector, SslMethod, SslRef, SslVerifyMode, SslVersion},
    x509::{X509StoreContextRef, verify::X509CheckFlags},
};
use postgres_openssl::TlsConnector;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::tls::TlsConnect;
use tokio_util::either::Either;

use super::{
    SetupError, invalid,
    parameters::{Parameters, label},
    socket::Transport,
    tls_files::{Identity, Roots},
    wire::Stream,
};

/// The message that asks a server for TLS: its length, and the code 1234, 5679.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

/// OpenSSL's `X509_V_ERR_HOSTNAME_MISMATCH` and `X509_V_ERR_IP_ADDRESS_MISMATCH`.
const NAME_MISMATCH: i32 = 62;
const ADDRESS_MISMATCH: i32 = 64;

/// Oldest first.
const VERSIONS: [(&str, SslVersion); 4] = [
    ("TLSv1", SslVersion::TLS1),
    ("TLSv1.1", SslVersion::TLS1_1),
    ("TLSv1.2", SslVersion::TLS1_2),
    ("TLSv1.3", SslVersion::TLS1_3),
];

/// Made once, because it reads all of the system's roots.
static CONNECTOR: LazyLock<Result<SslConnector, ErrorStack>> = LazyLock::new(|| {
    let mut builder = SslConnector::builder(SslMethod::tls_client())?;
    postgres_openssl::set_postgresql_alpn(&mut builder)?;
    Ok(builder.build())
});

/// Weakest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: [(&str, Mode); 6] = [
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];

pub(super) struct Tls {
    pub mode: Mode,
    is_direct: bool,
    sends_name: bool,
    oldest: SslVersion,
    newest: Option<SslVersion>,
    /// `None` for the system's.
    roots: Option<Roots>,
    names_roots: bool,
    identity: Identity,
}

impl Tls {
    pub fn new(parameters: &Parameters) -> Result<Self, SetupError> {
        let trusts_system: bool = parameters.text("sslrootcert") == Some("system");
        let default: Mode = if trusts_system { Mode::VerifyFull } else { Mode::Prefer };
        let mode: Mode = parameters.choice("sslmode", &MODES)?.unwrap_or(default);
        if trusts_system && mode != Mode::VerifyFull {
            // Anyone can get a certificate from a public authority, for a name of their own.
            return Err(invalid("sslrootcert=system needs sslmode=verify-full"));
        }
        let negotiations: [(&str, bool); 2] = [("postgres", false), ("direct", true)];
        let is_direct: bool = parameters.choice("sslnegotiation", &negotiations)?.unwrap_or(false);
        if is_direct && mode < Mode::Require {
            return Err(invalid("sslnegotiation=direct needs sslmode=require or stronger"));
        }
        let oldest: usize = version(parameters, "ssl_min_protocol_version")?.unwrap_or(2);
        let newest: Option<usize> = version(parameters, "ssl_max_protocol_version")?;
        if newest.is_some_and(|newest| newest < oldest) {
            return Err(invalid("ssl_max_protocol_version is below ssl_min_protocol_version"));
        }
        Ok(Self {
            mode,
            is_direct,
            sends_name: parameters.text("sslsni").is_none_or(|value| value.starts_with('1')),
            oldest: VERSIONS[oldest].1,
            newest: newest.map(|newest| VERSIONS[newest].1),
            roots: (!trusts_system).then(|| Roots::new(parameters)),
            names_roots: parameters.text("sslrootcert").is_some(),
            identity: Identity::new(parameters),
        })
    }

    /// Encrypts `transport`, unless the server has no TLS and the mode can do without.
    pub async fn start(
        self: &Arc<Self>,
        mut transport: Transport,
        host: &str,
    ) -> Result<Stream, String> {
        if !self.is_direct {
            transport.write_all(&SSL_REQUEST).await.map_err(|error| error.to_string())?;
            // One byte only: whatever follows it has to come through the handshake.
            match transport.read_u8().await.map_err(|error| error.to_string())? {
                b'S' => {}
                b'N' if self.mode < Mode::Require => return Ok(Either::Left(transport)),
                b'N' => return Err("the server does not support TLS".to_owned()),
                _ => {
                    return Err(
                        "the server gave no proper answer to the request for TLS".to_owned()
                    );
                }
            }
        }
        let (tls, name): (Arc<Self>, String) = (self.clone(), host.to_owned());
        let configured = tokio::task::spawn_blocking(move || tls.configure(&name)).await;
        let ssl: ConnectConfiguration = configured.map_err(|error| error.to_string())??;
        match TlsConnector::new(ssl, host).connect(transport).await {
            Ok(encrypted) => Ok(Either::Right(encrypted)),
            Err(error) => Err(format!("the TLS handshake failed: {error}")),
        }
    }

    fn configure(&self, host: &str) -> Result<ConnectConfiguration, String> {
        let failed = |error: ErrorStack| format!("cannot set up TLS: {error}");
        let connector: SslConnector = CONNECTOR.clone().map_err(failed)?;
        let mut ssl: ConnectConfiguration = connector.configure().map_err(failed)?;
        ssl.set_use_server_name_indication(self.sends_name);
        ssl.set_min_proto_version(Some(self.oldest)).map_err(failed)?;
        ssl.set_max_proto_version(self.newest).map_err(failed)?;
        self.identity.install(&mut ssl)?;

        // A file of roots is used in every mode. Without one, `ssl` has the system's.
        if let Some(roots) = &self.roots
            && !roots.install(&mut ssl)?
        {
            match self.mode {
                Mode::VerifyFull if !self.names_roots => {}
                Mode::VerifyFull | Mode::VerifyCa => return Err(roots.missing()),
                _ => ssl.set_verify(SslVerifyMode::NONE),
            }
        }
        let address: Option<IpAddr> = host.parse().ok();
        ssl.set_verify_hostname(self.mode == Mode::VerifyFull && address.is_none());
        if let (Mode::VerifyFull, Some(address)) = (self.mode, address) {
            expect_address(&mut ssl, host, address).map_err(failed)?;
        }
        Ok(ssl)
    }
}

/// A position in [`VERSIONS`].
fn version(parameters: &Parameters, key: &str) -> Result<Option<usize>, SetupError> {
    let Some(value) = parameters.text(key) else { return Ok(None) };
    match VERSIONS.iter().position(|(name, _)| name.eq_ignore_ascii_case(value)) {
        None => Err(invalid(format!("{} must be TLSv1, TLSv1.1, TLSv1.2 or TLSv1.3", label(key)))),
        position => Ok(position),
    }
}

/// A certificate that lists no addresses may give one as its name, as in `CN=10.0.0.5`. So OpenSSL
/// checks both the address and the name, and the certificate's form decides which check counts.
fn expect_address(ssl: &mut SslRef, host: &str, address: IpAddr) -> Result<(), ErrorStack> {
    let expected = ssl.param_mut();
    expected.set_hostflags(X509CheckFlags::ALWAYS_CHECK_SUBJECT | X509CheckFlags::NO_WILDCARDS);
    expected.set_host(host)?;
    expected.set_ip(address)?;
    ssl.set_verify_callback(
        SslVerifyMode::PEER,
        |passed: bool, check: &mut X509StoreContextRef| {
            let names =
                check.current_cert().and_then(|certificate| certificate.subject_alt_names());
            let lists_addresses: bool =
                names.iter().flatten().any(|name| name.ipaddress().is_some());
            let irrelevant: i32 = if lists_addresses { NAME_MISMATCH } else { ADDRESS_MISMATCH };
            passed || check.error().as_raw() == irrelevant
        },
    );
    Ok(())
}
