"""The proxy beside nginx, Portkey and LiteLLM's proxy, and then under load. It needs Linux.

CPU time is that of the proxy's process alone. Every response that comes through is checked.
"""

import json
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPResponse

from io_bindings._records.rejected import MAX_FILE_COUNT
from sse_machine import Request, StreamMachine

from . import proxy_peers
from .harness import MEASURES_HEAD, measured, server
from .proxy_peers import Running, start
from .proxy_upstream import build_response

_PEERS = {
    "nginx": proxy_peers.nginx,
    "Portkey": proxy_peers.portkey,
    "LiteLLM": proxy_peers.litellm,
}
_HEAD = (
    "| Proxy | Paced: µs of CPU an event | Burst: µs of CPU an event "
    "| Added to the first text, ms | Memory, MB |\n| --- | ---: | ---: | ---: | ---: |"
)
_TOOL = {"type": "function", "function": {"name": "write_file", "parameters": {"type": "object"}}}
_BODY = {"messages": [{"role": "user", "content": "Go."}], "tools": [_TOOL], "stream": True}
_FIRST_TEXT = b'"content":" '
_ROUNDS = 7
_SHORT_CALLS = 15  # in each round


class _Call:
    def __init__(self, connection: HTTPConnection, proxy: Running, model: str) -> None:
        self._connection, self._model, self._body = connection, model, b""
        headers = {"content-type": "application/json", "authorization": "Bearer unused"}
        content = json.dumps({**_BODY, "model": model}).encode()
        connection.request("POST", "/v1/chat/completions", content, headers | proxy.headers)

    def read_first_text(self) -> None:
        self._response: HTTPResponse = self._connection.getresponse()
        while _FIRST_TEXT not in self._body and (data := self._response.read1()):
            self._body += data

    def read_remainder(self) -> None:
        self._body += self._response.read()

    def check(self) -> None:
        machine = StreamMachine(Request.streaming("http://127.0.0.1/v1", _BODY))
        machine.feed(self._body)
        machine.end()
        _, text, arguments = build_response(self._model).output
        expected = [] if self._model == "truncated" else [arguments]
        calls = [call.raw_arguments for call in machine.verdict.tool_calls]
        has_error = b"sse-machine: " in self._body
        if (machine.verdict.text, calls, has_error) != (text, expected, not expected):
            raise RuntimeError(f"a wrong response for {self._model}: {self._body[-500:]!r}")


def _connect(proxy: Running) -> closing[HTTPConnection]:
    return closing(HTTPConnection("127.0.0.1", proxy.port, timeout=120))


def _send_request(connection: HTTPConnection, proxy: Running, model: str) -> float:
    """Make one call, and return the milliseconds until its first text."""
    started = time.perf_counter()
    call = _Call(connection, proxy, model)
    call.read_first_text()
    waited = time.perf_counter() - started
    call.read_remainder()
    call.check()
    return waited * 1000


def _first_text(connection: HTTPConnection, proxy: Running) -> float:
    waits = []
    for _ in range(_SHORT_CALLS):
        time.sleep(0.005)  # a proxy may still be busy with the call before
        waits.append(_send_request(connection, proxy, "short"))
    return statistics.median(waits)


def _round(proxy: Running, direct: Running) -> list[float]:
    results = []
    with _connect(proxy) as connection, _connect(direct) as shortcut:
        added = _first_text(connection, proxy) - _first_text(shortcut, direct)
        for model in ("paced", "burst"):
            before = proxy.cpu_seconds()
            _send_request(connection, proxy, model)
            results.append((proxy.cpu_seconds() - before) / len(build_response(model).events) * 1e6)
    return [*results, added]


def _beside_peers(ours: proxy_peers.Launch, upstream: str, is_quick: bool) -> Iterator[str]:
    """The proxies alternate, and the first rounds only warm them up."""
    found = {name: find(upstream) for name, find in _PEERS.items()}
    launches = [ours, *filter(None, found.values())]
    warming, rounds = (0, 1) if is_quick else (3, _ROUNDS)
    with ExitStack() as stack:
        proxies = [stack.enter_context(start(launch)) for launch in launches]
        direct = _direct(upstream)
        results = [[_round(each, direct) for each in proxies] for _ in range(warming + rounds)]
        yield _HEAD
        for launch, proxy, *own in zip(launches, proxies, *results[warming:], strict=True):
            paced, burst, added = map(statistics.median, zip(*own, strict=True))
            memory = proxy.megabytes("VmRSS")
            yield f"| {launch.name} | {paced:,.0f} | {burst:,.1f} | {added:.2f} | {memory:,.0f} |"
    if absent := [name for name, launch in found.items() if not launch]:
        yield f"\nLeft out, since not installed: {', '.join(absent)}."


def _direct(upstream: str) -> Running:
    return Running(int(upstream.rpartition(":")[2]))


def _at_once(proxy: Running, direct: Running, count: int) -> float:
    """The peak of memory, when every stream has shown its text and has a call buffered."""
    with ExitStack() as stack:
        calls = []
        for number in range(1, count + 1):
            calls.append(_Call(stack.enter_context(_connect(proxy)), proxy, "parked"))
            if number % 50 == 0 or number == count:  # they arrive fifty at a time
                for call in calls[(number - 1) // 50 * 50 :]:
                    call.read_first_text()
        _send_request(stack.enter_context(_connect(direct)), direct, "go")
        for call in calls:
            call.read_remainder()
            call.check()
    return proxy.megabytes("VmHWM")


def _rejected_so_far(connection: HTTPConnection) -> float:
    connection.request("GET", "/_sse_machine/metrics")
    lines = connection.getresponse().read().splitlines()
    return sum(float(line.split()[-1]) for line in lines if b'state="rejected"' in line)


def _in_a_row(proxy: Running, count: int, captures: str) -> Iterator[str]:
    """Of each ten calls one is truncated, and one is abandoned while a tool call is buffered."""

    def after(calls: int) -> tuple[float, int]:
        for number in range(calls // 10):
            with _connect(proxy) as connection:
                if number % 10 == 0:
                    _rejected_so_far(connection)
                for model in ["short"] * 8 + ["truncated"]:
                    _send_request(connection, proxy, model)
                _Call(connection, proxy, "stalled").read_first_text()
        with _connect(proxy) as connection:
            _send_request(connection, proxy, "short")
            return proxy.megabytes("VmRSS"), proxy.descriptors()

    warm, last = after(count // 10), after(count)
    truncations = count // 100 + count // 10
    with _connect(proxy) as connection:
        counted, saved = _rejected_so_far(connection), len(os.listdir(captures))
    if (counted, saved) != (truncations, min(truncations, MAX_FILE_COUNT)):
        raise RuntimeError(
            f"of {truncations} truncations, {counted} were counted and {saved} saved"
        )
    what = (
        f"{count:,} calls in a row with metrics and captures on, one in ten truncated and "
        "one in ten abandoned"
    )
    yield measured(f"Memory gained over {what}", last[0] - warm[0], "MB")
    yield measured("Descriptors gained over them", last[1] - warm[1], "")


def table(share: float) -> Iterator[str]:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 8192), hard_limit))
    with server("benchmarks.proxy_upstream") as announced:
        plain, secure, authority = announced.split()
        yield from _beside_peers(proxy_peers.ours(plain, authority), plain, share < 1)
        yield f"\n{MEASURES_HEAD}"
        with (
            tempfile.TemporaryDirectory() as captures,
            start(proxy_peers.ours(secure, authority, "--record-rejected", captures)) as proxy,
        ):
            yield from _in_a_row(proxy, int(20_000 * share), captures)
            count = int(2000 * share)
            what = f"Peak memory with {count:,} streams open at once, each with TLS to the upstream"
            yield measured(what, _at_once(proxy, _direct(plain), count), "MB")
