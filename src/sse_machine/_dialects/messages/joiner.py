"""Joins the attempts of a Messages stream. A second `message_start` breaks every client."""

from typing import override

from ..._json import Json, get_field
from ..joiner import BlockJoiner, BlockKind, JsonEvent
from .events import BLOCK_DELTA, BLOCK_START, BLOCK_STOP

_KINDS = {
    "text": BlockKind.TEXT,
    "thinking": BlockKind.SIGNED_THINKING,
    "redacted_thinking": BlockKind.SIGNED_THINKING,
}


class MessagesJoiner(BlockJoiner):
    @override
    def _join(self, name: bytes, event: Json) -> list[JsonEvent]:
        event_type = event.get("type")
        if event_type == BLOCK_START:
            return self._start_block(name, event)
        if event_type == BLOCK_DELTA:
            text = get_field(event, "delta", "text")
            if isinstance(text, str):
                if not (text := self._take_text(text)):
                    return []
                event = event | {"delta": event["delta"] | {"text": text}}
            return self._add_to_block((name, event), BlockKind.OTHER, has_content=bool(text))
        if event_type == BLOCK_STOP:
            return self._stop_block((name, event))
        if event_type == "message_start":
            return [] if self._is_later_attempt else [(name, event)]
        is_closing = event_type in ("message_delta", "message_stop")
        return [*(self._finish_content() if is_closing else ()), (name, event)]

    def _start_block(self, name: bytes, event: Json) -> list[JsonEvent]:
        """Text in the start event becomes a delta, which can also go to an interrupted block."""
        block = event["content_block"]
        kind = _KINDS.get(block.get("type") or "text", BlockKind.OTHER)
        text = block.get("text") if kind is BlockKind.TEXT else None
        if not text:
            return self._add_to_block((name, event), kind, has_content=False)
        start = event | {"content_block": block | {"text": ""}}
        events = self._add_to_block((name, start), kind, has_content=False)
        delta = {"index": event["index"], "delta": {"type": "text_delta", "text": text}}
        return events + self._join(BLOCK_DELTA.encode(), {"type": BLOCK_DELTA, **delta})

    @override
    def _build_stop(self) -> JsonEvent:
        return BLOCK_STOP.encode(), {"type": BLOCK_STOP}
