"""How a blocking scoped transaction ends. The rules that both faces share are tested here."""

import asyncio
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from scripted import GRANTED, HANG_UP, MARKED, Reply, Scripted, refusal, released
from servers import PATIENCE, Server, wait_until

import rowlock
from rowlock import Client

# A test of how a `with` block ends has that block inside `pytest.raises`.
# ruff: noqa: PT012


def statuses(locks: Client, shop: str) -> list[str]:
    return [lock.status for lock in locks.list_locks(resource_id=shop).items]


def test_left_normally_it_releases_and_closes_without_undoing(locks: Client, shop: str) -> None:
    with locks.transaction(owner="checkout") as tx:
        tx.acquire(shop, {"orders": 1})
        tx.acquire(shop, {"stock": 7})
        tx.on_rollback(pytest.fail, "an undo ran")
        held = [
            (lock.xid, lock.branch_id, lock.owner) for lock in locks.list_locks(xid=tx.xid).items
        ]
        assert held == [(tx.xid, 1, "checkout"), (tx.xid, 2, "checkout")]
    assert statuses(locks, shop) == []
    assert tx.wait_lost() is None
    with pytest.raises(rowlock.ClosedError):
        locks.acquire(tx.xid, 3, shop, {"stock": 7})
    with pytest.raises(RuntimeError, match="outside its `with` block"):
        tx.acquire(shop, {"stock": 7})
    with pytest.raises(RuntimeError, match="only once"), tx:
        pass


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt, SystemExit])
def test_left_by_an_exception_it_marks_undoes_last_first_and_releases(
    locks: Client, shop: str, kind: type[BaseException]
) -> None:
    undone = []

    def undo(name: str) -> None:
        undone.append((name, statuses(locks, shop), threading.current_thread()))

    with pytest.raises(kind), locks.transaction(lease=600) as tx:
        tx.acquire(shop, {"stock": 7})
        tx.on_rollback(undo, "first")
        tx.on_rollback(undo, name="second")
        raise kind
    here = threading.current_thread()
    assert undone == [("second", ["rollbacking"], here), ("first", ["rollbacking"], here)]
    assert statuses(locks, shop) == []


def test_with_no_undo_step_it_just_releases() -> None:
    with (
        Scripted(GRANTED, released(1)) as server,
        Client(server.url) as locks,
        pytest.raises(KeyError),
        locks.transaction(lease=600) as tx,
    ):
        tx.acquire("shop", {"stock": 7})
        raise KeyError
    release = {"xid": tx.xid, "close": True, "resource_ids": ["shop"]}
    assert server.requests[1:] == [("release/transaction", release)]


def test_a_failed_undo_keeps_the_rows_and_says_so(locks: Client, shop: str) -> None:
    with (
        pytest.raises(rowlock.RollbackFailedError, match="stay held") as failed,
        locks.transaction(lease=600) as tx,
    ):
        tx.acquire(shop, {"stock": 7})
        tx.on_rollback(pytest.fail, "a step ran after the one that failed")
        tx.on_rollback(lambda: 1 / 0)
        raise KeyError
    assert failed.value.xid == tx.xid
    assert isinstance(failed.value.__cause__, ZeroDivisionError)
    assert isinstance(failed.value.__cause__.__context__, KeyError)
    [left] = locks.list_transactions(xid=tx.xid).items
    assert (left.status, left.lease) == ("rollbacking", None)


def test_ctrl_c_in_an_undo_keeps_the_rows_and_says_so(locks: Client, shop: str) -> None:
    def interrupted() -> None:
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match="stay held"), locks.transaction() as tx:
        tx.acquire(shop, {"stock": 7})
        tx.on_rollback(interrupted)
        raise KeyError
    assert statuses(locks, shop) == ["rollbacking"]


def test_an_async_undo_is_never_taken_for_done(locks: Client, shop: str) -> None:
    with pytest.raises(rowlock.RollbackFailedError, match="AsyncClient"), locks.transaction() as tx:
        tx.acquire(shop, {"stock": 7})
        tx.on_rollback(lambda: asyncio.sleep(0))
        with pytest.raises(TypeError, match="AsyncClient"):
            tx.on_rollback(asyncio.sleep, 0)
        raise KeyError


def test_pks_are_read_in_the_callers_thread(locks: Client, shop: str) -> None:
    with closing(sqlite3.connect(":memory:")) as database, locks.transaction() as tx:
        tx.acquire(shop, {"stock": (pk for (pk,) in database.execute("VALUES (1), (2)"))})
        assert statuses(locks, shop) == ["locked", "locked"]


@pytest.mark.parametrize("lease", [None, 600])
def test_a_loss_that_only_the_release_finds_fails_the_block(
    locks: Client, shop: str, lease: float | None
) -> None:
    with pytest.raises(rowlock.LocksLostError) as lost, locks.transaction(lease=lease) as tx:
        tx.acquire(shop, {"stock": 7})
        locks.force_release(tx.xid, "a test")
    assert isinstance(lost.value.__cause__, rowlock.ClosedError)
    assert (lost.value.xid, lost.value.__cause__.reason) == (tx.xid, "forced")


@pytest.mark.parametrize(("lease", "is_forced"), [(None, True), (None, False), (3, True)])
def test_the_owner_hears_of_a_loss_and_nothing_is_undone(
    locks: Client, shop: str, lease: float | None, is_forced: bool
) -> None:
    with (
        pytest.raises(rowlock.RollbackFailedError, match="new holders"),
        locks.transaction(lease=lease) as tx,
    ):
        tx.acquire(shop, {"stock": 7})
        tx.on_rollback(pytest.fail, "an undo ran on rows that were lost")
        assert tx.wait_lost(0) is None
        if is_forced:
            locks.force_release(tx.xid, "a test")
        else:
            locks.release_transaction(tx.xid)
        assert tx.wait_lost(PATIENCE)
        tx.raise_if_lost()


@pytest.mark.parametrize("lease", [None, 600])
@pytest.mark.parametrize("close", [False, True])
def test_rows_that_another_has_released_unnoticed_are_not_undone(
    locks: Client, shop: str, lease: float | None, close: bool
) -> None:
    with (
        pytest.raises(rowlock.RollbackFailedError, match="new holders"),
        locks.transaction(lease=lease) as tx,
    ):
        tx.acquire(shop, {"stock": 7})
        tx.on_rollback(pytest.fail, "an undo ran on rows that were lost")
        locks.release_transaction(tx.xid, close=close)
        locks.acquire(shop, 1, shop, {"stock": 7})
        raise KeyError
    assert statuses(locks, shop) == ["locked"]


@pytest.mark.parametrize("lease", [None, 3])
def test_a_row_that_is_granted_after_a_loss_allows_no_undo_and_is_released(
    locks: Client, shop: str, lease: float | None
) -> None:
    with (
        pytest.raises(rowlock.RollbackFailedError, match="new holders"),
        locks.transaction(lease=lease) as tx,
    ):
        tx.acquire(shop, {"stock": 7})
        tx.on_rollback(pytest.fail, "an undo ran on rows that were lost")
        locks.release_transaction(tx.xid)
        assert tx.wait_lost(PATIENCE)
        # It looks for its rows just after it has reported that its lease is gone.
        time.sleep(1.5)
        locks.acquire(tx.xid, 2, shop, {"stock": 8})
        raise KeyError
    assert statuses(locks, shop) == []


@pytest.mark.parametrize("reason", ["expired", "released"])
def test_after_a_doubt_a_release_that_frees_rows_still_asks_about_the_rest(reason: str) -> None:
    def answer(route: str, body: object) -> Reply:
        if route == "renew" and "release/transaction" in server.routes:
            return refusal("closed", reason=reason)
        replies = {"acquire": GRANTED, "release/transaction": released(1)}
        return replies.get(route, refusal("unavailable" if route == "renew" else "not_found"))

    with Scripted() as server, Client(server.url) as locks, ExitStack() as stack:
        server.answer = answer
        if reason == "expired":
            stack.enter_context(pytest.raises(rowlock.LocksLostError, match="are lost"))
        with locks.transaction(lease=1) as tx:
            tx.acquire("shop", {"stock": 7})
            assert tx.wait_lost(PATIENCE)


def test_a_transaction_that_was_never_granted_rows_is_undone(locks: Client) -> None:
    undone: list[str] = []
    with pytest.raises(KeyError), locks.transaction() as tx:
        tx.on_rollback(undone.append, "step")
        raise KeyError
    assert undone == ["step"]


@pytest.mark.parametrize("is_closed", [False, True])
def test_without_a_listing_only_a_known_loss_prevents_the_undo(is_closed: bool) -> None:
    replies = {
        "acquire": GRANTED,
        "renew": refusal("closed", reason="released") if is_closed else refusal("unavailable"),
        "rollbacking": MARKED,
        "locks": refusal("unavailable"),
        "release/transaction": released(1),
    }
    undone: list[str] = []
    with Scripted() as server, Client(server.url, deadline=1) as locks:
        server.answer = lambda route, body: replies.get(route, refusal("not_found"))
        with (
            pytest.raises(rowlock.RollbackFailedError if is_closed else rowlock.LocksLostError),
            locks.transaction(lease=1) as tx,
        ):
            tx.on_rollback(undone.append, "step")
            tx.acquire("shop", {"stock": 7})
            tx.wait_lost(PATIENCE)
            tx.raise_if_lost()
    assert undone == ([] if is_closed else ["step"])


def test_a_lease_is_renewed_also_after_a_wait_that_was_longer(locks: Client, shop: str) -> None:
    locks.acquire(shop, 1, shop, {"stock": 7}, lease=2.5)
    with locks.transaction(lease=2.5) as tx:
        tx.acquire(shop, {"stock": 7}, wait=PATIENCE)
        assert tx.wait_lost(3) is None
        assert statuses(locks, shop) == ["locked"]


def test_an_owner_that_is_cut_off_hears_before_its_lease_goes_to_another(
    own_server: Server, locks: Client, shop: str
) -> None:
    with (
        Client(own_server.url) as cut_off,
        pytest.raises(rowlock.LocksLostError, match="are lost") as lost,
        cut_off.transaction(lease=2) as tx,
    ):
        tx.acquire(shop, {"stock": 7})
        with own_server.paused():
            locks.acquire(shop, 1, shop, {"stock": 7}, wait=PATIENCE)
            with pytest.raises(rowlock.LocksLostError, match="not renewed in time"):
                tx.raise_if_lost()
    assert isinstance(lost.value.__cause__, rowlock.ClosedError)
    assert lost.value.__cause__.reason == "expired"


def test_a_lease_outlives_a_silent_server(own_server: Server, server: Server, shop: str) -> None:
    with Client([own_server.url, server.url]) as locks, locks.transaction(lease=3) as tx:
        tx.acquire(shop, {"stock": 7})
        with own_server.paused():
            assert tx.wait_lost(3) is None


@pytest.mark.parametrize("ending", ["release/transaction", "rollbacking"])
def test_renewals_go_on_until_the_ending_is_confirmed(ending: str) -> None:
    def answer(route: str, body: object) -> Reply:
        if route in ("batch", "locks"):
            return refusal("not_found")
        if route == ending:
            since_the_first_try = server.routes[server.routes.index(ending) :]
            wait = since_the_first_try.count("renew") < 2
            return refusal("unavailable") if wait else released(1)
        return 200, {"fence": "7", "remaining_ms": 2000, "released": 1}

    with Scripted() as server, Client(server.url) as locks, ExitStack() as stack:
        server.answer = answer
        if ending == "rollbacking":
            stack.enter_context(pytest.raises(KeyError))
        with locks.transaction(lease=2) as tx:
            tx.acquire("shop", {"stock": 7})
            tx.on_rollback(time.sleep, 0)
            if ending == "rollbacking":
                raise KeyError
    assert server.routes.count("renew") >= 2


def test_a_release_that_went_through_unseen_is_no_loss() -> None:
    script = GRANTED, HANG_UP, released(0), refusal("closed", reason="released")
    with (
        Scripted(*script) as server,
        Client(server.url) as locks,
        locks.transaction(lease=600) as tx,
    ):
        tx.acquire("shop", {"stock": 7})
    assert server.routes == ["acquire", "release/transaction", "release/transaction", "renew"]


def test_a_refused_release_becomes_a_note_on_the_first_exception() -> None:
    with (
        Scripted(GRANTED, MARKED, refusal("forbidden")) as server,
        Client(server.url) as locks,
        pytest.raises(KeyError, match="while releasing"),
        locks.transaction(lease=600) as tx,
    ):
        tx.acquire("shop", {"stock": 7})
        tx.on_rollback(time.sleep, 0)
        raise KeyError


def test_an_unconfirmed_release_is_repeated_and_closing_waits_for_it(
    own_server: Server, locks: Client, shop: str
) -> None:
    impatient = Client(own_server.url, deadline=2)
    with impatient.transaction() as tx:
        tx.acquire(shop, {"stock": 7})
        own_server.stop()
    assert statuses(locks, shop) == ["locked"]
    with ThreadPoolExecutor() as threads:
        closed = threads.submit(impatient.close, PATIENCE)
        own_server.start()
        closed.result()
    assert statuses(locks, shop) == []


def test_closing_names_what_is_left(nowhere: str) -> None:
    locks = Client(nowhere, deadline=0.1)
    with locks.transaction() as tx:
        pass
    with pytest.raises(rowlock.UnreleasedError, match=tx.xid) as left:
        locks.close()
    assert left.value.xids == (tx.xid,)
    with pytest.raises(rowlock.ClientClosedError), locks.transaction():
        pass


def test_an_unconfirmed_mark_undoes_nothing_and_is_repeated(
    own_server: Server, locks: Client, shop: str
) -> None:
    with Client(own_server.url, deadline=2) as impatient:
        with (
            pytest.raises(rowlock.RollbackFailedError, match="stay held"),
            impatient.transaction(lease=600) as tx,
        ):
            tx.acquire(shop, {"stock": 7})
            tx.on_rollback(pytest.fail, "an undo ran without the mark")
            own_server.stop()
            raise KeyError
        own_server.start()
        wait_until(lambda: statuses(locks, shop) == ["rollbacking"])
