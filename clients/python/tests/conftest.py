import socket
import uuid
from collections.abc import AsyncIterator, Iterator

import pytest
from servers import Server, scratch_schema

import rowlock


@pytest.fixture(scope="session")
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture(scope="session")
def server() -> Iterator[Server]:
    """Shared, so a test neither stops it nor uses any resource but `shop`."""
    with scratch_schema() as schema, Server(schema) as server:
        yield server


@pytest.fixture
def own_server(server: Server) -> Iterator[Server]:
    """A second server of the same table, which a test may stop."""
    with Server(server.schema) as second:
        yield second


@pytest.fixture
def shop() -> str:
    """A resource of the test's own, which also makes its xids unique."""
    return f"shop-{uuid.uuid4()}"


@pytest.fixture
def locks(server: Server) -> Iterator[rowlock.Client]:
    with rowlock.Client(server.url, attempt_timeout=30) as client:
        yield client


@pytest.fixture
async def async_locks(server: Server) -> AsyncIterator[rowlock.AsyncClient]:
    async with rowlock.AsyncClient(server.url, attempt_timeout=30) as client:
        yield client


@pytest.fixture
def nowhere() -> Iterator[str]:
    """The URL of a port of ours at which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"
