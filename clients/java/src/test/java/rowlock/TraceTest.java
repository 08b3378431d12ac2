package rowlock;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.time.Duration;
import java.util.Collections;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.NullSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Which {@code traceparent} each request carries. */
@Timeout(90)
class TraceTest {
  private static final String RELEASED = "{'released': 1}";

  private final ThreadLocal<String> current = new ThreadLocal<>();
  @AutoClose private final ScriptedServer server = new ScriptedServer();

  @AutoClose
  private final RowlockClient client =
      RowlockClient.builder(server.url())
          .attemptTimeout(Duration.ofMinutes(1))
          .traceparent(current::get)
          .build();

  private ScriptedServer.Visit next(String path, String traceparent) throws InterruptedException {
    ScriptedServer.Visit visit = server.next(path);
    assertEquals(traceparent, visit.header("traceparent"));
    return visit;
  }

  @Test
  void everyAttemptCarriesTheCallersTrace() throws Exception {
    current.set("call\n");
    final CompletableFuture<Long> released =
        client.async().releaseTransaction("ann", Collections.singleton("shop"));
    next("/v1/release/transaction", "call").refuse(503, "unavailable");
    next("/v1/release/transaction", "call").refuse(400, "invalid");
    next("/v1/release/transaction", "call").answer(200, RELEASED);
    assertEquals(1, released.get());
  }

  @Test
  void transactionEndsInTheTraceInWhichItBegan() throws Exception {
    current.set("outer");
    final CompletableFuture<Grant> done =
        client
            .async()
            .transaction(
                tx -> {
                  current.set("inner");
                  tx.onRollback(() -> {});
                  return tx.acquireAsync("shop", Rows.of("stock", 7));
                });
    next("/v1/acquire", "inner").refuse(409, "conflict");
    next("/v1/rollbacking", "outer").answer(200, "{}");
    next("/v1/release/transaction", "outer").answer(200, RELEASED);
    ScriptedServer.failure(ConflictException.class, done);
  }

  @ParameterizedTest
  @NullSource
  @ValueSource(strings = {"", " ", "two\r\nlines", "安"})
  void valueThatNoHeaderCanCarryFailsNoRequest(String value) throws Exception {
    current.set(value);
    CompletableFuture<Long> released = client.async().releaseTransaction("ann");
    next("/v1/release/transaction", null).answer(200, RELEASED);
    assertEquals(1, released.get());
  }
}
