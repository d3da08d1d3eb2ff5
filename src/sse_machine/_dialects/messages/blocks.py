"""The content blocks of one streamed Messages response, assembled from their events.

Every block is kept, known or not, because the API requires the complete turn to be sent back. An
input fragment that belongs to no open block is never dropped: it rejects all of the calls.
"""

from ..._json import Json, encode_json_text
from ..._types.rules import Rule
from ..._types.spec import DeclaredTools, has_stored_tools
from ..blocks import BlockList, parse_server_tool_input, start_block_call
from ..content import StoredJson, StreamedObject
from ..parser import get_text_field
from ..schemas import declares_parameters, requires_parameters
from ..state import ParserState, PartialToolCall
from .events import FAST_DECODERS

BlockIndex = float | None  # an event's `index`; gateways skip and reuse them, so it is only a key
HOSTED_INPUT = "partial_json"  # the field in which a hosted tool's input is collected
_TEXT_KEYS = {"text_delta": "text", "thinking_delta": "thinking"}


class Block:
    __slots__ = (
        "block_index",
        "call",
        "citations",
        "decode_fast",
        "fields",
        "is_incomplete",
        "is_open",
        "kind",
        "takes_input",
        "text",
    )

    def __init__(self, block_index: BlockIndex, start: Json, parsed: ParserState) -> None:
        self.block_index = block_index
        self.kind = get_text_field(start, "type")
        self.call = start_call(parsed, start) if self.kind == "tool_use" else None
        self.fields = StreamedObject(start, parsed.budget)
        self.citations: list[StoredJson] = []
        # The tools that the provider runs stream their input just as a call does.
        self.takes_input = "input" in start or self.kind.endswith("tool_use")
        self.is_open = True
        self.is_incomplete = False
        self.decode_fast = FAST_DECODERS.get(self.kind)  # for the fast path, while it is open
        self.text = (
            parsed.text
            if self.kind == "text"
            else parsed.thinking
            if self.kind == "thinking"
            else None
        )

    def close(self) -> None:
        self.is_open, self.decode_fast = False, None

    def can_take(self, delta_kind: str) -> bool:
        """Some gateways send a signature, or more of the same text, after their block's stop."""
        is_own_kind = _TEXT_KEYS.get(delta_kind, self.kind) == self.kind
        return self.is_open or (is_own_kind and not self.takes_input)


def start_call(parsed: ParserState, block: Json) -> PartialToolCall:
    return start_block_call(parsed, block.get("id"), block.get("name"), block.get("toolset_name"))


def abandon_calls(parsed: ParserState) -> None:
    """A fallback model takes over, so the calls so far belong to a response that never ended."""
    if parsed.tool_seen:
        parsed.add_violation(Rule.ABANDONED_CALL)


def record_hosted_call(parsed: ParserState, kind: str, block: Json) -> None:
    if kind.endswith("_tool_use"):  # the name in an `mcp_tool_use` is the user's own
        parsed.add_hosted_call(block.get("name") if kind == "server_tool_use" else kind)


class Blocks(BlockList[Block]):
    __slots__ = ("_by_index",)

    def __init__(self, parsed: ParserState, tools: DeclaredTools) -> None:
        super().__init__(parsed, tools, "thinking")
        self._by_index: dict[BlockIndex, Block] = {}

    def forget(self) -> None:
        """Reset for a restarted response. All blocks so far are empty."""
        self._all, self._by_index, self.current = [], {}, None
        self._parsed.block_indexes.clear()

    def start(self, block_index: BlockIndex, start: Json) -> Block:
        parsed = self._parsed
        block = self.current = self._by_index[block_index] = Block(block_index, start, parsed)
        self._all.append(block)
        parsed.add_block_index(block_index)
        record_hosted_call(parsed, block.kind, start)
        parsed.has_thinking_block |= block.kind in ("thinking", "redacted_thinking")
        if block.kind in self._texts:
            self._add_text(block, block.kind, start)
        else:
            self.has_output = True
            if block.kind == "fallback":
                abandon_calls(parsed)
            elif block.kind == "image":
                parsed.add_media()
        return block

    def _add_text(self, block: Block, key: str, fields: Json) -> None:
        self._texts[key].assign(block)
        if delta_text := get_text_field(fields, key):
            (self._parsed.add_text if key == "text" else self._parsed.add_thinking)(delta_text)

    def add_complete(self, block_index: BlockIndex, start: Json) -> None:
        """A block within `message_start`. It arrives complete, so none of it can be lost."""
        block = self.start(block_index, start)
        block.close()
        if block.call:
            finish_call(self._parsed, block.call, start.get("input"))

    def extend(self, block_index: BlockIndex, delta: Json) -> None:
        parsed, kind = self._parsed, str(delta.get("type"))
        block = self.current = self._by_index.get(block_index)
        if kind == "input_json_delta":
            return self._add_input(block, get_text_field(delta, "partial_json"))
        if block is None or not block.can_take(kind):  # some gateways send text with no start
            block = self.start(block_index, {"type": "thinking" if "thinking" in delta else "text"})
        if block.call:
            # It may be input in an unknown form.
            return parsed.add_unusable_fragment(Rule.UNSUPPORTED_CALL_FORM)
        if block.kind in self._texts:
            self._texts[block.kind].assign(block)  # the fast path adds to the current block
        if kind == "citations_delta":
            return block.citations.append(StoredJson(delta.get("citation"), parsed.budget))
        text_key = _TEXT_KEYS.get(kind)
        if text_key:
            self._add_text(block, text_key, delta)
            # When thinking is hidden, a count of tokens is the only indicator of progress.
            parsed.side_output += bool(delta.get("estimated_tokens"))
        for key, delta_text in delta.items():
            if key not in ("type", text_key) and isinstance(delta_text, str):
                block.fields.append(key, delta_text)
                self.has_output = True
        return None

    def _add_input(self, block: Block | None, delta_text: str) -> None:
        if block is None or not (block.is_open and block.takes_input):
            self._parsed.add_unusable_fragment(Rule.ORPHAN_FRAGMENT)
        elif block.call:
            block.call.has_delta = True
            self._parsed.add_arguments(block.call, delta_text)
        else:
            block.fields.append(HOSTED_INPUT, delta_text)
            # Only now, since the first delta costs more than its own size.
            block.decode_fast = block.decode_fast or FAST_DECODERS["tool_use"]

    def stop(self, block_index: BlockIndex, is_incomplete: bool) -> None:
        block = self.current = self._by_index.get(block_index)
        if block is None:
            return
        was_open = block.is_open
        block.close()
        if is_incomplete:
            # The provider omits it from the response, and gives its index to the next block.
            block.is_incomplete = True
            del self._by_index[block_index]
            if block.call:
                block.call.finished = False
        elif not was_open:
            self.current = None
        elif block.call:
            self._close_call(block, block.call)

    def _close_call(self, block: Block, call: PartialToolCall) -> None:
        call.may_be_restated = True
        has_deltas = bool(call.arguments.utf8.strip())
        complete_input = None if has_deltas else block.fields.load().get("input")
        if not (has_deltas or complete_input) and self._has_lost_input(call):
            complete_input = None  # the validator then rejects the blank deltas
        finish_call(self._parsed, call, complete_input)

    def _has_lost_input(self, call: PartialToolCall) -> bool:
        """Every call starts with the input `{}`, which is also what a lost input leaves behind.

        For a call without arguments Anthropic still sends one blank delta. With none at all, the
        deltas were more likely lost, even if every parameter is optional.
        """
        # A toolset's tool is the provider's own, whatever the request declares under its name.
        schema = None if call.namespace else self._tools.get(call.name)
        if schema is None:
            is_provider_tool = bool(call.namespace) or call.name in self._tools
            return not call.has_delta and (is_provider_tool or has_stored_tools(self._tools))
        return (requires_parameters if call.has_delta else declares_parameters)(schema)

    def content(self) -> list[Json]:
        """The blocks as the API requires them sent back, except for the input of the calls."""
        texts = {key: text.by_block() for key, text in self._texts.items()}
        return [
            self._build_block(block)
            | {key: text[block] for key, text in texts.items() if block in text}
            for block in self._all
            if not block.is_incomplete
        ]

    def _build_block(self, block: Block) -> Json:
        fields = block.fields.load()
        if streamed := fields.pop(HOSTED_INPUT, ""):
            tool_input = parse_server_tool_input(streamed, self._parsed.limits.depth)
            fields["input"] = tool_input or fields.get("input", {})
        if block.citations:
            fields["citations"] = [citation.load() for citation in block.citations]
        return fields


def finish_call(parsed: ParserState, call: PartialToolCall, complete_input: object) -> None:
    """`complete_input` is the input as one value, or `None` if the deltas are all of it."""
    call.finished = True
    if complete_input not in (None, ""):
        parsed.add_arguments(call, encode_json_text(complete_input))
