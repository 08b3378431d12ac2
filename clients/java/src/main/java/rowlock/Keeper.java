package rowlock;

import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;

/** Renews a scoped transaction's lease, or watches rows that have none, and notices their loss. */
final class Keeper {
  /** How often rows without a lease are looked up, in case an operator has taken them. */
  private static final Duration WATCH_INTERVAL = Duration.ofSeconds(1);

  /**
   * The first report to the owner, which may be only a doubt. Its callbacks run on the client's own
   * threads, and must not block.
   */
  final CompletableFuture<LocksLostException> lost = new CompletableFuture<>();

  private final Cluster cluster;
  private final ScopedRequests requests;

  /** Null if there is none, or once the mark has ended it. */
  private Duration lease;

  /** A server's word that the rows or their lease are gone, or null. */
  private LocksLostException certainLoss;

  /** A row that is granted after that does not bring back the others. */
  private volatile boolean wasSeenWithoutRows;

  private CompletableFuture<?> firstRenewal = CompletableFuture.completedFuture(null);
  private boolean wasGranted;
  private boolean isEnding;
  private boolean isStopped;
  private Future<?> nextLook = CompletableFuture.completedFuture(null);
  private Future<?> lapseAlarm = CompletableFuture.completedFuture(null);

  Keeper(Cluster cluster, ScopedRequests requests, Duration lease) {
    this.cluster = cluster;
    this.requests = requests;
    this.lease = lease;
  }

  /**
   * Starts looking after rows that were asked for at that reading of the clock. The future
   * completes when the owner may hear of the grant, or of the loss.
   */
  synchronized CompletableFuture<?> granted(long asked) {
    boolean isFirst = !wasGranted;
    wasGranted = true;
    if (isFirst && lease == null) {
      lookAfter(WATCH_INTERVAL, this::watch);
    } else if (isFirst && System.nanoTime() - asked > lease.toNanos() / 3) {
      // After a long wait, the time of asking says little about when the lease began.
      expectRenewal(System.nanoTime());
      firstRenewal = CompletableFuture.anyOf(renew(), lost);
    } else if (isFirst) {
      renewed(asked);
    }
    return firstRenewal;
  }

  synchronized boolean wasGranted() {
    return wasGranted;
  }

  synchronized Optional<LocksLostException> certainLoss() {
    return Optional.ofNullable(certainLoss);
  }

  /**
   * From now on the transaction's own mark or release may be why the rows or the lease are gone.
   */
  synchronized void ending() {
    isEnding = true;
  }

  /** The mark has ended the lease, but an operator can still take the rows. */
  synchronized void marked() {
    lapseAlarm.cancel(false);
    if (lease != null && wasGranted) {
      lookAfter(WATCH_INTERVAL, this::watch);
    }
    lease = null;
  }

  synchronized void stop() {
    isStopped = true;
    nextLook.cancel(false);
    lapseAlarm.cancel(false);
  }

  /**
   * Throws {@link ClosedException} if the rows of a marked xid are gone. The mark also succeeds for
   * an xid whose rows someone else has released. It blocks.
   */
  void confirmStillHeld() {
    if (wasGranted()) {
      Futures.join(noteIfWithoutRows());
    }
    Throwable knownLoss = certainLoss().map(Throwable::getCause).orElse(null);
    if (knownLoss instanceof ClosedException) {
      throw (ClosedException) knownLoss;
    }
    if (wasSeenWithoutRows) {
      throw releasedByAnother();
    }
  }

  /** Throws {@link LocksLostException} unless only a release has closed the xid. It blocks. */
  void confirmNotTaken() {
    try {
      Futures.join(askWhatClosedIt());
    } catch (RowlockException why) {
      if (meansTaken(why) || !meansGone(why)) {
        throw lose(why);
      }
    }
  }

  /** Never fails: a listing needs every partition, and an unrelated one must not stop an undo. */
  private CompletableFuture<?> noteIfWithoutRows() {
    return listOneLock()
        .handle(
            (held, failure) -> {
              if (failure == null && held.items().isEmpty()) {
                wasSeenWithoutRows = true;
              }
              return null;
            });
  }

  private synchronized LocksLostException lose(Throwable why) {
    String verdict = meansGone(why) ? " are lost: " : " may be lost: ";
    LocksLostException loss =
        new LocksLostException("the locks of " + requests.xid + verdict + why.getMessage(), why);
    if (meansGone(why)) {
      certainLoss = loss;
    }
    lost.complete(loss);
    return loss;
  }

  /** Asks what closed an xid that has no rows. With no lease to extend, this changes nothing. */
  private CompletableFuture<?> askWhatClosedIt() {
    return cluster.call(requests.renew(WATCH_INTERVAL));
  }

  /** Whether a server said that the rows or their lease are gone. Any other failure is a doubt. */
  private static boolean meansGone(Throwable failure) {
    return failure instanceof ClosedException || failure instanceof NoLeaseException;
  }

  /** Whether the xid was closed by something that cannot be its own mark or release. */
  private static boolean meansTaken(Throwable failure) {
    if (!(failure instanceof ClosedException)) {
      return false;
    }
    String reason = ((ClosedException) failure).reason();
    return !"released".equals(reason) && !"rollbacking".equals(reason);
  }

  private synchronized CompletableFuture<?> renew() {
    if (isStopped || lease == null) {
      return CompletableFuture.completedFuture(null);
    }
    long asked = System.nanoTime();
    // A silent server must be given up while there is still time to renew at another.
    Duration attemptTimeout = Durations.min(cluster.attemptTimeout, lease.dividedBy(6));
    return cluster
        .call(requests.renew(lease), attemptTimeout)
        .handle(
            (remaining, failure) -> {
              afterRenewal(asked, failure);
              return null;
            });
  }

  private synchronized void afterRenewal(long asked, Throwable failure) {
    if (isStopped || lease == null) {
      return;
    }
    if (failure == null) {
      renewed(asked);
    } else if (Futures.isOutage(failure)) {
      lookAfter(lease.dividedBy(20), this::renew);
    } else {
      lapseAlarm.cancel(false);
      refused(failure);
      if (failure instanceof NoLeaseException) {
        // Someone else's mark ends a lease as their release does, but leaves the rows for an undo.
        noteIfWithoutRows();
      }
    }
  }

  /** A third of the lease passes between renewals, which leaves time for several to fail. */
  private void renewed(long asked) {
    expectRenewal(asked);
    lookAfter(Durations.until(asked + lease.toNanos() / 3), this::renew);
  }

  /**
   * The last tenth of the lease is the owner's, to stop in, and covers clocks that run unevenly.
   */
  private void expectRenewal(long leaseBegan) {
    lapseAlarm.cancel(false);
    if (!isStopped) {
      Duration known = Durations.until(leaseBegan + lease.toNanos() / 10 * 9);
      lapseAlarm =
          cluster.threads.after(
              known,
              () -> lose(new UnavailableException("the lease was not renewed in time", null)));
    }
  }

  private void watch() {
    listOneLock().whenComplete(this::afterWatch);
  }

  private CompletableFuture<Page<Lock>> listOneLock() {
    return cluster.call(Operations.listLocks(Filter.all().withXid(requests.xid).withLimit(1)));
  }

  private synchronized void afterWatch(Page<Lock> held, Throwable failure) {
    if (isStopped) {
      return;
    }
    if (failure != null) {
      refused(failure);
      if (Futures.isOutage(failure)) {
        // The rows may still be held, and their loss after this doubt must fail the commit.
        lookAfter(WATCH_INTERVAL, this::watch);
      }
    } else if (held.items().isEmpty()) {
      askWhatClosedIt().whenComplete((remaining, why) -> refused(closure(why)));
    } else {
      lookAfter(WATCH_INTERVAL, this::watch);
    }
  }

  private Throwable closure(Throwable why) {
    return why instanceof ClosedException ? why : releasedByAnother();
  }

  private static ClosedException releasedByAnother() {
    return new ClosedException("its rows were released", "released");
  }

  private synchronized void refused(Throwable why) {
    if (!isStopped && (!isEnding || meansTaken(why))) {
      lose(why);
    }
  }

  private void lookAfter(Duration delay, Runnable look) {
    nextLook.cancel(false);
    if (!isStopped) {
      nextLook = cluster.threads.after(delay, look);
    }
  }
}
