package rowlock;

import java.util.Arrays;
import java.util.Collections;
import java.util.List;

/** The client was closed before some of its scoped transactions were known to have ended. */
public final class UnreleasedException extends RowlockException {
  private static final long serialVersionUID = 1L;

  private final String[] xids;

  UnreleasedException(String message, String[] xids) {
    super("unreleased", message);
    this.xids = xids;
  }

  /** Returns the transactions that may still hold rows. */
  public List<String> xids() {
    return Collections.unmodifiableList(Arrays.asList(xids));
  }
}
