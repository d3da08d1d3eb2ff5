"""The framing of a non-streaming response: the entire body is one frame, given only at a clean EOF.

Some gateways stream although they were asked for one document. The first non-whitespace byte
decides: `{` opens a document, and anything else goes to the framer of the dialect's streams.
"""

import codecs
import re

from .framing import Frame, Framer, Mark

_WHITESPACE = b" \t\r\n"
_NON_WHITESPACE = re.compile(b"[^%b]" % _WHITESPACE)


class DocumentFramer:
    __slots__ = ("_is_document", "_limit", "_stream", "body")

    def __init__(self, limit: int, stream: Framer) -> None:
        self._limit = limit
        self._stream = stream
        self._is_document: bool | None = None  # unknown while only whitespace has arrived
        # All the bytes so far, until an event shows that they are a stream.
        self.body: bytearray | None = bytearray()

    def feed(self, data: bytes) -> list[Frame]:
        body = self.body
        if body is None:
            return self._stream.feed(data)
        remaining_bytes, previous_size = self._limit - len(body), len(body)
        body += data[:remaining_bytes]
        frames: list[Frame] = []
        if self._is_document is None:
            self._detect_format(body, previous_size)
            if self._is_document is False:
                frames = self._feed_stream(bytes(body))
        elif not self._is_document and remaining_bytes:
            frames = self._feed_stream(data[:remaining_bytes])
        if len(data) > remaining_bytes:
            is_stream = self.body is None
            frames += self._stream.feed(data[remaining_bytes:]) if is_stream else [_TOO_LARGE]
        return frames

    def end(self) -> list[Frame]:
        if self._is_document is False:
            return self._check_for_events(self._stream.end())
        if self._is_document:
            return [(Mark.DOCUMENT, bytes(self.body or b"").removeprefix(codecs.BOM_UTF8))]
        # OpenRouter sends whitespace as a keep-alive, so a body of only whitespace is truncated.
        return [(Mark.TRUNCATED, b"")] if self.body else []

    def _detect_format(self, body: bytearray, previous_size: int) -> None:
        if body.startswith(b"{"):
            self._is_document = True
            return
        if codecs.BOM_UTF8.startswith(body):
            return
        has_bom = body.startswith(codecs.BOM_UTF8)
        start = (
            max(previous_size, len(codecs.BOM_UTF8))
            if has_bom
            else previous_size * (body[0] in _WHITESPACE)
        )
        if first := _NON_WHITESPACE.search(body, start):
            self._is_document = first[0] == b"{"

    def _feed_stream(self, data: bytes) -> list[Frame]:
        return self._check_for_events(self._stream.feed(data))

    def _check_for_events(self, frames: list[Frame]) -> list[Frame]:
        if any(isinstance(frame, bytes) or isinstance(frame[0], bytes) for frame in frames):
            self.body = None
        return frames


_TOO_LARGE = (Mark.OVERSIZE_DOCUMENT, b"")
