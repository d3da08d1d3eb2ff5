"""Fuzzes the Responses WebSocket connection.

An input's first line seeds the options. Each other line is a client's message after `>`, a server's
after `<`, or else a pause of as many seconds as the line has bytes.
"""

import json
from itertools import chain, zip_longest
from random import Random
from unittest.mock import patch

from sse_machine import Failure, Limits, Timeouts
from sse_machine._json import get_field
from tests.fuzzing.dialects import list_scripted_streams
from tests.fuzzing.invariants import check_verdict
from tests.sockets import VirtualSocket, add_lane, build_request, run_steps

_SMALL_LIMITS = Limits(socket_lanes=2, socket_responses=3, socket_bytes=4000, event_bytes=2000)
_TIMEOUTS = Timeouts(idle=60, progress=30)
_FINAL_EVENT_TYPES = ("response.output_item.done", "response.completed")


class _CountingSocket(VirtualSocket):
    def __init__(self, **options):
        super().__init__(**options)
        self.setups = []  # `None` for each response that passes unvalidated
        self.early_message_count = None  # before any response, it may be an application's socket

    def _set_up_call(self, request):
        if not self.setups:
            self.early_message_count = len(self.connection.output)
        self.setups.append(super()._set_up_call(request))
        return self.setups[-1]


def _run_socket(data):
    first_line, *lines = data.split(b"\n")
    choose = Random(first_line).choice
    socket = _CountingSocket(
        hold=choose(("tools", "tools", "thinking", "all")),
        limits=choose((Limits(), Limits(), _SMALL_LIMITS)),
        observe=choose((*[False] * 7, True)),
        timeouts=_TIMEOUTS,
    )
    received = []
    socket.take_output = list  # the messages stay in `connection.output`, undecoded
    for line in lines:
        if socket.connection.is_closed:
            break
        if line.startswith(b">"):
            socket.send(line[1:])
        elif line.startswith(b"<"):
            received.append(line[1:])
            socket.receive(line[1:])
        else:
            socket.advance_clock(len(line))
    if (failure := choose((None, Failure.READ_ERROR, Failure.CANCELLED))) is Failure.CANCELLED:
        run_steps(socket.connection.abandon())
    else:
        socket.close(failure)
    output = list(socket.connection.output)
    assert output == received or not socket.options.observe
    return socket, output


def _iter_call_items(output):
    """The function calls in the events from which clients take them."""
    for message in output:
        try:
            event = json.loads(message)
        except ValueError, RecursionError:
            continue
        match event:
            case {"type": "response.output_item.added" | "response.output_item.done", "item": item}:
                items = [item]
            case {
                "type": "response.created"
                | "response.completed"
                | "response.incomplete"
                | "response.failed",
                "response": {"output": list(items)},
            }:
                pass
            case _:
                continue
        for item in items:
            if get_field(item, "type") == "function_call":
                yield event["type"], item


def fuzz_socket(data):
    socket, output = _run_socket(data)
    assert len(socket.verdicts) == len([*filter(None, socket.setups)])
    for verdict in socket.verdicts:
        check_verdict([verdict])
    if socket.setups and all(socket.setups) and not socket.options.observe:
        released = [call for verdict in socket.verdicts for call in verdict.tool_calls]
        for event_type, item in _iter_call_items(output[socket.early_message_count :]):
            assert released, event_type
            if event_type in _FINAL_EVENT_TYPES:
                assert item.get("name") in [call.name for call in released], event_type
    with patch("sse_machine._socket.connection.MAX_SHALLOW_BYTES", -1):  # disables the fast path
        slow_socket, slow_output = _run_socket(data)
    assert (slow_output, slow_socket.failures) == (output, socket.failures)


def _encode_lines(direction, events, stream_id=None):
    return [direction + json.dumps(add_lane(event, stream_id)).encode() for event in events]


def build_socket_seeds():
    streams = [
        [json.loads(data) for _, data in frames if data.startswith(b"{")]
        for frames in list_scripted_streams("responses")
    ]
    calls, _, text, *_ = streams
    create = _encode_lines(b">", [build_request()])
    call_lines, text_lines = _encode_lines(b"<", calls), _encode_lines(b"<", text)
    lanes = [
        [*_encode_lines(b">", [build_request(name)]), *_encode_lines(b"<", events, name)]
        for name, events in (("a", calls), ("b", text))
    ]
    error = {"type": "error", "status": 400, "error": {"code": "bad", "message": "No."}}
    failed = {
        "type": "response.failed",
        "response": calls[0]["response"] | {"error": error["error"]},
    }
    errors = _encode_lines(b"<", [error, failed])
    steer = _encode_lines(b">", [{"type": "response.steer", "previous_response_id": "r"}])
    replies = _encode_lines(
        b"<",
        [
            {"type": "response.steer.accepted", "steer": {"id": "s"}},
            {"type": "response.steer.pending", "steer": {"id": "s"}},
            {"type": "codex.rate_limits"},
        ],
    )
    special = [build_request(generate=False), build_request(multi_agent={"enabled": True})]
    scripts = [
        *([*create, *_encode_lines(b"<", events)] for events in streams),
        [*create, *create, *call_lines, *text_lines],
        [*create, *create, *text_lines[:4], *errors, *call_lines],
        [*create, *steer, *errors[:1], *create, *call_lines],
        [*create, *text_lines[:4], *steer, *replies, text_lines[-1], *call_lines],
        [*create, *call_lines[:-3], b"." * 40, *create, *call_lines[-3:], b"." * 70],
        [*filter(None, chain.from_iterable(zip_longest(*lanes)))],
        *([*_encode_lines(b">", [request]), *text_lines] for request in special),
    ]
    return [b"\n".join([b"%d" % index, *lines]) for index, lines in enumerate(scripts)]
