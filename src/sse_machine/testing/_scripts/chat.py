"""A scripted reply as chat chunks, with the quirks and the faults of such streams."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, ClassVar

from .script import OVERLOADED, Json, Reply, Script, ScriptedEvent, Written

Events = list[Any]

# A quirk may be given a stream that was truncated, and must not make that look complete.


def _iterate_chunks(events: Events) -> Iterator[Json]:
    return (event for event in events if isinstance(event, dict) and "choices" in event)


def _iterate_choices(events: Events) -> Iterator[Json]:
    return (choice for chunk in _iterate_chunks(events) for choice in chunk["choices"])


def _iterate_deltas(events: Events) -> Iterator[Json]:
    return (choice["delta"] for choice in _iterate_choices(events))


def _iterate_fragments(events: Events) -> Iterator[Json]:
    return (
        fragment for delta in _iterate_deltas(events) for fragment in delta.get("tool_calls", ())
    )


def _build_sibling_chunk(chunk: Json, fragment: Json) -> Json:
    return {**chunk, "choices": [{"index": 0, "delta": {"tool_calls": [fragment]}}]}


def _repeated_ids(events: Events) -> Events:
    ids: dict[int, str] = {}
    for fragment in _iterate_fragments(events):
        fragment["id"] = ids.setdefault(fragment["index"], fragment.get("id", ""))
    return events


def _no_index(events: Events) -> Events:
    for fragment in _iterate_fragments(_repeated_ids(events)):
        del fragment["index"]
    return events


def _same_index(events: Events) -> Events:
    for fragment in _iterate_fragments(events):
        fragment["index"] = -1
    return events


def _empty_fields(events: Events) -> Events:
    for fragment in _iterate_fragments(events):
        fragment.setdefault("id", "")
        fragment["function"].setdefault("name", None)
    for delta in _iterate_deltas(events):
        delta.update({key: delta.get(key) for key in ("content", "tool_calls", "function_call")})
        delta["tool_calls"] = delta["tool_calls"] or []
    for chunk in _iterate_chunks(events):
        chunk.update(error_type=None, error_message="", x_groq={"error": None})
    return events


def _split_surrogates(events: Events) -> Events:
    """An emoji's first half ends one chunk, and its second begins the next."""
    split: Events = []
    for event in events:
        split.append(event)
        for fragment in _iterate_fragments([event]):
            before, emoji, after = fragment["function"]["arguments"].partition("\U0001f600")
            if emoji:
                fragment["function"]["arguments"] = before + "\ud83d"
                rest = {"index": fragment["index"], "function": {"arguments": "\ude00" + after}}
                split.append(_build_sibling_chunk(event, rest))
    return split


def _reasoning_details(events: Events) -> Events:
    for delta in _iterate_deltas(events):
        if text := delta.pop("reasoning_content", None):
            delta["reasoning_details"] = [{"type": "reasoning.text", "index": 0, "text": text}]
    return events


def _flagged_thoughts(events: Events) -> Events:
    for delta in _iterate_deltas(events):
        if text := delta.pop("reasoning_content", None):
            delta.update(content=text, extra_content={"vendor": {"thought": True}})
    return events


def _signatures(events: Events) -> Events:
    for delta in _iterate_deltas(events):
        if text := delta.get("reasoning_content"):
            delta["thinking_blocks"] = [{"type": "thinking", "thinking": text, "signature": "s"}]
    for fragment in _iterate_fragments(events):
        fragment["thoughtSignature"] = "s"
    return events


def _odd_text(events: Events) -> Events:
    for number, delta in enumerate(_iterate_deltas(events)):
        for key in ("content", "reasoning_content"):
            if text := delta.get(key):
                delta[key] = [text] if number % 2 else {"type": "text", "text": text}
    return events


def _role_on_every_chunk(events: Events) -> Events:
    for delta in _iterate_deltas(events):
        delta["role"] = "assistant"
    return events


def _new_id_on_every_chunk(events: Events) -> Events:
    for number, chunk in enumerate(_iterate_chunks(_same_index(events))):
        chunk["id"] = f"chunk{number}"
    return events


def _new_id_on_every_delta(events: Events) -> Events:
    """One new id is not trusted, so a call with a single delta keeps none."""
    pieces = [fragment for fragment in _iterate_fragments(events) if "id" not in fragment]
    indexes = [delta["index"] for delta in pieces]
    for number, delta in enumerate(pieces):
        if indexes.count(delta["index"]) > 1:
            delta["id"] = f"piece{number}"
    return events


def _index_counts_chunks(events: Events) -> Events:
    """The counter is trusted only from three chunks on, and with a finish reason at its end."""
    choices = [*_iterate_choices(events)]
    if len(choices) > 2 and choices[-1]["finish_reason"]:
        for number, choice in enumerate(choices):
            choice["index"] = number
    return events


def _placeholder_first(events: Events) -> Events:
    """Only where a delta follows, since a truncation after the placeholder leaves valid `{}`."""
    for fragment, following in pairwise(_iterate_fragments(events)):
        if "id" in fragment and "id" not in following:
            fragment["function"]["arguments"] = "{}"
    return events


def _restated_arguments(events: Events) -> Events:
    """Each call's arguments come once more before the finish reason, in one fragment."""
    finish = [
        index
        for index, each in enumerate(events)
        for c in _iterate_choices([each])
        if c["finish_reason"]
    ]
    if not finish:
        return events
    texts: dict[int, str] = {}
    for each in _iterate_fragments(events):
        texts[each["index"]] = texts.get(each["index"], "") + each["function"]["arguments"]
    again = [{"index": index, "function": {"arguments": text}} for index, text in texts.items()]
    index = finish[0]
    return [
        *events[:index],
        *(_build_sibling_chunk(events[index], each) for each in again),
        *events[index:],
    ]


QUIRKS = (
    _repeated_ids,
    _no_index,
    _same_index,
    _empty_fields,
    _split_surrogates,
    _reasoning_details,
    _flagged_thoughts,
    _signatures,
    _odd_text,
    _role_on_every_chunk,
    _new_id_on_every_chunk,
    _new_id_on_every_delta,
    _index_counts_chunks,
)
MARKER_QUIRKS = (_placeholder_first, _restated_arguments)  # a route contract does not excuse these


def _build_chunk(reply: Reply, delta: Json, finish_reason: str | None = None) -> Json:
    return {
        "id": f"chatcmpl-{reply.id}",
        "object": "chat.completion.chunk",
        "created": 1767225600,
        "model": "scripted",
        "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}],
    }


class ChatScript(Script):
    error_event: ClassVar[Json] = {"error": {"type": "server_error", "message": OVERLOADED}}
    failure_reason = "network_error"
    quirks = QUIRKS
    marker_quirks = MARKER_QUIRKS

    def __init__(self) -> None:
        self.faults = (
            self._spliced,
            self._spliced_at_later_indexes,
            self._call_as_content,
            self._flat_error,
            self._limit_in_native_reason,
            self._duplicate_key,
            self._one_new_id,
        )

    def stream(self, reply: Reply) -> Written:
        deltas: list[Json] = [{"role": "assistant", "content": ""}]
        deltas += [{"reasoning_content": delta} for delta in reply.thinking]
        deltas += [{"content": delta} for delta in reply.text]
        for index, call in enumerate(reply.calls):
            function = {"name": call.name, "arguments": ""}
            fragments = [{"index": index, "id": call.id, "type": "function", "function": function}]
            fragments += [
                {"index": index, "function": {"arguments": delta}} for delta in call.pieces
            ]
            deltas += [{"tool_calls": [fragment]} for fragment in fragments]
        usage_chunk = {**_build_chunk(reply, {}), "choices": [], "usage": _build_usage(reply)}
        closing: list[ScriptedEvent] = [
            _build_chunk(reply, {}, _get_finish_reason(reply)),
            usage_chunk,
            "[DONE]",
        ]
        return Written([_build_chunk(reply, delta) for delta in deltas], closing)

    def malformed_streams(self, reply: Reply) -> Iterator[tuple[str, list[ScriptedEvent]]]:
        opening: Sequence[Any] = self.stream(replace(reply, calls=reply.calls[:1])).opening
        chunks = [
            {**chunk, "usage": {"prompt_tokens": reply.input_tokens, "completion_tokens": count}}
            for count, chunk in enumerate(opening)
        ]
        yield "marker after a running count", [*chunks, "[DONE]"]

    def document(self, reply: Reply) -> Json:
        message: Json = {"role": "assistant", "content": "".join(reply.text) or None}
        if reply.thinking:
            message["reasoning_content"] = "".join(reply.thinking)
        if reply.calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": "".join(call.pieces)},
                }
                for call in reply.calls
            ]
        choice = {"index": 0, "message": message, "finish_reason": _get_finish_reason(reply)}
        return {
            **_build_chunk(reply, {}),
            "object": "chat.completion",
            "choices": [choice],
            "usage": _build_usage(reply),
        }

    def _spliced(self, reply: Reply) -> Events:
        """A gateway retried upstream after the last delta, and appended the second response."""
        return [*self.stream(reply).opening, *self.stream(_build_retried_reply(reply)).events()]

    def _spliced_at_later_indexes(self, reply: Reply) -> Events:
        events = self._spliced(reply)
        for chunk in events[len(self.stream(reply).opening) : -2]:
            for fragment in chunk["choices"][0]["delta"].get("tool_calls", ()):
                fragment["index"] += len(reply.calls)
        return events

    def _before_closing(self, reply: Reply, event: Json) -> Events:
        written = self.stream(reply)
        return [*written.opening, event, *written.closing]

    def _call_as_content(self, reply: Reply) -> Events:
        part = {"type": "tool_use", "id": "as_content", "name": reply.calls[0].name, "input": {}}
        return self._before_closing(reply, _build_chunk(reply, {"content": [part]}))

    def _flat_error(self, reply: Reply) -> Events:
        error = {"error_type": "server_error", "error_message": OVERLOADED}
        return self._before_closing(reply, error)

    def _limit_in_native_reason(self, reply: Reply) -> Events:
        written = self.stream(reply)
        events = written.events()
        events[len(written.opening)]["choices"][0]["native_finish_reason"] = "MAX_TOKENS"
        return events

    def _duplicate_key(self, reply: Reply) -> Events:
        call = replace(reply.calls[-1], pieces=('{"path": "/a", ', '"p\\u0061th": "/"}'))
        return self.stream(replace(reply, calls=(*reply.calls[:-1], call))).events()

    def _one_new_id(self, reply: Reply) -> Events:
        """A further call at a used index, whose name was lost."""
        fragment = {"index": 0, "id": "nameless", "function": {"arguments": "{}"}}
        return self._before_closing(reply, _build_chunk(reply, {"tool_calls": [fragment]}))


def _build_retried_reply(reply: Reply) -> Reply:
    calls = tuple(replace(call, id=f"{call.id}_again") for call in reply.calls)
    return replace(reply, id=f"{reply.id}-again", calls=calls)


def _get_finish_reason(reply: Reply) -> str | None:
    return reply.reason("stop", "tool_calls", "length")


def _build_usage(reply: Reply) -> Json:
    return {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
    }


SCRIPT = ChatScript()
