//! Root certificates, revocation lists and the client's certificate. They are read for each
//! connection, so a renewed file needs no restart.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use openssl::{
    error::ErrorStack,
    pkey::{PKey, Private},
    ssl::{SslFiletype, SslRef},
    x509::{
        store::{X509Lookup, X509StoreBuilder},
        verify::X509VerifyFlags,
    },
};

use super::parameters::Parameters;

/// The file that a parameter names, or else the usual one in `~/.postgresql`.
fn file(parameters: &Parameters, key: &str, usual: &str) -> Option<PathBuf> {
    let named: Option<PathBuf> = parameters.text(key).map(PathBuf::from);
    named.or_else(|| Some(env::home_dir()?.join(".postgresql").join(usual)))
}

fn unusable(key: &str, path: &Path, why: impl ToString) -> String {
    format!("cannot use {key} {}: {}", path.display(), why.to_string())
}

/// Whom the client trusts to have signed the server's certificate.
pub(super) struct Roots {
    file: Option<PathBuf>,
    revocation_file: Option<PathBuf>,
    revocation_folder: Option<String>,
}

impl Roots {
    pub fn new(parameters: &Parameters) -> Self {
        let revocation_folder: Option<String> = parameters.text("sslcrldir").map(String::from);
        let revocation_file: Option<PathBuf> = match parameters.text("sslcrl") {
            Some(named) => Some(named.into()),
            None if revocation_folder.is_some() => None,
            None => file(parameters, "sslcrl", "root.crl"),
        };
        Self {
            file: file(parameters, "sslrootcert", "root.crt"),
            revocation_file,
            revocation_folder,
        }
    }

    /// Makes these the only roots of `ssl`. Returns false if there is no such file.
    pub fn install(&self, ssl: &mut SslRef) -> Result<bool, String> {
        let Some(path) = self.file.as_ref().filter(|path| path.exists()) else { return Ok(false) };
        let mut install = || -> Result<(), ErrorStack> {
            let mut store: X509StoreBuilder = X509StoreBuilder::new()?;
            store.add_lookup(X509Lookup::file())?.load_cert_file(path, SslFiletype::PEM)?;
            if self.add_revocations(&mut store)? {
                store.set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL)?;
            }
            ssl.set_verify_cert_store(store.build())
        };
        install().map_err(|error| unusable("sslrootcert", path, error))?;
        Ok(true)
    }

    /// Returns whether there are any lists. As in libpq, a file that holds none is passed over.
    fn add_revocations(&self, store: &mut X509StoreBuilder) -> Result<bool, ErrorStack> {
        let mut has_lists: bool = false;
        if let Some(path) = self.revocation_file.as_ref().filter(|path| path.exists()) {
            match store.add_lookup(X509Lookup::file())?.load_crl_file(path, SslFiletype::PEM) {
                Ok(_) => has_lists = true,
                Err(error) => tracing::warn!("{}", unusable("sslcrl", path, error)),
            }
        }
        if let Some(folder) = &self.revocation_folder {
            store.add_lookup(X509Lookup::hash_dir())?.add_dir(folder, SslFiletype::PEM)?;
            has_lists = true;
        }
        Ok(has_lists)
    }

    pub fn missing(&self) -> String {
        let path: &Path = self.file.as_deref().unwrap_or(Path::new("root.crt"));
        unusable("sslrootcert", path, "there is no such file, and this sslmode needs one")
    }
}

/// The client's certificate and its key.
pub(super) struct Identity {
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    password: String,
}

impl Identity {
    pub fn new(parameters: &Parameters) -> Self {
        let is_sent: bool = parameters.text("sslcertmode") != Some("disable");
        Self {
            certificate: file(parameters, "sslcert", "postgresql.crt").filter(|_| is_sent),
            key: file(parameters, "sslkey", "postgresql.key"),
            password: parameters.text("sslpassword").unwrap_or_default().to_owned(),
        }
    }

    /// Without a certificate file the client goes on without one, and the server decides.
    pub fn install(&self, ssl: &mut SslRef) -> Result<(), String> {
        let Some(certificate) = self.certificate.as_ref().filter(|path| path.exists()) else {
            return Ok(());
        };
        ssl.set_certificate_chain_file(certificate)
            .map_err(|error| unusable("sslcert", certificate, error))?;
        let path: &Path = self.key.as_deref().ok_or("sslcert needs an sslkey")?;
        let key: PKey<Private> =
            self.read_key(path).map_err(|why| unusable("sslkey", path, why))?;
        ssl.set_private_key(&key).map_err(|error| unusable("sslkey", path, error))
    }

    fn read_key(&self, path: &Path) -> Result<PKey<Private>, String> {
        let metadata: fs::Metadata = fs::metadata(path).map_err(|error| error.to_string())?;
        // Root may share a key with a group, which is how a service is given one.
        let forbidden: u32 = if metadata.uid() == 0 { 0o037 } else { 0o077 };
        if !metadata.is_file() || metadata.mode() & forbidden != 0 {
            return Err("it must be a file of mode 0600, or 0640 if root owns it".to_owned());
        }
        let bytes: Vec<u8> = fs::read(path).map_err(|error| error.to_string())?;
        PKey::private_key_from_pem_passphrase(&bytes, self.password.as_bytes())
            .or_else(|_| PKey::private_key_from_der(&bytes))
            .map_err(|_| "it is not a private key, or sslpassword does not open it".to_owned())
    }
}
