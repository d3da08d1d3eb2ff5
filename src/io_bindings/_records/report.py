"""A ledger aggregated by route and upstream, for each day or hour.

The database does the counting, from indexes alone, so memory does not grow with the calls.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from .database import Database
from .record import UNFINISHED
from .schema import build_select_list, has_column
from .store import Store
from .writes import timestamp

_GROUPS = """
    SELECT route, {group}, state, failure, completion_basis, contract_check,
        COUNT(*), SUM(input_tokens), SUM(output_tokens)
    FROM sse_machine_calls WHERE started_at >= ? GROUP BY 1, 2, 3, 4, 5, 6, 7, 8"""
# Grouped by the bare route, SQLite would save a sort by scanning the index of all calls.
_RETRIES = f"""
    SELECT route || '', {{group}}, COUNT(*),
        SUM(CASE WHEN failure IS NULL AND state <> '{UNFINISHED}' THEN 1 ELSE 0 END)
    FROM sse_machine_calls WHERE retry_of IS NOT NULL AND started_at >= ? GROUP BY 1, 2, 3, 4"""


@dataclass
class ReportRow:
    """`calls` counts every attempt, and `failed` those whose verdict was not ok. `retries` of them
    were not a call's first, and `recovered` of those were ok. `hour` is `None` for a full day.
    """

    route: str
    upstream: str | None
    model: str | None
    day: str
    hour: int | None
    calls: int = 0
    failed: int = 0
    retries: int = 0
    recovered: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    states: Counter[str] = field(default_factory=Counter)
    completion_bases: Counter[str] = field(default_factory=Counter)
    failures: Counter[str] = field(default_factory=Counter)
    contract_checks: Counter[str] = field(default_factory=Counter)

    @property
    def failed_percent(self) -> float:
        return 100 * self.failed / self.calls

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"failed_percent": self.failed_percent}


def summarize(
    store: Store, since: datetime | None = None, by_hour: bool = False
) -> list[ReportRow]:
    def query_groups(database: Database) -> tuple[list[Any], list[Any]]:
        names = build_select_list(database.version, "upstream", "model")
        group = f"{names}, substr(started_at, 1, {13 if by_hour else 10})"
        start = (timestamp(since) if since else "",)
        with database.allow_slow_statements():
            # Retries are read first, so that each is among the calls even while others are writing.
            has_retries = has_column(database.version, "retry_of")
            retries = database.query(_RETRIES.format(group=group), start) if has_retries else []
            return retries, database.query(_GROUPS.format(group=group), start)

    rows: dict[tuple[Any, ...], ReportRow] = {}

    def get_row(route: str, upstream: str | None, model: str | None, time: str) -> ReportRow:
        day, hour = time[:10], int(time[11:]) if by_hour else None
        key = (upstream or "", model or "", route, day, hour)
        return rows.get(key) or rows.setdefault(key, ReportRow(route, upstream, model, day, hour))

    retry_groups, groups = store.run(query_groups)
    for *group, state, failure, basis, check, calls, input_tokens, output_tokens in groups:
        row = get_row(*group)
        row.calls += calls
        row.failed += calls if failure else 0
        row.input_tokens += int(input_tokens or 0)
        row.output_tokens += int(output_tokens or 0)
        counters = (row.states, row.failures, row.completion_bases, row.contract_checks)
        for counter, key in zip(counters, (state, failure, basis, check), strict=True):
            if key:
                counter[key] += calls
    for *group, retries, recovered in retry_groups:
        row = get_row(*group)
        row.retries += retries
        row.recovered += int(recovered)
    return [rows[key] for key in sorted(rows) if rows[key].calls]  # a prune may have come between
