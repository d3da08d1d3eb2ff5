"""Joins the attempts of a Gemini stream. Clients keep each chunk as a message, so one that is left
without parts is dropped."""

from typing import override

from ..._json import Json, get_field
from ..joiner import Joiner, JsonEvent
from ..request_format import entries
from .keys import field


class GeminiJoiner(Joiner):
    _response_id: object = None

    @override
    def _join(self, name: bytes, event: Json) -> list[JsonEvent]:
        if "responseId" in event:
            if not self._has_events:
                self._response_id = event["responseId"]
            event = event | {"responseId": self._response_id or event["responseId"]}
        candidate = (entries(event.get("candidates")) or [{}])[0]
        if not (parts := entries(get_field(candidate, "content", "parts"))):
            return [(name, event)]
        kept = [part for part in map(self._join_part, parts) if part]
        if not (kept or field(candidate, "finishReason")):
            return []
        content = candidate["content"] | {"parts": kept or [{"text": ""}]}
        return [(name, event | {"candidates": [candidate | {"content": content}]})]

    def _join_part(self, part: Json) -> Json | None:
        """A signature or a call stays, even where the text that it came with is dropped."""
        if (text := part.get("text")) in (None, ""):
            return part
        if not part.get("thought"):
            text = self._take_token(text)
        elif not self._take_thinking():
            text = ""
        has_other_fields = (
            field(part, "thoughtSignature") or field(part, "functionCall") is not None
        )
        return part | {"text": text} if text != "" or has_other_fields else None
