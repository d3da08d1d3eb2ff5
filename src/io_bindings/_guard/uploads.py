"""Reads a request's body that comes as a file or in chunks, if it may be a model call.

Other services take large uploads on paths like a model's. So the first chunk is inspected, and
a body that is not JSON is forwarded chunk by chunk. On any other path nothing is delayed, since
the sender may wait for a response before its next chunk: the body is recorded as it is sent.
"""

import io
from collections.abc import AsyncIterator, Buffer, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

lazy from sse_machine._classifier.requests import is_prefix_sufficient, may_be_json, needs_body
lazy from sse_machine._http import decompression

lazy from .adapter import LibraryRequest

_PREFIX_BYTES = 64
_READ_SIZE = 64 * 1024


class UploadRecorder:
    """Keeps as much of a body as can show that it is a model call."""

    def __init__(self, request: LibraryRequest) -> None:
        self.content = bytearray()
        self.is_oversized = False
        self._request = request
        self._is_done = False
        self._has_object_line: bool | None = None  # `None` until the first line ends

    def wrap(self, source: Any) -> Any:
        """Return what a synchronous library must send in place of `source`."""
        if isinstance(source, io.IOBase):
            self.read_file(source)
        elif isinstance(source, Iterable) and not isinstance(source, Buffer | str | Mapping):
            return source if hasattr(source, "read") else _RecordedChunks(source, self)
        return source

    def wrap_async(self, source: Any) -> Any:
        return _AsyncRecordedChunks(source, self)

    def read_file(self, file: Any) -> None:
        """A file that cannot be rewound is left unread."""
        with suppress(OSError, ValueError):
            if file.seekable():
                start = file.tell()
                try:
                    while not self._is_done and (chunk := file.read(_READ_SIZE)):
                        self.add_chunk(chunk)
                finally:
                    file.seek(start)

    def add_chunk(self, chunk: Any) -> None:
        if self._is_done or not isinstance(chunk, Buffer | str):
            return
        data = as_bytes(chunk)
        if not (self.content or _may_be_call(data, self._request)):
            self._is_done = True
            return
        self.content += data
        self.is_oversized = len(self.content) > decompression.MAX_REQUEST_BYTES
        # What follows a complete first line shows that the body is JSON Lines, and no model call.
        self._is_done = self.is_oversized or bool(self._has_object_line and data.strip())
        if self._has_object_line is None and b"\n" in data:
            self._has_object_line = is_prefix_sufficient(bytes(self.content))

    def end(self) -> None:
        """A redirect may send the body a second time."""
        self._is_done = True


class _RecordedChunks:
    """No generator, so that it can be iterated again if `source` can."""

    def __init__(self, source: Any, recorder: UploadRecorder) -> None:
        self._source, self._recorder = source, recorder

    def __iter__(self) -> Iterator[Any]:
        for chunk in self._source:
            self._recorder.add_chunk(chunk)
            yield chunk
        self._recorder.end()


class _AsyncRecordedChunks:
    def __init__(self, source: Any, recorder: UploadRecorder) -> None:
        self._source, self._recorder = source, recorder

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for chunk in self._source:
            self._recorder.add_chunk(chunk)
            yield chunk
        self._recorder.end()


def as_bytes(chunk: Any) -> bytes:
    return chunk.encode(errors="replace") if isinstance(chunk, str) else bytes(chunk)


def is_in_memory(source: object) -> bool:
    return isinstance(source, bytes | str | bytearray | memoryview)


def read_from_memory(source: Any, request: LibraryRequest) -> bytes:
    """Text or a buffer is copied only if it may be a model call."""
    may_matter = isinstance(source, bytes) or _may_be_call(
        as_bytes(source[:_PREFIX_BYTES]), request
    )
    return as_bytes(source) if may_matter else b""


def is_needed(request: LibraryRequest) -> bool:
    content_type = request.request_header("content-type")
    return needs_body(request.method, request.path, request.query, content_type)


def buffer_body(source: Any, request: LibraryRequest) -> Any:
    """What to send in place of `source`, which can be read only once: bytes if it was buffered."""
    if not is_needed(request):
        return source
    if hasattr(source, "read"):
        if not getattr(source, "seekable", bool)():
            return as_bytes(source.read())
        # urllib3 retries with a file that is still at its end, and rewinds it only after us.
        prefix = _peek(source, _PREFIX_BYTES)
        return _peek(source, -1) if prefix and _may_be_call(prefix, request) else source
    chunks = map(as_bytes, source)
    first = next(filter(None, chunks), b"")
    if _may_be_call(first, request):
        return first + b"".join(chunks)
    return source if isinstance(source, list | tuple) else _rejoin(first, chunks)


async def buffer_body_async(source: Any, request: LibraryRequest) -> Any:
    if not is_needed(request):
        return source
    chunks, first = aiter(source), b""
    while not first and (chunk := await anext(chunks, None)) is not None:
        first = as_bytes(chunk)
    if _may_be_call(first, request):
        return first + b"".join([as_bytes(chunk) async for chunk in _rejoin_async(b"", chunks)])
    return _rejoin_async(first, chunks)


def _peek(file: Any, size: int) -> bytes:
    """The file stays where it was, because botocore reads it again for a retry."""
    start = file.tell()
    data = file.read(size)
    file.seek(start)
    return as_bytes(data)


def _may_be_call(prefix: bytes, request: LibraryRequest) -> bool:
    return may_be_json("", request.request_header("content-encoding"), prefix)


def _rejoin(first: bytes, rest: Iterable[bytes]) -> Iterator[bytes]:
    yield first
    yield from rest


async def _rejoin_async(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield first
    while (chunk := await anext(rest, None)) is not None:
        yield chunk
