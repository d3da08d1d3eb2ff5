"""Reads what routes a server's message to its response, and writes the messages that are ours.

Only the envelope is read here. The events themselves are the Responses parser's.
"""

from enum import Enum, auto
from typing import Any

import msgspec

from .._dialects.encoder import encode, parse
from .._dialects.errors import drop_blank_error
from .._dialects.responses import events
from .._json import exceeds_depth, get_field, parse_lenient_object
from .._types.limits import MAX_DEPTH

MAX_SHALLOW_BYTES = 2 * MAX_DEPTH  # valid JSON of this size cannot be too deep to decode
STEER_ACCEPTED, STEER_PENDING = "response.steer.accepted", "response.steer.pending"
DELTA_TYPES = frozenset({events.TEXT_DELTA, *events.THINKING_DELTAS, *events.CALL_DELTAS})

_REPLY_PREFIXES = ("response.steer.", "response.inject.", "content_part_buffer.")
_TERMINAL_TYPES = (events.COMPLETED, events.INCOMPLETE, events.FAILED, "response.cancelled")


class Role(Enum):
    """What a message means for the lane that it names."""

    START = auto()
    CONTENT = auto()
    TERMINAL = auto()
    ERROR = auto()
    REPLY = auto()  # to a client's command, such as `response.steer`
    OTHER = auto()  # part of no response, such as `codex.rate_limits`


class Address(msgspec.Struct, gc=False):
    """All that is needed to route a delta, which nearly every message is."""

    type: str = ""
    stream_id: str | None = None


class Envelope(msgspec.Struct, gc=False):
    type: Any = None
    stream_id: str | None = None
    sequence_number: Any = None
    error: Any = None
    response: Any = None
    item: Any = None
    delta: Any = None
    steer: Any = None

    @property
    def role(self) -> Role:
        kind = self.type if isinstance(self.type, str) else ""
        if kind in DELTA_TYPES:  # even with an `error`, as on the fast path, which reads no more
            return Role.CONTENT
        if kind.startswith(_REPLY_PREFIXES):
            return Role.REPLY
        if kind == events.CREATED:
            return Role.START
        if kind in _TERMINAL_TYPES or (kind == events.DONE and get_field(self.response, "status")):
            return Role.TERMINAL
        if kind in ("error", "response.error") or drop_blank_error(self.error):
            return Role.ERROR
        is_content = not kind or kind.startswith("response.") or self.item or self.response
        return Role.CONTENT if is_content else Role.OTHER

    @property
    def response_id(self) -> object:
        return get_field(self.response, "id")

    @property
    def may_have_call(self) -> bool:
        is_call_event = self.type in (*events.CALL_DELTAS, *events.CALL_TEXTS)
        return bool(is_call_event or self.item or get_field(self.response, "output"))

    @property
    def is_protocol_error(self) -> bool:
        return self.type == "error" and isinstance(self.error, dict) and not self.may_have_call

    @property
    def is_first_reply(self) -> bool:
        """Each command has one. A steer that was accepted has an id, and may get further ones."""
        return self.type == STEER_ACCEPTED or not get_field(self.steer, "id")


decode_address = msgspec.json.Decoder(Address).decode
_decode_envelope = msgspec.json.Decoder(Envelope).decode


def parse_envelope(message: bytes) -> Envelope | None:
    """Return `None` if `message` is no JSON object, or names its lane with no string."""
    if exceeds_depth(message, MAX_DEPTH):
        return None
    try:
        return _decode_envelope(message)
    except ValueError:  # which may be for NaN, or half of a surrogate pair
        try:
            return msgspec.convert(parse_lenient_object(message), Envelope)
        except ValueError:
            return None


def add_stream_id(event: bytes, stream_id: str) -> bytes:
    """The encoder's own events, such as a rebuilt call, name no lane."""
    envelope = parse_envelope(event)
    if envelope and envelope.stream_id == stream_id:
        return event
    return encode({**parse(event), "stream_id": stream_id})


def build_error(status: int, body: bytes, stream_id: str | None) -> bytes:
    """Return the protocol's error, for an HTTP error's `status` and `body`.

    It is one message, since a client would take a second terminal event for its next response's.
    Codex ignores an error without `status`, and openai's session takes one without
    `sequence_number` for the reply to a command.
    """
    lane = {} if stream_id is None else {"stream_id": stream_id}
    return encode({"type": "error", **parse(body), "status": status, "sequence_number": 0, **lane})


def extract_provider_error(message: bytes, envelope: Envelope) -> bytes | None:
    """Return a failure that clients raise on, without its output. They act on its code and wait."""
    if envelope.type == events.FAILED and drop_blank_error(get_field(envelope.response, "error")):
        return encode({**parse(message), "response": {**envelope.response, "output": []}})
    return message if envelope.is_protocol_error else None
