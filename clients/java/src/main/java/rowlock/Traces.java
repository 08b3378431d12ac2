package rowlock;

import java.util.function.Supplier;
import java.util.regex.Pattern;

/** Asks the application which trace a thread is in. */
final class Traces {
  static final Traces NONE = new Traces(() -> null);

  /**
   * What a header can carry. Whether it is a valid {@code traceparent} is for the server to say.
   */
  private static final Pattern SENDABLE = Pattern.compile("[ -~]{1,512}");

  private final Supplier<String> traceparent;

  Traces(Supplier<String> traceparent) {
    this.traceparent = traceparent;
  }

  /** Returns this thread's {@code traceparent}, or null. Call it only on the caller's thread. */
  String current() {
    String value = traceparent.get();
    if (value == null) {
      return null;
    }
    String trimmed = value.trim();
    return SENDABLE.matcher(trimmed).matches() ? trimmed : null;
  }
}
