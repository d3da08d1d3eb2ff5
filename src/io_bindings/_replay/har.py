"""HAR files, as browsers and mitmproxy export them."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec import Struct, field

from sse_machine._http.headers import HeaderPairs, as_pairs
from sse_machine._stored.exchange import Exchange, SavedRequest, build_unframed_response, is_utf8

from .http import encode_text

# Maps Windows-1252 characters back to their bytes. Its gaps are as in Latin-1.
_FROM_WINDOWS = {
    ord(bytes([byte]).decode("cp1252", "ignore") or chr(byte)): byte for byte in range(0x80, 0xA0)
}


class _Header(Struct):
    name: str
    value: str


class _Content(Struct):
    text: str | None = None
    encoding: str | None = None
    size: int | None = None
    compression: int | None = None


class _Request(Struct, rename="camel"):
    method: str
    url: str
    headers: list[_Header] = []
    post_data: _Content | None = None


class _Response(Struct, rename="camel"):
    status: int = 0
    http_version: str | None = None
    headers: list[_Header] = []
    content: _Content | None = None
    error: object = field(default=None, name="_error")


class _Entry(Struct):
    request: _Request
    response: _Response | None = None


class _Log(Struct):
    entries: list[_Entry]


class _File(Struct):
    log: _Log


def read_har(data: bytes) -> Iterator[Exchange]:
    try:
        # msgspec's own decoder refuses the lone surrogates that any page's text may hold.
        log = msgspec.convert(json.loads(data), _File, strict=False).log
        for entry in log.entries:
            yield _build_exchange(entry.request, entry.response or _Response())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the HAR file is malformed: {error}") from None


def _build_exchange(request: _Request, response: _Response) -> Exchange:
    sent = _decode_body(request.post_data or _Content())
    content = response.content or _Content()
    body = _decode_body(content)
    is_partial = len(body) < min(_get_sizes(content))  # Firefox keeps only a body's first megabyte
    return Exchange(
        SavedRequest(
            request.method.upper(), request.url, sent or None, _build_headers(request.headers)
        ),
        build_unframed_response(
            response.status,
            response.http_version or "",
            _build_headers(response.headers),
            body,
            is_truncated=bool(response.error),
            loss="the file holds only a part of the response's body" if is_partial else "",
        ),
    )


def _build_headers(headers: list[_Header]) -> HeaderPairs:
    return as_pairs([(header.name, header.value) for header in headers])


def _get_sizes(content: _Content) -> tuple[int, int]:
    """One of these is the body's: browsers count it decompressed, and mitmproxy compressed."""
    size = content.size or 0
    return size, size + (content.compression or 0)


def _decode_body(content: _Content) -> bytes:
    text = content.text or ""
    if (content.encoding or "").lower() == "base64":
        return base64.b64decode(text)
    if len(text) in _get_sizes(content) and not text.isascii():
        # Where a stream names no charset, Chromium and mitmproxy make a character of each byte.
        with suppress(UnicodeEncodeError):
            body = text.translate(_FROM_WINDOWS).encode("latin-1")
            if b"\0" in body or is_utf8(body):
                return body
    return encode_text(text)
