"""A stored attempt, and the row that holds it.

The observation is sanitized when it is written and again when it is read, so that neither a forged
verdict nor an edited database can put content into a record.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from datetime import datetime
from typing import Any

import msgspec

from sse_machine import Failure, Observation, State, Usage, Verdict

UNFINISHED = "unfinished"
USAGE_COLUMNS = tuple(field.name for field in fields(Usage))
VERDICT_COLUMNS = (
    "state",
    "failure",
    "completion_basis",
    "contract_check",
    "observation",
    *USAGE_COLUMNS,
)
# These are known before the attempt is sent.
CALL_COLUMNS = (
    "run_id",
    "call_number",
    "started_at",
    "route",
    "retry_of",
    "model",
    "upstream",
    "observed",
)
RECORD_COLUMNS = (*CALL_COLUMNS, *VERDICT_COLUMNS)

MAX_TOKEN_COUNT = 10**12  # so that no sum of them overflows
_MAX_NAME_LENGTH = 200


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """One attempt of a call.

    `state` is the verdict's, or `unfinished` while the attempt runs or if its process died.
    `retry_of` is the `call_number` of the call's first attempt, and `None` in that first one.
    `observed` says that the response was forwarded whatever its verdict.
    """

    run_id: str | None
    call_number: int
    started_at: datetime
    route: str
    state: str
    failure: str | None
    usage: Usage | None
    observation: Observation | None
    retry_of: int | None = None
    model: str | None = None
    upstream: str | None = None
    observed: bool = False

    def to_dict(self) -> dict[str, Any]:
        return {
            "run_id": self.run_id,
            "call_number": self.call_number,
            "started_at": self.started_at.isoformat(timespec="microseconds"),
            "route": self.route,
            "state": self.state,
            "failure": self.failure,
            "usage": self.usage and asdict(self.usage),
            "observation": self.observation and self.observation.to_dict(),
            "retry_of": self.retry_of,
            "model": self.model,
            "upstream": self.upstream,
            "observed": self.observed,
        }


def sanitize_name(name: str | None) -> str | None:
    """Sanitize a client-supplied model name for a database, a log or a metric label."""
    name = name[:_MAX_NAME_LENGTH] if name else None
    if name is None or name.isprintable():
        return name
    return "".join(each if each.isprintable() else "\N{REPLACEMENT CHARACTER}" for each in name)


def verdict_values(verdict: Verdict) -> tuple[Any, ...]:
    """The values that store a verdict, in the order of `VERDICT_COLUMNS`."""
    observed = Observation.sanitize(verdict.observation.to_dict()).to_dict()
    counts = (getattr(verdict.usage, name, None) for name in USAGE_COLUMNS)
    return (
        verdict.state.value,
        verdict.failure and verdict.failure.value,
        observed["completion_basis"],
        observed["contract_check"],
        msgspec.json.encode(observed).decode(),
        *(None if count is None else min(count, MAX_TOKEN_COUNT) for count in counts),
    )


def unsent_values(failure: Failure) -> tuple[Any, ...]:
    """The same for an attempt that was numbered but never sent, and so has no evidence."""
    state = State.CANCELLED if failure is Failure.CANCELLED else State.REJECTED
    return (state.value, failure.value, *[None] * (len(VERDICT_COLUMNS) - 2))


def from_row(values: Sequence[Any]) -> Record:
    """Build a record from values in the order of `RECORD_COLUMNS`."""
    row = dict(zip(RECORD_COLUMNS, values, strict=True))
    usage = Usage(**{name: row[name] for name in USAGE_COLUMNS})
    return Record(
        run_id=row["run_id"] or None,
        call_number=row["call_number"],
        started_at=datetime.fromisoformat(row["started_at"]),
        route=row["route"],
        state=row["state"],
        failure=row["failure"],
        usage=None if usage == Usage() else usage,
        observation=row["observation"] and Observation.sanitize(json.loads(row["observation"])),
        retry_of=row["retry_of"],
        model=row["model"],
        upstream=row["upstream"],
        observed=bool(row["observed"]),
    )
