"""The one thread that talks to a ledger's database in a process.

Jobs are done in the order in which they were submitted, so a read sees every earlier write, and a
run's next call sees the verdict that stopped it. Writes that wait together share a transaction,
and with it one sync of the disk.

Submitting takes no lock and never blocks, so it is safe in a finaliser and under
`KeyboardInterrupt`.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import islice, takewhile
from queue import Empty, SimpleQueue
from typing import Any, cast

from .._waiting import Pending
from . import engines
from .database import Database
from .errors import LedgerBusy, LedgerError, RowRefused
from .writes import Write, apply

_MAX_BATCH_SIZE = 500  # 6,000 values, where SQLite takes 32,766 in a statement
_ORPHAN_TIMEOUT_SECONDS = 1.0


@dataclass(slots=True, eq=False)
class Task:
    """Work with a transaction of its own. Without `work`, it only marks a position in the queue."""

    work: Callable[[Database], Any] | None
    deadline: float
    write: bool = False
    done: Pending[Any] = field(default_factory=Pending)


class Notice(Enum):
    CLOSED = auto()
    # The ledger was collected unclosed. Streams that were collected with it may still write.
    ORPHANED = auto()


class Writer:
    def __init__(self, database: Database, stopped_here: set[str]) -> None:
        self.database = database
        self.ended: Pending[None] = Pending()
        self._stopped_here = stopped_here
        self._queue: SimpleQueue[Write | Task | Notice] = SimpleQueue()
        self._backlog: deque[Write | Task] = deque()
        self._notices: set[Notice] = set()
        self._thread_lock = threading.Lock()  # held permanently by the thread that serves the queue

    @property
    def is_started(self) -> bool:
        return self._thread_lock.locked()

    def start(self) -> None:
        """Start the thread. If two are started at once, the second ends at once.

        It is a daemon, since Python waits for other threads before the application's are done
        with the ledger. What is pending at exit is written by `store.flush_all`.
        """
        threading.Thread(target=self._run, name="sse-machine-ledger", daemon=True).start()

    def submit(self, job: Write | Task | Notice) -> None:
        self._queue.put(job)
        if self.ended.done:
            self._fail_queued_jobs()

    def fail(self, job: Write | Task, error: Exception) -> None:
        """Fail a job. Its waiter also calls this, on a timeout."""
        has_failed = job.done.set_result(error)
        if has_failed and isinstance(job, Write) and job.stops_run_if_lost and job.entry.number:
            self._stopped_here.add(job.entry.run_id)

    def _run(self) -> None:
        if not self._thread_lock.acquire(blocking=False):
            return
        try:
            while self._fill_backlog():
                first = self._backlog[0]
                writes = takewhile(lambda job: isinstance(job, Write), self._backlog)
                jobs = list(islice(writes, _MAX_BATCH_SIZE)) or [first]
                for _ in jobs:
                    self._backlog.popleft()
                self._backlog.extendleft(reversed(self._run_jobs(jobs)))
        finally:
            self.database.close()
            self.ended.set_result(None)
            self._fail_queued_jobs()

    def _fill_backlog(self) -> bool:
        """Move the queue to the backlog, waiting for a job if need be. False means the end."""
        while True:
            must_wait = not self._backlog and Notice.CLOSED not in self._notices
            try:
                job = self._queue.get(must_wait, _ORPHAN_TIMEOUT_SECONDS if self._notices else None)
            except Empty:
                return bool(self._backlog)
            if isinstance(job, Notice):
                self._notices.add(job)
            else:
                self._backlog.append(job)

    def _run_jobs(self, jobs: list[Write | Task]) -> list[Write | Task]:
        """Do one task, or some writes, and return the jobs that must be retried."""
        self._expire(jobs)
        jobs = _drop_refused_writes(jobs)
        try:
            if jobs and isinstance(jobs[0], Task):
                self._run_task(jobs[0])
            elif jobs:
                self._write(cast(list[Write], jobs))
        except LedgerBusy as error:
            now = time.monotonic()
            self._fail_all([job for job in jobs if job.deadline <= now], error)
            return [job for job in jobs if job.deadline > now]
        except RowRefused as error:
            if len(jobs) == 1:
                self._fail_all(jobs, error)
                return []
            half = len(jobs) // 2  # bisection isolates the invalid write
            remaining = self._run_jobs(jobs[:half])
            return remaining + jobs[half:] if remaining else self._run_jobs(jobs[half:])
        except Exception as error:
            self._fail_all(jobs, error)
        return []

    def _expire(self, jobs: list[Write | Task]) -> None:
        """Nobody waits for an observed call's number, so nobody else times it out. Without this,
        the queue of a ledger that has stalled would grow for as long as calls come."""
        now = time.monotonic()
        for job in jobs:
            if isinstance(job, Write) and job.values is None and job.deadline <= now:
                self.fail(job, build_timeout_error())

    def _run_task(self, task: Task) -> None:
        task.done.set_result(task.work and self.database.transact(task.work, write=task.write))

    def _write(self, writes: list[Write]) -> None:
        numbers = self.database.transact(
            lambda database: apply(database, writes, self._stopped_here), write=True
        )
        for entry, number in numbers.items():
            entry.number = number
        for write in writes:
            if write.stops_run and write.entry.number:
                self._stopped_here.discard(write.entry.run_id)  # the database holds the stop
            write.done.set_result(None)

    def _fail_all(self, jobs: list[Write | Task], error: Exception) -> None:
        for job in jobs:
            self.fail(job, error)

    def _fail_queued_jobs(self) -> None:
        try:
            while True:
                if not isinstance(job := self._queue.get_nowait(), Notice):
                    self.fail(job, LedgerError("the ledger is closed"))
        except Empty:
            pass


def build_timeout_error() -> LedgerError:
    return LedgerError(
        f"the ledger took no write for {engines.WRITE_TIMEOUT_SECONDS:g} s: it is locked or stalled"
    )


def _drop_refused_writes(jobs: list[Write | Task]) -> list[Write | Task]:
    """Leave out the writes of attempts that were refused, which have no record."""
    needed, numbering = [], set()
    for job in jobs:
        if isinstance(job, Write) and not job.entry.number:
            if job.values is None and not job.done.done:
                numbering.add(job.entry)
            elif job.entry not in numbering:
                job.done.set_result(None)
                continue
        needed.append(job)
    return needed
