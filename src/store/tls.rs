//! libpq's `sslmode` and certificate files, on rustls.

use std::{path::PathBuf, sync::Arc};

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    SetupError,
    parameters::{Parameters, invalid},
};

/// Takes the TLS parameters out of `parameters`.
pub(super) fn configure(
    parameters: &mut Parameters,
) -> Result<(SslMode, MakeRustlsConnect), SetupError> {
    let mut file = |parameter, default: &str| {
        let usual = || Some(std::env::home_dir()?.join(".postgresql").join(default));
        parameters.remove(parameter).map(PathBuf::from).or_else(|| usual().filter(|it| it.exists()))
    };
    let roots = file("sslrootcert", "root.crt");
    let identity = (file("sslcert", "postgresql.crt"), file("sslkey", "postgresql.key"));
    let system = roots.as_ref().is_some_and(|path| path.as_os_str() == "system");
    let mode = parameters.remove("sslmode");
    let mode = mode.as_deref().unwrap_or(if system { "verify-full" } else { "prefer" });

    let (ssl_mode, verifies) = match mode {
        "disable" => (SslMode::Disable, false),
        "allow" | "prefer" => (SslMode::Prefer, false),
        // As in libpq, a root certificate turns `require` into `verify-ca`.
        "require" => (SslMode::Require, roots.is_some()),
        "verify-ca" | "verify-full" => (SslMode::Require, true),
        _ => {
            let modes = "disable, allow, prefer, require, verify-ca or verify-full";
            return Err(invalid(format!("sslmode must be {modes}")));
        }
    };
    let roots = roots.filter(|_| !system);
    if verifies && roots.is_none() && mode != "verify-full" {
        // Anyone can get a certificate from a public authority, for a name of their own.
        return Err(invalid(format!(
            "sslmode={mode} needs a file as sslrootcert; or use verify-full"
        )));
    }
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    let provider = Arc::new(crypto::ring::default_provider());
    let verifier = Verifier {
        trusted: verifies.then(|| trusted(roots)).transpose()?,
        checks_name: mode == "verify-full",
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(SetupError::failed)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match identity {
        _ if ssl_mode == SslMode::Disable => builder.with_no_client_auth(),
        (None, _) => builder.with_no_client_auth(),
        (Some(_), None) => return Err(invalid("sslcert needs an sslkey")),
        (Some(certificate), Some(key)) => {
            let key = PrivateKeyDer::from_pem_file(&key).map_err(|error| {
                invalid(format!("cannot read sslkey {}: {error}", key.display()))
            })?;
            let chain = certificates("sslcert", certificate)?;
            builder
                .with_client_auth_cert(chain, key)
                .map_err(|error| invalid(format!("sslkey: {error}")))?
        }
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok((ssl_mode, MakeRustlsConnect::new(config)))
}

fn certificates(
    parameter: &str,
    path: PathBuf,
) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    let unreadable =
        |why: String| invalid(format!("cannot read {parameter} {}: {why}", path.display()));
    let all: Vec<_> = CertificateDer::pem_file_iter(&path)
        .and_then(Iterator::collect)
        .map_err(|error| unreadable(error.to_string()))?;
    if all.is_empty() {
        return Err(unreadable("it holds no PEM certificate".to_owned()));
    }
    Ok(all)
}

fn trusted(file: Option<PathBuf>) -> Result<Trusted, SetupError> {
    let certificates = match file {
        Some(path) => certificates("sslrootcert", path)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    Ok(Trusted { roots, certificates })
}

#[derive(Debug)]
struct Trusted {
    roots: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

/// Checks as much as the mode asks for: nothing, the issuer, or the issuer and the name.
#[derive(Debug)]
struct Verifier {
    trusted: Option<Trusted>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(Trusted { roots, certificates }) = &self.trusted else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(certificate)?;
        // PostgreSQL's manual makes a self-signed certificate its own root. `openssl` marks that as
        // an authority, which webpki never takes from a server.
        if !certificates.contains(certificate) {
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
