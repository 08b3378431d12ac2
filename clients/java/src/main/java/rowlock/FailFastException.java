package rowlock;

import java.util.Arrays;
import java.util.Collections;
import java.util.List;

/**
 * The holder of a row is rolling back, and needs the row that the caller's local transaction has
 * locked. Roll that local transaction back now.
 */
public final class FailFastException extends RowlockException {
  private static final long serialVersionUID = 1L;

  private final Lock[] holders;

  FailFastException(String message, Lock[] holders) {
    super("fail_fast", message);
    this.holders = holders;
  }

  /** Returns at most 16 of the locks in the way, rollbacking ones first. */
  public List<Lock> holders() {
    return Collections.unmodifiableList(Arrays.asList(holders));
  }
}
