"""Moves money between two banks the AT way, and undoes a transfer that fails halfway.

Each bank commits its part at once, and keeps a before-image. If a later part fails, the
before-images are written back. That is only right if nobody has changed those rows in between,
which is what the global locks see to.

    ROWLOCK_SERVER=http://127.0.0.1:7491 python transfer.py postgres://localhost/scratch

The banks are two schemas in that database, each with its own connection, and are dropped at the
end. The server's token, if it needs one, comes from ROWLOCK_TOKEN.
"""

import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psycopg
from psycopg import sql

import rowlock

WAIT_SECONDS = 10

# The time that a branch gives to the rollback for which it has stepped aside.
STEP_ASIDE_SECONDS = 0.01

TABLES = """
    CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL CHECK (balance >= 0));
    CREATE TABLE undo_log (xid text, account int, balance_before bigint, UNIQUE (xid, account));
    INSERT INTO accounts VALUES (1, 100)"""

# If a transaction changes an account twice, the first image is the one to go back to.
KEEP_IMAGE = "INSERT INTO undo_log VALUES (%s, %s, %s) ON CONFLICT DO NOTHING"

RESTORE_IMAGE = """
    WITH image AS (
        DELETE FROM undo_log WHERE xid = %s AND account = %s RETURNING account, balance_before
    )
    UPDATE accounts SET balance = balance_before FROM image WHERE id = account"""


class NoSuchAccountError(Exception):
    pass


@dataclass
class Bank:
    resource_id: str
    database: psycopg.Connection[tuple[int]]

    def add(self, tx: rowlock.Transaction, account: int, amount: int) -> None:
        """Adds to an account, in a branch of its own."""
        while True:
            try:
                return self._try_add(tx, account, amount)
            except rowlock.FailFastError:
                # The holder's undo needs the row that this branch had locked in the database. The
                # branch has now rolled back and let go of it.
                time.sleep(STEP_ASIDE_SECONDS)

    def _try_add(self, tx: rowlock.Transaction, account: int, amount: int) -> None:
        with self.database.transaction():
            # 1. Change the row, and keep its before-image in the same local transaction.
            change = "UPDATE accounts SET balance = balance + %s WHERE id = %s RETURNING balance"
            changed = self.database.execute(change, [amount, account]).fetchone()
            if changed is None:
                raise NoSuchAccountError(f"there is no account {account}")
            self.database.execute(KEEP_IMAGE, [tx.xid, account, changed[0] - amount])

            # 2. Take the global lock, while the row is still locked in the database.
            rows = {"accounts": [account]}
            tx.acquire(self.resource_id, rows, wait=WAIT_SECONDS, auto_commit=False)

            # 3. Register the undo before the local commit, which may succeed and lose its reply.
            tx.on_rollback(self.database.execute, RESTORE_IMAGE, [tx.xid, account])

    def forget_images(self, xid: str) -> None:
        self.database.execute("DELETE FROM undo_log WHERE xid = %s", [xid])

    def total(self) -> int:
        return sum(balance for (balance,) in self.database.execute("SELECT balance FROM accounts"))


def transfer(locks: rowlock.Client, payer: Bank, payee: Bank, account: int, amount: int) -> None:
    """Moves the amount from the payer's account 1 to the payee's `account`, or changes nothing."""
    with locks.transaction(owner="transfer") as tx:
        payer.add(tx, 1, -amount)
        print(f"  the debit is committed: the payer has {payer.total()}")
        payee.add(tx, account, amount)
    payer.forget_images(tx.xid)
    payee.forget_images(tx.xid)


@contextmanager
def scratch_bank(database_url: str, name: str) -> Iterator[Bank]:
    resource_id = f"{name}_{secrets.token_hex(4)}"
    schema = sql.Identifier(resource_id)
    with psycopg.connect(database_url, autocommit=True) as database:
        database.execute(sql.SQL("CREATE SCHEMA {0}; SET search_path = {0}").format(schema))
        try:
            database.execute(TABLES)
            yield Bank(resource_id, database)
        finally:
            database.execute(sql.SQL("DROP SCHEMA {} CASCADE").format(schema))


def main(database_url: str) -> None:
    servers = os.environ.get("ROWLOCK_SERVER", "http://127.0.0.1:7491")
    with (
        rowlock.Client(servers, token=os.environ.get("ROWLOCK_TOKEN")) as locks,
        scratch_bank(database_url, "wallets") as wallets,
        scratch_bank(database_url, "shops") as shops,
    ):
        for account in (1, 2):
            print(f"paying 30 into the shops' account {account}")
            try:
                transfer(locks, wallets, shops, account, 30)
            except NoSuchAccountError as problem:
                print(f"  undone, because {problem}")
            print(f"  wallets have {wallets.total()}, and shops have {shops.total()}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: transfer.py DATABASE_URL")
    main(sys.argv[1])
