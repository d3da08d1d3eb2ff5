"""A scripted reply as Converse events, with the quirks and the faults of such streams.

An event is written as boto3 gives it: an object whose first key is the event's name.
"""

from dataclasses import replace
from typing import Any, ClassVar

from ..._framing.framing import NamedEvent
from .script import OVERLOADED, Json, Reply, ReplyCall, Script, ScriptedEvent, Written, dump

Events = list[Any]


def _build_block_event(kind: str, index: int, **fields: object) -> Json:
    return {f"contentBlock{kind}": {"contentBlockIndex": index, **fields}}


def _write(reply: Reply) -> Written:
    blocks: list[tuple[Json | None, list[Json]]] = []  # only a tool's block has a start
    if reply.thinking:
        parts = [*({"text": delta} for delta in reply.thinking), {"signature": reply.signature}]
        blocks.append((None, [{"reasoningContent": part} for part in parts]))
    if reply.text:
        blocks.append((None, [{"text": delta} for delta in reply.text]))
    for call in reply.calls:
        deltas = [{"toolUse": {"input": delta}} for delta in call.pieces]
        blocks.append(({"toolUse": {"toolUseId": call.id, "name": call.name}}, deltas))

    events: Events = [{"messageStart": {"role": "assistant"}}]
    closing: Events = []
    for index, (start, deltas) in enumerate(blocks):
        events += closing + ([_build_block_event("Start", index, start=start)] if start else [])
        events += [_build_block_event("Delta", index, delta=delta) for delta in deltas]
        closing = [_build_block_event("Stop", index)]
    closing.append({"messageStop": {"stopReason": _get_stop_reason(reply)}})
    return Written(events, closing, [{"metadata": _build_metadata(reply)}])


def _get_stop_reason(reply: Reply) -> str | None:
    return reply.reason("end_turn", "tool_use", "max_tokens")


def _build_metadata(reply: Reply) -> Json:
    usage = {
        "inputTokens": reply.input_tokens,
        "outputTokens": reply.output_tokens,
        "totalTokens": reply.input_tokens + reply.output_tokens,
    }
    return {"usage": usage, "metrics": {"latencyMs": 1}}


# Quirks: ways in which valid streams differ.


def _padding(events: Events) -> Events:
    return [
        {**event, "p": "abcdefgh"[: event_index % 8]} for event_index, event in enumerate(events)
    ]


def _start_repeated(events: Events) -> Events:
    return events[:1] + events


def _same_index(events: Events) -> Events:
    for event in events:
        if "contentBlockIndex" in (fields := next(iter(event.values()))):
            fields["contentBlockIndex"] = 0
    return events


def _server_tool_first(events: Events) -> Events:
    tool = {"toolUseId": "server_1", "name": "nova_grounding", "type": "server_tool_use"}
    search = [
        _build_block_event("Start", 99, start={"toolUse": tool}),
        _build_block_event("Delta", 99, delta={"toolUse": {"input": '{"query": "it"}'}}),
        _build_block_event("Stop", 99),
    ]
    return events[:1] + search + events[1:]


# Faults: what a gateway corrupts in a reply with calls.


def _spliced(reply: Reply) -> Events:
    return [*_write(reply).opening, *_write(reply).events()]


def _starts_lost(reply: Reply) -> Events:
    return [event for event in _write(reply).events() if "contentBlockStart" not in event]


def _stop_lost(reply: Reply) -> Events:
    opening, closing, trailer = _write(reply)
    return [*opening, *closing[1:], *trailer]


def _terminal_event_lost(reply: Reply) -> Events:
    opening, closing, trailer = _write(reply)
    return [*opening, *closing[:-1], *trailer]


def _duplicate_key(reply: Reply) -> Events:
    call = ReplyCall("call_twice", reply.calls[0].name, ('{"a": 1, ', '"\\u0061": 2}'))
    return _write(replace(reply, calls=(*reply.calls, call))).events()


class ConverseScript(Script):
    error_event: ClassVar[Json] = {
        "error": {"type": "serviceUnavailableException", "message": OVERLOADED}
    }
    failure_reason = "malformed_model_output"
    lost_calls_reason = "tool_use"
    quirks = (_padding, _start_repeated, _same_index, _server_tool_first)
    faults = (_spliced, _starts_lost, _stop_lost, _terminal_event_lost, _duplicate_key)

    def stream(self, reply: Reply) -> Written:
        return _write(reply)

    def document(self, reply: Reply) -> Json:
        content: list[Json] = []
        if reply.thinking:
            reasoning = {"text": "".join(reply.thinking), "signature": reply.signature}
            content.append({"reasoningContent": {"reasoningText": reasoning}})
        if reply.text:
            content.append({"text": "".join(reply.text)})
        content += [
            {"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.arguments}}
            for call in reply.calls
        ]
        message = {"role": "assistant", "content": content}
        return {
            "output": {"message": message},
            "stopReason": _get_stop_reason(reply),
            **_build_metadata(reply),
        }

    def to_frame(self, event: ScriptedEvent) -> NamedEvent:
        """Any field after the first goes into the payload too."""
        if isinstance(event, str):
            return b"contentBlockDelta", event.encode()
        (name, payload), *others = event.items()
        return name.encode(), dump(event if name == "error" else {**payload, **dict(others)})


SCRIPT = ConverseScript()
