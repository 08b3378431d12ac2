package rowlock;

/** A release of the same xid overtook the acquire, which took nothing. */
public final class CancelledException extends RowlockException {
  private static final long serialVersionUID = 1L;

  CancelledException(String message) {
    super("cancelled", message);
  }
}
