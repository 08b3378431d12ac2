import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Pattern;

/**
 * A resource manager's side of rowlock, with nothing but Java 17.
 *
 * <pre>java Rm.java http://127.0.0.1:7491 10.0.0.1:8091:2018302 'orders:1,2;stock:7'</pre>
 *
 * <p>It takes the server's token, if one is needed, from ROWLOCK_TOKEN.
 */
public final class Rm {
  private Rm() {}

  /** Runs one transaction, and exits with 1 unless it committed. */
  public static void main(String[] args) throws InterruptedException {
    if (args.length != 3) {
      System.err.println("usage: java Rm.java URL XID LOCK_KEY");
      System.exit(1);
    }
    var locks = new Rowlock(args[0], System.getenv("ROWLOCK_TOKEN"));
    try {
      System.exit(runTransaction(locks, args[1], args[2]) ? 0 : 1);
    } catch (Refused refused) {
      System.err.println(args[1] + " was not ended, and may still hold locks: " + refused.getMessage());
      System.exit(1);
    }
  }

  /** One global transaction. Each line printed stands for work in the service's own database. */
  static boolean runTransaction(Rowlock locks, String xid, String lockKey)
      throws Refused, InterruptedException {
    System.out.println("change the rows");
    Optional<Long> fence;
    try {
      fence = locks.acquire(xid, 1, "shop", lockKey);
    } catch (Refused refused) {
      // This comes first whatever the refusal: a holder's undo may be waiting for these rows.
      System.out.println("roll back locally");
      System.err.println(refused.getMessage());
      // After these two, someone else is ending the transaction, and may be undoing it now.
      if (!Set.of("closed", "cancelled").contains(refused.error)) {
        rollBack(locks, xid);
      }
      return false;
    }
    System.out.println("commit locally, with fence " + fence.orElse(null));
    locks.release(xid);
    return true;
  }

  static void rollBack(Rowlock locks, String xid) throws Refused, InterruptedException {
    // If this throws `closed`, the locks are lost already and an undo could overwrite newer data.
    locks.markRollbacking(xid);
    System.out.println("undo the earlier branches");
    locks.release(xid);
  }

  /** The server's {@code error} and {@code message}. */
  static final class Refused extends Exception {
    private static final long serialVersionUID = 1;

    final String error;
    final long retryAfterMs;

    Refused(String error, String message, long retryAfterMs) {
      super(error + ": " + message);
      this.error = error;
      this.retryAfterMs = retryAfterMs;
    }
  }

  static final class Rowlock {
    /** Any request may be repeated, also one whose outcome is unknown. */
    private static final Set<String> REPEATED =
        Set.of("overloaded", "unavailable", "too_slow", "outcome_unknown");

    private static final int ATTEMPTS = 4;
    private static final long PAUSE_MS = 100;
    private static final long WAIT_MS = 1000;

    /** The wait, the server's request timeout and a margin: the server answers before this. */
    private static final Duration TIMEOUT = Duration.ofMillis(WAIT_MS).plusSeconds(10 + 5);

    private final HttpClient http =
        HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    private final String url;
    private final String token;

    Rowlock(String url, String token) {
      this.url = url.replaceAll("/+$", "");
      this.token = token;
    }

    /** Call it inside the local transaction, before its commit. Returns the fence. */
    Optional<Long> acquire(String xid, long branchId, String resourceId, String lockKey)
        throws Refused, InterruptedException {
      var body =
          """
          {"xid": %s, "branch_id": %s, "resource_id": %s, "lock_key": %s,
           "auto_commit": false, "wait_ms": %s}"""
              .formatted(quote(xid), branchId, quote(resourceId), quote(lockKey), WAIT_MS);
      return field(post("acquire", body), "fence").map(Long::valueOf);
    }

    void markRollbacking(String xid) throws Refused, InterruptedException {
      post("rollbacking", "{\"xid\": %s}".formatted(quote(xid)));
    }

    /** Closes the xid too, so that an acquire still on its way cannot leave a lock behind. */
    void release(String xid) throws Refused, InterruptedException {
      post("release/transaction", "{\"xid\": %s, \"close\": true}".formatted(quote(xid)));
    }

    private String post(String route, String body) throws Refused, InterruptedException {
      for (int attempt = 1; ; attempt++) {
        try {
          return postOnce(route, body);
        } catch (Refused refused) {
          if (attempt == ATTEMPTS || !REPEATED.contains(refused.error)) {
            throw refused;
          }
          Thread.sleep(refused.retryAfterMs * attempt);
        }
      }
    }

    private String postOnce(String route, String body) throws Refused, InterruptedException {
      var request =
          HttpRequest.newBuilder(URI.create(url + "/v1/" + route))
              .timeout(TIMEOUT)
              .header("Content-Type", "application/json")
              .POST(HttpRequest.BodyPublishers.ofString(body));
      if (token != null && !token.isBlank()) {
        request.header("Authorization", "Bearer " + token.strip());
      }
      HttpResponse<String> reply;
      try {
        reply = http.send(request.build(), HttpResponse.BodyHandlers.ofString());
      } catch (IOException fault) {
        throw new Refused("outcome_unknown", fault.toString(), PAUSE_MS);
      }
      if (reply.statusCode() == 200) {
        return reply.body();
      }
      // An answer without `error` is a proxy's, and the request may have been carried out.
      throw new Refused(
          field(reply.body(), "error").orElse("outcome_unknown"),
          field(reply.body(), "message").orElse("status " + reply.statusCode()),
          reply
              .headers()
              .firstValue("Retry-After")
              .filter(seconds -> seconds.matches("\\d{1,4}"))
              .map(seconds -> Long.parseLong(seconds) * 1000)
              .orElse(PAUSE_MS));
    }
  }

  // The JDK has no JSON. In a service, your JSON library takes the place of these two methods.

  static String quote(String text) {
    var quoted = new StringBuilder("\"");
    for (char c : text.toCharArray()) {
      quoted.append(c < ' ' || c == '"' || c == '\\' ? "\\u%04x".formatted((int) c) : c);
    }
    return quoted.append('"').toString();
  }

  /** The text of the first string field with this name, its escapes left as they are. */
  static Optional<String> field(String json, String name) {
    var found = Pattern.compile('"' + name + "\":\\s*\"((?:[^\"\\\\]++|\\\\.)*+)\"").matcher(json);
    return found.find() ? Optional.of(found.group(1)) : Optional.empty();
  }
}
