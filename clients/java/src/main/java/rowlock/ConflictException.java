package rowlock;

import java.util.Arrays;
import java.util.Collections;
import java.util.List;

/** Another xid holds one of the rows. Retry or give up. */
public final class ConflictException extends RowlockException {
  private static final long serialVersionUID = 1L;

  private final Lock[] holders;

  ConflictException(String message, Lock[] holders) {
    super("conflict", message);
    this.holders = holders;
  }

  /** Returns at most 16 of the locks in the way, rollbacking ones first. */
  public List<Lock> holders() {
    return Collections.unmodifiableList(Arrays.asList(holders));
  }
}
