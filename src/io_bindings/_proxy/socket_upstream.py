"""The frames of one WebSocket to an upstream, by the sans-IO layer of `websockets`."""

import logging
from typing import Any

import anyio
from websockets.exceptions import PayloadTooBig
from websockets.frames import EXTERNAL_CLOSE_CODES, OK_CLOSE_CODES, CloseCode, Opcode
from websockets.protocol import Protocol, Side, State

from sse_machine import Cause, Failure
from sse_machine._transport.commands import Signal

from .._net.connection import SocketConnection

# The library logs each frame's content if the application's log level is DEBUG.
_SILENT_LOGGER = logging.Logger("websockets", logging.CRITICAL)
_PRIVATE_CLOSE_CODES = range(3000, 5000)
_DATA_OPCODES = (Opcode.TEXT, Opcode.BINARY, Opcode.CONT)


class SocketUpstream:
    def __init__(self, connection: SocketConnection, max_message_bytes: int) -> None:
        self.connection = connection
        self._protocol = Protocol(Side.CLIENT, max_size=max_message_bytes, logger=_SILENT_LOGGER)
        self._fragments = bytearray()
        self._pong = b""  # only the latest is owed (RFC 6455, 5.5.3)
        self.has_ended = False

    def receive(self, data: bytes | Signal) -> list[bytes] | None:
        """Return the messages that a read completes, or `None` if it does not show that the
        upstream is working. A pong does not: we asked for it."""
        if not isinstance(data, bytes):
            self.has_ended = data in (Signal.CLOSED, Signal.BROKEN)
            return None
        protocol = self._protocol
        messages: list[bytes] = []
        protocol.receive_data(data)
        frames: list[Any] = protocol.events_received()
        for frame in frames:
            if frame.opcode not in _DATA_OPCODES:
                continue
            if frame.fin and not self._fragments:
                messages.append(bytes(frame.data))
                continue
            self._fragments += frame.data
            if frame.fin:
                messages.append(bytes(self._fragments))
                self._fragments.clear()
        if protocol.writes:
            self._pong = protocol.data_to_send()[-1]
            self.connection.send(self._take_pong)
        self.has_ended = protocol.state is not State.OPEN
        is_only_pong = not messages and [frame.opcode for frame in frames] == [Opcode.PONG]
        return None if is_only_pong else messages

    def get_failure(self) -> tuple[Failure | None, Cause | None]:
        """Return why the socket has ended. The failure is `None` for a normal close."""
        if isinstance(self._protocol.parser_exc, PayloadTooBig):
            return Failure.LIMIT_EXCEEDED, Cause.EVENT_BYTES
        close = self._protocol.close_rcvd
        return None if close and close.code in OK_CLOSE_CODES else Failure.READ_ERROR, None

    def get_close(self) -> tuple[int, str]:
        """Return the code and the reason with which to close the client's socket."""
        close = self._protocol.close_rcvd
        if close is None:
            return CloseCode.INTERNAL_ERROR, "sse-machine: the connection to the upstream failed"
        has_code = close.code != CloseCode.NO_STATUS_RCVD
        return close.code if has_code else CloseCode.NORMAL_CLOSURE, close.reason

    async def send(self, message: bytes, is_text: bool) -> None:
        """Return once the socket has taken all of `message`."""
        if self._protocol.state is State.OPEN:
            (self._protocol.send_text if is_text else self._protocol.send_binary)(message)
            self._flush()
        while self.connection.unsent:
            await anyio.wait_writable(self.connection.socket)
            self.connection.send(self._take_pong)

    def ping(self) -> None:
        """The ASGI server responds to the client's pings, so only ours are keep-alives here."""
        if self._protocol.state is State.OPEN and not self.connection.unsent:
            self._protocol.send_ping(b"")
            self._flush()

    def close(self, code: int) -> None:
        """Send a close frame if the socket takes it now."""
        if self._protocol.state is State.OPEN:
            is_sendable = code in EXTERNAL_CLOSE_CODES or code in _PRIVATE_CLOSE_CODES
            self._protocol.send_close(code if is_sendable else CloseCode.GOING_AWAY)
            self._flush()

    def _flush(self) -> None:
        self.connection.queue(b"".join(self._protocol.data_to_send()))
        self.connection.send(self._take_pong)

    def _take_pong(self) -> bytes:
        pong, self._pong = self._pong, b""
        return pong
