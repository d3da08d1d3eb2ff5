"""A scripted reply as Cohere's events, with the quirks and the faults of such streams."""

from typing import Any, ClassVar

from .script import OVERLOADED, Json, Reply, ReplyCall, Script, ScriptedEvent, Written

Events = list[Any]


def _build_event(kind: str, index: int, **message: object) -> Json:
    return {"type": kind, "index": index, **({"delta": {"message": message}} if message else {})}


def _build_entry(call: ReplyCall, arguments: str) -> Json:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _build_final_fields(reply: Reply) -> Json:
    tokens = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
    return {
        "finish_reason": reply.reason("COMPLETE", "TOOL_CALL", "MAX_TOKENS"),
        "usage": {"billed_units": {"input_tokens": 1, "output_tokens": 1}, "tokens": tokens},
    }


def _build_stream(reply: Reply) -> Written:
    message = {"role": "assistant", "content": [], "tool_plan": "", "tool_calls": []}
    events = [{"id": reply.id, "type": "message-start", "delta": {"message": message}}]
    closing: list[Json] = []
    blocks = [each for each in (("thinking", reply.thinking), ("text", reply.text)) if each[1]]
    for index, (kind, pieces) in enumerate(blocks):
        events += [*closing, _build_event("content-start", index, content={"type": kind, kind: ""})]
        events += [_build_event("content-delta", index, content={kind: delta}) for delta in pieces]
        closing = [_build_event("content-end", index)]
    for index, call in enumerate(reply.calls):
        events += [
            *closing,
            _build_event("tool-call-start", index, tool_calls=_build_entry(call, "")),
        ]
        functions = ({"function": {"arguments": delta}} for delta in call.pieces)
        events += [_build_event("tool-call-delta", index, tool_calls=each) for each in functions]
        closing = [_build_event("tool-call-end", index)]
    return Written(
        events, [*closing, {"type": "message-end", "delta": _build_final_fields(reply)}], ["[DONE]"]
    )


def _has_type(event: ScriptedEvent, kind: str) -> bool:
    return isinstance(event, dict) and event["type"] == kind


def _thinking_as_plan(events: Events) -> Events:
    def as_plan(event: Json) -> Json:
        plan = event["delta"]["message"]["content"].get("thinking")
        delta = {"message": {"tool_plan": plan}}
        return event if plan is None else {"type": "tool-plan-delta", "delta": delta}

    return [as_plan(event) if _has_type(event, "content-delta") else event for event in events]


def _start_repeated(events: Events) -> Events:
    return events[:1] + events if _has_type(events[0], "message-start") else events


def _first_delta_in_start(events: Events) -> Events:
    kept: Events = []
    for event in events:
        if kept and _has_type(kept[-1], "tool-call-start") and _has_type(event, "tool-call-delta"):
            start, delta = (
                e["delta"]["message"]["tool_calls"]["function"] for e in (kept[-1], event)
            )
            if kept[-1]["index"] == event["index"] and not start["arguments"]:
                start["arguments"] = delta["arguments"]
                continue
        kept.append(event)
    return kept


def _start_lost(reply: Reply) -> Events:
    return _build_stream(reply).without_last("type", "tool-call-start")


def _end_lost(reply: Reply) -> Events:
    return _build_stream(reply).without_last("type", "tool-call-end")


def _spliced(reply: Reply) -> Events:
    return [*_build_stream(reply).opening, *_build_stream(reply).events()]


def _done_without_terminal_event(reply: Reply) -> Events:
    return _build_stream(reply).without_last("type", "message-end")


class CohereScript(Script):
    has_consecutive_indexes = True
    error_event: ClassVar[Json] = {
        "type": "message-end",
        "delta": {"finish_reason": "ERROR", "error": OVERLOADED, "usage": {}},
    }
    failure_reason = "ERROR"
    lost_calls_reason = "TOOL_CALL"
    quirks = (_thinking_as_plan, _start_repeated, _first_delta_in_start)
    faults = (_start_lost, _end_lost, _spliced, _done_without_terminal_event)

    def stream(self, reply: Reply) -> Written:
        return _build_stream(reply)

    def document(self, reply: Reply) -> Json:
        texts = {"thinking": "".join(reply.thinking), "text": "".join(reply.text)}
        fields = {
            "content": [{"type": kind, kind: text} for kind, text in texts.items() if text],
            "tool_calls": [_build_entry(call, "".join(call.pieces)) for call in reply.calls],
        }
        message = {"role": "assistant", **{key: each for key, each in fields.items() if each}}
        return {"id": reply.id, "message": message, **_build_final_fields(reply)}

    def error_document(self) -> Json:
        return {"message": OVERLOADED, "error_type": "OVERLOADED"}


SCRIPT = CohereScript()
