"""Waiting for a socket: in a plain thread, on asyncio and on trio.

A waiter serves one call. It may keep its socket registered with the event loop between waits, so
the socket must go through `unwatch` before it is given away, and through `close` to be closed.
"""

import asyncio
import os
import select
import socket
import sys
import threading
import time
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, override

import anyio
import anyio.lowlevel
from msgspec import Struct

from sse_machine._transport.commands import NEVER

from .._finalizers import is_collecting
from .._waiting import MAX_BLOCKING_SECONDS, is_on_asyncio
from .connection import SocketConnection

_WAITS_BETWEEN_CHECKS = 8
# uvloop rounds timers to this. One that fired just before its deadline would fire repeatedly.
_TIMER_RESOLUTION_SECONDS = 0.001


class Wait(Struct, gc=False):
    """Wait until the socket is readable (or, with `write`, writable) or the deadline has come.

    Waking early is harmless.
    """

    socket: socket.socket
    write: bool
    deadline: float
    # A waiter may call this once the socket is readable, before the waiting task runs again.
    # A true result means that the read has been served, and that the wait continues.
    read_ahead: Callable[[], bool | None] | None = None


class Waiter:
    """The base of all waiters. `wait` is not declared, since it blocks in one and is awaited in the
    others."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock

    def unwatch(self) -> None:
        """Unregister the socket. Most waiters keep no registration between waits."""

    def close(self, connection: SocketConnection) -> None:
        connection.close()


class BlockingWaiter(Waiter):
    def __init__(self) -> None:
        super().__init__(time.monotonic)
        self._socket: socket.socket | None = None
        self._write = False

    def wait(self, wait: Wait) -> None:
        seconds = wait.deadline - time.monotonic()
        if not 0 <= seconds <= MAX_BLOCKING_SECONDS:
            seconds = MAX_BLOCKING_SECONDS if seconds > 0 else 0
        if sys.platform == "win32":
            writers = [wait.socket] if wait.write else []
            select.select([wait.socket], writers, writers, seconds)
        else:  # where `select` has a limit on descriptor numbers
            if wait.socket is not self._socket or wait.write is not self._write:
                self._socket, self._write, self._poll = wait.socket, wait.write, select.poll()
                events = select.POLLIN | select.POLLOUT if wait.write else select.POLLIN
                self._poll.register(wait.socket, events)
            self._poll.poll(seconds * 1000)


class AsyncWaiter(Waiter):
    def wait(self, wait: Wait) -> Awaitable[None]:
        raise NotImplementedError

    async def raise_if_cancelled(self) -> None:
        await anyio.lowlevel.checkpoint()

    async def wait_and_advance[T](self, wait: Wait, advance: Callable[[], T]) -> T:
        """Wait, then return the result of `advance`.

        A waiter may call `advance` outside the task, and may itself serve a `Wait` that it returns
        and call it again.
        """
        results: list[T] = []

        def advance_early() -> bool:
            result = advance()
            if (
                isinstance(result, Wait)
                and result.socket is wait.socket
                and result.write is wait.write
                and result.deadline >= wait.deadline
            ):
                return True
            results.append(result)
            return False

        await self.wait(Wait(wait.socket, wait.write, wait.deadline, advance_early))
        return results[0] if results else advance()


class AnyioWaiter(AsyncWaiter):
    """For any asyncio loop that cannot watch sockets itself."""

    def __init__(self) -> None:
        super().__init__(anyio.current_time)  # trio's is not time.monotonic

    @override
    async def wait(self, wait: Wait) -> None:
        with anyio.CancelScope(deadline=wait.deadline):
            if wait.write:
                await _wait_readable_or_writable(wait.socket)
            else:
                await anyio.wait_readable(wait.socket)


class TrioWaiter(AsyncWaiter):
    """Calls trio itself, since anyio's wrappers cost more than reading the event does."""

    def __init__(self) -> None:
        import trio

        super().__init__(trio.lowlevel.current_clock().current_time)
        self._scope, self._readable = trio.CancelScope, trio.lowlevel.wait_readable

    @override
    async def wait(self, wait: Wait) -> None:
        with self._scope(deadline=wait.deadline):
            if wait.write:
                await _wait_readable_or_writable(wait.socket)
            else:
                await self._readable(wait.socket)


async def _wait_readable_or_writable(sock: socket.socket) -> None:
    async with anyio.create_task_group() as group:

        async def race(wait_ready: Callable[[socket.socket], Awaitable[None]]) -> None:
            await wait_ready(sock)
            group.cancel_scope.cancel()

        group.start_soon(race, anyio.wait_writable)
        await race(anyio.wait_readable)


class AsyncioWaiter(AsyncWaiter):
    """Keeps its reader callback and its timer registered between waits.

    Registering both for every read, as anyio must, costs more than parsing the event.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop.time)
        self._loop = loop
        self._process, self._thread = os.getpid(), 0
        self._socket: socket.socket | None = None
        self._descriptor = -1
        self._write = False
        self._read_ahead: Callable[[], bool | None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_deadline = NEVER
        self._ready: asyncio.Future[Any] | None = None
        # Returns the callback while the loop still references it.
        self._reader: Callable[[], object] = bool
        self._waits_to_check = _WAITS_BETWEEN_CHECKS

    @override
    def wait(self, wait: Wait) -> Awaitable[Any]:
        loop = self._loop
        self._waits_to_check -= 1
        if not self._waits_to_check:
            return self._wait_unless_cancelled(wait)
        if wait.socket is not self._socket or wait.write is not self._write or not self._reader():
            self.unwatch()
            self._socket, self._descriptor, self._write = (
                wait.socket,
                wait.socket.fileno(),
                wait.write,
            )
            self._thread = threading.get_ident()
            # When a socket has an error, uvloop calls its reader once and silently unregisters it.
            # If that read returned the bytes before a reset, nothing would ever report the reset.
            self._reader = weakref.ref(reader := self._on_ready, self._on_reader_dropped)
            loop.add_reader(self._descriptor, reader)
            if wait.write:
                loop.add_writer(self._descriptor, self._on_ready)
        if wait.deadline < self._timer_deadline:  # a later deadline only means one early wake
            self._stop_timer()
            self._timer = loop.call_at(wait.deadline + _TIMER_RESOLUTION_SECONDS, self._on_timeout)
            self._timer_deadline = wait.deadline
        self._read_ahead, self._ready = wait.read_ahead, loop.create_future()
        return self._ready

    @override
    async def raise_if_cancelled(self) -> None:
        """Unlike a checkpoint, this takes no pass through the loop unless it raises."""
        if (task := asyncio.current_task()) and task.cancelling():
            await asyncio.sleep(0)
        await anyio.lowlevel.checkpoint_if_cancelled()

    async def _wait_unless_cancelled(self, wait: Wait) -> Any:
        """anyio does not cancel a task whose future is already done, and with a peer that always
        has more to send, ours always is."""
        self._waits_to_check = _WAITS_BETWEEN_CHECKS
        await anyio.lowlevel.checkpoint_if_cancelled()
        return await self.wait(wait)

    def unwatch(self) -> None:
        self._stop_timer()
        self._reader, self._read_ahead = bool, None
        if self._socket:
            self._loop.remove_reader(self._descriptor)
            if self._write:
                self._loop.remove_writer(self._descriptor)
            self._socket = None

    def close(self, connection: SocketConnection) -> None:
        """A finalizer may call this on any thread, or in the middle of the loop's own code."""
        if self._socket and (threading.get_ident() != self._thread or is_collecting()):
            with suppress(RuntimeError):  # the loop is closed, and so watches nothing
                self._loop.call_soon_threadsafe(self._close, connection)
                return
        self._close(connection)

    def _close(self, connection: SocketConnection) -> None:
        # A forked child shares its parent's epoll set. After a deferred close, the call may be
        # waiting on its next connection.
        if self._socket is connection.socket and os.getpid() == self._process:
            self.unwatch()
        connection.close()

    def _on_ready(self) -> None:
        ready = self._ready
        if ready is None or ready.done():
            self.unwatch()  # the caller is busy elsewhere, and the loop would spin on this socket
            return
        try:
            # The loop polls once more before the task runs, and would report unread bytes again.
            if self._read_ahead and self._read_ahead():
                return
        except Exception as error:
            ready.set_exception(error)
        else:
            ready.set_result(None)

    def _on_reader_dropped(self, _: object) -> None:
        """Wake a task whose `Wait` the reader callback was serving, so that it registers again."""
        if self._read_ahead and self._ready and not (self._ready.done() or self._loop.is_closed()):
            self._ready.set_result(None)

    def _on_timeout(self) -> None:
        self._stop_timer()
        self._read_ahead = None
        self._on_ready()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer, self._timer_deadline = None, NEVER


def create_waiter() -> AsyncWaiter:
    """The waiter for the running event loop."""
    if not is_on_asyncio():
        return TrioWaiter()
    return AnyioWaiter() if sys.platform == "win32" else AsyncioWaiter(asyncio.get_running_loop())
