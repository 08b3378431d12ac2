package rowlock;

import com.google.gson.JsonObject;
import java.time.Duration;
import java.util.Collections;
import java.util.Map;
import java.util.function.Function;

/** One request, and how to read its answer. */
final class Operation<T> {
  final Route route;
  final Map<String, String> query;
  final Duration wait;
  final Function<JsonObject, T> reader;

  /** Null for a listing. */
  private final JsonObject body;

  private Operation(
      Route route,
      JsonObject body,
      Map<String, String> query,
      Duration wait,
      Function<JsonObject, T> reader) {
    this.route = route;
    this.body = body;
    this.query = query;
    this.wait = wait;
    this.reader = reader;
  }

  static <T> Operation<T> post(
      Route route, JsonObject body, Duration wait, Function<JsonObject, T> reader) {
    return new Operation<>(route, body, Collections.emptyMap(), wait, reader);
  }

  static <T> Operation<T> get(Route route, Filter filter, Function<JsonObject, T> reader) {
    return new Operation<>(route, null, filter.query(), Duration.ZERO, reader);
  }

  boolean changesLocks() {
    return body != null && route != Route.CHECK;
  }

  /** Returns the body for an attempt that has this much of the wait left, or null for a listing. */
  String body(long waitMillis) {
    if (body == null) {
      return null;
    }
    if (waitMillis == 0) {
      return body.toString();
    }
    JsonObject waiting = Json.shallowCopy(body);
    waiting.addProperty("wait_ms", waitMillis);
    return waiting.toString();
  }
}
