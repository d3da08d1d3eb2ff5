"""A guarded body as a file, which is how urllib3, urllib and the libraries above them read."""

import io
import sys
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

lazy from .body import SyncBody

READ_SIZE = 64 * 1024


class GuardedFile(io.RawIOBase):
    """As much of urllib3's response as requests and botocore use. It never reads past the guard."""

    def __init__(self, body: SyncBody, source: Any) -> None:
        self._body, self._chunks = body, filter(None, body)
        self._chunk = io.BytesIO()
        self._position = 0
        self._error: Exception | None = None
        self._original_response = getattr(source, "_original_response", None)  # has the cookies
        self.status, self.headers = source.status, source.headers
        self.version = getattr(source, "version", None)

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def stream(self, amt: int | None = None, decode_content: object = None) -> Iterator[bytes]:
        return iter(partial(self.read1, amt), b"")

    def read1(self, amt: int | None = None, decode_content: object = None) -> bytes:
        if self._error:  # a second read must not see a clean end
            raise self._error
        if not (data := self._chunk.read(amt)) and amt != 0:
            try:
                self._chunk = io.BytesIO(next(self._chunks, b""))
            except Exception as error:
                self._error = error
                raise
            data = self._chunk.read(amt)
        self._position += len(data)
        return data

    def read(self, amt: int | None = None, decode_content: object = None) -> bytes:
        return b"".join(self.stream()) if amt is None or amt < 0 else self.read1(amt)

    def readinto(self, buffer: Any) -> int:
        data = self.read1(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._body.close()
        super().close()

    release_conn = close  # requests calls only this, if it considers the body consumed


def build_guarded_response(body: SyncBody, source: Any) -> Any:
    """A response of urllib3's own, in place of `source`. It can also decode the body."""
    headers = source.headers.copy()  # the source still decodes by its own
    body.call.drop_stale_headers(headers)
    return _create_response_type(sys.modules["urllib3"].HTTPResponse)(
        GuardedFile(body, source),
        headers,
        source.status,
        source.version,
        reason=source.reason,
        retries=source.retries,
        request_url=source.geturl(),
        preload_content=False,
        decode_content=source.decode_content,
    )


@cache
def _create_response_type(response: Any) -> Any:
    class GuardedResponse(response):  # type: ignore[misc]
        def stream(self, amt: int | None = READ_SIZE, decode_content: object = None) -> Any:
            """The inherited one would delay text until `amt` bytes had come."""
            if hasattr(response, "read1"):  # only this looks in urllib3's own buffer
                return iter(partial(self.read1, amt, decode_content), b"")
            if "content-encoding" in self.headers:  # before 2.2, nothing else decodes in chunks
                return super().stream(amt or READ_SIZE, decode_content)
            return iter(lambda: self._fp.read1(amt), b"")  # holds `self`, which closes if dropped

        read_chunked = stream

        def release_conn(self) -> None:
            self._fp.close()

    return GuardedResponse
