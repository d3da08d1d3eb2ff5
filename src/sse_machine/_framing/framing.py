"""The framing interface: decodes a body into frames, and encodes events.

A framer's output never depends on how the reads were split, and no input makes it raise: malformed
bytes are reported as a marked frame.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol


class Mark(Enum):
    """What a body can hold besides events."""

    COMMENT = auto()
    ID = auto()
    RETRY = auto()
    NAME_ONLY = auto()  # a block with `event` and no `data`
    NON_FIELD_LINE = auto()  # a line that is not an SSE field
    TRUNCATED = auto()  # the input ended inside a frame
    CORRUPT = auto()  # a checksum or a length is wrong, so nothing after it can be trusted
    OVERSIZE = auto()  # larger than `Limits.event_bytes`
    DOCUMENT = auto()  # a non-streaming response, which is the entire body
    OVERSIZE_DOCUMENT = auto()  # larger than `Limits.content_bytes`

    __hash__ = object.__hash__  # Enum's is written in Python


# An event's name, which may be empty, and its data.
NamedEvent = tuple[bytes, bytes]
# An unnamed event is just its data: that is nearly every frame, and it costs no allocation.
EventFrame = bytes | NamedEvent
Frame = bytes | tuple[bytes | Mark, bytes]


class Framer(Protocol):
    """Splits one body into frames. Frames after a truncated, corrupt or oversize one
    are undefined."""

    def feed(self, data: bytes) -> list[Frame]:
        """Return the frames that `data` completes."""

    def end(self) -> list[Frame]:
        """Return what is left when the body has ended cleanly."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Framing:
    """One way to put events into a body."""

    media_type: str
    framer: Callable[[int], Framer]  # takes the size of the largest event
    encode: Callable[[Sequence[EventFrame]], bytes]
    # Keep-alive bytes that every client skips. Empty if the framing has none.
    comment: bytes = b""
    # Whether a stream starts with `{`, so that only its media type distinguishes it from a
    # non-streaming response.
    starts_like_document: bool = False


def to_named_event(event: EventFrame) -> NamedEvent:
    return (b"", event) if isinstance(event, bytes) else event
