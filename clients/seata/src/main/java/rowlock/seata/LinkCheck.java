package rowlock.seata;

import org.springframework.context.ApplicationContextInitializer;
import org.springframework.context.ConfigurableApplicationContext;

/**
 * Stops Seata's start if the plug-in does not fit it.
 *
 * <p>Seata passes over a lock manager that it cannot link, and would then lock in its own store,
 * where it excludes nobody who uses rowlock. Spring has one package name in every release of Seata,
 * so this class is loaded even from the wrong jar.
 */
public final class LinkCheck
    implements ApplicationContextInitializer<ConfigurableApplicationContext> {
  /** Spring calls this. */
  public LinkCheck() {}

  @Override
  public void initialize(ConfigurableApplicationContext context) {
    try {
      Class.forName("rowlock.seata.RowlockLockManager$Db", true, getClass().getClassLoader());
    } catch (ClassNotFoundException | LinkageError misfit) {
      throw new IllegalStateException(
          "rowlock's jar does not fit this Seata server. Use only the -io jar up to Seata 2.0, and"
              + " only the -apache jar from 2.1",
          misfit);
    }
  }
}
