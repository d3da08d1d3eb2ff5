"""The machine and the client on streams like real ones, and the machine on recordings.

Real responses are short, so each row reads many, and what a call costs before its first token and
after its last is in the figure.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import anthropic
import httpr
import httpx
import httpx_sse
import openai

from io_bindings import Client
from io_bindings.testing import Provider
from sse_machine import Request, StreamMachine, Verdict
from sse_machine._dialects import NAMES
from sse_machine.testing import Turn

from .harness import Row, compare, server
from .peers import httpx_sse_payloads, iter_httpr_payloads, load_json
from .providers import SHAPES, streams_of
from .streams import Sample

_PEER = "httpx-sse + msgspec, only decoding"
_EVENT = re.compile(rb"(?s).+?(?:\r\n\r\n|\n\n|\Z)")
_PROMPT = [{"role": "user", "content": "Where is my order?"}]
_LIVE_SHAPES = ("OpenAI's chat", "OpenAI's Responses", "Anthropic's Messages")


@cache
def _request(dialect: str) -> Request:
    return Request.streaming("https://provider.example", {}, dialect=dialect, model="m")


def _validate(dialect: str, reads: list[bytes]) -> Verdict:
    machine = StreamMachine(_request(dialect))
    for read in reads:
        machine.feed(read)
    machine.end()
    return machine.verdict


def _output(verdict: Verdict) -> tuple[str, str, str] | None:
    arguments = "".join([call.raw_arguments for call in verdict.tool_calls])
    return (verdict.thinking, verdict.text, arguments) if verdict.ok else None


def _machine(dialect: str, samples: list[Sample]) -> bool:
    return all(_output(_validate(dialect, each.events)) == each.output for each in samples)


def _decodes(payloads) -> bool:
    event = None
    for payload in payloads:
        if payload[:1] == "{":
            event = load_json(payload)
    return event is not None


def _peer(samples: list[Sample]) -> bool:
    return all(_decodes(httpx_sse_payloads(each.events)) for each in samples)


def _compare(subject: str, ours, peers: dict, samples: list[Sample], rounds: int) -> list[Row]:
    events = sum(len(each.events) for each in samples)
    subject = f"{subject}, {events / len(samples):.0f} events a stream"
    return compare(subject, ours, peers, expected=True, events=events, rounds=rounds)


def _machine_rows(name: str, dialect: str, samples: list[Sample], rounds: int) -> list[Row]:
    ours, peers = partial(_machine, dialect, samples), {_PEER: partial(_peer, samples)}
    return _compare(f"`StreamMachine`, {name}", ours, peers, samples, rounds)


def machine_rows(rounds: int) -> Iterator[Row]:
    for name, shape in SHAPES.items():
        yield from _machine_rows(name, shape.dialect, streams_of(name), rounds)


def recorded_rows(directory: Path, rounds: int) -> Iterator[Row]:
    """Each `*.sse` file below the directory is a response's body. Those that are valid event
    streams are measured, in the first dialect that reads them."""
    by_dialect = defaultdict(list)
    for path in sorted(directory.rglob("*.sse")):
        reads = _EVENT.findall(path.read_bytes())
        outputs = ((dialect, _output(_validate(dialect, reads))) for dialect in NAMES)
        dialect, output = next((each for each in outputs if each[1]), (None, None))
        with suppress(ValueError):  # the peer cannot decode it, as with a lone surrogate
            if output and _decodes(httpx_sse_payloads(reads)):
                by_dialect[dialect].append(Sample(reads, output))
    if not by_dialect:
        raise SystemExit(f"{directory} has no *.sse file with a valid event stream")
    for dialect, samples in by_dialect.items():
        yield from _machine_rows(
            f"{len(samples)} recordings of {dialect}", dialect, samples, rounds
        )


# A request's model names the stream that it gets: a shape's number, and the stream's.


def _serve() -> None:
    def turn(request) -> Turn:
        shape, number = map(int, request.body["model"].split("-"))
        return Turn(streams_of(_LIVE_SHAPES[shape])[number].events)

    with Provider(turn) as provider:
        print(provider.base_url, flush=True)
        sys.stdin.read()


def _with_client(client: Client, model: str, sample: Sample) -> bool:
    with client.stream({"model": model, "messages": _PROMPT}) as stream:
        for _ in stream:
            pass
    return _output(stream.verdict) == sample.output


def _with_httpx(client: httpx.Client, path: str, model: str, sample: Sample) -> bool:
    body = {"model": model, "messages": _PROMPT, "stream": True}
    with httpx_sse.connect_sse(client, "POST", path, json=body) as source:
        return _decodes(event.data for event in source.iter_sse())


def _with_httpr(client, url: str, model: str, sample: Sample) -> bool:
    body = {"model": model, "messages": _PROMPT, "stream": True}
    return _decodes(iter_httpr_payloads(client, url, body))


def _with_sdk(sdk, dialect: str, model: str, sample: Sample) -> bool:
    if dialect == "chat":
        with sdk.chat.completions.stream(model=model, messages=_PROMPT) as stream:
            text = stream.get_final_completion().choices[0].message.content
    elif dialect == "responses":
        with sdk.responses.stream(model=model, input=_PROMPT) as stream:
            text = stream.get_final_response().output_text
    else:
        with sdk.messages.stream(model=model, messages=_PROMPT, max_tokens=9999) as stream:
            text = "".join(getattr(each, "text", "") for each in stream.get_final_message().content)
    return text == sample.output[1]


def _calls(call, shape: int, samples: list[Sample]) -> bool:
    return all(call(f"{shape}-{number}", each) for number, each in enumerate(samples))


def client_rows(rounds: int) -> Iterator[Row]:
    with (
        server(__name__) as base_url,
        httpx.Client(base_url=base_url, trust_env=False) as http,
        httpr.Client() as httpr_client,
    ):
        for number, name in enumerate(_LIVE_SHAPES):
            dialect, samples = SHAPES[name].dialect, streams_of(name)
            package = anthropic if dialect == "messages" else openai
            sdk = (anthropic.Anthropic if dialect == "messages" else openai.OpenAI)(
                base_url=base_url.removesuffix("/v1" * (dialect == "messages")),
                api_key="-",
                http_client=package.DefaultHttpxClient(trust_env=False),
            )
            path = _request(dialect).url.removeprefix(_request(dialect).base_url)
            peers = {
                f"httpx + {_PEER}": partial(_with_httpx, http, path),
                f"{package.__name__}'s `.stream()`": partial(_with_sdk, sdk, dialect),
                "httpr + msgspec, only decoding": partial(
                    _with_httpr, httpr_client, base_url + path
                ),
            }
            peers = {peer: partial(_calls, call, number, samples) for peer, call in peers.items()}
            with sdk, Client(base_url, dialect=dialect, contracts=(), proxy="") as client:
                ours = partial(_calls, partial(_with_client, client), number, samples)
                yield from _compare(f"`Client`, {name}", ours, peers, samples, rounds)


if __name__ == "__main__":
    _serve()
