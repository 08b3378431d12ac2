package rowlock.seata;

import java.util.LinkedHashSet;
import java.util.Set;

/** A set of xids that forgets its oldest when it is full. */
final class RecentXids {
  private final int capacity;
  private final Set<String> xids = new LinkedHashSet<>();

  RecentXids(int capacity) {
    this.capacity = capacity;
  }

  synchronized void add(String xid) {
    xids.add(xid);
    if (xids.size() > capacity) {
      xids.remove(xids.iterator().next());
    }
  }

  synchronized boolean remove(String xid) {
    return xids.remove(xid);
  }
}
