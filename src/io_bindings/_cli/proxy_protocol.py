"""uvicorn's HTTP/1.1 connection, with the bounds on a client that an ASGI application cannot set.

It is built on h11. httptools is a little faster, but it bounds no head, and it loses the body of a
request that offers an upgrade to h2c, as Java's client does.
"""

import asyncio
import socket
import struct
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, override

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol, RequestResponseCycle
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.protocol import State

from .._proxy.caller import DirectSend, http_date

_MAX_PIPELINE_BYTES = 1024 * 1024
_open_transports: set[asyncio.Transport] = set()


def has_unsent_bytes() -> bool:
    return any(each.get_write_buffer_size() for each in _open_transports)


class _MessageSend(DirectSend):
    def __init__(self, protocol: WebSocketsSansIOProtocol) -> None:
        self._protocol = protocol

    @override
    def __call__(self, message: Any) -> Awaitable[None]:
        return self._protocol.send(message)

    @override
    def try_write(self, chunks: list[bytes]) -> bool:
        protocol = self._protocol
        connection, transport = protocol.conn, protocol.transport
        if connection.state is not State.OPEN or transport.is_closing():
            return False
        if not protocol.writable.is_set():
            return False
        for data in chunks:
            connection.send_text(data if data.isascii() else data.decode(errors="replace").encode())
        transport.write(b"".join(connection.data_to_send()))
        return True


class ClientSocket(WebSocketsSansIOProtocol):
    """Takes over a `ClientConnection`'s transport at an upgrade."""

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        _open_transports.discard(self.transport)
        super().connection_lost(exc)

    @override
    async def run_asgi(self) -> None:
        proxy = self.app
        self.app = lambda scope, receive, _: proxy(scope, receive, _MessageSend(self))
        try:
            await super().run_asgi()
        finally:
            self.app = proxy
        if not self.disconnected:  # a close would wait forever for a client that reads nothing
            self.loop.call_later(self.close_timeout, self.transport.abort)


class _ResponseSend(DirectSend):
    def __init__(self, cycle: RequestResponseCycle) -> None:
        self._cycle, self._flow, self._transport = cycle, cycle.flow, cycle.transport
        self._is_chunked = False

    @override
    def __call__(self, message: Any) -> Awaitable[None]:
        return self._cycle.send(message)

    @override
    def try_write(self, chunks: list[bytes]) -> bool:
        cycle, transport, data = self._cycle, self._transport, b"".join(chunks)
        if self._flow.write_paused or cycle.response_complete or transport.is_closing():
            return False
        if self._is_chunked and data:  # h11 keeps no state between the chunks of a body
            transport.write(b"%x\r\n%b\r\n" % (len(data), data))
        elif cycle.response_started and cycle.scope["method"] != "HEAD":
            framed = cycle.conn.send(h11.Data(data=data))
            self._is_chunked = len(framed) > len(data)
            transport.write(framed)
        else:
            return False
        return True


class ClientConnection(H11Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        _open_transports.add(transport)
        self._proxy, self.app = self.app, self._serve
        self._request_count = self._active_count = 0
        self._ignores_input = self._is_timed_out = False
        self._check_progress(None)

    def connection_lost(self, exc: Exception | None) -> None:
        _open_transports.discard(self.transport)
        self._timer.cancel()
        self.app = self._proxy
        if self._request_count and self.cycle.response_complete and not self._is_timed_out:
            self._set_reset_on_close(False)
        super().connection_lost(exc)

    def handle_websocket_upgrade(self, event: h11.Request) -> None:
        self._timer.cancel()
        self.app = self._proxy
        super().handle_websocket_upgrade(event)

    def data_received(self, data: bytes) -> None:
        if not self._ignores_input:
            super().data_received(data)

    def handle_events(self) -> None:
        """uvicorn stops reading at a pipelined request, and so would miss a disconnect behind it.

        We read on. What is too much to keep is dropped, and the connection then closes after the
        current response, which tells the client to send the rest again (RFC 9112, 9.3.2).
        """
        super().handle_events()
        if self.flow.read_paused and self.cycle and not self.cycle.more_body:
            if len(self.conn.trailing_data[0]) > _MAX_PIPELINE_BYTES:
                self._ignores_input, self.cycle.keep_alive = True, False
            self.flow.resume_reading()

    def send_400_response(self, msg: str) -> None:
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE):  # or a response has begun already
            headers = [
                ("content-type", "text/plain"),
                ("date", http_date()),
                ("connection", "close"),
            ]
            head = h11.Response(status_code=400, headers=headers, reason="Bad Request")
            for event in (head, h11.Data(data=msg.encode()), h11.EndOfMessage()):
                self.transport.write(self.conn.send(event) or b"")
        if self.cycle:
            self.cycle.disconnected = True
        self.transport.close()

    async def _serve(self, scope: Any, receive: Any, _: Any) -> None:
        cycle = self.cycle
        self._request_count += 1
        self._active_count += 1
        self._set_reset_on_close(True)
        try:
            await self._proxy(scope, receive, _ResponseSend(cycle))
        finally:
            self._active_count -= 1
        # A close would wait forever to flush a response that the proxy has aborted.
        if self.flow.write_paused and not cycle.response_complete:
            cycle.disconnected = True
            self.transport.abort()

    def _set_reset_on_close(self, is_on: bool) -> None:
        """HTTP/1.0, which nginx speaks by default, ends a body by closing the connection. Only a
        reset then shows that a response was aborted. The kernel sends it even if we are killed."""
        if self.cycle.scope["http_version"] == "1.0":
            linger = struct.pack("ii", is_on, 0)
            with suppress(OSError):  # the client has gone
                sock = self.transport.get_extra_info("socket")
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)

    def _check_progress(self, before: tuple[int, int] | None) -> None:
        """Between requests, drop a client that neither finishes a head nor reads its response."""
        now = (self._request_count, self.transport.get_write_buffer_size())
        if now == before and not self._active_count:
            self._is_timed_out = True
            self.transport.abort()
        else:
            mark = None if self._active_count else now
            self._timer = self.loop.call_later(self.timeout_keep_alive, self._check_progress, mark)
