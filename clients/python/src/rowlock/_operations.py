"""Each request as a value: its route, its fields, and how to read its answer."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypedDict, TypeVar

from . import _wire as wire
from ._answers import AuditEntry, Grant, Lock, Lockable, Page, TransactionSummary, Wait
from ._durations import Duration, milliseconds, positive_seconds, seconds
from ._rows import Pk, Rows, pk_text, row_fields

T = TypeVar("T")


@dataclass(frozen=True)
class Operation(Generic[T]):
    path: str
    fields: Mapping[str, object]
    read: Callable[[wire.Json], T]
    method: str = "POST"
    name_in_batch: str | None = None
    wait: float = 0
    changes_locks: bool = True

    def body(self, wait: float) -> bytes:
        """The body of an attempt that has this much of the wait left."""
        fields = self._given_fields()
        if wait > 0:
            fields["wait_ms"] = milliseconds(wait)
        return json.dumps(fields, separators=(",", ":")).encode()

    def query(self) -> dict[str, str]:
        return {name: str(value) for name, value in self._given_fields().items()}

    def _given_fields(self) -> dict[str, object]:
        return {name: value for name, value in self.fields.items() if value is not None}


class Listing(TypedDict, total=False):
    """The filters of a listing, of which all must match, and its paging."""

    xid: str | None
    transaction_id: int | None
    branch_id: int | None
    resource_id: str | None
    table: str | None
    pk: Pk | None
    owner: str | None
    status: str | None
    older_than: Duration | None
    limit: int | None
    after: str | None


def acquire(
    xid: str,
    branch_id: int,
    resource_id: str,
    rows: Rows,
    *,
    wait: Duration,
    lease: Duration | None,
    **options: object,
) -> Operation[Grant]:
    fields = {"xid": xid, "branch_id": branch_id, "resource_id": resource_id}
    fields |= row_fields(rows) | options
    if lease is not None:
        fields["lease_ms"] = milliseconds(positive_seconds("lease", lease))
    return Operation(
        "acquire", fields, wire.grant, name_in_batch="acquire", wait=seconds("wait", wait)
    )


def check(resource_id: str, rows: Rows, xid: str | None, wait: Duration) -> Operation[Lockable]:
    return Operation(
        "check",
        {"resource_id": resource_id, "xid": xid} | row_fields(rows),
        wire.lockable,
        name_in_batch="check",
        wait=seconds("wait", wait),
        changes_locks=False,
    )


def release_branch(xid: str, branch_id: int) -> Operation[int]:
    fields = {"xid": xid, "branch_id": branch_id}
    return Operation("release/branch", fields, wire.released, name_in_batch="release_branch")


def release_transaction(xid: str, *, close: bool) -> Operation[int]:
    fields = {"xid": xid, "close": close}
    return Operation(
        "release/transaction", fields, wire.released, name_in_batch="release_transaction"
    )


def release_rows(xid: str, resource_id: str, rows: Rows) -> Operation[int]:
    fields = {"xid": xid, "resource_id": resource_id} | row_fields(rows)
    return Operation("release/rows", fields, wire.released, name_in_batch="release_rows")


def mark_rollbacking(xid: str) -> Operation[None]:
    return Operation("rollbacking", {"xid": xid}, wire.done, name_in_batch="rollbacking")


def renew(xid: str, lease: Duration) -> Operation[float]:
    fields = {"xid": xid, "lease_ms": milliseconds(positive_seconds("lease", lease))}
    return Operation("renew", fields, wire.remaining, name_in_batch="renew")


def force_release(xid: str, reason: str) -> Operation[int]:
    return Operation("admin/force-release", {"xid": xid, "reason": reason}, wire.released)


def list_locks(listing: Listing) -> Operation[Page[Lock]]:
    return _get("locks", _listing_fields(listing), wire.page("locks", wire.lock))


def list_transactions(listing: Listing) -> Operation[Page[TransactionSummary]]:
    read = wire.page("transactions", wire.transaction)
    return _get("transactions", _listing_fields(listing), read)


def list_waits() -> Operation[tuple[Wait, ...]]:
    return _get("waits", {}, wire.waits)


def list_audit(
    xid: str | None, limit: int | None, after: str | None
) -> Operation[Page[AuditEntry]]:
    fields = {"xid": xid, "limit": limit, "after": after}
    return _get("admin/audit", fields, wire.page("entries", wire.audit_entry))


def _get(path: str, fields: Mapping[str, object], read: Callable[[wire.Json], T]) -> Operation[T]:
    return Operation(path, fields, read, method="GET", changes_locks=False)


def _listing_fields(listing: Listing) -> dict[str, object]:
    fields = {name: value for name, value in listing.items() if name != "older_than"}
    if (age := listing.get("older_than")) is not None:
        fields["older_than_ms"] = milliseconds(seconds("older_than", age))
    if (pk := listing.get("pk")) is not None:
        fields["pk"] = pk_text(pk)
    return fields
