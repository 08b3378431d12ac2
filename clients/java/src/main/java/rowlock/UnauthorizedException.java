package rowlock;

/** The server needs a token, or does not know the one that was sent. */
public final class UnauthorizedException extends RowlockException {
  private static final long serialVersionUID = 1L;

  UnauthorizedException(String message) {
    super("unauthorized", message);
  }
}
