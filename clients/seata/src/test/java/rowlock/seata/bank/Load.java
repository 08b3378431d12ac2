package rowlock.seata.bank;

/** What the tellers do. */
public enum Load {
  /** Transfers among all accounts, which rarely meet. */
  RANDOM(Bank.ACCOUNTS),

  /** Transfers among fewer accounts than there are tellers. */
  HOT(10);

  final int accounts;

  Load(int accounts) {
    this.accounts = accounts;
  }
}
