"""The ledger's tables, as the statements that lead from each version to the next.

A new ledger takes every step, so it cannot differ from one that was migrated. A released step is
never edited. No step removes a column, so that a process of an older release that is still
connected can go on writing.
"""

_TO_VERSION_1 = (
    "CREATE TABLE sse_machine_schema (version INTEGER NOT NULL)",
    "INSERT INTO sse_machine_schema VALUES (1)",
    # Calls without a run are numbered under the run id '', which is never stopped.
    """CREATE TABLE sse_machine_runs (
        run_id TEXT PRIMARY KEY, last_call BIGINT NOT NULL, stopped INTEGER NOT NULL)""",
    """CREATE TABLE sse_machine_calls (
        id {serial_key}, run_id TEXT NOT NULL, call_number BIGINT NOT NULL,
        started_at TEXT NOT NULL, route TEXT NOT NULL, state TEXT NOT NULL, failure TEXT,
        completion_basis TEXT, contract_check TEXT, input_tokens BIGINT, output_tokens BIGINT,
        total_tokens BIGINT, cached_tokens BIGINT, reasoning_tokens BIGINT, observation TEXT,
        UNIQUE (run_id, call_number))""",
    # This holds all that the report reads, in the report's order, so that it need not sort.
    """CREATE INDEX sse_machine_report ON sse_machine_calls (
        route, substr(started_at, 1, 10), state, failure, completion_basis, contract_check,
        input_tokens, output_tokens, started_at)""",
)
_TO_VERSION_2 = (
    "ALTER TABLE sse_machine_calls ADD COLUMN retry_of BIGINT",
    # Retries are few, so an index of their own is quicker to build than a wider report index.
    """CREATE INDEX sse_machine_retries ON sse_machine_calls (route, started_at, state, failure)
        WHERE retry_of IS NOT NULL""",
    "UPDATE sse_machine_schema SET version = 2",
)
_TO_VERSION_3 = (
    "ALTER TABLE sse_machine_calls ADD COLUMN model TEXT",
    "ALTER TABLE sse_machine_calls ADD COLUMN upstream TEXT",
    "ALTER TABLE sse_machine_calls ADD COLUMN observed INTEGER",
    "DROP INDEX sse_machine_report",
    """CREATE INDEX sse_machine_report ON sse_machine_calls (
        route, upstream, model, substr(started_at, 1, 10), state, failure, completion_basis,
        contract_check, input_tokens, output_tokens, started_at)""",
    "UPDATE sse_machine_schema SET version = 3",
)
_STEPS = (_TO_VERSION_1, _TO_VERSION_2, _TO_VERSION_3)
_ADDED_IN = {"retry_of": 2, "model": 3, "upstream": 3, "observed": 3}

VERSION = len(_STEPS)


def has_column(version: int, name: str) -> bool:
    """A ledger that we may not migrate is used at its own version."""
    return version >= _ADDED_IN.get(name, 1)


def build_select_list(version: int, *names: str) -> str:
    """The columns to select, with a null for each that this version lacks."""
    return ", ".join(name if has_column(version, name) else "CAST(NULL AS TEXT)" for name in names)


def build_migration(version: int, serial_key: str) -> list[str]:
    """The statements that bring a ledger up to date. An empty database has version 0."""
    return [sql.format(serial_key=serial_key) for step in _STEPS[version:] for sql in step]
