"""Ollama lines for a client. Calls arrive complete, so most lines are forwarded unchanged."""

from collections.abc import Iterator, Sequence

from ..._framing.framing import EventFrame, NamedEvent
from ..._json import Json, get_field
from ..._types.events import ToolCall
from ..encoder import Encoder, ErrorNotice, encode, parse
from ..parser import Message


class OllamaEncoder(Encoder):
    def normalize(self, name: bytes, data: bytes) -> list[NamedEvent]:
        return [(name, data)]

    def normalize_fast_path(self, frames: Sequence[EventFrame]) -> Sequence[EventFrame]:
        return frames

    def keep_alive_event(self, first_buffered: bytes) -> NamedEvent | None:
        """The server sends such lines itself, for a token that has no text."""
        line = parse(first_buffered)
        envelope: Json = {key: line[key] for key in ("model", "created_at") if key in line}
        message = {"role": "assistant", "content": ""}
        return b"", encode({**envelope, "message": message, "done": False})

    def release(
        self, buffered: Sequence[NamedEvent], calls: Sequence[ToolCall], turn: list[Message]
    ) -> Iterator[NamedEvent]:
        """The Python client raises on absent arguments, after it has yielded earlier calls."""
        for name, data in buffered:
            line = parse(data)
            functions = [
                each["function"] for each in get_field(line, "message", "tool_calls") or ()
            ]
            lacking = [each for each in functions if each.get("arguments") is None]
            for function in lacking:
                function["arguments"] = {}
            yield name, encode(line) if lacking else data

    def error_body(self, notice: ErrorNotice) -> Json:
        """Ollama's clients take `error` for text, and the Go one fails on anything else."""
        return {"error": notice.message, "code": notice.code}

    def error_events(self, notice: ErrorNotice) -> list[NamedEvent]:
        return [(b"", encode(self.error_body(notice)))]
