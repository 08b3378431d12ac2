package rowlock;

import java.time.Duration;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;

/** An immutable choice of what a listing shows. The audit trail takes only an xid and paging. */
public final class Filter {
  private static final Filter ALL = new Filter(Collections.emptyMap());

  private final Map<String, String> query;

  private Filter(Map<String, String> query) {
    this.query = query;
  }

  /** Returns the filter for the first page of everything. */
  public static Filter all() {
    return ALL;
  }

  /** Shows only this transaction. */
  public Filter withXid(String xid) {
    return with("xid", xid);
  }

  /** Shows only the transaction with this number. */
  public Filter withTransactionId(long transactionId) {
    return with("transaction_id", transactionId);
  }

  /** Shows only the rows that this branch holds. */
  public Filter withBranchId(long branchId) {
    return with("branch_id", branchId);
  }

  /** Shows only this resource, given in full or masked. */
  public Filter withResourceId(String resourceId) {
    return with("resource_id", resourceId);
  }

  /** Shows only this table. */
  public Filter withTable(String table) {
    return with("table", table);
  }

  /** Shows only this primary key. */
  public Filter withPk(String pk) {
    return with("pk", pk);
  }

  /** Shows only this owner. */
  public Filter withOwner(String owner) {
    return with("owner", owner);
  }

  /** Shows only what is marked rollbacking, or only what is not. */
  public Filter withRollbacking(boolean rollbacking) {
    return with("status", rollbacking ? "rollbacking" : "locked");
  }

  /** Shows only what has been held for at least this long. */
  public Filter withMinimumAge(Duration age) {
    return with("older_than_ms", Durations.millis(age));
  }

  /** Shows only what has been marked rollbacking for at least this long. */
  public Filter withRollbackingFor(Duration time) {
    return with("rollbacking_for_ms", Durations.millis(time));
  }

  /** Sets the size of a page: 100 by default, and 1,000 at most. */
  public Filter withLimit(int limit) {
    return with("limit", limit);
  }

  /** Goes on from the {@link Page#next} of an earlier page. */
  public Filter after(String next) {
    return with("after", next);
  }

  Map<String, String> query() {
    return query;
  }

  private Filter with(String name, Object value) {
    Map<String, String> copy = new HashMap<>(query);
    copy.put(name, Objects.requireNonNull(value, name).toString());
    return new Filter(copy);
  }
}
