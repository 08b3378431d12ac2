"""A server of the first release refuses the newer fields, and leaves them out of its answers."""

import pytest
from scripted import GRANTED, HANG_UP, Json, Reply, Scripted, refusal, released

import rowlock
from rowlock import Client

UNKNOWN_FIELD = refusal("invalid", field="resource_ids")


def test_a_transaction_ends_although_its_resources_are_refused() -> None:
    def answer(route: str, body: Json) -> Reply:
        if "resource_ids" in body:
            return UNKNOWN_FIELD
        return GRANTED if route == "acquire" else released(1)

    with Scripted() as server, Client(server.url) as locks:
        server.answer = answer
        with locks.transaction(lease=600) as tx:
            tx.acquire("shop", {"stock": 7})
    assert server.routes == ["acquire", "release/transaction", "release/transaction"]
    assert server.requests[-1][1] == {"xid": tx.xid, "close": True}


def test_a_request_is_asked_again_only_once() -> None:
    with Scripted(UNKNOWN_FIELD) as server, Client(server.url) as locks:
        with pytest.raises(rowlock.InvalidError):
            locks.renew("ann", 10, resource_ids=["shop"])
        assert ["resource_ids" in body for _, body in server.requests] == [True, False]


def test_asking_again_does_not_forget_an_unknown_outcome() -> None:
    with (
        Scripted(HANG_UP, UNKNOWN_FIELD, refusal("unavailable")) as server,
        Client(server.url, deadline=0.5) as locks,
        pytest.raises(rowlock.OutcomeUnknownError),
    ):
        locks.mark_rollbacking("ann", resource_ids=["shop"])


def test_wait_through_rollback_is_sent_only_when_it_is_set() -> None:
    lockable: Reply = (200, {"lockable": True, "holders": []})
    with Scripted(GRANTED, lockable) as server, Client(server.url) as locks:
        locks.acquire("ann", 1, "shop", {"stock": 7}, wait_through_rollback=False)
        locks.check("shop", {"stock": 7}, wait_through_rollback=False)
    assert ["wait_through_rollback" in body for _, body in server.requests] == [False, False]


def test_listings_are_read_without_the_newer_fields() -> None:
    wait: Json = {"xid": "bob", "branch_id": "1", "owner": None, "resource_id": "shop"}
    wait |= {"blocked_by": [], "waited_ms": 1, "remaining_ms": 2}
    holder: Json = {"xid": "ann", "transaction_id": None, "rows": 1, "status": "rollbacking"}
    holder |= {"owner": "me", "since": "2026-03-02T09:30:41.007Z", "age_ms": 1, "lease_ms": None}
    with (
        Scripted((200, {"waits": [wait]}), (200, {"transactions": [holder], "next": None})) as old,
        Client(old.url) as locks,
    ):
        assert locks.list_waits()[0].coordinator is None
        [summary] = locks.list_transactions().items
    assert (summary.owner, summary.owners, summary.rollbacking_for) == ("me", (), None)
