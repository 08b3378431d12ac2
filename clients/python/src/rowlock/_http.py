"""HTTP exchanges, with each failure told as a request that never left or one that may have."""

import io
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import aiohttp

from ._errors import Error, OutcomeUnknownError, UnavailableError
from ._settings import Settings

# A server drops a connection that has been idle for 30 s.
_IDLE_SECONDS = 20


class Http:
    """A pool of connections. It belongs to the event loop in which it was made."""

    def __init__(self, settings: Settings) -> None:
        headers = {"Content-Type": "application/json"}
        if settings.token:
            headers["Authorization"] = f"Bearer {settings.token}"
        # Under a limit, waiters could take every connection and keep out the release that they
        # wait for.
        connector = aiohttp.TCPConnector(
            limit=0, keepalive_timeout=_IDLE_SECONDS, ssl=settings.tls or True
        )
        self._session = aiohttp.ClientSession(
            connector=connector,
            headers=headers,
            timeout=aiohttp.ClientTimeout(total=None, connect=settings.attempt_timeout),
        )

    @asynccontextmanager
    async def exchange(
        self,
        method: str,
        url: str,
        *,
        body: bytes | None = None,
        query: Mapping[str, str] | None = None,
        traceparent: str | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Cancelling closes the connection, which withdraws a request that waits."""
        if self._session.closed:
            raise UnavailableError("the client was closed")
        # aiohttp sends a stream in pieces, where large bytes would hold up the event loop.
        data = None if body is None else io.BytesIO(body)
        headers = {"traceparent": traceparent} if traceparent else None
        try:
            async with self._session.request(
                method, url, params=query, data=data, headers=headers, allow_redirects=False
            ) as response:
                yield response
        except aiohttp.ClientConnectorError as failure:
            raise UnavailableError(f"{url} could not be reached: {failure}") from failure
        except aiohttp.ConnectionTimeoutError:
            # Not chained: its message has the query.
            raise UnavailableError(f"{url} could not be reached in time") from None
        except (aiohttp.ClientError, OSError) as failure:
            # Not chained: some of aiohttp's errors carry the request's headers, token and all.
            problem = f"{type(failure).__name__}: {_without_query(str(failure))}"
            raise OutcomeUnknownError(f"{url} failed with {problem}") from None

    async def close(self) -> None:
        await self._session.close()


def _without_query(message: str) -> str:
    """aiohttp may quote the URL, and a listing's query can hold a resource with its password."""
    return re.sub(r"\?\S*", "", message)


def is_tls_failure(failure: Error) -> bool:
    return isinstance(failure.__cause__, aiohttp.ClientSSLError)


async def lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """Yields each line as it arrives. aiohttp's own reader refuses long ones."""
    unfinished = b""
    async for chunk in response.content.iter_any():
        *whole, unfinished = (unfinished + chunk).split(b"\n")
        for line in whole:
            yield line
