"""`sse-machine replay`: validates saved responses with the same machine as live ones."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from sse_machine import Verdict
from sse_machine._http.url import parse_url
from sse_machine._stored.capture import Capture, is_capture, read_capture
from sse_machine._stored.exchange import Exchange
from sse_machine._stored.validation import (
    CannotValidate,
    NotModelResponse,
    ReplayOptions,
    assume_contracts,
)

from .._replay.files import read_exchange, read_traffic
from .._replay.validation import SavedCall, validate_exchange, validate_traffic
from . import options
from .explain import explain, show_headline
from .terminal import print_line, show_json, usage_errors_exit

_FORMATS_HINT = (
    "replay takes a response's body, the output of `curl -i` or `curl -v`, a HAR file, a cassette "
    "of vcrpy or cassetter, mitmproxy's saved flows or raw export, or a capture from --record"
)


def replay(
    file: Annotated[str, typer.Argument(help="Saved responses or traffic; - for stdin.")],
    dialect: options.Dialect = None,
    request: options.RequestFile = None,
    base_url: options.BaseUrl = None,
    contract: Annotated[
        bool, typer.Option("--contract", help="Validate as if the route had a contract.")
    ] = False,
    whole: Annotated[
        bool | None,
        typer.Option("--whole/--streamed", help="Non-streaming or streaming; detected by default."),
    ] = None,
    strict: options.Strict = False,
    complete_text: options.CompleteText = False,
    marker_alone: options.MarkerAlone = False,
    no_parsed_calls: options.NoParsedCalls = False,
    as_json: options.AsJson = False,
) -> None:
    """Validate a saved response, or each model call in a HAR file, cassette or mitmproxy file.

    Exits with 0 if all are ok, 1 if any is not, and 2 if the file holds no response.
    """
    with usage_errors_exit():
        data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
        body = options.request_body(request) if request else None
        if base_url:
            parse_url(base_url)
        flags = options.PolicyFlags(strict, complete_text, marker_alone, no_parsed_calls)
        overrides = ReplayOptions(
            flags.apply(), contract, dialect and dialect.lower(), body, base_url, whole
        )
        if (traffic := read_traffic(data)) is not None:
            raise typer.Exit(_show_calls(_validate_traffic(traffic, overrides), as_json))
        if is_capture(data):
            capture = _read_capture(data, overrides)
            verdict = capture.replay(
                assume_contracts(capture.spec) if contract else capture.contracts,
                flags.apply(capture.policy),
            )
        else:
            verdict = _validate_response(data, overrides)
    if as_json:
        show_json(verdict.to_dict())
    else:
        explain(verdict)
    raise typer.Exit(0 if verdict.ok else 1)


def _read_capture(data: bytes, overrides: ReplayOptions) -> Capture:
    capture = read_capture(data)
    if overrides.body is not None or overrides.base_url or overrides.whole is capture.spec.streamed:
        raise ValueError(
            "a capture holds its own request; leave out --request and --base-url, "
            "--whole and --streamed"
        )
    if overrides.dialect not in (None, capture.spec.dialect):
        raise ValueError(f"this capture is in the {capture.spec.dialect} dialect")
    return capture


def _validate_response(data: bytes, overrides: ReplayOptions) -> Verdict:
    try:
        return validate_exchange(read_exchange(data), overrides)
    except NotModelResponse:
        raise ValueError(
            f"the file holds no model response in a known form; {_FORMATS_HINT}"
        ) from None
    except CannotValidate as error:
        raise ValueError(f"{error}; {_FORMATS_HINT}") from None


def _validate_traffic(traffic: Iterable[Exchange], overrides: ReplayOptions) -> list[SavedCall]:
    if overrides != ReplayOptions(overrides.policy, overrides.contract):
        raise ValueError(
            "this file holds its own requests; leave out --dialect, --request, --base-url, "
            "--whole and --streamed"
        )
    calls = list(validate_traffic(traffic, overrides))
    if not calls:
        raise ValueError(f"none of the requests in this file is a model call; {_FORMATS_HINT}")
    if not any(call.verdict for call in calls):
        first = calls[0]
        raise ValueError(
            f"no model call in this file can be validated. For {_format_call(first)}, "
            f"{first.not_judged}; {_FORMATS_HINT}"
        )
    return calls


def _show_calls(calls: list[SavedCall], as_json: bool) -> int:
    """Returns the exit status. A call that could not be validated is not ok."""
    ok_count = sum(call.verdict is not None and call.verdict.ok for call in calls)
    if as_json:
        show_json([_to_dict(call) for call in calls])
    else:
        for call in calls:
            print_line(_format_call(call))
            if call.verdict is None:
                print_line(f"NOT JUDGED: {call.not_judged}", "bold yellow")
            elif call.verdict.ok and len(calls) > 1:
                show_headline(call.verdict)
            else:
                explain(call.verdict)
            print()
        unvalidated_count = sum(call.verdict is None for call in calls)
        rejected_count = len(calls) - ok_count - unvalidated_count
        counts = f"{ok_count} ok, {rejected_count} rejected, {unvalidated_count} not judged"
        print_line(f"Model calls: {counts}.", "bold")
    return 0 if ok_count == len(calls) else 1


def _format_call(call: SavedCall) -> str:
    return f"#{call.entry} {call.method} {call.url}"


def _to_dict(call: SavedCall) -> dict[str, Any]:
    return vars(call) | {"verdict": call.verdict.to_dict() if call.verdict else None}
