"""Bedrock's two streams, read by the machine and by the official clients' parsers, with no socket.

The peers only parse and join the deltas. They check neither the end nor the arguments.
"""

import json
from collections.abc import Callable, Iterator
from functools import cache, partial

import anthropic
import botocore.session
import httpx2
from botocore.eventstream import EventStream
from botocore.parsers import EventStreamJSONParser

from sse_machine import ResponseHead, StreamMachine
from sse_machine.testing import Answer

from .harness import Row, compare, growth, measured, memory_growth
from .streams import EVENTS, Sample, tokens

_HEADERS = {"content-type": "application/vnd.amazon.eventstream"}
_TITLES = {"converse": "Converse", "messages": "Messages on Bedrock"}
_SIZES = {"an event a read": None, "16 KiB reads": 16 * 1024}


def _sample(dialect: str, size: int = EVENTS) -> Sample:
    text, values = "".join(tokens(size * 7 // 10)), {"text": "".join(tokens(size * 3 // 10))}
    answer = Answer(text, tool_calls=[("write_file", values)], piece_size=6)
    output = ("", text, json.dumps(values, ensure_ascii=False))
    return Sample(answer.events(dialect, platform="bedrock"), output)


def _ours(dialect, reads):
    machine = StreamMachine(dialect=dialect)
    machine.begin(ResponseHead(200, "1.1", _HEADERS))
    for read in reads:
        machine.feed(read)
    verdict = machine.verdict
    return verdict.thinking, verdict.text, verdict.tool_calls[0].raw_arguments


class _RawStream:
    def __init__(self, reads):
        self.stream = partial(iter, reads)


@cache
def _shape(name):
    return botocore.session.Session().get_service_model("bedrock-runtime").shape_for(name)


def _botocore_events(shape, reads):
    """The object that a boto3 call returns, over these reads in place of a socket."""
    return EventStream(_RawStream(reads), _shape(shape), EventStreamJSONParser(), "operation")


def _boto3_converse(reads):
    text, arguments = [], []
    for event in _botocore_events("ConverseStreamOutput", reads):
        if "contentBlockDelta" in event:
            delta = event["contentBlockDelta"]["delta"]
            if "text" in delta:
                text.append(delta["text"])
            else:
                arguments.append(delta["toolUse"]["input"])
    return "", "".join(text), "".join(arguments)


def _boto3_invoke(reads):
    text, arguments = [], []
    for frame in _botocore_events("ResponseStream", reads):
        event = json.loads(frame["chunk"]["bytes"])
        if event["type"] == "content_block_delta":
            delta = event["delta"]
            if "text" in delta:
                text.append(delta["text"])
            else:
                arguments.append(delta["partial_json"])
    return "", "".join(text), "".join(arguments)


def _anthropic_client(reads):
    transport = httpx2.MockTransport(
        lambda _: httpx2.Response(200, headers=_HEADERS, content=iter(reads))
    )
    return anthropic.AnthropicBedrock(
        api_key="none",
        aws_region="us-east-1",
        base_url="http://127.0.0.1",
        http_client=httpx2.Client(transport=transport),
    )


def _anthropic(sdk):
    text, arguments = [], []
    for event in sdk.messages.create(model="m", messages=[], max_tokens=9000, stream=True):
        if event.type == "content_block_delta":
            if event.delta.type == "text_delta":
                text.append(event.delta.text)
            else:
                arguments.append(event.delta.partial_json)
    return "", "".join(text), "".join(arguments)


def rows(rounds: int) -> Iterator[Row]:
    for dialect, title in _TITLES.items():
        stream = _sample(dialect)
        for label, size in _SIZES.items():
            reads = stream.reads(size)
            if dialect == "converse":
                peers = {"boto3's event stream": partial(_boto3_converse, reads)}
            else:
                peers = {
                    "boto3's event stream + json": partial(_boto3_invoke, reads),
                    "AnthropicBedrock, raw events": partial(_anthropic, _anthropic_client(reads)),
                }
            yield from compare(
                f"`StreamMachine`, {title}, {label}",
                partial(_ours, dialect, reads),
                peers,
                expected=stream.output,
                events=len(stream.events),
                rounds=rounds,
            )


def _build_parser(dialect: str, size: int) -> Callable[[], None]:
    stream = _sample(dialect, size)
    reads = stream.reads(1400)

    def read() -> None:
        if _ours(dialect, reads) != stream.output:
            raise RuntimeError("the machine read the wrong output")

    return read


def growth_rows(share: float) -> Iterator[str]:
    size = int(5000 * share)
    for dialect, title in _TITLES.items():
        small, large = _build_parser(dialect, size), _build_parser(dialect, 10 * size)
        what = f"for {10 * size:,} tokens of {title}, over that for a tenth of them"
        yield measured(f"Time {what}", growth(small, large), "times")
        yield measured(f"Memory {what}", memory_growth(small, large), "times")
