"""`sse-machine proxy`: reads the command's options, and validates them before it listens."""

import logging
import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer

from io_bindings._settings import load_layers

from . import options
from .terminal import print_line, usage_errors_exit

_ADDRESS = re.compile(r"(?:(?:\[([^]]+)\]|([^:]*)):)?([0-9]{1,5})")
_LOOPBACK = "127.0.0.1"
_DUPLICATE_VERSION_WARNING = (
    "each request's full path is appended to the upstream, which already ends in /v1: "
    "leave /v1 out of --upstream or out of the client's base URL"
)


def proxy(
    context: typer.Context,
    upstream: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]URL",
            help="Where requests go, such as https://api.openai.com. "
            "Repeat it with names to serve each under /NAME.",
        ),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="TOML whose keys are these flags' names."),
    ] = None,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Port 0 picks a free one.")
    ] = f"{_LOOPBACK}:8787",
    observe: Annotated[
        bool, typer.Option(help="Validate and record each response, but block nothing.")
    ] = False,
    retries: options.Retries = 0,
    correct: options.Correct = False,
    continue_text: options.ContinueText = False,
    hold: Annotated[
        str, typer.Option(help="What is buffered until the verdict: tools, thinking too, or all.")
    ] = "tools",
    unjudged: Annotated[
        str,
        typer.Option(help="For a model call that cannot be validated: auto, warn, pass or refuse."),
    ] = "auto",
    strict: options.Strict = False,
    complete_text: options.CompleteText = False,
    marker_alone: options.MarkerAlone = False,
    no_parsed_calls: options.NoParsedCalls = False,
    ledger: options.LedgerLocation = None,
    stop_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FAILURE",
            help="A failure that stops a run, or none. Repeat it; by default, all do.",
        ),
    ] = None,
    record_rejected: Annotated[
        str | None,
        typer.Option(metavar="DIRECTORY", help="Save each rejected response there, for `replay`."),
    ] = None,
    workers: Annotated[int, typer.Option(min=1, help="The number of worker processes.")] = 1,
    max_calls: Annotated[
        int | None,
        typer.Option(min=1, help="Concurrent model calls for each worker. More get a 503."),
    ] = None,
    websocket: Annotated[
        bool | None,
        typer.Option(help="Serve Responses over WebSocket. By default, only without --retries."),
    ] = None,
    drain_seconds: Annotated[
        float, typer.Option(min=0, help="The drain timeout after SIGTERM or SIGHUP.")
    ] = 30,
    log_format: Annotated[str, typer.Option(help="text or json.")] = "text",
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Log every model call, and not only the failed ones.")
    ] = False,
) -> None:
    """Guard the model calls of any program whose base URL points here, until interrupted.

    Each option is also an environment variable: SSE_MACHINE_PROXY_MAX_CALLS sets --max-calls.
    Commas separate a list's items. A flag overrides a variable, which overrides the --config file.
    """
    # The other commands need not load these.
    from . import proxy_server as server
    from .proxy_log import configure_logging
    from .proxy_plan import ProxyOptions

    with ExitStack() as stack:
        with usage_errors_exit():
            resolved = ProxyOptions(context.params, get_given_flags(context), os.environ)
            stack.enter_context(configure_logging(resolved.log_format, resolved.verbose))
            resolved.variables.warn_of_misspellings()
            plan = resolved.build_plan(load_layers())
            with resolved.variables.name_in_errors("listen"):
                host, port = parse_address(resolved.listen)
            server.check(plan, resolved.variables)
            with resolved.variables.name_in_errors("listen"):
                listener = stack.enter_context(server.listen(host, port))
        url_host = f"[{host}]" if ":" in host else host
        print_line(f"Listening at http://{url_host}:{listener.getsockname()[1]}")
        paths = (urlsplit(each.url).path for each in plan.upstreams.values())
        if any(path.rstrip("/").endswith("/v1") for path in paths):
            logging.getLogger("sse_machine").warning(_DUPLICATE_VERSION_WARNING)
        server.serve(plan, listener)


def get_given_flags(context: typer.Context) -> dict[str, Any]:
    return {
        name: value
        for name, value in context.params.items()
        if (source := context.get_parameter_source(name)) and source.name == "COMMANDLINE"
    }


def parse_address(listen: str) -> tuple[str, int]:
    """Without a host it is loopback: other machines are served only on explicit request."""
    match = _ADDRESS.fullmatch(listen)
    if not match or int(match[3]) > 65535:
        raise ValueError("--listen must be HOST:PORT, such as 127.0.0.1:8787 or [::1]:8787")
    return match[1] or match[2] or _LOOPBACK, int(match[3])
