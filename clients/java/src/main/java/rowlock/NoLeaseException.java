package rowlock;

/** The xid has no lease to renew. */
public final class NoLeaseException extends RowlockException {
  private static final long serialVersionUID = 1L;

  NoLeaseException(String message) {
    super("no_lease", message);
  }
}
