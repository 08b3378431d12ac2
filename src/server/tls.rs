//! The server's certificate and key.

use anyhow::{Context, ensure};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::TlsFiles;

pub fn load(TlsFiles { cert, key }: &TlsFiles) -> anyhow::Result<ServerConfig> {
    let chain: Vec<_> = CertificateDer::pem_file_iter(cert)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read the TLS certificate {}", cert.display()))?;
    ensure!(!chain.is_empty(), "there is no PEM certificate in {}", cert.display());
    let private_key = PrivateKeyDer::from_pem_file(key).with_context(|| {
        format!("cannot read an unencrypted PEM private key from {}", key.display())
    })?;
    ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(chain, private_key)
        .with_context(|| format!("cannot use the key {} with {}", key.display(), cert.display()))
}
