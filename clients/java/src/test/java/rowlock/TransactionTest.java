package rowlock;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.io.IOException;
import java.time.Duration;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import rowlock.testing.Await;

/** How a scoped transaction takes the answers that a real server cannot be made to give. */
@Timeout(90)
class TransactionTest {
  private static final Rows ROW = Rows.of("stock", 7);
  private static final String RELEASE = "/v1/release/transaction";
  private static final Duration LEASE = Duration.ofSeconds(3);
  private static final TransactionOptions LEASED = TransactionOptions.defaults().withLease(LEASE);
  private static final TransactionOptions NEVER_RENEWED = LEASED.withLease(Duration.ofHours(1));
  private static final Reply NOT_FOUND = visit -> visit.refuse(404, "not_found");
  private static final Reply UNAVAILABLE = visit -> visit.refuse(503, "unavailable");

  @AutoClose private final ScriptedServer server = new ScriptedServer();

  @AutoClose
  private final RowlockClient client =
      RowlockClient.builder(server.url()).deadline(Duration.ofSeconds(2)).build();

  private final Map<String, Reply> replies = new HashMap<>();

  private interface Reply {
    void send(ScriptedServer.Visit visit) throws IOException;
  }

  private static Reply closed(String reason) {
    return visit ->
        visit.answer(409, "{'error': 'closed', 'message': '', 'reason': '" + reason + "'}");
  }

  @BeforeEach
  void grantMarkAndFreeNothing() {
    replies.put("/v1/acquire", visit -> visit.answer(200, ScriptedServer.GRANT));
    replies.put("/v1/rollbacking", visit -> visit.answer(200, "{}"));
    replies.put(RELEASE, visit -> visit.answer(200, "{'released': 0}"));
  }

  /** Runs the work, and gives each request the reply of its path until the transaction is over. */
  private <T> CompletableFuture<T> run(
      TransactionOptions options, Transaction.Work<T, RuntimeException> work) throws Exception {
    CompletableFuture<T> result =
        CompletableFuture.supplyAsync(
            () -> client.transaction(options, work), task -> new Thread(task).start());
    while (!result.isDone()) {
      if (server.isIdle()) {
        Await.sleep(5);
      } else {
        ScriptedServer.Visit visit = server.next();
        replies.getOrDefault(visit.path, NOT_FOUND).send(visit);
      }
    }
    return result;
  }

  @Test
  void grantWhoseLeaseHasLapsedOnTheWayIsNotHandedOver() throws Exception {
    replies.put(
        "/v1/acquire",
        visit -> {
          Await.sleep(LEASE.toMillis() / 3 + 50);
          visit.answer(200, ScriptedServer.GRANT);
        });
    replies.put("/v1/renew", closed("expired"));
    CompletableFuture<LocksLostException> result =
        run(LEASED, tx -> assertThrows(LocksLostException.class, () -> tx.acquire("shop", ROW)));
    ScriptedServer.failure(LocksLostException.class, result);
  }

  @Test
  void releaseThatWentThroughUnseenIsNoLoss() throws Exception {
    replies.put("/v1/renew", closed("released"));
    assertEquals(7, run(NEVER_RENEWED, tx -> tx.acquire("shop", ROW)).get().fence().getAsLong());
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void releaseThatFreesNothingForNoKnownReasonFailsTheCommit(boolean isAnswered) throws Exception {
    replies.put("/v1/renew", isAnswered ? closed("unknown") : UNAVAILABLE);
    CompletableFuture<Grant> result = run(NEVER_RENEWED, tx -> tx.acquire("shop", ROW));
    Throwable cause = ScriptedServer.failure(LocksLostException.class, result).getCause();
    assertEquals(
        isAnswered ? "closed" : "unavailable",
        assertInstanceOf(RowlockException.class, cause).code());
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void withoutListingOnlyKnownLossPreventsTheUndo(boolean isClosed) throws Exception {
    replies.put("/v1/renew", isClosed ? closed("released") : UNAVAILABLE);
    replies.put("/v1/locks", UNAVAILABLE);
    replies.put(RELEASE, visit -> visit.answer(200, "{'released': 1}"));
    AtomicBoolean isUndone = new AtomicBoolean();
    CompletableFuture<Void> result =
        run(
            LEASED,
            tx -> {
              tx.onRollback(() -> isUndone.set(true));
              tx.acquire("shop", ROW);
              throw tx.lost().toCompletableFuture().join();
            });
    assertEquals(
        isClosed ? "rollback_failed" : "locks_lost",
        ScriptedServer.failure(RowlockException.class, result).code());
    assertEquals(!isClosed, isUndone.get());
  }

  @Test
  void afterDoubtReleaseThatFreesRowsStillAsksAboutTheRest() throws Exception {
    replies.put("/v1/renew", UNAVAILABLE);
    replies.put(
        RELEASE,
        visit -> {
          replies.put("/v1/renew", closed("expired"));
          visit.answer(200, "{'released': 1}");
        });
    CompletableFuture<LocksLostException> result =
        run(
            LEASED,
            tx -> {
              tx.acquire("shop", ROW);
              return tx.lost().toCompletableFuture().join();
            });
    Throwable cause = ScriptedServer.failure(LocksLostException.class, result).getCause();
    assertEquals("expired", assertInstanceOf(ClosedException.class, cause).reason());
  }

  @Test
  void closingNamesTransactionWhoseReleaseWasRefusedInTheBackground() throws Exception {
    CompletableFuture<String> result =
        client.async().transaction(tx -> CompletableFuture.completedFuture(tx.xid()));
    // Unanswered, it takes the whole deadline, so the next one comes from the background.
    server.next(RELEASE);
    String xid = result.get();
    server.next(RELEASE).refuse(401, "unauthorized");
    assertEquals(
        Collections.singletonList(xid),
        assertThrows(UnreleasedException.class, client::close).xids());
  }
}
