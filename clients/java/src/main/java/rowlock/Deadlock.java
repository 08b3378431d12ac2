package rowlock;

import java.time.Instant;
import java.util.Collections;
import java.util.List;

/** A cycle of waits that was broken. */
public final class Deadlock {
  private String at;
  private String coordinator;
  private String victim;
  private List<Edge> cycle;

  private Deadlock() {}

  /** Returns when it was broken. */
  public Instant at() {
    return Instant.parse(at);
  }

  /** Returns the coordinator that refused the victim. */
  public String coordinator() {
    return coordinator;
  }

  /** Returns the xid whose request was refused. */
  public String victim() {
    return victim;
  }

  /** Returns every edge, starting with the victim's. */
  public List<Edge> cycle() {
    return Collections.unmodifiableList(cycle);
  }

  @Override
  public String toString() {
    return victim + " was refused at " + at + ": " + cycle;
  }
}
