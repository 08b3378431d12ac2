package rowlock.seata.bank;

import io.seata.core.exception.TransactionException;
import io.seata.core.model.GlobalStatus;
import io.seata.tm.api.GlobalTransactionContext;
import java.util.EnumSet;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import rowlock.testing.Await;

/** What the tellers know of their transfers' ends. */
final class Outcomes {
  /** The states in which Seata will change no account any more. */
  private static final Set<GlobalStatus> SETTLED =
      EnumSet.of(
          GlobalStatus.Finished,
          GlobalStatus.Committed,
          GlobalStatus.AsyncCommitting,
          GlobalStatus.Rollbacked,
          GlobalStatus.TimeoutRollbacked,
          GlobalStatus.RollbackFailed,
          GlobalStatus.TimeoutRollbackFailed);

  /** It lacks the transfers whose commit got no clear answer. */
  final Map<Long, Boolean> committedById = new ConcurrentHashMap<>();

  final Set<String> unsettledXids = ConcurrentHashMap.newKeySet();

  void awaitSettled() {
    Await.until(
        "Seata has ended every transaction",
        () -> {
          unsettledXids.removeIf(Outcomes::isSettled);
          return unsettledXids.isEmpty();
        });
  }

  private static boolean isSettled(String xid) {
    try {
      return SETTLED.contains(GlobalTransactionContext.reload(xid).getStatus());
    } catch (TransactionException unreachable) {
      return false;
    }
  }
}
