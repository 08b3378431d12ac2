package rowlock;

import java.util.Arrays;
import java.util.Collections;
import java.util.List;

/** Waiting would close a cycle of waiters. Roll the whole transaction back. */
public final class DeadlockException extends RowlockException {
  private static final long serialVersionUID = 1L;

  private final Edge[] cycle;

  DeadlockException(String message, Edge[] cycle) {
    super("deadlock", message);
    this.cycle = cycle;
  }

  /** Returns every edge of the cycle, starting with this request's. */
  public List<Edge> cycle() {
    return Collections.unmodifiableList(Arrays.asList(cycle));
  }
}
