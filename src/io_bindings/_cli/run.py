"""`sse-machine run`: the command's options, which are the proxy's with other defaults."""

import inspect
from typing import Annotated, Any

import typer

from .proxy import get_given_flags, proxy
lazy from .run_session import run_command

_DEFAULTS = {
    "listen": "127.0.0.1:0",
    "retries": 2,
    "correct": True,
    "continue_text": True,
    "drain_seconds": 2,
}
_HELP = {
    "upstream": "The provider, where the command's own is uncertain. NAME is openai, anthropic, "
    "gemini, or the variable that the command reads.",
    "drain_seconds": "The time between SIGTERM and SIGKILL for each process that is left.",
    "workers": "Must be 1.",
}


def run(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND", help="The program.")],
    **proxy_options: Any,
) -> None:
    """Run a coding agent or any other program, and guard its model calls.

    The terminal, the signals and the exit status are the command's.
    """
    raise typer.Exit(run_command(command, context.params, get_given_flags(context)))


def _adapt_parameter(parameter: inspect.Parameter) -> inspect.Parameter:
    default = _DEFAULTS.get(parameter.name, parameter.default)
    value_type, option = parameter.annotation.__origin__, parameter.annotation.__metadata__[0]
    if default is True or parameter.name in _HELP:  # a new option has the `--no-` form too
        option = typer.Option(metavar=option.metavar, help=_HELP.get(parameter.name, option.help))
    return parameter.replace(default=default, annotation=Annotated[value_type, option])


def _add_proxy_options(function: Any) -> None:
    *own, _ = inspect.signature(function).parameters.values()
    _, *inherited = inspect.signature(proxy).parameters.values()
    parameters = [*own, *map(_adapt_parameter, inherited)]
    function.__signature__ = inspect.Signature(parameters)
    function.__annotations__ = {each.name: each.annotation for each in parameters}


_add_proxy_options(run)
