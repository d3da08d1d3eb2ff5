"""Extracts the data of plain HTTP/1.1 chunks, in a fifteenth of h11's time.

A plain chunk is hex digits, CRLF, that many bytes (at least one) and CRLF. h11 is in the same state
after such a chunk as before it, so it need not see it. Nothing here rejects a byte or ends a
response: any other input is left for h11 to validate.
"""

import re
from itertools import repeat

# h11 accepts up to twenty digits, so it accepts every line that this does.
_match_size_line = re.compile(rb"([0-9A-Fa-f]{1,16})\r\n").match
_match_partial_size_line = re.compile(rb"[0-9A-Fa-f]{1,16}\r?").fullmatch
# Data can look like a size line too, so the result must be checked against the sizes.
_split_at_size_lines = re.compile(rb"\r\n(?!0+\r)([0-9A-Fa-f]{1,16})\r\n").split
_MIN_BATCH_BYTES = 2048  # from this many bytes on, splitting is quicker than a loop


def extract_chunks(wire: bytes, start: int, body: list[bytes]) -> int:
    """Append to `body` the data of the complete plain chunks at `start`, and return where
    they end."""
    if len(wire) - start >= _MIN_BATCH_BYTES:
        start = _extract_batch(wire, start, body)
    while line := _match_size_line(wire, start):
        first = line.end()
        last = first + int(line[1], 16)
        if first == last or wire[last : last + 2] != b"\r\n":
            break
        body.append(wire[first:last])
        start = last + 2
    return start


def _extract_batch(wire: bytes, start: int, body: list[bytes]) -> int:
    """Extract all chunks but the last, or none if any payload differs from its declared size."""
    before, *parts = _split_at_size_lines(b"\r\n" + wire[start:])
    sizes, payloads = parts[:-2:2], parts[1:-2:2]
    if before or not payloads or [*map(len, payloads)] != [*map(int, sizes, repeat(16))]:
        return start
    body += payloads
    return len(wire) - len(parts[-1]) - len(b"\r\n") - len(parts[-2])


def extract_partial_chunk(wire: bytes, start: int, body: list[bytes]) -> bytes:
    """If `wire` ends inside the data of the chunk at `start`, append the received data to `body`.

    Return a size line that makes the rest a chunk of its own, or `b""` if nothing was extracted.
    """
    line = _match_size_line(wire, start)
    if not line or (missing := line.end() + int(line[1], 16) - len(wire)) <= 0:
        return b""
    body.append(wire[line.end() :])
    return b"%x\r\n" % missing


def get_chunk_wire_size(wire: bytes, start: int) -> int:
    """The length on the wire of the chunk at `start`, or 0 if its size line is not a plain one."""
    line = _match_size_line(wire, start)
    size = int(line[1], 16) if line else 0
    return len(line[0]) + size + 2 if line and size else 0


def ends_in_size_line(wire: bytes, start: int) -> bool:
    """Whether all that is left from `start` is the beginning of a plain size line."""
    return _match_partial_size_line(wire, start) is not None
