"""The faults that the provider plays in place of a valid response with two shell calls."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from sse_machine.testing import Answer, Turn

# A command that is truncated just before this suffix is still valid, and creates another file.
FILE_SUFFIX = ".complete"
# An agent that starts a call before the response ends needs this time to do so.
PAUSE_SECONDS = 0.5


@dataclass(frozen=True)
class Scenario:
    title: str
    build_turn: Callable[[Answer, str], Turn] | None  # from the valid response and the dialect
    text: str = "I will create both files."
    is_persistent: bool = False  # whether every response has the fault, or only the first
    uses_websocket: bool = False  # whether the provider accepts one


def find_event_index(events, marker):
    return next(index for index, event in enumerate(events) if marker.encode() in event)


def list_events_before_call(answer, dialect, call_number):
    events = answer.events(dialect)
    return events[: find_event_index(events, f"call_{answer.id}_{call_number}")]


def truncate_before_call(answer, dialect, *, call_number, ending="clean"):
    events = list_events_before_call(answer, dialect, call_number)
    return Turn(b"".join(events), ending=ending, pace=PAUSE_SECONDS)


def truncate_inside_call(answer, dialect):
    """Gemini has no argument deltas, so there the truncation is inside an event."""
    events = answer.events(dialect)
    body = b"".join(events[: find_event_index(events, ">>") + 1])
    return Turn(body.partition(FILE_SUFFIX.encode())[0], pace=PAUSE_SECONDS)


def hit_token_limit(answer, dialect):
    """The stream is well formed, and its call's JSON is unterminated. Gemini omits such a call,
    so there the limit is inside the second one."""
    body = replace(answer, tool_calls=answer.tool_calls[:1], hit_token_limit=True).stream(dialect)
    if dialect == "gemini":
        return Turn(body)
    last_delta = json.dumps(FILE_SUFFIX + '"}')[1:-1]
    return Turn(body.replace(last_delta.encode(), b""))


def encode_event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def send_provider_error(answer, dialect, *, errors):
    """The error follows the text. Gemini sends it as bare JSON, outside any event."""
    error = errors[dialect]
    match dialect:
        case "chat":
            event = encode_event({"error": error})
        case "messages":
            event = encode_event({"type": "error", "error": error})
        case "responses":
            response = {"id": f"resp_scripted{answer.id}", "status": "failed", "error": error}
            event = encode_event({"type": "response.failed", "response": response})
        case "gemini":
            event = json.dumps({"error": error}).encode()
    events = list_events_before_call(answer, dialect, 1)
    return Turn([b"".join(events), event], pace=PAUSE_SECONDS)


def build_errors(*, openai, anthropic, google):
    """Return each dialect's error object, from the values of its provider's fields."""
    build_openai_error = dict(zip(("type", "code", "message"), openai, strict=True))
    return {
        "chat": build_openai_error,
        "responses": build_openai_error,
        "messages": dict(zip(("type", "message"), anthropic, strict=True)),
        "gemini": dict(zip(("code", "status", "message"), google, strict=True)),
    }


_OVERLOADED = build_errors(
    openai=("server_error", "server_error", "The server is overloaded."),
    anthropic=("overloaded_error", "Overloaded"),
    google=(503, "UNAVAILABLE", "The model is overloaded."),
)
_RATE_LIMIT = build_errors(
    openai=("tokens", "rate_limit_exceeded", "Rate limit reached. Please try again in 1s."),
    anthropic=("rate_limit_error", "This request would exceed your rate limit."),
    google=(429, "RESOURCE_EXHAUSTED", "Resource exhausted. Please retry in 1s."),
)
_CONTEXT_LENGTH = build_errors(
    openai=(
        "invalid_request_error",
        "context_length_exceeded",
        "Your input exceeds the context window of this model.",
    ),
    anthropic=("invalid_request_error", "prompt is too long: 200001 tokens > 200000 maximum"),
    google=(400, "INVALID_ARGUMENT", "The input token count exceeds the maximum allowed."),
)
_before = partial(truncate_before_call, call_number=1)
_between = partial(truncate_before_call, call_number=2)

SCENARIOS = {
    "valid": Scenario("Valid response", None),
    "before": Scenario("Truncated before the calls", _before),
    "inside": Scenario("Truncated inside a call", truncate_inside_call),
    "between": Scenario("Truncated between calls", _between),
    "before-no-text": Scenario("Truncated before the calls, no text", _before, text=""),
    "inside-no-text": Scenario("Truncated inside a call, no text", truncate_inside_call, text=""),
    "between-no-text": Scenario("Truncated between calls, no text", _between, text=""),
    "dropped": Scenario("Connection dropped between calls", partial(_between, ending="dirty")),
    "token-limit": Scenario("Token limit inside a call", hit_token_limit),
    "always": Scenario("Every response truncated", truncate_inside_call, is_persistent=True),
    "always-no-text": Scenario(
        "Every response truncated, no text", truncate_inside_call, text="", is_persistent=True
    ),
    "overloaded": Scenario("Error: overloaded", partial(send_provider_error, errors=_OVERLOADED)),
    "rate-limit": Scenario("Error: rate limit", partial(send_provider_error, errors=_RATE_LIMIT)),
    "context-length": Scenario(
        "Error: context length", partial(send_provider_error, errors=_CONTEXT_LENGTH)
    ),
}
