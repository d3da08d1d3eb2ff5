"""The model's turn as Gemini requires it sent back: every part, in the order in which it came.

The server checks each `thoughtSignature` against the part that carries it. So a part with a
signature is never joined to another or dropped, even if its text is empty. Only adjacent deltas of
bare text, or of bare thinking, become one part.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from ..._types.events import TextDelta, ThinkingDelta, ToolCall
from ..content import StoredJson, Text
from ..parser import Message
from ..state import ParserState

_PART_OVERHEAD = 128  # approximate bytes of memory for each text part


class _TextPart(Struct, gc=False):
    """Its text is kept once, in the parser state: from `start` up to the next part of the same
    kind."""

    source: Text
    start: int
    fields: StoredJson | None  # besides `text` and `thought`


class TurnParts:
    __slots__ = ("_parsed", "_parts", "open_text")

    def __init__(self, parsed: ParserState) -> None:
        self._parsed = parsed
        self._parts: list[_TextPart | StoredJson | list[StoredJson]] = []
        self.open_text: Text | None = None  # the text or thinking, if the last part is bare

    def add_text(
        self, delta_text: str, is_thought: bool, extra_fields: dict[str, Any] | None = None
    ) -> None:
        parsed = self._parsed
        source = parsed.thinking if is_thought else parsed.text
        if extra_fields or (delta_text and source is not self.open_text):
            parsed.budget.spend(_PART_OVERHEAD)
            fields = StoredJson(extra_fields, parsed.budget) if extra_fields else None
            self._parts.append(_TextPart(source, len(source.utf8), fields))
            self.open_text = None if extra_fields else source
        if visible_text := source.add(delta_text):
            parsed.events.append(
                ThinkingDelta(visible_text) if is_thought else TextDelta(visible_text)
            )

    def add_other(self, part: dict[str, Any]) -> None:
        self._parts.append(StoredJson(part, self._parsed.budget))
        self.open_text = None

    def add_call(self) -> list[StoredJson]:
        """Return a list to fill with pairs of the fields beside the call and those within it."""
        extra_fields: list[StoredJson] = []
        self._parts.append(extra_fields)
        self.open_text = None
        return extra_fields

    def build_message(self, calls: Sequence[ToolCall]) -> Message:
        parts, remaining_calls = [], list(calls)
        ends: dict[Text, int] = {}
        for part in reversed(self._parts):
            if isinstance(part, _TextPart):
                text = part.source.utf8[part.start : ends.get(part.source)].decode()
                ends[part.source] = part.start
                flag = {"thought": True} if part.source is self._parsed.thinking else {}
                parts.append({"text": text, **flag, **(part.fields.load() if part.fields else {})})
            elif isinstance(part, StoredJson):
                parts.append(part.load())
            else:
                parts.append(_build_call_part(remaining_calls.pop(), part))
        return {"role": "model", "parts": parts[::-1]}


def _build_call_part(call: ToolCall, extra_fields: list[StoredJson]) -> Message:
    function_call = {"name": call.name, "args": call.arguments} | (
        {"id": call.id} if call.id else {}
    )
    part = {"functionCall": function_call}
    for part_fields, call_fields in map(StoredJson.load, extra_fields):
        part |= part_fields
        function_call |= call_fields
    return part
