package rowlock;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** When the fields that the first release lacks are sent, and what happens if they are refused. */
@Timeout(90)
class NewerFieldsTest {
  private static final Duration LONG = Duration.ofMinutes(1);
  private static final Rows ROW = Rows.of("stock", 7);
  private static final List<String> SHOP = Collections.singletonList("shop");

  @AutoClose private final ScriptedServer server = new ScriptedServer();

  @AutoClose
  private final RowlockClient client =
      RowlockClient.builder(server.url()).attemptTimeout(LONG).build();

  private static String resourcesOf(ScriptedServer.Visit visit) {
    return String.valueOf(visit.body.get("resource_ids")).replace("\"", "");
  }

  @ParameterizedTest
  @CsvSource({"400, invalid", "413, too_large"})
  void transactionEndsAlthoughItsResourcesAreRefused(int status, String error) throws Exception {
    final CompletableFuture<Grant> done =
        client
            .async()
            .transaction(
                TransactionOptions.defaults().withLease(Duration.ofMinutes(10)),
                tx -> tx.acquireAsync("shop", ROW));
    ScriptedServer.Visit acquire = server.next("/v1/acquire");
    assertFalse(acquire.body.has("wait_through_rollback"));
    acquire.answer(200, ScriptedServer.GRANT);
    ScriptedServer.Visit release = server.next("/v1/release/transaction");
    assertEquals("[shop]", resourcesOf(release));
    release.refuse(status, error);
    ScriptedServer.Visit again = server.next("/v1/release/transaction");
    release.body.remove("resource_ids");
    assertEquals(release.body, again.body);
    again.answer(200, "{'released': 1}");
    done.get();
  }

  @Test
  void requestIsAskedAgainOnlyOnce() throws Exception {
    CompletableFuture<Duration> renewal = client.async().renew("ann", LONG, SHOP);
    server.next().refuse(400, "invalid");
    server.next().refuse(400, "invalid");
    ScriptedServer.failure(InvalidException.class, renewal);
    assertTrue(server.isIdle());
  }

  @Test
  void renewalsAndTheEndNameResourceWhoseAcquireWasNeverAnswered() throws Exception {
    CompletableFuture<Void> work = new CompletableFuture<>();
    final CompletableFuture<Void> done =
        client
            .async()
            .transaction(
                TransactionOptions.defaults().withLease(Duration.ofSeconds(9)),
                tx -> {
                  tx.acquireAsync("mail", ROW, LONG);
                  return tx.acquireAsync("shop", ROW).thenCompose(grant -> work);
                });
    for (ScriptedServer.Visit acquire : Arrays.asList(server.next(), server.next())) {
      if (!acquire.body.has("wait_ms")) {
        acquire.answer(200, ScriptedServer.GRANT);
      }
    }
    ScriptedServer.Visit visit = server.next("/v1/renew");
    work.complete(null);
    while (visit.path.equals("/v1/renew")) {
      assertEquals("[mail,shop]", resourcesOf(visit));
      visit.answer(200, "{'remaining_ms': 9000}");
      visit = server.next();
    }
    assertEquals("[mail,shop]", resourcesOf(visit));
    visit.answer(200, "{'released': 1}");
    done.get();
  }

  @Test
  void waitThroughRollbackIsSentOnlyWhenItIsSet() {
    Acquire acquire = Acquire.of("ann", 1, "shop", ROW);
    assertEquals(
        acquire.operation().body(0),
        acquire.withWaitThroughRollback(true).withWaitThroughRollback(false).operation().body(0));
    Check check = Check.of("shop", ROW);
    assertEquals(
        check.operation().body(0), check.withWaitThroughRollback(false).operation().body(0));
  }

  @Test
  void listingsAreReadWithoutTheNewerFields() throws Exception {
    CompletableFuture<List<Wait>> waits = client.async().listWaits();
    server.next().answer(200, "{'waits': [{'xid': 'bob', 'blocked_by': []}]}");
    assertFalse(waits.get().get(0).coordinator().isPresent());

    CompletableFuture<Page<TransactionSummary>> page =
        client.async().listTransactions(Filter.all());
    server
        .next()
        .answer(200, "{'transactions': [{'xid': 'ann', 'status': 'rollbacking', 'owner': 'me'}]}");
    TransactionSummary summary = page.get().items().get(0);
    assertEquals(Collections.emptyList(), summary.owners());
    assertFalse(summary.rollbackingFor().isPresent());
  }
}
