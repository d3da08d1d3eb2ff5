"""The server's side of HTTP/1.1 and HTTP/2, able to misbehave.

Requests are parsed by h11 and h2. Whatever those libraries would refuse to send, such as a body
shorter than its content-length, is written by hand.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import h2.config
import h2.connection
import h2.errors
import h2.events
import h11

from .._http.headers import as_pairs
from ._request import ReceivedRequest
from ._turn import Framing


@dataclass(frozen=True)
class ServerPause:
    """Resume after this long, or with `None` once the client has sent something."""

    seconds: float | None


@dataclass(frozen=True)
class Hangup:
    """Close the connection: in order, or with a TCP reset."""

    reset: bool = False


Action = bytes | ServerPause | Hangup


class Http1Wire:
    def __init__(self) -> None:
        self.requests: deque[ReceivedRequest] = deque()
        self.abandoned = False  # an HTTP/1.1 client can only leave by closing
        self._h11 = h11.Connection(h11.SERVER)
        self._parts: list[Any] = []
        self._chunked = self._until_close = False

    def feed(self, data: bytes) -> bytes:
        self._h11.receive_data(data)
        while isinstance(event := self._h11.next_event(), h11.Event):
            self._parts.append(event)
            if isinstance(event, h11.EndOfMessage):
                head, *body, _ = self._parts
                content, headers = b"".join(part.data for part in body), as_pairs(head.headers)
                self.requests.append(
                    ReceivedRequest(
                        "1.1", head.target.decode(), dict(headers), content, head.method.decode()
                    )
                )
                # Responses are written by hand, so h11 cannot be told to start a new cycle.
                self._h11, self._parts = h11.Connection(h11.SERVER), []
        return b""

    def head(self, status: int, headers: dict[str, str], framing: Framing) -> bytes:
        unsized = "content-length" not in headers
        self._chunked = unsized and framing == "chunked"
        self._until_close = (unsized and not self._chunked) or headers.get("connection") == "close"
        if self._chunked:
            headers = headers | {"transfer-encoding": "chunked"}
        lines = [f"HTTP/1.1 {status} Scripted", *map(": ".join, headers.items()), "", ""]
        return "\r\n".join(lines).encode()

    def data(self, data: bytes) -> Iterator[Action]:
        yield b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data

    def end(self, is_short: bool) -> Iterator[Action]:
        if self._chunked:
            yield b"0\r\n\r\n"
        if is_short or self._until_close:
            yield Hangup()

    def reset(self) -> Action:
        return Hangup(reset=True)

    def goaway(self, error_code: int) -> bytes:
        return b""


class Http2Wire:
    def __init__(self) -> None:
        self.requests: deque[ReceivedRequest] = deque()
        self._h2 = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        self._h2.initiate_connection()
        self._uploads: dict[int, tuple[dict[str, str], list[bytes]]] = {}
        self._waiting: deque[int] = deque()
        self._reset: set[int] = set()
        self._stream = 0

    @property
    def abandoned(self) -> bool:
        return self._stream in self._reset

    def feed(self, data: bytes) -> bytes:
        for event in self._h2.receive_data(data):
            if isinstance(event, h2.events.RequestReceived):
                self._uploads[event.stream_id] = dict(as_pairs(event.headers)), []
            elif isinstance(event, h2.events.DataReceived):
                self._uploads[event.stream_id][1].append(event.data)
                self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, h2.events.StreamEnded):
                headers, parts = self._uploads.pop(event.stream_id)
                self.requests.append(
                    ReceivedRequest(
                        "2", headers[":path"], headers, b"".join(parts), headers[":method"]
                    )
                )
                self._waiting.append(event.stream_id)
            elif isinstance(event, h2.events.StreamReset):
                self._reset.add(event.stream_id)
        return self._h2.data_to_send()

    def head(self, status: int, headers: dict[str, str], framing: Framing) -> bytes:
        self._stream = self._waiting.popleft()
        if not self.abandoned:
            self._h2.send_headers(self._stream, [(":status", str(status)), *headers.items()])
        return self._h2.data_to_send()

    def data(self, data: bytes) -> Iterator[Action]:
        rest = memoryview(data)
        while rest:
            window = self._h2.local_flow_control_window(self._stream)
            size = min(window, self._h2.max_outbound_frame_size)
            if size > 0:
                self._h2.send_data(self._stream, bytes(rest[:size]))
                rest = rest[size:]
            yield self._h2.data_to_send() or ServerPause(None)

    def end(self, is_short: bool) -> Iterator[Action]:
        self._h2.end_stream(self._stream)
        yield self._h2.data_to_send()

    def reset(self) -> Action:
        self._h2.reset_stream(self._stream, h2.errors.ErrorCodes.INTERNAL_ERROR)
        return self._h2.data_to_send()

    def goaway(self, error_code: int) -> bytes:
        """Written by hand, because h2 sends nothing more after a GOAWAY of its own."""
        payload = self._stream.to_bytes(4, "big") + error_code.to_bytes(4, "big")
        return b"\x00\x00\x08\x07\x00\x00\x00\x00\x00" + payload
