"""Writes the binary frames of AWS's event streams, which `aws.py` describes and reads.

An event named `error` becomes a frame on which AWS's clients raise. Its data is
`{"error": {"type": ..., "message": ...}}`, the form in which `aws.py` gives such a frame.
"""

import json
from binascii import b2a_base64
from collections.abc import Mapping, Sequence
from functools import lru_cache
from struct import Struct
from zlib import crc32

from .._json import get_field, parse_bounded_object
from .framing import EventFrame, to_named_event

_LENGTHS, _CHECKSUM = Struct(">II"), Struct(">I")
_OVERHEAD = _LENGTHS.size + 2 * _CHECKSUM.size
_STRING = 7  # the number of this type of header
_MAX_HEADER_VALUE_BYTES = 2**15 - 1  # of one header, in bytes
_MAX_ERROR_DEPTH = 8


def _write_headers(headers: Mapping[bytes, bytes]) -> bytes:
    return b"".join(
        b"%c%b%c%b%b" % (len(name), name, _STRING, len(value).to_bytes(2, "big"), value)
        for name, value in headers.items()
    )


def _write_frame(headers: bytes, payload: bytes) -> bytes:
    lengths = _LENGTHS.pack(_OVERHEAD + len(headers) + len(payload), len(headers))
    frame = b"".join((lengths, _CHECKSUM.pack(crc32(lengths)), headers, payload))
    return frame + _CHECKSUM.pack(crc32(frame))


@lru_cache(maxsize=16)
def _write_json_headers(message_type: bytes, name: bytes) -> bytes:
    return _write_headers(
        {
            b":%b-type" % message_type: name,
            b":content-type": b"application/json",
            b":message-type": message_type,
        }
    )


def _write_error(data: bytes) -> bytes:
    """botocore takes the payload's message only for the exceptions of its service model."""
    error = get_field(parse_bounded_object(data, _MAX_ERROR_DEPTH), "error")
    code, message = (str(get_field(error, key) or "") for key in ("type", "message"))
    if code.endswith("Exception"):
        headers = _write_json_headers(b"exception", _encode_header_value(code))
        return _write_frame(headers, json.dumps({"message": message}).encode())
    error_headers = {
        b":error-code": _encode_header_value(code),
        b":error-message": _encode_header_value(message),
    }
    return _write_frame(_write_headers({**error_headers, b":message-type": b"error"}), b"")


def _encode_header_value(text: str) -> bytes:
    return text[: _MAX_HEADER_VALUE_BYTES // 4].encode("utf-8", "replace")


def encode_events(events: Sequence[EventFrame]) -> bytes:
    return b"".join(
        _write_error(data)
        if name == b"error"
        else _write_frame(_write_json_headers(b"event", name), data)
        for name, data in map(to_named_event, events)
    )


_CHUNK_HEADERS = _write_json_headers(b"event", b"chunk")


def encode_chunks(events: Sequence[EventFrame]) -> bytes:
    return b"".join(
        _write_error(data)
        if name == b"error"
        else _write_frame(_CHUNK_HEADERS, b'{"bytes":"%b"}' % b2a_base64(data, newline=False))
        for name, data in map(to_named_event, events)
    )
