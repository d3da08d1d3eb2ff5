"""`sse-machine serve`: plays a scripted provider on loopback, for trying any program by hand.

It reports each request's path, and never its content or keys.
"""

import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, cast, get_args

import typer

from io_bindings.testing import Provider, ReceivedRequest
from sse_machine.testing import Answer, Turn
from sse_machine.testing._request import find_results
from sse_machine.testing._turn import Ending

from .options import json_object
from .probe import EXPECTED_CALL
from .terminal import print_line, usage_errors_exit

_DEFAULT_TOOL = 'delete_files={"path": "/srv/tmp/cache"}'


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8089,
    text: Annotated[str | None, typer.Option(help="Text for the model to say.")] = None,
    tool: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=JSON", help="A call for the model to make. May be repeated."),
    ] = None,
    cut_at_event: Annotated[int | None, typer.Option(help="Send only this many events.")] = None,
    cut_at_byte: Annotated[int | None, typer.Option(help="Send only this many bytes.")] = None,
    no_marker: Annotated[
        bool, typer.Option("--no-marker", help="Omit the terminal event.")
    ] = False,
    ending: Annotated[str, typer.Option(help=", ".join(get_args(Ending)) + ".")] = "clean",
    status: Annotated[int, typer.Option(min=200, max=599, help="The HTTP status.")] = 200,
    pace: Annotated[float, typer.Option(min=0, help="Seconds between events.")] = 0.0,
    tls: Annotated[
        Path | None,
        typer.Option(metavar="CA_FILE", help="Serve https, and write the CA to trust here."),
    ] = None,
) -> None:
    """Play a scripted provider on loopback, in every dialect, until interrupted.

    A request that holds a tool's result is reported, and gets a plain final response. With no
    --tool or --text, `probe` gets the call that it asks for.
    """

    def script(request: ReceivedRequest) -> Turn:
        has_result = bool(find_results(request))
        note = ": it holds a tool's result, so the agent ran a tool" if has_result else ""
        print_line(f"request {len(provider.requests)} to {request.target.partition('?')[0]}{note}")
        if EXPECTED_CALL[0].encode() in request.content and not tool and text is None:
            return replace(turn, body=turn.body and Answer(tool_calls=[EXPECTED_CALL]))
        return Turn(Answer("Done.")) if has_result else turn

    with usage_errors_exit():
        calls = [
            parse_tool_option(each) for each in tool or ([_DEFAULT_TOOL] if text is None else [])
        ]
        turn = Turn(
            Answer(text or "", tool_calls=calls) if status < 300 else b"",
            cut_at_event=cut_at_event,
            cut_at_byte=cut_at_byte,
            marker=not no_marker,
            ending=cast(Ending, ending.lower()),
            status=status,
            pace=pace,
        )
        with Provider(script, tls=tls is not None, port=port) as provider:
            if tls:
                tls.write_bytes(provider.ca_pem)
            with suppress(KeyboardInterrupt):
                print_line(f"Serving at {provider.base_url}")
                threading.Event().wait()


def parse_tool_option(option: str) -> tuple[str, dict[str, Any]]:
    """The call that a `--tool NAME=JSON` option describes."""
    name, _, arguments = option.partition("=")
    if not name:
        raise ValueError("--tool needs a tool's name before `=`")
    return name, json_object(arguments or "{}", "what follows `=` in --tool")
