//! Each `sslmode` checks what libpq's does.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    time::Duration,
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rowlock::{Config, Filter, ListLocks, Locks};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use crate::{
    cluster::Cluster,
    connections::{assert_refused, attempt},
};

type Authority = CertifiedIssuer<'static, KeyPair>;

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn authority(name: &str) -> Authority {
    let mut params = named(name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate and its key, in PEM.
fn issue(name: &str, authority: &Authority) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    (named(name).signed_by(&key, authority).unwrap().pem(), key.serialize_pem())
}

/// A server that lets `app` in only over TLS, and `machine` only with a certificate from `clients`.
struct Secured {
    cluster: Cluster,
    files: TempDir,
}

impl Secured {
    async fn new((certificate, key): (String, String), clients: &Authority) -> Self {
        let cluster = Cluster::new().await;
        let users = "CREATE USER app SUPERUSER; CREATE USER machine SUPERUSER";
        cluster.client().await.batch_execute(users).await.unwrap();
        cluster.write("server.crt", &certificate);
        cluster.write("server.key", &key);
        cluster.write("clients.crt", &clients.pem());
        let rules = "host all postgres all trust\nhostssl all app all trust\nhostssl all machine all cert\n";
        cluster.write("pg_hba.conf", rules);
        cluster.set("ssl_ca_file", "clients.crt").await;
        cluster.set("ssl", "on").await;
        Self { cluster, files: tempfile::tempdir().unwrap() }
    }

    /// Saves a file for the client, and returns its quoted path.
    fn file(&self, name: &str, contents: &str) -> String {
        let path = self.files.path().join(name);
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        format!("'{}'", path.display())
    }

    fn url(&self, host: &str, rest: &str) -> String {
        format!("host={host} port={} dbname=postgres user=app {rest}", self.cluster.port())
    }
}

#[tokio::test]
async fn each_mode_verifies_as_much_as_its_name_says() {
    let ours = authority("ours");
    let server = Secured::new(issue("localhost", &ours), &ours).await;
    let trusted = format!("sslrootcert={}", server.file("ours.crt", &ours.pem()));
    let foreign = format!("sslrootcert={}", server.file("theirs.crt", &authority("theirs").pem()));
    let (by_name, by_address) = ("localhost", "127.0.0.1");

    for (host, mode, roots, refusal) in [
        (by_name, "disable", "", Some("no encryption")),
        (by_address, "allow", "", None),
        (by_address, "prefer", "", None),
        (by_address, "require", "", None),
        (by_address, "require", &trusted, None),
        (by_address, "require", &foreign, Some("certificate")),
        (by_address, "verify-ca", &trusted, None),
        (by_name, "verify-ca", &foreign, Some("certificate")),
        (by_name, "verify-full", &trusted, None),
        (by_address, "verify-full", &trusted, Some("mismatch")),
        (by_name, "verify-full", &foreign, Some("certificate")),
        (by_name, "verify-full", "sslrootcert=system", Some("certificate")),
        (by_name, "verify-full", "sslrootcert=missing.crt", Some("missing.crt")),
    ] {
        let url = server.url(host, &format!("sslmode={mode} {roots}"));
        match refusal {
            Some(cause) => assert_refused(&url, cause).await,
            None => assert_eq!(attempt(&url).await, Ok(()), "{url}"),
        }
    }
}

#[tokio::test]
async fn a_self_signed_server_is_encrypted_by_default_and_may_be_its_own_root() {
    let itself = authority("localhost");
    let server = Secured::new((itself.pem(), itself.key().serialize_pem()), &itself).await;
    let pinned =
        format!("sslmode=verify-full sslrootcert={}", server.file("it.crt", &itself.pem()));

    assert_eq!(attempt(&server.url("localhost", "")).await, Ok(()));
    assert_eq!(attempt(&server.url("localhost", &pinned)).await, Ok(()));
}

#[tokio::test]
async fn a_client_certificate_logs_in() {
    let ours = authority("ours");
    let server = Secured::new(issue("localhost", &ours), &ours).await;
    let (certificate, key) = issue("machine", &ours);
    let (certificate, key) = (server.file("my.crt", &certificate), server.file("my.key", &key));

    assert_refused(&server.url("localhost", "user=machine"), "client certificate").await;
    let identified = format!("user=machine sslcert={certificate} sslkey={key}");
    assert_eq!(attempt(&server.url("localhost", &identified)).await, Ok(()));
}

#[tokio::test]
async fn only_the_lenient_modes_accept_a_server_without_tls() {
    let cluster = Cluster::new().await;
    let url = |mode| format!("{}?sslmode={mode}", cluster.url());
    for mode in ["disable", "allow", "prefer"] {
        assert_eq!(attempt(&url(mode)).await, Ok(()), "{mode}");
    }
    for mode in ["require", "verify-full"] {
        assert_refused(&url(mode), "does not support TLS").await;
    }
}

/// A cancel travels on a connection of its own, which has to be set up like the first.
#[tokio::test]
async fn an_abandoned_listing_is_cancelled_over_tls() {
    let ours = authority("ours");
    let server = Secured::new(issue("localhost", &ours), &ours).await;
    let config = Config::new(server.url("localhost", "sslmode=require"));
    let locks: Locks = Locks::connect(config).await.unwrap();
    let (blocker, watcher) = (server.cluster.client().await, server.cluster.client().await);
    blocker.batch_execute("BEGIN; LOCK TABLE lock_table").await.unwrap();
    let is_blocked: &str = "SELECT count(*) > 0 FROM pg_stat_activity
        WHERE wait_event_type = 'Lock' AND query LIKE '%o.position%'";

    tokio::select! {
        listed = locks.list_locks(ListLocks::new(Filter::default())) => panic!("not blocked: {listed:?}"),
        () = server.cluster.until(&watcher, is_blocked) => {}
    }

    let cancelled = async {
        while !server.cluster.log().contains("canceling statement due to user request") {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(Duration::from_secs(60), cancelled).await.expect("the server saw a cancel");
}
