//! Which certificates are trusted, and what is said of the others.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
use rowlock::{Error, Locks};
use tempfile::TempDir;

use crate::{database::Database, server::Server, site::Site};

/// A self-signed certificate that is marked as an authority, as `openssl req -x509` makes them.
struct Identity(TempDir);

impl Identity {
    fn new(name: &str, last_year: i32) -> Self {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = date_time_ymd(last_year, 1, 1);
        let (key, identity) = (KeyPair::generate().unwrap(), Self(TempDir::new().unwrap()));
        fs::write(identity.file("cert"), params.self_signed(&key).unwrap().pem()).unwrap();
        fs::write(identity.file("key"), key.serialize_pem()).unwrap();
        identity
    }

    fn file(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// What a handle that trusts `trusted` hears from a server with this identity.
    async fn shown_to(&self, trusted: &Self) -> Result<(), Error> {
        let database = Database::new().await;
        let flags = ["--tls-cert", &self.file("cert"), "--tls-key", &self.file("key")];
        let server = Server::start(database.url(), database.schema(), &flags).await;
        trusted.calls(server.url()).await
    }

    async fn calls(&self, url: &str) -> Result<(), Error> {
        let locks = Locks::remote([url]).ca_cert(self.file("cert")).connect().await.unwrap();
        locks.acquire(crate::site::acquire("ann", 1)).await.map(drop)
    }
}

#[track_caller]
fn assert_untrusted(answer: Result<(), Error>, cause: &str) {
    let error: Error = answer.unwrap_err();
    assert!(error.code() == "tls" && error.to_string().contains(cause), "{error}");
}

#[tokio::test]
async fn a_self_signed_certificate_is_trusted_if_it_is_listed_in_date_and_for_that_host() {
    let own = Identity::new("127.0.0.1", 4000);
    own.shown_to(&own).await.unwrap();
    assert_untrusted(own.shown_to(&Identity::new("127.0.0.1", 4000)).await, "trusted authority");
    let (expired, misnamed) = (Identity::new("127.0.0.1", 2001), Identity::new("other", 4000));
    assert_untrusted(expired.shown_to(&expired).await, "expired");
    assert_untrusted(misnamed.shown_to(&misnamed).await, "not valid for name");
}

#[tokio::test]
async fn https_to_a_plain_server_and_a_file_without_certificates_are_named() {
    let (site, identity) = (Site::remote().await, Identity::new("127.0.0.1", 4000));
    let url: String = site.server.as_ref().unwrap().url().replace("http:", "https:");
    assert_untrusted(identity.calls(&url).await, "does not speak TLS");
    for file in ["key", "missing"] {
        let refusal = Locks::remote([&url]).ca_cert(identity.file(file)).connect().await;
        assert!(refusal.unwrap_err().to_string().contains(&identity.file(file)));
    }
}
