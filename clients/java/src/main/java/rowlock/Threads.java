package rowlock;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.TimeUnit;

/** A client's threads. They are daemons, and end when they have been idle for a while. */
final class Threads {
  /** Runs whatever may block: HTTP exchanges, and the application's callbacks. */
  final ExecutorService workers = Executors.newCachedThreadPool(named("rowlock-worker"));

  private final ScheduledThreadPoolExecutor timer =
      new ScheduledThreadPoolExecutor(1, named("rowlock-timer"));

  Threads() {
    timer.setRemoveOnCancelPolicy(true);
    timer.setKeepAliveTime(1, TimeUnit.MINUTES);
    timer.allowCoreThreadTimeOut(true);
  }

  /** Runs a task that never blocks, after a delay. */
  Future<?> after(Duration delay, Runnable task) {
    return timer.schedule(task, delay.toNanos(), TimeUnit.NANOSECONDS);
  }

  /**
   * Returns a future for the application. Its callbacks run where they hold up no timer and no
   * other answer, and cancelling it cancels the source.
   */
  <T> CompletableFuture<T> publish(CompletableFuture<T> source) {
    CompletableFuture<T> published = new CompletableFuture<>();
    source.whenCompleteAsync(
        (value, failure) -> Futures.complete(published, value, failure), workers);
    published.whenComplete((value, failure) -> cancelIfOpen(source));
    return published;
  }

  private static void cancelIfOpen(CompletableFuture<?> future) {
    if (!future.isDone()) {
      future.cancel(false);
    }
  }

  private static ThreadFactory named(String name) {
    return task -> {
      Thread thread = new Thread(task, name);
      thread.setDaemon(true);
      return thread;
    };
  }
}
