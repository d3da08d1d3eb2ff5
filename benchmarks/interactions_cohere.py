"""The Interactions parser beside google-genai's own stream parsing, with no socket, and how the
time and memory of the Interactions and Cohere parsers grow."""

from collections.abc import Iterator
from functools import partial

import httpx
from google import genai

from sse_machine import StreamMachine
from sse_machine.testing import Answer

from .harness import Row, compare, growth, measured, memory_growth
from .streams import EVENTS, sample, tokens

_ADDRESS = "http://127.0.0.1:9"  # never connected to
_SIZES = {"an event a read": None, "16 KiB reads": 16 * 1024}


def _parse_with_machine(dialect, reads):
    machine = StreamMachine(dialect=dialect)
    for read in reads:
        machine.feed(read)
    return "", machine.verdict.text, machine.verdict.tool_calls[0].raw_arguments


def _http_client(reads):
    def respond(request):
        headers = {"content-type": "text/event-stream"}
        return httpx.Response(200, headers=headers, content=iter(reads))

    return httpx.Client(transport=httpx.MockTransport(respond))


def _build_genai_parser(reads):
    options = {"base_url": _ADDRESS, "httpx_client": _http_client(reads)}
    client = genai.Client(vertexai=False, api_key="none", http_options=options)

    def read():
        text, arguments = [], []
        for event in client.interactions.create(model="m", input="Go.", stream=True):
            if event.event_type == "step.delta" and event.delta.type == "text":
                text.append(event.delta.text)
            elif event.event_type == "step.delta":
                arguments.append(event.delta.arguments)
        return "", "".join(text), "".join(arguments)

    return read


def rows(rounds: int) -> Iterator[Row]:
    stream = sample("interactions")
    for label, size in _SIZES.items():
        reads = stream.reads(size)
        yield from compare(
            f"`StreamMachine`, interactions, {label}",
            partial(_parse_with_machine, "interactions", reads),
            {"google-genai": _build_genai_parser(reads)},
            expected=stream.output,
            events=len(stream.events),
            rounds=rounds,
        )


def _build_parser(dialect: str, count: int):
    text = "".join(tokens(count))
    events = Answer(text, tool_calls=[("write_file", {"text": text})]).events(dialect)
    return partial(_parse_with_machine, dialect, events)


def growth_rows(share: float) -> Iterator[str]:
    count = max(100, int(2 * EVENTS * share))
    for dialect in ("interactions", "cohere"):
        small, large = _build_parser(dialect, count), _build_parser(dialect, 10 * count)
        what = f"for {20 * count:,} tokens of {dialect.title()}, over that for a tenth of them"
        yield measured(f"Time {what}", growth(small, large), "times")
        yield measured(f"Memory {what}", memory_growth(small, large), "times")
