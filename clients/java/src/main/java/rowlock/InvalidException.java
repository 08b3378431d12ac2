package rowlock;

/** The server found the request malformed. */
public final class InvalidException extends RowlockException {
  private static final long serialVersionUID = 1L;

  private final String field;

  InvalidException(String message, String field) {
    super("invalid", message);
    this.field = field;
  }

  /** Returns the field at fault, by its name in the HTTP interface. */
  public String field() {
    return field;
  }
}
