package rowlock;

/** The transaction is over, and takes no more rows. */
public final class ClosedException extends RowlockException {
  private static final long serialVersionUID = 1L;

  private final String reason;

  ClosedException(String message, String reason) {
    super("closed", message);
    this.reason = reason;
  }

  /** Returns {@code rollbacking}, {@code released}, {@code expired} or {@code forced}. */
  public String reason() {
    return reason;
  }
}
