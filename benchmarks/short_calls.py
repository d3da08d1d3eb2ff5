"""The clients on a short call whose events arrive together, where the fixed cost is nearly all."""

import asyncio
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import aiohttp
import httpr
from msgspec.json import decode

from io_bindings import AsyncClient, Client

from .harness import Row, compare
from .live import BODY, OPTIONS, get_origins
from .peers import iter_httpr_payloads
from .streams import sample

_CALL_COUNT = 100  # in each round
_SAMPLES = {"short-text": "text", "short-call": "text and a tool call"}


async def _call_async_client(client) -> int:
    ok_count = 0
    for _ in range(_CALL_COUNT):
        async with client.stream(BODY) as stream:
            async for _ in stream:
                pass
        ok_count += stream.verdict.ok
    return ok_count


def _call_client(client) -> int:
    ok_count = 0
    for _ in range(_CALL_COUNT):
        with client.stream(BODY) as stream:
            for _ in stream:
                pass
        ok_count += stream.verdict.ok
    return ok_count


async def _call_aiohttp(session, url) -> int:
    ok_count = 0
    for _ in range(_CALL_COUNT):
        async with session.post(url, json=BODY) as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    chunk = decode(line[6:])
        ok_count += bool(chunk["usage"])
    return ok_count


def _call_httpr(client, url) -> int:
    ok_count = 0
    for _ in range(_CALL_COUNT):
        for payload in iter_httpr_payloads(client, url, BODY):
            chunk = decode(payload)
        ok_count += bool(chunk["usage"])
    return ok_count


async def _create_session():
    return aiohttp.ClientSession()


def rows(rounds: int) -> Iterator[Row]:
    for name, description in _SAMPLES.items():
        url, event_count = f"{get_origins()[0]}/{name}/burst", len(sample(name).events)
        subject = f"{description}, {event_count} events"
        measure = partial(
            compare, expected=_CALL_COUNT, events=event_count * _CALL_COUNT, rounds=rounds
        )
        with closing(asyncio.new_event_loop()) as loop:

            def run(function, *arguments, loop=loop):
                return loop.run_until_complete(function(*arguments))

            client, session = AsyncClient(url, **OPTIONS), run(_create_session)
            peers = {"aiohttp + msgspec, only decoding": partial(run, _call_aiohttp, session, url)}
            ours = partial(run, _call_async_client, client)
            yield from measure(f"`AsyncClient`, {subject}", ours, peers)
            run(client.aclose)
            run(session.close)
        with Client(url, **OPTIONS) as client, httpr.Client() as httpr_client:
            peers = {"httpr + msgspec, only decoding": partial(_call_httpr, httpr_client, url)}
            yield from measure(f"`Client`, {subject}", partial(_call_client, client), peers)
