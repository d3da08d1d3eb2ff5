"""Parses Ollama's JSON lines. The terminal event is the line whose `done` is true.

The server parses the model's calls itself and sends each one complete, so a truncation loses only
the rest of a batch. At the token limit the server silently drops the call that it was parsing,
which only `done_reason` shows.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from ..._json import encode_json_text, get_field
from ..._types.enums import Halt, ReadOutcome, ToolKind
from ..._types.events import ToolCall, create_usage
from ..._types.finish import FinishCategory
from ..._types.rules import InvalidFrame, Rule
from ..._types.spec import CallSpec
from ..content import StoredJson
from ..errors import ErrorFields
from ..object_arguments import check_object_arguments
from ..parser import Message, Parser
from ..state import ParserState, as_token_count


class _Line(ErrorFields):
    done: Any = None
    done_reason: str | None = None
    prompt_eval_count: Any = None
    prompt_eval_cached_count: Any = None
    eval_count: Any = None


class _FastMessage(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    role: str = ""
    content: str = ""
    thinking: str = ""


class _FastLine(msgspec.Struct, gc=False, kw_only=True, forbid_unknown_fields=True):
    """A line with nothing but text or thinking. msgspec itself rejects one that has
    other fields."""

    model: str = ""
    created_at: str = ""
    message: _FastMessage
    done: bool
    remote_model: str = ""  # a local server adds these two for a model in Ollama's cloud
    remote_host: str = ""


_decode_fast = msgspec.json.Decoder(_FastLine).decode


class OllamaParser(Parser):
    chunk_decoder = document_decoder = msgspec.json.Decoder(_Line)

    __slots__ = ("_can_use_fast_path", "_entries", "_parsed")

    def __init__(self, parsed: ParserState, spec: CallSpec | None) -> None:
        self._parsed = parsed
        self._entries: list[StoredJson] = []  # each call as it was sent, without its arguments
        # Only after a line of the usual shape has passed the checks of dialect and depth, and never
        # while a surrogate is pending.
        self._can_use_fast_path = False

    @staticmethod
    def matches_shape(name: bytes, fields: Mapping[str, Any]) -> bool:
        message, has_state = fields.get("message"), "done" in fields or "done_reason" in fields
        return isinstance(message, dict) and (has_state or "tool_calls" in message)

    def read_fast_path(self, frames: list[Any], start: int) -> int:
        if not self._can_use_fast_path:
            return start
        parsed, frame_index = self._parsed, start
        while frame_index < len(frames):
            try:
                line = _decode_fast(frames[frame_index])  # its type allows no nested values
            except ValueError, TypeError:  # TypeError: a marked frame
                break
            message = line.message
            if line.done or len(frames[frame_index]) > parsed.budget.remaining_bytes:
                break
            if message.thinking:
                if message.content:
                    break
                parsed.add_fast_path_delta(parsed.thinking, message.thinking)
            elif message.content:
                parsed.add_fast_path_delta(parsed.text, message.content)
            frame_index += 1
        parsed.data_events += frame_index - start
        return frame_index

    def read_document(self, document: _Line) -> None:
        if isinstance(document.message, dict) or document.done is not None or document.find_error():
            self.read(b"", document)
        else:
            self._parsed.lacks_response_fields = True

    def read(self, name: bytes, line: _Line) -> None:
        parsed = self._parsed
        parsed.add_thinking(_as_text(get_field(line.message, "thinking")))
        parsed.add_text(_as_text(get_field(line.message, "content")))
        if get_field(line.message, "images"):
            parsed.add_media()
        has_pending_surrogate = parsed.text.pending_surrogate or parsed.thinking.pending_surrogate
        self._can_use_fast_path = (
            None not in (line.message, line.done) and not has_pending_surrogate
        )
        if (entries := get_field(line.message, "tool_calls")) not in (None, []):
            self._read_calls(entries)
            check_object_arguments(parsed, "arguments")
        if line.done_reason:
            # A request without messages only loads or unloads the model, and has no output.
            is_idle = line.done_reason in ("load", "unload") and not parsed.has_output
            parsed.add_finish(line.done_reason, FinishCategory.PAUSED if is_idle else None)
        counts = (line.prompt_eval_count, line.eval_count, line.prompt_eval_cached_count)
        input_tokens, output_tokens, cached_tokens = map(as_token_count, counts)
        parsed.add_usage(create_usage(input_tokens, output_tokens, None, cached_tokens, None))
        parsed.has_running_count |= parsed.has_counted_output and line.done is not True
        if error := line.find_error():
            parsed.halt_on(error)
        if not isinstance(line.message, dict | None):
            raise InvalidFrame(Rule.FIELD_TYPE)
        if line.done is True:
            if not line.done_reason:  # the server sends none when its runner has crashed
                parsed.finish_categories.add(FinishCategory.OTHER)
            raise Halt(ReadOutcome.DONE_MARKER)

    def _read_calls(self, entries: object) -> None:
        parsed = self._parsed
        if not isinstance(entries, list):
            raise InvalidFrame(Rule.FIELD_TYPE)
        for entry in entries:
            function = get_field(entry, "function")
            arguments = get_field(function, "arguments")
            if not (isinstance(entry, dict) and isinstance(function, dict | None)):
                raise InvalidFrame(Rule.FIELD_TYPE)
            if not isinstance(arguments, dict | None):
                raise InvalidFrame(Rule.FIELD_TYPE)
            # `index` is ignored: many versions of the server give every call the index 0.
            call = parsed.start_call(ToolKind.FUNCTION)
            call.needs_id, call.finished = False, True
            parsed.identify(call, entry.get("id"), get_field(function, "name"))
            parsed.add_arguments(
                call, encode_json_text(arguments or {})
            )  # Go writes an empty map as null
            rest = {**entry, "function": {**(function or {}), "arguments": None}}
            self._entries.append(StoredJson(rest, parsed.budget))

    def turn(self, calls: Sequence[ToolCall]) -> list[Message]:
        parsed = self._parsed
        message: Message = {"role": "assistant", "content": str(parsed.text)}
        if parsed.thinking.utf8:
            message["thinking"] = str(parsed.thinking)
        if calls:
            message["tool_calls"] = [entry.load() for entry in self._entries]
            for entry, call in zip(message["tool_calls"], calls, strict=True):
                entry["function"]["arguments"] = call.arguments
        return [message]


def _as_text(value: object) -> str:
    """Some gateways send a token that looks like a number or a boolean as one."""
    if isinstance(value, list | dict):  # a list of parts may contain an undetected call
        raise InvalidFrame(Rule.FIELD_TYPE)
    return "" if value is None else value if isinstance(value, str) else encode_json_text(value)
