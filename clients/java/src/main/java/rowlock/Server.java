package rowlock;

import com.google.gson.JsonArray;
import com.google.gson.JsonObject;
import java.io.IOException;
import java.time.Duration;
import java.util.Collections;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import okhttp3.HttpUrl;
import okhttp3.Response;
import okio.BufferedSource;

/** One server: sends attempts to it, alone or in batches, and hands each its answer. */
final class Server {
  /** A server without the batch route may be upgraded at any time. */
  private static final Duration BATCH_RECHECK = Duration.ofSeconds(30);

  private final HttpUrl base;
  private final Map<Route, HttpUrl> urls = new EnumMap<>(Route.class);
  private final Http http;
  private final Batcher batcher;
  private volatile long noBatchesUntil = System.nanoTime();

  Server(HttpUrl base, Http http, Threads threads) {
    this.base = base;
    this.http = http;
    this.batcher = new Batcher(threads, this::sendTogether);
    for (Route route : Route.values()) {
      urls.put(route, base.newBuilder().addPathSegments(route.path).build());
    }
  }

  void send(Attempt attempt) {
    if (Batcher.accepts(attempt) && takesBatches()) {
      batcher.add(attempt);
    } else {
      sendAlone(attempt);
    }
  }

  @Override
  public String toString() {
    return base.toString();
  }

  boolean takesBatches() {
    return System.nanoTime() - noBatchesUntil >= 0;
  }

  void sendTogether(List<Attempt> attempts) {
    if (attempts.size() == 1 || !takesBatches()) {
      attempts.forEach(this::sendAlone);
      return;
    }
    http.exchange(
        urls.get(Route.BATCH),
        batchBody(attempts),
        null,
        attempts,
        response -> readBatch(response, attempts));
  }

  private static String batchBody(List<Attempt> attempts) {
    StringJoiner requests = new StringJoiner(",", "[", "]");
    JsonArray traceparents = new JsonArray();
    for (Attempt attempt : attempts) {
      requests.add("{\"" + attempt.operation.route.nameInBatch + "\":" + attempt.body + "}");
      traceparents.add(attempt.operation.traceparent);
    }
    boolean isTraced = attempts.stream().anyMatch(attempt -> attempt.operation.traceparent != null);
    return "{\"requests\":"
        + requests
        + (isTraced ? ",\"traceparents\":" + traceparents : "")
        + "}";
  }

  private void sendAlone(Attempt attempt) {
    if (attempt.answer.isDone()) {
      return;
    }
    http.exchange(
        urlOf(attempt.operation),
        attempt.body,
        attempt.operation.traceparent,
        Collections.singletonList(attempt),
        response -> readAlone(response, attempt));
  }

  private HttpUrl urlOf(Operation<?> operation) {
    HttpUrl route = urls.get(operation.route);
    if (operation.query.isEmpty()) {
      return route;
    }
    HttpUrl.Builder url = route.newBuilder();
    operation.query.forEach(url::addQueryParameter);
    return url.build();
  }

  private static void readAlone(Response response, Attempt attempt) throws IOException {
    JsonObject json = Json.parse(response.body().string());
    if (response.code() == 200) {
      attempt.answer.complete(json);
    } else {
      attempt.answer.completeExceptionally(Refusal.read(json, response.code()));
    }
  }

  private void readBatch(Response response, List<Attempt> attempts) throws IOException {
    if (response.code() == 200) {
      readLines(response.body().source(), attempts);
    } else if (response.code() >= 400 && response.code() < 500) {
      // The batch was refused as a whole, and nothing was done. Alone, each gets its own verdict.
      if (response.code() == 404) {
        noBatchesUntil = System.nanoTime() + BATCH_RECHECK.toNanos();
      }
      attempts.forEach(this::sendAlone);
    } else {
      JsonObject refusal = Json.parse(response.body().string());
      for (Attempt attempt : attempts) {
        attempt.answer.completeExceptionally(Refusal.read(refusal, response.code()));
      }
    }
  }

  private static void readLines(BufferedSource lines, List<Attempt> attempts) throws IOException {
    while (!lines.exhausted()) {
      JsonObject line = Json.parse(lines.readUtf8LineStrict());
      Attempt attempt = attempts.get(Json.required(line, "index").getAsInt());
      if (line.has("refusal")) {
        attempt.answer.completeExceptionally(Refusal.read(line.getAsJsonObject("refusal"), 200));
      } else {
        attempt.answer.complete(Json.required(line, "answer").getAsJsonObject());
      }
    }
    if (!attempts.stream().allMatch(attempt -> attempt.answer.isDone())) {
      throw new IOException("the batch's answer ended early");
    }
  }
}
