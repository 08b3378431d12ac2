package rowlock.testing;

import java.util.Optional;
import java.util.Random;

/** The seed of the tests' choices. It repeats those, though not the timing between them. */
public final class Seed {
  /** That of ROWLOCK_TEST_SEED, or a new one. */
  public static final long VALUE =
      Optional.ofNullable(System.getenv("ROWLOCK_TEST_SEED"))
          .map(Long::parseUnsignedLong)
          .orElse((long) new Random().nextInt(1_000_000));

  private Seed() {}

  /** Prints how to use it again. */
  public static void print() {
    System.out.println("ROWLOCK_TEST_SEED=" + Long.toUnsignedString(VALUE));
  }
}
