"""`sse-machine call`: one live call, shown as it arrives. It never runs a tool."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, cast

import typer

from io_bindings import Client, Ledger, Stream
from io_bindings._settings import load_layers
from sse_machine import Restarted, TextDelta, ThinkingDelta, Verdict
from sse_machine._dialects import DEFAULT, find_dialect

from . import options
from .explain import explain
from .terminal import console, escape_control_characters, print_line, show_json, usage_errors_exit


def call(
    prompt: Annotated[str | None, typer.Argument(help="What to ask, unless --request.")] = None,
    base_url: options.BaseUrl = None,
    model: options.Model = None,
    request: options.RequestFile = None,
    dialect: options.Dialect = None,
    platform: Annotated[
        str | None, typer.Option(help="bedrock or vertex, if a cloud serves the dialect.")
    ] = None,
    whole: Annotated[bool, typer.Option("--whole", help="Ask for one JSON document.")] = False,
    retries: options.Retries = 0,
    correct: options.Correct = False,
    continue_text: options.ContinueText = False,
    api_key_env: options.KeyVariable = options.KEY_VARIABLE,
    record: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save a capture for `replay`.")
    ] = None,
    ledger: options.LedgerLocation = None,
    run_id: Annotated[str | None, typer.Option(help="The run, in the ledger.")] = None,
    strict: options.Strict = False,
    complete_text: options.CompleteText = False,
    marker_alone: options.MarkerAlone = False,
    no_parsed_calls: options.NoParsedCalls = False,
    as_json: options.AsJson = False,
) -> None:
    """Stream a live response, and then its verdict. Runs no tool. Exits like `replay`."""
    layers, dialect = load_layers(), (dialect or DEFAULT).lower()
    with usage_errors_exit(), ExitStack() as stack:
        if (prompt is None) == (request is None):
            raise ValueError("give either a prompt or --request")
        requests = find_dialect(dialect).requests
        body = options.request_body(request) if request else requests.prompt(prompt or "")
        body["model"] = options.required(model or body.get("model"), layers, "model", "--model")
        location = ledger or layers.get("ledger")
        if run_id and not location:
            raise ValueError("--run-id needs a ledger: give --ledger")
        inputs = [Path(each).resolve() for each in (location, request) if each]
        if record and record.resolve() in inputs:
            raise ValueError("--record would overwrite the ledger or the request")
        client = Client(
            options.required(base_url, layers, "baseUrl", "--base-url"),
            api_key=options.api_key(api_key_env),
            dialect=dialect,
            contracts=layers.settings.contracts,
            policy=options.PolicyFlags(
                strict, complete_text, marker_alone, no_parsed_calls
            ).apply(),
            retries=retries,
            correct=correct,
            continue_text=continue_text,
            platform=platform and platform.lower(),
            timeouts=layers.timeouts(),
            ledger=stack.enter_context(Ledger(location)) if location else None,
        )
        stream = stack.enter_context(client).stream(
            body, run_id=run_id, record=record, streamed=not whole
        )
        with suppress(KeyboardInterrupt), stream:
            _print_stream(stream, is_quiet=as_json)
    verdict = cast(Verdict, stream.verdict)
    if as_json:
        show_json(verdict.to_dict())
    else:
        print("\n\n" if verdict.text or verdict.thinking else "", end="")
        explain(verdict, with_text=False)
    raise typer.Exit(0 if verdict.ok else 1)


def _print_stream(stream: Stream, is_quiet: bool) -> None:
    output, last_kind = console(), None
    for event in stream:
        if isinstance(event, TextDelta | ThinkingDelta) and not is_quiet:
            gap = "" if last_kind in (None, type(event)) else "\n\n"
            style = "dim" if isinstance(event, ThinkingDelta) else None
            output.print(
                gap + escape_control_characters(event.text), style=style, end="", soft_wrap=True
            )
            last_kind = type(event)
        elif isinstance(event, Restarted) and not is_quiet:
            gap, last_kind = "\n\n" if last_kind else "", None
            print_line(f"{gap}That attempt failed ({event.verdict.failure}). Retrying.\n", "yellow")
