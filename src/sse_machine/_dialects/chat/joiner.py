"""Joins the attempts of a chat stream: one role, one id, and thinking from one attempt."""

from typing import override

from ..._json import Json, get_field
from ..bound_thinking import is_bound_thinking, remove_bound_thinking
from ..joiner import Joiner, JsonEvent
from .content import get_parts, is_thought
from .reasoning import REASONING_FIELDS

# Gateways stream signed thinking in these, beside the same words in a plain field.
_BLOCKS, _DETAILS = "thinking_blocks", "reasoning_details"
_THINKING_FIELDS = (*REASONING_FIELDS, _BLOCKS, _DETAILS)
_AFTER_THINKING = ("content", "tool_calls", "function_call", "refusal")


class ChatJoiner(Joiner):
    _response_id: object = None

    @override
    def begin_attempt(self, is_request_changed: bool) -> None:
        super().begin_attempt(is_request_changed)
        self._pending: list[Json] = []  # deltas of signed thinking that is not complete yet

    @override
    def _join(self, name: bytes, event: Json) -> list[JsonEvent]:
        if self._is_later_attempt and self._response_id:
            event = event | {"id": self._response_id}
        self._response_id = self._response_id or event.get("id")
        choices = event.get("choices")
        if not choices:
            return [(name, event)]
        choice = choices[0]
        delta = self._join_delta(dict(choice.get("delta") or {}))
        deltas = []
        if choice.get("finish_reason") or any(map(delta.get, _AFTER_THINKING)):
            deltas = self._flush_thinking()
        if deltas and "role" in delta:
            deltas[0]["role"] = delta.pop("role")
        envelope = {key: value for key, value in event.items() if key != "usage"}
        earlier = [{"index": 0, "delta": each, "finish_reason": None} for each in deltas]
        choice = choice | {"delta": delta} if choice.get("delta") else choice
        return [
            *((name, envelope | {"choices": [each]}) for each in earlier),
            (name, event | {"choices": [choice, *choices[1:]]}),
        ]

    def _join_delta(self, delta: Json) -> Json:
        if self._is_later_attempt:
            delta.pop("role", None)
        # The plain field stays in one delta with its entries, or a client would show both.
        thinking = {key: delta.pop(key) for key in _THINKING_FIELDS if delta.get(key)}
        if thinking and (self._pending or _may_be_signed(thinking)):
            self._pending.append(thinking)
        else:
            delta |= self._filter_thinking(thinking)
        if self._drops_bound_thinking and (extra := delta.get("provider_specific_fields")):
            delta["provider_specific_fields"] = remove_bound_thinking(extra)
        content = delta.get("content")
        if isinstance(content, list):
            delta["content"] = [*filter(None, map(self._join_part, content))] or ""
        elif content and is_thought(delta.get("extra_content")):
            delta["content"] = content * self._take_thinking()
        elif content:
            delta["content"] = self._take_text(content)
        return delta

    def _join_part(self, part: Json) -> Json | None:
        if isinstance(text := part.get("text"), str):
            return part | {"text": text} if (text := self._take_text(text)) else None
        is_signed = bool(part.get("signature"))
        return None if "thinking" in part and not self._take_thinking(is_signed=is_signed) else part

    def _flush_thinking(self) -> list[Json]:
        pending, self._pending = self._pending, []
        return [*filter(None, map(self._filter_thinking, pending))]

    def _filter_thinking(self, thinking: Json) -> Json:
        kept = {}
        for key, value in thinking.items():
            if key in (_BLOCKS, _DETAILS):
                kept[key] = [entry for entry in get_parts(value) if self._keeps(key, entry)]
            elif self._take_thinking():
                kept[key] = value
        return {key: value for key, value in kept.items() if value}

    def _keeps(self, key: str, entry: object) -> bool:
        is_signed = bool(get_field(entry, "signature") or get_field(entry, "data"))
        is_bound = key == _BLOCKS or is_bound_thinking(entry)
        return self._take_thinking(is_bound=is_bound, is_signed=is_signed)


def _may_be_signed(thinking: Json) -> bool:
    """Return whether a later delta may bring this one's signature. In any named format but
    Anthropic's, an entry is complete by itself."""
    details = get_parts(thinking.get(_DETAILS, []))
    is_open = (is_bound_thinking(each) or not get_field(each, "format") for each in details)
    return _BLOCKS in thinking or any(is_open)
