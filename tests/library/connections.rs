//! Connection strings as `psql` takes them, and what is said when they are wrong.

use std::{env, fs, net::TcpListener, os::unix::fs::PermissionsExt};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rowlock::{Config, Locks};
use tokio::process::Command;

use crate::{
    cluster::{Cluster, free_port},
    stage::{acquire, release},
};

const PASSWORD: &str = r"s3cret: it's a/b@c\d";

/// A connection string in either form, with one more parameter.
pub fn with_parameter(url: &str, name: &str, value: &str) -> String {
    match (url.contains("://"), url.contains('?')) {
        (false, _) => format!("{url} {name}='{value}'"),
        (true, false) => format!("{url}?{name}={}", escaped(value)),
        (true, true) => format!("{url}&{name}={}", escaped(value)),
    }
}

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// Takes and frees a row through `url`, or returns why no coordinator would start on it.
pub async fn attempt(url: &str) -> Result<(), String> {
    let locks = Locks::connect(Config::new(url)).await.map_err(|error| error.to_string())?;
    locks.acquire(acquire("ann", 1, "orders:1")).await.unwrap();
    assert_eq!(locks.release_transaction(release("ann")).await.unwrap().rows, 1);
    Ok(())
}

/// Asserts that the refusal of `url` has `cause` in it, and no password.
pub async fn assert_refused(url: &str, cause: &str) {
    let message = attempt(url).await.expect_err(url);
    assert!(message.contains(cause) && !message.contains("s3cret"), "{url}: {message}");
}

/// A server where `app` owns the database `locks`, and needs its password.
async fn with_password() -> Cluster {
    let cluster = Cluster::new().await;
    let admin = cluster.client().await;
    admin.batch_execute(&format!("CREATE USER app PASSWORD $${PASSWORD}$$")).await.unwrap();
    admin.batch_execute("CREATE DATABASE locks OWNER app").await.unwrap();
    cluster.write("pg_hba.conf", "host all postgres all trust\nhost all app all scram-sha-256\n");
    cluster.set("password_encryption", "scram-sha-256").await;
    cluster
}

#[tokio::test]
async fn a_database_is_reached_by_every_form_that_psql_takes() {
    let cluster = with_password().await;
    let (port, closed, password) = (cluster.port(), free_port(), escaped(PASSWORD));
    let quoted = PASSWORD.replace('\\', r"\\").replace('\'', r"\'");
    let plain = format!("postgres://app:{password}@127.0.0.1:{port}/locks");

    for url in [
        plain.clone(),
        format!("  {plain}\r\n"),
        format!("postgresql://app:{password}@localhost:{port}/locks?sslmode=disable"),
        format!("postgres:///locks?host=127.0.0.1&port={port}&user=app&password={password}"),
        format!("postgres://app:{password}@127.0.0.1:{closed},127.0.0.1:{port}/locks"),
        format!("{plain}?target_session_attrs=primary&connect_timeout=30&application_name=a%20b"),
        format!("{plain}?client_encoding=UTF8&gssencmode=disable&keepalives_count=3"),
        format!("host=127.0.0.1 port = {port} user=app password='{quoted}' dbname=locks"),
        format!("hostaddr=127.0.0.1 port={port} user=app password='{quoted}' dbname='locks'"),
    ] {
        assert_eq!(attempt(&url).await, Ok(()), "{url}");
    }
}

#[tokio::test]
async fn a_wrong_password_user_or_database_is_named() {
    let cluster = with_password().await;
    let (port, password) = (cluster.port(), escaped(PASSWORD));
    for (login, database, cause) in [
        ("app:s3cret".to_owned(), "locks", "password authentication failed"),
        ("app".to_owned(), "locks", "password"),
        (format!("apq:{password}"), "locks", "\"apq\""),
        (format!("app:{password}"), "lokcs", "database \"lokcs\" does not exist"),
    ] {
        assert_refused(&format!("postgres://{login}@127.0.0.1:{port}/{database}"), cause).await;
    }
}

#[tokio::test]
async fn a_host_that_is_closed_or_silent_is_named() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (silent, closed) = (silent.local_addr().unwrap(), format!("127.0.0.1:{}", free_port()));

    assert_refused(&format!("postgres://app:s3cret@{closed}/locks"), &closed).await;
    assert_refused(&format!("postgres://app:s3cret@{closed}/locks"), "refused").await;
    let impatient = format!("postgres://app:s3cret@{silent}/locks?connect_timeout=1");
    assert_refused(&impatient, &format!("{silent}: no answer")).await;
}

#[tokio::test]
async fn a_mistyped_string_is_explained_without_being_quoted() {
    let at = format!("127.0.0.1:{}", free_port());
    for (url, cause) in [
        (format!("jdbc:postgresql://{at}/locks?password=s3cret"), "postgres://"),
        (format!("app:s3cret@{at}/locks"), "postgres://"),
        (format!("postgres://app:s3cret/1@{at}/locks"), "%2F"),
        (format!("postgres://app:s3cret@{at}/locks?sslmod=require"), "sslmod"),
        (format!("postgres://app:s3cret@{at}/locks?sslmode=on"), "sslmode"),
        (format!("postgres://app:s3cret@{at}/locks?target_session_attrs=standby"), "primary"),
        (format!("postgres://app:s3cret@{at}00000/locks"), "port"),
    ] {
        assert_refused(&url, cause).await;
    }
}

/// Changing this process's environment would reach the tests beside it, so a copy of it connects.
#[tokio::test]
async fn variables_and_the_password_file_fill_in_what_the_string_leaves_out() {
    const URL: &str = "ROWLOCK_TEST_PARTIAL_URL";
    const NAME: &str =
        "connections::variables_and_the_password_file_fill_in_what_the_string_leaves_out";
    if let Ok(url) = env::var(URL) {
        return assert_eq!(attempt(&url).await, Ok(()));
    }
    let cluster = with_password().await;
    let (port, folder) = (cluster.port().to_string(), tempfile::tempdir().unwrap());
    let saved = PASSWORD.replace('\\', r"\\").replace(':', r"\:");
    let entries = format!("# ours\r\n*:*:other:app:no\r\n127.0.0.1:{port}:*:app:{saved}\r\n");
    let file = folder.path().join("passwords");
    fs::write(&file, entries).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();

    for (url, variables) in [
        ("", [("PGDATABASE", "locks"), ("PGPASSWORD", PASSWORD)]),
        ("locks", [("PGDATABASE", "other"), ("PGPASSWORD", PASSWORD)]),
        ("postgres:///locks", [("PGSSLMODE", "disable"), ("PGPASSFILE", file.to_str().unwrap())]),
    ] {
        let mut copy = Command::new(env::current_exe().unwrap());
        copy.args(["--exact", NAME]).env_clear().env(URL, url).envs(variables);
        copy.envs([("PGHOST", "127.0.0.1"), ("PGPORT", &port), ("PGUSER", "app")]);
        let report = String::from_utf8(copy.output().await.unwrap().stdout).unwrap();
        assert!(report.contains("ok. 1 passed"), "{url:?} with {variables:?}: {report}");
    }
}
