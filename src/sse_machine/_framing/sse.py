"""Splits a body into the events of the WHATWG event-stream format, and writes such events.

`_read_lines` implements the full standard. Nearly every event that a provider sends is plain,
though: an optional `event: ` line, one `data: ` line and a blank line. Those are split without a
loop iteration for each line, into the same frames that `_read_lines` would.
"""

import re
from collections.abc import Sequence

from .framing import EventFrame, Frame, Framing, Mark

_BOM = b"\xef\xbb\xbf"
_LF, _CR = b"\n\r"
_FIELDS = (b"data", b"event", b"id", b"retry")
_BLANK_RUN = re.compile(rb"\n\n\n+")
_MIN_CHUNK_BYTES = 1024

# The second branch matches the remainder from the first other input, and has an empty name.
_find_named_events = re.compile(rb"event: (.+)\ndata: (.*)\n\n|(?s:.+)").findall
_match_plain_start = re.compile(rb"(?:event: ([^\r\n]++)\r?\n)?data: ").match


def _split_plain_events(run: bytes) -> Sequence[Frame]:
    """The events of `run`, which ends in a blank line, if all are plain and alike; else none."""
    if run.startswith(b"data: "):
        # From the right, the search looks for the rare LF and not for the space: twice as quick.
        values = run[6:-2].rsplit(b"\n\ndata: ")
        return () if _LF in b"".join(values) else values
    events = _find_named_events(run)
    return events if events[-1][0] else ()


class Framer:
    """Splits bytes into frames. Frames after an `OVERSIZE` frame are undefined."""

    __slots__ = (
        "_after_cr",
        "_data",
        "_is_between_events",
        "_limit",
        "_line",
        "_line_size",
        "_name",
        "_plain_end",
        "_plain_name",
        "_plain_overhead",
        "_plain_start",
        "_size",
        "_start",
    )

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._start: bytes | None = b""  # the first bytes, while they may still be a BOM
        self._after_cr = False
        self._line: list[bytes] = []  # the chunks of an incomplete line
        self._line_size = 0
        self._data: list[bytes] = []
        self._name = b""
        self._size = 0  # of the event's data lines so far
        self._is_between_events = True  # with nothing carried over
        # The bytes around the data of the last plain event, and its name. The next is often alike.
        self._plain_start = self._plain_end = self._plain_name = b""
        self._plain_overhead = 1  # the size of those bytes; until there are any, no read fits it

    def feed(self, data: bytes) -> list[Frame]:
        # A live stream usually delivers one complete event in each read.
        if self._is_between_events and (size := len(data)) <= self._limit:
            value = data.removeprefix(self._plain_start).removesuffix(self._plain_end)
            if size - len(value) != self._plain_overhead:
                value = self._match_plain_event(data)
            if _LF not in value and _CR not in value:
                return [(self._plain_name, value) if self._plain_name else value]

        if _CR in data or self._after_cr:
            data = self._to_lf(data)
        if self._start is not None:
            data = self._skip_bom(self._start + data)
        frames: list[Frame] = []
        if _LF in data and len(data) <= self._limit:
            # A blank line ends any event, so only complete events lie between two of them.
            first, last = data.find(b"\n\n") + 2, data.rfind(b"\n\n") + 2
            if first < last and (events := _split_plain_events(data[first:last])):
                self._read_lines(data[:first], frames)
                frames += events
                data = data[last:]
        self._read_lines(data, frames)
        self._is_between_events = not (
            self._line or self._data or self._name or self._after_cr or self._start
        )
        return frames

    def end(self) -> list[Frame]:
        """The frames that lack only their line ends, which WHATWG itself would drop."""
        if self._is_between_events:
            return []
        if self._line and any(field.startswith(self._line[0]) for field in _FIELDS):
            return [(Mark.TRUNCATED, b"")]
        frames: list[Frame] = []
        self._read_lines((self._start or b"") + b"\n\n", frames)
        return frames

    def _match_plain_event(self, data: bytes) -> bytes:
        """Return what lies between a plain event's start and end, or a line end if either is
        absent."""
        end = b"\n\n" if data.endswith(b"\n\n") else b"\r\n\r\n"
        if not (data.endswith(end) and (start := _match_plain_start(data))):
            return b"\n"
        self._plain_name, self._plain_end, self._start = start[1] or b"", end, None
        self._plain_start = prefix = start[0]
        self._plain_overhead = len(prefix) + len(end)
        return data[len(prefix) : -len(end)]

    def _skip_bom(self, data: bytes) -> bytes:
        if len(data) < len(_BOM) and _BOM.startswith(data):
            self._start = data
            return b""
        self._start = None
        return data.removeprefix(_BOM)

    def _to_lf(self, data: bytes) -> bytes:
        # A CR ends its line at once, so that an event never waits for the next read.
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        without_cr = data.replace(b"\r", b"")
        if without_cr.replace(b"\n", b"\r\n") == data:  # only CRLF; faster than a two-byte search
            return without_cr
        lines = data.splitlines()  # for bytes, at exactly CR, LF and CRLF
        if self._after_cr or data.endswith(b"\n"):
            lines.append(b"")
        return b"\n".join(lines)

    def _read_lines(self, data: bytes, frames: list[Frame]) -> None:
        if _LF in data:
            if data.endswith(b"\n\n\n"):
                data = _BLANK_RUN.sub(b"\n\n", data)  # or each blank line costs an iteration
            *lines, data = data.split(b"\n")
            if self._line:
                self._finish_line(lines)
            for line in lines:
                if not line:
                    self._dispatch(frames)
                elif self._size + len(line) > self._limit:
                    frames.append((Mark.OVERSIZE, b""))
                elif line[:6] == b"data: ":
                    self._data.append(line[6:])
                    self._size += len(line)
                elif line[:7] == b"event: ":
                    self._name = line[7:]
                else:
                    self._read_field(line, frames)
        if data:
            self._buffer_partial_line(data)
        if self._size + self._line_size > self._limit:
            frames.append((Mark.OVERSIZE, b""))

    def _buffer_partial_line(self, chunk: bytes) -> None:
        """Large chunks are buffered as they are. Small ones are joined, to bound the
        object count."""
        if self._line and len(self._line[-1]) < _MIN_CHUNK_BYTES:
            self._line[-1] += chunk
        else:
            self._line.append(chunk)
        self._line_size += len(chunk)

    def _finish_line(self, lines: list[bytes]) -> None:
        """Prepend the buffered chunks to `lines[0]`, which is the rest of their line."""
        chunks, size = [*self._line, lines[0]], self._size + self._line_size + len(lines[0])
        self._line, self._line_size = [], 0
        if chunks[0].startswith(b"data: ") and size <= self._limit:
            # An image is megabytes on one line. Dropping the prefix first copies it only once.
            chunks[0] = chunks[0][6:]
            self._data.append(b"".join(chunks))
            self._size = size
            del lines[0]
        else:
            lines[0] = b"".join(chunks)

    def _read_field(self, line: bytes, frames: list[Frame]) -> None:
        """Any line but `data` or `event` with a space after its colon."""
        field, _, value = line.partition(b":")
        if field == b"data":
            self._data.append(value)
            self._size += len(line)
        elif field == b"event":
            self._name = value
        elif not field:
            frames.append((Mark.COMMENT, value))
        elif field in (b"id", b"retry"):
            frames.append((Mark.ID if field == b"id" else Mark.RETRY, value.removeprefix(b" ")))
        else:
            frames.append((Mark.NON_FIELD_LINE, line))

    def _dispatch(self, frames: list[Frame]) -> None:
        if self._data:
            data = b"\n".join(self._data)
            frames.append((self._name, data) if self._name else data)
            self._data.clear()
        elif self._name:
            frames.append((Mark.NAME_ONLY, self._name))
        self._name = b""
        self._size = 0


def _encode(events: Sequence[EventFrame]) -> bytes:
    if len(events) == 1 and type(only := events[0]) is bytes and _LF not in only:
        return b"data: %b\n\n" % only  # a live stream is forwarded one event at a time
    written: list[bytes] = []
    for event in events:
        name, data = (b"", event) if isinstance(event, bytes) else event
        if _LF in data:
            data = data.replace(b"\n", b"\ndata: ")
        if name:
            written += (b"event: ", name, b"\ndata: ", data, b"\n\n")
        else:
            written += (b"data: ", data, b"\n\n")
    return b"".join(written)


SSE = Framing(media_type="text/event-stream", framer=Framer, encode=_encode, comment=b":\n\n")
