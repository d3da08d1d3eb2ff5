"""A saved response, with the known parts of its request.

Saving loses evidence, such as HTTP/2's END_STREAM. What was lost is never assumed, and never counts
against the provider.
"""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import SplitResult, urlsplit

import h11

from .._dialects import find_dialect_by_path
from .._dialects.dialect import Dialect
from .._http.head import (
    ResponseHead,
    declared_length,
    encodings,
    framing_class,
    is_success,
    media_type,
)
from .._http.headers import HeaderPairs
from .._json import parse_lenient_object
from .._types.enums import FramingClass

UNKNOWN_ROUTE = "http://unknown.invalid"
NO_RESPONSE = "the file holds no response to it"
NO_BODY = "the file does not hold the response's body"

_CHUNK_LINE = re.compile(rb"([0-9a-fA-F]{1,8})(?:;[^\r\n]*)?(\r*\n|\r|\Z)")
_SSE_FIELD = re.compile(rb"[\r\n](?:data|event):")
_GZIP_MAGIC = b"\x1f\x8b"
_READ_SIZE = 64 * 1024


@dataclass(frozen=True)
class SavedRequest:
    method: str
    url: str  # or only its path and query
    body: bytes | None  # `None` if it was not saved
    headers: HeaderPairs = ()

    @property
    def parts(self) -> SplitResult:
        try:
            return urlsplit(self.url)
        except ValueError:  # a browser records any URL that a page requested
            return urlsplit("")

    @property
    def origin(self) -> str:
        """The scheme and authority, without userinfo."""
        scheme, authority, *_ = self.parts
        return f"{scheme}://{authority.rpartition('@')[2]}" if authority else UNKNOWN_ROUTE

    def find_dialect(self) -> Dialect | None:
        found = find_dialect_by_path(self.parts.path, self.parts.query)
        return found[0] if found else None

    def parse_body(self) -> dict[str, Any] | None:
        return parse_lenient_object(self.body) if self.body else None


@dataclass(frozen=True)
class SavedResponse:
    head: ResponseHead | None
    body: bytes
    is_truncated: bool = False  # the file records a read error, or incomplete framing
    has_framing: bool = False
    loss: str = ""  # why the file may lack part of the response

    def is_document(self, dialect: Dialect) -> bool:
        """Whether the body looks like a non-streaming response, even a truncated one."""
        if self.head and encodings(self.head) and not self.head.decoded:
            return media_type(self.head) == "application/json"
        text = self.body.removeprefix(codecs.BOM_UTF8).strip()
        if not dialect.framings[0].starts_like_document:
            return text.startswith(b"{") and not _SSE_FIELD.search(text)
        first_line, has_more, _ = text.partition(b"\n")
        return not (has_more and first_line.rstrip().endswith(b"}"))

    def iter_chunks(self) -> Iterator[bytes]:
        for start in range(0, len(self.body), _READ_SIZE):
            yield self.body[start : start + _READ_SIZE]


@dataclass(frozen=True)
class Exchange:
    request: SavedRequest | None
    response: SavedResponse


def build_unframed_response(
    status: int,
    version: str,
    headers: HeaderPairs,
    body: bytes,
    *,
    is_truncated: bool,
    loss: str = "",
) -> SavedResponse:
    """A response from a file that stores status, headers and body separately, unframed."""
    if not status:
        return SavedResponse(None, b"", loss=NO_RESPONSE)
    version = "2" if version.lower() == "h2" else version
    head = _build_head(body, status, version, headers)
    length = None if head.decoded else declared_length(head)
    if length not in (None, len(body)):
        # Recorders decompress a body and redact secrets, but keep the original content-length.
        head, length = _remove_length(head), None
    if is_success(head) and not body and length is None:
        loss = f"the connection failed, and {NO_BODY}" if is_truncated else NO_BODY
    return SavedResponse(head, body, is_truncated, length is not None, loss)


def build_framed_response(
    status: int,
    version: str,
    headers: HeaderPairs,
    body: bytes,
    *,
    is_truncated: bool,
    redirected: bool,
) -> SavedResponse:
    """A response saved as HTTP text, whose body may still have its framing."""
    framing = framing_class(ResponseHead(status, version, headers))
    has_chunks = framing is FramingClass.CHUNKED and _CHUNK_LINE.match(body) is not None
    if has_chunks:
        body, is_truncated = _dechunk(body)
    head = _build_head(body, status, version, headers, redirected)
    length = None if head.decoded else declared_length(head)
    if length is not None and not body[length:].strip():
        body = body[:length]  # an editor's last newline
    elif length is not None:  # no client reads past the length, so the file was edited
        head, length = _remove_length(head), None
    has_framing = has_chunks or (framing is FramingClass.KNOWN_LENGTH and length is not None)
    # With `curl -I`, `-D` or `-o`, the body goes elsewhere.
    lacks_body = is_success(head) and not (
        body.strip() or has_chunks or is_truncated or length == 0
    )
    return SavedResponse(head, body, is_truncated, has_framing, NO_BODY if lacks_body else "")


def _build_head(
    body: bytes, status: int, version: str, headers: HeaderPairs, redirected: bool = False
) -> ResponseHead:
    """Most recorders decompress a body but keep `content-encoding`, so the body is sniffed."""
    codings = encodings(ResponseHead(status, version, headers))
    is_gzip = body.startswith(_GZIP_MAGIC)
    if is_gzip and not codings:  # a cassette's headers are often filtered
        headers = (*headers, ("content-encoding", "gzip"))
    is_plain = not is_gzip and (codings in (["gzip"], ["x-gzip"]) or is_utf8(body[:1024]))
    decoded = bool(codings) and is_plain
    return ResponseHead(status, version, headers, redirected=redirected, decoded=decoded)


def _remove_length(head: ResponseHead) -> ResponseHead:
    """With no version either, the framing is unknown, and not taken for close-delimited."""
    kept = [pair for pair in head.headers if pair[0] != "content-length"]
    return ResponseHead(head.status, "", kept, redirected=head.redirected)


def is_utf8(data: bytes) -> bool:
    """Whether it is UTF-8, except for a truncated last character."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeDecodeError:
        return False
    return True


def _dechunk(raw: bytes) -> tuple[bytes, bool]:
    """The body, and whether it stops before its last chunk."""
    http = h11.Connection(h11.CLIENT)
    http.send(h11.Request(method="POST", target="/", headers=[("host", "saved")]))
    http.receive_data(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n" + raw)
    chunks, is_valid = [], b"\r\n" in raw or len(raw.splitlines()) == 1
    try:
        while isinstance(event := http.next_event(), h11.Response | h11.Data):
            chunks.append(event.data if isinstance(event, h11.Data) else b"")
    except h11.ProtocolError:
        is_valid = False
    if not is_valid:
        raise ValueError(
            "the chunk sizes do not fit the body, as happens when an editor changes line ends; "
            "save the response again"
        )
    return b"".join(chunks), not isinstance(event, h11.EndOfMessage)
