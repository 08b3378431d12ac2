package rowlock;

import java.io.Serializable;
import java.time.Duration;
import java.time.Instant;
import java.util.Optional;
import java.util.OptionalLong;

/** One held row. */
public final class Lock implements Serializable {
  private static final long serialVersionUID = 1L;

  private String rowKey;
  private String resourceId;
  private String table;
  private String pk;
  private String xid;
  private Long transactionId;
  private long branchId;
  private String owner;
  private String status;
  private String since;
  private long ageMs;

  private Lock() {}

  /** Returns {@code resource^^^table^^^pk}. */
  public String rowKey() {
    return rowKey;
  }

  /** Returns the resource, with any password masked. */
  public String resourceId() {
    return resourceId;
  }

  /** Returns the row's table. */
  public String table() {
    return table;
  }

  /** Returns the row's primary key. */
  public String pk() {
    return pk;
  }

  /** Returns the holder. */
  public String xid() {
    return xid;
  }

  /** Returns Seata's number for the transaction. */
  public OptionalLong transactionId() {
    return transactionId == null ? OptionalLong.empty() : OptionalLong.of(transactionId);
  }

  /** Returns the earliest branch that still holds the row. */
  public long branchId() {
    return branchId;
  }

  /** Returns the name that the acquire gave. */
  public Optional<String> owner() {
    return Optional.ofNullable(owner);
  }

  /** Returns whether the holder is marked rollbacking. */
  public boolean isRollbacking() {
    return "rollbacking".equals(status);
  }

  /** Returns when the row was taken. */
  public Instant since() {
    return Instant.parse(since);
  }

  /** Returns how long ago that was, by the database's clock. */
  public Duration age() {
    return Duration.ofMillis(ageMs);
  }

  @Override
  public String toString() {
    return table + ":" + pk + " in " + resourceId + " is held by " + xid;
  }
}
