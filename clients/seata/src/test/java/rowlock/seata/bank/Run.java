package rowlock.seata.bank;

import com.google.gson.Gson;
import io.seata.core.context.RootContext;
import io.seata.core.exception.TransactionException;
import io.seata.core.model.GlobalStatus;
import io.seata.rm.datasource.exec.LockConflictException;
import io.seata.rm.datasource.exec.LockWaitTimeoutException;
import io.seata.tm.api.GlobalTransaction;
import io.seata.tm.api.GlobalTransactionContext;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.atomic.AtomicLong;
import javax.sql.DataSource;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import rowlock.testing.Await;

/** Tellers that make one transfer after another, until they are stopped. */
final class Run {
  private static final Logger LOG = LoggerFactory.getLogger(Run.class);
  private static final AtomicLong LAST_ID = new AtomicLong();
  private static final int TIMEOUT_MILLIS = 20_000;
  private static final int ABANDONED_TIMEOUT_MILLIS = 500;
  private static final int ONE_DECLINED_IN = 10;
  private static final int ONE_ABANDONED_IN = 50;

  private final DataSource database;
  private final Outcomes outcomes;
  private final Load load;
  private final boolean abandonsSome;
  private final List<Thread> tellers = new ArrayList<>();
  private final Tally tally = new Tally();
  private final long began = System.nanoTime();
  private boolean isOver;

  Run(DataSource database, Outcomes outcomes, Load load, boolean abandonsSome) {
    this.database = database;
    this.outcomes = outcomes;
    this.load = load;
    this.abandonsSome = abandonsSome;
  }

  void start(Random seeds) {
    for (int number = 0; number < load.tellers; number++) {
      Random random = new Random(seeds.nextLong());
      tellers.add(new Thread(() -> work(random)));
    }
    tellers.forEach(Thread::start);
  }

  /** Returns the tally so far, as JSON. */
  synchronized String report() {
    tally.seconds = (System.nanoTime() - began) / 1e9;
    return new Gson().toJson(tally);
  }

  void stop() throws InterruptedException {
    synchronized (this) {
      isOver = true;
    }
    for (Thread teller : tellers) {
      teller.join();
    }
  }

  private synchronized boolean isOver() {
    return isOver;
  }

  private void work(Random random) {
    while (!isOver()) {
      Transfer transfer = new Transfer(LAST_ID.incrementAndGet(), load, random);
      try {
        if (abandonsSome && random.nextInt(ONE_ABANDONED_IN) == 0) {
          abandon(transfer);
        } else {
          make(transfer, random.nextInt(ONE_DECLINED_IN) == 0);
        }
      } catch (TransactionException | SQLException | RuntimeException failure) {
        countFailure(failure);
        Await.sleep(100);
      } finally {
        RootContext.unbind();
      }
    }
  }

  private void make(Transfer transfer, boolean isDeclined)
      throws TransactionException, SQLException {
    GlobalTransaction transaction = begin(transfer, TIMEOUT_MILLIS);
    try {
      transfer.debit(database);
      transfer.credit(database);
    } catch (SQLException failure) {
      boolean isLockedOut = isConflict(failure);
      if (!isLockedOut) {
        countFailure(failure);
      }
      rollBack(transaction, () -> tally.lockedOut += isLockedOut ? 1 : 0);
      return;
    }
    if (isDeclined) {
      rollBack(transaction, () -> tally.declined++);
      return;
    }
    outcomes.committedById.remove(transfer.id);
    transaction.commit();
    confirm(transaction, GlobalStatus.Committed, () -> tally.committed++);
    outcomes.committedById.put(transfer.id, true);
  }

  private void abandon(Transfer transfer) throws TransactionException {
    begin(transfer, ABANDONED_TIMEOUT_MILLIS);
    try {
      transfer.debit(database);
      count(() -> tally.abandoned++);
      transfer.credit(database);
    } catch (SQLException refused) {
      LOG.debug("A conflict or the timeout came first", refused);
    }
  }

  private GlobalTransaction begin(Transfer transfer, int timeoutMillis)
      throws TransactionException {
    GlobalTransaction transaction = GlobalTransactionContext.createNew();
    transaction.begin(timeoutMillis, "transfer");
    outcomes.committedById.put(transfer.id, false);
    outcomes.unsettledXids.add(transaction.getXid());
    return transaction;
  }

  private void rollBack(GlobalTransaction transaction, Runnable entry) throws TransactionException {
    transaction.rollback();
    confirm(transaction, GlobalStatus.Rollbacked, entry);
  }

  /** Seata's client returns normally from a commit or a rollback that was not carried out. */
  private void confirm(GlobalTransaction transaction, GlobalStatus expected, Runnable entry) {
    if (transaction.getLocalStatus() != expected) {
      throw new IllegalStateException(
          transaction.getXid() + " is " + transaction.getLocalStatus() + ", not " + expected);
    }
    outcomes.unsettledXids.remove(transaction.getXid());
    count(entry);
  }

  private static boolean isConflict(Throwable failure) {
    return failure != null
        && (failure instanceof LockConflictException
            || failure instanceof LockWaitTimeoutException
            || isConflict(failure.getCause()));
  }

  private synchronized void count(Runnable entry) {
    entry.run();
  }

  private synchronized void countFailure(Exception failure) {
    tally.failed++;
    if (tally.firstFailure == null) {
      tally.firstFailure = failure.toString();
      LOG.error("A transfer failed", failure);
    }
  }
}
