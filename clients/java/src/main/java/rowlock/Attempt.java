package rowlock;

import com.google.gson.JsonObject;
import java.util.concurrent.CompletableFuture;

/** One try of an operation at one server. */
final class Attempt {
  final Operation<?> operation;

  /** Null for a listing. */
  final String body;

  final boolean waits;

  /** Completes with the answer, or fails with a {@link RowlockException}. */
  final CompletableFuture<JsonObject> answer = new CompletableFuture<>();

  /** Completes if the client stops waiting for the answer, which should close the connection. */
  final CompletableFuture<Void> abandoned = new CompletableFuture<>();

  Attempt(Operation<?> operation, long waitMillis) {
    this.operation = operation;
    this.body = operation.body(waitMillis);
    this.waits = waitMillis > 0;
  }

  /** Returns false if the answer came first. */
  boolean abandon(RowlockException why) {
    boolean wasOpen = answer.completeExceptionally(why);
    if (wasOpen) {
      abandoned.complete(null);
    }
    return wasOpen;
  }
}
