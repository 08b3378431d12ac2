package rowlock.seata.bank;

import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.Arrays;
import java.util.HashSet;
import java.util.Set;
import javax.sql.DataSource;

/** What is wrong in the bank's database, once every transaction has ended. */
public final class Audit {
  /** The accounts whose balance is not what the committed transfers add up to. */
  public int wrongAccounts;

  /** The transfers that committed and are not recorded, or that rolled back and are. */
  public int wrongTransfers;

  static Audit of(DataSource database, Outcomes outcomes) throws SQLException {
    Audit audit = new Audit();
    long[] expected = new long[Bank.ACCOUNTS];
    Arrays.fill(expected, Bank.OPENING_BALANCE);
    Set<Long> recorded = new HashSet<>();
    try (Connection connection = database.getConnection();
        Statement statement = connection.createStatement()) {
      ResultSet transfers = statement.executeQuery("SELECT * FROM transfers");
      while (transfers.next()) {
        long id = transfers.getLong("id");
        recorded.add(id);
        // Only where the teller does not know the outcome does the record decide.
        if (outcomes.committedById.getOrDefault(id, true)) {
          expected[transfers.getInt("payer")] -= transfers.getInt("amount");
          expected[transfers.getInt("payee")] += transfers.getInt("amount");
        }
      }
      audit.wrongAccounts = Bank.ACCOUNTS;
      ResultSet accounts = statement.executeQuery("SELECT * FROM accounts");
      while (accounts.next()) {
        if (accounts.getLong("balance") == expected[accounts.getInt("id")]) {
          audit.wrongAccounts--;
        }
      }
    }
    outcomes.committedById.forEach(
        (id, committed) -> {
          if (recorded.contains(id) != committed) {
            audit.wrongTransfers++;
          }
        });
    return audit;
  }

  /** Returns whether nothing is wrong. */
  public boolean isClean() {
    return wrongAccounts == 0 && wrongTransfers == 0;
  }

  @Override
  public String toString() {
    return isClean()
        ? "every account is right"
        : wrongAccounts + " accounts and " + wrongTransfers + " transfers are wrong";
  }
}
