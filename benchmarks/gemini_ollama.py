"""The Gemini and Ollama parsers beside their official clients' own stream parsing, with no socket.

Each client is given the bytes by a mock transport, so its time is that of splitting the body,
decoding each event and building the object that it yields.
"""

import json
from collections.abc import Iterator
from functools import partial

import httpx
import ollama
from google import genai

from sse_machine import StreamMachine
from sse_machine.testing import Answer

from .harness import Row, compare, growth, measured
from .streams import EVENTS

_ADDRESS = "http://127.0.0.1:9"  # never connected to
_SIZES = {"an event a read": None, "16 KiB reads": 16 * 1024}
_WORDS = [" The", " cache", " holds", " 1,204", " files", ",", " naïvely", " kept", ".\n"]
_CALL = ("delete_files", {"path": "/srv/tmp/cache"})


def _gemini_events(count: int) -> tuple[list[bytes], str]:
    """As the Gemini API sends them: a dozen tokens and the usage so far in each chunk."""

    def event(number, part, **candidate):
        usage = {
            "promptTokenCount": 54,
            "candidatesTokenCount": 12 * number,
            "totalTokenCount": 54 + 12 * number,
            "promptTokensDetails": [{"modality": "TEXT", "tokenCount": 54}],
        }
        content = {"parts": [part], "role": "model"}
        chunk = {
            "candidates": [{"content": content, **candidate, "index": 0}],
            "usageMetadata": usage,
            "modelVersion": "gemini-2.5-flash",
            "responseId": "Zm9yLWEtYmVuY2htYXJr",
        }
        return f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n".encode()

    deltas = ["".join((_WORDS * 3)[number % 9 :][:12]) for number in range(count)]
    call = {"functionCall": {"name": _CALL[0], "args": _CALL[1]}}
    events = [event(number, {"text": delta}) for number, delta in enumerate(deltas)]
    return [*events, event(count, call, finishReason="STOP")], "".join(deltas)


def _ollama_events(count: int) -> tuple[list[bytes], str]:
    """As the server sends them: one token a line."""

    def event(message, **ending):
        line = {
            "model": "qwen3:14b",
            "created_at": "2026-01-01T12:00:00.123456Z",
            "message": {"role": "assistant", "content": "", **message},
            "done": False,
            **ending,
        }
        return json.dumps(line, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"

    deltas = [_WORDS[number % 9] for number in range(count)]
    call = {"function": {"name": _CALL[0], "arguments": _CALL[1]}}
    events = [event({"content": delta}) for delta in deltas]
    ending = event({}, done=True, done_reason="stop", prompt_eval_count=54, eval_count=count)
    return [*events, event({"tool_calls": [call]}), ending], "".join(deltas)


def _parse_with_machine(dialect, reads):
    machine = StreamMachine(dialect=dialect)
    for read in reads:
        machine.feed(read)
    machine.end()
    return machine.verdict.text, [(c.name, c.arguments) for c in machine.verdict.tool_calls]


def _transport(reads):
    return httpx.MockTransport(lambda request: httpx.Response(200, content=iter(reads)))


def _build_genai_parser(reads):
    http_client = httpx.Client(transport=_transport(reads))
    options = {"base_url": _ADDRESS, "httpx_client": http_client}
    client = genai.Client(vertexai=False, api_key="none", http_options=options)

    def read():
        deltas, calls = [], []
        for chunk in client.models.generate_content_stream(model="m", contents="Go."):
            (part,) = chunk.candidates[0].content.parts
            if part.function_call:
                calls.append((part.function_call.name, part.function_call.args))
            else:
                deltas.append(part.text)
        return "".join(deltas), calls

    return read


def _build_ollama_parser(reads):
    client = ollama.Client(_ADDRESS, transport=_transport(reads))

    def read():
        deltas, calls = [], []
        for line in client.chat("m", [], stream=True):
            deltas.append(line.message.content)
            if line.message.tool_calls:
                calls += [(c.function.name, c.function.arguments) for c in line.message.tool_calls]
        return "".join(deltas), calls

    return read


def _split_into_reads(events, size):
    body = b"".join(events)
    return [body[at : at + size] for at in range(0, len(body), size)] if size else events


def rows(rounds: int) -> Iterator[Row]:
    for dialect, (events, text), peer, build_peer_parser in (
        ("gemini", _gemini_events(EVENTS // 4), "google-genai", _build_genai_parser),
        ("ollama", _ollama_events(EVENTS * 2), "ollama", _build_ollama_parser),
    ):
        for label, size in _SIZES.items():
            reads = _split_into_reads(events, size)
            yield from compare(
                f"`StreamMachine`, {dialect}, {label}",
                partial(_parse_with_machine, dialect, reads),
                {peer: build_peer_parser(reads)},
                expected=(text, [_CALL]),
                events=len(events),
                rounds=rounds,
            )


def _build_wide_call_parser(fields: int):
    arguments = {f"key{number}": number for number in range(fields)}
    reads = _split_into_reads(Answer(tool_calls=[("write", arguments)]).events("gemini"), 16 * 1024)

    def read() -> None:
        if len(_parse_with_machine("gemini", reads)[1][0][1]) != fields:
            raise RuntimeError("the machine read the wrong output")

    return read


def growth_rows(share: float) -> Iterator[str]:
    size = int(5000 * share)
    name = f"Time for a Gemini call with {10 * size:,} arguments, over that for a tenth of them"
    yield measured(
        name, growth(_build_wide_call_parser(size), _build_wide_call_parser(10 * size)), "times"
    )
