package rowlock;

import com.google.gson.JsonObject;
import java.time.Duration;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** The JSON form of each request and its answer. */
final class Operations {
  private Operations() {}

  static Operation<Grant> acquire(JsonObject body, Duration wait) {
    return Operation.post(Route.ACQUIRE, body, wait, answer -> whole(answer, "fence", Grant.class));
  }

  static Operation<Lockable> check(JsonObject body, Duration wait) {
    return Operation.post(
        Route.CHECK, body, wait, answer -> whole(answer, "lockable", Lockable.class));
  }

  static Operation<Long> releaseBranch(String xid, long branchId) {
    JsonObject body = Json.aboutXid(xid);
    body.addProperty("branch_id", branchId);
    return release(Route.RELEASE_BRANCH, body);
  }

  static Operation<Long> releaseTransaction(String xid) {
    return release(Route.RELEASE_TRANSACTION, Json.aboutXid(xid));
  }

  static Operation<Long> releaseAndClose(String xid) {
    JsonObject body = Json.aboutXid(xid);
    body.addProperty("close", true);
    return release(Route.RELEASE_TRANSACTION, body);
  }

  static Operation<Long> releaseRows(String xid, String resourceId, Rows rows) {
    JsonObject body = Json.aboutRows(resourceId, rows);
    body.addProperty("xid", Objects.requireNonNull(xid, "xid"));
    return release(Route.RELEASE_ROWS, body);
  }

  static Operation<Long> forceRelease(String xid, String reason) {
    JsonObject body = Json.aboutXid(xid);
    body.addProperty("reason", Objects.requireNonNull(reason, "reason"));
    return release(Route.FORCE_RELEASE, body);
  }

  static Operation<Void> markRollbacking(String xid) {
    return Operation.post(Route.ROLLBACKING, Json.aboutXid(xid), Duration.ZERO, answer -> null);
  }

  static Operation<Duration> renew(String xid, Duration lease) {
    JsonObject body = Json.aboutXid(xid);
    body.addProperty("lease_ms", Durations.millis(lease));
    return Operation.post(
        Route.RENEW,
        body,
        Duration.ZERO,
        answer -> Duration.ofMillis(Json.required(answer, "remaining_ms").getAsLong()));
  }

  static Operation<Page<Lock>> listLocks(Filter filter) {
    return Operation.get(
        Route.LOCKS, filter.query(), answer -> page(answer, "locks", Lock[].class));
  }

  static Operation<Page<TransactionSummary>> listTransactions(Filter filter) {
    return Operation.get(
        Route.TRANSACTIONS,
        filter.query(),
        answer -> page(answer, "transactions", TransactionSummary[].class));
  }

  static Operation<List<Wait>> listWaits() {
    return waits(Collections.emptyMap());
  }

  static Operation<List<Wait>> listAllWaits() {
    return waits(Collections.singletonMap("all", "true"));
  }

  static Operation<List<Deadlock>> listDeadlocks() {
    return Operation.get(
        Route.DEADLOCKS,
        Collections.emptyMap(),
        answer -> page(answer, "deadlocks", Deadlock[].class).items());
  }

  static Operation<Page<AuditEntry>> listAudit(Filter filter) {
    return Operation.get(
        Route.AUDIT, filter.query(), answer -> page(answer, "entries", AuditEntry[].class));
  }

  private static Operation<List<Wait>> waits(Map<String, String> query) {
    return Operation.get(Route.WAITS, query, answer -> page(answer, "waits", Wait[].class).items());
  }

  private static Operation<Long> release(Route route, JsonObject body) {
    return Operation.post(
        route, body, Duration.ZERO, answer -> Json.required(answer, "released").getAsLong());
  }

  private static <T> T whole(JsonObject answer, String requiredMember, Class<T> type) {
    Json.required(answer, requiredMember);
    return Json.read(answer, type);
  }

  private static <T> Page<T> page(JsonObject answer, String member, Class<T[]> type) {
    List<T> items = Arrays.asList(Json.read(Json.required(answer, member), type));
    return new Page<>(
        Collections.unmodifiableList(items), Json.read(answer.get("next"), String.class));
  }
}
