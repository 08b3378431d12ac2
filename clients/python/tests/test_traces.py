"""A caller's trace goes on in a real server, as a receiver of OTLP gets it."""

import asyncio
import signal
import threading
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry import propagate, trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from opentelemetry.sdk.trace import TracerProvider
from servers import PATIENCE, Server, wait_until

from rowlock import AsyncClient, Client

tracer = TracerProvider().get_tracer("shop")


class Collector(HTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Receiver)
        self.spans: list[Span] = []

    def children_of(self, parent: Span | trace.Span) -> list[Span]:
        """In the order in which they began."""
        if isinstance(parent, Span):
            parent_id = parent.span_id
        else:
            parent_id = parent.get_span_context().span_id.to_bytes(8)
        children = [span for span in self.spans if span.parent_span_id == parent_id]
        return sorted(children, key=lambda span: span.start_time_unix_nano)


class Receiver(BaseHTTPRequestHandler):
    server: Collector

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        for process in ExportTraceServiceRequest.FromString(body).resource_spans:
            for scope in process.scope_spans:
                self.server.spans.extend(scope.spans)
        self.send_response(HTTPStatus.OK)
        self.end_headers()


@pytest.fixture
def collector() -> Iterator[Collector]:
    with Collector() as collector:
        threading.Thread(target=collector.serve_forever).start()
        yield collector
        collector.shutdown()


@pytest.fixture
def traced(server: Server, collector: Collector) -> Iterator[Server]:
    """SIGTERM has it send the spans that are left."""
    endpoint = f"http://127.0.0.1:{collector.server_port}"
    with Server(server.schema, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, no_proxy="*") as traced:
        yield traced


def text(span: Span, key: str) -> str:
    return next(str(it.value.string_value) for it in span.attributes if it.key == key)


def test_the_trace_of_a_transaction_shows_its_wait_and_its_commit(
    traced: Server, collector: Collector, shop: str
) -> None:
    with Client(traced.url, attempt_timeout=PATIENCE, inject_trace=propagate.inject) as locks:
        locks.acquire(shop, 1, shop, {"stock": 7})

        def release_once_awaited() -> None:
            wait_until(locks.list_waits)
            locks.release_transaction(shop)

        holder = threading.Thread(target=release_once_awaited)
        holder.start()
        with tracer.start_as_current_span("checkout") as checkout, locks.transaction() as tx:
            tx.acquire(shop, {"stock": 7}, wait=PATIENCE)
        holder.join()
    traced.stop(signal.SIGTERM)

    first, *_, last = collector.children_of(checkout)
    assert (first.name, last.name) == ("POST /v1/acquire", "POST /v1/release/transaction")
    [acquire] = collector.children_of(first)
    assert acquire.trace_id == checkout.get_span_context().trace_id.to_bytes(16)
    assert (text(acquire, "rowlock.xid"), text(acquire, "rowlock.answer")) == (tx.xid, "ok")
    *_, wait, commit = collector.children_of(acquire)
    assert (wait.name, text(wait, "rowlock.table")) == ("wait", "stock")
    assert (commit.name, text(commit, "rowlock.batch.kind")) == ("batch", "write")
    assert wait.end_time_unix_nano <= commit.start_time_unix_nano


@pytest.mark.anyio
async def test_requests_that_share_a_batch_stay_in_their_own_traces(
    traced: Server, collector: Collector, shop: str
) -> None:
    locks = AsyncClient(traced.url, attempt_timeout=PATIENCE, inject_trace=propagate.inject)

    async def order(number: int) -> trace.Span:
        with tracer.start_as_current_span("order") as span:
            await locks.acquire(f"{shop}-{number}", 1, shop, {"stock": number})
        return span

    async with locks:
        untraced = locks.check(shop, {"stock": 9})
        _, first, second = await asyncio.gather(untraced, order(0), order(1))
    traced.stop(signal.SIGTERM)

    for number, span in enumerate([first, second]):
        [served] = collector.children_of(span)
        [acquire] = collector.children_of(served)
        assert (served.name, text(acquire, "rowlock.xid")) == ("POST /v1/batch", f"{shop}-{number}")
