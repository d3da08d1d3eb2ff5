"""Simulates one Responses WebSocket, with several lanes and several responses in each."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from math import inf
from typing import Any

from ..._call.commands import RecordCommand, StoreVerdict
from ..._dialects import find_dialect
from ..._dialects.encoder import encode, parse
from ..._dialects.tool_format import Function
from ..._framing.sse import SSE
from ..._json import Json
from ..._response.machine import StreamMachine
from ..._socket.call import CallSetup, Record, Steps
from ..._socket.connection import SocketConnection
from ..._transport.runtime import Runtime
from ..._types.enums import Failure
from ..._types.limits import Timeouts
from ..._types.options import CallOptions, HoldOption
from ..._validator.verdict import Verdict
from .._scripts import find_script
from .._scripts.script import Reply
from .._socket import ScriptedSocket, SocketEnding
from .._turn import Ending, Turn
from .base import BASE_URL, MODEL, Invariants
from .fault_invariants import has_calls_of
from .replies import TOOL_NAMES, make_reply
from .seeded import SeededRandom

_STREAM_IDS = (None, "a", "b")
_FAULTS = (*["none"] * 8, "of the dialect", "error status", "truncated")
_ENDINGS: tuple[Ending, ...] = ("clean", "dirty", "stall", "error_event", "error_event")
_HOLDS: tuple[HoldOption, ...] = ("tools", "tools", "thinking", "all")
_TERMINAL_TYPES = ("response.completed", "response.incomplete", "response.failed", "error")


@dataclass
class Exchange:
    """One `response.create`, and what became of it."""

    stream_id: str | None
    reply: Reply
    fault: str
    turn: Turn
    verdicts: list[Verdict]
    is_interrupted: bool = False  # by the end of the socket, or by a stall ahead of it in its lane
    delivered: Verdict | None = None  # by a fresh machine, which stands in for the client's SDK


class SocketRun:
    def __init__(self, random: SeededRandom) -> None:
        self._random, self._now, self._hold = random, 0.0, random.pick(_HOLDS)
        self.exchanges = [self._make_exchange(number) for number in range(1, random.below(5) + 2)]
        self.extra_message_count = 0

    def __str__(self) -> str:
        words = (
            f"lane {each.stream_id}, {each.fault}, {each.turn.ending}" for each in self.exchanges
        )
        return f"responses, WebSocket, hold {self._hold}: {'; '.join(words)}"

    def run(self) -> None:
        options = CallOptions(hold=self._hold, timeouts=Timeouts(idle=1e4, progress=1e3))
        unrecorded = iter(self.exchanges)
        runtime = Runtime(clock=lambda: self._now)
        connection = SocketConnection(
            BASE_URL,
            options,
            runtime.clock,
            lambda _: CallSetup(options, runtime, _open_record(next(unrecorded))),
        )
        server = ScriptedSocket(lambda message: self.exchanges[parse(message)["user"]].turn)
        for index, exchange in enumerate(self.exchanges):
            _run_steps(connection.send(message := _build_request(index, exchange.stream_id)))
            server.receive(message)
        while not (connection.is_closed or connection.is_idle):
            self._now = max(self._now, min(server.wake_at, connection.wake_at))
            for action in server.poll(self._now):
                if isinstance(action, bytes):
                    _run_steps(connection.receive(action))
                    continue
                for exchange in self.exchanges:
                    exchange.is_interrupted |= not exchange.verdicts
                is_normal = action is SocketEnding.CLOSE
                _run_steps(connection.close(None if is_normal else Failure.READ_ERROR))
            _run_steps(connection.check_timeouts())
        self._assemble([(parse(message), message) for message in connection.output])

    def _make_exchange(self, number: int) -> Exchange:
        random, script = self._random, find_script("responses")
        reply, fault = make_reply(random, number), random.pick(_FAULTS)
        events, ending = script.stream(reply).events(), _ENDINGS[0]
        if fault == "of the dialect" and reply.calls:
            # A second start event is the next response's, if one is queued in the lane.
            events = random.pick(script.faults[1:])(reply)
        elif fault == "truncated":
            events, ending = events[: random.below(len(events))], random.pick(_ENDINGS)
        elif fault != "error status":
            fault, events = "none", random.pick(script.quirks[:2])(events)
        status = random.pick((400, 429, 500)) if fault == "error status" else 200
        body = SSE.encode([*map(script.to_frame, events)]) if status == 200 else b""
        turn = Turn(body, ending=ending, status=status, pace=random.pick((0, 0, 1)))
        return Exchange(random.pick(_STREAM_IDS), reply, fault, turn, [])

    def _assemble(self, events: list[tuple[Json, bytes]]) -> None:
        for stream_id in _STREAM_IDS:
            lane_events = (each for each in events if each[0].get("stream_id") == stream_id)
            is_stalled = False
            for exchange in (each for each in self.exchanges if each.stream_id == stream_id):
                exchange.delivered = _read_response(lane_events)
                exchange.is_interrupted |= is_stalled
                is_stalled |= exchange.turn.ending == "stall"
            self.extra_message_count += len([*lane_events])


def check_socket(run: SocketRun) -> Invariants:
    yield "a message followed its lane's last response", not run.extra_message_count
    for exchange in run.exchanges:
        yield "a response did not have one verdict", len(exchange.verdicts) == 1
        yield "the SDK got no terminal event", exchange.delivered is not None
        if not (exchange.verdicts and (actual := exchange.delivered)):
            continue
        verdict, reply = exchange.verdicts[0], exchange.reply
        if verdict.ok:
            is_exact = has_calls_of(reply, actual) and actual.text == "".join(reply.text)
            yield "a malformed response was accepted", exchange.fault == "none"
            yield "the SDK did not get what was validated", actual.ok and is_exact
        else:
            is_excused = exchange.fault != "none" or exchange.is_interrupted
            yield "a rejection disturbed another response", is_excused
            yield "part of a call reached the SDK", not actual.observation.tool_call_count
            yield "the SDK was not made to raise", actual.failure == "provider_error"


def _open_record(exchange: Exchange) -> Record:
    def record(command: RecordCommand) -> Steps[Any]:
        yield inf  # as if the ledger made it wait
        if isinstance(command, StoreVerdict):
            exchange.verdicts.append(command.verdict)
            return command.verdict
        return True

    return record


@cache
def _build_request(index: int, stream_id: str | None) -> bytes:
    tools = find_dialect("responses").tools
    declared = tools.declare([Function(name, "", {"type": "object"}) for name in TOOL_NAMES])
    request = {"type": "response.create", "model": MODEL, "user": index, "stream_id": stream_id}
    return encode(request | tools.build_request_fields(declared))


def _run_steps(steps: Steps[Any] | None) -> None:
    for _ in steps or ():
        pass


def _read_response(events: Iterator[tuple[Json, bytes]]) -> Verdict | None:
    """Read to the next terminal event, as a client does. It gets `None` if it would wait on."""
    machine = StreamMachine(dialect="responses")
    for event, message in events:
        machine.feed(b"data: %b\n\n" % message)
        if event["type"] in _TERMINAL_TYPES:
            break
    return machine.verdict
