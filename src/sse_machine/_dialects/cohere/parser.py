"""Parses Cohere's chat API, streaming or non-streaming.

The terminal event is `message-end`. A call is complete once `tool-call-end` has closed it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import msgspec

from ..._json import Json, encode_json_text, get_field
from ..._types.enums import Halt, ReadOutcome
from ..._types.events import ToolCall, create_usage
from ..._types.rules import InvalidFrame, Rule
from ..._types.spec import CallSpec
from ..blocks import BlockText, start_block_call
from ..errors import ErrorFields, read_error
from ..object_arguments import check_object_arguments
from ..parser import Message, Parser, get_object_field, get_request_arguments, get_text_field
from ..request_format import entries
from ..schemas import allows_empty_input
from ..state import ParserState, PartialToolCall, TokenCountReader

CALL_START, CALL_DELTA, CALL_END = "tool-call-start", "tool-call-delta", "tool-call-end"
START_EVENT, TERMINAL_EVENT = "message-start", "message-end"

_CONTENT = ("content-start", "content-delta")
_OWN_TYPES = (
    START_EVENT,
    TERMINAL_EVENT,
    CALL_START,
    CALL_DELTA,
    CALL_END,
    *_CONTENT,
    "tool-plan-delta",
)
_PLAN = "tool_plan"
# `billed_units` omits the tokens that Cohere adds itself, which count toward a cap.
_COUNTS = TokenCountReader(
    "tokens.input_tokens", "tokens.output_tokens", "", "cached_tokens", "tokens.reasoning_tokens"
)
_BLOCK_OVERHEAD = 200  # approximate bytes of memory for each block


class Event(ErrorFields):
    type: str | None = None
    id: Any = None
    index: int | None = None
    delta: Json | None = None


class Document(ErrorFields):
    id: Any = None
    finish_reason: str | None = None
    usage: Any = None


class CohereParser(Parser):
    chunk_decoder = msgspec.json.Decoder(Event)
    document_decoder = msgspec.json.Decoder(Document)

    __slots__ = ("_blocks", "_calls", "_parsed", "_texts", "_tools")

    def __init__(self, parsed: ParserState, spec: CallSpec | None) -> None:
        self._parsed = parsed
        self._tools = spec.tools if spec else {}
        self._calls: dict[int, PartialToolCall] = {}
        self._texts = {
            "thinking": BlockText(parsed.thinking, parsed.budget),
            "text": BlockText(parsed.text, parsed.budget),
        }
        # Each block's kind and index. `BlockText` compares by identity, so the tuples are interned.
        self._blocks: dict[tuple[str, object], tuple[str, object]] = {}

    @staticmethod
    def matches_shape(name: bytes, fields: Mapping[str, Any]) -> bool:
        if (fields.get("type") or name.decode("utf-8", "replace")) in _OWN_TYPES:
            return True
        return "finish_reason" in fields and get_field(fields.get("message"), "role") == "assistant"

    def read(self, name: bytes, event: Event) -> None:
        event.type = event.type or name.decode("utf-8", "replace")
        parsed, kind, index = self._parsed, event.type, event.index or 0
        if error := event.find_error():
            parsed.halt_on(error)
        delta = event.delta or {}
        message = get_object_field(delta, "message")
        if kind == CALL_START:
            if index in self._calls:
                parsed.add_violation(Rule.INDEX_REUSED)
            if not self._calls and index in parsed.block_indexes:
                parsed.block_indexes.clear()  # calls are indexed separately from content blocks
            parsed.add_block_index(index)
            self._calls[index] = self._start_call(get_object_field(message, "tool_calls"))
        elif kind == CALL_DELTA:
            self._extend_call(self._calls.get(index), get_object_field(message, "tool_calls"))
        elif message.get("tool_calls"):  # where no client looks for a call, and none is validated
            parsed.add_unusable_fragment(Rule.UNSUPPORTED_CALL_FORM)
        if kind in _CONTENT:
            if index not in parsed.block_indexes:
                parsed.budget.spend(_BLOCK_OVERHEAD)
                parsed.add_block_index(index)
            self._add_content(index, get_object_field(message, "content"))
        elif kind == "tool-plan-delta":
            self._add_text("thinking", _PLAN, get_text_field(message, _PLAN))
        elif kind == CALL_END and index in self._calls:
            self._calls[index].finished = True
        elif kind == CALL_END:  # the rest of that call was lost
            parsed.add_unusable_fragment(Rule.ORPHAN_FRAGMENT)
        elif kind == START_EVENT:
            # A gateway that retries upstream sends a second start event, which is harmless before
            # any output.
            parsed.spliced |= parsed.has_output
            parsed.set_response_id(event.id)
        elif kind == TERMINAL_EVENT:
            self._finish(
                get_text_field(delta, "finish_reason"), delta.get("usage"), delta.get("error")
            )

    def _add_content(self, index: int, content: Json) -> None:
        for kind in self._texts:
            self._add_text(kind, index, get_text_field(content, kind))

    def _add_text(self, kind: str, index: object, delta_text: str) -> None:
        if delta_text:
            parsed, block = self._parsed, (kind, index)
            if block not in self._blocks:
                parsed.budget.spend(_BLOCK_OVERHEAD)
            self._texts[kind].assign(self._blocks.setdefault(block, block))
            (parsed.add_text if kind == "text" else parsed.add_thinking)(delta_text)

    def _start_call(self, entry: Json) -> PartialToolCall:
        function = get_object_field(entry, "function")
        call = start_block_call(self._parsed, entry.get("id"), function.get("name"))
        # The model writes nothing for a call without arguments, so only the schema shows a loss.
        call.blank_is_empty = allows_empty_input(self._tools, call.name)
        if self._parsed.is_document and isinstance(function.get("arguments"), dict):
            self._parsed.add_arguments(call, encode_json_text(function["arguments"]))
        elif arguments := get_text_field(function, "arguments"):
            self._parsed.add_arguments(call, arguments)
        return call

    def _extend_call(self, call: PartialToolCall | None, entry: Json) -> None:
        if call is None or call.finished:
            return self._parsed.add_unusable_fragment(Rule.ORPHAN_FRAGMENT)
        function = get_object_field(entry, "function")
        if entry.get("id") not in (None, "", call.id):
            self._parsed.add_violation(Rule.IDENTITY_CHANGED)
        return self._parsed.add_arguments(call, get_text_field(function, "arguments"))

    def _finish(self, reason: str | None, usage: object, error: object) -> NoReturn:
        parsed = self._parsed
        if reason:
            parsed.add_finish(reason)
        parsed.add_usage(create_usage(*_COUNTS.read(usage)))
        if error:
            parsed.halt_on(read_error(error))
        raise Halt(ReadOutcome.DONE_MARKER)

    def read_document(self, document: Document) -> None:
        parsed = self._parsed
        if error := document.find_error():
            parsed.halt_on(error)
        parsed.set_response_id(document.id)
        message = document.message if isinstance(document.message, dict) else {}
        parsed.lacks_response_fields = not document.finish_reason  # Ollama's has a `message` too
        self._add_text("thinking", _PLAN, get_text_field(message, _PLAN))
        content = message.get("content")
        blocks = [{"text": content}] if isinstance(content, str) else entries(content)
        for index, block in enumerate(blocks):
            self._add_content(index, block)
        listed = message.get("tool_calls") or []
        if len(entries(listed)) != len(listed if isinstance(listed, list) else [listed]):
            raise InvalidFrame(Rule.FIELD_TYPE)
        for entry in listed:
            self._start_call(entry).finished = True
        if any(isinstance(get_field(entry, "function", "arguments"), dict) for entry in listed):
            check_object_arguments(parsed, "arguments")
        self._finish(document.finish_reason, document.usage, None)

    def turn(self, calls: Sequence[ToolCall]) -> list[Message]:
        """The API rejects an empty field, and an empty turn."""
        texts = self._texts["thinking"].by_block() | self._texts["text"].by_block()
        fields = {
            "content": [
                {"type": kind, kind: texts[kind, index]}
                for kind, index in self._blocks
                if index != _PLAN
            ],
            _PLAN: texts.get(("thinking", _PLAN)),
            "tool_calls": [*map(_build_call_entry, calls)],
        }
        non_empty = {key: value for key, value in fields.items() if value}
        return [{"role": "assistant", **non_empty}] if non_empty else []


def _build_call_entry(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": get_request_arguments(call)}
    return {"id": call.id, "type": "function", "function": function}
