"""HTTP messages saved as text, and bare response bodies."""

import codecs
import re

from sse_machine._http.headers import HeaderPairs, as_pairs
from sse_machine._stored.exchange import (
    Exchange,
    SavedRequest,
    SavedResponse,
    build_framed_response,
)

_REQUEST_LINE = re.compile(rb"\s*([A-Z]+) (\S+) HTTP/[0-9.]+[ \t]*(?=[\r\n])", re.IGNORECASE)
_STATUS_LINE = re.compile(rb"\s*HTTP/([0-9.]+)[ \t]+([0-9]{3})[^\r\n]*", re.IGNORECASE)
# No JSON string holds a raw line end, so this is never a model's text.
_NEXT_RESPONSE = re.compile(rb'HTTP/[0-9.]{1,3} [0-9]{3}[^"\r\n]{0,200}[\r\n]')
_HEAD_END = re.compile(rb"\r{0,2}\n[ \t]*\r{0,2}\n|\r\r(?![\r\n])")


def read_http(data: bytes, *, is_truncated: bool = False) -> Exchange:
    """A bare body, or HTTP as text: what `curl -i` writes, or what mitmproxy exports as raw.

    Raises `ValueError` for a file that saving has altered beyond use.
    """
    data = data.removeprefix(codecs.BOM_UTF8)
    request, start = None, 0
    if line := _REQUEST_LINE.match(data):
        headers, body_start = _read_headers(data, line.end())
        if (response := _NEXT_RESPONSE.search(data, body_start)) is None:
            raise ValueError("the file holds a request with no response")
        start = response.start()
        body = data[body_start:start].strip()
        is_complete = body.startswith(b"{")  # and not in chunks, or left out
        method, target = line[1].decode().upper(), line[2].decode("latin-1")
        request = SavedRequest(method, target, body if is_complete else None, headers)
    return Exchange(request, _read_response(data, start, is_truncated))


def _read_response(data: bytes, start: int, is_truncated: bool) -> SavedResponse:
    status: re.Match[bytes] | None = None
    headers: HeaderPairs = ()
    redirected = False
    # curl writes every head that it met: 100 Continue, a proxy's, each redirect's.
    while line := _STATUS_LINE.match(data, start):
        redirected |= status is not None and status[2].startswith(b"3")
        status, (headers, start) = line, _read_headers(data, line.end())
    if status is None:
        return SavedResponse(None, data, is_truncated)
    code, version, body = int(status[2]), status[1].decode(), data[start:]
    if _NEXT_RESPONSE.search(body) and code < 300:
        raise ValueError("the file holds several responses; save each in a file of its own")
    return build_framed_response(
        code, version, headers, body, is_truncated=is_truncated, redirected=redirected
    )


def _read_headers(data: bytes, start: int) -> tuple[HeaderPairs, int]:
    """The headers after a first line that ends at `start`, and where the body begins."""
    end = _HEAD_END.search(data, start)
    if end is None:
        raise ValueError("the file ends inside the HTTP headers")
    fields = (each.partition(b":") for each in data[start : end.start()].splitlines())
    pairs = as_pairs([(name.strip(), value.strip()) for name, colon, value in fields if colon])
    return pairs, end.end()


def encode_text(text: str) -> bytes:
    """Python programs store a byte that is no UTF-8 as half of a surrogate pair."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="surrogatepass")
