"""Processes a compressed body in short time slices, so that an event loop stays responsive.

One read of gzip can decompress to a thousand times its size, and validating that takes seconds. The
receiver gets the same bytes and the same EOF or failure, in the same order; only the pauses are
added.
"""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

from .._http.body import GZIP_WINDOW
from .._types.enums import Cause, Failure
from .._wire.connection import Receiver

TIME_SLICE_SECONDS = 0.005
_DECOMPRESSED_SLICE_BYTES = 32 * 1024  # the clock is checked only between slices


class Pacer:
    """Buffers the body between a connection and its receiver until `run_time_slice`."""

    def __init__(self, receiver: Receiver, clock: Callable[[], float]) -> None:
        self._receiver = receiver
        self._clock = clock
        # It decompresses the body a second time, only to find where to split. Slices that were safe
        # without that would be so small that an ordinary body took three times as long.
        self._decompressor = zlib.decompressobj(GZIP_WINDOW)
        self._deferred_end: Callable[[], list[Any]] | None = None
        self.waiting = b""

    def feed(self, data: bytes) -> list[Any]:
        self.waiting += data
        return []

    def end(self) -> list[Any]:
        return self._defer_end(self._receiver.end)

    def fail(self, failure: Failure, cause: Cause | None = None) -> list[Any]:
        return self._defer_end(partial(self._receiver.fail, failure, cause))

    def run_time_slice(self) -> list[Any]:
        """Forward buffered bytes for one time slice, and return the events."""
        deadline = self._clock() + TIME_SLICE_SECONDS
        events = self._receiver.feed(self._take_slice())
        while self.waiting and self._clock() < deadline:
            events += self._receiver.feed(self._take_slice())
        return events + self._deferred_end() if self._deferred_end and not self.waiting else events

    def _take_slice(self) -> bytes:
        if self._decompressor.eof:  # a body may hold several gzip members
            self._decompressor = zlib.decompressobj(GZIP_WINDOW)
        decompressor, data = self._decompressor, self.waiting
        try:
            decompressor.decompress(data, _DECOMPRESSED_SLICE_BYTES)
            self.waiting = (
                decompressor.unused_data if decompressor.eof else decompressor.unconsumed_tail
            )
        except zlib.error:
            self.waiting = b""  # the receiver gets the same error, and reads no further
        return data[: len(data) - len(self.waiting)]

    def _defer_end(self, end_response: Callable[[], list[Any]]) -> list[Any]:
        if not self.waiting:
            return end_response()
        self._deferred_end = end_response
        return []
