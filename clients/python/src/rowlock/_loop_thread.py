"""An event loop in a thread of its own, on which the blocking client runs the asyncio core."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from ._errors import ClientClosedError

T = TypeVar("T")


class LoopThread:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._lock = threading.Lock()
        self._is_stopped = False
        # A daemon, or Python would wait for it before it runs the exit handler that stops it.
        self._thread = threading.Thread(target=self._serve, name="rowlock", daemon=True)
        self._thread.start()

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        with self._lock:
            if not self._is_stopped and self._thread.is_alive():
                return asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        coroutine.close()
        raise ClientClosedError("the client is closed, or this transaction began before a fork")

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """An exception in the waiting thread, such as Ctrl-C's, cancels the coroutine."""
        future = self.submit(coroutine)
        try:
            return future.result()
        finally:
            future.cancel()

    def stop(self) -> None:
        """Returns when all that was submitted has finished."""
        with self._lock:
            if not self._is_stopped:
                self._loop.call_soon_threadsafe(self._loop.stop)
            self._is_stopped = True
        self._thread.join()

    def _serve(self) -> None:
        self._loop.run_forever()
        while tasks := asyncio.all_tasks(self._loop):
            self._loop.run_until_complete(asyncio.wait(tasks))
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.close()
