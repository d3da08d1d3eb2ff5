"""Decompresses a request's body, so that it can be classified.

The limit holds during decompression, so a small compressed body cannot exhaust memory. What goes
upstream is always the body as it was sent.
"""

import gzip
import re
import zlib
from collections.abc import Callable
from io import BytesIO
lazy from compression import zstd

from .._json import parse_lazy_object

MAX_REQUEST_BYTES = 64 * 1024 * 1024
OBJECT_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
_PREFIX_BYTES = 64  # bytes, which show whether a body is an object
_FIRST_LINE_BYTES = 256 * 1024  # bytes, which show whether it is lines of JSON
_ZLIB_OR_GZIP_HEADER = 32 + zlib.MAX_WBITS


class TooLarge(ValueError):
    """The body exceeds `MAX_REQUEST_BYTES`."""


def is_encoded(content_encoding: str) -> bool:
    return content_encoding.strip().lower() not in ("", "identity")


def _is_json_lines(prefix: bytes) -> bool:
    """Whether a body begins with an object and continues with another, as a batch of logs does."""
    first, _, rest = prefix.partition(b"\n")
    return bool(OBJECT_START.match(rest)) and parse_lazy_object(first) is not None


def decompress_request(content: bytes, content_encoding: str) -> bytes | None:
    """As much of the plain body as the classifier needs, or `None` if its encoding is unknown or
    malformed. A process uploads much compressed data, so only an object is fully decompressed."""
    if not (content and is_encoded(content_encoding)):
        return content
    read = _READERS.get(content_encoding.strip().lower())
    plain = read and read(content, _PREFIX_BYTES)
    if read and plain and (OBJECT_START.match(plain) or not plain.strip()):
        plain = read(content, _FIRST_LINE_BYTES)
        if plain and len(plain) == _FIRST_LINE_BYTES and not _is_json_lines(plain):
            plain = read(content, MAX_REQUEST_BYTES + 1)
    if plain and len(plain) > MAX_REQUEST_BYTES:
        raise TooLarge("the request's body is too large after decompression")
    return plain


def _read_gzip(content: bytes, size: int) -> bytes | None:
    try:
        return gzip.GzipFile(fileobj=BytesIO(content)).read(size)
    except OSError, EOFError, zlib.error:
        return None


def _read_deflate(content: bytes, size: int) -> bytes | None:
    decompressor = zlib.decompressobj(_ZLIB_OR_GZIP_HEADER)
    try:
        plain = decompressor.decompress(content, size)
    except zlib.error:
        return None
    return (
        plain if len(plain) == size or (decompressor.eof and not decompressor.unused_data) else None
    )


def _read_zstd(content: bytes, size: int) -> bytes | None:
    """Codex compresses its requests with zstd."""
    try:
        return zstd.ZstdFile(BytesIO(content)).read(size)
    except EOFError, zstd.ZstdError:
        return None


_READERS: dict[str, Callable[[bytes, int], bytes | None]] = {
    "gzip": _read_gzip,
    "x-gzip": _read_gzip,
    "deflate": _read_deflate,
    "zstd": _read_zstd,
}
