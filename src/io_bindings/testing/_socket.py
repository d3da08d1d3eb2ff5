"""Plays a `ScriptedSocket` on a connection whose first request asks for a WebSocket."""

import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf

from websockets.frames import CloseCode, Frame, Opcode
from websockets.http11 import Request
from websockets.protocol import State
from websockets.server import ServerProtocol

from sse_machine.testing import Turn
from sse_machine.testing._request import WEBSOCKET, ReceivedRequest
from sse_machine.testing._socket import ScriptedSocket, SocketEnding

_DATA_OPCODES = (Opcode.TEXT, Opcode.BINARY, Opcode.CONT)


def play_socket(
    sock: socket.socket,
    first_bytes: bytes,
    receive: Callable[[float | None], bytes],
    get_turn: Callable[[ReceivedRequest], Turn],
) -> SocketEnding:
    """`receive` takes a timeout in seconds. Returns how the TCP connection is to end."""
    protocol = ServerProtocol(max_size=None)
    protocol.receive_data(first_bytes)
    while not (requests := protocol.events_received()):
        protocol.receive_data(receive(None))
    upgrade = requests[0]
    assert isinstance(upgrade, Request)
    protocol.send_response(protocol.accept(upgrade))
    headers = {name.lower(): value for name, value in upgrade.headers.raw_items()}
    server = ScriptedSocket(
        lambda message: get_turn(ReceivedRequest(WEBSOCKET, upgrade.path, headers, message))
    )
    fragments = bytearray()
    while protocol.state is State.OPEN:
        for action in server.poll(time.monotonic()):
            if isinstance(action, SocketEnding):
                if action is SocketEnding.CLOSE:
                    protocol.send_close(CloseCode.NORMAL_CLOSURE)
                sock.sendall(b"".join(protocol.data_to_send()))
                return action
            protocol.send_text(action)
        sock.sendall(b"".join(protocol.data_to_send()))
        seconds = max(0.0, server.wake_at - time.monotonic())
        with suppress(TimeoutError, BlockingIOError, ssl.SSLWantReadError):
            protocol.receive_data(receive(None if seconds == inf else seconds))
        for frame in protocol.events_received():
            if isinstance(frame, Frame) and frame.opcode in _DATA_OPCODES:
                fragments += frame.data
                if frame.fin:
                    server.receive(bytes(fragments))
                    fragments.clear()
    sock.sendall(b"".join(protocol.data_to_send()))
    return SocketEnding.CLOSE
