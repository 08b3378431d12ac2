package rowlock;

import com.google.gson.JsonObject;
import com.google.gson.JsonParseException;

/** The JSON form of a refusal. */
final class Refusal {
  private String error;
  private String message;
  private Lock[] holders = {};
  private Edge[] cycle = {};
  private String reason;
  private String field;
  private String setting;
  private long limit;

  private Refusal() {}

  /** The status is that of the response in which it came. */
  static RowlockException read(JsonObject json, int status) {
    Refusal refusal = Json.read(json, Refusal.class);
    if (refusal.error == null || refusal.message == null) {
      throw new JsonParseException("it is not a refusal");
    }
    return refusal.toException(status);
  }

  private RowlockException toException(int status) {
    switch (error) {
      case "conflict":
        return new ConflictException(message, holders);
      case "fail_fast":
        return new FailFastException(message, holders);
      case "deadlock":
        return new DeadlockException(message, cycle);
      case "cancelled":
        return new CancelledException(message);
      case "closed":
        return new ClosedException(message, reason);
      case "no_lease":
        return new NoLeaseException(message);
      case "invalid":
        return new InvalidException(message, field);
      case "too_large":
        return new TooLargeException(message, setting, limit);
      case "overloaded":
        return new OverloadedException(message, setting, limit);
      case "unauthorized":
        return new UnauthorizedException(message);
      case "forbidden":
        return new ForbiddenException(message);
      case "unavailable":
        return new UnavailableException(message, null);
      case "outcome_unknown":
        return new OutcomeUnknownException(message, null);
      default:
        // A gateway's own JSON can have the same fields, and it cannot know that nothing changed.
        return status >= 500
            ? new OutcomeUnknownException(status + " " + error + ": " + message, null)
            : new RowlockException(error, message);
    }
  }
}
