"""The servers of one lock table, and the rule for repeating a request among them."""

import asyncio
import logging
import random
import time
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from ._errors import OUTAGES, ClientClosedError, Error, OutcomeUnknownError, UnavailableError
from ._http import Http, is_tls_failure
from ._operations import Operation
from ._server import Server
from ._settings import Settings

T = TypeVar("T")

log = logging.getLogger("rowlock")

_FIRST_PAUSE = 0.01

# Short, so that a server that has restarted is soon in use again.
_LONGEST_PAUSE = 0.5

# An attempt with less time than this would only turn a known outcome into an unknown one.
_SHORTEST_ATTEMPT = 0.05

_SECONDS_BETWEEN_WARNINGS = 1


class Cluster:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._loop: asyncio.AbstractEventLoop | None = None
        self._current = 0
        self._is_closed = False
        self._next_warning = time.monotonic()

    # These two are made at the first call, since a client may be made before its event loop.
    @cached_property
    def _http(self) -> Http:
        return Http(self.settings)

    @cached_property
    def _servers(self) -> list[Server]:
        return [Server(url, self._http) for url in self.settings.urls]

    async def call(self, operation: Operation[T], attempt_timeout: float | None = None) -> T:
        """Repeats the operation until it has a definite answer or its deadline has come."""
        self._require_usable()
        operation = self._in_current_trace(operation)
        attempt_timeout = attempt_timeout or self.settings.attempt_timeout
        wait_ends = time.monotonic() + operation.wait
        deadline = wait_ends + self.settings.deadline
        wait = operation.wait
        failures = silences = 0
        doubt: Error | None = None
        untrusted: set[Server] = set()
        while True:
            server = self._servers[self._current]
            # Each silence earns the next attempt more time, or a slow request would never finish.
            patience = min(wait + attempt_timeout * (silences + 1), deadline - time.monotonic())
            failure: Error
            try:
                async with asyncio.timeout(patience):
                    return await server.attempt(operation, wait, patience)
            except TimeoutError:
                silences += 1
                failure = OutcomeUnknownError(f"{server.url} was silent for {patience:.1f} s")
            except OUTAGES as outage:
                failure = outage

            failures += 1
            if isinstance(failure, OutcomeUnknownError):
                doubt = doubt or failure
            if is_tls_failure(failure):
                untrusted.add(server)
            self._leave(server, failure)

            pause = self._pause(failures)
            is_hopeless = self._is_closed or len(untrusted) == len(self._servers)
            if is_hopeless or not await _pause_before(deadline, pause):
                raise _verdict(operation, failure, doubt) from failure.__cause__
            wait = max(wait_ends - time.monotonic(), 0)

    async def close(self) -> None:
        """The calls that are under way fail."""
        self._is_closed = True
        if self._loop:
            await self._http.close()

    def _in_current_trace(self, operation: Operation[T]) -> Operation[T]:
        """A task has the context variables of its caller, also of one in another thread."""
        if not self.settings.inject_trace:
            return operation
        headers: dict[str, str] = {}
        self.settings.inject_trace(headers)
        return replace(operation, traceparent=headers.get("traceparent"))

    def _require_usable(self) -> None:
        if self._is_closed:
            raise ClientClosedError("the client is closed")
        self._loop = self._loop or asyncio.get_running_loop()
        if self._loop is not asyncio.get_running_loop():
            raise RuntimeError("an AsyncClient belongs to the event loop that first used it")

    def _leave(self, failed: Server, why: Error) -> None:
        """Moves on to the next server, unless another call has already left the failed one."""
        if self._is_closed or self._servers[self._current] is not failed:
            return
        self._current = (self._current + 1) % len(self._servers)
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            log.warning("trying again at %s: %s", self._servers[self._current].url, why)

    def _pause(self, failures: int) -> float:
        """The pause doubles with each round of the servers, and half of it is left to chance."""
        rounds = min(failures // len(self._servers), 10)
        longest = min(_FIRST_PAUSE * 2**rounds, _LONGEST_PAUSE)
        return random.uniform(longest / 2, longest)


async def _pause_before(deadline: float, pause: float) -> bool:
    """Returns whether there is still time for an attempt."""
    if time.monotonic() + pause + _SHORTEST_ATTEMPT > deadline:
        return False
    await asyncio.sleep(pause)
    return time.monotonic() < deadline


def _verdict(operation: Operation[T], last: Error, doubt: Error | None) -> Error:
    if doubt and operation.changes_locks:
        return OutcomeUnknownError(
            f"the request may have taken effect, so repeat it or release with close: {doubt}"
        )
    if isinstance(last, UnavailableError | OutcomeUnknownError):
        return UnavailableError(f"no server carried out the request, and nothing changed: {last}")
    return last
