"""Waiting for work that another thread does, from a plain thread, asyncio or trio.

Code that must wait is written once, as a generator that yields a `Pause` wherever it would block.
`wait` runs such a generator in a thread, and `await async_wait` runs it on an event loop.

A wait takes no descriptor and no thread. Descriptors run out under load and are inherited by forked
children, and the event loops' thread pools are shared with the application. Nothing here takes a
lock either: `threading.Event` and `Future` take theirs in Python code, where a `KeyboardInterrupt`
can leave it held forever.
"""

import _thread
import asyncio
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import anyio
from anyio.lowlevel import RunVar

# Python sees a signal that comes just before a wait, or to another thread, only when it wakes.
MAX_BLOCKING_SECONDS = 1.0


class Pending[T]:
    """A result that another thread sets. Only the first result counts."""

    __slots__ = ("_callbacks", "_outcomes")

    def __init__(self) -> None:
        self._outcomes: list[T | Exception] = []
        self._callbacks: list[Callable[[], object]] = []

    @property
    def done(self) -> bool:
        return bool(self._outcomes)

    def result(self) -> T:
        """Return the result, or raise it if it is an exception. It must be `done`."""
        outcome = self._outcomes[0]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def set_result(self, outcome: T | Exception) -> bool:
        """Set the result, and return whether it is the first."""
        self._outcomes.append(outcome)
        for wake in self._callbacks:
            wake()
        return self._outcomes[0] is outcome

    def add_done_callback(self, wake: Callable[[], object]) -> None:
        """Call `wake`, from any thread, once this is done. It may be called twice."""
        self._callbacks.append(wake)
        if self._outcomes:
            wake()


class Pause(NamedTuple):
    """Wait until `pending` is done or `seconds` have passed. Waking early is harmless."""

    pending: Pending[Any]
    seconds: float
    shield: bool = False  # whether the wait continues in a cancelled scope


type Pauses[T] = Generator[Pause, None, T]


def start_in_thread[T](work: Callable[[], T], *, allow_inline: bool = False) -> Pending[T]:
    """Run `work`, which cannot be timed out or cancelled, in a thread that never delays an exit.

    If no thread can start, the result is an `OSError`, or with `allow_inline` it runs in this
    thread.
    """
    pending: Pending[T] = Pending()

    def run() -> None:
        try:
            pending.set_result(work())
        except Exception as error:
            pending.set_result(error)

    try:
        _thread.start_new_thread(run, ())  # `Thread.start` would take locks and wait
    except RuntimeError:
        if allow_inline:
            run()
        else:
            pending.set_result(OSError("no thread can be started"))
    return pending


def wait_until(
    pending: Pending[Any],
    deadline: float,
    clock: Callable[[], float] = time.monotonic,
    *,
    shield: bool = False,
) -> Pauses[bool]:
    """Pause until `pending` is done, and return false if the deadline came first."""
    while not pending.done and (seconds := deadline - clock()) > 0:
        yield Pause(pending, seconds, shield)
    return pending.done


def sleep(seconds: float, clock: Callable[[], float] = time.monotonic) -> Pauses[None]:
    yield from wait_until(Pending(), clock() + seconds, clock)


def wait[T](steps: Pauses[T]) -> T:
    """Run `steps` in this thread, and return their result."""
    try:
        while True:
            pause(next(steps))
    except StopIteration as stop:
        result: T = stop.value
        return result
    finally:
        steps.close()


async def async_wait[T](steps: Pauses[T]) -> T:
    """Run `steps` on asyncio or trio, and return their result.

    Nothing is awaited before their first pause, so a cancellation cannot keep them from starting.
    """
    try:
        while True:
            await async_pause(next(steps))
    except StopIteration as stop:
        result: T = stop.value
        return result
    finally:
        steps.close()


def pause(command: Pause) -> None:
    woken: SimpleQueue[None] = SimpleQueue()
    command.pending.add_done_callback(lambda: woken.put(None))
    with suppress(Empty):
        woken.get(timeout=min(command.seconds, MAX_BLOCKING_SECONDS))


async def async_pause(command: Pause) -> None:
    """Each event loop has one channel to be woken through, which any number of waits share."""
    if command.shield:
        with anyio.CancelScope(shield=True):
            await async_pause(command._replace(shield=False))
    elif is_on_asyncio():
        await _pause_on_asyncio(command)
    else:
        await _pause_on_trio(command)


def is_on_asyncio() -> bool:
    return anyio.get_cancelled_exc_class() is asyncio.CancelledError


async def _pause_on_asyncio(command: Pause) -> None:
    loop = asyncio.get_running_loop()
    woken: asyncio.Future[None] = loop.create_future()

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    command.pending.add_done_callback(
        _get_loop_wakeups().create_waker(loop.call_soon_threadsafe, wake)
    )
    timer = loop.call_later(command.seconds, wake)
    try:
        await woken
    finally:
        timer.cancel()


async def _pause_on_trio(command: Pause) -> None:
    import trio

    woken, token = trio.Event(), trio.lowlevel.current_trio_token()
    command.pending.add_done_callback(
        _get_loop_wakeups().create_waker(token.run_sync_soon, woken.set)
    )
    with trio.move_on_after(command.seconds):
        await woken.wait()


class _Wakeups:
    """An event loop's wake-ups that other threads have asked for.

    Each call into a loop from another thread writes to a socket, so a batch of writes that ends
    hundreds of waits makes one such call. Making one too many is harmless.
    """

    __slots__ = ("_is_scheduled", "_waiting")

    def __init__(self) -> None:
        self._waiting: deque[Callable[[], None]] = deque()
        self._is_scheduled = False

    def create_waker(
        self, call_soon: Callable[..., object], wake: Callable[[], None]
    ) -> partial[None]:
        """Return a thread-safe callable that schedules `wake` on the loop."""
        self._is_scheduled = False  # in case an interrupt lost the last delivery
        return partial(self._post, call_soon, wake)

    def _post(self, call_soon: Callable[..., object], wake: Callable[[], None]) -> None:
        self._waiting.append(wake)
        if not self._is_scheduled:
            self._is_scheduled = True
            try:
                call_soon(self._deliver)
            except RuntimeError:  # the loop has ended since
                self._is_scheduled = False
                self._waiting.clear()

    def _deliver(self) -> None:
        self._is_scheduled = False
        while self._waiting:
            self._waiting.popleft()()


_wakeups: RunVar[_Wakeups] = RunVar("sse_machine_wakeups")


def _get_loop_wakeups() -> _Wakeups:
    if (wakeups := _wakeups.get(None)) is None:
        _wakeups.set(wakeups := _Wakeups())
    return wakeups
