"""Executes a call's commands on non-blocking sockets. The binding only does the waiting.

A network error, including descriptor exhaustion, is returned to the exchange as a `Cause` and never
raised. However the exchange ends, its connection is closed or returned to the pool.
"""

import errno
import logging
import socket
import ssl
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

from sse_machine import Cause
from sse_machine._call.commands import Command, Commands, RecordCommand
from sse_machine._transport import commands
from sse_machine._transport.commands import IMMEDIATELY, Signal

from .._waiting import Pause, wait_until
from .connection import SocketConnection, Tls
from .lookups import Lookups
from .pool import Pool
from .waiters import Wait, Waiter

# `None` asks the binding to deliver a pending cancellation, and an empty list to run other tasks.
Item = Wait | Pause | list[Any] | None
Record = Callable[[RecordCommand], Generator[Pause | None, None, object]]
_NO_DESCRIPTOR = (errno.EMFILE, errno.ENFILE)

# At DEBUG, hpack logs every header that it encodes, keys included.
if logging.getLogger("hpack").level == logging.NOTSET:
    logging.getLogger("hpack").setLevel(logging.INFO)


class Network:
    """Serves one call at a time. The pool and the lookups are shared by a client's calls.

    `try_write` delivers bytes of output if that takes no waiting, and returns whether it did.
    """

    def __init__(
        self,
        pool: Pool,
        lookups: Lookups,
        waiter: Waiter,
        try_write: Callable[[list[bytes]], bool] | None = None,
    ) -> None:
        self._pool = pool
        self._lookups = lookups
        self._waiter = waiter
        self._clock = waiter.clock
        self._connection: SocketConnection | None = None
        self._try_write = try_write
        self._transfer: commands.Transfer | None = None
        self._output: list[Any] | None = None  # which `_forward_read` has left to the call

    @property
    def connection(self) -> SocketConnection | None:
        """For a WebSocket, whose two directions do not alternate as commands do."""
        return self._connection

    def perform(self, call: Commands, record: Record | None = None) -> Generator[Item]:
        """Yield what the binding must wait for, and the lists that it must deliver.

        `record` executes each `RecordCommand`.
        """
        result: Any = None
        try:
            while True:
                command = call.send(result)
                if type(command) is commands.Transfer:
                    connection: SocketConnection = self._connection  # type: ignore[assignment]
                    if connection.send(command.source):
                        result = Signal.PROGRESS
                        continue
                    if not (
                        connection.unread
                        or connection.end_signal
                        or command.deadline == IMMEDIATELY
                    ):
                        is_writing, self._transfer = bool(connection.unsent), command
                        can_forward = self._try_write and command.feed and not is_writing
                        read_ahead = self._forward_read if can_forward else connection.read_ahead
                        yield Wait(connection.socket, is_writing, command.deadline, read_ahead)
                        if self._output is not None:
                            result, self._output = self._output, None
                            continue
                    result = connection.receive()
                elif type(command) is list:
                    result = yield command
                elif type(command) is commands.Checkout:
                    self._connection, result = self._pool.take(command.key) or (None, None)
                elif type(command) is commands.Checkin:
                    self._check_in(command)
                    result = None
                elif record and isinstance(command, RecordCommand):
                    result = yield from record(command)
                else:
                    result = yield from self._perform_setup(command)
        except StopIteration:
            return
        finally:
            self._transfer = None
            self._close()

    def _forward_read(self) -> bool:
        """`Wait.read_ahead`, which serves a read without resuming the call. This is hot."""
        connection, transfer, try_write = self._connection, self._transfer, self._try_write
        assert connection and transfer and transfer.feed and try_write
        if type(received := connection.receive()) is not bytes:
            connection.unread = received
            return False
        output, may_continue = transfer.feed(received)
        if may_continue and not connection.end_signal:
            is_body = len(output) == 1 and type(output[0]) is bytes
            if try_write(output) if is_body else not output:
                return True
        self._output = output
        return False

    def _perform_setup(self, command: Command) -> Generator[Wait | Pause, None, object]:
        try:
            match command:
                case commands.Resolve():
                    return (yield from self._resolve(command))
                case commands.Connect():
                    return (yield from self._connect(command))
                case commands.StartTls() if self._connection:
                    return (yield from self._start_tls(command, self._connection))
                case _:
                    self._close()
            return None
        except ConnectionRefusedError:
            return Cause.REFUSAL
        except socket.gaierror:
            # A resolver that cannot open its files or its socket reports an unknown name.
            return Cause.NAME if _has_descriptor_left() else Cause.DESCRIPTORS
        except ssl.SSLError:
            return Cause.TLS
        except OSError as error:
            return Cause.DESCRIPTORS if error.errno in _NO_DESCRIPTOR else Cause.NETWORK

    def _check_in(self, command: commands.Checkin) -> None:
        if (connection := self._connection) and not connection.unsent:
            self._waiter.unwatch()
            self._connection = None
            self._pool.put(command.key, connection, command.idle)
        else:
            self._close()

    def _resolve(self, command: commands.Resolve) -> Generator[Wait | Pause, None, object]:
        lookup = self._lookups.addresses(command.host, command.port)
        is_done = yield from wait_until(lookup, command.deadline, self._clock)
        return lookup.result() if is_done else Cause.CONNECT

    def _connect(self, command: commands.Connect) -> Generator[Wait, None, Cause | None]:
        family, _, _, _, address = command.address
        connection = self._connection = SocketConnection(family)
        with suppress(BlockingIOError):
            connection.socket.connect(address)
        while self._clock() < command.deadline:
            yield Wait(connection.socket, True, command.deadline)
            if code := connection.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(code, errno.errorcode.get(code))
            with suppress(OSError):
                connection.socket.getpeername()
                return None
        return Cause.CONNECT

    def _start_tls(
        self, command: commands.StartTls, connection: SocketConnection
    ) -> Generator[Wait | Pause, None, object]:
        context = self._lookups.ssl_context()
        if not (yield from wait_until(context, command.deadline, self._clock)):
            return Cause.CONNECT
        tls = Tls(context.result(), command.host, command.protocols)
        connection.layers.append(tls)
        tls.decrypt(b"")
        while not (tls.error or connection.end_signal):
            connection.queue(b"")
            connection.send(bytes)
            if tls.established:
                return tls.session.selected_alpn_protocol()
            if self._clock() >= command.deadline:
                return Cause.CONNECT
            yield Wait(connection.socket, bool(connection.unsent), command.deadline)
            if isinstance(received := connection.receive(), bytes):
                connection.unread = received
        if not isinstance(tls.error, ssl.SSLCertVerificationError):
            return Cause.TLS
        return Cause.TRUST_STORE if self._lookups.lacks_trust_store() else Cause.CERTIFICATE

    def _close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            self._waiter.close(connection)


def _has_descriptor_left() -> bool:
    try:
        socket.socket().close()
    except OSError as error:
        return error.errno not in _NO_DESCRIPTOR
    return True
