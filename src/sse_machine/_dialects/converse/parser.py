"""Parses Bedrock's Converse API, streaming or non-streaming.

The terminal event is `messageStop`. The usage follows it in `metadata`, so parsing continues until
that event or a clean EOF. The calls are the `toolUse` blocks that Bedrock does not run.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from ..._json import Json, encode_json_text, get_field
from ..._types.enums import Halt, ReadOutcome
from ..._types.events import ToolCall, ToolProgress, create_usage
from ..._types.rules import Rule
from ..._types.spec import CallSpec
from ..object_arguments import check_object_arguments
from ..parser import Message, Parser, get_text_field
from ..request_format import entries
from ..state import ParserState, TokenCountReader
from .blocks import Blocks, finish_call, get_union_field, is_call, start_call
from .events import (
    BLOCK_DELTA,
    BLOCK_START,
    BLOCK_STOP,
    MESSAGE_START,
    MESSAGE_STOP,
    METADATA,
    Document,
    Event,
)

_MEDIA_BLOCKS = ("image", "audio", "video", "document")
_INVALID_NAME_CHARACTER = re.compile("[^A-Za-z0-9_-]")
_MAX_NAME_LENGTH = 64
_COUNTS = TokenCountReader(
    "inputTokens",
    "outputTokens",
    "totalTokens",
    "cacheReadInputTokens cacheReadInputTokenCount",
    "cacheWriteInputTokens cacheWriteInputTokenCount",
)
_OWN_NAMES = (MESSAGE_START, BLOCK_START, BLOCK_DELTA, BLOCK_STOP, MESSAGE_STOP)


class ConverseParser(Parser):
    chunk_decoder = msgspec.json.Decoder(Event)
    document_decoder = msgspec.json.Decoder(Document)

    __slots__ = ("_blocks", "_document_content", "_has_stopped", "_parsed", "_tools")

    def __init__(self, parsed: ParserState, spec: CallSpec | None) -> None:
        self._parsed = parsed
        self._tools = spec.tools if spec else {}
        self._blocks = Blocks(parsed, self._tools)
        self._document_content: list[Json] = []  # of a non-streaming response
        self._has_stopped = False

    @staticmethod
    def matches_shape(name: bytes, fields: Mapping[str, Any]) -> bool:
        return name in _OWN_NAMES or ("stopReason" in fields and "output" in fields)

    def read_fast_path(self, frames: list[Any], start: int) -> int:
        """Parses the deltas that extend the current block."""
        block, parsed = self._blocks.current, self._parsed
        if block is None or block.decode_fast is None or self._has_stopped or parsed.finish_count:
            return start
        call, text = block.call, parsed.text if block.kind == "text" else parsed.thinking
        if text.pending_surrogate:
            return start
        frame_index, count, budget = start, len(frames), parsed.budget
        while frame_index < count:
            name, data = frames[frame_index]
            if name != BLOCK_DELTA:
                break
            try:
                event = block.decode_fast(data)
            except ValueError:
                break
            if event.index != block.block_index or len(data) > budget.remaining_bytes:
                break
            if call:
                call.has_delta, visible_text = True, call.add(event.delta.tool_use.input)
                parsed.events.append(ToolProgress(call.index, call.name, visible_text))
            elif delta_text := (event.delta if text is parsed.text else event.delta.reasoning).text:
                parsed.add_fast_path_delta(text, delta_text)
            frame_index += 1
        parsed.data_events += frame_index - start
        return frame_index

    def read(self, name: bytes, event: Event) -> None:
        parsed = self._parsed
        if error := event.find_error():  # Bedrock has a frame for errors, but a gateway may not
            parsed.halt_on(error)
        if name == BLOCK_DELTA:
            self._blocks.extend(event.index, event.delta or {})
        elif name == BLOCK_START:
            self._blocks.start(event.index, event.start or {})
        elif name == BLOCK_STOP:
            self._blocks.stop(event.index)
        elif name == MESSAGE_START:
            # A gateway that retries upstream sends a second start event, which is harmless before
            # any output.
            parsed.spliced |= parsed.has_output or self._blocks.has_output
            self._has_stopped = False
        elif name == MESSAGE_STOP:
            self._add_stop_reason(event.stop_reason)
            parsed.is_closing_without_reason |= not parsed.finish_count
            self._has_stopped = True
        elif name == METADATA:
            self._add_usage(event.usage)
            self.end()
        if self._has_stopped and get_field(event.start or event.delta, "toolUse") is not None:
            # `messageStop` proves nothing about what follows it.
            parsed.add_unusable_fragment(Rule.ORPHAN_FRAGMENT)

    def end(self) -> None:
        if self._has_stopped:
            raise Halt(ReadOutcome.DONE_MARKER)

    def _add_stop_reason(self, reason: str | None) -> None:
        if reason:
            self._parsed.add_finish(reason)

    def _add_usage(self, usage: object) -> None:
        input_tokens, output_tokens, total, reads, writes = _COUNTS.read(usage)
        self._parsed.uncounted_input_tokens = (reads or 0) + (writes or 0)
        self._parsed.add_usage(create_usage(input_tokens, output_tokens, total, reads, None))

    def read_document(self, document: Document) -> None:
        parsed, message = self._parsed, getattr(document.output, "message", None)
        if error := document.find_error():
            parsed.halt_on(error)
        parsed.lacks_response_fields = message is None and not document.stop_reason
        self._document_content = content = entries(message and message.content)
        reasonings = entries(
            [get_field(each, "reasoningContent", "reasoningText") for each in content]
        )
        parsed.add_thinking("".join(get_text_field(each, "text") for each in reasonings))
        parsed.has_thinking_block = any(each.get("reasoningContent") for each in content)
        parsed.add_text(
            "".join(get_text_field(each, "text") for each in _iter_text_blocks(content))
        )
        for block in content:
            if any(map(block.get, _MEDIA_BLOCKS)):
                parsed.add_media()
            tool_use = get_union_field(block, "toolUse")
            if tool_use is not None and is_call(tool_use):
                call = start_call(parsed, tool_use)
                if tool_use.get("input") not in (None, ""):
                    parsed.add_arguments(call, encode_json_text(tool_use["input"]))
                finish_call(call, self._tools, was_sent=True)
            elif tool_use is not None:
                parsed.add_hosted_call(tool_use.get("name"))
        if parsed.calls:
            check_object_arguments(parsed, "input")
        self._add_stop_reason(document.stop_reason)
        self._add_usage(document.usage)
        raise Halt(ReadOutcome.DONE_MARKER)

    def turn(self, calls: Sequence[ToolCall]) -> list[Message]:
        """The API rejects an empty turn, blank text, and some names that its models generate."""
        remaining_calls, content = iter(calls), []
        for block in self._document_content or self._blocks.content():
            tool_use = block.get("toolUse")
            if tool_use is not None and is_call(tool_use):
                call = next(remaining_calls)
                name = _INVALID_NAME_CHARACTER.sub("_", call.name[:_MAX_NAME_LENGTH])
                content.append({"toolUse": {**tool_use, "name": name, "input": call.arguments}})
            elif any(each.strip() if isinstance(each, str) else each for each in block.values()):
                content.append(block)
        return [{"role": "assistant", "content": content}] if content else []


def _iter_text_blocks(content: list[Json]) -> Iterator[Json]:
    """Cited text is nested in `citationsContent`, not in a block of its own."""
    for block in content:
        yield block
        yield from entries(get_field(block, "citationsContent", "content"))
