"""The `sse-machine` command. Each subcommand has a file."""

import io
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from sse_machine import __version__

_COMMANDS = (
    *("run", "demo", "replay", "call", "proxy", "serve", "audit", "probe", "contract"),
    *("settings", "fuzz", "ledger"),
)
# Every argument of `run` after the program's name is the program's.
_CONTEXT_SETTINGS = {"run": {"allow_interspersed_args": False}}


def build_app(names: Iterable[str] = _COMMANDS) -> typer.Typer:
    app = typer.Typer(
        help="Reads an LLM's stream, and releases tool calls only when it is proven complete.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # they can print local variables, keys among them
    )
    app.callback()(_before_any_command)
    for name in names:
        module = import_module(f".{name}", __name__)
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(context_settings=_CONTEXT_SETTINGS.get(name))(getattr(module, name))
    return app


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(__version__)
        raise typer.Exit


def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing every subcommand would double the time that one takes to start.
    build_app([name for name in sys.argv[1:2] if name in _COMMANDS] or _COMMANDS)()


def __getattr__(name: str) -> typer.Typer:
    """`app` has every subcommand, so it is built only for a caller that asks for it."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return build_app()
