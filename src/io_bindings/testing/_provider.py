"""Puts the pure scripted server on a socket, with a thread for each connection.

It listens only on loopback. An error in a turn occurs in one of those threads, where no test
would see it, so it is kept and raised when the provider is closed.
"""

import re
import socket
import ssl
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import h2.exceptions
import h11
lazy import trustme

from sse_machine._extras import require_extra
from sse_machine.testing import Answer, Turn
from sse_machine.testing._request import ReceivedRequest
from sse_machine.testing._server import ScriptedServer
from sse_machine.testing._socket import SocketEnding
from sse_machine.testing._turn import to_turn
from sse_machine.testing._wires import Hangup, ServerPause

lazy from ._socket import play_socket

Scripted = Turn | Answer | Callable[[ReceivedRequest], Turn | Answer]

_LOOPBACK = ("127.0.0.1", "::1")
_SOCKET_REQUEST = re.compile(rb"GET [^ ?]*/responses[ ?]")
_RESET_DELAY_SECONDS = 0.05  # a reset can discard what the client has not read yet
# A status that no SDK retries, so that the test ends soon.
_SCRIPT_ERROR_TURN = Turn(b'{"error": {"message": "The scripted turn has an error."}}', status=400)


class Provider:
    """Plays one turn for each request, and the last one repeatedly. Use it in a `with` block.

    A turn may be a function of the request. An `Answer` is written in the dialect that the
    request's path names. `tls=True` needs the extra `testing`. HTTP/2 is offered by ALPN unless
    `http2=False`, and without TLS is spoken to a client that starts with it.

    A WebSocket at `/responses` is accepted, and each `response.create` on it is a request. With
    `websocket=False` the upgrade is itself a request, which a turn can refuse.
    A request that asks for no stream gets one JSON document.
    With `unique_ids`, the calls in the response to request 2 are `call_2_1` and up, and so on.
    """

    def __init__(
        self,
        *turns: Scripted,
        tls: bool = False,
        http2: bool = True,
        host: str = "127.0.0.1",
        port: int = 0,
        unique_ids: bool = False,
        websocket: bool = True,
    ) -> None:
        if not turns or host not in _LOOPBACK:
            raise ValueError("a provider needs a turn to play, and the host 127.0.0.1 or ::1")
        for turn in turns:
            if not callable(turn):
                to_turn(turn)
        self.requests: list[ReceivedRequest] = []
        self.connection_count = 0
        self.ca_pem = b""
        self._turns = turns
        self._unique_ids = unique_ids
        self._accepts_websocket = websocket
        self._script_errors: list[BaseException] = []
        self._server_context = self._make_certificate(http2) if tls else None
        self._lock = threading.Lock()
        self._open: dict[socket.socket, threading.Thread] = {}
        self._closing = False
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, port), family=family, backlog=2048)
        self._address = self._listener.getsockname()[:2]
        authority = f"[{host}]" if ":" in host else host
        self.base_url = f"{'https' if tls else 'http'}://{authority}:{self._address[1]}/v1"
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    @property
    def open_connections(self) -> int:
        return len(self._open)

    @property
    def ssl_context(self) -> ssl.SSLContext | None:
        """A new client context that trusts this provider, or `None` without TLS."""
        return ssl.create_default_context(cadata=self.ca_pem.decode()) if self.ca_pem else None

    def close(self) -> None:
        """Stop serving. If playing a turn raised an exception, the first such is raised here."""
        if self._closing:
            return
        self._closing = True
        socket.create_connection(self._address).close()  # wakes `accept`
        self._acceptor.join()
        self._listener.close()
        with self._lock:
            threads = list(self._open.values())
            for sock in self._open:
                with suppress(OSError):
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)  # beneath TLS
        for thread in threads:
            thread.join()
        if self._script_errors:
            raise self._script_errors[0]

    def __enter__(self) -> Provider:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _make_certificate(self, http2: bool) -> ssl.SSLContext:
        require_extra("testing", "trustme")
        authority = trustme.CA()
        self.ca_pem = authority.cert_pem.bytes()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("localhost", *_LOOPBACK).configure_cert(context)
        context.set_alpn_protocols(["h2", "http/1.1"] if http2 else ["http/1.1"])
        return context

    def _next_turn(self, request: ReceivedRequest) -> Turn:
        with self._lock:
            scripted = self._turns[min(len(self.requests), len(self._turns) - 1)]
            self.requests.append(request)
            number = len(self.requests)
        try:
            turn = to_turn(scripted(request) if callable(scripted) else scripted)
        except BaseException as error:  # `pytest.fail` raises no `Exception`
            self._script_errors.append(error)
            return _SCRIPT_ERROR_TURN
        if not isinstance(answer := turn.body, Answer):
            return turn
        if self._unique_ids and not answer.id:
            turn = replace(turn, body=replace(answer, id=str(number)))
        return turn if request.streamed else replace(turn, whole=True)

    def _accept(self) -> None:
        while True:
            sock, _ = self._listener.accept()
            if self._closing:
                return sock.close()
            try:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if context := self._server_context:
                    sock = context.wrap_socket(sock, True, do_handshake_on_connect=False)
            except OSError:
                sock.close()
                continue
            thread = threading.Thread(target=self._serve, args=(sock,), daemon=True)
            with self._lock:
                self.connection_count += 1
                self._open[sock] = thread
            thread.start()

    def _serve(self, sock: socket.socket) -> None:
        try:
            self._play(sock)
        except OSError, EOFError, h11.ProtocolError, h2.exceptions.H2Error, UnicodeDecodeError:
            pass  # the client disconnected, or sent something that is not HTTP
        except Exception as error:  # the turn could not be written
            self._script_errors.append(error)
        finally:
            with self._lock:
                del self._open[sock]
                sock.close()

    def _play(self, sock: socket.socket) -> None:
        first = _receive(sock, None)
        is_upgrade = _SOCKET_REQUEST.match(first) and b"\nupgrade: websocket" in first.lower()
        if is_upgrade and self._accepts_websocket:
            require_extra("testing", "websockets")
            ending = play_socket(sock, first, partial(_receive, sock), self._next_turn)
            _close_connection(sock, ending is SocketEnding.RESET)
            return
        server = ScriptedServer(self._next_turn, http2=first.startswith(b"PRI"))
        sock.sendall(server.feed(first))
        for action in server.actions():
            if isinstance(action, Hangup):
                _close_connection(sock, action.reset)
                break
            if isinstance(action, ServerPause):
                _pause(sock, server, action.seconds)
            elif action:
                sock.sendall(action)


def _receive(sock: socket.socket, timeout: float | None) -> bytes:
    sock.settimeout(timeout)
    try:
        data = sock.recv(65536)
    finally:
        sock.settimeout(None)
    if not data:
        raise EOFError
    return data


def _pause(sock: socket.socket, server: ScriptedServer, seconds: float | None) -> None:
    if seconds is None:
        return sock.sendall(server.feed(_receive(sock, None)))
    deadline = time.monotonic() + seconds
    with suppress(TimeoutError):
        while (remaining := deadline - time.monotonic()) > 0:
            sock.sendall(server.feed(_receive(sock, remaining)))
    return None


def _close_connection(sock: socket.socket, reset: bool) -> None:
    if reset:
        time.sleep(_RESET_DELAY_SECONDS)
        return sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    if isinstance(sock, ssl.SSLSocket):
        sock.setblocking(False)
        with suppress(OSError):
            sock.unwrap()  # sends close_notify
    # Closing with unread input would send a reset, so wait for the client to close first.
    socket.socket.shutdown(sock, socket.SHUT_WR)
    sock.settimeout(1)
    while socket.socket.recv(sock, 65536):
        pass
    return None
