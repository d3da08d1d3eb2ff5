"""One connection to a ledger's database, opened on demand and with its schema up to date.

No SQLite connection crosses a fork: the thread that forks first waits for the transactions under
way and closes every connection. Parent and child then each open their own.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakSet

from .engines import Engine
from .errors import LedgerError, MigrationPending
from .schema import VERSION, build_migration

# A fork holds this from before the connections are closed until it is done. A transaction takes
# it briefly to start, so none starts meanwhile, and a busy ledger cannot starve the fork.
_fork_lock = threading.Lock()
_closed_at_fork: WeakSet[Database] = WeakSet()


class Database:
    def __init__(self, engine: Engine, may_create: bool) -> None:
        self.version = 0
        self._engine = engine
        self._may_create = may_create
        self._connection: Any = None
        self._connection_lock = threading.Lock()

    def transact[T](self, work: Callable[[Database], T], *, write: bool) -> T:
        """Run `work` in one transaction. Raises `LedgerError`.

        After any failure the connection is dropped, which rolls back.
        """
        with self._lock_connection():
            try:
                self._begin(self._engine.begin_write if write else "BEGIN")
                result = work(self)
                self._connection.execute("COMMIT")
            except Exception as error:
                self._disconnect()
                if isinstance(error, self._engine.errors):
                    raise self._engine.translate(error) from None
                raise
        return result

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        """Run a statement of the open transaction, and return its rows."""
        return list(self._execute(sql, values).fetchall())

    def change(self, sql: str, values: Sequence[Any] = ()) -> int:
        """Run a statement of the open transaction, and return how many rows it changed."""
        return int(self._execute(sql, values).rowcount)

    @contextmanager
    def allow_slow_statements(self) -> Iterator[None]:
        """Allow statements that read every record, and so may outlast a lock wait."""
        self._engine.allow_slow_statements(self._connection, True)
        try:
            yield
        finally:
            self._engine.allow_slow_statements(self._connection, False)

    def close(self) -> None:
        with self._connection_lock:
            self._disconnect()

    @contextmanager
    def _lock_connection(self) -> Iterator[None]:
        with _fork_lock:
            if not self._engine.may_cross_fork:
                _closed_at_fork.add(self)
            self._connection_lock.acquire()
        try:
            yield
        finally:
            self._connection_lock.release()

    def _execute(self, sql: str, values: Sequence[Any]) -> Any:
        return self._connection.execute(sql.replace("?", self._engine.placeholder), values)

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(*self._engine.errors):
                connection.close()

    def _begin(self, statement: str) -> None:
        if self._connection is not None:
            try:
                self._connection.execute(statement)
                return
            except self._engine.errors:
                # A server that restarted has closed it. Nothing was written, so try a new one.
                if not getattr(self._connection, "closed", False):
                    raise
        self._connection = self._engine.connect()
        self._prepare()
        self._connection.execute(statement)

    def _prepare(self) -> None:
        self.version = self._read_version()
        if not (self.version or self._may_create):
            raise LedgerError("that database holds no ledger")
        if self.version < VERSION:
            try:
                self._migrate()
            except self._engine.errors as error:
                # A read-only file, or a role that does not own the tables, worked with the release
                # that made the ledger. It still does, at the ledger's own version.
                if not (self.version and self._engine.is_forbidden(error)):
                    raise
                self._connection.rollback()
            self.version = self._read_version()
        if self.version > VERSION:
            raise LedgerError(
                f"the ledger has schema version {self.version} and this release knows {VERSION}; "
                "upgrade sse-machine to open it"
            )
        self._engine.tune(self._connection)

    def _migrate(self) -> None:
        """It is one transaction, so a process that is killed midway leaves the old version."""
        if self.version:  # outside WAL mode, a migration would block others' `_read_version` too
            self._engine.tune(self._connection)
        try:
            self._connection.execute(self._engine.begin_write)
            self.query(self._engine.lock_schema)
        except self._engine.errors as error:
            if self.version and self._engine.is_lock_timeout(error):
                raise MigrationPending(
                    f"the ledger's migration from schema version {self.version} to {VERSION} "
                    "is locked by another process"
                ) from None
            raise
        # Another process may have done the work while this one waited for the lock.
        statements = build_migration(self._read_version(), self._engine.serial_key)
        with self.allow_slow_statements():
            for statement in statements:
                self.change(statement)
        self._connection.execute("COMMIT")

    def _read_version(self) -> int:
        if not self.query(self._engine.find_schema):
            return 0
        [(version,)] = self.query("SELECT MAX(version) FROM sse_machine_schema")
        if not isinstance(version, int) or version < 1:
            raise LedgerError("the ledger is corrupt: it has no schema version")
        return version


def _close_before_fork() -> None:
    for database in list(_closed_at_fork):
        database.close()


if hasattr(os, "register_at_fork"):
    # The hooks before a fork run in the reverse of this order.
    os.register_at_fork(before=_close_before_fork)
    os.register_at_fork(
        before=_fork_lock.acquire,
        after_in_parent=_fork_lock.release,
        after_in_child=_fork_lock.release,
    )
