"""A chat model's thinking, under each of its names, and the parts that must be sent back.

Providers reject the next request of a tool loop, or lose the model's reasoning context, unless
their signatures are sent back unchanged. Deltas are therefore joined, and never edited.
"""

from typing import Any

from ..._json import get_field
from ..content import StoredJson, StreamedObject, Text
from ..parser import Message
from ..state import ParserState
from .chunks import Delta
from .content import extract_text, get_parts
from .fast_path import FastDetail

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
REASONING_KEYS = ("text", "thinking")  # of a part in one of those fields

_ABSENT = (None,) * len(REASONING_FIELDS)
_TEXT_KEYS = ("text", "summary")
_IDENTITY_KEYS = ("type", "index", "id", "signature", "format")


class ChatReasoning:
    __slots__ = (
        "_blocks",
        "_details",
        "_identity",
        "_is_block_open",
        "_parsed",
        "_signatures",
        "_thinking_part",
        "as_reasoning",
        "as_reasoning_content",
    )

    def __init__(self, parsed: ParserState) -> None:
        self._parsed = parsed
        self._details: list[StreamedObject] = []
        self._identity: dict[str, Any] | None = None  # of the last detail, if it may continue
        self._blocks: list[StreamedObject] = []
        self._is_block_open = False
        self._signatures: dict[str, StoredJson] = {}  # by field name
        self._thinking_part: dict[str, StoredJson] | None = None  # its fields besides the text
        self.as_reasoning = False
        # DeepSeek requires `reasoning_content` back, and other providers reject the field.
        self.as_reasoning_content = False

    def read(self, delta: Delta, from_content: str) -> None:
        """Gateways send the same text under several names, so only the first name counts."""
        parsed, thinking = self._parsed, ""
        if (fields := (delta.reasoning_content, delta.reasoning, delta.reasoning_text)) != _ABSENT:
            for field in fields:
                if field is not None and not thinking:
                    thinking = extract_text(field, *REASONING_KEYS, is_lenient=parsed.is_document)
            self.as_reasoning_content |= delta.reasoning_content is not None
            self.as_reasoning |= bool(delta.reasoning and not delta.reasoning_content)
        if delta.reasoning_details is not None:
            from_details = self._read_details(delta.reasoning_details)
            thinking = thinking or from_details
        if delta.reasoning_opaque:  # GitHub Copilot's signature
            self._signatures["reasoning_opaque"] = StoredJson(delta.reasoning_opaque, parsed.budget)
        if signature := delta.thought_signature:
            self._signatures["thought_signature"] = StoredJson(signature, parsed.budget)
        if isinstance(delta.content, list) and not thinking:
            self._read_thinking_parts(delta.content)
        if delta.thinking_blocks:
            for block in get_parts(delta.thinking_blocks):
                if isinstance(block, dict):
                    self._merge_block(block)
        if thinking or from_content:
            parsed.add_thinking(thinking or from_content)

    def _read_thinking_parts(self, content: list[Any]) -> None:
        """Mistral's thinking is a part of `content` with a list of text parts in it."""
        for part in content:
            if isinstance(get_field(part, "thinking"), list):
                self._thinking_part = self._thinking_part or {}
                if signature := part.get("signature"):
                    self._thinking_part["signature"] = StoredJson(signature, self._parsed.budget)

    def _read_details(self, details: object) -> str:
        return "".join(
            [
                self._merge_detail(each) if isinstance(each, dict) else extract_text(each, "text")
                for each in get_parts(details) or [details]
                if not isinstance(each, list)
            ]
        )

    def _merge_detail(self, detail: dict[str, Any]) -> str:
        """OpenRouter streams a detail in deltas, and expects it back merged.

        A delta continues the last detail unless it contradicts that one's identity. An encrypted
        detail, which has `data`, is complete already.
        """
        texts = {key: detail[key] for key in _TEXT_KEYS if isinstance(detail.get(key), str)}
        given = {k: v for k, v in detail.items() if k not in texts and v not in (None, "")}
        known = self._identity
        if given != known:
            if known is None or "data" in given or _contradicts(given, known):
                start = {key: value for key, value in detail.items() if key not in texts}
                self._details.append(StreamedObject(start, self._parsed.budget))
                is_complete = "data" in given or self._parsed.is_document
                self._identity = None if is_complete else _identity(given)
            elif added := {key: value for key, value in given.items() if known.get(key) != value}:
                self._details[-1].update(added)
                known.update(_identity(added))
        for key, delta_text in texts.items():
            self._details[-1].append(key, delta_text)
        return "".join(texts.values())

    def get_continued_text(self, detail: FastDetail) -> Text | None:
        """For the fast path: the text that `detail` extends, if it changes no other field."""
        known = self._identity
        if known is None or (detail.text is None) == (detail.summary is None):
            return None
        for key in ("type", "format", "index", "id"):
            if getattr(detail, key) not in (None, "", known.get(key)):
                return None
        text = self._details[-1].texts.get("summary" if detail.text is None else "text")
        return None if text is None or text.pending_surrogate else text

    def _merge_block(self, block: dict[str, Any]) -> None:
        """LiteLLM streams an Anthropic thinking block in deltas, and its signature comes last."""
        delta_text = block.get("thinking")
        others = {
            k: v for k, v in block.items() if k != "thinking" or not isinstance(delta_text, str)
        }
        if not self._is_block_open or is_redacted(block):
            self._blocks.append(StreamedObject(others, self._parsed.budget))
        elif added := {key: value for key, value in others.items() if value and key != "type"}:
            self._blocks[-1].update(added)
        if isinstance(delta_text, str):
            self._blocks[-1].append("thinking", delta_text)
        self._is_block_open = not (ends_block(block) or self._parsed.is_document)

    def fields(self, text: str) -> Message:
        """What the assistant's message must hold besides its text and its calls."""
        fields: Message = {key: value.load() for key, value in self._signatures.items()}
        thinking = str(self._parsed.thinking)
        if self._thinking_part is not None:
            part = {"type": "thinking", "thinking": [{"type": "text", "text": thinking}]}
            part |= {key: value.load() for key, value in self._thinking_part.items()}
            fields["content"] = [part, {"type": "text", "text": text}] if text else [part]
        if self.as_reasoning:
            fields["reasoning"] = thinking
        if self.as_reasoning_content:
            fields["reasoning_content"] = thinking
        if self._details:
            fields["reasoning_details"] = [detail.load() for detail in self._details]
        if self._blocks:
            fields["thinking_blocks"] = [block.load() for block in self._blocks]
        return fields


def is_redacted(block: dict[str, Any]) -> bool:
    """A redacted thinking block arrives complete, and never continues another."""
    return block.get("type") == "redacted_thinking"


def ends_block(block: dict[str, Any]) -> bool:
    return bool(block.get("signature")) or is_redacted(block)


def _identity(detail: dict[str, Any]) -> dict[str, Any]:
    return {key: detail[key] for key in _IDENTITY_KEYS if key in detail}


def _contradicts(given: dict[str, Any], identity: dict[str, Any]) -> bool:
    return any(given.get(key, value) != value for key, value in identity.items())
