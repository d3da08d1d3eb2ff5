"""Small builders that the tests share."""

import atexit
import json
import socket
from pathlib import Path

import pytest

from sse_machine import Policy, Request, ResponseHead, RouteContract, StreamMachine
from sse_machine._dialects import NAMES
from sse_machine.testing import Answer

ROOT = Path(__file__).resolve().parent.parent
SECRET = "hush-4711"
BASE_URL = "https://models.example/v1"
CONTRACT = RouteContract.for_route("m", BASE_URL)
HTTP2 = ResponseHead(200, "2", {})
DIALECTS = ("chat", "messages", "responses")
ALL_DIALECTS = NAMES
DONE = b"data: [DONE]\n\n"
TERMINAL_EVENT_ONLY = Policy(require_finish_reason=False)

# Bound for the life of the process and never listening, so every connection to it is refused.
_refusing_socket = socket.socket()
_refusing_socket.bind(("127.0.0.1", 0))
atexit.register(_refusing_socket.close)
REFUSING_URL = f"http://127.0.0.1:{_refusing_socket.getsockname()[1]}"

PATH_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = [
    {"type": "function", "function": {"name": "remove", "parameters": PATH_SCHEMA}},
    {"type": "function", "function": {"name": "now"}},
    {"type": "custom", "custom": {"name": "shell"}},
]
BODY = {"model": "m", "messages": [{"role": "user", "content": "Go."}], "tools": TOOLS}
REQUEST = Request.streaming(BASE_URL, BODY)
CALLS = [("remove", {"path": "/var/tmp/old"}), ("remove", {"path": "/var/tmp/older"})]
ANSWER = Answer("On it now.", tool_calls=CALLS)


def data(payload):
    return f"data: {json.dumps(payload)}\n\n".encode()


def chunk(delta=None, **choice):
    return data({"choices": [{"index": 0, "delta": delta or {}, **choice}]})


def text(delta):
    return chunk({"content": delta})


def fragment(arguments=None, name=None, **fields):
    fields = {"index": 0, "function": {"name": name, "arguments": arguments}, **fields}
    return chunk({"tool_calls": [fields]})


def call(arguments='{"path": "/a"}', name="remove", id="c1", **fields):
    return fragment(arguments, name, id=id, **fields)


FINISH = chunk(finish_reason="tool_calls")
STOP = chunk(finish_reason="stop")
USAGE = data({"choices": [], "usage": {"prompt_tokens": 12, "completion_tokens": 5}})


def run_response(reads, request=REQUEST, *, head=None, ending=StreamMachine.end, **options):
    """All the events of one response."""
    machine = StreamMachine(request, **options)
    events = machine.begin(head) if head else []
    for read in reads:
        events += machine.feed(read)
    return events + ending(machine)


def split_into_bytes(body):
    return [body[offset : offset + 1] for offset in range(len(body))]


def normalize_events(events):
    """Without `bytes_read`, the one thing that may depend on how reads were split."""
    verdict = events[-1].to_dict()
    if verdict["observation"]["body_boundary"]:
        del verdict["observation"]["body_boundary"]["bytes_read"]
    return events[:-1], verdict, events[-1].ok and json.dumps(events[-1].to_messages())


def validate_response(*parts, **options):
    """Return the verdict, which must be equal for one read, for `parts` and byte by byte."""
    body = b"".join(parts)
    events = run_response(parts, **options)
    for reads in ([body], split_into_bytes(body)) if len(body) < 5000 else ([body],):
        assert normalize_events(run_response(reads, **options)) == normalize_events(events)
    return events[-1]


def get_tool_calls(verdict):
    return [(each.name, each.arguments) for each in verdict.tool_calls]


def skip_unless(is_present, what):
    """Skip the test unless `is_present`. In CI, conftest.py makes that a failure."""
    if not is_present:
        pytest.skip(f"{what} is not here")
