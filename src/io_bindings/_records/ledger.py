"""`Ledger`: where a call is numbered before it is sent, and its verdict stored before it is seen.

This is the public API. `store.Store` does the work, and `recorder.CallRecorder` orders the writes.
"""

import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from sse_machine import Failure

from .engines import Engine, Postgres, Sqlite
from .errors import LedgerError
from .record import Record
from .store import Store


class Ledger:
    """A content-free record of every call, in an SQLite file or at a `postgresql://` URL.

    `stop_on` names the failures that stop a run; `None` means all of them.

    Safe to share among threads, tasks and processes. Raises `LedgerError` if it cannot be opened.
    """

    def __init__(
        self, location: str | os.PathLike[str], *, stop_on: Iterable[Failure | str] | None = None
    ) -> None:
        self._store = Store(_create_engine(os.fspath(location)), _parse_stop_on(stop_on))
        weakref.finalize(self, self._store.orphan).atexit = False
        try:
            self._store.open()
        except LedgerError:
            self.close()
            raise

    def records(self, run_id: str | None = None) -> list[Record]:
        """The attempts of one run, or of all calls, oldest first."""
        return list(self._store.iterate(run_id))

    def resume(self, run_id: str) -> bool:
        """Let a stopped run make calls again. Returns whether it was stopped."""
        return self._store.resume(run_id)

    def close(self) -> None:
        """Finish the pending writes, and disconnect."""
        self._store.close()

    def __enter__(self) -> Ledger:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def get_store(ledger: Ledger) -> Store:
    """Return the ledger's `Store`, whose methods are not part of the public class."""
    return ledger._store  # noqa: SLF001


@contextmanager
def open_existing_store(location: str) -> Iterator[Store]:
    """For the commands that read a ledger: a mistyped location must not become an empty one."""
    if "://" not in location:
        os.stat(location)
    with closing(Store(_create_engine(location), frozenset(), may_create=False)) as store:
        store.open()
        yield store


def _create_engine(location: str) -> Engine:
    if location.lower().startswith(("postgresql://", "postgres://")):
        return Postgres(location)
    if "://" in location or location in ("", ":memory:"):
        raise LedgerError("a ledger is a file's path or a postgresql:// URL")
    return Sqlite(os.path.realpath(location))


def _parse_stop_on(stop_on: Iterable[Failure | str] | None) -> frozenset[Failure]:
    if stop_on is None:
        return frozenset(Failure)
    if isinstance(stop_on, str | bytes) or not isinstance(stop_on, Iterable):
        raise TypeError('stop_on must be a collection of failures, such as {"missing_end_marker"}')
    try:
        return frozenset(map(Failure, stop_on))
    except ValueError as error:
        raise ValueError(f"stop_on: {error}; the failures are {', '.join(Failure)}") from None
