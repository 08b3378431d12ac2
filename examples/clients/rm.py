#!/usr/bin/env python3
"""A resource manager's side of rowlock, with nothing but the standard library.

    python3 rm.py http://127.0.0.1:7491 10.0.0.1:8091:2018302 'orders:1,2;stock:7'

It takes the server's token, if one is needed, from ROWLOCK_TOKEN.
"""

import http.client
import json
import os
import sys
import time
import urllib.error
import urllib.request
from typing import Any

# Any request may be repeated, also one whose outcome is unknown.
REPEATED = {"overloaded", "unavailable", "too_slow", "outcome_unknown"}
ATTEMPTS = 4
WAIT_MS = 1000
# The wait, the server's request timeout and a margin: the server answers before this is over.
TIMEOUT_SECONDS = WAIT_MS / 1000 + 10 + 5


class RefusedError(Exception):
    """The server's `error` and `message`."""

    def __init__(self, error: str, message: str, retry_after: float = 0.1) -> None:
        super().__init__(f"{error}: {message}")
        self.error = error
        self.retry_after = retry_after


class Rowlock:
    def __init__(self, url: str, token: str | None = None) -> None:
        self.url = url.rstrip("/")
        self.headers = {"Content-Type": "application/json"}
        if token:
            self.headers["Authorization"] = f"Bearer {token.strip()}"

    def acquire(self, xid: str, branch_id: int, resource_id: str, lock_key: str) -> int | None:
        """Call it inside the local transaction, before its commit. Returns the fence."""
        answer = self._post(
            "acquire",
            xid=xid,
            branch_id=branch_id,
            resource_id=resource_id,
            lock_key=lock_key,
            auto_commit=False,
            wait_ms=WAIT_MS,
        )
        return None if answer["fence"] is None else int(answer["fence"])

    def mark_rollbacking(self, xid: str) -> None:
        self._post("rollbacking", xid=xid)

    def release(self, xid: str) -> None:
        """Closes the xid too, so that an acquire still on its way cannot leave a lock behind."""
        self._post("release/transaction", xid=xid, close=True)

    def _post(self, route: str, **fields: object) -> dict[str, Any]:
        for attempt in range(1, ATTEMPTS):
            try:
                return self._post_once(route, fields)
            except RefusedError as refused:
                if refused.error not in REPEATED:
                    raise
                time.sleep(refused.retry_after * attempt)
        return self._post_once(route, fields)

    def _post_once(self, route: str, fields: dict[str, object]) -> dict[str, Any]:
        body = json.dumps(fields).encode()
        request = urllib.request.Request(f"{self.url}/v1/{route}", body, self.headers)
        try:
            try:
                with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as reply:
                    return dict(json.load(reply))
            except urllib.error.HTTPError as reply:
                refusal = json.load(reply)
                pause = float(reply.headers.get("Retry-After", 0.1))
                raise RefusedError(refusal["error"], refusal["message"], pause) from None
        except (OSError, ValueError, KeyError, http.client.HTTPException) as fault:
            # No answer, or a proxy's: the request may have been carried out.
            raise RefusedError("outcome_unknown", str(fault)) from fault


def run_transaction(locks: Rowlock, xid: str, lock_key: str) -> bool:
    """One global transaction. Each `print` stands for work in the service's own database."""
    print("change the rows")
    try:
        fence = locks.acquire(xid, 1, "shop", lock_key)
    except RefusedError as refused:
        # This comes first whatever the refusal: a holder's undo may be waiting for these rows.
        print("roll back locally")
        print(refused, file=sys.stderr)
        # After these two, someone else is ending the transaction, and may be undoing it now.
        if refused.error not in {"closed", "cancelled"}:
            roll_back(locks, xid)
        return False
    print(f"commit locally, with fence {fence}")
    locks.release(xid)
    return True


def roll_back(locks: Rowlock, xid: str) -> None:
    # If this raises `closed`, the locks are lost already and an undo could overwrite newer data.
    locks.mark_rollbacking(xid)
    print("undo the earlier branches")
    locks.release(xid)


def main() -> int | str:
    match sys.argv[1:]:
        case [url, xid, lock_key]:
            locks = Rowlock(url, os.environ.get("ROWLOCK_TOKEN"))
        case _:
            return "usage: rm.py URL XID LOCK_KEY"
    try:
        return 0 if run_transaction(locks, xid, lock_key) else 1
    except RefusedError as refused:
        return f"{xid} was not ended, and may still hold locks: {refused}"


if __name__ == "__main__":
    sys.exit(main())
