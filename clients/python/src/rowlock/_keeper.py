"""Renews a scoped transaction's lease, or watches rows that have none, and notices their loss."""

import asyncio
import math
import time
from collections.abc import Coroutine, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from . import _operations as operations
from ._cluster import Cluster
from ._errors import ClosedError, Error, LocksLostError, NoLeaseError, UnavailableError

# How often rows without a lease are looked up, in case an operator has taken them.
_WATCH_INTERVAL = 1

# The last tenth of a lease is the owner's, to stop in, and covers clocks that run unevenly.
_TRUSTED_PART = 0.9


class Keeper:
    def __init__(
        self, cluster: Cluster, xid: str, lease: float | None, resources: Iterable[str]
    ) -> None:
        """`resources` is read anew for each renewal, since the transaction goes on adding to it."""
        self.was_granted = False
        # From then on, the transaction's own mark or release may be why the lease or rows are gone.
        self.is_ending = False
        # The first report to the owner, which any thread may wait for. It may be only a doubt.
        # None says that the transaction has ended without one.
        self.report: Future[LocksLostError | None] = Future()
        # A server's word that the rows or their lease are gone.
        self.certain_loss: LocksLostError | None = None

        self._cluster = cluster
        self._xid = xid
        self._lease = lease
        self._resources = resources
        self._is_finished = False
        # A row that is granted after that does not bring back the others.
        self._was_seen_without_rows = False
        self._known_until = math.inf
        self._knows_lease = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._alarm: asyncio.TimerHandle | None = None

    def loss(self) -> LocksLostError | None:
        """Any thread may ask."""
        # After a pause of the process or a blocked event loop, the owner runs before the alarm.
        if time.monotonic() >= self._known_until:
            self._report_late_renewal()
        return self.report.result() if self.report.done() else None

    async def granted(self, asked: float) -> None:
        """Starts looking after rows that were asked for at that reading of the clock."""
        if self._is_finished:
            return
        is_first = not self.was_granted
        self.was_granted = True
        if self._lease is None:
            if is_first:
                self._start(self._watch())
            return
        if is_first:
            self._start(self._renew(self._lease, asked))
            if time.monotonic() - asked < self._lease / 3:
                self._trust_lease(self._lease, asked)
            else:
                # After a long wait, the time of asking says little about when the lease began. So
                # the owner hears of its grant only when the first renewal has been answered.
                self._set_alarm(time.monotonic() + self._lease * _TRUSTED_PART)
        await self._knows_lease.wait()

    def marked(self) -> None:
        """The mark has ended the lease, but an operator can still take the rows."""
        self.stop()
        if self.was_granted and not self._is_finished:
            self._start(self._watch())

    def stop(self) -> None:
        self._known_until = math.inf
        self._knows_lease.set()
        if self._task:
            self._task.cancel()
        if self._alarm:
            self._alarm.cancel()

    def finish(self) -> None:
        """A grant or a mark that is answered after this starts nothing."""
        self._is_finished = True
        self.stop()
        with suppress(InvalidStateError):
            self.report.set_result(None)

    async def ask_why_empty(self) -> ClosedError | None:
        """Asks what closed an xid that has no rows. It has no lease either, so nothing changes."""
        try:
            await self._cluster.call(operations.renew(self._xid, _WATCH_INTERVAL, self._resources))
        except ClosedError as closed:
            return closed
        except NoLeaseError:
            pass
        return None

    async def ask_if_gone(self) -> ClosedError | None:
        """Returns why the rows that were granted are gone, if they are known to be."""
        if self.was_granted:
            await self._note_if_without_rows()
        if self.certain_loss and isinstance(self.certain_loss.__cause__, ClosedError):
            return self.certain_loss.__cause__
        return _released_by_another() if self._was_seen_without_rows else None

    def refused(self, why: ClosedError | NoLeaseError) -> None:
        was_taken = isinstance(why, ClosedError) and why.reason not in ("released", "rollbacking")
        if was_taken or not self.is_ending:
            self.certain_loss = self._tell(f"the locks of {self._xid} are lost: {why}", why)

    def doubt(self, why: Error) -> LocksLostError:
        return self._tell(f"the locks of {self._xid} may be lost: {why}", why)

    def _tell(self, message: str, why: Error) -> LocksLostError:
        loss = LocksLostError(message)
        loss.xid = self._xid
        loss.__cause__ = why
        with suppress(InvalidStateError):
            self.report.set_result(loss)
        return loss

    def _start(self, looking_after: Coroutine[None, None, None]) -> None:
        self._task = asyncio.create_task(looking_after)

    async def _renew(self, lease: float, asked: float) -> None:
        # A silent server must be given up while there is still time to renew at another.
        attempt_timeout = min(self._cluster.settings.attempt_timeout, lease / 6)
        # A third of the lease passes between renewals, which leaves time for several to fail.
        due = asked + lease / 3
        while True:
            await asyncio.sleep(due - time.monotonic())
            asked = time.monotonic()
            renewal = operations.renew(self._xid, lease, self._resources)
            try:
                await self._cluster.call(renewal, attempt_timeout)
            except (ClosedError, NoLeaseError) as refusal:
                self.refused(refusal)
                self._knows_lease.set()
                if isinstance(refusal, NoLeaseError):
                    # Someone else's mark ends a lease as their release does, but leaves the rows.
                    await self._note_if_without_rows()
                return
            except Error:
                # The alarm tells the owner. The rows may yet be saved, for the sake of its undo.
                due = time.monotonic() + lease / 20
            else:
                self._trust_lease(lease, asked)
                due = asked + lease / 3

    def _trust_lease(self, lease: float, renewed: float) -> None:
        self._set_alarm(renewed + lease * _TRUSTED_PART)
        self._knows_lease.set()

    def _set_alarm(self, known_until: float) -> None:
        self._known_until = known_until
        if self._alarm:
            self._alarm.cancel()
        delay = known_until - time.monotonic()
        self._alarm = asyncio.get_running_loop().call_later(delay, self._ring)

    def _ring(self) -> None:
        self._report_late_renewal()
        self._knows_lease.set()

    def _report_late_renewal(self) -> None:
        self.doubt(UnavailableError("the lease was not renewed in time"))

    async def _holds_rows(self) -> bool:
        page = await self._cluster.call(operations.list_locks({"xid": self._xid, "limit": 1}))
        return bool(page.items)

    async def _note_if_without_rows(self) -> None:
        # A listing needs every partition, and an unrelated one must not prevent the undo.
        with suppress(Error):
            if not await self._holds_rows():
                self._was_seen_without_rows = True

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_INTERVAL)
            try:
                if not await self._holds_rows():
                    self.refused(await self.ask_why_empty() or _released_by_another())
                    return
            except Error as failure:
                self.doubt(failure)


def _released_by_another() -> ClosedError:
    closed = ClosedError("its rows were released")
    closed.reason = "released"
    return closed
