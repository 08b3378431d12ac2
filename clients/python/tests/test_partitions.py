"""A request by xid goes only to the partitions of the resources that it names."""

import asyncio
import uuid
from collections.abc import Iterator

import psycopg
import pytest
from psycopg import sql
from scripted import GRANTED, SILENCE, Json, Reply, Scripted, released
from servers import PATIENCE, Server, database_url, partition_schema, scratch_schema, wait_until

import rowlock
from rowlock import AsyncClient, Client

RESOURCES = ["billing", "mail", "users", "shop"]
"""One in each partition, in order."""


@pytest.fixture(scope="module")
def server() -> Iterator[Server]:
    partitions = len(RESOURCES)
    with (
        scratch_schema(partitions) as schema,
        Server(schema, "--partitions", str(partitions)) as server,
    ):
        yield server


@pytest.fixture
def xid() -> str:
    return str(uuid.uuid4())


@pytest.fixture
def row() -> rowlock.Rows:
    return {"orders": uuid.uuid4()}


def closed_in(server: Server, xid: str) -> list[str]:
    """The resources in whose partitions the xid is closed."""
    query = sql.SQL("SELECT 1 FROM {}.lock_table_closures WHERE xid = %s")
    closed = []
    with psycopg.connect(database_url()) as database:
        for partition, resource in enumerate(RESOURCES):
            schema = sql.Identifier(partition_schema(server.schema, partition))
            if database.execute(query.format(schema), [xid]).fetchone():
                closed.append(resource)
    return closed


def test_each_request_by_xid_keeps_to_its_resources(
    server: Server, locks: Client, xid: str, row: rowlock.Rows
) -> None:
    for resource in RESOURCES:
        locks.acquire(xid, 1, resource, row, lease=600 if resource == "mail" else None)

    assert locks.renew(xid, 900, resource_ids=["mail"]) == pytest.approx(900, abs=PATIENCE)
    with pytest.raises(rowlock.NoLeaseError):
        locks.renew(xid, 900, resource_ids=["users"])
    assert locks.release_branch(xid, 1, resource_ids="billing") == 1
    locks.mark_rollbacking(xid, resource_ids={"mail"})
    assert closed_in(server, xid) == ["mail"]
    assert locks.release_transaction(xid, resource_ids=iter(["mail", "shop"])) == 2
    assert locks.release_transaction(xid, resource_ids=[]) == 1


@pytest.mark.anyio
async def test_so_does_each_request_of_the_asyncio_client(
    server: Server, async_locks: AsyncClient, xid: str, row: rowlock.Rows
) -> None:
    locks = async_locks
    for resource in RESOURCES:
        await locks.acquire(xid, 1, resource, row, lease=600 if resource == "mail" else None)

    with pytest.raises(rowlock.NoLeaseError):
        await locks.renew(xid, 900, resource_ids=["users"])
    await locks.mark_rollbacking(xid, resource_ids=["mail"])
    assert closed_in(server, xid) == ["mail"]
    in_one_batch = asyncio.gather(
        locks.release_branch(xid, 1, resource_ids=["billing"]),
        locks.release_transaction(xid, resource_ids=["mail", "shop"]),
    )
    assert list(await in_one_batch) == [1, 2]
    assert await locks.release_transaction(xid) == 1


def test_a_scoped_transaction_touches_only_the_partitions_that_it_has_asked(
    server: Server, locks: Client, xid: str, row: rowlock.Rows
) -> None:
    locks.acquire(xid, 1, "users", row)
    undone: list[str] = []
    tx = locks.transaction(lease=600)

    def run_into_a_conflict() -> None:
        with tx:
            tx.acquire("billing", row)
            tx.on_rollback(undone.append, "billing")
            tx.acquire("users", row)

    with pytest.raises(rowlock.ConflictError):
        run_into_a_conflict()
    assert undone == ["billing"]
    assert locks.list_locks(xid=tx.xid).items == ()
    assert closed_in(server, tx.xid) == ["billing", "users"]


@pytest.mark.anyio
async def test_so_does_a_scoped_transaction_of_the_asyncio_client(
    server: Server, async_locks: AsyncClient, row: rowlock.Rows
) -> None:
    async with async_locks.transaction() as tx:
        await asyncio.gather(tx.acquire("mail", row), tx.acquire("shop", row))
    assert (await async_locks.list_locks(xid=tx.xid)).items == ()
    assert closed_in(server, tx.xid) == ["mail", "shop"]


@pytest.mark.parametrize(
    "bad", ["", "a^^^b", "a\0b", "\udc80", "x" * 5000, None, 7, b"shop", ["shop"]], ids=range(9)
)
def test_a_resource_that_is_refused_does_not_keep_the_others_held(
    locks: Client, row: rowlock.Rows, bad: str
) -> None:
    with locks.transaction() as tx:
        tx.acquire("shop", row)
        with pytest.raises((rowlock.InvalidError, rowlock.TooLargeError)):
            tx.acquire(bad, row)
    assert locks.check("shop", row)


@pytest.mark.parametrize("resource_ids", [7, b"shop", [None], [["shop"]]])
def test_resource_ids_must_be_text(nowhere: str, resource_ids: list[str]) -> None:
    with Client(nowhere) as locks, pytest.raises(rowlock.InvalidError, match="resource_ids"):
        locks.release_transaction("ann", resource_ids=resource_ids)


@pytest.mark.anyio
async def test_renewals_and_the_end_name_a_resource_whose_acquire_was_never_answered() -> None:
    def answer(route: str, body: Json) -> Reply:
        if route == "acquire":
            return GRANTED if body["resource_id"] == "shop" else SILENCE
        return (200, {"remaining_ms": 1}) if route == "renew" else released(1)

    def named(route: str) -> list[list[str]]:
        return [sorted(body["resource_ids"]) for sent, body in script.requests if sent == route]

    with Scripted() as script:
        script.answer = answer
        async with AsyncClient(script.url) as locks, locks.transaction(lease=6) as tx:
            await tx.acquire("shop", {"stock": 7})
            unanswered = asyncio.create_task(tx.acquire("mail", {"stock": 7}, wait=PATIENCE))
            await asyncio.to_thread(wait_until, lambda: ["mail", "shop"] in named("renew"))
            unanswered.cancel()
        assert named("release/transaction") == [["mail", "shop"]]
