"""Counts a response's body, decompresses it if it is gzip, and stops it at the size limit.

The bytes that come out before an error or the limit are the same however the reads were split.
"""

import zlib
from collections.abc import Iterator

from .._types.enums import Cause, Halt, ReadOutcome
from .head import ResponseHead, declared_length, encodings

GZIP_WINDOW = 16 + zlib.MAX_WBITS
# Deflate expands about 1,000 times at most, so small inputs bound the output. That avoids
# `max_length`, under which output can remain although `unconsumed_tail` is empty.
_GZIP_CHUNK_BYTES = 2048


class _Gzip:
    """Decompresses a body of one or more gzip members. zlib itself stops after the first."""

    def __init__(self) -> None:
        self._member = zlib.decompressobj(GZIP_WINDOW)

    @property
    def has_trailer(self) -> bool:
        # Without its trailer, gzip still gives all the text, and `flush` is silent.
        return self._member.eof

    def decompress(self, data: bytes, step: int = _GZIP_CHUNK_BYTES) -> Iterator[bytes]:
        for start in range(0, len(data), step):
            chunk = data[start : start + step]
            while chunk:
                if self._member.eof:
                    self._member = zlib.decompressobj(GZIP_WINDOW)
                before = self._member.copy()
                try:
                    yield self._member.decompress(chunk)
                except zlib.error:
                    if step == 1:
                        raise Halt(ReadOutcome.READ_ERROR) from None
                    # zlib drops the failing call's output. Going over it again byte by byte
                    # keeps all that came before the error, however the reads were split.
                    self._member = before
                    yield from self.decompress(chunk, 1)
                chunk = self._member.unused_data


class Body:
    """`limit` bounds the size after decompression, so a small gzip body cannot exhaust memory."""

    __slots__ = ("_gzip", "_raw_size", "encoded", "expected_size", "limit", "readable", "size")

    def __init__(self, head: ResponseHead | None, limit: int) -> None:
        codings = encodings(head) if head else []
        decoded = bool(head and head.decoded and codings)
        self._gzip = _Gzip() if not decoded and codings in (["gzip"], ["x-gzip"]) else None
        self._raw_size = 0
        self.encoded = bool(codings)
        self.readable = not codings or decoded or self._gzip is not None
        self.expected_size = declared_length(head) if head and not decoded else None
        self.limit = limit
        self.size = 0  # after decompression

    def decode(self, data: bytes) -> Iterator[bytes]:
        """Yield the plain bytes that are within the limit, and then halt if there are more."""
        self._raw_size += len(data)
        for chunk in self._gzip.decompress(data) if self._gzip else (data,):
            allowed = chunk[: self.limit - self.size]
            self.size += len(allowed)
            if allowed:
                yield allowed
            if len(allowed) < len(chunk):
                raise Halt(ReadOutcome.LIMIT_EXCEEDED, Cause.BODY_BYTES)

    def is_complete(self) -> bool:
        """h2 misses a wrong length when the stream ends on trailers, so the bytes are counted."""
        if self._gzip is None:
            return self.expected_size in (None, self.size)
        return self._gzip.has_trailer and self.expected_size in (None, self._raw_size)
