"""Splits a body into the binary frames of AWS's event streams.

A frame is a prelude (its total length, the length of its headers, and a CRC32 of those two), the
headers, a payload, and a CRC32 of all that. No length is trusted before its checksum has passed,
and no payload is emitted before the frame's has.

Bedrock uses the format in two ways. In `EVENT_STREAM` a header names the event and the payload is
its data. In `CHUNK_STREAM` each payload wraps one of the model's own events in base64.
"""

import json
from collections.abc import Mapping
from struct import Struct
from typing import Any
from zlib import crc32

import msgspec

from .._json import exceeds_depth, parse_bounded_object
from .aws_writer import encode_chunks, encode_events
from .framing import Frame, Framing, Mark

_MEDIA_TYPE = "application/vnd.amazon.eventstream"
_read_prelude, _read_checksum = Struct(">III").unpack_from, Struct(">I").unpack_from
_PRELUDE_SIZE = 12
_OVERHEAD = 16  # the prelude and the last checksum
_MAX_HEADERS_BYTES = 128 * 1024  # the format's own limit
# The sizes of header values, by the number of their type. Bytes and strings state their own.
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
_BYTES, _STRING = 6, 7

_PING = b"ping"  # AWS's clients skip an event whose name they do not know
_NO_EVENTS = (_PING, b"initial-response")
_MAX_CACHED_HEADERS = 32
_MAX_TEXT_BYTES = 64 * 1024
_MAX_WRAPPER_DEPTH = 32
_CORRUPT = (Mark.CORRUPT, b"")


class EventFramer:
    """Returns each frame as an event's name and data. An exception is an event named `error`."""

    __slots__ = ("_is_first", "_is_text", "_limit", "_names", "_needed", "_pending")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pending = bytearray()  # the start of a frame
        self._needed = _PRELUDE_SIZE  # the size that it needs before parsing continues
        # A stream repeats a few blocks of headers byte for byte, so each is parsed only once.
        self._names: dict[bytes, bytes] = {}
        self._is_first = True
        self._is_text = False

    def feed(self, data: bytes) -> list[Frame]:
        if pending := self._pending:
            if self._is_text:
                pending += data[: _MAX_TEXT_BYTES - len(pending)]
                return []
            pending += data
            if len(pending) < self._needed:
                return []
            data = bytes(pending)
            pending.clear()

        frames: list[Frame] = []
        start, size, needed = 0, len(data), _PRELUDE_SIZE
        while size - start >= _PRELUDE_SIZE:
            total, headers_size, checksum = _read_prelude(data, start)
            if crc32(data[start : start + 8]) != checksum:
                return [*frames, _CORRUPT] if frames else self._read_invalid_prelude(data)
            if total > self._limit:
                return [*frames, (Mark.OVERSIZE, b"")]
            if headers_size > total - _OVERHEAD or headers_size > _MAX_HEADERS_BYTES:
                return [*frames, _CORRUPT]
            if total > size - start:
                needed = total
                break
            middle, end = start + _PRELUDE_SIZE + headers_size, start + total - 4
            if crc32(data[start:end]) != _read_checksum(data, end)[0]:
                return [*frames, _CORRUPT]
            headers, payload = data[start + _PRELUDE_SIZE : middle], data[middle:end]
            name = self._names.get(headers)
            frames.append((name, payload) if name else self._read_frame(headers, payload))
            start += total
        if start < size:
            pending += data[start:]
            self._needed = needed
        return frames

    def end(self) -> list[Frame]:
        rest = bytes(self._pending)
        if self._is_text or (rest and self._starts_with_text(rest)):
            return [(Mark.NON_FIELD_LINE, rest)]
        return [(Mark.TRUNCATED, b"")] if rest else []

    def _starts_with_text(self, data: bytes) -> bool:
        """Each length in a real prelude starts with a zero byte, and text has none."""
        return self._is_first and 0 not in data[:_PRELUDE_SIZE]

    def _read_invalid_prelude(self, data: bytes) -> list[Frame]:
        """A web page or a JSON error with the status 200 is a different format, not a malformed
        event stream."""
        if not self._starts_with_text(data):
            return [_CORRUPT]
        self._is_text = True
        self._pending += data[:_MAX_TEXT_BYTES]
        return []

    def _read_frame(self, block: bytes, payload: bytes) -> Frame:
        self._is_first = False
        headers = _parse_headers(block)
        if headers is None:
            return _CORRUPT
        name = headers.get(b":event-type", b"")
        # The service model lists its exceptions among the events, so one may come as either.
        if headers.get(b":message-type") in (b"exception", b"error") or name.endswith(b"Exception"):
            return b"error", _describe_error(headers, payload)
        if name in _NO_EVENTS:
            return Mark.COMMENT, b""
        if not name:
            return Mark.NON_FIELD_LINE, payload
        if len(self._names) < _MAX_CACHED_HEADERS:
            self._names[block] = name
        return name, payload


def _parse_headers(block: bytes) -> dict[bytes, bytes] | None:
    """`None` for what botocore rejects: a duplicate name, an unknown type or a truncated value."""
    headers: dict[bytes, bytes] = {}
    offset = 0
    while offset < len(block):
        name_end = offset + 1 + block[offset]
        name = block[offset + 1 : name_end]
        if name_end >= len(block) or name in headers:
            return None
        kind, start = block[name_end], name_end + 1
        if kind in (_BYTES, _STRING):
            start += 2
            offset = start + int.from_bytes(block[start - 2 : start], "big")
        elif kind in _FIXED_SIZES:
            offset = start + _FIXED_SIZES[kind]
        else:
            return None
        headers[name] = block[start:offset]
    return headers if offset == len(block) else None


def _describe_error(headers: Mapping[bytes, bytes], payload: bytes) -> bytes:
    """An exception has its message in the payload, and an error has it in a header."""
    codes = map(headers.get, (b":exception-type", b":error-code", b":event-type"))
    code = next(filter(None, codes), b"").decode("utf-8", "replace")
    text = headers.get(b":error-message", payload)[:_MAX_TEXT_BYTES].decode("utf-8", "replace")
    body = parse_bounded_object(payload, _MAX_WRAPPER_DEPTH) or {"message": text}
    message = body.get("message") or body.get("Message") or body.get("originalMessage")
    return json.dumps({"error": {"type": code, "message": message}}).encode()


class _Chunk(msgspec.Struct, gc=False):
    event: bytes = msgspec.field(name="bytes")  # msgspec decodes the base64


class _FastChunk(_Chunk, forbid_unknown_fields=True):
    """With no other field there is nothing to skip, so its depth need not be measured."""

    p: str = ""  # padding, which hides the length of a token


_decode_chunk = msgspec.json.Decoder(_Chunk).decode
_decode_fast_chunk = msgspec.json.Decoder(_FastChunk).decode


class ChunkFramer:
    """Returns the event within each `chunk` frame, without a name, and other frames as they are."""

    __slots__ = ("_events",)

    def __init__(self, limit: int) -> None:
        self._events = EventFramer(limit)

    def feed(self, data: bytes) -> list[Frame]:
        frames: list[Any] = self._events.feed(data)
        for index, (name, payload) in enumerate(frames):
            if name == b"chunk":
                try:
                    frames[index] = _decode_fast_chunk(payload).event
                except ValueError:
                    frames[index] = _unwrap(payload)
        return frames

    def end(self) -> list[Frame]:
        return self._events.end()


def _unwrap(payload: bytes) -> Frame:
    try:
        return (
            _CORRUPT if exceeds_depth(payload, _MAX_WRAPPER_DEPTH) else _decode_chunk(payload).event
        )
    except ValueError:
        return _CORRUPT


PING = (_PING, b"{}")
_COMMENT = encode_events([PING])
EVENT_STREAM = Framing(
    media_type=_MEDIA_TYPE, framer=EventFramer, encode=encode_events, comment=_COMMENT
)
CHUNK_STREAM = Framing(
    media_type=_MEDIA_TYPE, framer=ChunkFramer, encode=encode_chunks, comment=_COMMENT
)
