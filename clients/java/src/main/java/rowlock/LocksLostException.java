package rowlock;

/**
 * A scoped transaction's rows were taken from it, or could no longer be known to be held. The cause
 * says which.
 */
public final class LocksLostException extends RowlockException {
  private static final long serialVersionUID = 1L;

  LocksLostException(String message, Throwable cause) {
    super("locks_lost", message, cause);
  }
}
