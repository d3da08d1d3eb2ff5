"""`sse-machine ledger`: list, export, report, prune and resume. None creates a ledger."""

import json
import math
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from typing import Annotated, TextIO

import typer

from io_bindings import Record
from io_bindings._records.ledger import open_existing_store
from io_bindings._records.record import UNFINISHED
from io_bindings._records.report import ReportRow, summarize
from io_bindings._records.store import Store
from io_bindings._settings import load_layers

from . import options
from .terminal import escape_control_characters, print_line, show_json, show_rows, usage_errors_exit

app = typer.Typer(help="Read or prune a ledger, or resume a run in it.", no_args_is_help=True)

RunId = Annotated[str | None, typer.Option(help="Only this run.")]
_ROUTE_WIDTH = 12
_DURATION = re.compile(r"([0-9]+(?:\.[0-9]+)?) *([smhd])", re.IGNORECASE)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_BAR_CELLS = 10
_STOP_IN_MEMORY = (
    "This run has a call whose verdict is not stored. If that call ended in record_failed, its "
    "process keeps the run stopped in memory, which this command cannot clear: call "
    "Ledger.resume(run_id) in that process, or restart it."
)


@app.command("list")
def list_records(
    ledger: options.LedgerLocation = None, run_id: RunId = None, as_json: options.AsJson = False
) -> None:
    """Print each attempt, oldest first, and mark the runs that are stopped."""
    with _open_store(ledger) as store:
        if as_json:
            _write_json(store.iterate(run_id), sys.stdout)
            return
        stopped = store.stopped_runs()
        line = "{:19}  {:12}  {:>5}  {:11}  {:21}  {:>8}  {:>8}  {}".format
        print(line("started (UTC)", "route", "call", "state", "failure", "in", "out", "run"))
        for record in store.iterate(run_id):
            usage = record.usage
            counts = (usage and usage.input_tokens, usage and usage.output_tokens)
            call = (record.call_number, record.state, record.failure, *counts, record.run_id)
            cells = ("-" if cell is None else cell for cell in call)
            when = f"{record.started_at:%Y-%m-%d %H:%M:%S}"
            notes = [f"(retry of {record.retry_of})"] if record.retry_of else []
            notes += ["(observed)"] if record.observed else []
            notes += ["(stopped)"] if record.run_id in stopped else []
            print(
                escape_control_characters(line(when, record.route[:_ROUTE_WIDTH], *cells)), *notes
            )


@app.command()
def export(
    ledger: options.LedgerLocation = None,
    run_id: RunId = None,
    output: Annotated[
        str, typer.Option(metavar="FILE", help="Where to write; - for stdout.")
    ] = "provider-records.json",
) -> None:
    """Write the records as a JSON array."""
    with _open_store(ledger) as store:
        if os.path.realpath(output) == store.location:
            raise ValueError("--output names the ledger itself")
        with nullcontext(sys.stdout) if output == "-" else open(output, "w") as file:
            count = _write_json(store.iterate(run_id), file)
    print_line(f"Records written to {output}: {count:,}", stderr=True)


@app.command()
def report(
    ledger: options.LedgerLocation = None,
    since: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Only this far back, such as 2h or 7d.")
    ] = None,
    by: Annotated[str, typer.Option(help="A row for each day, or for each hour.")] = "day",
    fail_above: Annotated[
        float | None,
        typer.Option(
            metavar="PERCENT", min=0, max=100, help="Exit with 1 if more than this of a row failed."
        ),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Aggregate by upstream, model and day, to find a route that truncates its responses."""
    with _open_store(ledger) as store:
        if by.lower() not in ("day", "hour"):
            raise ValueError("--by takes day or hour")
        start = None if since is None else _parse_time_ago(since, "--since")
        rows = summarize(store, start, by.lower() == "hour")
    if as_json:
        show_json([row.to_dict() for row in rows])
    else:
        titles = ("route", "UTC", "calls", "failed", "in/out", "completion", "failures")
        show_rows(map(_format_cells, rows), titles)
    if fail_above is not None and any(row.failed_percent > fail_above for row in rows):
        print_line(f"More than {fail_above:g}% of a row's attempts failed.", stderr=True)
        raise typer.Exit(1)


@app.command()
def prune(
    older_than: Annotated[str, typer.Option(metavar="DURATION", help="Such as 30d.")],
    ledger: options.LedgerLocation = None,
) -> None:
    """Delete old records. Stopped runs stay stopped, and call numbers keep increasing."""
    with _open_store(ledger) as store:
        count = store.prune(_parse_time_ago(older_than, "--older-than"))
    print_line(f"Records deleted: {count:,}")


@app.command()
def resume(
    run_id: Annotated[str, typer.Argument(help="The run.")], ledger: options.LedgerLocation = None
) -> None:
    """Let a stopped run make calls again."""
    with _open_store(ledger) as store:
        if not store.has_run(run_id):
            raise ValueError("the ledger has no run of that name")
        states = {record.state for record in store.iterate(run_id)}
        was_stopped = store.resume(run_id)
    if was_stopped:
        print_line("The run is resumed.")
    else:
        print_line("The run was not stopped" + (" in the ledger." if UNFINISHED in states else "."))
    if UNFINISHED in states:
        print_line(_STOP_IN_MEMORY)


@contextmanager
def _open_store(given: str | None) -> Iterator[Store]:
    with usage_errors_exit():
        location = options.required(given, load_layers(), "ledger", "--ledger")
        with open_existing_store(location) as store:
            yield store


def _write_json(records: Iterable[Record], file: TextIO) -> int:
    count = 0
    file.write("[")
    for count, record in enumerate(records, 1):
        file.write(f"{',' if count > 1 else ''}\n{json.dumps(record.to_dict())}")
    file.write("\n]\n")
    return count


def _parse_time_ago(duration: str, flag: str) -> datetime:
    if not (match := _DURATION.fullmatch(duration.strip())):
        raise ValueError(f"{flag} takes a number with s, m, h or d, such as 2h")
    try:
        return datetime.now(UTC) - timedelta(**{_UNITS[match[2].lower()]: float(match[1])})
    except OverflowError:
        raise ValueError(f"{flag} is too long a time") from None


def _format_cells(row: ReportRow) -> tuple[str, ...]:
    retries = f"\nretries {row.retries:,}\nrecovered {row.recovered:,}" if row.retries else ""
    bar = "#" * math.ceil(_BAR_CELLS * row.failed / row.calls)  # so that any failure shows
    failures = row.failures + _select_count(row.states, "unfinished")
    checks = Counter({f"check {name}": count for name, count in row.contract_checks.items()})
    return (
        f"{' '.join(filter(None, (row.upstream, row.model))) or '-'}\n{row.route[:_ROUTE_WIDTH]}",
        row.day if row.hour is None else f"{row.day}\n{row.hour:02}:00",
        f"{row.calls:,}{retries}",
        f"{row.failed_percent:.1f}%\n{bar:.<{_BAR_CELLS}}",
        f"{row.input_tokens:,}/{row.output_tokens:,}",
        _format_counts(row.completion_bases + _select_count(row.states, "unconfirmed")),
        _format_counts(failures + checks),
    )


def _select_count(counts: Counter[str], key: str) -> Counter[str]:
    return Counter({key: counts[key]})


def _format_counts(counts: Counter[str]) -> str:
    return "\n".join(f"{key} {count:,}" for key, count in counts.most_common()) or "-"
