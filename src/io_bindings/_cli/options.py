"""The options that several commands take, and reading what they name."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from io_bindings._settings import Layers
from sse_machine import Policy
from sse_machine._dialects import DEFAULT, NAMES
from sse_machine._json import exceeds_depth
from sse_machine._types.limits import DEFAULT_LIMITS, DEFAULT_POLICY

KEY_VARIABLE = "SSE_MACHINE_API_KEY"

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
BaseUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="Such as https://api.openai.com/v1.")
]
Dialect = Annotated[
    str | None, typer.Option(help=f"One of {', '.join(NAMES)}; by default {DEFAULT}.")
]
KeyVariable = Annotated[
    str, typer.Option(metavar="NAME", help="The environment variable that holds the API key.")
]
LedgerLocation = Annotated[
    str | None, typer.Option("--ledger", metavar="PATH_OR_URL", help="An SQLite file or a URL.")
]
Model = Annotated[str | None, typer.Option(help="The model's name.")]
RequestFile = Annotated[
    Path | None, typer.Option("--request", metavar="FILE", help="The request's JSON body.")
]
Strict = Annotated[
    bool,
    typer.Option(
        "--strict",
        help="Require a finish reason, the end marker, valid arguments and complete text.",
    ),
]
MarkerAlone = Annotated[
    bool,
    typer.Option(
        "--marker-alone", help="For a route that sends neither a finish reason nor usage."
    ),
]
NoParsedCalls = Annotated[
    bool,
    typer.Option(
        "--no-parsed-calls", help="Accept call markup in the text, for a client that parses it."
    ),
]
CompleteText = Annotated[
    bool,
    typer.Option(
        "--complete-text", help="Reject text that a token limit, a filter or truncation ended."
    ),
]
Retries = Annotated[int, typer.Option(min=0, help="How often to retry after a retryable failure.")]
Correct = Annotated[
    bool,
    typer.Option("--correct", help="With --retries, tell the model about its own error."),
]
ContinueText = Annotated[
    bool,
    typer.Option("--continue-text", help="With --retries, continue text that was truncated."),
]


@dataclass(frozen=True)
class PolicyFlags:
    strict: bool
    complete_text: bool
    marker_alone: bool
    no_parsed_calls: bool

    def apply(self, base: Policy = DEFAULT_POLICY) -> Policy:
        """Return `base` with the flags that are set. The last two also loosen `--strict`."""
        if self.strict:
            kept = {
                name: getattr(base, name) for name in ("require_answer", "require_parsed_calls")
            }
            base = replace(Policy.strict(), **kept)
        if self.complete_text:
            base = replace(base, require_complete_text=True)
        if self.marker_alone:
            base = replace(base, require_finish_reason=False)
        return replace(base, require_parsed_calls=False) if self.no_parsed_calls else base


def json_object(document: str | bytes, what: str) -> dict[str, Any]:
    if exceeds_depth(os.fsencode(document), DEFAULT_LIMITS.depth):
        raise ValueError(f"{what} is nested too deeply")
    try:
        value = json.loads(document)
    except ValueError as error:
        raise ValueError(f"{what} is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be a JSON object")
    return value


def request_body(path: Path) -> dict[str, Any]:
    return json_object(path.read_bytes(), "the --request file")


def required(given: str | None, layers: Layers, key: str, flag: str) -> str:
    value: str | None = given or layers.get(key)
    if not value:
        raise ValueError(f"give {flag}, or set {key} in a settings file")
    return value


def api_key(variable: str) -> str | None:
    key = os.environ.get(variable, "").strip()
    if not key and variable != KEY_VARIABLE:
        # Not quoted, in case the key itself was given here by mistake.
        raise ValueError("the environment variable that --api-key-env names is not set")
    return key or None
