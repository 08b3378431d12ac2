/** A client for rowlock's servers. Start with {@link rowlock.RowlockClient#builder}. */
package rowlock;
