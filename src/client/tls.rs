//! Which servers are trusted, and why one is not.

use std::{fs, path::Path, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use rustls_platform_verifier::BuilderVerifierExt;

use crate::SetupError;

/// Trusts the certificates in `ca_cert`, or else the system's if any server `uses_tls`.
pub fn config(ca_cert: Option<&Path>, uses_tls: bool) -> Result<ClientConfig, SetupError> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    let provider: Arc<CryptoProvider> = rustls::crypto::ring::default_provider().into();
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .expect("ring has the default versions");
    let builder = match ca_cert {
        Some(path) => {
            let verifier = Listed::read(path, provider).map_err(|problem| {
                let path = path.display();
                SetupError::setting(
                    "ca_cert",
                    format!("cannot read certificates from {path}: {problem}"),
                )
            })?;
            builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
        }
        None if uses_tls => builder.with_platform_verifier().map_err(|problem| {
            SetupError::setting(
                "ca_cert",
                format!("none is given, and the system's fail: {problem}"),
            )
        })?,
        // Loading the system's certificates is slow, and fails where there are none.
        None => builder.with_root_certificates(RootCertStore::empty()),
    };
    Ok(builder.with_no_client_auth())
}

/// The cause of a failed handshake, and what to do about it.
pub fn explain(failure: &rustls::Error) -> String {
    let is_unknown: bool = matches!(
        failure,
        rustls::Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature
        )
    );
    if is_unknown || is_authority_as_server(failure) {
        "its certificate is not signed by a trusted authority; give that authority's \
         certificate, or the server's own if it is self-signed, as the CA certificate"
            .to_owned()
    } else if matches!(failure, rustls::Error::InvalidMessage(_)) {
        "it does not speak TLS; its URL may have to begin with http://".to_owned()
    } else {
        failure.to_string()
    }
}

/// rustls passes this error on without a variant of its own.
fn is_authority_as_server(failure: &rustls::Error) -> bool {
    matches!(failure, rustls::Error::InvalidCertificate(CertificateError::Other(other))
        if format!("{other:?}").contains("CaUsedAsEndEntity"))
}

/// Trusts what the listed certificates have signed, and also those certificates themselves.
///
/// `openssl req -x509` marks a self-signed certificate as an authority, and rustls alone does not
/// accept an authority's certificate from a server.
#[derive(Debug)]
struct Listed {
    certificates: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl Listed {
    fn read(
        path: &Path,
        provider: Arc<CryptoProvider>,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let file: Vec<u8> = fs::read(path)?;
        // A byte-order mark would hide the first `BEGIN` line.
        let pem: &[u8] = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&file);
        let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
        if certificates.is_empty() {
            return Err("it has none in PEM form".into());
        }
        let mut roots = RootCertStore::empty();
        for certificate in &certificates {
            roots.add(certificate.clone())?;
        }
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build()?;
        Ok(Self { certificates, chains })
    }
}

impl ServerCertVerifier for Listed {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let is_listed: bool = self.certificates.iter().any(|listed| listed[..] == certificate[..]);
        match self.chains.verify_server_cert(certificate, intermediates, name, ocsp_response, now) {
            // Its dates have been checked by then, but its names have not.
            Err(failure) if is_listed && is_authority_as_server(&failure) => {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
