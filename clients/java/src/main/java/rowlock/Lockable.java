package rowlock;

import java.util.Collections;
import java.util.List;

/** What a check saw. It reserves nothing. */
public final class Lockable {
  private boolean lockable;
  private List<Lock> holders;

  private Lockable() {}

  /** Returns whether no other xid held any of the rows. */
  public boolean isLockable() {
    return lockable;
  }

  /** Returns at most 16 of the locks in the way, rollbacking ones first. */
  public List<Lock> holders() {
    return Collections.unmodifiableList(holders);
  }

  @Override
  public String toString() {
    return lockable ? "lockable" : holders.toString();
  }
}
