"""The CPU that we add to a WebSocket message, and to the same event over SSE. It needs Linux.

The guard is measured with no network, under a consumer that has the events in memory, less that
consumer alone. The proxy is measured as a process, between a client and the scripted provider.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import batched
from types import SimpleNamespace

import httpx
from websockets.protocol import State
from websockets.sync.client import connect

from io_bindings._guard.guarded_socket import SyncSocket
from io_bindings._guard.options import GuardOptions
from io_bindings._guard.request_filter import RequestFilter
from io_bindings.guard import guard
from io_bindings.testing import Provider
from sse_machine.testing import Answer, Turn

from .harness import server
from .proxy_peers import ours, start

_HEAD = "| Added CPU, µs an event | WebSocket | SSE |\n| --- | ---: | ---: |"
_PACE_SECONDS = 0.002
_EVENT_COUNT, _PACED_EVENT_COUNT, _ROUND_COUNT = 2000, 300, 15
_EVENTS_PER_BURST_READ = 256
_KINDS = ("text", "tool call")


@cache
def _build_events(kind: str, count: int) -> list[bytes]:
    text = "word" * count
    content = {"text": text} if kind == "text" else {"tool_calls": [("write", {"text": text})]}
    return Answer(**content, piece_size=4).events("responses")


def _build_request(kind: str, count: int, pace: float = 0) -> dict:
    tools = [{"type": "function", "name": "write"}]
    return {"model": "m", "input": "Go.", "tools": tools, "metadata": [kind, count, pace]}


def _read_socket(socket, request: dict) -> None:
    socket.send(json.dumps({"type": "response.create", **request}))
    while b'"response.completed"' not in (start := socket.recv(None, False)[:40]):
        if b'"error"' in start:
            raise RuntimeError("the response was rejected")


def _read_stream(client: httpx.Client, request: dict) -> None:
    with client.stream("POST", "/v1/responses", json={**request, "stream": True}) as response:
        body = b"".join(response.iter_raw())
    if b"response.completed" not in body:
        raise RuntimeError("the response was rejected")


def _read_memory_socket(messages: list[bytes], request: dict, guard: RequestFilter | None) -> None:
    unread = iter(messages)
    socket = SimpleNamespace(
        protocol=SimpleNamespace(state=State.OPEN),
        send=id,
        recv=lambda timeout, decode: next(unread),
        close=tuple,
    )
    if guard:
        SyncSocket(socket, guard.open_socket("ws://127.0.0.1", "/v1/responses", ""))
    _read_socket(socket, request)
    socket.close()


def _open_memory_client(reads: list[bytes]) -> httpx.Client:
    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=iter(reads)))
    return httpx.Client(transport=transport, base_url="http://127.0.0.1", trust_env=False)


def _measure(
    reads: list[Callable[[], None]], clock: Callable[[], float], count: int, round_count: int
) -> list[float]:
    """Return each read's median µs an event. They take turns, and the first round warms up."""
    seconds: list[list[float]] = [[] for _ in reads]
    for _ in range(round_count + 1):
        for samples, read in zip(seconds, reads, strict=True):
            started_at = clock()
            read()
            samples.append(clock() - started_at)
    return [statistics.median(samples[1:]) / count * 1e6 for samples in seconds]


def _measure_guard(kind: str, events_per_read: int, count: int, round_count: int) -> list[float]:
    events, request = _build_events(kind, count), _build_request(kind, count)
    messages = [event.partition(b"data: ")[2].rstrip() for event in events]
    chunks = [b"".join(each) for each in batched(events, events_per_read, strict=False)]
    request_filter = RequestFilter(GuardOptions(contracts=()), sees_all=True)
    reads = [
        partial(_read_memory_socket, messages, request, request_filter),
        partial(_read_memory_socket, messages, request, None),
        partial(_read_stream, guard(_open_memory_client(chunks), contracts=()), request),
        partial(_read_stream, _open_memory_client(chunks), request),
    ]
    socket, bare_socket, stream, bare_stream = _measure(
        reads, time.process_time, count, round_count
    )
    return [socket - bare_socket, stream - bare_stream]


def table(share: float) -> Iterator[str]:
    def format_row(name: str, microseconds: list[float]) -> str:
        return f"| {name} | {' | '.join(f'{each:.1f}' for each in microseconds)} |"

    yield _HEAD
    round_count, count = max(1, int(_ROUND_COUNT * share)), int(_EVENT_COUNT * share)
    for kind in _KINDS:
        for name, size in (("one event a read", 1), ("in a burst", _EVENTS_PER_BURST_READ)):
            microseconds = _measure_guard(kind, size, count, round_count * 3)
            yield format_row(f"Guard, {kind}, {name}", microseconds)
    with (
        server(__name__) as upstream,
        start(ours(upstream, "")) as proxy,
        httpx.Client(base_url=f"http://127.0.0.1:{proxy.port}", trust_env=False) as client,
        connect(f"ws://127.0.0.1:{proxy.port}/v1/responses", proxy=None) as socket,
    ):
        paced = "2 ms apart", int(_PACED_EVENT_COUNT * share), _PACE_SECONDS
        for kind in _KINDS:
            for name, size, pace in (paced, ("in a burst", count, 0)):
                request = _build_request(kind, size, pace)
                reads = [
                    partial(_read_socket, socket, request),
                    partial(_read_stream, client, request),
                ]
                microseconds = _measure(reads, proxy.cpu_seconds, size, round_count)
                yield format_row(f"Proxy, {kind}, {name}", microseconds)


def _play_turn(request) -> Turn:
    kind, count, pace = request.body["metadata"]
    return Turn(_build_events(kind, count), pace=pace)


if __name__ == "__main__":
    with Provider(_play_turn) as provider:
        print(provider.base_url.removesuffix("/v1"), flush=True)
        sys.stdin.read()
