"""Joins the attempts of a Converse stream, whose text and reasoning blocks have no start event."""

from typing import override

from ..._json import Json, get_field
from ..bound_thinking import is_bound_thinking
from ..joiner import BlockJoiner, BlockKind, JsonEvent
from .events import BLOCK_DELTA, BLOCK_START, BLOCK_STOP, INDEX, MESSAGE_START, MESSAGE_STOP


class ConverseJoiner(BlockJoiner):
    index_key = INDEX

    @override
    def _join(self, name: bytes, event: Json) -> list[JsonEvent]:
        if name == MESSAGE_START:
            return [] if self._is_later_attempt else [(name, event)]
        if name == BLOCK_STOP:
            return self._stop_block((name, event))
        if name not in (BLOCK_START, BLOCK_DELTA):
            return [*(self._finish_content() if name == MESSAGE_STOP else ()), (name, event)]
        if name == BLOCK_START and not event.get("start"):  # of a text block, from some models
            return []
        text = get_field(event, "delta", "text")
        if get_field(event, "delta", "reasoningContent") is not None and not text:
            kind = BlockKind.SIGNED_THINKING
        elif not isinstance(text, str):
            kind = BlockKind.OTHER
        elif text := self._take_text(text):
            kind, event = BlockKind.TEXT, event | {"delta": event["delta"] | {"text": text}}
        else:
            return []
        events = self._stop_if_kind_changes(event.get(INDEX), kind)
        return events + self._add_to_block((name, event), kind, has_content=bool(text))

    def _stop_if_kind_changes(self, label: object, kind: BlockKind) -> list[JsonEvent]:
        """Some models go from reasoning to text or a call at one index, with no stop event."""
        block = self._blocks.get(label)
        if block is None or block.is_stopped or block.kind is kind:
            return []
        is_new_block = BlockKind.SIGNED_THINKING in (block.kind, kind)
        return self._stop_block((BLOCK_STOP, {INDEX: label})) if is_new_block else []

    @override
    def _is_bound(self, events: list[JsonEvent]) -> bool:
        return any(is_bound_thinking(event.get("delta")) for _, event in events)

    @override
    def _build_stop(self) -> JsonEvent:
        return BLOCK_STOP, {}
