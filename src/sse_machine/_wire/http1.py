"""An HTTP/1.1 client connection, on h11.

h11 reads a response's head, its trailers and anything irregular. Plain chunks go straight to the
machine. The events and the verdict are the same as if h11 had read every byte, however the reads
were split.
"""

import re

import h11

from .._http.head import ResponseHead, framing_class, get_header_tokens
from .._http.outgoing import Outgoing
from .._types.enums import Cause, FramingClass
from .._validator.verdict import Event
from .chunks import ends_in_size_line, extract_chunks, extract_partial_chunk, get_chunk_wire_size
from .connection import Connection, Receiver

# h11's own limit depends on how reads were split, so it is disabled and `header_bytes` applies.
_UNLIMITED_BYTES = 2**62
# h11 ends a head at a blank line, with or without its CR. `^` also matches at the start of a read,
# which finds a blank line that began in the read before.
_find_blank_line = re.compile(rb"^\r?\n", re.MULTILINE).search
_REQUEST_HEAD = re.compile(r"[A-Z]+ [!-~]+ HTTP/1\.1(?:\r\n[!-9;-~]+: [\t -~\x80-\xff]*+)*+")
# h11 accepts a 1xx response only after a request. This one stands for ours, which it never sees.
_ANY_REQUEST = h11.Request(method="POST", target="/", headers=[("host", "h")])
_LAST_CHUNK = b"0\r\n\r\n"


class Http1Connection(Connection):
    """A pure HTTP/1.1 client connection that drives one `StreamMachine` at a time."""

    def __init__(self) -> None:
        super().__init__()
        self._h11: h11.Connection  # a new one for each response
        self._outgoing = b""
        self._header_limit = 0
        # What the limit counts: all heads so far, or an unfinished chunk line or trailers.
        self._header_size = 0
        self._framing: FramingClass | None = None  # known once the final head has come
        self._uses_fast_path = False  # in a chunked body whose size lines have all been plain
        self._is_persistent = False  # whether the response's head leaves the connection open
        self._remaining_chunk_bytes = 0  # that h11 still needs to finish a chunk that it has begun
        # For the next read: a partial size line, or one for the remainder of a chunk.
        self._size_line = b""

    @property
    def reusable(self) -> bool:
        return self._receiver is None and not self._has_failed

    def data_to_send(self) -> bytes:
        data, self._outgoing = self._outgoing, b""
        return data

    def feed(self, wire_bytes: bytes) -> list[Event]:
        wire, start = self._size_line + wire_bytes, 0
        if (
            self._uses_fast_path
            and self._receiver
            and not (self._remaining_chunk_bytes or self._size_line)
        ):
            # A live stream usually delivers one complete chunk in each read.
            size, _, rest = wire.partition(b"\r\n")
            data = rest.removesuffix(b"\r\n")
            if data and data != rest and size == b"%x" % len(data):
                return self._receiver.feed(data)
        self._size_line = b""
        while start < len(wire):
            if self._receiver is None:
                self._fail_connection()  # unsolicited bytes
                break
            if self._uses_fast_path and not self._remaining_chunk_bytes:
                start = extract_chunks(wire, start, self._body)
                if start == len(wire):
                    break
                if wire.startswith(_LAST_CHUNK, start):
                    start += len(_LAST_CHUNK)
                    self._end(self._receiver, is_synchronized=True)
                    continue
                if ends_in_size_line(wire, start):
                    self._size_line = wire[start:]  # it holds no payload, so no output is delayed
                    break
                if size_line := extract_partial_chunk(wire, start, self._body):
                    self._size_line = size_line
                    break
                # h11 validates a chunk whose CRLF is invalid or still to arrive, and returns its
                # data immediately. After any other line the chunk boundaries are unknown, and h11
                # parses the rest.
                self._remaining_chunk_bytes = get_chunk_wire_size(wire, start)
                self._uses_fast_path = self._remaining_chunk_bytes > 0
            start = self._pass_to_h11(wire, start, self._receiver)
        return self._take_events()

    def end(self) -> list[Event]:
        if self._receiver:
            self._receive(b"", self._receiver)
        self._fail_connection()
        return self._take_events()

    def _send(self, request: Outgoing, header_bytes: int) -> None:
        self._header_limit, self._header_size, self._framing = header_bytes, 0, None
        self._uses_fast_path = False
        self._h11 = h11.Connection(h11.CLIENT, _UNLIMITED_BYTES)
        self._outgoing += _encode_head(request) + request.content

    def _drop_upload(self) -> None:
        self._has_failed |= bool(self.data_to_send())

    def _pass_to_h11(self, wire: bytes, start: int, receiver: Receiver) -> int:
        """Pass h11 the bytes up to the next offset at which the fast path may start, and return
        that offset."""
        end = min(len(wire), start + self._header_limit - self._header_size)
        if self._remaining_chunk_bytes:
            end = min(end, start + self._remaining_chunk_bytes)
            self._remaining_chunk_bytes -= end - start
        elif self._framing is None:
            if not (self._header_size or wire.startswith(b"HTTP/1.1 2", start)):
                self._h11.send(_ANY_REQUEST)
            if blank_line := _find_blank_line(wire, start, end):
                end = blank_line.end()
        self._receive(wire[start:end], receiver)  # never empty: to h11, that is the end of input
        if self._framing is None:
            self._header_size += end - start
        else:
            self._header_size = len(self._h11.trailing_data[0])
        if self._header_size >= self._header_limit:
            self._fail_connection(Cause.HEADER_BYTES)
        return end

    def _receive(self, data: bytes, receiver: Receiver) -> None:
        self._h11.receive_data(data)
        try:
            while True:
                event = self._h11.next_event()
                if type(event) is h11.Data:
                    self._body.append(event.data)
                elif type(event) is h11.Response:
                    self._begin(event, receiver)
                elif type(event) is not h11.InformationalResponse:
                    break
        except h11.ProtocolError:
            self._fail_connection()
        else:
            if type(event) is h11.EndOfMessage:
                self._end(receiver, is_synchronized=not self._h11.trailing_data[0])

    def _begin(self, response: h11.Response, receiver: Receiver) -> None:
        version, headers = response.http_version.decode(), response.headers.raw_items()
        head = ResponseHead(response.status_code, version, headers)
        self._framing = framing_class(head)
        is_drained = not self._h11.trailing_data[0]  # bytes that h11 holds cannot be taken back
        self._uses_fast_path = self._framing is FramingClass.CHUNKED and is_drained
        self._is_persistent = (
            version >= "1.1"
            and self._framing is not FramingClass.UNKNOWN
            and "close" not in get_header_tokens(head, "connection")
        )
        self._events += receiver.begin(head)

    def _end(self, receiver: Receiver, is_synchronized: bool) -> None:
        """Keep the connection only if both sides must agree on where the next response starts."""
        self._end_response(receiver)
        if not (is_synchronized and self._is_persistent):
            self._fail_connection()


def _encode_head(request: Outgoing) -> bytes:
    """h11 would take a tenth of a short call's CPU."""
    headers = (("host", request.url.origin.authority), *request.headers, *request.length_header)
    head = "\r\n".join([f"{request.method} {request.target} HTTP/1.1", *map(": ".join, headers)])
    if head.count("\n") != len(headers) or not _REQUEST_HEAD.fullmatch(head):
        raise ValueError("the request's target or a header has a character that HTTP forbids")
    return f"{head}\r\n\r\n".encode("latin-1")
