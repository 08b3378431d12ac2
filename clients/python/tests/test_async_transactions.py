"""How an asyncio scoped transaction ends, above all when its task is cancelled."""

import asyncio
import time

import anyio
import pytest
from servers import PATIENCE, Server

import rowlock
from rowlock import AsyncClient, Client

# A test of how a `with` block ends has that block inside `pytest.raises`.
# ruff: noqa: PT012

pytestmark = pytest.mark.anyio


async def statuses(locks: AsyncClient, shop: str) -> list[str]:
    return [lock.status for lock in (await locks.list_locks(resource_id=shop)).items]


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt, SystemExit])
async def test_left_by_an_exception_it_runs_plain_and_async_steps_last_first(
    async_locks: AsyncClient, shop: str, kind: type[BaseException]
) -> None:
    undone: list[object] = []

    async def undo() -> None:
        undone.append(await statuses(async_locks, shop))

    with pytest.raises(kind):
        async with async_locks.transaction() as tx:
            await tx.acquire(shop, {"stock": 7})
            tx.on_rollback(undone.append, "plain")
            tx.on_rollback(undo)
            raise kind
    assert undone == [["rollbacking"], "plain"]
    assert await statuses(async_locks, shop) == []


async def test_a_task_that_is_cancelled_twice_finishes_its_undo(
    async_locks: AsyncClient, shop: str
) -> None:
    is_working, is_undoing, may_finish = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def work() -> None:
        async with async_locks.transaction() as tx:
            await tx.acquire(shop, {"stock": 7})
            tx.on_rollback(may_finish.wait)
            tx.on_rollback(is_undoing.set)
            is_working.set()
            await asyncio.Future()

    task = asyncio.create_task(work())
    await is_working.wait()
    task.cancel()
    await is_undoing.wait()
    task.cancel()
    assert await statuses(async_locks, shop) == ["rollbacking"]
    assert not task.done()
    may_finish.set()
    await asyncio.wait([task])
    assert task.cancelled()
    assert await statuses(async_locks, shop) == []


@pytest.mark.parametrize("has_undo", [False, True])
async def test_a_cancel_scope_that_cancels_every_await_leaves_no_lock(
    server: Server, locks: Client, shop: str, has_undo: bool
) -> None:
    undone: list[bool] = []
    async with AsyncClient(server.url) as async_locks:
        with anyio.CancelScope() as scope:
            async with async_locks.transaction() as tx:
                await tx.acquire(shop, {"stock": 7})
                if has_undo:
                    tx.on_rollback(undone.append, True)
                scope.cancel()
                await asyncio.Future()
    assert bool(undone) == has_undo
    assert locks.check(shop, {"stock": 7})


async def test_a_timeout_at_any_moment_leaves_no_lock(
    server: Server, locks: Client, shop: str
) -> None:
    async def work(async_locks: AsyncClient, number: int) -> None:
        async with asyncio.timeout(number / 2000), async_locks.transaction(lease=600) as tx:
            await tx.acquire(shop, {"orders": number})
            if number % 2:
                tx.on_rollback(asyncio.sleep, 0)
            await tx.acquire(shop, {"stock": number % 4}, wait=PATIENCE)

    async with AsyncClient(server.url) as async_locks:
        callers = (work(async_locks, number) for number in range(200))
        outcomes = await asyncio.gather(*callers, return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} - {type(None)} == {TimeoutError}
    assert locks.list_locks(resource_id=shop).items == ()


async def test_a_failed_undo_keeps_the_rows_and_says_so(
    async_locks: AsyncClient, shop: str
) -> None:
    async def undo() -> None:
        raise OSError("the database is away")

    with pytest.raises(rowlock.RollbackFailedError, match=r"stay held.*the database is away"):
        async with async_locks.transaction() as tx:
            await tx.acquire(shop, {"stock": 7})
            tx.on_rollback(undo)
            raise KeyError
    assert await statuses(async_locks, shop) == ["rollbacking"]


async def test_the_owner_can_await_a_loss(async_locks: AsyncClient, shop: str) -> None:
    with pytest.raises(rowlock.LocksLostError, match="are lost"):
        async with async_locks.transaction(lease=3) as tx:
            await tx.acquire(shop, {"stock": 7})
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(tx.wait_lost(), 0.01)
            await async_locks.force_release(tx.xid, "a test")
            assert await tx.wait_lost()


async def test_a_lease_that_lapses_while_the_loop_is_blocked_is_seen_at_once(
    async_locks: AsyncClient, locks: Client, shop: str
) -> None:
    with pytest.raises(rowlock.RollbackFailedError, match="new holders"):
        async with async_locks.transaction(lease=2) as tx:
            await tx.acquire(shop, {"stock": 7})
            tx.on_rollback(pytest.fail, "an undo ran on rows that were lost")
            while not locks.check(shop, {"stock": 7}):
                time.sleep(0.05)
            tx.raise_if_lost()
