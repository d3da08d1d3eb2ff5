"""Joins the attempts of an Ollama stream, which has no start event, id or index."""

from typing import override

from ..._json import Json
from ..joiner import Joiner, JsonEvent


class OllamaJoiner(Joiner):
    @override
    def _join(self, name: bytes, event: Json) -> list[JsonEvent]:
        if not isinstance(event.get("message"), dict):
            return [(name, event)]
        message = dict(event["message"])
        if message.get("thinking") and not self._take_thinking():
            del message["thinking"]
        if message.get("content") is not None:
            message["content"] = self._take_token(message["content"])
        return [(name, event | {"message": message})]
