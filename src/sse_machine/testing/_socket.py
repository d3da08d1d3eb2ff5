"""The scripted server's side of one Responses WebSocket: messages in, messages out.

Each `response.create` plays a turn. Lanes take turns, a message at a time.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from math import inf

from .._dialects.encoder import encode
from .._framing.framing import Mark
from .._framing.sse import SSE
from .._json import Json, get_field, parse_lenient_object
from .._socket.messages import STEER_ACCEPTED, Role, parse_envelope
from .._types.limits import DEFAULT_LIMITS
from ._answer import Answer
from ._turn import Turn, build_body_writes
from ._writing import BodyWriter


class SocketEnding(Enum):
    CLOSE = auto()  # with a close frame
    DISCONNECT = auto()  # with none
    RESET = auto()


type SocketAction = bytes | SocketEnding


@dataclass
class _Lane:
    stream_id: str | None
    requests: deque[bytes] = field(default_factory=deque)
    script: Iterator[SocketAction | float] | None = None  # a number is a pause in seconds
    due_at: float = 0.0
    request: bytes = b""
    response: Json = field(default_factory=dict)  # as the latest event with one had it


class ScriptedSocket:
    """`get_turn` takes a `response.create`. It is not asked for one with `generate: false`."""

    def __init__(self, get_turn: Callable[[bytes], Turn]) -> None:
        self._get_turn = get_turn
        self._lanes: dict[str | None, _Lane] = {}
        self._replies: list[SocketAction] = []

    @property
    def wake_at(self) -> float:
        """When `poll` will have more, if the client sends nothing."""
        busy_lanes = (lane for lane in self._lanes.values() if lane.script or lane.requests)
        return min((lane.due_at for lane in busy_lanes), default=inf)

    def receive(self, message: bytes) -> None:
        event = parse_lenient_object(message) or {}
        if event.get("type") == "response.create":
            stream_id = event.get("stream_id")
            self._lanes.setdefault(stream_id, _Lane(stream_id)).requests.append(message)
        elif event.get("type") == "response.steer":
            self._steer(event.get("previous_response_id"))
        else:
            error = {"type": "invalid_request_error", "message": "The event is not scripted."}
            self._replies.append(encode({"type": "error", "status": 400, "error": error}))

    def poll(self, now: float) -> list[SocketAction]:
        """Return at most one action for each lane, after any replies to commands."""
        actions, self._replies = self._replies, []
        for lane in self._lanes.values():
            if lane.requests and not lane.script:
                lane.request = lane.requests.popleft()
                lane.script = self._play(lane)
            if lane.script and lane.due_at <= now:
                action = next(lane.script, None)
                if action is None:
                    lane.script = None
                elif isinstance(action, bytes | SocketEnding):
                    actions.append(action)
                else:
                    lane.due_at = now + action
        return actions

    def _steer(self, response_id: object) -> None:
        """End that response at once, and play the next turn as its successor."""
        steer = {"id": "steer_scripted", "previous_response_id": response_id}
        for lane in self._lanes.values():
            if lane.script and lane.response.get("id") == response_id:
                ending = {"status": "incomplete", "incomplete_details": {"reason": "steered"}}
                self._replies += [
                    _encode_in_lane({"type": STEER_ACCEPTED, "steer": steer}, lane),
                    _encode_in_lane(
                        {"type": "response.incomplete", "response": lane.response | ending}, lane
                    ),
                ]
                lane.script, lane.due_at = self._play(lane), 0.0
                return
        error = {"type": "invalid_request_error", "code": "response_not_found", "message": ""}
        failure = {"error": error, "steer": {"previous_response_id": response_id, "input": ""}}
        self._replies.append(encode({"type": "response.steer.failed", **failure}))

    def _play(self, lane: _Lane) -> Iterator[SocketAction | float]:
        has_output = get_field(parse_lenient_object(lane.request), "generate") is not False
        turn = self._get_turn(lane.request) if has_output else Turn(Answer(output_tokens=0))
        writer = BodyWriter("responses")
        body = b"".join(build_body_writes(replace(turn, gzip=False, whole=False), writer))
        yield turn.delay
        if turn.status >= 300:
            error = {"type": "error", **(parse_lenient_object(body) or {}), "status": turn.status}
            yield _encode_in_lane(error, lane)
            return
        has_ended = False
        for message in _split_messages(body):
            event, envelope = parse_lenient_object(message), parse_envelope(message)
            lane.response = get_field(event, "response") or lane.response
            has_ended = envelope is not None and envelope.role in (Role.TERMINAL, Role.ERROR)
            yield _encode_in_lane(event, lane) if event and lane.stream_id else message
            if turn.pace and not has_ended:
                yield turn.pace
        if turn.ending in ("stall", "pings"):
            yield 0 if has_ended else inf
        elif turn.ending in ("clean", "error_event"):
            yield 0 if has_ended else SocketEnding.CLOSE
        else:
            yield SocketEnding.RESET if turn.ending == "reset" else SocketEnding.DISCONNECT


def _encode_in_lane(event: Json, lane: _Lane) -> bytes:
    return encode(event if lane.stream_id is None else {**event, "stream_id": lane.stream_id})


def _split_messages(body: bytes) -> Iterator[bytes]:
    """What is left of a truncated or lost event becomes a malformed message."""
    framer = SSE.framer(DEFAULT_LIMITS.body_bytes)
    for frame in (*framer.feed(body), *framer.end()):
        name, data = (b"", frame) if isinstance(frame, bytes) else frame
        if not isinstance(name, Mark):
            yield data
        elif name is not Mark.COMMENT or b"{" in data:
            yield b"{"
