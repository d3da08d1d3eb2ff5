"""Printing. What came from a model or a file has its control characters escaped."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.table import Table

from io_bindings import LedgerError, RunStopped

# Control characters but for tab and line feed, those that reorder text, and lone surrogates.
_UNSAFE_CHARACTERS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_USAGE_ERROR_STATUS = 2


def escape_control_characters(text: object) -> str:
    return _UNSAFE_CHARACTERS.sub(
        lambda match: match[0].encode("unicode_escape").decode(), str(text)
    )


def console(*, stderr: bool = False) -> Console:
    screen = Console(markup=False, emoji=False, highlight=False, stderr=stderr)
    if not screen.is_terminal:
        screen.width = 240  # a pipe's reader does its own wrapping
    return screen


def print_line(text: object = "", style: str | None = None, *, stderr: bool = False) -> None:
    console(stderr=stderr).print(escape_control_characters(text), style=style, soft_wrap=True)


def show_rows(rows: Iterable[Iterable[object]], header: Iterable[str] = ()) -> None:
    rows, titles = [[escape_control_characters(cell) for cell in row] for row in rows], list(header)
    table = Table(box=None, show_header=bool(titles), padding=(0, 0, 0, 2))
    for title in titles or [""] * max(map(len, rows), default=0):
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*row)
    screen = console()
    with screen.capture() as capture:
        screen.print(table)
    for line in capture.get().splitlines():
        print(line.rstrip())


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2))


@contextmanager
def usage_errors_exit() -> Iterator[None]:
    """Turn an error in the arguments or their files into one line, and exit status 2."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (ValueError, OSError, ImportError, LedgerError, RunStopped) as error:
        is_file = isinstance(error, OSError) and error.filename
        reason = f"{error.filename}: {error.strerror}" if is_file else error  # type: ignore[union-attr]
        notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
        print_line(f"sse-machine: {reason}{notes}", stderr=True)
        raise typer.Exit(_USAGE_ERROR_STATUS) from None
