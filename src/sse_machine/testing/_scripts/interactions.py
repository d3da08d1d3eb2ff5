"""A scripted reply as Interactions events, with the quirks and the faults of such streams."""

from typing import Any, ClassVar

from ..._framing.framing import NamedEvent
from .script import OVERLOADED, Json, Reply, ReplyCall, Script, ScriptedEvent, Written, dump

Events = list[Any]

_SIGNATURE = "c2NyaXB0ZWQh"


def _build_event(kind: str, index: int, **fields: object) -> Json:
    return {"event_type": f"step.{kind}", "index": index, **fields}


def _build_text(text: str) -> Json:
    return {"type": "text", "text": text}


def _build_call(call: ReplyCall, arguments: Json) -> Json:
    return {"type": "function_call", "id": call.id, "name": call.name, "arguments": arguments}


def _build_envelope(reply: Reply) -> Json:
    return {"id": f"v1_{reply.id}", "object": "interaction", "model": "scripted"}


def _build_final_fields(reply: Reply) -> Json:
    status = reply.reason("completed", "requires_action", "incomplete")
    usage = {
        "total_input_tokens": reply.input_tokens,
        "total_output_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
    }
    return {**_build_envelope(reply), "status": status, "usage": usage}


def _build_stream(reply: Reply) -> Written:
    steps: list[tuple[Json, list[Json]]] = []
    if reply.thinking:
        deltas = [
            {"type": "thought_summary", "content": _build_text(delta)} for delta in reply.thinking
        ]
        signature = {"type": "thought_signature", "signature": _SIGNATURE}
        steps.append(({"type": "thought"}, [*deltas, signature]))
    if reply.text:
        steps.append(({"type": "model_output"}, [*map(_build_text, reply.text)]))
    for call in reply.calls:
        deltas = [{"type": "arguments_delta", "arguments": delta} for delta in call.pieces]
        steps.append((_build_call(call, {}), deltas))

    opening = {**_build_envelope(reply), "status": "in_progress"}
    events: list[Json] = [{"event_type": "interaction.created", "interaction": opening}]
    closing: list[Json] = []
    for index, (step, deltas) in enumerate(steps):
        events += [*closing, _build_event("start", index, step=step)]
        events += [_build_event("delta", index, delta=delta) for delta in deltas]
        closing = [_build_event("stop", index)]
    marker = {"event_type": "interaction.completed", "interaction": _build_final_fields(reply)}
    return Written(events, [*closing, marker], ["[DONE]"])


def _has_type(event: ScriptedEvent, kind: str) -> bool:
    return isinstance(event, dict) and event["event_type"] == kind


def _status_updates(events: Events) -> Events:
    update = {"event_type": "interaction.status_update", "status": "in_progress"}
    return [each for e in events for each in ((update, e) if _has_type(e, "step.start") else (e,))]


def _event_ids(events: Events) -> Events:
    return [{**e, "event_id": str(n)} if isinstance(e, dict) else e for n, e in enumerate(events)]


def _search_first(events: Events) -> Events:
    """A tool that the provider runs streams its arguments just as a call does."""
    search = [
        _build_event("start", 99, step={"type": "google_search_call", "id": "search"}),
        _build_event(
            "delta", 99, delta={"type": "arguments_delta", "arguments": '{"queries": []}'}
        ),
        _build_event("stop", 99),
    ]
    is_applicable = _has_type(events[0], "interaction.created") and search[0]["step"] not in [
        event.get("step") for event in events if isinstance(event, dict)
    ]
    return [events[0], *search, *events[1:]] if is_applicable else events


def _start_lost(reply: Reply) -> Events:
    return _build_stream(reply).without_last("event_type", "step.start")


def _stop_lost(reply: Reply) -> Events:
    return _build_stream(reply).without_last("event_type", "step.stop")


def _done_without_terminal_event(reply: Reply) -> Events:
    return _build_stream(reply).without_last("event_type", "interaction.completed")


def _spliced(reply: Reply) -> Events:
    return [*_build_stream(reply).opening, *_build_stream(reply).events()]


def _arguments_twice(reply: Reply) -> Events:
    events = _build_stream(reply).events()
    *_, last_start = (event for event in events if _has_type(event, "step.start"))
    last_start["step"]["arguments"] = {"other": 1}
    return events


class InteractionsScript(Script):
    has_consecutive_indexes = True
    error_event: ClassVar[Json] = {
        "event_type": "error",
        "error": {"code": "service_unavailable", "message": OVERLOADED},
    }
    failure_reason = "failed"
    lost_calls_reason = "requires_action"
    quirks = (_status_updates, _event_ids, _search_first)
    faults = (_start_lost, _stop_lost, _done_without_terminal_event, _spliced, _arguments_twice)

    def stream(self, reply: Reply) -> Written:
        return _build_stream(reply)

    def document(self, reply: Reply) -> Json:
        steps: list[Json] = []
        if reply.thinking:
            summary = [_build_text("".join(reply.thinking))]
            steps.append({"type": "thought", "summary": summary, "signature": _SIGNATURE})
        if reply.text:
            steps.append({"type": "model_output", "content": [_build_text("".join(reply.text))]})
        steps += [_build_call(call, call.arguments) for call in reply.calls]
        return {**_build_final_fields(reply), "steps": steps}

    def to_frame(self, event: ScriptedEvent) -> NamedEvent:
        if isinstance(event, str):
            return b"done", event.encode()
        return event.get("event_type", "").encode(), dump(event)


SCRIPT = InteractionsScript()
