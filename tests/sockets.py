"""Messages and a driver that the WebSocket tests share."""

import json

from sse_machine._call.commands import Abandon, StoreVerdict
from sse_machine._socket.call import CallSetup, RequestRefused
from sse_machine._socket.connection import SocketConnection
from sse_machine._transport.runtime import Runtime
from sse_machine._types.options import CallOptions
from sse_machine.testing import Answer
from tests.support import BASE_URL, CALLS, PATH_SCHEMA

TOOLS = [{"type": "function", "name": "remove", "parameters": PATH_SCHEMA}]
ANSWER = Answer("On it now.", tool_calls=CALLS)
TERMINAL_TYPES = ("response.completed", "response.incomplete", "response.failed", "error")


def add_lane(event, stream_id):
    return event if stream_id is None else {**event, "stream_id": stream_id}


def build_request(stream_id=None, **fields):
    request = {"type": "response.create", "model": "m", "input": "Go.", "tools": TOOLS, **fields}
    return add_lane(request, stream_id)


def build_events(answer=ANSWER, stream_id=None):
    events = (json.loads(event.partition(b"data: ")[2]) for event in answer.events("responses"))
    return [add_lane(event, stream_id) for event in events]


def extract_calls(events):
    items = (event["item"] for event in events if event["type"] == "response.output_item.done")
    calls = (item for item in items if item["type"] == "function_call")
    return [(call["name"], json.loads(call["arguments"])) for call in calls]


def extract_text(events):
    return "".join(each["delta"] for each in events if each["type"] == "response.output_text.delta")


def has_call_bytes(events):
    return "function_call" in json.dumps(events)


def read_response(socket, timeout=30):
    """Return the events of a synchronous `websockets` connection, up to a terminal one."""
    events = [json.loads(socket.recv(timeout))]
    while events[-1]["type"] not in TERMINAL_TYPES:
        events.append(json.loads(socket.recv(timeout)))
    return events


def run_steps(steps):
    try:
        while steps:
            next(steps)
    except StopIteration as stop:
        return stop.value
    return None


class VirtualSocket:
    """Drives a `SocketConnection` on a virtual clock. Each record command waits once."""

    def __init__(self, **options):
        self.now, self.verdicts = 0.0, []
        self.refusal = None  # an `ErrorNotice`, with which the ledger and `unjudged` refuse
        self.options = CallOptions(**options).apply_observe()
        self.connection = SocketConnection(
            BASE_URL, self.options, lambda: self.now, self._set_up_call
        )

    @property
    def failures(self):
        return [verdict.failure for verdict in self.verdicts]

    def record(self, command):
        if isinstance(command, StoreVerdict | Abandon):
            self.verdicts.append(getattr(command, "last", command).verdict)
            yield "wait"
            return self.verdicts[-1]
        yield "wait"
        self._check_refusal()
        return self.now < command.deadline

    def send(self, *events):
        """Like the proxy, answer a refused request with an error."""
        for message in map(_encode, events):
            try:
                run_steps(self.connection.send(message))
            except RequestRefused as refused:
                self.connection.refuse(message, refused.notice)
        return self.take_output()

    def receive(self, *events):
        for event in events:
            run_steps(self.connection.receive(_encode(event)))
        return self.take_output()

    def advance_clock(self, seconds):
        self.now += seconds
        if self.now >= self.connection.wake_at:
            run_steps(self.connection.check_timeouts())
        return self.take_output()

    def close(self, failure=None):
        run_steps(self.connection.close(failure))
        return self.take_output()

    def take_output(self):
        output = self.connection.output
        return [_decode(output.popleft()) for _ in range(len(output))]

    def _set_up_call(self, request):
        if not request.can_validate:
            return self._check_refusal()
        return CallSetup(self.options, Runtime(clock=lambda: self.now), self.record)

    def _check_refusal(self):
        if self.refusal:
            raise RequestRefused(self.refusal)


def _encode(event):
    return event if isinstance(event, bytes) else json.dumps(event).encode()


def _decode(message):
    try:
        return json.loads(message)
    except ValueError:
        return message
