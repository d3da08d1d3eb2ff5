"""The tail: the last structure that a body held, and how many there were.

It distinguishes a stream that ended after a complete frame from one that ended in a comment or in a
partial frame. It is an enum and a count, so it holds no content.
"""

from .._dialects.state import ParserState
from .._json import exceeds_depth, is_truncated_json, parse_lenient_object
from .._types.enums import TailKind

_DONE = b"[DONE]"
_KEEP_ALIVE_LITERALS = (b"ping", b"keep-alive", b"keepalive", b"heartbeat")


class Tail:
    """JSON frames are counted by `ParserState.data_events` alone, so they cost nothing here."""

    __slots__ = ("_events_before", "_kind", "_non_data_count", "_parsed")

    def __init__(self, parsed: ParserState) -> None:
        self._parsed = parsed
        self._kind = TailKind.NONE
        self._events_before = 0  # `_kind` holds only until another data event comes
        self._non_data_count = 0  # the count of structures other than data events

    @property
    def kind(self) -> TailKind:
        return (
            self._kind if self._events_before == self._parsed.data_events else TailKind.JSON_FRAME
        )

    @property
    def count(self) -> int:
        return self._parsed.data_events + self._non_data_count

    def add(self, kind: TailKind) -> None:
        """Count a structure other than a data event."""
        self._non_data_count += 1
        self.relabel(kind)

    def relabel(self, kind: TailKind) -> None:
        """Reclassify the last structure as `kind`."""
        self._kind, self._events_before = kind, self._parsed.data_events

    def rewind(self, kind: TailKind, count: int) -> None:
        """Go back to an earlier structure, which has turned out to be an invalid frame."""
        self._non_data_count = count - self._parsed.data_events
        self.relabel(kind)


def classify(data: bytes, depth: int) -> TailKind:
    """Classify the data of an event that the parser cannot decode."""
    text = data.decode("utf-8", "replace").strip().encode()
    if not text:
        return TailKind.EMPTY_DATA
    if exceeds_depth(text, depth):
        return TailKind.UNKNOWN
    if parse_lenient_object(text) is not None:
        return TailKind.JSON_FRAME
    is_truncated = (text != _DONE and _DONE.startswith(text)) or is_truncated_json(text)
    return TailKind.PARTIAL_FRAME if is_truncated else TailKind.UNKNOWN_NON_JSON


def is_keep_alive(data: bytes) -> bool:
    """Gateways send `data: ping`, or wrap a comment as data. A brace shows a malformed frame."""
    text = data.strip()
    is_comment = text.startswith(b":") and b"{" not in text and b"}" not in text
    return is_comment or text.lower() in _KEEP_ALIVE_LITERALS


def is_blank(data: bytes) -> bool:
    """Some gateways send these as keep-alives, and others in place of a frame that they lost."""
    return data.strip() in (b"", b"null")
