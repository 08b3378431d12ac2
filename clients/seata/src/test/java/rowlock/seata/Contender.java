package rowlock.seata;

import java.time.Duration;
import rowlock.seata.bank.Load;
import rowlock.seata.bank.Tally;
import rowlock.testing.Await;
import rowlock.testing.Database;

/** A bank and a Seata server with one way of locking, and the rates that they have reached. */
final class Contender {
  /** Where the locks are kept. */
  enum Locking {
    SEATA("Seata's own store"),
    ROWLOCK("rowlock"),
    WAITING("rowlock, waiting"),
    NONE("no locking");

    final String label;

    Locking(String label) {
      this.label = label;
    }
  }

  /** Seata keeps a session whose rollback has failed, under status 12, for an operator. */
  private static final String UNFINISHED =
      "SELECT xid FROM global_table WHERE status <> 12 LIMIT 1";

  final Locking locking;
  private final Database sessions;
  private final BankProcess bank;

  Contender(Stage stage, Locking locking, String sessionMode) {
    this.locking = locking;
    this.sessions = Stage.withSeataTables(stage.postgres());
    SeataServer seata = stage.seata().withStore(sessions, sessionMode);
    // Seata's own store logs its refusals at the same level, which is off for it too.
    seata.properties.put("rowlock.log", "WARN");
    // A round then pays for ending its own rolled-back sessions, and leaves none to another's.
    seata.set("server.retry-dead-threshold", "1500");
    if (locking == Locking.NONE) {
      seata.withNoLocks();
    } else if (locking != Locking.SEATA) {
      seata.withPlugin(stage.rowlock(stage.postgres(), 1));
    }
    if (locking == Locking.WAITING) {
      seata
          .set("rowlock.wait-ms", "10")
          .set("transport.enable-tc-server-batch-send-response", "true");
    }
    this.bank = stage.bank(stage.postgres(), seata.start());
  }

  /** Runs for this long, and then lets Seata finish with the sessions. */
  Tally run(Load load, Duration length) {
    bank.startWithoutTimeouts(load);
    Await.sleep(length.toMillis());
    Tally tally = bank.tally();
    bank.stop();
    Await.until("the sessions have ended", () -> sessions.column(UNFINISHED).isEmpty());
    return tally;
  }

  /** Waiting matters only on hot accounts, where without locks the undos fail. */
  boolean canRun(Load load) {
    return locking != (load == Load.HOT_IN_ORDER ? Locking.NONE : Locking.WAITING);
  }
}
