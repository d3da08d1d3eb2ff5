"""A non-blocking socket with TLS on top, shared by the sync and async bindings.

TLS runs on memory buffers. An `SSLSocket` hides an EOF without close_notify, and anyio's and
asyncio's streams drop data that they have already received when a write fails.
"""

import os
import socket
import ssl
import threading
from collections.abc import Callable

from sse_machine._transport.commands import Signal

_READ_SIZE = 64 * 1024
_RECORD_SIZE = 16 * 1024
# ALPN is set on the context, which a caller may share between clients and threads.
_ALPN_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit the lock from a thread that it lacks
    os.register_at_fork(
        before=_ALPN_LOCK.acquire,
        after_in_parent=_ALPN_LOCK.release,
        after_in_child=_ALPN_LOCK.release,
    )
# Some NAT devices drop a connection that is silent for four minutes, as during hidden reasoning.
# The system's default is to probe after two hours. macOS has another name for the first timer.
_KEEPALIVE_SECONDS = 60
_KEEPALIVE_TIMERS = [
    getattr(socket, name)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL")
    if hasattr(socket, name)
]


class Tls:
    def __init__(self, context: ssl.SSLContext, host: str, protocols: tuple[str, ...]) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        with _ALPN_LOCK:
            context.set_alpn_protocols(protocols)
            self.session = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
            # The session has its own copy. A library that shares the context may not speak h2.
            context.set_alpn_protocols(["http/1.1"])
        self.established = False
        self.closed = False
        self.error: ssl.SSLError | None = None

    def encrypt(self, data: bytes) -> bytes:
        if data:
            self.session.write(data)
        return self._outgoing.read()

    def decrypt(self, data: bytes) -> bytes:
        """Return the plaintext, including any that preceded an invalid record or close_notify."""
        self._incoming.write(data)
        plain = b""
        try:
            if not self.established:
                self.session.do_handshake()
                self.established = True
            while (self._incoming.pending or self.session.pending()) and not self.closed:
                record = self.session.read(_RECORD_SIZE)
                plain += record
                self.closed = not record
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self.error = error
        return plain


class SocketConnection:
    def __init__(self, family: int) -> None:
        self.socket = socket.socket(family, socket.SOCK_STREAM)
        self.socket.setblocking(False)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in _KEEPALIVE_TIMERS:
            self.socket.setsockopt(socket.IPPROTO_TCP, option, _KEEPALIVE_SECONDS)
        self.layers: list[Tls] = []  # two, through an https proxy
        self.unsent = bytearray()
        self.write_failed = False
        self.unread: bytes | Signal = b""  # read ahead, or received with the end of a handshake
        self.end_signal: Signal | None = None

    def send(self, source: Callable[[], bytes]) -> bool:
        """Send without blocking, and return whether any byte was sent."""
        sent = False
        try:
            while self.unsent or ((data := source()) and self.queue(data)):
                del self.unsent[: self.socket.send(self.unsent)]
                sent = True
        except BlockingIOError:
            pass
        except OSError:
            self.unsent.clear()
            self.write_failed = True  # reading continues: the response may have arrived already
        return sent

    def queue(self, data: bytes) -> int:
        """Encrypt and queue `data` and any pending TLS records. Return the size in bytes."""
        for layer in reversed(self.layers):
            data = layer.encrypt(data)
        self.unsent += data
        return len(data)

    def read_ahead(self) -> None:
        self.unread = self.receive()

    def receive(self) -> bytes | Signal:
        if unread := self.unread:
            self.unread = b""
            return unread
        if self.end_signal:
            return self.end_signal
        try:
            data = self.socket.recv(_READ_SIZE)
        except BlockingIOError:
            return Signal.NOTHING
        except OSError:
            self.end_signal = Signal.BROKEN
            return self.end_signal
        if not data:
            # A failed write consumes ECONNRESET, after which `recv` reports a clean EOF.
            self.end_signal = Signal.BROKEN if self.layers or self.write_failed else Signal.CLOSED
            return self.end_signal
        for layer in self.layers:
            data = layer.decrypt(data)
            if layer.closed or layer.error:
                is_clean = layer.closed and layer is self.layers[-1]
                self.end_signal = Signal.CLOSED if is_clean else Signal.BROKEN
        return data or Signal.PROGRESS

    def close(self) -> None:
        self.socket.close()
