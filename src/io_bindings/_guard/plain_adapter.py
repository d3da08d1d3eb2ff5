"""The request's side of an adapter, for libraries that take a request as a few plain values."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

lazy from sse_machine._call.correction import STALE_HEADERS, Sent

from . import uploads
from .adapter import Adapter, LibraryRequest, decode_text


class PlainRequest(LibraryRequest):
    """After `load_body`, what must be sent is `content`."""

    def __init__(
        self, method: str, url: str, headers: Iterable[tuple[Any, Any]], content: Any
    ) -> None:
        parts = urlsplit(url)
        self.method, self.origin = method.upper(), f"{parts.scheme}://{parts.netloc}"
        self.path, self.query = parts.path, parts.query
        self.headers, self.content = list(headers), content

    def request_header(self, name: str) -> str:
        return next(
            (decode_text(value) for key, value in self.headers if decode_text(key).lower() == name),
            "",
        )

    def load_body(self) -> Any:
        if self.method != "POST" or self.content is None:
            return
        if not uploads.is_in_memory(self.content):
            self.content = uploads.buffer_body(self.content, self)
        if uploads.is_in_memory(self.content):
            self.body = uploads.read_from_memory(self.content, self)


class PlainAdapter(PlainRequest, Adapter):
    """A correction changes `content` and `headers`."""

    def record_upload(self, recorder: uploads.UploadRecorder) -> None:
        self.content = recorder.wrap(self.content)

    def as_sent(self) -> Sent:
        assert isinstance(self.body, bytes)
        pairs = tuple(
            (decode_text(name).lower(), decode_text(value)) for name, value in self.headers
        )
        return Sent(pairs, self.query, self.body)

    def replace_body(self, content: bytes) -> None:
        self.body = self.content = content
        self.headers = [
            pair for pair in self.headers if decode_text(pair[0]).lower() not in STALE_HEADERS
        ]
