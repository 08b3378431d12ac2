package rowlock.seata.bank;

/** What the tellers do. */
public enum Load {
  /** Transfers among all accounts, which rarely meet. */
  RANDOM(Bank.ACCOUNTS, 16),

  /** The same, with more under way at once. */
  CROWDED(Bank.ACCOUNTS, Bank.MOST_TELLERS),

  /** Transfers among fewer accounts than there are tellers. They often deadlock. */
  HOT(10, 16),

  /** The same, always from the lower account to the higher, so that none deadlock. */
  HOT_IN_ORDER(10, 16);

  final int accounts;
  final int tellers;

  Load(int accounts, int tellers) {
    this.accounts = accounts;
    this.tellers = tellers;
  }
}
