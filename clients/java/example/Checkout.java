import java.time.Duration;
import java.util.concurrent.atomic.AtomicInteger;
import rowlock.RowlockClient;
import rowlock.Rows;

/** Sells two items under a lock. One payment is declined, so that item is put back. */
public final class Checkout {
  private static final AtomicInteger stock = new AtomicInteger(2);

  private Checkout() {}

  /** Takes the servers from ROWLOCK_SERVER, and the token from ROWLOCK_TOKEN. */
  public static void main(String[] args) {
    String servers = System.getenv().getOrDefault("ROWLOCK_SERVER", "http://127.0.0.1:7491");
    String token = System.getenv("ROWLOCK_TOKEN");
    try (RowlockClient locks = RowlockClient.builder(servers).token(token).build()) {
      sell(locks, "good");
      sell(locks, "expired");
    } catch (DeclinedException declined) {
      System.out.println(declined.getMessage());
    }
    System.out.println(stock + " left in stock");
  }

  private static void sell(RowlockClient locks, String card) throws DeclinedException {
    String receipt =
        locks.transaction(
            tx -> {
              tx.acquire("shop", Rows.of("stock", 7), Duration.ofSeconds(2));
              stock.decrementAndGet();
              tx.onRollback(stock::incrementAndGet);
              return charge(card);
            });
    System.out.println(receipt);
  }

  private static String charge(String card) throws DeclinedException {
    if (card.equals("expired")) {
      throw new DeclinedException();
    }
    return "sold one";
  }

  private static final class DeclinedException extends Exception {
    private static final long serialVersionUID = 1L;

    DeclinedException() {
      super("the card was declined");
    }
  }
}
