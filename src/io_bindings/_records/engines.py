"""All that differs between SQLite and PostgreSQL: connecting, locking and their errors.

Both are set up so that a commit is on disk when it returns, and so that no wait for a lock or for
a server is unbounded.
"""

import selectors
import sqlite3
import time
from collections.abc import Generator
from contextlib import suppress
from typing import Any, override

from sse_machine._extras import require_extra

from .errors import LedgerBusy, LedgerError, RowRefused

# The timeout for one write, in seconds.
WRITE_TIMEOUT_SECONDS = 10.0
# How long opening a ledger waits for another process's migration.
MIGRATION_TIMEOUT_SECONDS = 600.0
# SQLite waits for its lock in short intervals, since a fork waits for the current one.
_SQLITE_BUSY_TIMEOUT_SECONDS = 0.1
_MIN_SQLITE_VERSION = (3, 35)  # the first with RETURNING
# The default one takes a descriptor, and the process may have none left.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def _get_primary_code(error: Exception) -> int:
    """Return SQLite's primary result code, or 0 for an error that the sqlite3 module raised."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


class Sqlite:
    placeholder = "?"
    serial_key = "INTEGER PRIMARY KEY"
    begin_write = "BEGIN IMMEDIATE"
    lock_schema = "SELECT 1"  # a write transaction already excludes all others
    find_schema = "SELECT name FROM sqlite_master WHERE name = 'sse_machine_schema'"
    errors: tuple[type[Exception], ...] = (sqlite3.Error,)
    # SQLite records in memory which locks the process holds. A child inherits this without the
    # locks, so even its new connections would write to a log that another process then deletes.
    may_cross_fork = False

    def __init__(self, path: str) -> None:
        if sqlite3.sqlite_version_info < _MIN_SQLITE_VERSION:
            found = ".".join(map(str, sqlite3.sqlite_version_info))
            raise LedgerError(f"a ledger needs SQLite 3.35 or later, and this Python has {found}")
        self.location = path

    def connect(self) -> Any:
        # The thread that forks closes the connection, so it is not bound to one thread.
        connection = sqlite3.connect(
            self.location,
            timeout=_SQLITE_BUSY_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            connection.execute("PRAGMA synchronous = FULL")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def tune(self, connection: Any) -> None:
        # The mode lasts in the file. Setting it fails if the file is read-only, or if another
        # process is setting it too.
        with suppress(sqlite3.OperationalError):
            connection.execute("PRAGMA journal_mode = WAL")

    def allow_slow_statements(self, connection: Any, allow: bool) -> None:
        """SQLite has no server that could stop responding, so its statements are never timed."""

    def is_forbidden(self, error: Exception) -> bool:
        return _get_primary_code(error) == sqlite3.SQLITE_READONLY

    def is_lock_timeout(self, error: Exception) -> bool:
        return _get_primary_code(error) == sqlite3.SQLITE_BUSY

    def translate(self, error: Exception) -> LedgerError:
        message = f"the ledger cannot be used: {error}"
        if self.is_lock_timeout(error):
            return LedgerBusy(message)
        is_row_error = isinstance(error, sqlite3.IntegrityError | sqlite3.DataError)
        return RowRefused(message) if is_row_error else LedgerError(message)


class Postgres:
    placeholder = "%s"
    serial_key = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
    lock_schema = "SELECT pg_advisory_xact_lock(hashtext('sse_machine_schema'))"
    find_schema = (
        "SELECT tablename FROM pg_tables "
        "WHERE tablename = 'sse_machine_schema' AND schemaname = ANY(current_schemas(false))"
    )
    may_cross_fork = True  # as long as the child neither uses nor closes it

    def __init__(self, url: str) -> None:
        try:
            require_extra("postgres", "psycopg")
        except ImportError as error:
            raise LedgerError(str(error)) from None
        import psycopg

        class TimedConnection(psycopg.Connection[Any]):
            """Times out on a server that has stopped responding.

            A frozen server runs no timeout of its own, and its kernel keeps TCP alive.
            """

            is_timed = True

            @override
            def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
                if self.is_timed:
                    return _run_timed(gen, self.pgconn.socket)
                return super().wait(gen, *args, **options)

        self.location = url
        self.errors: tuple[type[Exception], ...] = (psycopg.Error, TimeoutError)
        self._psycopg = psycopg
        self._connection_type = TimedConnection

    @property
    def begin_write(self) -> str:
        # Without the last setting, a process that froze or vanished in mid-transaction would keep
        # its runs locked against every other process, until TCP noticed hours later.
        milliseconds = round(WRITE_TIMEOUT_SECONDS * 1000)
        return (
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on; "
            f"SET LOCAL lock_timeout = {milliseconds}; "
            f"SET LOCAL idle_in_transaction_session_timeout = {milliseconds}"
        )

    def connect(self) -> Any:
        seconds = max(round(WRITE_TIMEOUT_SECONDS), 2)  # libpq's minimum
        timeouts = {"connect_timeout": seconds, "tcp_user_timeout": 3000 * seconds}
        options: dict[str, Any] = timeouts | self._psycopg.conninfo.conninfo_to_dict(self.location)
        return self._connection_type.connect(autocommit=True, prepare_threshold=None, **options)

    def tune(self, connection: Any) -> None:
        """Each transaction sets what it needs, which works through a connection pooler too."""

    def allow_slow_statements(self, connection: Any, allow: bool) -> None:
        connection.is_timed = not allow

    def is_forbidden(self, error: Exception) -> bool:
        errors = self._psycopg.errors
        return isinstance(error, errors.InsufficientPrivilege | errors.ReadOnlySqlTransaction)

    def is_lock_timeout(self, error: Exception) -> bool:
        """The server's `lock_timeout` and the connection's own timeout expire together."""
        return isinstance(error, self._psycopg.errors.LockNotAvailable | TimeoutError)

    def translate(self, error: Exception) -> LedgerError:
        # psycopg's own text names the host, and can quote the URL with its password.
        reason = type(error).__name__
        if type(error) is self._psycopg.OperationalError:
            reason = "the server is unreachable or refused us"
        elif isinstance(error, TimeoutError):
            reason = "the server does not respond"
        # These SQLSTATE classes are bad data, a broken constraint and a value past a limit.
        is_row_error = (getattr(error, "sqlstate", None) or "").startswith(("22", "23", "54"))
        return (RowRefused if is_row_error else LedgerError)(f"the ledger cannot be used: {reason}")


type Engine = Sqlite | Postgres


def _run_timed(operation: Generator[Any, Any, Any], descriptor: int) -> Any:
    """Run a psycopg operation, which yields the selector events that it waits for.

    psycopg's own loop has no deadline.
    """
    deadline = time.monotonic() + WRITE_TIMEOUT_SECONDS
    with _Selector() as selector:
        try:
            selector.register(descriptor, next(operation))
            while ready := selector.select(deadline - time.monotonic()):
                selector.modify(descriptor, operation.send(ready[0][1]))
        except StopIteration as stop:
            return stop.value
    raise TimeoutError
