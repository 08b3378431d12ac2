//! The server's certificate and key.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

/// The server's identity, in PEM files.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The certificate, followed by its intermediates.
    pub cert: PathBuf,
    /// The private key.
    pub key: PathBuf,
}

pub fn load(TlsFiles { cert, key }: &TlsFiles) -> anyhow::Result<ServerConfig> {
    let chain = CertificateDer::pem_slice_iter(&read(cert)?)
        .collect::<Result<Vec<_>, _>>()
        .with_context(|| format!("cannot read the TLS certificate {}", cert.display()))?;
    ensure!(!chain.is_empty(), "there is no PEM certificate in {}", cert.display());
    let private_key = PrivateKeyDer::from_pem_slice(&read(key)?)
        .with_context(|| format!("there is no unencrypted PEM private key in {}", key.display()))?;
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    let provider = rustls::crypto::ring::default_provider();
    ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, private_key)
        .with_context(|| format!("cannot use the key {} with {}", key.display(), cert.display()))
}

/// A byte-order mark would hide the first `BEGIN` line.
fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}
