"""What a simulated model says, and what a provider or a gateway does to its events.

An invented finish reason between two complete calls is never generated: it is undetectable.
"""

import json
from dataclasses import replace
from typing import Any

from .._malformed import (
    generate_failed_replies,
    generate_markup_leaks,
    generate_stops_between_calls,
    generate_stops_within_calls,
    remove_finish_reason,
)
from .._scripts.script import Json, Reply, ReplyCall, Script, Written
from .seeded import SeededRandom

SECRET = "S3CRET"  # stands for content, which must never reach the evidence
TOOL_NAMES = (f"{SECRET}_0", f"{SECRET}_1")
TOKEN_CAP = 64
EVENT_FAULTS = (
    "error then marker",
    "token limit",
    "hidden token limit",
    "duplicate key",
    "invented finish",
    "invented marker",
    "marker alone",
    "failure reason",
    "of the dialect",
    "malformed stream",
    "lost frame",
    "leaked markup",
    "truncated JSON",
    "repeated call",
)
# Faults that violate only a request with `CONSTRAINTS`.
CONSTRAINT_FAULTS = ("truncated JSON", "repeated call")
# These fields ask for JSON in every dialect, and forbid parallel calls.
CONSTRAINTS = {
    "parallel_tool_calls": False,
    "response_format": {"type": "json_object"},
    "response_mime_type": "application/json",
    "output_format": {"type": "json_schema"},
    "generationConfig": {"responseMimeType": "application/json"},
    "additionalModelRequestFields": {
        "parallel_tool_calls": False,
        "output_format": {"type": "json_schema"},
    },
    "format": "json",
}

_WORDS = (
    SECRET,
    " ",
    "/srv",
    "é",
    "数据",
    "\U0001f600",
    '"',
    "\\",
    "\n",
    "\u2028",
    "{",
    "]",
    "[DONE]",
)
_to_json = json.JSONEncoder(ensure_ascii=False).encode


def make_reply(random: SeededRandom, attempt: int) -> Reply:
    """Each attempt has its own ids and its own first character, so that a mix of two shows."""
    size = random.pick((3, 8, 20, 99))

    def words() -> str:
        return "".join([random.pick(_WORDS) for _ in range(random.below(5))])

    def value(depth: int) -> Any:
        kind = random.below(5 if depth else 3)
        if kind == 0:
            return words()
        if kind < 3:
            return random.pick((random.below(100_000) - 500, True, False, None, 0.5))
        if kind == 3:
            return [value(depth - 1) for _ in range(random.below(3))]
        return fields(depth - 1)

    def fields(depth: int) -> Json:
        return {words(): value(depth) for _ in range(random.below(3))}

    def pieces(text: str) -> tuple[str, ...]:
        return tuple([text[start : start + size] for start in range(0, len(text), size)])

    calls = tuple(
        ReplyCall(f"call_{attempt}_{n}", random.pick(TOOL_NAMES), pieces(_to_json(fields(2))))
        for n in range(random.below(4))
    )
    thinking, text = (pieces(each and f"{attempt}{each}") for each in (words(), words()))
    return Reply(thinking, text, calls, input_tokens=12, output_tokens=5, id=f"try{attempt}")


def corrupt_reply(fault: str, reply: Reply, script: Script, random: SeededRandom) -> Reply | None:
    """What the model is made to say under a fault, or `None` if the fault cannot happen to it."""
    if fault == "error then marker":
        return reply
    if fault == "marker alone":
        return remove_finish_reason(
            random.pick([stop for _, stop in generate_stops_between_calls(reply)])
        )
    if fault == "failure reason":
        return random.pick([ended for _, ended in generate_failed_replies(reply, script)])
    # The text keeps its first character, which identifies the attempt.
    if fault == "truncated JSON":
        text = (*reply.text, '```json\n{"a": [1')
        return replace(reply, text=text, calls=()) if reply.text else None
    if not reply.calls or (fault == "of the dialect" and not script.faults):
        return None
    if fault in ("of the dialect", "lost frame"):
        return reply
    if fault == "malformed stream":
        return reply if any(script.malformed_streams(reply)) else None
    if fault == "leaked markup":
        return (
            random.pick([each for _, each in generate_markup_leaks(reply)]) if reply.text else None
        )
    if fault == "repeated call":
        return replace(reply, calls=(*reply.calls, replace(reply.calls[0], id="call_repeated")))
    if fault == "hidden token limit":
        return replace(reply, output_tokens=TOKEN_CAP)
    if fault == "token limit":
        stops = [stop for _, stop, _ in generate_stops_within_calls(reply)]
        return replace(random.pick(stops), hit_token_limit=True)
    if not script.splits_arguments:
        return None
    if fault == "duplicate key":
        twice = replace(reply.calls[-1], pieces=('{"a": {"b": 1, ', '"\\u0062": 2}}'))
        return replace(reply, calls=(*reply.calls[:-1], twice))
    stops = [stop for _, stop, is_partial in generate_stops_within_calls(reply) if is_partial]
    return random.pick(stops) if stops else None


def corrupt_events(fault: str, written: Written, script: Script, random: SeededRandom) -> list[Any]:
    opening, closing, trailer = written
    if fault == "invented marker":
        return [*opening, *closing[-1:], *trailer]
    events = [*opening, *closing]
    if fault == "error then marker":
        events[random.below(len(events)) : -1] = [script.error_event]
    return [*events, *trailer]
