//! The server's certificate and key.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use super::reload::{Current, Reloader};

/// The server's identity, in PEM files.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The certificate, followed by its intermediates.
    pub cert: PathBuf,
    /// The private key.
    pub key: PathBuf,
}

/// Gives each new connection the certificate that is current. Open ones are not disturbed.
#[derive(Clone, Debug)]
pub struct Certificate(Current<Arc<CertifiedKey>>);

impl Certificate {
    pub fn load(files: TlsFiles, reloader: &mut Reloader) -> anyhow::Result<Self> {
        let paths = vec![files.cert.clone(), files.key.clone()];
        reloader.load("certificate", paths, move || read_pair(&files).map(Arc::new)).map(Self)
    }

    pub(super) fn server_config(&self) -> anyhow::Result<ServerConfig> {
        Ok(ServerConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(self.clone())))
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.borrow().clone())
    }
}

pub(super) fn provider() -> CryptoProvider {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    rustls::crypto::ring::default_provider()
}

fn read_pair(TlsFiles { cert, key }: &TlsFiles) -> anyhow::Result<CertifiedKey> {
    let chain = CertificateDer::pem_slice_iter(&read(cert)?)
        .collect::<Result<Vec<_>, _>>()
        .with_context(|| format!("cannot read the TLS certificate {}", cert.display()))?;
    ensure!(!chain.is_empty(), "there is no PEM certificate in {}", cert.display());
    let private_key = PrivateKeyDer::from_pem_slice(&read(key)?)
        .with_context(|| format!("there is no unencrypted PEM private key in {}", key.display()))?;
    CertifiedKey::from_der(chain, private_key, &provider())
        .with_context(|| format!("cannot use the key {} with {}", key.display(), cert.display()))
}

/// A byte-order mark would hide the first `BEGIN` line.
fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}
