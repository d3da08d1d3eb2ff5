"""Joins the attempts of a Cohere stream. Calls are numbered apart from content blocks."""

from typing import override

from ..._json import Json, get_field
from ..joiner import BlockJoiner, BlockKind, JsonEvent
from .encoder import encode_for_client

_START, _DELTA, _END = "content-start", "content-delta", "content-end"
_CITATION_START, _CITATION_END = "citation-start", "citation-end"


class CohereJoiner(BlockJoiner):
    _is_citation_kept = False

    @override
    def begin_attempt(self, is_request_changed: bool) -> None:
        super().begin_attempt(is_request_changed)
        self._earlier_text_length = sum(map(len, self.text_deltas))

    @override
    def _join(self, name: bytes, event: Json) -> list[JsonEvent]:
        event_type = event.get("type")
        if event_type in (_START, _DELTA):
            return self._join_content(name, event)
        if event_type == _END:
            return self._stop_block((name, event))
        if event_type == "tool-plan-delta":
            return [(name, event)] if self._take_thinking() else []
        if event_type == "message-start":
            return [] if self._is_later_attempt else [(name, event)]
        if event_type in (_CITATION_START, _CITATION_END):
            return self._join_citation(name, event) if self._is_later_attempt else [(name, event)]
        return [*self._close_interrupted(), (name, event)]

    def _join_content(self, name: bytes, event: Json) -> list[JsonEvent]:
        """Gateways send the key that a block does not use too, as null or empty."""
        content = get_field(event, "delta", "message", "content")
        content = content if isinstance(content, dict) else {}
        thinking, text = content.get("thinking"), content.get("text")
        content = content | {key: "" for key in ("thinking", "text") if content.get(key)}
        if event["type"] == _START:
            is_thinking = content.get("type") == "thinking" or thinking
            kind = BlockKind.THINKING if is_thinking else BlockKind.TEXT
            self._add_to_block(
                (name, _with_message(event, content=content)), kind, has_content=False
            )
            name, event, content = _DELTA.encode(), event | {"type": _DELTA}, {}
        kept = {"thinking": thinking} if thinking and self._take_thinking() else {}
        if text := self._take_text(text or ""):
            kept["text"] = text
        delta = name, _with_message(event, content=content | kept)
        kind = BlockKind.TEXT if text else BlockKind.THINKING
        return self._add_to_block(delta, kind, has_content=True) if kept else []

    def _join_citation(self, name: bytes, event: Json) -> list[JsonEvent]:
        """A citation counts characters from the start of its own attempt's text or thinking."""
        if event["type"] == _CITATION_START:
            citation = get_field(event, "delta", "message", "citations")
            start, end = get_field(citation, "start"), get_field(citation, "end")
            if get_field(citation, "type") not in (None, "TEXT_CONTENT"):
                self._is_citation_kept = not self._drops_thinking
            elif type(start) is int and type(end) is int and end > self._skipped_count:
                offset = self._earlier_text_length - self._skipped_count
                span = {"start": max(0, start + offset), "end": end + offset}
                event, self._is_citation_kept = (
                    _with_message(event, citations=citation | span),
                    True,
                )
            else:
                self._is_citation_kept = False
        return [(name, event)] if self._is_citation_kept else []

    @override
    def _build_stop(self) -> JsonEvent:
        return _END.encode(), {"type": _END}

    @override
    def _encode(self, event: Json) -> bytes:
        return encode_for_client(event)[1]


def _with_message(event: Json, **message: Json) -> Json:
    return event | {"delta": {"message": message}}
