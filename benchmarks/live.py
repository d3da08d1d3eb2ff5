"""The clients beside their peers, over loopback, with the server in another process.

Every parser keeps one client, and so one connection, from round to round, as a program would.
"""

import asyncio
import atexit
import ssl
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import cache, partial
from itertools import pairwise

import aiohttp
import anyio
import httpr
import httpx
import httpx_sse
import trio

from io_bindings import AsyncClient, Client

from .harness import Row, compare, measured, server
from .peers import gather, iter_httpr_payloads, output_of
from .streams import repeated, sample

_MESSAGES = [{"role": "user", "content": "Write the file."}]
BODY = {"model": "m", "messages": _MESSAGES, "stream": True}
OPTIONS = {"contracts": (), "proxy": ""}
_HTTPX = "httpx + httpx-sse + msgspec"
_MODES = {"burst": "chat", "paced": "paced"}  # and the stream of each


def _ours(client):
    with client.stream(BODY) as stream:
        for _ in stream:
            pass
    return output_of(stream.verdict)


async def _ours_async(client):
    async with client.stream(BODY) as stream:
        async for _ in stream:
            pass
    return output_of(stream.verdict)


def _httpx(client, url):
    with httpx_sse.connect_sse(client, "POST", url, json=BODY) as source:
        return gather([event.data for event in source.iter_sse()])


def _httpr(client, url):
    return gather(iter_httpr_payloads(client, url, BODY))


async def _httpx_async(client, url):
    async with httpx_sse.aconnect_sse(client, "POST", url, json=BODY) as source:
        return gather([event.data async for event in source.aiter_sse()])


async def _aiohttp(session, url):
    async with session.post(url, json=BODY) as response:
        return gather([line[6:] async for line in response.content if line.startswith(b"data: {")])


async def _aiohttp_by_hand(session, url):
    """The least that can work. It knows that each event is one `data:` line that ends in LF."""
    payloads, rest = [], b""
    async with session.post(url, json=BODY) as response:
        async for data in response.content.iter_any():
            *lines, rest = (rest + data).split(b"\n")
            payloads += [line[6:] for line in lines if line.startswith(b"data: {")]
    return gather(payloads)


@cache
def get_origins() -> list[str]:
    """The plain origin, the secure one and its authority's file. One server serves a whole run."""
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(server("benchmarks.live_server")).split(maxsplit=2)


def _against(subject, name, ours, peers, rounds) -> list[Row]:
    expected, events = sample(name).output, len(sample(name).events)
    return compare(subject, ours, peers, expected=expected, events=events, rounds=rounds)


async def _aiohttp_session():
    return aiohttp.ClientSession()


def _on_each_runtime(origin, authority, mode, rounds) -> Iterator[Row]:
    """`authority` is the certificate's file on HTTP/2, and `None` on HTTP/1.1."""
    name = _MODES[mode]
    url = f"{origin}/{name}/{mode}"

    def trust():
        # One each, since a client sets its protocols on the context that it is given.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if authority:
            context.load_verify_locations(authority)
        return context

    def theirs(kind):
        return kind(verify=trust(), trust_env=False, http2=bool(authority))

    with (
        Client(url, ssl_context=trust(), **OPTIONS) as ours,
        theirs(httpx.Client) as peer,
        httpr.Client() as httpr_client,
    ):
        peers = {_HTTPX: partial(_httpx, peer, url)}
        if not authority:
            peers["httpr + msgspec"] = partial(_httpr, httpr_client, url)
        yield from _against(f"`Client`, {mode}", name, partial(_ours, ours), peers, rounds)

    with closing(asyncio.new_event_loop()) as loop:

        def on_asyncio(function, *arguments):
            return loop.run_until_complete(function(*arguments))

        for runtime, run in {"asyncio": on_asyncio, "trio": trio.run}.items():
            with ExitStack() as stack:
                ours = AsyncClient(url, ssl_context=trust(), **OPTIONS)
                peer = theirs(httpx.AsyncClient)
                stack.callback(run, ours.aclose)
                stack.callback(run, peer.aclose)
                peers = {_HTTPX: partial(run, _httpx_async, peer, url)}
                if runtime == "asyncio" and not authority:
                    session = run(_aiohttp_session)
                    stack.callback(run, session.close)
                    peers["aiohttp + msgspec"] = partial(run, _aiohttp, session, url)
                    by_hand = partial(run, _aiohttp_by_hand, session, url)
                    peers["aiohttp + msgspec, lines split by hand"] = by_hand
                subject = f"`AsyncClient` on {runtime}, {mode}"
                yield from _against(subject, name, partial(run, _ours_async, ours), peers, rounds)


def http1_rows(rounds: int) -> Iterator[Row]:
    origin, _, _ = get_origins()
    for mode in _MODES:
        yield from _on_each_runtime(origin, None, mode, rounds)


def http2_rows(rounds: int) -> Iterator[Row]:
    _, origin, authority = get_origins()
    for mode in _MODES:
        yield from _on_each_runtime(origin, authority, mode, rounds)


async def _measure_max_loop_delay(url: str) -> float:
    """The most CPU time that passes between two steps of a task that is always ready to run."""
    steps = []

    async def step_for_ever() -> None:
        while True:
            steps.append(time.thread_time())
            await anyio.lowlevel.checkpoint()

    async with AsyncClient(url, **OPTIONS) as client, anyio.create_task_group() as group:
        group.start_soon(step_for_ever)
        output = await _ours_async(client)
        steps.append(time.thread_time())
        group.cancel_scope.cancel()
    if output != repeated().output:
        raise RuntimeError("the client read the wrong output")
    return max(after - before for before, after in pairwise(steps))


def gzip_rows(share: float) -> Iterator[str]:
    size = sum(map(len, repeated().events)) / 1e6
    origin, _, _ = get_origins()
    for runtime in ("asyncio", "trio"):
        seconds = anyio.run(_measure_max_loop_delay, f"{origin}/chat/gzip", backend=runtime)
        what = f"Longest stall of {runtime}'s loop, on a gzip burst of {size:.0f} MB decompressed"
        yield measured(what, seconds * 1000, "ms")
