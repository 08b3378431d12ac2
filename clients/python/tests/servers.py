"""Real `rowlock serve` processes on loopback, and the database behind them."""

import os
import secrets
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import psycopg
from psycopg import sql

PACKAGE = Path(__file__).resolve().parents[1]
CHECKOUT = PACKAGE.parents[1]
BINARY = os.environ.get("ROWLOCK_TEST_BINARY", str(CHECKOUT / "target/debug/rowlock"))

PATIENCE = 60
"""Far longer than anything takes on a crowded machine, in seconds."""


def database_url() -> str:
    url = os.environ.get("ROWLOCK_DATABASE_URL")
    assert url, "set ROWLOCK_DATABASE_URL, or run the tests under `rowlock with-postgres --`"
    return url


def run_sql(statement: str, schema: str) -> None:
    """Runs a statement in which `{}` stands for the schema."""
    with psycopg.connect(database_url(), autocommit=True) as database:
        database.execute(sql.SQL(statement).format(sql.Identifier(schema)))


@contextmanager
def scratch_schema(partitions: int = 0) -> Iterator[str]:
    schema = f"python_{secrets.token_hex(6)}"
    try:
        yield schema
    finally:
        for partition in range(partitions):
            run_sql("DROP SCHEMA IF EXISTS {} CASCADE", partition_schema(schema, partition))
        run_sql("DROP SCHEMA IF EXISTS {} CASCADE", schema)


def partition_schema(schema: str, partition: int) -> str:
    return f"{schema}_lock_table_{partition}"


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


class Server:
    """A server that keeps its address when it is started again."""

    def __init__(self, schema: str, *flags: str | Path, **variables: str) -> None:
        self.schema = schema
        self._flags = ["--schema", schema, "--log-level", "error", *flags]
        self._variables = variables
        self._address = "127.0.0.1:0"
        self.start()

    def start(self) -> None:
        # The developer's own settings must not reach a test's server.
        variables = {k: v for k, v in os.environ.items() if not k.startswith(("ROWLOCK_", "OTEL_"))}
        self._process = subprocess.Popen(
            [BINARY, "serve", "--listen", self._address, *self._flags],
            env=variables | self._variables | {"ROWLOCK_DATABASE_URL": database_url()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self._process.stdout
        line = self._process.stdout.readline()
        if not line.startswith("listening on "):
            self.stop()
            raise AssertionError("the server did not start; its log is in the captured stderr")
        self.url: str = line.split()[-1]
        self._address = self.url.partition("://")[2]

    def stop(self, how: signal.Signals = signal.SIGKILL) -> None:
        if self._process.returncode is None:
            self._process.send_signal(how)
            self._process.communicate(timeout=PATIENCE)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
