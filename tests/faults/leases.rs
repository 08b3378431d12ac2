//! Leases whose owners cannot renew them because the database is away.

use std::time::Duration;

use rowlock::{CloseReason, Error, Locks, Renew};
use tokio::time::{sleep, timeout};

use crate::{
    cluster::Cluster,
    database::{PATIENCE, eventually},
    fixtures::{acquire, hasty_config, held, retried, xid},
    proxy::Proxy,
};

/// Long enough for an outage to begin within it, on a crowded machine too.
const LEASE: Duration = Duration::from_secs(3);

/// A coordinator that has just granted `orders:1` to Ann under a lease.
async fn with_anns_lease(url: &str, grace: Duration) -> Locks {
    let locks = Locks::connect(hasty_config(url).lease_grace(grace)).await.unwrap();
    retried(|| locks.acquire(acquire("ann", "orders:1").lease(LEASE))).await.unwrap();
    locks
}

async fn assert_ann_is_spared(locks: &Locks, cluster: &Cluster) {
    // Bob's lease is from after the outage. Its end shows that a sweep has passed Ann's by.
    let bobs = acquire("bob", "orders:2").lease(Duration::from_millis(200));
    retried(|| locks.acquire(bobs.clone())).await.unwrap();
    eventually(async || held(cluster).await.iter().all(|lock| !lock.starts_with("bob"))).await;
    assert_eq!(held(cluster).await, ["ann orders:1"]);
    retried(|| locks.renew(Renew::new(xid("ann"), LEASE))).await.unwrap();
}

#[tokio::test]
async fn a_lease_that_lapsed_while_the_database_was_down_can_still_be_renewed() {
    let mut cluster = Cluster::new().await;
    let locks = with_anns_lease(&cluster.url(), PATIENCE).await;
    cluster.crash().await;
    sleep(LEASE).await;
    cluster.start().await;
    assert_ann_is_spared(&locks, &cluster).await;
}

#[tokio::test]
async fn a_lease_that_lapsed_while_no_coordinator_got_through_can_still_be_renewed() {
    let cluster = Cluster::new().await;
    let proxy = Proxy::to(&[cluster.port()]).await;
    let locks = with_anns_lease(&proxy.url(), PATIENCE).await;
    proxy.partition();
    sleep(LEASE).await;
    proxy.heal();
    assert_ann_is_spared(&locks, &cluster).await;
}

#[tokio::test]
async fn a_lease_that_is_not_renewed_within_the_grace_expires() {
    let mut cluster = Cluster::new().await;
    let locks = with_anns_lease(&cluster.url(), Duration::from_millis(500)).await;
    cluster.crash().await;
    sleep(LEASE).await;
    cluster.start().await;

    eventually(async || held(&cluster).await.is_empty()).await;
    let renewal = retried(|| locks.renew(Renew::new(xid("ann"), LEASE))).await;
    assert!(
        matches!(renewal, Err(Error::Closed { reason: CloseReason::Expired, .. })),
        "{renewal:?}"
    );
}

#[tokio::test]
async fn a_guard_reports_an_outage_that_its_lease_may_not_outlast() {
    let cluster = Cluster::new().await;
    let proxy = Proxy::to(&[cluster.port()]).await;
    // The request timeout is far longer than the lease, so the guard cannot wait for an answer.
    let locks =
        Locks::connect(hasty_config(&proxy.url()).request_timeout(2 * PATIENCE)).await.unwrap();
    let guard = locks.guard(xid("ann")).lease(LEASE);
    let (shop, rows) = ("shop".parse().unwrap(), "orders:1".parse().unwrap());
    guard.acquire(1, shop, rows, |acquire| acquire).await.unwrap();

    proxy.partition();
    let why = timeout(PATIENCE, guard.lost()).await.expect("the guard gives up");
    assert_eq!(why.code(), "unavailable");
    assert_eq!(held(&cluster).await, ["ann orders:1"]);

    proxy.heal();
    guard.commit().await.unwrap();
    assert_eq!(held(&cluster).await, [""; 0]);
}
