//! Where parameters come from, and which host they lead to.

use nix::unistd::{Uid, User};

use super::bed::Bed;
use crate::cluster::free_port;

#[tokio::test]
async fn the_string_outranks_the_service_which_outranks_the_variables() {
    let bed: Bed = Bed::new().await;
    let services: &str = "# ours\r\n[other]\r\nuser=nobody\r\n\r\n[locks]\r\n  dbname=template1\r\n\
        dbname=second\r\n[spaced]\r\nuser = app\r\n[nested]\r\nservice=locks\r\n\
        [odd]\r\nsslmod=require\r\n[safe]\r\nsslmode=require\r\n";
    bed.save("services", services);
    bed.save("home/.pg_service.conf", "[locks]\nuser=plain_only\n");
    bed.save("etc/pg_service.conf", "[locks]\nuser=nobody\n[shared]\ndbname=template1\n");
    bed.compare_since(
        15,
        "
        PGSERVICEFILE=services | service=locks | app template1 plain
        PGSERVICEFILE=services | postgres://?service=locks | app template1 plain
        PGSERVICEFILE=services PGSERVICE=locks | postgres:// | app template1 plain
        PGSERVICEFILE=services PGSERVICE=other | service=locks dbname=postgres | app postgres plain
        PGSERVICEFILE=services PGSERVICE=safe PGSSLMODE=disable | postgres | no: TLS
        PGSERVICEFILE=services PGSERVICE=absent | postgres | no: absent
        PGSERVICEFILE=services | service=spaced | no: line 9
        PGSERVICEFILE=services | service=nested | no: another service
        PGSERVICEFILE=services | service=odd | no: sslmod
        PGSERVICEFILE=missing PGSYSCONFDIR=etc | service=shared | no: missing
        HOME=home PGSYSCONFDIR=etc | service=locks | plain_only postgres plain
        HOME=home PGSYSCONFDIR=etc | service=shared | app template1 plain
        | user=postgres dbname='' | postgres postgres plain
        PGDATABASE=template1 | user=postgres dbname='' | postgres postgres plain
        | dbname='postgres | no: quote
        | postgres:///postgres?options=%00 | no: NUL
        | keepalives=0 tcp_user_timeout=9000 fallback_application_name=a | app postgres plain
        | keepalives_idle=5 keepalives_interval=1 keepalives_count=3 | app postgres plain
        | connect_timeout=soon | no: connect_timeout
        | target_session_attrs=master | no: target_session_attrs
        | replication=false client_encoding=LATIN1 | app postgres plain
        PGOPTIONS=--no_such_setting=1 | postgres | no: no_such_setting
        ",
    )
    .await;
    bed.compare_since(
        18,
        "
        | min_protocol_version=3.0 max_protocol_version=latest | app postgres plain
        | load_balance_hosts=random gssdelegation=0 oauth_scope=any | app postgres plain
        PGSSLCERTMODE=require | postgres | no: PGSSLCERTMODE
        ",
    )
    .await;
    bed.rowlock_alone(
        "
        PGMINPROTOCOLVERSION=3.2 | postgres | no: PGMINPROTOCOLVERSION
        | replication=database | no: replication
        | sslkeylogfile=keys | no: sslkeylogfile
        | scram_client_key=s3cret | no: scram_client_key
        | scram_server_key=s3cret | no: scram_server_key
        ",
    )
    .await;
}

#[tokio::test]
async fn sockets_host_lists_and_password_files_are_read_alike() {
    let mut bed: Bed = Bed::new().await;
    let (folder, port, closed) = (bed.folder().to_owned(), bed.cluster.port(), free_port());
    bed.cluster.set("unix_socket_directories", &folder).await;
    bed.cluster.stop().await;
    bed.cluster.start().await;
    let own: String = User::from_uid(Uid::effective()).unwrap().unwrap().name;
    let server: &str = if Uid::effective().is_root() { "nobody" } else { &own };
    let entries: String = format!("*:*:other:*:no\nlocalhost:{port}:*:clear:s3cret:a comment\n");
    bed.save("passwords", &entries);
    bed.save("home/.pgpass", &entries);
    bed.save_with_mode("open", &entries, 0o640);
    let cases: String = format!(
        "
        | user=clear passfile=passwords | clear postgres plain
        HOME=home | user=clear | clear postgres plain
        PGPASSFILE=open | user=clear | no: 0600
        PGPASSFILE=open | user=app | app postgres plain
        PGPASSFILE=passwords | user=clear host=127.0.0.1 | no: password
        PGPASSFILE=passwords | user=clear hostaddr=127.0.0.1 | clear postgres plain
        PGPASSFILE=passwords PGPASSWORD=wrong | user=clear | no: password
        PGPASSWORD=s3cret | user=clear password='' | no: password
        | host={folder} sslmode=verify-full | app postgres plain
        | host={folder} requirepeer={server} | app postgres plain
        PGREQUIREPEER=stranger | host={folder} | no: requirepeer
        PGREQUIREPEER=stranger | host=127.0.0.1 | app postgres plain
        | host={folder}/none,127.0.0.1 | app postgres plain
        | host=127.0.0.1,127.0.0.1 port={closed},{port} | app postgres plain
        | host=127.0.0.1 port={closed},{port} | no: port
        | host=a,b hostaddr=127.0.0.1 | no: hostaddr
        "
    );
    bed.compare_since(15, &cases).await;
}

/// nss_wrapper gives the two clients a hosts file of their own.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_name_leads_past_its_closed_silent_and_read_only_addresses() {
    use tokio::{
        io::copy_bidirectional,
        net::{TcpListener, TcpStream},
    };

    let (bed, read_only): (Bed, Bed) = tokio::join!(Bed::new(), Bed::new());
    read_only.cluster.set("default_transaction_read_only", "on").await;
    let port: u16 = bed.cluster.port();
    let _silent: TcpListener = TcpListener::bind(("127.0.0.3", port)).await.unwrap();
    let front: TcpListener = TcpListener::bind(("127.0.0.4", port)).await.unwrap();
    let behind: (&str, u16) = ("127.0.0.1", read_only.cluster.port());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = front.accept().await {
            let mut server: TcpStream = TcpStream::connect(behind).await.unwrap();
            copy_bidirectional(&mut client, &mut server).await.ok();
        }
    });
    bed.save("silent", [2, 3, 1].map(|last| format!("127.0.0.{last} db.test\n")).concat());
    bed.save("standby", [4, 1].map(|last| format!("127.0.0.{last} db.test\n")).concat());
    let case = |hosts: &str, rest: &str| -> String {
        let resolver: String = format!("LD_PRELOAD=libnss_wrapper.so NSS_WRAPPER_HOSTS={hosts}");
        format!("{resolver} | host=db.test {rest} | app postgres plain")
    };

    bed.compare(&case("silent", "connect_timeout=4")).await;
    bed.rowlock_alone(&case("standby", "")).await;
    assert!(read_only.cluster.log().contains("authorized: user=app"));
}
