"""The part of HTTP/2's frame layout that is parsed and written without h2.

A plain DATA frame has some data, no flags and no more than the largest payload. In the middle of a
body h2 would only count its bytes, which takes it forty times as long as extracting them does.
Nothing here rejects a frame or ends a response.
"""

import struct

HEADER_SIZE = 9
TYPE_OFFSET, FLAGS_OFFSET, STREAM_OFFSET = 3, 4, 5  # within a frame's header
MAX_PAYLOAD_BYTES = 16_384  # the protocol's default, which is never raised
DATA, HEADERS, SETTINGS, PUSH_PROMISE, PING, GOAWAY = 0, 1, 4, 5, 6, 7
WINDOW_UPDATE, CONTINUATION = 8, 9
END_STREAM, END_HEADERS, PADDED = 0x1, 0x4, 0x8

# The length's high byte and low bytes, the type with the flags, and the stream.
_read_header = struct.Struct(">BHHI").unpack_from


def extract_data_frames(wire: bytes, start: int, stream: int) -> list[bytes]:
    """The payloads of the consecutive, complete, plain DATA frames of `stream` at `start`."""
    payloads, size = [], len(wire)
    while (first := start + HEADER_SIZE) < size:
        high, length, kind_and_flags, frame_stream = _read_header(wire, start)
        start = first + length
        if high or kind_and_flags or frame_stream != stream:
            break
        if start > size or not 0 < length <= MAX_PAYLOAD_BYTES:
            break
        payloads.append(wire[first:start])
    return payloads


def read_stream_id(frame: bytes, start: int) -> int:
    """A stream's number has 31 bits. The bit before them is reserved, and must be ignored."""
    return int.from_bytes(frame[start : start + 4], "big") & 0x7FFFFFFF


def build_window_update(stream: int, size: int) -> bytes:
    """The frame that lets the peer send `size` more bytes. Stream 0 is the whole connection."""
    return struct.pack(">BHBBII", 0, 4, WINDOW_UPDATE, 0, stream, size)
