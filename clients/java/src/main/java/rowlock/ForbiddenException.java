package rowlock;

/** The token's role does not allow the request. */
public final class ForbiddenException extends RowlockException {
  private static final long serialVersionUID = 1L;

  ForbiddenException(String message) {
    super("forbidden", message);
  }
}
