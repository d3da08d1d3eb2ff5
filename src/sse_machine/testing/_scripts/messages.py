"""A scripted reply as Messages events, with the quirks and the faults of such streams."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import wraps
from typing import Any, ClassVar

from .script import OVERLOADED, Json, Reply, Script, ScriptedEvent, Written

Events = list[Any]


def _build_event(kind: str, index: int, **fields: object) -> Json:
    return {"type": f"content_block_{kind}", "index": index, **fields}


def _build_json_delta(index: int, text: str) -> Json:
    return _build_event("delta", index, delta={"type": "input_json_delta", "partial_json": text})


def _iterate_calls(events: Events) -> Iterator[tuple[int, int, list[str]]]:
    """For each call, last first: its start event's index, its block index and its deltas."""
    for event_index in reversed(range(len(events))):
        if events[event_index].get("content_block", {}).get("type") == "tool_use":
            index = events[event_index]["index"]
            deltas = [
                each["delta"] for each in events if each.get("index") == index and "delta" in each
            ]
            yield event_index, index, [delta["partial_json"] for delta in deltas]


def _no_start(events: Events) -> Events:
    if events[0]["type"] != "message_start":
        return events
    for event in events:
        if event["type"] == "message_delta":
            event["usage"] = {**events[0]["message"]["usage"], **event["usage"]}
    return [{"type": "ping"}, *events[1:]]


def _start_repeated(events: Events) -> Events:
    return events[:1] + events


def _same_index(events: Events) -> Events:
    return [{**event, "index": 7} if "index" in event else event for event in events]


def _incomplete_block_first(events: Events) -> Events:
    """A model gave up inside a block, and the one that took over uses that block's index."""
    start = _build_event("start", 0, content_block={"type": "text", "text": ""})
    return [*events[:1], start, _build_event("stop", 0, incomplete=True), *events[1:]]


def _empty_first_delta(events: Events) -> Events:
    for event_index, index, _ in _iterate_calls(events):
        events.insert(event_index + 1, _build_json_delta(index, ""))
    return events


def _placeholder_first(events: Events) -> Events:
    for event_index, index, pieces in _iterate_calls(events):
        events[event_index + 1 : event_index + 1] = (
            [_build_json_delta(index, "{}")] if pieces else []
        )
    return events


def _restated_input(events: Events) -> Events:
    for event_index, index, pieces in _iterate_calls(events):
        events.insert(event_index + 1 + len(pieces), _build_json_delta(index, "".join(pieces)))
    return events


def _input_at_start(events: Events) -> Events:
    for event_index, _, pieces in _iterate_calls(events):
        try:
            full_json = json.loads("".join(pieces))
        except ValueError:
            continue
        if json.dumps(full_json, ensure_ascii=False) == "".join(
            pieces
        ):  # or it would correct a fault
            events[event_index]["content_block"]["input"] = full_json
            del events[event_index + 1 : event_index + 1 + len(pieces)]
    return events


def _split_surrogates(events: Events) -> Events:
    """An emoji's first half ends one delta, and its second begins the next."""
    for event_index, index, pieces in _iterate_calls(events):
        halves = [
            half
            for fragment in pieces
            for half in fragment.replace("\U0001f600", "\ud83d\0\ude00").split("\0")
        ]
        events[event_index + 1 : event_index + 1 + len(pieces)] = [
            _build_json_delta(index, half) for half in halves
        ]
    return events


QUIRKS = (
    _no_start,
    _start_repeated,
    _same_index,
    _incomplete_block_first,
    _empty_first_delta,
    _placeholder_first,
    _restated_input,
    _input_at_start,
    _split_surrogates,
)

# A fault edits the events. It is told where the last call starts and stops, and its index.


def _spliced(events: Events, start: int, stop: int, index: int) -> Events:
    return events[: start + 1] + events


def _start_lost(events: Events, start: int, stop: int, index: int) -> Events:
    return events[:start] + events[start + 1 :]


def _stop_lost(events: Events, start: int, stop: int, index: int) -> Events:
    return events[:stop] + events[stop + 1 :]


def _stop_incomplete(events: Events, start: int, stop: int, index: int) -> Events:
    return [*events[:stop], _build_event("stop", index, incomplete=True), *events[stop + 1 :]]


def _fallback_after_call(events: Events, start: int, stop: int, index: int) -> Events:
    fallback = _build_event("start", index + 1, content_block={"type": "fallback"})
    return [*events[: stop + 1], fallback, _build_event("stop", index + 1), *events[stop + 1 :]]


def _duplicate_key(events: Events, start: int, stop: int, index: int) -> Events:
    return [
        *events[: start + 1],
        _build_json_delta(index, '{"a": 1, "\\u0061": 2}'),
        *events[stop:],
    ]


def _build_faults(script: Script) -> list[Callable[[Reply], list[ScriptedEvent]]]:
    def from_reply(edit: Callable[..., Events]) -> Callable[[Reply], list[ScriptedEvent]]:
        @wraps(edit)
        def fault(reply: Reply) -> list[ScriptedEvent]:
            events = script.stream(reply).events()
            start, index, pieces = next(_iterate_calls(events))
            return edit(events, start, start + len(pieces) + 1, index)

        return fault

    edits = (
        _spliced,
        _start_lost,
        _stop_lost,
        _stop_incomplete,
        _fallback_after_call,
        _duplicate_key,
    )
    return [from_reply(edit) for edit in edits]


class MessagesScript(Script):
    has_consecutive_indexes = True
    error_event: ClassVar[Json] = {
        "type": "error",
        "error": {"type": "overloaded_error", "message": OVERLOADED},
    }
    lost_calls_reason = "tool_use"
    quirks = QUIRKS

    def __init__(self) -> None:
        self.faults = _build_faults(self)

    def stream(self, reply: Reply) -> Written:
        blocks: list[tuple[Json, list[Json]]] = []
        if reply.thinking:
            deltas = [
                {"type": "thinking_delta", "thinking": fragment} for fragment in reply.thinking
            ]
            signature = {"type": "signature_delta", "signature": reply.signature}
            blocks.append(
                ({"type": "thinking", "thinking": "", "signature": ""}, [*deltas, signature])
            )
        if reply.text:
            deltas = [{"type": "text_delta", "text": fragment} for fragment in reply.text]
            blocks.append(({"type": "text", "text": ""}, deltas))
        for call in reply.calls:
            deltas = [
                {"type": "input_json_delta", "partial_json": fragment} for fragment in call.pieces
            ]
            blocks.append(
                ({"type": "tool_use", "id": call.id, "name": call.name, "input": {}}, deltas)
            )

        events: list[ScriptedEvent] = [{"type": "message_start", "message": _build_envelope(reply)}]
        closing: list[ScriptedEvent] = []
        for index, (block, deltas) in enumerate(blocks):
            events += [
                *closing,
                {"type": "content_block_start", "index": index, "content_block": block},
            ]
            events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
            closing = [{"type": "content_block_stop", "index": index}]
        ending = {
            "type": "message_delta",
            "delta": {"stop_reason": _get_stop_reason(reply), "stop_sequence": None},
            "usage": {"output_tokens": reply.output_tokens},
        }
        return Written(events, [*closing, ending, {"type": "message_stop"}])

    def malformed_streams(self, reply: Reply) -> Iterator[tuple[str, list[ScriptedEvent]]]:
        yield from super().malformed_streams(reply)
        closed = replace(reply, calls=reply.calls[:1], output_tokens=0, finish_reason="end_turn")
        yield "error after the marker", [*self.stream(closed).events(), self.error_event]

    def document(self, reply: Reply) -> Json:
        content: list[Json] = []
        if reply.thinking:
            thinking = "".join(reply.thinking)
            content.append({"type": "thinking", "thinking": thinking, "signature": reply.signature})
        if reply.text:
            content.append({"type": "text", "text": "".join(reply.text)})
        content += [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
            for call in reply.calls
        ]
        usage = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
        return {
            **_build_envelope(reply),
            "content": content,
            "stop_reason": _get_stop_reason(reply),
            "usage": usage,
        }


def _get_stop_reason(reply: Reply) -> str | None:
    return reply.reason("end_turn", "tool_use", "max_tokens")


def _build_envelope(reply: Reply) -> Json:
    return {
        "id": f"msg_{reply.id}",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {"input_tokens": reply.input_tokens, "output_tokens": 1},
    }


SCRIPT = MessagesScript()
