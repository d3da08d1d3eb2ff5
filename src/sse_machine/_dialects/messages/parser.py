"""Parses Anthropic's Messages API, streaming or non-streaming.

The terminal event is `message_stop`. The calls are the `tool_use` blocks; blocks such as
`server_tool_use` are run by the provider, and are only kept to be sent back.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from ..._json import Json, get_field
from ..._types.enums import Halt, ReadOutcome
from ..._types.events import ToolCall, ToolProgress, create_usage
from ..._types.finish import NATURAL_FINISHES, FinishCategory
from ..._types.spec import CallSpec
from ..object_arguments import check_object_arguments
from ..parser import Message, Parser, get_text_field
from ..request_format import entries
from ..state import ParserState, TokenCountReader
from .blocks import HOSTED_INPUT, Blocks, abandon_calls, finish_call, record_hosted_call, start_call
from .events import (
    BLOCK_DELTA,
    BLOCK_START,
    BLOCK_STOP,
    DELTA_NAME,
    EMPTY_TEXT,
    Document,
    Event,
    StartMessage,
)

_OWN_TYPES = (
    *("message_start", "message_delta", "message_stop"),
    *(BLOCK_START, BLOCK_DELTA, BLOCK_STOP),
)
_COUNTS = TokenCountReader(
    "input_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "output_tokens",
    "total_tokens",
    "output_tokens_details.thinking_tokens",
)
_OUTPUT = 3  # the index of the output count. The input counts come before it


class MessagesParser(Parser):
    chunk_decoder = msgspec.json.Decoder(Event)
    document_decoder = msgspec.json.Decoder(Document)

    __slots__ = (
        "_counter_at_usage",
        "_counts",
        "_document_content",
        "_is_count_from_start",
        "_parsed",
        "blocks",
        "spec",
    )

    def __init__(self, parsed: ParserState, spec: CallSpec | None) -> None:
        self._parsed = parsed
        self.spec = spec
        self.blocks = Blocks(parsed, spec.tools if spec else {})
        self._document_content: list[Json] = []  # of a non-streaming response
        self._counts: list[int | None] = [None] * _COUNTS.length
        self._counter_at_usage = 0  # `output_counter` at the last output count
        self._is_count_from_start = False  # the output count is still that of `message_start`

    @staticmethod
    def matches_shape(name: bytes, fields: Mapping[str, Any]) -> bool:
        kind = fields.get("type") or name.decode("utf-8", "replace")
        if kind in _OWN_TYPES or ("stop_reason" in fields and "content" in fields):
            return True
        return kind == "message" and isinstance(fields.get("content"), list)

    def read_fast_path(self, frames: list[Any], start: int) -> int:
        """Parses the deltas that extend the current block."""
        block, parsed = self.blocks.current, self._parsed
        if block is None or block.decode_fast is None or parsed.finish_count:
            return start
        frame_index, count = start, len(frames)
        while frame_index < count:
            data = frames[frame_index]
            if type(data) is tuple:  # on Bedrock, and from some gateways, it has no name
                name, data = data
                if name != DELTA_NAME:
                    break
            try:
                event = block.decode_fast(data)
            except ValueError:
                break
            if event.index != block.block_index or len(data) > parsed.budget.remaining_bytes:
                break
            if (text := block.text) is not None:
                if text.pending_surrogate:
                    break
                if delta_text := event.delta.text:
                    parsed.add_fast_path_delta(text, delta_text)
            elif call := block.call:
                call.has_delta, visible_text = True, call.add(event.delta.text)
                parsed.events.append(ToolProgress(call.index, call.name, visible_text))
            else:
                block.fields.append(HOSTED_INPUT, event.delta.text)
            frame_index += 1
        parsed.data_events += frame_index - start
        return frame_index

    def read(self, name: bytes, event: Event) -> None:
        event.type = event.type or name.decode("utf-8", "replace")
        if error := event.find_error():
            self._parsed.halt_on(error)
        if event.type == BLOCK_DELTA:
            self.blocks.extend(event.index, event.delta or {})
        elif event.type == BLOCK_START:
            block = self.blocks.start(event.index, event.content_block or EMPTY_TEXT)
            if block.call and get_field(event.content_block, "input"):
                check_object_arguments(self._parsed, "input")
        elif event.type == BLOCK_STOP:
            self.blocks.stop(event.index, bool(event.incomplete))
        elif event.type == "message_delta":
            delta = event.delta or {}
            self._read_metadata(
                get_text_field(delta, "stop_reason"), event.usage, delta.get("container")
            )
            if details := delta.get("stop_details"):
                self._read_stop_details(details)
            self._parsed.is_closing_without_reason |= not self._parsed.finish_count
        elif event.type == "message_start":
            self._read_message_start(
                event.message if isinstance(event.message, StartMessage) else StartMessage()
            )
        elif event.type == "message_stop":
            # After an upstream failure, some gateways close the message first and report it then.
            has_zero_count = self._counts[_OUTPUT] == 0 and not self._is_count_from_start
            self._parsed.awaits_late_error = has_zero_count
            self.blocks.current = None  # which ends the fast path
            raise Halt(ReadOutcome.DONE_MARKER)

    def _read_message_start(self, message: StartMessage) -> None:
        """A gateway that retries upstream sends a second start event, which is harmless before any
        output."""
        parsed = self._parsed
        if parsed.has_output or self.blocks.has_output:
            parsed.spliced = True
        else:
            self.blocks.forget()
        parsed.set_response_id(message.id)
        for index, block in enumerate(message.content or ()):
            self.blocks.add_complete(index, block)
        if message.content and parsed.calls:
            check_object_arguments(parsed, "input")
        self._read_metadata(
            message.stop_reason, message.usage, message.container, is_start_event=True
        )

    def _read_metadata(
        self,
        stop_reason: str | None,
        usage: object,
        container: object,
        is_start_event: bool = False,
    ) -> None:
        parsed = self._parsed
        if stop_reason:
            parsed.add_finish(stop_reason)
        if container is not None:
            parsed.set_provider_field("container", container)
        counts, known = _COUNTS.read(usage), self._counts
        if counts[_OUTPUT] is not None:
            previous_count = None if self._is_count_from_start else known[_OUTPUT]
            parsed.has_running_count |= previous_count not in (None, 0, counts[_OUTPUT])
            self._is_count_from_start = is_start_event
            self._counter_at_usage = parsed.output_counter
        # The counts are running totals, and the last event omits those that have not changed. Some
        # gateways fill the input counts with zeros instead.
        first_new_index = 0 if any(counts[:_OUTPUT]) else _OUTPUT
        for index, count in enumerate(counts):
            if count is not None and (index >= first_new_index or known[index] is None):
                known[index] = count

    def _read_stop_details(self, details: object) -> None:
        parsed = self._parsed
        is_stopped_early = not parsed.finish_categories <= NATURAL_FINISHES
        if is_stopped_early and get_field(details, "resumption", "token"):
            parsed.finish_categories.add(FinishCategory.PAUSED)

    def close(self) -> None:
        input_tokens, cache_reads, cache_writes, output_tokens, total, thinking = self._counts
        parsed = self._parsed
        usage = create_usage(input_tokens, output_tokens, total, cache_reads, thinking)
        parsed.add_usage(usage, self._is_count_from_start)
        if parsed.has_counted_output and parsed.output_counter != self._counter_at_usage:
            parsed.has_running_count = True  # output followed the count
        parsed.uncounted_input_tokens = (cache_reads or 0) + (cache_writes or 0)

    def read_document(self, document: Document) -> None:
        parsed = self._parsed
        if error := document.find_error():
            parsed.halt_on(error)
        parsed.set_response_id(document.id)
        parsed.lacks_response_fields = document.content is None and not document.stop_reason
        listed = document.content if isinstance(document.content, list) else [document.content]
        self._document_content = content = [
            {"type": "text", "text": each} if isinstance(each, str) else each
            for each in listed
            if each
        ]
        parsed.add_thinking(_join_blocks(content, "thinking"))
        parsed.add_text(_join_blocks(content, "text"))
        for block in content:
            kind = get_text_field(block, "type")
            parsed.has_thinking_block |= kind in ("thinking", "redacted_thinking")
            if kind == "tool_use":
                finish_call(parsed, start_call(parsed, block), block.get("input"))
            elif kind == "fallback":
                abandon_calls(parsed)
            elif kind == "image":
                parsed.add_media()
            record_hosted_call(parsed, kind, block)
        if parsed.calls:
            check_object_arguments(parsed, "input")
        # Here the API lists the block whose stop, in a stream, would have set `incomplete`.
        for block in entries(document.incomplete_content):
            if block.get("type") == "incomplete_tool_use":
                start_call(parsed, {**block, "id": block.get("tool_use_id")})  # never finished
        self._read_metadata(document.stop_reason, document.usage, document.container)
        self._read_stop_details(document.stop_details)
        raise Halt(ReadOutcome.DONE_MARKER)

    def turn(self, calls: Sequence[ToolCall]) -> list[Message]:
        """The API rejects an empty text block, and an empty turn."""
        blocks = self._document_content or self.blocks.content()
        arguments = (call.arguments for call in calls)
        content = [
            {**block, "input": next(arguments)} if block.get("type") == "tool_use" else block
            for block in blocks
            if block.get("type") != "text" or block.get("text")
        ]
        return [{"role": "assistant", "content": content}] if content else []


def _join_blocks(content: list[Json], kind: str) -> str:
    return "".join(get_text_field(block, kind) for block in content if block.get("type") == kind)
