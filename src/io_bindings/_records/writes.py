"""The two writes of an attempt, and how any number of them are made in one transaction.

A batch has the effect that its writes would have one by one, in order. It takes at most four
statements whatever its size, because each statement costs a round trip to PostgreSQL, or with
SQLite a wait to get the GIL back from a busy event loop.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from .._waiting import Pending
from .database import Database
from .errors import RowRefused
from .record import CALL_COLUMNS, UNFINISHED, USAGE_COLUMNS, VERDICT_COLUMNS
from .schema import has_column

_INSERT_COLUMNS = ("state", *CALL_COLUMNS)
_UPSERT_RUNS = "INSERT INTO sse_machine_runs VALUES {} ON CONFLICT (run_id) DO UPDATE SET "
# An update that changes nothing is how both databases create, lock and read rows in one statement.
_LOCK_RUNS = (
    _UPSERT_RUNS + "stopped = sse_machine_runs.stopped RETURNING run_id, last_call, stopped"
)
_SAVE_RUNS = _UPSERT_RUNS + "last_call = excluded.last_call, stopped = excluded.stopped"
# PostgreSQL takes a column of nulls for text, hence the casts.
_ASSIGNMENTS = ", ".join(
    f"{name} = CAST(given.column{position} AS {'BIGINT' if name in USAGE_COLUMNS else 'TEXT'})"
    for position, name in enumerate(VERDICT_COLUMNS, 3)
)
_SAVE_VERDICTS = f"""
    UPDATE sse_machine_calls SET {_ASSIGNMENTS} FROM (VALUES {{}}) AS given
    WHERE run_id = given.column1 AND call_number = given.column2"""


@dataclass(slots=True, eq=False)
class Entry:
    """An attempt's row in the ledger. It has a `number` once that is committed."""

    run_id: str
    route: str
    retry_of: int | None
    model: str | None = None
    upstream: str | None = None
    observed: bool = False  # so it is numbered even if its run is stopped
    number: int | None = None


@dataclass(slots=True, eq=False)
class Write:
    """Numbers its entry unless the run is stopped, or with `values` stores its verdict."""

    entry: Entry
    deadline: float
    values: tuple[Any, ...] | None = None
    stops_run: bool = False
    # Whether this process must stop the run from memory if the write fails.
    stops_run_if_lost: bool = False
    done: Pending[None] = field(default_factory=Pending)


def apply(
    database: Database, writes: Sequence[Write], stopped_here: Container[str]
) -> dict[Entry, int]:
    """Make the writes in the open transaction, and return the numbers that were given."""
    run_ids = {write.entry.run_id for write in writes if write.values is None or write.stops_run}
    # Every process locks runs in the same order, so that no two can deadlock.
    locked = _fetch(database, _LOCK_RUNS, [(run_id, 0, 0) for run_id in sorted(run_ids)])
    last_call = {run_id: last for run_id, last, _ in locked}
    stopped = {run_id for run_id, _, is_stopped in locked if is_stopped}

    numbers: dict[Entry, int] = {}
    verdicts: dict[Entry, tuple[Any, ...]] = {}
    for write in writes:
        entry, run_id = write.entry, write.entry.run_id
        if write.values is None:
            if entry.observed or (run_id not in stopped and run_id not in stopped_here):
                numbers[entry] = last_call[run_id] = last_call[run_id] + 1
        elif number := entry.number or numbers.get(entry):  # a refused attempt has no record
            verdicts[entry] = (run_id, number, *write.values)
            if write.stops_run:
                stopped.add(run_id)

    runs = [(run_id, last, int(run_id in stopped)) for run_id, last in last_call.items()]
    _change(database, _SAVE_RUNS, runs)
    _insert_records(database, numbers)
    if _change(database, _SAVE_VERDICTS, list(verdicts.values())) != len(verdicts):
        raise RowRefused("the call's record is gone")
    return numbers


def timestamp(time: datetime) -> str:
    """A time in UTC as it is stored, in which form text sorts as time does."""
    return time.isoformat(timespec="microseconds")


def _insert_records(database: Database, numbers: dict[Entry, int]) -> None:
    # Later versions' columns come last, so an older ledger takes the front of each row.
    columns = [name for name in _INSERT_COLUMNS if has_column(database.version, name)]
    now = timestamp(datetime.now(UTC))
    rows = []
    for entry, number in numbers.items():
        known = (entry.route, entry.retry_of, entry.model, entry.upstream, int(entry.observed))
        rows.append((UNFINISHED, entry.run_id, number, now, *known)[: len(columns)])
    _change(database, f"INSERT INTO sse_machine_calls ({', '.join(columns)}) VALUES {{}}", rows)


def _fetch(database: Database, sql: str, rows: Sequence[Sequence[Any]]) -> list[Any]:
    return database.query(*_bind_rows(sql, rows)) if rows else []


def _change(database: Database, sql: str, rows: Sequence[Sequence[Any]]) -> int:
    return database.change(*_bind_rows(sql, rows)) if rows else 0


def _bind_rows(sql: str, rows: Sequence[Sequence[Any]]) -> tuple[str, list[Any]]:
    """Put a placeholder for each value of each row where `sql` has `{}`."""
    row = f"({', '.join('?' * len(rows[0]))})"
    return sql.format(", ".join([row] * len(rows))), [value for each in rows for value in each]
