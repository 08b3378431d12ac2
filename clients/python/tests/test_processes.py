"""Real signals, exits and forks, in programs of their own."""

import os
import signal
import subprocess
import sys

import pytest
from scripted import GRANTED, SILENCE, Scripted, released
from servers import PACKAGE, PATIENCE, Server, wait_until

from rowlock import Client

BLOCKING = """
with rowlock.Client(url) as locks, locks.transaction() as tx:
    tx.acquire(shop, {"orders": 1})
    tx.on_rollback(print, "undone")
    tx.acquire(shop, {"stock": 7}, wait=60)
"""

ASYNCIO = """
async def main():
    async with rowlock.AsyncClient(url) as locks, locks.transaction() as tx:
        await tx.acquire(shop, {"orders": 1})
        tx.on_rollback(print, "undone")
        await tx.acquire(shop, {"stock": 7}, wait=60)

asyncio.run(main())
"""

FORKING = """
locks = rowlock.Client(url)
with contextlib.suppress(rowlock.ClientClosedError), locks.transaction(lease=600) as parents:
    parents.acquire(shop, {"orders": 1})
    if os.fork() == 0:
        with locks.transaction() as childs:
            childs.acquire(shop, {"orders": 2})
    else:
        os.wait()
        print(*(lock.pk for lock in locks.list_locks(resource_id=shop).items))
"""

ENDING_SLOWLY = """
with rowlock.Client(url, attempt_timeout=1) as locks, locks.transaction(lease=600) as tx:
    tx.acquire(shop, {"stock": 7})
    if shop == "undo":
        tx.on_rollback(print, "undone")
    sys.exit()
"""

NEVER_CLOSED = """
with rowlock.Client(url, deadline=0.2).transaction() as tx:
    print(tx.xid)
"""

PRELUDE = """
import asyncio, contextlib, os, signal, sys, rowlock
url, shop = sys.argv[1:]
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
"""


def start(program: str, url: str, shop: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + program, url, shop],
        env=os.environ | {"PYTHONPATH": str(PACKAGE / "src")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.mark.parametrize("program", [BLOCKING, ASYNCIO], ids=["blocking", "asyncio"])
@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 3)])
def test_a_signal_during_a_wait_rolls_back(
    server: Server, locks: Client, shop: str, program: str, sent: signal.Signals, status: int
) -> None:
    locks.acquire(shop, 1, shop, {"stock": 7})
    with start(program, server.url, shop) as child:
        wait_until(locks.list_waits)
        child.send_signal(sent)
        printed, errors = child.communicate(timeout=PATIENCE)
    assert (printed, child.returncode) == ("undone\n", status), errors
    assert locks.list_waits() == ()
    assert [lock.xid for lock in locks.list_locks(resource_id=shop).items] == [shop]


@pytest.mark.parametrize(
    ("shop", "ending"), [("undo", "rollbacking"), ("x", "release/transaction")]
)
def test_an_ending_that_ctrl_c_interrupts_is_confirmed_before_the_exit(
    shop: str, ending: str
) -> None:
    with Scripted(GRANTED, SILENCE) as server, start(ENDING_SLOWLY, server.url, shop) as child:
        wait_until(lambda: ending in server.routes)
        child.send_signal(signal.SIGINT)
        server.answer = lambda route, body: released(1)
        printed, errors = child.communicate(timeout=PATIENCE)
    assert (printed, child.returncode) == ("", -signal.SIGINT), errors
    assert set(server.routes[1:]) - {"locks"} == {ending}
    assert server.routes.count(ending) > 1


def test_a_forked_child_can_use_the_client_and_leaves_its_parents_locks_alone(
    server: Server, locks: Client, shop: str
) -> None:
    assert start(FORKING, server.url, shop).communicate(timeout=PATIENCE) == ("1\n", "")
    assert locks.list_locks(resource_id=shop).items == ()


def test_a_client_that_is_never_closed_names_what_is_left_at_exit(nowhere: str) -> None:
    xid, errors = start(NEVER_CLOSED, nowhere, "shop").communicate(timeout=PATIENCE)
    assert errors.endswith(f"these transactions may still hold rows: {xid}")
