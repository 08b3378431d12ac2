package rowlock.seata;

import io.seata.common.loader.LoadLevel;
import io.seata.core.lock.Locker;
import io.seata.core.model.LockStatus;
import io.seata.server.lock.AbstractLockManager;
import io.seata.server.session.BranchSession;
import io.seata.server.session.GlobalSession;

/** A lock manager that grants everything: what the audit must catch, and the ceiling for speed. */
@LoadLevel(name = "db", order = 100)
public final class NoLocks extends AbstractLockManager {
  /** Seata calls this. */
  public NoLocks() {}

  @Override
  public boolean acquireLock(BranchSession branch, boolean autoCommit, boolean skipCheckLock) {
    return true;
  }

  @Override
  public boolean isLockable(String xid, String resourceId, String lockKey) {
    return true;
  }

  @Override
  public boolean releaseLock(BranchSession branch) {
    return true;
  }

  @Override
  public boolean releaseGlobalSessionLock(GlobalSession session) {
    return true;
  }

  @Override
  public void updateLockStatus(String xid, LockStatus status) {}

  @Override
  protected Locker getLocker(BranchSession branch) {
    throw new UnsupportedOperationException();
  }
}
