package rowlock;

/** The servers had too much in flight until the call's deadline. Nothing changed. */
public final class OverloadedException extends RowlockException {
  private static final long serialVersionUID = 1L;

  private final String setting;
  private final long limit;

  OverloadedException(String message, String setting, long limit) {
    super("overloaded", message);
    this.setting = setting;
    this.limit = limit;
  }

  /** Returns the name of the server's setting that holds the limit. */
  public String setting() {
    return setting;
  }

  /** Returns that setting's value. */
  public long limit() {
    return limit;
  }
}
