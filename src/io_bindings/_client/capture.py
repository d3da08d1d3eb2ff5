"""The file that a call's `record=` names. It ends up holding the call's last attempt.

A capture is a convenience, so a write that fails is logged and never fails the call. The file holds
the response's content, so only its owner may read it. A file that was at its path is renamed.
"""

import logging
import os
from contextlib import suppress
from datetime import UTC, datetime

from sse_machine._stored.capture import CaptureWriter

StrPath = str | os.PathLike[str]
_log = logging.getLogger("sse_machine")


class CaptureFile:
    def __init__(self, path: StrPath, may_retry: bool) -> None:
        self._path = os.path.abspath(path)
        self._may_retry = may_retry
        self._writer = CaptureWriter()
        self._descriptor: int | None = None
        self._is_regular_file = False
        self._is_stale = True  # the file does not hold the current attempt yet
        self._is_claimed = False  # the file holds nothing but this call's attempts

    def open(self) -> None:
        """Open without truncating, so that a refused call preserves the previous capture."""
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        self._is_regular_file = os.path.isfile(self._path)
        if self._is_regular_file:
            os.chmod(self._path, 0o600)  # it may have existed with a looser mode

    def start_attempt(self, number: int) -> CaptureWriter:
        """Return the writer for an attempt, whose lines will replace what the file holds."""
        self._writer, self._is_stale = CaptureWriter(number), True
        return self._writer

    def flush(self) -> None:
        """Write the buffered lines, so that they survive a crash."""
        # A pipe cannot be truncated for a retry, so only the last attempt is written to it.
        if self._is_regular_file or not self._may_retry:
            self._write()

    def close(self, *, write: bool = True) -> None:
        if write:
            self._write()
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _write(self) -> None:
        lines = self._writer.take()
        try:
            while lines and self._descriptor is not None:
                if self._is_regular_file and not self._is_claimed:
                    self._claim_path()
                if self._is_stale and self._is_regular_file:
                    os.ftruncate(self._descriptor, 0)
                    os.lseek(self._descriptor, 0, os.SEEK_SET)
                self._is_stale = False
                lines = lines[os.write(self._descriptor, lines) :]
        except OSError as error:
            _log.warning("the capture is truncated: %s", error.strerror)
            self.close(write=False)

    def _claim_path(self) -> None:
        """Rename a file with content. A concurrent call that writes it keeps its descriptor."""
        self._is_claimed = True
        self.close(write=False)
        path = os.path.realpath(self._path)  # a symlink stays
        with suppress(FileNotFoundError):
            if os.path.getsize(path):
                suffix = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}Z-{os.urandom(4).hex()}.bak"
                os.rename(path, f"{path}.{suffix}")
                self._path = path
        self.open()
