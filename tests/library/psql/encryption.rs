//! Modes of TLS, kinds of certificate, and ways to log in.

use openssl::{pkey::PKey, symm::Cipher};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use super::{
    bed::Bed,
    certificates::{Authority, SERIAL},
};

/// A server with a certificate for `localhost` from `ours.crt`, which `theirs.crt` did not sign.
async fn secured() -> (Bed, Authority) {
    let (bed, ours): (Bed, Authority) = (Bed::new().await, Authority::new("ours"));
    bed.save("ours.crt", ours.pem());
    bed.save("theirs.crt", Authority::new("theirs").pem());
    bed.cluster.write("clients.crt", &ours.pem());
    bed.cluster.set("ssl_ca_file", "clients.crt").await;
    bed.serve(&ours.issue("db", &["localhost"])).await;
    (bed, ours)
}

#[tokio::test]
async fn each_mode_encrypts_verifies_and_falls_back_alike() {
    let (bed, _) = secured().await;
    bed.compare(
        "
        | sslmode=disable | app postgres plain
        | sslmode=allow | app postgres plain
        | sslmode=prefer | app postgres TLSv1.3
        | sslmode=require | app postgres TLSv1.3
        | sslmode='' | no: sslmode
        | user=tls_only sslmode=disable | no: pg_hba.conf
        | user=tls_only sslmode=allow | tls_only postgres TLSv1.3
        | user=plain_only | plain_only postgres plain
        | user=plain_only sslmode=require | no: pg_hba.conf
        | user=plain_only requiressl=1 | no: pg_hba.conf
        PGREQUIRESSL=1 | user=plain_only | no: pg_hba.conf
        PGREQUIRESSL=1 PGSSLMODE=prefer | user=plain_only | plain_only postgres plain
        | sslrootcert=theirs.crt | app postgres plain
        | sslrootcert=theirs.crt user=tls_only | no: certificate verify failed
        | sslmode=require sslrootcert=theirs.crt | no: certificate verify failed
        | sslmode=require sslrootcert=missing.crt | app postgres TLSv1.3
        | sslmode=verify-ca | no: root.crt
        | sslmode=verify-ca sslrootcert=ours.crt host=127.0.0.1 | app postgres TLSv1.3
        | sslmode=verify-full sslrootcert=missing.crt | no: missing.crt
        | sslmode=verify-full sslrootcert=ours.crt | app postgres TLSv1.3
        | sslmode=verify-full sslrootcert=ours.crt host=db hostaddr=127.0.0.1 | no: mismatch
        SSL_CERT_FILE=ours.crt | sslmode=verify-full sslrootcert=theirs.crt | no: verify failed
        | ssl_max_protocol_version=tlsv1.2 | app postgres TLSv1.2
        PGSSLMAXPROTOCOLVERSION=TLSv1.2 | postgres | app postgres TLSv1.2
        | ssl_max_protocol_version=TLSv1.1 | no: ssl_min_protocol_version
        | ssl_min_protocol_version=SSLv3 | no: ssl_min_protocol_version
        | gssencmode=require | no: gssencmode
        PGGSSENCMODE=require | postgres | no: PGGSSENCMODE
        | gssencmode=prefer krbsrvname=other sslcompression=1 | app postgres TLSv1.3
        ",
    )
    .await;
    bed.compare_since(
        17,
        "
        SSL_CERT_FILE=ours.crt | sslrootcert=system | app postgres TLSv1.3
        SSL_CERT_FILE=theirs.crt | sslrootcert=system | no: verify failed
        SSL_CERT_FILE=ours.crt | sslrootcert=system sslmode=prefer | no: verify-full
        | sslnegotiation=direct | no: sslmode=require
        ",
    )
    .await;
    bed.rowlock_alone("SSL_CERT_FILE=ours.crt | sslmode=verify-full | app postgres TLSv1.3").await;

    let has_direct: &str = "SELECT current_setting('server_version_num')::int >= 170000";
    let has_direct: bool =
        bed.cluster.client().await.query_one(has_direct, &[]).await.unwrap().get(0);
    let direct: &str = if has_direct { "app postgres TLSv1.3" } else { "no: handshake" };
    bed.compare_since(17, &format!("| sslnegotiation=direct sslmode=require | {direct}")).await;

    bed.cluster.set("ssl_max_protocol_version", "TLSv1.2").await;
    bed.compare(
        "
        | sslmode=require | app postgres TLSv1.2
        | ssl_min_protocol_version=TLSv1.3 | app postgres plain
        PGSSLMINPROTOCOLVERSION=TLSv1.3 | sslmode=require | no: handshake
        ",
    )
    .await;
}

#[tokio::test]
async fn each_kind_of_server_certificate_is_judged_alike() {
    let (bed, ours) = secured().await;
    let (yes, no): (&str, &str) = ("app postgres TLSv1.3", "no: certificate verify failed");
    let itself: Authority = Authority::new("localhost");
    bed.save("both.crt", ours.pem() + &itself.pem());
    for (pair, by_issuer, by_name, by_address) in [
        (ours.issue_version_1("localhost"), yes, yes, no),
        (ours.issue_version_1("127.0.0.1"), yes, no, yes),
        (ours.issue("localhost", &[]), yes, yes, no),
        (ours.issue("localhost", &["other"]), yes, no, no),
        (ours.issue("127.0.0.1", &["localhost"]), yes, yes, yes),
        (ours.issue("db", &["localhost", "127.0.0.1"]), yes, yes, yes),
        (ours.issue("127.0.0.1", &["127.0.0.9"]), yes, no, no),
        (ours.issue_expired("localhost"), no, no, no),
        (Authority::new("ours").issue("127.0.0.1", &["localhost", "127.0.0.1"]), no, no, no),
        (itself.pair(), yes, yes, no),
    ] {
        bed.serve(&pair).await;
        let cases: String = format!(
            "
            | sslmode=prefer | {yes}
            | sslrootcert=both.crt sslmode=verify-ca | {by_issuer}
            | sslrootcert=both.crt sslmode=verify-full | {by_name}
            | sslrootcert=both.crt sslmode=verify-full host=127.0.0.1 | {by_address}
            "
        );
        bed.compare_since(15, &cases).await;
    }
    bed.serve(&ours.issue("db", &["*.db.test", "a*.other.test"])).await;
    let verified: &str = "sslrootcert=ours.crt sslmode=verify-full hostaddr=127.0.0.1";
    bed.compare(&format!(
        "
        | {verified} host=ONE.db.test | {yes}
        | {verified} host=one.two.db.test | {no}
        | {verified} host=ab.other.test | {no}
        "
    ))
    .await;
}

#[tokio::test]
async fn a_revoked_certificate_is_refused_alike() {
    let (bed, ours) = secured().await;
    bed.save("revoked.crl", ours.revoke(SERIAL));
    bed.save("harmless.crl", ours.revoke(SERIAL + 1));
    bed.save(&format!("revoked/{}", ours.list_name()), ours.revoke(SERIAL));
    bed.save(&format!("harmless/{}", ours.list_name()), ours.revoke(SERIAL + 1));
    bed.save("home/.postgresql/root.crt", ours.pem());
    bed.save("home/.postgresql/root.crl", ours.revoke(SERIAL));
    let verified: &str = "sslmode=verify-full sslrootcert=ours.crt";
    let cases: String = format!(
        "
        | {verified} sslcrl=revoked.crl | no: revoked
        PGSSLCRL=revoked.crl | {verified} | no: revoked
        | {verified} sslcrl=harmless.crl | app postgres TLSv1.3
        | {verified} sslcrl=missing.crl | app postgres TLSv1.3
        | {verified} sslcrldir=revoked | no: revoked
        PGSSLCRLDIR=revoked | {verified} | no: revoked
        | {verified} sslcrldir=harmless | app postgres TLSv1.3
        | {verified} sslcrldir=missing | no: CRL
        HOME=home | sslmode=require | no: revoked
        HOME=home | sslmode=verify-full sslcrldir=harmless | app postgres TLSv1.3
        "
    );
    bed.compare_since(15, &cases).await;
}

#[tokio::test]
async fn client_certificates_and_passwords_log_in_alike() {
    let (bed, ours) = secured().await;
    let (certificate, key): (String, String) = ours.issue_version_1("machine");
    let parsed = PKey::private_key_from_pem(key.as_bytes()).unwrap();
    let locked = parsed.private_key_to_pem_pkcs8_passphrase(Cipher::aes_128_cbc(), b"s3cret");
    bed.save("my.crt", &certificate);
    bed.save("my.key", &key);
    bed.save("my.der", parsed.private_key_to_der().unwrap());
    bed.save("locked.key", locked.unwrap());
    bed.save("other.key", ours.pair().1);
    bed.save_with_mode("open.key", &key, 0o644);
    bed.save("home/.postgresql/postgresql.crt", &certificate);
    bed.save("home/.postgresql/postgresql.key", &key);
    bed.compare_since(
        15,
        "
        | user=machine | no: client certificate
        HOME=home | user=machine | machine postgres TLSv1.3
        | user=machine sslcert=my.crt sslkey=my.key | machine postgres TLSv1.3
        | user=machine sslcert=my.crt sslkey=my.der | machine postgres TLSv1.3
        | user=machine sslcert=my.crt sslkey=open.key | no: 0600
        | user=machine sslcert=my.crt sslkey=other.key | no: sslkey
        | user=machine sslcert=my.crt | no: postgresql.key
        | user=machine sslcert=my.crt sslkey=locked.key sslpassword=s3cret | machine postgres TLSv1.3
        | user=machine sslcert=my.crt sslkey=locked.key sslpassword=s3cret2 | no: sslpassword
        | sslcert=missing.crt | app postgres TLSv1.3
        | sslcert=my.crt sslkey=open.key | app postgres plain
        PGPASSWORD=s3cret | user=scram channel_binding=require | scram postgres TLSv1.3
        PGPASSWORD=s3cret | user=scram channel_binding=require sslmode=disable | no: channel binding
        PGCHANNELBINDING=require | postgres | no: channel binding
        ",
    )
    .await;
    bed.compare_since(
        16,
        "
        HOME=home PGSSLCERTMODE=disable | user=machine | no: client certificate
        PGPASSWORD=s3cret PGREQUIREAUTH=scram-sha-256 | user=scram | scram postgres TLSv1.3
        PGPASSWORD=s3cret PGREQUIREAUTH=scram-sha-256 | user=clear | no: PGREQUIREAUTH
        PGPASSWORD=s3cret | user=clear require_auth=!password sslmode=disable | no: require_auth
        PGPASSWORD=s3cret | user=clear require_auth=md5,password | clear postgres TLSv1.3
        PGREQUIREAUTH=scram-sha-256 | postgres | no: none
        | require_auth=none | app postgres TLSv1.3
        | require_auth=!password,!md5 | app postgres TLSv1.3
        | require_auth=!none | no: require_auth
        | require_auth=none,!md5 | no: require_auth
        | require_auth=scram | no: require_auth
        ",
    )
    .await;
}

/// PostgreSQL does not log the name in a handshake, so a listener reads it.
#[tokio::test]
async fn the_host_name_is_sent_in_the_handshake_alike() {
    let bed: Bed = Bed::new().await;
    for (sslsni, is_sent) in [("", true), ("sslsni=0", false)] {
        let listener: TcpListener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port: u16 = listener.local_addr().unwrap().port();
        let at: String = format!("host=named.test hostaddr=127.0.0.1 port={port}");
        let case: String = format!("| {at} sslmode=require {sslsni} | no: handshake");
        let listen = async {
            loop {
                let (mut client, _) = listener.accept().await.unwrap();
                client.read_u64().await.unwrap();
                client.write_all(b"S").await.unwrap();
                let mut record_type_and_version: [u8; 3] = [0; 3];
                client.read_exact(&mut record_type_and_version).await.unwrap();
                let mut hello: Vec<u8> = vec![0; client.read_u16().await.unwrap().into()];
                client.read_exact(&mut hello).await.unwrap();
                assert_eq!(String::from_utf8_lossy(&hello).contains("named.test"), is_sent);
            }
        };
        tokio::select! {
            () = bed.compare_since(14, &case) => {}
            () = listen => {}
        }
    }
}
