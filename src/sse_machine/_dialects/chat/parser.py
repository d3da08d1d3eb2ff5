"""Parses OpenAI's Chat Completions API, streaming or non-streaming, with its providers' variations.

It updates the parser state and decides nothing. `read` defines how a chunk is parsed, and
`read_fast_path` produces the same state faster for chunks that add only one delta.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from ..._json import exceeds_depth, get_field
from ..._types.enums import Halt, ReadOutcome, ToolKind
from ..._types.events import ToolCall, ToolProgress, Usage, create_usage
from ..._types.finish import categorize_finish_reason
from ..._types.rules import Rule
from ..._types.spec import CallSpec
from ..content import Text
from ..encoder import parse
from ..errors import ErrorReport, drop_blank_error, find_error, read_error
from ..parser import Message, Parser
from ..request_format import entries
from ..state import ParserState, PartialToolCall, TokenCountReader
from .calls import ChatCalls
from .choices import Choices, message_has_call
from .chunks import Choice, Chunk, Delta, Document, Envelope
from .content import contains_call, contains_media, extract_text, is_thought
from .document import as_choice
from .fast_path import Template, build_template, decode_fast
from .reasoning import ChatReasoning
from .splices import SpliceDetector

_CHOICE_KEYS = frozenset({"delta", "message", "finish_reason"})
_FUNCTION = ToolKind.FUNCTION
# Building a template costs more than decoding a chunk, and some providers' chunks never match one.
_TEMPLATE_INTERVAL = 8
_COUNTS = TokenCountReader(
    "prompt_tokens input_tokens",
    "completion_tokens output_tokens",
    "total_tokens",
    "prompt_tokens_details.cached_tokens cached_tokens prompt_cache_hit_tokens"
    " cache_read_input_tokens",
    "completion_tokens_details.reasoning_tokens reasoning_tokens",
)
_EMPTY_DELTAS = (Delta(), Delta(content=""))


class ChatParser(Parser):
    chunk_decoder = msgspec.json.Decoder(Chunk)
    document_decoder = msgspec.json.Decoder(Document)
    end_literal = b"[DONE]"
    comment_names = (b"ping",)

    __slots__ = (
        "_audio_id",
        "_call",
        "_calls",
        "_counter_at_usage",
        "_decoded_count",
        "_detail_text",
        "_reasoning",
        "_running_usage",
        "_splices",
        "_template",
        "_text",
        "_waiting_frame",
        "choices",
        "parsed",
        "repeats_role",
        "spec",
    )

    def __init__(self, parsed: ParserState, spec: CallSpec | None) -> None:
        self.parsed = parsed
        self.spec = spec
        self.choices = Choices(parsed, may_be_counter=spec is not None and not spec.many_choices)
        self.repeats_role = False  # a fast-path chunk has had a `role`
        self._splices = SpliceDetector(parsed)
        self._calls = ChatCalls(parsed, self._splices, spec.tools if spec else {})
        self._reasoning = ChatReasoning(parsed)
        self._running_usage: dict[str, Any] | None = None  # from the fast path, and not yet read
        # The fast path's last delta belongs to this call or, if there is none, to this text.
        self._call: PartialToolCall | None = None
        self._text = parsed.text
        self._detail_text: Text | None = None  # a reasoning detail's, which gets that delta too
        self._template: Template | None = None  # of the previous chunk
        self._decoded_count = 0  # the fast-path chunks that matched no template
        self._waiting_frame = b""
        self._audio_id: object = None
        self._counter_at_usage = 0  # `output_counter` at the last positive output count

    @staticmethod
    def matches_shape(name: bytes, fields: Mapping[str, Any]) -> bool:
        """A form or a poll has `choices` too."""
        choices = fields.get("choices")
        if choices == []:
            return "model" in fields or "usage" in fields
        return any(each.keys() & _CHOICE_KEYS for each in entries(choices))

    def read_fast_path(self, frames: list[Any], start: int) -> int:
        parsed, frame_index, count = self.parsed, start, len(frames)
        while frame_index < count:
            frame = frames[frame_index]
            if type(frame) is tuple or 2 * len(frame) > parsed.budget.remaining_bytes:
                break
            delta_text = self._template and self._template.extract_delta(frame)
            if not delta_text and (delta_text := self._parse_fast_chunk(frame)) is None:
                break
            if (call := self._call) is not None:
                parsed.events.append(ToolProgress(call.index, call.name, call.add(delta_text)))
            elif delta_text:
                parsed.add_fast_path_delta(self._text, delta_text)
                if self._detail_text is not None:
                    self._detail_text.add(delta_text)
            frame_index += 1
        parsed.data_events += frame_index - start
        return frame_index

    def _parse_fast_chunk(self, frame: bytes) -> str | None:
        """Apply all of a chunk except its delta text, and return that. `None` leaves the chunk to
        `read`."""
        parsed, self._template = self.parsed, None
        if self.choices.index is None or parsed.finish_count:
            return None  # the first chunk, and those after the finish, nearly always need `read`
        if len(frame) > parsed.shallow_size and exceeds_depth(frame, parsed.limits.depth):
            return None
        try:
            chunk = decode_fast(frame)
        except ValueError, RecursionError:
            return None
        (choice,) = chunk.choices
        delta = choice.delta
        if choice.index != self.choices.confirmed_index and not self.choices.confirm_index(
            choice.index
        ):
            return None
        if chunk.usage and not _has_count(chunk.usage):
            return None
        if chunk.usage and not parsed.has_running_count and _has_output_count(chunk.usage):
            return None  # `read` decides whether it is a running count
        thinking, occurrence_count, self._detail_text = (
            delta.reasoning_content or delta.reasoning,
            1,
            None,
        )
        if details := delta.reasoning_details:
            repeated = details[0].text or details[0].summary
            self._detail_text = self._reasoning.get_continued_text(details[0])
            if len(details) > 1 or not self._detail_text or (thinking and thinking != repeated):
                return None
            thinking, occurrence_count = repeated, 2 if thinking else 1
            if not thinking:
                return None
        if delta.tool_calls is None:
            self._call, self._text = None, parsed.thinking if thinking else parsed.text
            if self._text.pending_surrogate or (thinking and delta.content):
                return None
            delta_text = thinking or delta.content or ""
        else:
            (fragment,) = delta.tool_calls
            call = self._calls.by_index.get(fragment.index)
            if call is None or call.kind is not _FUNCTION:
                return None
            if thinking or delta.content or (fragment.id and fragment.id != call.id):
                return None
            self._call, delta_text, call.has_delta = call, fragment.function.arguments, True
        if delta.reasoning_content is not None:
            self._reasoning.as_reasoning_content = True
        if delta.reasoning and not delta.reasoning_content:
            self._reasoning.as_reasoning = True
        if chunk.usage:
            self._running_usage = chunk.usage
        if delta.role is not None:
            self.repeats_role = True
        if not self._splices.ids_repeat:
            self._splices.record_chunk_id(chunk.id)
        self._decoded_count += 1
        if self._decoded_count % _TEMPLATE_INTERVAL == 3 and (
            self._splices.ids_repeat or not chunk.id
        ):
            self._template = build_template(frame, delta_text, occurrence_count)
        return delta_text

    def read(self, name: bytes, chunk: Chunk) -> None:
        self._template = None
        if self._running_usage:
            self._read_running_usage()
        self._splices.record_chunk_id(chunk.id)
        choices, error = chunk.choices or [], self._find_error(chunk)
        output_counter = self.parsed.output_counter
        try:
            if choices:
                self._read_choices(choices)
        except Halt as halt:
            if not (error and halt.outcome is ReadOutcome.INVALID_FRAME):
                raise  # otherwise the provider's error is more informative
        has_output = self.parsed.output_counter != output_counter
        self._read_metadata(chunk, choices, chunk.usage, error, has_output)

    def read_document(self, document: Document) -> None:
        parsed = self.parsed
        parsed.set_response_id(document.id)
        document.error = drop_blank_error(document.error)
        error = self._find_error(document)
        choices = [as_choice(fields) for fields in document.choices or ()]
        for fields in document.choices or ():
            if not fields.get("message") and message_has_call(fields.get("delta")):
                # This is one chunk of a stream.
                parsed.add_unusable_fragment(Rule.UNSUPPORTED_CALL_FORM)
        parsed.lacks_response_fields = not choices
        if choices:
            self._read_choices(choices)
        self._read_metadata(document, choices, document.usage, error, has_output=True)
        raise Halt(ReadOutcome.DONE_MARKER)

    def _find_error(self, chunk: Envelope) -> ErrorReport | None:
        if chunk.error:
            return read_error(chunk.error)
        if "error" in (chunk.object, chunk.type):  # the chunk itself is the error object
            return find_error(parse(self.parsed.frame))
        return chunk.find_gateway_error()

    def _read_choices(self, choices: list[Choice]) -> None:
        parsed = self.parsed
        for choice in self.choices.select(choices):
            frame = parsed.frame if choice is choices[0] else self._waiting_frame
            if choice.delta is not None:
                if choice.delta not in _EMPTY_DELTAS:  # as in most first and last chunks
                    self._read_text(choice.delta)
                    self._read_calls(choice.delta, frame)
                if choice.message:  # it repeats the deltas, so a call in it must be among them
                    parsed.tool_seen |= message_has_call(choice.message)
            elif choice.message is not None:
                self._calls.restate(choice.message)
            if choice.finish_reason and choice.message and not parsed.text.utf8:
                # Some gateways stream a non-streaming response as one chunk.
                content = get_field(choice.message, "content")
                parsed.add_text(extract_text(content, "text", is_lenient=True))
            if choice.finish_reason:
                parsed.add_finish(choice.finish_reason)
        if self.choices.waiting:
            self._waiting_frame = parsed.frame

    def _read_text(self, delta: Delta) -> None:
        parsed, text, thinking, has_media = self.parsed, delta.content, "", False
        if text is None:
            text = ""
        elif not isinstance(text, str):
            thinking = extract_text(text, "thinking", is_lenient=parsed.is_document)
            text, has_media = (
                extract_text(text, "text", is_lenient=parsed.is_document),
                contains_media(text),
            )
        if delta.extra_content:
            # A non-streaming response has the flag too, on content that holds both thoughts and
            # text.
            if is_thought(delta.extra_content) and not parsed.is_document:
                text, thinking = "", thinking + text
            else:  # Gemini's signature for a turn without calls
                parsed.set_provider_field("extra_content", delta.extra_content)
        self._reasoning.read(delta, thinking)
        if text:
            parsed.add_text(text)
        if delta.refusal:
            parsed.refusal.add(delta.refusal)
        if delta.audio or delta.images or has_media:
            parsed.add_media()
            if (audio_id := get_field(delta.audio, "id")) and audio_id != self._audio_id:
                self._audio_id = audio_id
                parsed.set_provider_field("audio", {"id": audio_id})

    def _read_calls(self, delta: Delta, frame: bytes) -> None:
        parsed, legacy = self.parsed, delta.function_call
        if parsed.is_document:
            self._calls.read_document_calls(delta.tool_calls or [], legacy)
        else:
            for fragment in delta.tool_calls or ():
                self._calls.read(fragment, frame)
            if legacy and (legacy.name or legacy.arguments):
                # It has no id, and none is generated.
                parsed.add_unusable_fragment(Rule.UNSUPPORTED_CALL_FORM)
        if delta.content and contains_call(delta.content):
            parsed.add_unusable_fragment(Rule.UNSUPPORTED_CALL_FORM)

    def _read_metadata(
        self,
        chunk: Envelope,
        choices: list[Choice],
        usage: object,
        error: ErrorReport | None,
        has_output: bool,
    ) -> None:
        """Parse each choice's finish reasons, then the usage, then the error."""
        parsed = self.parsed
        usage = usage or (chunk.x_groq and get_field(chunk.x_groq, "usage"))
        for choice in choices:
            if choice.finish_reason and choice.finish_reason != parsed.finish_reason:
                parsed.add_finish_category(
                    choice.finish_reason, categorize_finish_reason(choice.finish_reason)
                )
            # OpenRouter reports `tool_calls` whenever there are any, and only this shows the
            # truncation.
            if choice.native_finish_reason:
                parsed.add_native_reason(choice.native_finish_reason)
            if choice.error:
                error = error or read_error(choice.error)
            usage = usage or choice.usage
        if usage:
            self._add_usage(create_usage(*_COUNTS.read(usage)), has_output)
        if error:
            parsed.halt_on(error)

    def _add_usage(self, usage: Usage, has_output: bool) -> None:
        """`has_output` is whether the chunk with this usage also has output."""
        parsed = self.parsed
        previous_count = parsed.usage and parsed.usage.output_tokens
        if usage.output_tokens:
            is_restated = previous_count == usage.output_tokens and parsed.has_counted_output
            # Some gateways fill every chunk with zeros, and send the count in a chunk of its own.
            is_placeholder = previous_count == 0 or is_restated
            if previous_count is not None and (has_output or not is_placeholder):
                parsed.has_running_count = True
            self._counter_at_usage = parsed.output_counter
        parsed.add_usage(usage, parsed.data_events == 1 and not parsed.has_output)

    def _read_running_usage(self) -> None:
        """Some providers put the usage so far on every chunk. Only the last of a run is read."""
        self.parsed.add_usage(create_usage(*_COUNTS.read(self._running_usage)))
        self._running_usage = None

    def close(self) -> None:
        if self._running_usage:
            self._read_running_usage()
        parsed = self.parsed
        if parsed.has_counted_output and parsed.output_counter != self._counter_at_usage:
            parsed.has_running_count = True  # output followed the count
        if not parsed.is_document:
            self.choices.close()
            if parsed.tool_seen:
                self._calls.close()
                self._splices.close()

    def turn(self, calls: Sequence[ToolCall]) -> list[Message]:
        text = str(self.parsed.text)
        message: Message = {"role": "assistant", "content": (text or None) if calls else text}
        message.update(self._reasoning.fields(text))
        if self.parsed.refusal.utf8:
            message["refusal"] = str(self.parsed.refusal)
        return [message | self._calls.fields(calls)]


def _has_count(usage: dict[str, Any]) -> bool:
    """Whether a usage surely replaces the one before it, which then need not be read."""
    count = usage.get("prompt_tokens")
    return type(count) is int and 0 <= count < 2**63


def _has_output_count(usage: dict[str, Any]) -> bool:
    return bool(usage.get("completion_tokens") or usage.get("output_tokens"))
