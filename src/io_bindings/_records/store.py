"""A ledger as the rest of the package uses it: writes that nobody need wait for, and reads.

Each process has a writer of its own, so a forked child never touches its parent's queue, thread or
connection. Nobody waits longer than one lock wait for a write, however many are queued before it.
"""

import atexit
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from sse_machine import Failure, Verdict
from sse_machine._transport.commands import NEVER

from .._finalizers import drop_all
from .._waiting import Pauses, Pending, wait, wait_until
from . import engines
from .database import Database
from .errors import LedgerError, MigrationPending
from .record import RECORD_COLUMNS, UNFINISHED, Record, from_row, unsent_values, verdict_values
from .schema import build_select_list
from .writer import Notice, Task, Writer, build_timeout_error
from .writes import Entry, Write, timestamp

_log = logging.getLogger("sse_machine")
_PAGE_SIZE = 1000
# No caller can name this run, since a tab is not printable. The row must really change, or SQLite
# would not touch a full disk.
_PROBE = """INSERT INTO sse_machine_runs VALUES ('\tprobe', 1, 0)
    ON CONFLICT (run_id) DO UPDATE SET last_call = sse_machine_runs.last_call + 1"""
# An attempt whose record is gone cannot store its verdict, so one that may still run is kept.
_MAX_ATTEMPT_DURATION = timedelta(days=1)

# By ledger, the runs whose stop could not be stored, so that only this process knows of it.
_stopped_here: dict[str, set[str]] = {}
# Writers stay here while their thread runs, so that an exit waits for them even if their ledger
# was collected. A forked child keeps its parent's, whose connections it must not close.
_running: dict[Writer, int] = {}


class Store:
    def __init__(
        self, engine: engines.Engine, stop_on: frozenset[Failure], *, may_create: bool = True
    ) -> None:
        self.location = engine.location
        self._engine = engine
        self._stop_on = stop_on
        self._may_create = may_create
        self._stopped_here = _stopped_here.setdefault(engine.location, set())
        self._writers: dict[int, Writer] = {}
        self._is_closed = False

    def number(self, entry: Entry) -> Write:
        """Submit the write that numbers an attempt."""
        return self._submit(Write(entry, _compute_deadline()))

    def save(
        self, entry: Entry, verdict: Verdict, stop_for: Failure | None, *, may_stop: bool
    ) -> Write:
        """Submit the write that stores a verdict, and stops the run if `stop_for` is a reason."""
        may_stop = may_stop and bool(entry.run_id)
        stops = may_stop and stop_for in self._stop_on
        # A verdict that is lost becomes `record_failed`, which is never retried.
        stops_if_lost = stops or (may_stop and Failure.RECORD_FAILED in self._stop_on)
        write = Write(entry, _compute_deadline(), verdict_values(verdict), stops, stops_if_lost)
        return self._submit(write)

    def withdraw(self, entry: Entry, failure: Failure) -> None:
        """Close the record of an attempt that was never sent, in case its number comes late."""
        self._submit(Write(entry, _compute_deadline(), unsent_values(failure)))

    def confirm(self, write: Write, *, shield: bool = False, by: float = NEVER) -> Pauses[None]:
        """Wait until a write is durable. Raises `LedgerError` if it failed or timed out."""
        if not (yield from wait_until(write.done, min(write.deadline, by), shield=shield)):
            self._get_writer().fail(write, build_timeout_error())
        write.done.result()

    def probe(self) -> Pending[Any]:
        """Submit a write that changes no record, to see whether the ledger takes one."""
        task = Task(lambda database: database.change(_PROBE), _compute_deadline(), write=True)
        return self._submit(task).done

    def flush(self) -> None:
        """Wait for the writes that nobody else waits for."""
        marker = self._submit(Task(None, _compute_deadline()))
        wait(wait_until(marker.done, marker.deadline))

    def resume(self, run_id: str) -> bool:
        sql = "UPDATE sse_machine_runs SET stopped = 0 WHERE run_id = ? AND stopped <> 0"
        was_stopped = self.run(lambda database: database.change(sql, (run_id,)), write=True)
        was_stopped_here = self.is_stopped_here(run_id)
        self._stopped_here.discard(run_id)
        return bool(was_stopped) or was_stopped_here

    def is_stopped_here(self, run_id: str) -> bool:
        return run_id in self._stopped_here

    def stopped_runs(self) -> set[str]:
        sql = "SELECT run_id FROM sse_machine_runs WHERE stopped <> 0"
        return {run_id for (run_id,) in self.run(lambda database: database.query(sql))}

    def has_run(self, run_id: str) -> bool:
        sql = "SELECT 1 FROM sse_machine_runs WHERE run_id = ?"
        return bool(self.run(lambda database: database.query(sql, (run_id,))))

    def prune(self, before: datetime) -> int:
        """Delete the records that began before a time, and return how many they were.

        The runs stay, with their stops and their last numbers. Each page is found without a lock
        and deleted in a transaction of its own, so that calls can write in between.
        """
        abandoned_before = datetime.now(UTC) - _MAX_ATTEMPT_DURATION
        old = f"""FROM sse_machine_calls WHERE started_at < ?
            AND (state <> '{UNFINISHED}' OR started_at < ?) AND id > ?"""
        times, last, count = (timestamp(before), timestamp(abandoned_before)), 0, 0

        def find_page(database: Database) -> list[Any]:
            with database.allow_slow_statements():
                return database.query(
                    f"SELECT id {old} ORDER BY id LIMIT {_PAGE_SIZE}", (*times, last)
                )

        def delete_page(database: Database) -> int:
            return database.change(f"DELETE {old} AND id <= ?", (*times, last, page[-1][0]))

        while page := self.run(find_page):
            count += self.run(delete_page, write=True)
            last = page[-1][0]
        return count

    def iterate(self, run_id: str | None) -> Iterator[Record]:
        """Records are read a page at a time, so that writes can run in between."""
        order, where = ("id", "") if run_id is None else ("call_number", "run_id = ? AND")
        run, last = () if run_id is None else (run_id,), 0

        def read_page(database: Database) -> list[Any]:
            columns = build_select_list(database.version, *RECORD_COLUMNS)
            sql = f"""SELECT {order}, {columns} FROM sse_machine_calls
                WHERE {where} {order} > ? ORDER BY {order} LIMIT {_PAGE_SIZE}"""
            return database.query(sql, (*run, last))

        while rows := self.run(read_page):
            yield from (from_row(row[1:]) for row in rows)
            last = rows[-1][0]

    def open(self) -> None:
        """Connect and migrate, or wait for the process that is migrating."""
        timeout_seconds, has_warned = engines.MIGRATION_TIMEOUT_SECONDS, False
        deadline = time.monotonic() + timeout_seconds
        while True:
            try:
                return self.run(lambda database: None)
            except MigrationPending as error:
                if time.monotonic() >= deadline:
                    raise LedgerError(f"{error}: timed out after {timeout_seconds:g} s") from None
                if not has_warned:
                    _log.warning("%s: waiting up to %g s", error, timeout_seconds)
                    has_warned = True

    def run[T](self, work: Callable[[Database], T], *, write: bool = False) -> T:
        """Run `work` in a transaction of its own, after all earlier writes, and wait for it."""
        task = self._submit(Task(work, _compute_deadline(), write))
        wait(wait_until(task.done, NEVER))
        result: T = task.done.result()
        return result

    def close(self) -> None:
        self._is_closed = True
        if (writer := self._writers.get(os.getpid())) and writer in _running:
            writer.submit(Notice.CLOSED)
            wait(wait_until(writer.ended, _compute_deadline()))

    def orphan(self) -> None:
        """Let the thread end, because the ledger was collected. This runs in a finaliser."""
        if writer := self._writers.get(os.getpid()):
            writer.submit(Notice.ORPHANED)

    def _submit[Job: (Write, Task)](self, job: Job) -> Job:
        writer = self._get_writer()
        if self._is_closed:
            writer.fail(job, LedgerError("the ledger is closed"))
            return job
        writer.submit(job)
        if not writer.is_started:
            try:
                _start_writer(writer)
            except RuntimeError as error:
                writer.fail(job, LedgerError(f"the ledger cannot be used: {error}"))
        return job

    def _get_writer(self) -> Writer:
        process = os.getpid()
        if process not in self._writers:
            database = Database(self._engine, self._may_create)
            self._writers.setdefault(process, Writer(database, self._stopped_here))
        return self._writers[process]


def _compute_deadline() -> float:
    return time.monotonic() + engines.WRITE_TIMEOUT_SECONDS


def _start_writer(writer: Writer) -> None:
    writer.start()
    _running[writer] = os.getpid()
    writer.ended.add_done_callback(lambda: _running.pop(writer, None))
    # multiprocessing ends its workers without `atexit`, and runs only its own finalisers.
    if (util := sys.modules.get("multiprocessing.util")) and util.process.parent_process():
        util.Finalize(None, flush_all, exitpriority=0)


@atexit.register
def flush_all() -> None:
    """Cancel the streams that were left open, and wait for every pending write.

    The ledgers stay open, since the application's own exit handlers may still make calls.
    """
    drop_all()
    deadline = _compute_deadline()
    for writer, process in _running.copy().items():
        if process == os.getpid():
            writer.submit(marker := Task(None, deadline))
            wait(wait_until(marker.done, deadline))
