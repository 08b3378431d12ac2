package rowlock.seata.bank;

import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.Random;
import javax.sql.DataSource;

/** One payment between two accounts, as the branches of a global transaction. */
final class Transfer {
  private static final String ADD = "UPDATE accounts SET balance = balance + ? WHERE id = ?";
  private static final String READ = "SELECT balance FROM accounts WHERE id = ? FOR UPDATE";
  private static final String SET = "UPDATE accounts SET balance = ? WHERE id = ?";
  private static final String RECORD =
      "INSERT INTO transfers (id, payer, payee, amount) VALUES (?, ?, ?, ?)";

  final long id;
  private final int payer;
  private final int payee;
  private final int amount;
  private final boolean readsFirst;
  private final boolean creditsWithAutoCommit;

  Transfer(long id, Load load, Random random) {
    this.id = id;
    int one = random.nextInt(load.accounts);
    int other = (one + 1 + random.nextInt(load.accounts - 1)) % load.accounts;
    boolean swaps = load == Load.HOT_IN_ORDER && other < one;
    this.payer = swaps ? other : one;
    this.payee = swaps ? one : other;
    this.amount = 1 + random.nextInt(100);
    this.readsFirst = random.nextInt(4) == 0;
    this.creditsWithAutoCommit = random.nextBoolean();
  }

  /** The record is undone with the debit, so it tells what became of a transfer in doubt. */
  void debit(DataSource database) throws SQLException {
    try (Connection connection = database.getConnection()) {
      connection.setAutoCommit(false);
      if (readsFirst) {
        update(connection, SET, readBalance(connection) - amount, payer);
      } else {
        update(connection, ADD, -amount, payer);
      }
      update(connection, RECORD, id, payer, payee, amount);
      connection.commit();
    }
  }

  void credit(DataSource database) throws SQLException {
    try (Connection connection = database.getConnection()) {
      connection.setAutoCommit(creditsWithAutoCommit);
      update(connection, ADD, amount, payee);
      if (!creditsWithAutoCommit) {
        connection.commit();
      }
    }
  }

  private long readBalance(Connection connection) throws SQLException {
    try (PreparedStatement read = connection.prepareStatement(READ)) {
      read.setInt(1, payer);
      ResultSet balance = read.executeQuery();
      balance.next();
      return balance.getLong(1);
    }
  }

  private static void update(Connection connection, String sql, Object... values)
      throws SQLException {
    try (PreparedStatement statement = connection.prepareStatement(sql)) {
      for (int index = 0; index < values.length; index++) {
        statement.setObject(index + 1, values[index]);
      }
      statement.executeUpdate();
    }
  }
}
