"""Captures that stay in memory until their attempt's verdict: compressed, under a shared budget.

`record_rejected` and the resumption of a background stream both need an attempt's bytes only if it
fails. A stream repeats its envelope in each event, so it compresses well.
"""

import zlib
from collections.abc import Iterator
from typing import Self, override

from .capture import CaptureWriter

BUDGET_BYTES = 128 * 1024 * 1024  # of the compressed blocks of all captures
MAX_CAPTURE_BYTES = 128 * 1024 * 1024  # of one capture, uncompressed
_BLOCK_BYTES = 64 * 1024  # the most that a capture buffers uncompressed, outside the budget
# The rest of the budget is reserved, so that diagnostics cannot prevent a resumption.
_DIAGNOSTIC_SHARE = 0.75


class CaptureBudget:
    """Threads share it with no lock: each capture writes only its own key of a dict."""

    def __init__(self, max_bytes: int = BUDGET_BYTES) -> None:
        self.max_bytes = max_bytes
        self._sizes: dict[int, int] = {}

    @property
    def used_bytes(self) -> int:
        return sum(self._sizes.copy().values())

    def reserve(self, key: int, byte_count: int, share: float) -> bool:
        """Add to the size of `key`. Return whether the total is within `share` of the budget."""
        self._sizes[key] = self._sizes.get(key, 0) + byte_count
        return self.used_bytes <= self.max_bytes * share

    def release(self, key: int) -> None:
        self._sizes.pop(key, None)


class BufferedCapture(CaptureWriter):
    """Past a limit it discards every line, since a partial capture would replay as another verdict.

    `overflow` then names the limit.
    """

    def __init__(self, attempts: int, budget: CaptureBudget, *, may_resume: bool) -> None:
        super().__init__(attempts)
        self.overflow: str | None = None
        self._budget, self._share = budget, 1 if may_resume else _DIAGNOSTIC_SHARE
        self._blocks: list[bytes] = []
        self._uncompressed_bytes = 0
        self._is_discarded = self._is_saved = False

    @override
    def add_line(self, line: bytes) -> None:
        if not self._is_discarded:
            self._lines += line
            if len(self._lines) >= _BLOCK_BYTES:
                self._compress_lines()

    def iter_chunks(self) -> Iterator[bytes]:
        yield from map(zlib.decompress, self._blocks)
        yield bytes(self._lines)

    def read(self) -> bytes:
        return b"".join(self.iter_chunks())

    def finalize(self, *, is_saved: bool) -> Self | None:
        """Return the capture if it is to be saved, and then the caller must `discard` it.

        Otherwise it is discarded here, unless it was returned before and may be in use.
        """
        self._is_saved |= is_saved
        if not self._is_saved:
            self.discard()
        return self if is_saved else None

    def discard(self) -> None:
        self._is_discarded, self._blocks, self._lines = True, [], bytearray()
        self._budget.release(id(self))

    def __del__(self) -> None:
        self._budget.release(id(self))

    def _compress_lines(self) -> None:
        lines, self._lines = self._lines, bytearray()
        self._uncompressed_bytes += len(lines)
        self._blocks.append(block := zlib.compress(lines, level=1))
        if self._uncompressed_bytes > MAX_CAPTURE_BYTES:
            self.overflow = f"its capture is over {MAX_CAPTURE_BYTES >> 20} MiB"
        elif not self._budget.reserve(id(self), len(block), self._share):
            mebibytes = self._budget.max_bytes >> 20
            self.overflow = f"the memory budget of {mebibytes} MiB for all captures was exhausted"
        if self.overflow:
            self.discard()
