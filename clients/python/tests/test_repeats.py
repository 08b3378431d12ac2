"""What is repeated, where, and what the caller hears when time is up."""

import socket
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from scripted import GRANTED, HANG_UP, SILENCE, Reply, Scripted, refusal
from servers import wait_until

import rowlock
from rowlock import Client
from rowlock._http import Http
from rowlock._settings import parse_settings

UNKNOWN_OUTCOMES: list[Reply] = [
    HANG_UP,
    refusal("outcome_unknown"),
    (502, "<h1>Bad Gateway</h1>"),
    (502, {"error": "Bad Gateway", "message": "the upstream closed"}),
    (200, "<h1>Sign in</h1>"),
    (200, "null"),
    (200, {}),
    (307, ""),
]
NOTHING_CHANGED = [refusal("unavailable"), refusal("overloaded"), refusal("too_slow")]
RESOURCE_WITH_PASSWORD = "jdbc:mysql://db/shop?user=ann o'hara&password=hunter2"


def acquire(locks: Client, wait: float = 0) -> rowlock.Grant:
    return locks.acquire("ann", 1, "shop", {"stock": 7}, wait=wait)


@pytest.mark.parametrize("fault", [*UNKNOWN_OUTCOMES, *NOTHING_CHANGED, SILENCE])
def test_a_fault_moves_the_client_to_the_next_server_for_good(fault: Reply) -> None:
    attempt_timeout = 1 if fault == SILENCE else 30
    with (
        Scripted(fault) as first,
        Scripted(GRANTED) as second,
        Client([first.url, second.url], attempt_timeout=attempt_timeout) as locks,
    ):
        assert [acquire(locks).fence, acquire(locks).fence] == [7, 7]
        assert second.requests == first.requests * 2


@pytest.mark.parametrize("fault", UNKNOWN_OUTCOMES[:3])
def test_a_request_that_may_have_committed_is_never_called_unavailable(fault: Reply) -> None:
    with (
        Scripted(fault, refusal("unavailable")) as server,
        Client(server.url, deadline=0.5) as locks,
        pytest.raises(rowlock.OutcomeUnknownError),
    ):
        acquire(locks)


def test_a_request_that_never_left_is_unavailable(nowhere: str) -> None:
    with (
        Client(nowhere, deadline=1) as locks,
        pytest.raises(rowlock.UnavailableError, match=nowhere),
    ):
        acquire(locks)


def test_a_read_has_no_unknown_outcome() -> None:
    with (
        Scripted(HANG_UP) as server,
        Client(server.url, deadline=0.2) as locks,
        pytest.raises(rowlock.UnavailableError),
    ):
        locks.check("shop", {"stock": 7})


@pytest.mark.parametrize("fault", [HANG_UP, (502, "<h1>Bad Gateway</h1>"), (99999, "not HTTP")])
def test_a_failed_listing_does_not_show_a_resources_password(
    fault: Reply, caplog: pytest.LogCaptureFixture
) -> None:
    with (
        Scripted(fault) as server,
        Client(server.url, deadline=0.5) as locks,
        pytest.raises(rowlock.UnavailableError) as failed,
    ):
        locks.list_locks(resource_id=RESOURCE_WITH_PASSWORD)
    assert "trying again" in caplog.text
    assert "hunter2" not in caplog.text + "".join(traceback.format_exception(failed.value))


@pytest.mark.anyio
async def test_nor_does_a_listing_whose_connection_times_out() -> None:
    # Nobody accepts the connection, so the TLS handshake never ends.
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"https://127.0.0.1:{mute.getsockname()[1]}"
        # In a whole client, the attempt's own timer would race with the connection's.
        http = Http(parse_settings(url, None, None, 0.1, 1, None))
        with pytest.raises(rowlock.UnavailableError) as failed:
            async with http.exchange("GET", url, query={"resource_id": RESOURCE_WITH_PASSWORD}):
                pass
        await http.close()
    assert "hunter2" not in "".join(traceback.format_exception(failed.value))


def test_a_refusal_after_an_unknown_outcome_is_that_refusal() -> None:
    with (
        Scripted(HANG_UP, refusal("conflict")) as server,
        Client(server.url) as locks,
        pytest.raises(rowlock.ConflictError),
    ):
        acquire(locks)


def test_a_repeat_waits_only_for_what_is_left() -> None:
    def hang_up_late(route: str, body: object) -> Reply:
        time.sleep(0.1)
        return HANG_UP if len(server.requests) == 1 else GRANTED

    with Scripted() as server, Client(server.url) as locks:
        server.answer = hang_up_late
        acquire(locks, wait=50)
    first, second = (body["wait_ms"] for _, body in server.requests)
    assert first == 50_000
    assert 0 < second <= 49_900


def test_a_slow_request_gets_more_time_with_each_try() -> None:
    def answer_slowly(route: str, body: object) -> Reply:
        time.sleep(0.25)
        return GRANTED

    with Scripted() as server, Client(server.url, attempt_timeout=0.1) as locks:
        server.answer = answer_slowly
        assert acquire(locks).fence == 7


def test_a_newer_servers_fields_and_refusals_break_nothing() -> None:
    newer: Reply = (200, {"fence": "7", "region": "north"})
    with Scripted(newer, refusal("frozen", until="noon")) as server, Client(server.url) as locks:
        assert acquire(locks).fence == 7
        with pytest.raises(rowlock.Error, match="as scripted") as refused:
            acquire(locks)
    assert (refused.value.code, refused.value.retryable) == ("frozen", False)
    assert len(server.requests) == 2


def test_closing_fails_the_calls_under_way_and_refuses_new_ones() -> None:
    with Scripted(SILENCE) as server, ThreadPoolExecutor() as threads:
        locks = Client(server.url, attempt_timeout=86400, deadline=86400)
        call = threads.submit(acquire, locks)
        wait_until(lambda: server.requests)
        locks.close()
        assert isinstance(call.exception(), rowlock.OutcomeUnknownError)
        with pytest.raises(rowlock.ClientClosedError):
            acquire(locks)
        locks.close()
