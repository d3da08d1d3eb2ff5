"""Parses Gemini's chunks. The stream has no terminal event, so completion has two conditions.

They are a `finishReason` with no content after it, and then a clean EOF. The reason alone proves
nothing: when the model runs code, the server sends `STOP` and then continues.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import astuple

from ..._json import encode_json_text, exceeds_depth, get_field
from ..._types.enums import Halt, ReadOutcome
from ..._types.events import ToolCall, create_usage
from ..._types.finish import FinishCategory, categorize_finish_reason
from ..._types.rules import InvalidFrame, Rule
from ..._types.spec import CallSpec
from ..errors import ErrorReport, read_error
from ..object_arguments import check_object_arguments
from ..parser import Message, Parser
from ..state import ParserState, as_token_count
from .calls import GeminiCalls
from .chunks import Candidate, Chunk, Counts, FastChunk
from .keys import field, without
from .turn import TurnParts

# Gateways send the enums' zero values, which mean that there is no reason.
_NO_REASON = (
    None,
    "",
    0,
    "FINISH_REASON_UNSPECIFIED",
    "BLOCK_REASON_UNSPECIFIED",
    "BLOCKED_REASON_UNSPECIFIED",
)
# Google's older clients ask for enums as numbers. Higher ones differ between the two services.
_NUMBERED_REASONS: dict[object, str] = {1: "STOP", 2: "MAX_TOKENS", 3: "SAFETY", 4: "RECITATION"}
_NO_COUNTS = Counts()
# The last chunk is decoded twice once the fast path is tried, which a shorter stream cannot repay.
_FAST_PATH_START = 3
_decode_fast = msgspec.json.Decoder(FastChunk).decode


class GeminiParser(Parser):
    chunk_decoder = document_decoder = msgspec.json.Decoder(Chunk)

    __slots__ = ("_calls", "_is_finished", "_parsed", "_turn", "_usage", "response_id")

    def __init__(self, parsed: ParserState, spec: CallSpec | None) -> None:
        self._parsed = parsed
        self._turn = TurnParts(parsed)
        self._calls = GeminiCalls(parsed, self._turn, spec.tools if spec else {})
        self._is_finished = False  # a finish reason arrived, and no content since
        self.response_id: str | None = None  # the latest
        self._usage = _NO_COUNTS  # the last one with a valid count

    @property
    def usage(self) -> Counts:
        return Counts(*_get_valid_counts(self._usage))

    @staticmethod
    def matches_shape(name: bytes, fields: Mapping[str, Any]) -> bool:
        return any(key in fields for key in ("candidates", "promptFeedback", "usageMetadata"))

    def is_redundant_terminator(self, data: bytes) -> bool:
        return self._is_finished and data.strip() == b"[DONE]"

    def read_document(self, document: Chunk) -> None:
        self.read(b"", document)
        self._parsed.lacks_response_fields = not document.candidates
        if self._parsed.finish_count:
            raise Halt(ReadOutcome.DONE_MARKER)

    def read_fast_path(self, frames: list[Any], start: int) -> int:
        """Parses the deltas that extend the last part."""
        parsed, text = self._parsed, self._turn.open_text
        if parsed.data_events < _FAST_PATH_START or parsed.finish_count:
            return start
        if text is None or text.pending_surrogate:
            return start
        frame_index, count = start, len(frames)
        while frame_index < count:
            frame = frames[frame_index]
            if type(frame) is tuple or (size := len(frame)) > parsed.budget.remaining_bytes:
                break
            if size > parsed.shallow_size and exceeds_depth(frame, parsed.limits.depth):
                break
            try:
                chunk = _decode_fast(frame)
            except ValueError, RecursionError:
                break
            (part,) = chunk.candidates[0].content.parts
            if chunk.response_id != self.response_id or part.thought is (text is parsed.text):
                break
            if chunk.usage:
                self._record_usage(chunk.usage)
            if part.text:
                parsed.add_fast_path_delta(text, part.text)
            frame_index += 1
        parsed.data_events += frame_index - start
        return frame_index

    def _record_usage(self, usage: Counts) -> None:
        """Every chunk has usage, and Vertex omits the counts from all but the last."""
        count = usage.prompt_token_count
        if (type(count) is int and 0 <= count < 10**9) or (
            usage != _NO_COUNTS and Counts(*_get_valid_counts(usage)) != _NO_COUNTS
        ):
            self._usage = usage

    def read(self, name: bytes, chunk: Chunk) -> None:
        parsed = self._parsed
        if type(chunk.usage) is Counts:
            self._record_usage(chunk.usage)
        if chunk.response_id != self.response_id:
            self._read_response_id(chunk.response_id)
        is_first = True
        for candidate in chunk.candidates or ():
            parts = (candidate.content and candidate.content.parts) or ()
            if is_first and candidate.index in (0, None, "0"):
                is_first = False
                self._read_candidate(candidate, parts)
            else:
                parsed.multiple_choices = True
                if any(field(part, "functionCall") is not None for part in parts):
                    parsed.tool_seen = parsed.tool_in_other_choice = True
        if error := chunk.find_error():
            parsed.halt_on(error)
        if chunk.prompt_feedback and (block := _find_prompt_block(chunk.prompt_feedback)):
            parsed.is_prompt_blocked = not chunk.candidates
            parsed.halt_on(block)

    def _read_response_id(self, response_id: object) -> None:
        """A gateway that retries appends a second response, whose calls would join the first's."""
        parsed = self._parsed
        if response_id and isinstance(response_id, str):
            parsed.spliced |= parsed.tool_seen and self.response_id is not None
            parsed.set_response_id(response_id)
            self.response_id = response_id

    def _read_candidate(self, candidate: Candidate, parts: Sequence[Any]) -> None:
        parsed, awaits_result = self._parsed, False
        for part in parts:
            if not part:
                continue
            text, is_thought = part.get("text"), part.get("thought") is True
            if type(text) is str and len(part) == 1 + is_thought:  # only text, as in most parts
                if text:
                    self._turn.add_text(text, is_thought)
                    self._is_finished = awaits_result = False
            elif self._read_part(part):
                self._is_finished = False
                awaits_result = field(part, "executableCode") is not None
        if parsed.calls and any(field(part, "functionCall", "args") for part in parts):
            check_object_arguments(parsed, "args")
        if candidate.finish_reason not in _NO_REASON:
            reason = _NUMBERED_REASONS.get(candidate.finish_reason, str(candidate.finish_reason))
            parsed.add_finish(reason)
            self._is_finished = not (
                awaits_result and categorize_finish_reason(reason) is FinishCategory.NATURAL
            )
            # A request with this token continues a response that ended with `CONTINUATION`.
            parsed.set_provider_field("continuationToken", candidate.continuation_token)
            parsed.is_resumable = bool(candidate.continuation_token)

    def _read_part(self, part: dict[str, Any]) -> bool:
        """Return whether the part is content. An empty text or a bare signature is not."""
        text, is_thought = part.get("text"), bool(part.get("thought"))
        if isinstance(text, (list, dict)):
            raise InvalidFrame(Rule.FIELD_TYPE)
        if not (text is None or isinstance(text, str)):
            text = encode_json_text(text)  # a gateway parsed the token as a number or a boolean
        if field(part, "functionCall") is not None:
            if text:
                self._turn.add_text(text, is_thought)
            self._calls.read(part)
            return True
        extra_fields = without(part, "text", "thought")
        is_other_output = bool(
            extra_fields and without(extra_fields, "thoughtSignature", "partMetadata")
        )
        self._parsed.side_output += is_other_output
        if is_other_output and field(part, "executableCode"):
            self._parsed.has_hosted_call = True  # its sandbox has no state and no network
        if is_other_output and isinstance(tool_call := field(part, "toolCall"), dict):
            self._parsed.add_hosted_call(field(tool_call, "toolType"))
        if is_other_output and not is_thought:
            self._parsed.has_media |= bool(field(part, "inlineData") or field(part, "fileData"))
        if text is not None:
            self._turn.add_text(text, is_thought, extra_fields)
        elif extra_fields:
            self._turn.add_other(without(part))
        return bool(text) or is_other_output

    def end(self) -> None:
        if self._is_finished:
            raise Halt(ReadOutcome.DONE_MARKER)

    def close(self) -> None:
        parsed = self._parsed
        parsed.continues_after_finish = parsed.finish_count > 0 and not self._is_finished
        prompt, output, thoughts, total, cached, tool_results = _get_valid_counts(self._usage)
        input_tokens = prompt if tool_results is None else tool_results + (prompt or 0)
        # Gemini counts thoughts separately, although they are billed and capped as output.
        output_tokens = output if thoughts is None else thoughts + (output or 0)
        parsed.add_usage(create_usage(input_tokens, output_tokens, total, cached, thoughts))

    def turn(self, calls: Sequence[ToolCall]) -> list[Message]:
        """The API rejects a turn without parts."""
        message = self._turn.build_message(calls)
        return [message] if message["parts"] else []


def _get_valid_counts(counts: Counts) -> list[int | None]:
    return [None if each is None else as_token_count(each) for each in astuple(counts)]


def _find_prompt_block(feedback: object) -> ErrorReport | None:
    """A blocked prompt comes with the status 200, and would be blocked again."""
    reason = get_field(feedback, "blockReason")
    if reason in _NO_REASON:
        return None
    report = read_error({"code": reason, "message": get_field(feedback, "blockReasonMessage")})
    return ErrorReport(report.provider_error, report.labels, is_permanent=True)
