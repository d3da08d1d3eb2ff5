"""`sse-machine probe`: one harmless request that shows whether a route needs and fits a contract.

It prints evidence only, so its output is safe to paste into a ticket.
"""

from contextlib import suppress
from typing import Annotated

import typer

from io_bindings import Client
from io_bindings._client.blocking import call_once
from io_bindings._settings import SYSTEM_FILE, load_layers
from sse_machine import RouteContract, Verdict
from sse_machine._validator.contract import run_checks

from . import options
from .advice import CHECKS
from .contract import as_table
from .explain import iter_evidence_rows
from .terminal import print_line, show_json, show_rows, usage_errors_exit

_TOOL = {
    "name": "report_colour",
    "description": "Report a colour.",
    "parameters": {
        "type": "object",
        "properties": {"colour": {"type": "string"}},
        "required": ["colour"],
    },
}
_BODY = {
    "messages": [{"role": "user", "content": "Call report_colour with blue. Say nothing else."}],
    "tools": [{"type": "function", "function": _TOOL}],
}
EXPECTED_CALL = ("report_colour", {"colour": "blue"})
_SENDS_DONE, _QUALIFIES, _DOES_NOT_QUALIFY = "sends_done", "qualifies", "does_not_qualify"


def probe(
    base_url: options.BaseUrl = None,
    model: options.Model = None,
    extra: Annotated[
        str, typer.Option(metavar="JSON", help="More fields for the request's body.")
    ] = "{}",
    api_key_env: options.KeyVariable = options.KEY_VARIABLE,
    as_json: options.AsJson = False,
) -> None:
    """Find out, with one short request, whether a chat route needs and fits a contract.

    Runs nothing and prints no content. Exits 1 if the route does not qualify.
    """
    with usage_errors_exit():
        layers, contracts = load_layers(), []
        model = options.required(model, layers, "model", "--model")
        base_url = options.required(base_url, layers, "baseUrl", "--base-url")
        body = {**_BODY, **options.json_object(extra, "--extra"), "model": model}
        with suppress(ValueError):  # a route that no contract can name fails C1
            contracts.append(RouteContract.for_route(model, base_url))
        tables = [as_table(each) for each in contracts]
        key, timeouts = options.api_key(api_key_env), layers.timeouts()
        with Client(base_url, api_key=key, contracts=contracts, timeouts=timeouts) as client:
            verdict, snapshot = call_once(client, body)

    checks = {str(check): passed for check, passed in run_checks(contracts, snapshot).items()}
    conclusion, reason = _conclude(verdict, checks)
    table = tables[0] if conclusion == _QUALIFIES else None
    if as_json:
        observation = verdict.observation.to_dict()
        findings = {"failure": verdict.failure, "checks": checks, "observation": observation}
        show_json({"answer": conclusion, "reason": reason, "table": table, **findings})
    else:
        _show(verdict, checks, reason, table)
    raise typer.Exit(1 if conclusion == _DOES_NOT_QUALIFY else 0)


def _conclude(verdict: Verdict, checks: dict[str, bool]) -> tuple[str, str]:
    observation = verdict.observation
    if verdict.stream_complete:
        caveat = (
            "" if verdict.tool_calls else " No tool call was released in this response, though."
        )
        return _SENDS_DONE, f"This route sends [DONE] and needs no contract.{caveat}"
    if verdict.completion_basis:
        return _QUALIFIES, f"This route qualifies. To enable it, add this to {SYSTEM_FILE}:"
    if observation.read_outcome != "clean_eof" or verdict.failure == "not_event_stream":
        explanation = f"{verdict.error}" + (
            f" (HTTP {observation.http_status})" if observation.http_status else ""
        )
    elif not observation.tool_call_count:
        explanation = """the model called no tool; try --extra '{"tool_choice": "required"}'"""
    else:
        failed = next(name for name, passed in checks.items() if not passed)
        explanation = f"{failed} requires that {CHECKS[failed]}"
        explanation += "; a contract names only plain https URLs" if failed == "C1" else ""
    until = " until it gives a stream" if observation.read_outcome == "not_read" else ""
    return _DOES_NOT_QUALIFY, f"This route does not qualify{until}: {explanation}."


def _show(verdict: Verdict, checks: dict[str, bool], reason: str, table: str | None) -> None:
    print_line("Evidence", "bold")
    show_rows(row for row in iter_evidence_rows(verdict.observation) if row[0] != "contract")
    if verdict.observation.read_outcome != "not_read":
        note = " (not needed, since the marker came)" if verdict.stream_complete else ""
        print_line(f"\nAs if a contract were on{note}", "bold")
        show_rows((name, "holds" if ok else "FAILS", CHECKS[name]) for name, ok in checks.items())
    print_line(f"\n{reason}", "bold")
    if table:
        print_line(f"\n{table}")
