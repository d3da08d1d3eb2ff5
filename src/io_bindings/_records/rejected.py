"""The directory that `record_rejected` names, which gets a capture of each rejected attempt.

The directory itself is the only state, so several processes can share it. Captures hold content,
so only their owner may read them. No file but our own is ever deleted.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

MAX_FILE_COUNT = 1000
MAX_TOTAL_BYTES = 1024 * 1024 * 1024
_CAPTURE_NAME = re.compile(r"[0-9]{8}T[0-9]{12}Z-[a-z_]+-[0-9a-f]{8}\.jsonl")


class CaptureDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Raises `OSError` if the directory cannot be made or written."""
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise TypeError("record_rejected must be a directory's path")
        self._path = os.path.abspath(os.path.expanduser(path))
        self._sizes: dict[str, int] = {}  # avoids a `stat` of every file for each new one
        os.makedirs(self._path, mode=0o700, exist_ok=True)
        if not os.access(self._path, os.W_OK | os.X_OK):
            raise PermissionError(f"record_rejected: {self._path} cannot be written")

    def save(self, chunks: Iterable[bytes], failure: str) -> str:
        """Write a capture, delete the oldest beyond the limits, and return the new one's path."""
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}Z-{failure}-{os.urandom(4).hex()}"
        path = os.path.join(self._path, f"{name}.jsonl")
        os.makedirs(self._path, mode=0o700, exist_ok=True)  # someone may have cleaned up
        try:
            with open(path, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.writelines(chunks)
        except OSError:
            with suppress(OSError):  # a partial capture would replay as another verdict
                os.remove(path)
            raise
        self._delete_oldest()
        return path

    def _delete_oldest(self) -> None:
        known, sizes, total = self._sizes, dict[str, int](), 0
        for name in sorted(filter(_CAPTURE_NAME.fullmatch, os.listdir(self._path)), reverse=True):
            with suppress(OSError):  # another process has just deleted it
                size = known.get(name) or os.path.getsize(os.path.join(self._path, name))
                total += size
                if len(sizes) < MAX_FILE_COUNT and total <= MAX_TOTAL_BYTES:
                    sizes[name] = size
                else:
                    os.remove(os.path.join(self._path, name))
        self._sizes = sizes
