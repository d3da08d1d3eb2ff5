"""The content blocks of one streamed Converse response, assembled from their events.

Only tools and images have a start event: any other block begins with its first delta. An input
fragment that belongs to no open block is never dropped: it rejects all of the calls.
"""

from base64 import b64decode, b64encode
from typing import Any

from ..._json import Json, get_field
from ..._types.rules import InvalidFrame, Rule
from ..._types.spec import DeclaredTools
from ..blocks import BlockList, parse_server_tool_input, start_block_call
from ..content import StoredJson, StreamedObject
from ..parser import get_text_field
from ..request_format import entries
from ..schemas import allows_empty_input
from ..state import ParserState, PartialToolCall
from .events import FAST_DECODERS

BlockIndex = int | None  # an event's `contentBlockIndex`
_KINDS = ("text", "reasoningContent", "toolUse", "toolResult", "image")


class Block:
    __slots__ = ("block_index", "call", "decode_fast", "fields", "kind", "parts")

    def __init__(
        self, block_index: BlockIndex, kind: str, start: Json, parsed: ParserState
    ) -> None:
        self.block_index = block_index
        self.kind = kind  # the field that holds it, in an event and in a turn
        self.call = start_call(parsed, start) if kind == "toolUse" and is_call(start) else None
        self.fields = StreamedObject(start, parsed.budget)
        self.parts: list[StoredJson] = []  # the non-text deltas, such as citations
        is_run_by_bedrock = kind == "toolUse" and self.call is None
        self.decode_fast = None if is_run_by_bedrock else FAST_DECODERS.get(kind)


def is_call(tool_use: Json) -> bool:
    """Nova's own tools, such as its search, are run by Bedrock."""
    return tool_use.get("type") != "server_tool_use"


def start_call(parsed: ParserState, tool_use: Json) -> PartialToolCall:
    return start_block_call(parsed, tool_use.get("toolUseId"), tool_use.get("name"))


def finish_call(call: PartialToolCall, tools: DeclaredTools, was_sent: bool) -> None:
    """For a call without arguments, some models send `{}`, some a blank and some nothing."""
    call.finished = True
    call.blank_is_empty = allows_empty_input(tools, call.name, was_sent=was_sent)


def get_union_field(fields: Json, key: str) -> Json | None:
    """An object or `None`. Even an empty object selects a variant of the union."""
    value = fields.get(key)
    if value is not None and not isinstance(value, dict):
        raise InvalidFrame(Rule.FIELD_TYPE)
    return value


class Blocks(BlockList[Block]):
    __slots__ = ("_open",)

    def __init__(self, parsed: ParserState, tools: DeclaredTools) -> None:
        super().__init__(parsed, tools, "reasoningContent")
        # By kind as well, since nothing closes a block when reasoning turns into text at its index.
        self._open: dict[tuple[BlockIndex, str], Block] = {}

    def start(self, block_index: BlockIndex, start: Json) -> None:
        self.current = None
        for kind in ("toolUse", "toolResult", "image"):
            if (fields := get_union_field(start, kind)) is not None:
                self._add_block(block_index, kind, fields)
                self.has_output = True

    def _add_block(self, block_index: BlockIndex, kind: str, start: Json) -> Block:
        block = self.current = self._open[block_index, kind] = Block(
            block_index, kind, start, self._parsed
        )
        self._all.append(block)
        if kind == "toolUse" and not block.call:
            self._parsed.add_hosted_call(start.get("name"))
        if kind == "image":
            self._parsed.add_media()
        return block

    def _get_or_add_block(self, block_index: BlockIndex, kind: str) -> Block:
        """The block that a delta extends. Any text that is added next is that block's."""
        block = self.current = self._open.get((block_index, kind)) or self._add_block(
            block_index, kind, {}
        )
        if kind in self._texts:
            self._texts[kind].assign(block)
        return block

    def extend(self, block_index: BlockIndex, delta: Json) -> None:
        parsed, self.current = self._parsed, None
        for kind, value in delta.items():
            if value is None:
                continue
            if kind == "text":
                self._get_or_add_block(block_index, kind)
                parsed.add_text(get_text_field(delta, kind))
            elif kind == "toolUse":
                self._add_input(block_index, get_union_field(delta, kind) or {})
            elif kind == "reasoningContent":
                self._add_reasoning(block_index, get_union_field(delta, kind) or {})
            elif kind in ("citation", "toolResult", "image"):
                block = self._get_or_add_block(block_index, "text" if kind == "citation" else kind)
                block.parts.append(StoredJson(value, parsed.budget))
                self.has_output = True
            elif (tool := self._open.get((block_index, "toolUse"))) and tool.call:
                # It may be input in an unknown form.
                parsed.add_unusable_fragment(Rule.UNSUPPORTED_CALL_FORM)

    def _add_input(self, block_index: BlockIndex, tool_use: Json) -> None:
        delta_text = get_text_field(tool_use, "input")
        block = self.current = self._open.get((block_index, "toolUse"))
        if block is None:
            self._parsed.add_unusable_fragment(Rule.ORPHAN_FRAGMENT)
        elif block.call:
            # Gateways may repeat the id and the name. Different ones mean that a start event was
            # lost.
            self._parsed.identify(block.call, tool_use.get("toolUseId"), tool_use.get("name"))
            self._parsed.add_arguments(block.call, delta_text)
            block.call.has_delta = True
        else:
            block.fields.append("input", delta_text)

    def _add_reasoning(self, block_index: BlockIndex, reasoning: Json) -> None:
        block = self._get_or_add_block(block_index, "reasoningContent")
        self._parsed.add_thinking(get_text_field(reasoning, "text"))
        self._parsed.has_thinking_block = True
        if signature := get_text_field(reasoning, "signature"):
            block.fields.append("signature", signature)
            self.has_output = True
        if redacted := get_text_field(reasoning, "redactedContent"):
            block.parts.append(StoredJson(redacted, self._parsed.budget))
            self.has_output = True

    def stop(self, block_index: BlockIndex) -> None:
        self.current = None
        for kind in _KINDS:
            block = self._open.pop((block_index, kind), None)
            if block and block.call:
                finish_call(block.call, self._tools, was_sent=block.call.has_delta)
                # A start has no `input` that any client would read, so blank would be a loss.
                block.call.blank_is_empty &= not block.fields.load().get("input")

    def content(self) -> list[Json]:
        """The blocks as the API requires them sent back, except for the input of the calls."""
        texts = self._texts["text"].by_block() | self._texts["reasoningContent"].by_block()
        depth = self._parsed.limits.depth
        return [
            each for block in self._all for each in _build_content(block, texts.get(block), depth)
        ]


def _build_content(block: Block, text: str | None, depth: int) -> list[Json]:
    fields, parts = block.fields.load(), [part.load() for part in block.parts]
    if text is not None:
        fields = {"text": text, **fields}
    if block.kind == "text":
        if not parts:
            return [fields]
        cited = {"content": [fields]} if text else {}
        return [{"citationsContent": {**cited, "citations": parts}}]
    if block.kind == "reasoningContent":
        forms: list[Json] = [{"reasoningText": fields}] if any(fields.values()) else []
        forms += [{"redactedContent": _join_base64(parts)}] if parts else []
        return [{block.kind: form} for form in forms]
    if block.kind == "toolUse":
        fields["input"] = parse_server_tool_input(fields.get("input", ""), depth) or {}
    elif block.kind == "toolResult":
        fields["content"] = [each for part in parts for each in entries(part)]
    else:
        fields.update(_join_image(parts))
    return [{block.kind: fields}]


def _join_image(deltas: list[Any]) -> Json:
    fields = {key: value for delta in entries(deltas) for key, value in delta.items()}
    encoded_chunks = [get_field(delta, "source", "bytes") for delta in deltas]
    if encoded_chunks := [
        delta_text for delta_text in encoded_chunks if isinstance(delta_text, str)
    ]:
        fields["source"] = {"bytes": _join_base64(encoded_chunks)}
    return fields


def _join_base64(encoded_chunks: list[str]) -> str:
    """Each chunk is padded separately, so the decoded bytes are joined."""
    try:
        return b64encode(
            b"".join(b64decode(delta_text, validate=True) for delta_text in encoded_chunks)
        ).decode()
    except ValueError:
        return "".join(encoded_chunks)
