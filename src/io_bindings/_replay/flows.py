"""mitmproxy's own files, which `mitmdump -w` writes: one typed netstring for each flow."""

import re
from collections.abc import Iterator

from sse_machine._http.headers import HeaderPairs, as_pairs
from sse_machine._stored.exchange import (
    Exchange,
    SavedRequest,
    SavedResponse,
    build_unframed_response,
)

_LENGTH = re.compile(rb"\s*([0-9]{1,12}):")
_FIRST_FLOW = re.compile(rb"[0-9]{1,12}:[0-9]{1,2}:[a-z_]+[;,]")
_WHITESPACE = re.compile(rb"\s*")
_Fields = dict[bytes, memoryview]


def is_flow_file(data: bytes) -> bool:
    return _FIRST_FLOW.match(data) is not None


def read_flows(data: bytes) -> Iterator[Exchange]:
    try:
        for flow in map(_parse_fields, _iter_values(memoryview(data))):
            if bytes(flow[b"type"]) == b"http":
                yield Exchange(
                    _parse_request(_parse_fields(flow[b"request"])), _parse_response(flow)
                )
    except ValueError, KeyError:
        raise ValueError(
            "the mitmproxy file is truncated or altered; save it again, and copy it as binary"
        ) from None


def _parse_request(request: _Fields) -> SavedRequest:
    method, scheme, host, port, path = (
        str(request[key], "latin-1") for key in (b"method", b"scheme", b"host", b"port", b"path")
    )
    host = f"[{host}]" if ":" in host else host
    authority = host if (scheme, port) in (("https", "443"), ("http", "80")) else f"{host}:{port}"
    body = bytes(request[b"content"]) or None
    return SavedRequest(method, f"{scheme}://{authority}{path}", body, _parse_headers(request))


def _parse_response(flow: _Fields) -> SavedResponse:
    if not (response := _parse_fields(flow[b"response"])):
        return build_unframed_response(0, "", (), b"", is_truncated=True)
    return build_unframed_response(
        int(bytes(response[b"status_code"])),
        str(response[b"http_version"], "latin-1"),
        _parse_headers(response),
        bytes(response[b"content"]),
        is_truncated=bool(flow[b"error"]),
    )


def _parse_headers(message: _Fields) -> HeaderPairs:
    pairs = map(_iter_values, _iter_values(message[b"headers"]))
    return as_pairs((bytes(name), bytes(value)) for name, value in pairs)


def _parse_fields(mapping: memoryview) -> _Fields:
    values = _iter_values(mapping)
    return {bytes(key): value for key, value in zip(values, values, strict=True)}


def _iter_values(sequence: memoryview) -> Iterator[memoryview]:
    """Each value's bytes, not yet parsed and without the character that names its type."""
    offset = 0
    while length := _LENGTH.match(sequence, offset):
        offset = length.end() + int(length[1]) + 1
        yield sequence[length.end() : offset - 1]
    if offset > len(sequence) or not _WHITESPACE.fullmatch(sequence, offset):
        raise ValueError
