package rowlock;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.TimeUnit;
import okhttp3.Call;
import okhttp3.Callback;
import okhttp3.ConnectionPool;
import okhttp3.Dispatcher;
import okhttp3.HttpUrl;
import okhttp3.MediaType;
import okhttp3.OkHttpClient;
import okhttp3.Protocol;
import okhttp3.Request;
import okhttp3.RequestBody;
import okhttp3.Response;
import okio.BufferedSink;

/** Carries out HTTP exchanges, and tells a request that never left from one that may have. */
final class Http {
  private static final MediaType JSON = MediaType.get("application/json");
  private static final int MAX_IDLE_CONNECTIONS = 256;

  /** A server drops a connection that has been idle for 30 s. */
  private static final int IDLE_SECONDS = 20;

  private final OkHttpClient client;
  private final String token;

  /** Hands the answers in a response to their attempts. */
  interface ResponseReader {
    void read(Response response) throws IOException;
  }

  /** The token and the certificates may be null. */
  Http(Threads threads, Duration connectTimeout, String token, Trust trust) {
    // Under a limit, waiters could fill every place and keep out the release that they wait for.
    Dispatcher dispatcher = new Dispatcher(threads.workers);
    dispatcher.setMaxRequests(Integer.MAX_VALUE);
    dispatcher.setMaxRequestsPerHost(Integer.MAX_VALUE);
    OkHttpClient.Builder builder =
        new OkHttpClient.Builder()
            .dispatcher(dispatcher)
            .connectionPool(
                new ConnectionPool(MAX_IDLE_CONNECTIONS, IDLE_SECONDS, TimeUnit.SECONDS))
            .protocols(Collections.singletonList(Protocol.HTTP_1_1))
            .followRedirects(false)
            .connectTimeout(
                Math.min(Durations.millis(connectTimeout), Integer.MAX_VALUE),
                TimeUnit.MILLISECONDS)
            // Each attempt has an alarm of its own.
            .readTimeout(Duration.ZERO)
            .writeTimeout(Duration.ZERO);
    if (trust != null) {
      builder.sslSocketFactory(trust.context.getSocketFactory(), trust.manager);
    }
    this.client = builder.build();
    this.token = token;
  }

  /**
   * Posts the body, or with none gets the URL. A failure goes to each attempt still unanswered. The
   * traceparent may be null.
   */
  void exchange(
      HttpUrl url, String body, String traceparent, List<Attempt> attempts, ResponseReader reader) {
    Exchange exchange = new Exchange(url, attempts, reader);
    Request.Builder request = new Request.Builder().url(url);
    if (body != null) {
      request.post(exchange.carry(body.getBytes(StandardCharsets.UTF_8)));
    }
    if (token != null) {
      request.header("Authorization", "Bearer " + token);
    }
    if (traceparent != null) {
      request.header("traceparent", traceparent);
    }
    Call call = client.newCall(request.build());
    for (Attempt attempt : attempts) {
      attempt.abandoned.thenRun(
          () -> {
            if (attempts.stream().allMatch(member -> member.answer.isDone())) {
              call.cancel();
            }
          });
    }
    call.enqueue(exchange);
  }

  void closeConnections() {
    client.dispatcher().cancelAll();
    client.connectionPool().evictAll();
  }

  private static final class Exchange implements Callback {
    /** Without its query, since a listing's can hold a resource with its password. */
    private final HttpUrl url;

    private final List<Attempt> attempts;
    private final ResponseReader reader;

    Exchange(HttpUrl url, List<Attempt> attempts, ResponseReader reader) {
      this.url = url.newBuilder().query(null).build();
      this.attempts = attempts;
      this.reader = reader;
    }

    RequestBody carry(byte[] body) {
      return new RequestBody() {
        @Override
        public MediaType contentType() {
          return JSON;
        }

        @Override
        public long contentLength() {
          return body.length;
        }

        // OkHttp would repeat the request unseen, and hide that the first may have taken effect.
        @Override
        public boolean isOneShot() {
          return true;
        }

        @Override
        public void writeTo(BufferedSink sink) throws IOException {
          if (!attempts.stream().allMatch(Attempt::markSent)) {
            throw new IOException("a request was given up while the connection was being made");
          }
          sink.write(body);
        }
      };
    }

    @Override
    public void onResponse(Call call, Response response) {
      try (Response open = response) {
        reader.read(open);
      } catch (IOException broken) {
        onFailure(call, broken);
      } catch (RuntimeException unreadable) {
        fail(
            url + " answered with status " + response.code() + ", and not as rowlock does",
            unreadable);
      }
    }

    @Override
    public void onFailure(Call call, IOException failure) {
      fail(url + " failed with " + failure, failure);
    }

    private void fail(String message, Exception cause) {
      for (Attempt attempt : attempts) {
        attempt.answer.completeExceptionally(
            attempt.wasSent()
                ? new OutcomeUnknownException(message, cause)
                : new UnavailableException(message, cause));
      }
    }
  }
}
