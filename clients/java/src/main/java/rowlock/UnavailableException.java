package rowlock;

/** No server could carry out the request before the call's deadline. Nothing changed. */
public final class UnavailableException extends RowlockException {
  private static final long serialVersionUID = 1L;

  UnavailableException(String message, Throwable cause) {
    super("unavailable", message, cause);
  }
}
