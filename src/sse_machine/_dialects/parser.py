"""The parser interface: converts one response's events into `ParserState`.

A parser decides nothing. It raises `Halt` when parsing stops: with `DONE_MARKER` at the terminal
event, with `INVALID_FRAME` for a field of an impossible type, or through `halt_on`. No input may
make it raise anything else. Whatever it keeps for `turn` goes in a `Text` or a `StoredJson`, which
count against the content limit.

An event's type derives from `ErrorFields`, so that every gateway's shape of error is found. A fast
path's type derives from `ErrorIndicators[None]`, which rejects them all. Arguments that came as an
object also go through `check_object_arguments`, which finds duplicate keys.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from msgspec.json import Decoder

from .._types.events import ToolCall
from .._types.rules import InvalidFrame, Rule
from .._types.spec import CallSpec
from .state import ParserState

Message = dict[str, Any]

PENDING_STATUSES = ("queued", "in_progress")  # of a background job, in each API that has them
UNFINISHED_STATUSES = (*PENDING_STATUSES, "cancelled", "failed")


class Parser(ABC):
    # Decoders for one event and for a non-streaming response. Their types name only the fields that
    # are read.
    chunk_decoder: ClassVar[Decoder[Any]]
    document_decoder: ClassVar[Decoder[Any]]
    # A terminal event that is not JSON. A route contract can waive only such an event.
    end_literal: ClassVar[bytes | None] = None
    # Names of events that are comments, whatever their data.
    comment_names: ClassVar[tuple[bytes, ...]] = ()

    __slots__ = ()

    @abstractmethod
    def __init__(self, parsed: ParserState, spec: CallSpec | None) -> None:
        """`spec` is `None` when the request is not known."""

    @staticmethod
    @abstractmethod
    def matches_shape(name: bytes, fields: Mapping[str, Any]) -> bool:
        """Whether an event or a non-streaming response has this dialect's shape, and no other's."""

    def read_fast_path(self, frames: list[Any], start: int) -> int:
        """The fast path for the events that make up nearly all of a stream.

        Parse frames from `start` while each adds at most a delta of text, thinking or an open
        call's arguments, and return the index of the first unparsed frame. The result must equal
        `read`'s, and each frame counts in `data_events`. It never raises: it stops at a frame that
        could exceed a limit, and at a call's fragment after a finish reason.
        """
        return start

    def is_redundant_terminator(self, data: bytes) -> bool:
        """Whether non-JSON `data` is another API's terminal event, which a gateway has appended."""
        return False

    @abstractmethod
    def read(self, name: bytes, chunk: Any) -> None:
        """Parse one decoded event. `name` is empty if it has none."""

    @abstractmethod
    def read_document(self, document: Any) -> None:
        """Parse a decoded non-streaming response, and halt with `DONE_MARKER` if its status is
        final.

        Any object decodes, so set `lacks_response_fields` if it has none of this dialect's.
        """

    def end(self) -> None:  # noqa: B027 - most dialects have nothing to do here
        """Handle a clean EOF. Halt with `DONE_MARKER` if that proves the stream complete."""

    def close(self) -> None:  # noqa: B027
        """Finalize the parser state, whatever stopped the parsing."""

    @abstractmethod
    def turn(self, calls: Sequence[ToolCall]) -> list[Message]:
        """The assistant's turn as the provider requires it sent back. `calls` are the validated
        ones."""


def get_text_field(fields: Mapping[str, Any], key: str) -> str:
    value = fields.get(key)
    return value if type(value) is str else require_text(value)


def require_text(value: object) -> str:
    """The value of a field that can only be text or absent."""
    if value is not None and not isinstance(value, str):
        raise InvalidFrame(Rule.FIELD_TYPE)
    return value or ""


def get_object_field(fields: Mapping[str, Any], key: str) -> dict[str, Any]:
    """A field that can only be an object or empty."""
    value = fields.get(key)
    if value and not isinstance(value, dict):
        raise InvalidFrame(Rule.FIELD_TYPE)
    return value or {}


def get_request_arguments(call: ToolCall) -> str:
    """The original string, or `{}` if it was blank, which providers reject in a request."""
    return call.raw_arguments if "{" in call.raw_arguments else "{}"
