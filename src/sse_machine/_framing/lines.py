"""Splits a body into lines that each hold one JSON value, and writes such lines.

A line ends at LF. Blank lines are ignored, and every other line is an event, so a malformed one
reaches the frame dispatcher and is rejected there. A last line with no LF counts only at a clean
EOF.
"""

import codecs
from collections.abc import Sequence

from .framing import EventFrame, Frame, Framing, Mark, to_named_event

_LF = ord("\n")
# The prefixes of a web page and an SSE stream. Their lines are non-events, not malformed events.
_OTHER_FORMATS = (b"<", b"data:", b"event:")
# Python's `splitlines`, and so httpx's `iter_lines`, also ends a line at each of these.
_UNICODE_BREAKS = {chr(code).encode(): b"\\u%04x" % code for code in (0x85, 0x2028, 0x2029)}


class LineFramer:
    """Frames after an `OVERSIZE` frame are undefined."""

    __slots__ = ("_is_between_lines", "_is_lines", "_limit", "_rest")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._rest = bytearray()  # the start of an incomplete line
        self._is_lines: bool | None = None  # unknown until the first line that is not blank
        self._is_between_lines = False

    def feed(self, data: bytes) -> list[Frame]:
        if self._is_between_lines:
            # A live stream usually delivers one complete line in each read.
            line = data.removesuffix(b"\n")
            if line != data and _LF not in line and len(line) <= self._limit and line.strip():
                return [line]
        lines, rest = data.split(b"\n"), self._rest
        last = lines.pop()
        may_be_oversize = len(rest) + len(data) > self._limit
        if rest and lines:
            lines[0] = b"".join((rest, lines[0]))
            rest.clear()
        rest += last
        if self._is_lines and not may_be_oversize:
            frames: list[Frame] = [*filter(bytes.strip, lines)]
        else:
            frames = [*filter(None, map(self._to_frame, lines))]
        self._is_between_lines = bool(self._is_lines and not rest)
        return [*frames, _OVERSIZE] if len(rest) > self._limit else frames

    def end(self) -> list[Frame]:
        return self.feed(b"\n")

    def _to_frame(self, line: bytes) -> Frame | None:
        if len(line) > self._limit:
            return _OVERSIZE
        if self._is_lines is None:
            line = line.removeprefix(codecs.BOM_UTF8)
        if not line.strip():
            return None
        if self._is_lines is None:
            self._is_lines = not line.lstrip().startswith(_OTHER_FORMATS)
        return line if self._is_lines else (Mark.NON_FIELD_LINE, line)


_OVERSIZE = (Mark.OVERSIZE, b"")


def _encode(events: Sequence[EventFrame]) -> bytes:
    """Events are valid JSON, where CR and LF can only be whitespace and other breaks only text."""
    lines = [to_named_event(event)[1].replace(b"\n", b" ") for event in events]
    written = b"\n".join([*lines, b""]).replace(b"\r", b"")
    if not written.isascii():
        for character, escape in _UNICODE_BREAKS.items():
            written = written.replace(character, escape)
    return written


JSON_LINES = Framing(
    media_type="application/x-ndjson",
    framer=LineFramer,
    encode=_encode,
    # Ollama's Python client raises on an empty line, but a space before the next line is valid
    # JSON.
    comment=b" ",
    starts_like_document=True,
)
