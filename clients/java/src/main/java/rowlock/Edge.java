package rowlock;

import java.io.Serializable;
import java.util.Optional;

/** One transaction waits for a row that another holds. */
public final class Edge implements Serializable {
  private static final long serialVersionUID = 1L;

  private String waiter;
  private String resourceId;
  private String table;
  private String pk;
  private String holder;

  private Edge() {}

  /** Returns the xid that waits. A check may have none. */
  public Optional<String> waiter() {
    return Optional.ofNullable(waiter);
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

  /** Returns the xid that holds the row. */
  public String holder() {
    return holder;
  }

  @Override
  public String toString() {
    return waiter().orElse("a check")
        + " waits for "
        + table
        + ":"
        + pk
        + " in "
        + resourceId
        + ", held by "
        + holder;
  }
}
