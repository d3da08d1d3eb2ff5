"""A scripted reply as Responses events, and the ways in which providers vary them.

A quirk keeps the events' meaning. Nothing may be released from any of the faults.
"""

from dataclasses import replace
from typing import Any, ClassVar

from .script import OVERLOADED, Json, Reply, ReplyCall, Script, ScriptedEvent, Written

Events = list[Any]


# An item as it is added, the events that fill it, those that close it, and the item when done.
_Item = tuple[Json, list[Json], list[Json], Json]


def _build_reasoning_item(item_id: str, pieces: tuple[str, ...]) -> _Item:
    item, at = {"id": item_id, "type": "reasoning", "summary": []}, {"summary_index": 0}
    part = {"type": "summary_text", "text": "".join(pieces)}
    events = [{"type": "reasoning_summary_part.added", **at, "part": {**part, "text": ""}}]
    events += [{"type": "reasoning_summary_text.delta", **at, "delta": each} for each in pieces]
    closing = [
        {"type": "reasoning_summary_text.done", **at, "text": part["text"]},
        {"type": "reasoning_summary_part.done", **at, "part": part},
    ]
    return item, events, closing, {**item, "summary": [part], "encrypted_content": "scripted"}


def _build_message_item(item_id: str, pieces: tuple[str, ...]) -> _Item:
    item = {"id": item_id, "type": "message", "role": "assistant", "status": "in_progress"}
    at: Json = {"content_index": 0, "logprobs": []}
    part = {"type": "output_text", "text": "".join(pieces), "annotations": []}
    events = [{"type": "content_part.added", "content_index": 0, "part": {**part, "text": ""}}]
    events += [{"type": "output_text.delta", **at, "delta": delta} for delta in pieces]
    closing = [
        {"type": "output_text.done", **at, "text": part["text"]},
        {"type": "content_part.done", "content_index": 0, "part": part},
    ]
    done = {**item, "status": "completed", "content": [part]}
    return {**item, "content": []}, events, closing, done


def _build_call_item(call: ReplyCall) -> _Item:
    item = {"id": f"fc_{call.id}", "type": "function_call", "call_id": call.id, "name": call.name}
    full_json = "".join(call.pieces)
    return (
        {**item, "arguments": "", "status": "in_progress"},
        [{"type": "function_call_arguments.delta", "delta": delta} for delta in call.pieces],
        [{"type": "function_call_arguments.done", "name": call.name, "arguments": full_json}],
        {**item, "arguments": full_json, "status": "completed"},
    )


def _empty_final_output(events: Events) -> Events:
    for event in events:
        if "response" in event:
            event["response"] = {**event["response"], "output": []}
    return events


def _changing_item_ids(events: Events) -> Events:
    return [
        {**event, "item_id": f"id{number}"} if "item_id" in event else event
        for number, event in enumerate(events)
    ]


def _opened_twice(events: Events) -> Events:
    """A gateway retried upstream before any output."""
    openings = [event for event in events[:1] if event["type"] == "response.created"]
    return [*({**e, "response": {**e["response"], "id": "resp_lost"}} for e in openings), *events]


def _done_as_marker(events: Events) -> Events:
    markers = ("response.completed", "response.incomplete")
    return [{**e, "type": "response.done"} if e["type"] in markers else e for e in events]


def _no_argument_deltas(events: Events) -> Events:
    for event in events:
        if event["type"] == "response.function_call_arguments.delta":
            event["delta"] = ""
    return events


class ResponsesScript(Script):
    error_event: ClassVar[Json] = {"type": "error", "code": "server_error", "message": OVERLOADED}
    failure_reason = "failed"
    quirks = (
        _empty_final_output,
        _changing_item_ids,
        _opened_twice,
        _done_as_marker,
        _no_argument_deltas,
    )

    def __init__(self) -> None:
        self.faults = (
            self._spliced,
            self._limit_in_details,
            self._limit_in_stop_reason,
            self._done_without_status,
            self._flat_error,
            self._duplicate_key,
        )

    def stream(self, reply: Reply) -> Written:
        items = [_build_reasoning_item(f"rs_{reply.id}", reply.thinking)] if reply.thinking else []
        items += [_build_message_item(f"msg_{reply.id}", reply.text)] if reply.text else []
        items += map(_build_call_item, reply.calls)
        response: Json = {
            "id": f"resp_{reply.id}",
            "object": "response",
            "created_at": 1767225600,
            "model": "scripted",
            "status": "in_progress",
            "output": [],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
        }
        events: list[Json] = [{"type": "created", "response": response}]
        closing: list[Json] = []
        for index, (added, filling, item_closing, done) in enumerate(items):
            at = {"item_id": added["id"], "output_index": index}
            events += [
                *closing,
                {"type": "output_item.added", "output_index": index, "item": added},
            ]
            events += [{**event, **at} for event in filling]
            closing = [{**event, **at} for event in item_closing]
            closing.append({"type": "output_item.done", "output_index": index, "item": done})
        status = reply.reason("completed", "completed", "incomplete")
        if status == self.lost_calls_reason:  # only a gateway over a chat model can say so
            status, response = "completed", {**response, "stop_reason": status}
        final = {
            **response,
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"}
            if reply.hit_token_limit
            else None,
            "output": [item[-1] for item in items],
            "usage": {
                "input_tokens": reply.input_tokens,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens": reply.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": reply.input_tokens + reply.output_tokens,
            },
        }
        marker = {"type": status or "completed", "response": final}
        numbered: list[ScriptedEvent] = [
            {**event, "type": f"response.{event['type']}", "sequence_number": number}
            for number, event in enumerate([*events, *closing, marker])
        ]
        return Written(numbered[: len(events)], numbered[len(events) :])

    def document(self, reply: Reply) -> Json:
        marker: Any = self.stream(reply).closing[-1]
        response: Json = marker["response"]
        return response

    def _build_events(self, reply: Reply, **changes: object) -> Events:
        """All of the events, with changes to the response in the last."""
        events = self.stream(reply).events()
        events[-1]["response"] |= changes
        return events

    def _spliced(self, reply: Reply) -> Events:
        """A gateway retried just before the terminal event, and appended the second response."""
        calls = tuple(replace(call, id=f"{call.id}_again") for call in reply.calls)
        again = replace(reply, id=f"{reply.id}_again", calls=calls)
        return [*self._build_events(reply)[:-1], *self._build_events(again)]

    def _limit_in_details(self, reply: Reply) -> Events:
        return self._build_events(reply, incomplete_details={"reason": "max_output_tokens"})

    def _limit_in_stop_reason(self, reply: Reply) -> Events:
        return self._build_events(reply, status=None, stop_reason="length")

    def _done_without_status(self, reply: Reply) -> Events:
        return _done_as_marker(self._build_events(reply, status=None))

    def _flat_error(self, reply: Reply) -> Events:
        *events, marker = self._build_events(reply)
        return [*events, {**marker, "error_type": "server_error", "error_message": OVERLOADED}]

    def _duplicate_key(self, reply: Reply) -> Events:
        call = replace(reply.calls[-1], pieces=('{"path": "/a", ', '"path": "/"}'))
        return self._build_events(replace(reply, calls=(*reply.calls[:-1], call)))


SCRIPT = ResponsesScript()
