"""Puts a `SocketConnection` between a program and one connection of the `websockets` library.

A `recv` may time out or be cancelled at any point, so all unfinished work is kept for the next.
"""

import threading
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

import anyio
from websockets.exceptions import ConnectionClosed, ConnectionClosedOK
from websockets.protocol import State

from sse_machine import Failure
from sse_machine._socket.call import RequestRefused
from sse_machine._socket.connection import SocketConnection
from sse_machine._socket.lane import OpenResponse
from sse_machine._transport.commands import NEVER

from .._finalizers import DropWatch
from .._waiting import Pauses, async_wait, wait
from .unguarded import Unguarded

clock = time.monotonic

_INTERNAL_ERROR = 1011
_DATA = (str, bytes, bytearray, memoryview)


class _GuardedSocket:
    """Replaces the methods of `socket` itself, which so stays guarded after `uninstall`."""

    def __init__(self, socket: Any, connection: SocketConnection) -> None:
        self._connection, self._output = connection, connection.output
        self._protocol = socket.protocol
        self._lock = threading.RLock()  # one thread may send while another receives
        self._work: Pauses[None] | None = None
        self._has_timeouts = connection.wake_at != NEVER
        self._returned_at = clock()
        self._returns_bytes = False  # as the library did for the latest message
        # Nothing may wait in a finalizer. The ledger's writes go on by themselves.
        self._watch = DropWatch(lambda: next(connection.abandon(), None))
        close_name = "aclose" if hasattr(socket, "aclose") else "close"  # trio's name
        self._send, self._recv, self._close = socket.send, socket.recv, getattr(socket, close_name)
        for name in ("send", "recv", "recv_streaming"):
            setattr(socket, name, getattr(self, name))
        setattr(socket, close_name, getattr(self, "close"))  # noqa: B009 - a subclass's

    def _run_locked[Result](self, steps: Pauses[Result]) -> Pauses[Result]:
        """Closing the result leaves `steps` suspended."""
        while True:
            try:
                with self._lock:
                    pause = next(steps)
            except StopIteration as stop:
                result: Result = stop.value
                return result
            yield pause

    def _admit(self, message: Any) -> Pauses[OpenResponse | None]:
        fragments = message if isinstance(message, list) else [message]
        if self._protocol.state is not State.OPEN or not all(
            isinstance(each, _DATA) for each in fragments
        ):
            return None  # the library raises
        data = b"".join(each.encode() if isinstance(each, str) else each for each in fragments)
        try:
            with closing(self._connection.send(data)) as steps:
                return (yield from self._run_locked(steps))
        except RequestRefused as refused:
            raise refused.__cause__ or Unguarded(refused.notice.message) from None

    def _withdraw(self, response: OpenResponse | None) -> Pauses[None]:
        if response:
            yield from self._run_locked(self._connection.withdraw(response))

    def _abandon(self) -> Pauses[None]:
        self._watch.cancel()
        return self._run_locked(self._connection.abandon())

    def _resume_work(self) -> Pauses[None]:
        while self._work:
            yield from self._run_locked(self._work)
            self._work = None
            self._schedule_timeouts()

    def _schedule_timeouts(self) -> None:
        if self._work is None and clock() >= self._connection.wake_at:
            self._work = self._connection.check_timeouts()

    def _exclude_consumer_time(self) -> None:
        with self._lock:
            self._connection.exclude_consumer_time(clock() - self._returned_at)

    def _receive(self, message: str | bytes) -> None:
        """This is on the hot path, and so are both `recv`."""
        if isinstance(message, str):
            self._returns_bytes, data = False, message.encode()
        else:
            self._returns_bytes, data = True, message
        with self._lock:
            self._work = self._connection.receive(data)
        if self._has_timeouts:
            self._schedule_timeouts()

    def _receive_close(self, error: ConnectionClosed) -> None:
        """The library raises `error` again, once the program has had the rejections."""
        is_normal = isinstance(error, ConnectionClosedOK)
        self._work = self._connection.close(None if is_normal else Failure.READ_ERROR)

    def _take_output(self, decode: bool | None) -> str | bytes:
        if self._has_timeouts:
            self._returned_at = clock()
        message = self._output.popleft()
        returns_bytes = self._returns_bytes if decode is None else not decode
        return message if returns_bytes else message.decode(errors="replace")


class SyncSocket(_GuardedSocket):
    def send(self, message: Any, **options: Any) -> None:
        if self._connection.is_closed:
            self._close(_INTERNAL_ERROR)
        response = wait(self._admit(message := _collect_fragments(message)))
        try:
            self._send(message, **options)
        except Exception:
            wait(self._withdraw(response))
            raise

    def recv(self, timeout: float | None = None, decode: bool | None = None) -> str | bytes:
        connection, timeout_at = self._connection, NEVER if timeout is None else clock() + timeout
        if self._has_timeouts:
            self._exclude_consumer_time()
        while True:
            if self._work:
                wait(self._resume_work())
            if self._output:
                return self._take_output(decode)
            if connection.is_closed:
                self._close(_INTERNAL_ERROR)
            wake_at = min(timeout_at, connection.wake_at) if self._has_timeouts else timeout_at
            try:
                message = self._recv(None if wake_at == NEVER else wake_at - clock(), decode)
            except ConnectionClosed as error:
                if connection.is_closed:
                    raise
                self._receive_close(error)
            except TimeoutError:
                self._schedule_timeouts()
                if not self._work and clock() >= timeout_at:
                    self._returned_at = clock()
                    raise
            else:
                self._receive(message)

    def recv_streaming(self, decode: bool | None = None) -> Iterator[str | bytes]:
        yield self.recv(decode=decode)

    def close(self, *arguments: Any, **options: Any) -> None:
        try:
            wait(self._abandon())
        finally:
            self._close(*arguments, **options)


class AsyncSocket(_GuardedSocket):
    async def send(self, message: Any, **options: Any) -> None:
        if self._connection.is_closed:
            await self._close(_INTERNAL_ERROR)
        if isinstance(message, AsyncIterable):
            message = [fragment async for fragment in message]
        response = await async_wait(self._admit(message := _collect_fragments(message)))
        try:
            await self._send(message, **options)
        except Exception:  # a cancelled `send` has written its message
            await async_wait(self._withdraw(response))
            raise

    async def recv(self, decode: bool | None = None) -> str | bytes:
        connection = self._connection
        if self._has_timeouts:
            self._exclude_consumer_time()
        while True:
            if self._work:
                await async_wait(self._resume_work())
            if self._output:
                return self._take_output(decode)
            if connection.is_closed:
                await self._close(_INTERNAL_ERROR)
            try:
                if self._has_timeouts:
                    await self._receive_until_wake(decode)
                else:
                    self._receive(await self._recv(decode))
            except ConnectionClosed as error:
                if connection.is_closed:
                    raise
                self._receive_close(error)

    async def _receive_until_wake(self, decode: bool | None) -> None:
        try:
            with anyio.move_on_after(self._connection.wake_at - clock()):
                self._receive(await self._recv(decode))
        finally:
            self._returned_at = clock()
        self._schedule_timeouts()

    async def recv_streaming(self, decode: bool | None = None) -> AsyncIterator[str | bytes]:
        yield await self.recv(decode)

    async def close(self, *arguments: Any, **options: Any) -> None:
        try:
            await async_wait(self._abandon())
        finally:
            await self._close(*arguments, **options)


def _collect_fragments(message: Any) -> Any:
    is_fragmented = isinstance(message, Iterable) and not isinstance(message, (*_DATA, Mapping))
    return list(message) if is_fragmented else message
