"""Detects that a caller has dropped a stream, and whether code is running in a finalizer.

The garbage collector runs finalizers on any thread and between any two bytecodes, so the code
that they interrupt may hold any lock. A finalizer must therefore take no lock and wait for nothing.
"""

import gc
import inspect
import logging
import os
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Generator
from weakref import WeakKeyDictionary

# The collector calls each callback with the phase and a dict, so the latest phase ends up last.
# The callback is C code on purpose: a `KeyboardInterrupt` in a Python one would be swallowed.
_phases = OrderedDict.fromkeys(("start", "stop"))
gc.callbacks.append(_phases.move_to_end)  # type: ignore[arg-type]

# Each watch that has not ended, with the thread that made it.
_watches: WeakKeyDictionary[Generator[None], int] = WeakKeyDictionary()


class DropWatch:
    """Calls `on_drop` if it is collected, or the process exits, before `cancel` is called.

    Its owner keeps the only reference. It is a suspended generator and has no `__del__`, which
    would run after every valid call too, and swallow a `KeyboardInterrupt` that came just then.
    """

    __slots__ = ("_generator",)

    def __init__(self, on_drop: Callable[[], object]) -> None:
        self._generator = _watch(on_drop, os.getpid())
        next(self._generator)
        _watches[self._generator] = threading.get_ident()

    def cancel(self) -> None:
        if _watches.pop(self._generator, None):
            next(self._generator, None)


def _watch(on_drop: Callable[[], object], process: int) -> Generator[None]:
    try:
        yield
    except GeneratorExit:
        if os.getpid() == process:  # a forked child only holds a copy of its parent's call
            on_drop()


def drop_all() -> None:
    """Trigger the watches at exit, except those of daemon threads, which may still be reading."""
    others = {thread.ident for thread in threading.enumerate()} - {threading.get_ident()}
    for reference in _watches.keyrefs():
        if (generator := reference()) and _watches.get(generator) not in others:
            try:
                generator.close()
            except Exception:  # such as one from `on_verdict`, which must not skip the others
                logging.getLogger("sse_machine").exception("a stream failed to close at exit")


def is_finalizing() -> bool:
    """Whether a finalizer is what called us.

    The SDKs close a response from a generator's `finally`, by the same `close` that a user calls.
    Only the exception in flight distinguishes the two.
    """
    if sys.is_finalizing() or isinstance(sys.exc_info()[1], GeneratorExit):
        return True
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "__del__":
        frame = frame.f_back
    return frame is not None


def is_collecting() -> bool:
    """Whether the garbage collector is running, on this thread or another."""
    return list(_phases)[-1] == "start"
