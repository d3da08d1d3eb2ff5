"""What the relay needs from a dialect, so that an SDK assembles exactly what was validated.

The parsers accept non-canonical streams that SDKs misread, such as two calls at one index. An
encoder makes them canonical, and leaves a canonical stream unchanged. It gets only events that the
parser has already accepted, so the fields that the parser checked have their types.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from msgspec.json import Decoder

from .._framing.framing import EventFrame, NamedEvent, to_named_event
from .._json import Json, encode_json_text
from .._types.enums import ToolKind
from .._types.events import ToolCall
from .parser import Message, Parser, get_request_arguments

MAX_CHOICES = 128  # validated separately; OpenAI's limit on `n`, the highest of any provider
MAX_REPEATED_ID_LENGTH = 1024

_MAX_INTEGER_DIGITS = 640  # digits; the lowest that Python's own limit on `int` can be
_decode_object = Decoder(Json).decode


@dataclass(frozen=True, slots=True)
class ErrorNotice:
    """What a gateway sends its client instead of a response. `provider_fields` are those of the
    provider's own error, and replace ours."""

    status: int
    code: str
    message: str
    provider_fields: Json = field(default_factory=dict)

    @property
    def is_retryable(self) -> bool:
        return self.status >= 500 or self.status in (408, 429)


def build_error_notice(status: int, code: str, reason: object) -> ErrorNotice:
    return ErrorNotice(status, code, f"sse-machine: {reason}")


class Encoder(ABC):
    """Encodes one response for the client."""

    # An event that every client skips, for those that `keep_alive_event` would mislead.
    ping: ClassVar[NamedEvent | None] = None
    # Whether the API's own clients raise only if the connection breaks after `error_events`.
    aborts_after_error: ClassVar[bool] = False
    # Whether this client removes a block whose stop event says `incomplete`.
    client_drops_incomplete = False

    def __init__(self, parser: Parser) -> None:  # noqa: B027 - most do not use the parser
        pass

    @abstractmethod
    def normalize(self, name: bytes, data: bytes) -> list[NamedEvent]:
        """The events that replace this one, whether they are then forwarded or buffered."""

    def normalize_fast_path(self, frames: Sequence[EventFrame]) -> Sequence[EventFrame]:
        """The same for a run of frames that `Parser.read_fast_path` took. This one is hot."""
        return [event for frame in frames for event in self.normalize(*to_named_event(frame))]

    @abstractmethod
    def keep_alive_event(self, first_buffered: bytes) -> NamedEvent | None:
        """An event that adds no content, and resets the stall timers above an SDK.

        Called once, with the data of the first buffered event, before that is normalized.
        """

    def before_keep_alive(self) -> list[NamedEvent]:
        """What an SDK must receive before a keep-alive. Called each time that one is sent."""
        return []

    def build_placeholder_event(self, is_first: bool) -> NamedEvent | None:
        """A keep-alive that has nothing of this response, so that any attempt may follow it."""
        return self.ping

    def rewrite_after_placeholder(self, start_events: Sequence[NamedEvent]) -> Sequence[NamedEvent]:
        """Return the start events, rewritten so that they may follow a placeholder event."""
        return start_events

    def is_argument_delta(self, name: bytes, data: bytes) -> bool:
        """Whether a normalized event has only a delta of a call's arguments.

        Once the buffer is large, such events are dropped, and `release` must rebuild their calls.
        """
        return False

    @abstractmethod
    def release(
        self, buffered: Sequence[NamedEvent], calls: Sequence[ToolCall], turn: list[Message]
    ) -> Iterable[NamedEvent]:
        """The events from the first tool fragment on, with the validated calls made canonical."""

    def split_choices(self, document: bytes) -> Iterable[bytes]:
        """Split a non-streaming response into one response per choice. Empty if that fails.

        The envelope is repeated in each response, so it must be kept small.
        """
        return []

    def build_closing_events(self) -> list[NamedEvent]:
        """Return what must precede a rejection, so that the SDK does not reconnect by itself."""
        return []

    @abstractmethod
    def error_body(self, notice: ErrorNotice) -> Json:
        """The body of an error response, in the shape that this API's clients read."""

    @abstractmethod
    def error_events(self, notice: ErrorNotice) -> list[NamedEvent]:
        """The events that make this API's clients raise in the middle of a stream."""


def parse(data: bytes) -> Json:
    """A parser skips unknown fields, so an accepted event may contain what msgspec rejects."""
    try:
        return _decode_object(data)
    except ValueError, RecursionError:
        event: Json = json.loads(data.decode("utf-8", "replace"), parse_int=_parse_integer)
        return event


def _parse_integer(digits: str) -> float:
    return int(digits) if len(digits) <= _MAX_INTEGER_DIGITS else float(digits)


def encode(event: Json) -> bytes:
    return encode_json_text(event).encode("utf-8", "backslashreplace")


def named(event: Json, data: bytes | None = None) -> NamedEvent:
    """An event under the name of its type: parsers dispatch on the type, SDKs on the name."""
    kind: str = event["type"]
    return kind.encode() if kind.isprintable() else b"", data or encode(event)


def parse_typed(name: bytes, data: bytes) -> tuple[Json, bytes | None]:
    """The event with its `type` filled in as a parser does, and `data` if it is unchanged."""
    event = parse(data)
    if event.get("type"):
        return event, data
    return {**event, "type": name.decode("utf-8", "replace")}, None


def build_openai_error(notice: ErrorNotice) -> Json:
    error_type = "server_error" if notice.is_retryable else "invalid_request_error"
    error = {"message": notice.message, "type": error_type, "code": notice.code}
    return error | notice.provider_fields


def get_arguments_text(call: ToolCall) -> str:
    return call.raw_arguments if call.kind is ToolKind.CUSTOM else get_request_arguments(call)
