package rowlock.seata;

import java.nio.file.Paths;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.UnaryOperator;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import rowlock.RowlockClient;

/** The plug-in's settings. A variable wins over Seata's configuration. */
final class Settings {
  /** Seata's clients wait 15 s for a branch, which this and the longest wait must fit into. */
  private static final long DEFAULT_DEADLINE_MILLIS = 10_000;

  private static final long LONGEST_WAIT_MILLIS = 4_000;

  final List<String> servers;
  final Duration wait;
  final Duration deadline;
  private final String token;
  private final String caCert;

  private Settings(
      List<String> servers, String token, String caCert, Duration wait, Duration deadline) {
    this.servers = servers;
    this.token = token;
    this.caCert = caCert;
    this.wait = wait;
    this.deadline = deadline;
  }

  static Settings read(Map<String, String> variables, UnaryOperator<String> configuration) {
    String urls = first(variables.get("ROWLOCK_SERVER"), configuration.apply("rowlock.server"));
    List<String> servers =
        Stream.of(urls.split("[,\\s]+")).filter(url -> !url.isEmpty()).collect(Collectors.toList());
    if (servers.isEmpty()) {
      throw new IllegalArgumentException(
          "set ROWLOCK_SERVER, or seata.rowlock.server, to the URLs of rowlock's servers, with"
              + " commas between them");
    }
    return new Settings(
        servers,
        first(variables.get("ROWLOCK_TOKEN"), configuration.apply("rowlock.token")),
        first(variables.get("ROWLOCK_CA_CERT"), configuration.apply("rowlock.caCert")),
        millis(
            "wait-ms", first(configuration.apply("rowlock.waitMs"), "0"), 0, LONGEST_WAIT_MILLIS),
        millis(
            "deadline-ms",
            first(configuration.apply("rowlock.deadlineMs"), "" + DEFAULT_DEADLINE_MILLIS),
            100,
            600_000));
  }

  RowlockClient.Builder client(List<String> urls) {
    RowlockClient.Builder builder =
        RowlockClient.builder(String.join(",", urls)).token(token).deadline(deadline);
    return caCert.isEmpty() ? builder : builder.caCert(Paths.get(caCert));
  }

  @Override
  public String toString() {
    return String.join(", ", servers) + ", with a wait of " + wait.toMillis() + " ms";
  }

  /** Returns the first value that is not blank, or else an empty one. */
  private static String first(String... values) {
    return Stream.of(values)
        .filter(Objects::nonNull)
        .map(String::trim)
        .filter(value -> !value.isEmpty())
        .findFirst()
        .orElse("");
  }

  private static Duration millis(String name, String text, long least, long most) {
    long millis = text.matches("\\d{1,9}") ? Long.parseLong(text) : -1;
    if (millis < least || millis > most) {
      throw new IllegalArgumentException(
          String.format(
              "seata.rowlock.%s must be a number of milliseconds from %d to %d, and is %s",
              name, least, most, text));
    }
    return Duration.ofMillis(millis);
  }
}
