package rowlock;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.RejectedExecutionException;

/** Waiting for futures, with their failures unwrapped. */
final class Futures {
  private Futures() {}

  /** Waits for the result. An interrupt cancels the future, and the thread stays interrupted. */
  static <T> T await(CompletableFuture<T> future) {
    try {
      awaitCompletion(future);
    } catch (InterruptedException interrupted) {
      future.cancel(false);
      Thread.currentThread().interrupt();
    }
    return join(future);
  }

  /** Waits for the result, whether or not the thread is interrupted. */
  static <T> T join(CompletableFuture<T> future) {
    try {
      return future.join();
    } catch (CompletionException wrapped) {
      if (wrapped.getCause() instanceof RowlockException) {
        // It was made on one of the client's threads, whose stack tells the caller nothing.
        throw (RowlockException) wrapped.getCause().fillInStackTrace();
      }
      throw wrapped;
    }
  }

  static Throwable unwrap(Throwable failure) {
    boolean isWrapped = failure instanceof CompletionException && failure.getCause() != null;
    return isWrapped ? failure.getCause() : failure;
  }

  static <T> void complete(CompletableFuture<T> future, T value, Throwable failure) {
    if (failure == null) {
      future.complete(value);
    } else {
      future.completeExceptionally(unwrap(failure));
    }
  }

  static boolean isOutage(Throwable failure) {
    return failure instanceof RowlockException && ((RowlockException) failure).isOutage();
  }

  private static void awaitCompletion(CompletableFuture<?> future) throws InterruptedException {
    try {
      future.get();
    } catch (ExecutionException failed) {
      // It is complete, and the caller reads the failure from it.
    } catch (RejectedExecutionException noSpareThread) {
      // A ForkJoinPool replaces each worker that waits for a future, and throws when it has run
      // out of threads, as it may in an outage. The request is still under way.
      CountDownLatch completed = new CountDownLatch(1);
      future.whenComplete((value, failure) -> completed.countDown());
      completed.await();
    }
  }
}
