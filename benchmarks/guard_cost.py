"""The CPU that the guard adds to the openai SDK.

The server runs in another process. Guarded and unguarded calls alternate within one run.
"""

import asyncio
import itertools
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import openai

from io_bindings.guard import guard
from io_bindings.testing import Provider
from sse_machine.testing import Answer, Turn

from .harness import measured, server

_MIN_SECONDS = 0.02  # of CPU for each round, so that a short call is made many times


def _text(deltas: int) -> Answer:
    return Answer("word" * deltas, piece_size=4)


def _call(deltas: int) -> Answer:
    return Answer(tool_calls=[("write", {"text": "word" * deltas})], piece_size=4)


@dataclass(frozen=True)
class Workload:
    name: str
    answer: Answer
    dialect: str = "chat"
    pace: float = 0.0
    is_async: bool = False
    is_non_streaming: bool = False
    prompt_messages: int = 1
    assembles: bool = False  # through `.stream()`; else the raw chunks, the SDK's cheapest way


_TWO_CALLS = Answer(tool_calls=[("get_weather", {"city": "Oslo"}), ("get_time", {"city": "Rome"})])
WORKLOADS = [
    Workload("`.stream()`, text, 2,000 events at once", _text(2000), assembles=True),
    Workload("`.stream()`, tool call, 2,000 events at once", _call(2000), assembles=True),
    Workload("`.stream()`, text, 200 events 2 ms apart", _text(200), pace=0.002, assembles=True),
    Workload("`.stream()`, tool call, 20 events", _call(20), assembles=True),
    Workload(
        "`.stream()`, Responses text, 2,000 at once", _text(2000), "responses", assembles=True
    ),
    Workload("text, 2,000 events at once", _text(2000)),
    Workload("tool call, 2,000 events at once", _call(2000)),
    Workload("text, 2,000 events at once, async", _text(2000), is_async=True),
    Workload("tool call, 2,000 events at once, async", _call(2000), is_async=True),
    Workload("text, 200 events 2 ms apart", _text(200), pace=0.002),
    Workload("tool call, 200 events 2 ms apart", _call(200), pace=0.002),
    Workload("text, 200 events 2 ms apart, async", _text(200), pace=0.002, is_async=True),
    Workload("text, 200 events, 1 MB prompt", _text(200), prompt_messages=500),
    Workload("tool call, 20 events", _call(20)),
    Workload("Responses text, 2,000 events at once", _text(2000), "responses"),
    Workload("Responses tool call, 2,000 events at once", _call(2000), "responses"),
    Workload("non-streaming, two small tool calls", _TWO_CALLS, is_non_streaming=True),
    Workload("non-streaming, 20 KB of text", _text(5000), is_non_streaming=True),
    Workload("non-streaming, tool call of 20 KB", _call(5000), is_non_streaming=True),
    Workload(
        "non-streaming, tool call of 20 KB, async",
        _call(5000),
        is_non_streaming=True,
        is_async=True,
    ),
    Workload(
        "non-streaming Responses, call of 20 KB", _call(5000), "responses", is_non_streaming=True
    ),
]


@cache
def _turn(number: int) -> Turn:
    workload = WORKLOADS[number]
    if workload.is_non_streaming:
        return Turn(workload.answer.document(workload.dialect), whole=True, framing="length")
    return Turn(workload.answer.events(workload.dialect), pace=workload.pace)


def _serve() -> None:
    with Provider(lambda request: _turn(int(request.headers["workload"]))) as provider:
        print(provider.base_url, flush=True)
        sys.stdin.read()


async def _cpu_of_one_call(sdk, workload: Workload) -> float:
    prompt = [{"role": "user", "content": "word " * 400}] * workload.prompt_messages
    started = time.process_time()
    is_chat = workload.dialect == "chat"
    api = sdk.chat.completions if is_chat else sdk.responses
    body = {"model": "m", "messages" if is_chat else "input": prompt}
    if workload.is_non_streaming:
        await api.create(**body) if workload.is_async else api.create(**body)
    elif workload.is_async:
        async for _ in await api.create(**body, stream=True):
            pass
    else:
        with (
            api.stream(**body) if workload.assembles else api.create(**body, stream=True) as stream
        ):
            for _ in stream:
                pass
    return time.process_time() - started


async def _measure(base_url: str, number: int, rounds: int) -> tuple[float, float]:
    """The median seconds of an unguarded call, and the median share that the guard adds."""
    workload, verdicts = WORKLOADS[number], []
    sdk_type, http_type = (
        (openai.AsyncOpenAI, openai.DefaultAsyncHttpxClient)
        if workload.is_async
        else (openai.OpenAI, openai.DefaultHttpxClient)
    )
    options = {"base_url": base_url, "api_key": "-", "default_headers": {"workload": str(number)}}
    guarded = guard(http_type(trust_env=False), contracts=(), on_verdict=verdicts.append)
    sdks = [sdk_type(http_client=each, **options) for each in (http_type(trust_env=False), guarded)]
    seconds = [[], []]
    for turn in itertools.count():  # the first warms up
        if turn > rounds and sum(seconds[0][1:]) >= rounds * _MIN_SECONDS:
            break
        for side in (turn % 2, 1 - turn % 2):
            seconds[side].append(await _cpu_of_one_call(sdks[side], workload))
    for sdk in sdks:
        await sdk.close() if workload.is_async else sdk.close()
    if [bool(verdict.ok and verdict.completion_basis) for verdict in verdicts] != [True] * turn:
        raise RuntimeError("the guard did not forward every response")
    added = [after / before - 1 for before, after in zip(*seconds, strict=True)]
    return statistics.median(seconds[0][1:]), statistics.median(added[1:])


def rows(share: float) -> Iterator[str]:
    with server(__name__) as base_url:
        for number, workload in list(enumerate(WORKLOADS))[:: 1 if share == 1 else 4]:
            alone, added = asyncio.run(_measure(base_url, number, max(1, int(21 * share))))
            measure = f"{workload.name} (SDK alone: {alone * 1000:.1f} ms)"
            yield measured(measure, added * 100, "%")


if __name__ == "__main__":
    _serve()
