"""Distinguishes a non-model endpoint's response from a model's, on a path that both may use.

The response is a model's if it starts with an event of a known dialect, or with truncated JSON.
Anything else is forwarded unchanged until such an event arrives, and validated from there on. An
application may respond in any format, so this works on lines and applies no other framing rule.
"""

from codecs import BOM_UTF8

from .._dialects import is_known_event
from .._json import exceeds_depth, is_truncated_json, parse_lazy_object
from .._types.limits import Limits

_DATA, _NAME = b"data:", b"event:"
_OTHER_FIELDS = (b":", b"id:", b"retry:")
_EVENT_PREFIXES = (b"{", _DATA, _NAME, *_OTHER_FIELDS, BOM_UTF8)
_PREFIX_BYTES = 64


class ResponseSniffer:
    """Precedes the framer. Discard it once `is_model` is true."""

    def __init__(self, limits: Limits, may_be_empty: bool) -> None:
        self._limits = limits
        self._may_be_empty = may_be_empty
        self.is_model = False
        self.has_non_model_output = False
        self.forwarded_size = 0
        self._forwarded = bytearray()  # until the relay takes it
        self._buffered = bytearray()  # complete lines that may belong to a model's event
        self._line = bytearray()  # the incomplete line
        self._is_text_line = False  # that line is not an event, and is partly forwarded
        self._ends_in_cr = False
        self._name = b""
        self._json = bytearray()  # an object that its first line has left open
        self._is_data_field = False  # that object is in `data:` lines

    def take_forwarded(self) -> bytes:
        forwarded, self._forwarded = self._forwarded, bytearray()
        return bytes(forwarded)

    def feed(self, data: bytes) -> bytes:
        """Return the bytes that are a model's."""
        chunks = data.splitlines(keepends=True)
        for index, chunk in enumerate(chunks):
            self._read_chunk(chunk)
            if self.is_model:
                return b"".join([self._buffered, self._line, *chunks[index + 1 :]])
        return b""

    def end(self) -> bytes:
        """Handle EOF. Return the bytes that are a model's."""
        prefix = self._line.removeprefix(BOM_UTF8).strip()
        if prefix.startswith((b"{", _DATA)) or self._json or not _may_start_event(prefix):
            self._read_line()
        self._buffered += self._line
        if self._json:
            self._classify_object(bytes(self._json))
        is_empty = self._may_be_empty and not self._buffered
        self.is_model |= not (self.has_non_model_output or is_empty)
        if self.is_model:
            return bytes(self._buffered)
        self._forward_buffered()
        return b""

    def _read_chunk(self, chunk: bytes) -> None:
        """`chunk` is a line, or the part of one that this read contains."""
        is_rest_of_crlf, self._ends_in_cr = self._ends_in_cr and chunk == b"\n", chunk[-1:] == b"\r"
        has_line_end = chunk.endswith((b"\n", b"\r"))
        if self._is_text_line or is_rest_of_crlf:
            has_waiting_lines = bool(self._buffered)
            self._buffered += chunk
            self._is_text_line = not has_line_end
            if not has_waiting_lines:
                self._forward_buffered()
            return
        self._line += chunk
        prefix = self._line[:_PREFIX_BYTES].removeprefix(BOM_UTF8).lstrip()
        if len(self._buffered) + len(self._line) > self._limits.content_bytes:
            self.is_model = True  # so that the machine rejects it
        elif has_line_end:
            self._read_line()
        elif not (self._json or _may_start_event(prefix)):  # plain text streams without line ends
            self._read_line()
            self._is_text_line = True

    def _read_line(self) -> None:
        text = bytes(self._line).removeprefix(BOM_UTF8).strip()
        self._buffered += self._line
        self._line.clear()
        data = text.removeprefix(_DATA).lstrip()
        if self._json:
            self._continue_object(text, data)
        elif text.startswith(_NAME):
            self._name = text.removeprefix(_NAME).strip()
        elif data and not text.startswith(_OTHER_FIELDS):
            self._is_data_field = text.startswith(_DATA)
            self._read_data(data)
        elif self.has_non_model_output and not (text and self._name):
            self._forward_buffered()

    def _read_data(self, data: bytes) -> None:
        if not data.startswith(b"{"):
            return self._forward_buffered()
        # Only a first object may be a document. In a text, a lone `{` would block all later output.
        may_continue = self._is_data_field or not self.has_non_model_output
        if may_continue and not exceeds_depth(data, self._limits.depth) and is_truncated_json(data):
            return self._json.extend(data)
        return self._classify_object(data)

    def _continue_object(self, text: bytes, data: bytes) -> None:
        """An event ends at a blank line, and a document only with the body."""
        if not self._is_data_field or text.startswith(_DATA):
            self._json += b"\n" + (data if self._is_data_field else text)
        elif not text:
            self._classify_object(bytes(self._json))

    def _classify_object(self, data: bytes) -> None:
        was_open, self._json = bool(self._json), bytearray()
        if exceeds_depth(data, self._limits.depth):
            self.is_model = True  # so that the machine rejects it
        elif (fields := parse_lazy_object(data)) is not None:
            self.is_model = is_known_event(self._name, fields)
        else:
            self.is_model = was_open and not self.has_non_model_output  # it is truncated
        if not self.is_model:
            self._forward_buffered()

    def _forward_buffered(self) -> None:
        self.has_non_model_output, self._name = True, b""
        self.forwarded_size += len(self._buffered)
        self._forwarded += self._buffered
        self._buffered.clear()


def _may_start_event(prefix: bytearray) -> bool:
    return any(prefix[: len(each)] == each[: len(prefix)] for each in _EVENT_PREFIXES)
