"""Parses OpenAI's Responses API, streaming or non-streaming.

It updates the parser state and decides nothing. `read` defines how an event is parsed, and
`read_fast_path` produces the same state faster for events that add at most one delta.
"""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import msgspec

from ..._json import encode_json_text, exceeds_depth, get_field
from ..._types.enums import Halt, ReadOutcome
from ..._types.events import ToolCall, ToolProgress, Usage, create_usage
from ..._types.finish import (
    FAILED_FINISHES,
    NATURAL_FINISHES,
    FinishCategory,
    categorize_finish_reason,
)
from ..._types.spec import CallSpec
from ..encoder import parse
from ..errors import ErrorReport, drop_blank_error, read_error
from ..parser import PENDING_STATUSES, UNFINISHED_STATUSES, Message, Parser, require_text
from ..state import ParserState, TokenCountReader
from . import events as names
from .calls import ItemKey, ResponsesCalls, get_item_key
from .events import CALL_DELTAS, TEXT_DELTA, Document, Event, FastEvent, Response
from .items import OutputItems, is_placeholder
from .request import ResponsesRequests
from .resumption import Resumption

_TERMINAL_EVENTS = (names.COMPLETED, names.INCOMPLETE, names.FAILED)
_RESPONSE_TYPES = (names.CREATED, names.DONE, *_TERMINAL_EVENTS)
_TEXT_DELTAS = frozenset({TEXT_DELTA, *names.THINKING_DELTAS})
_READ_TYPES = {
    *(*_TEXT_DELTAS, names.REFUSAL_DELTA, *CALL_DELTAS, *names.CALL_TEXTS),
    *(names.ITEM_ADDED, names.ITEM_DONE, *_RESPONSE_TYPES),
}
_FINAL_STATUSES = ("completed", "incomplete", "failed")
_STATUSES = (*PENDING_STATUSES, *_FINAL_STATUSES, "cancelled")
_FAST_TYPES = {kind.encode(): kind for kind in get_args(FastEvent.__annotations__["type"])}
_COUNTS = TokenCountReader(
    "input_tokens prompt_tokens",
    "output_tokens completion_tokens",
    "total_tokens",
    "input_tokens_details.cached_tokens",
    "output_tokens_details.reasoning_tokens",
)
_decode_fast = msgspec.json.Decoder(FastEvent).decode


class ResponsesParser(Parser):
    chunk_decoder = msgspec.json.Decoder(Event)
    document_decoder = msgspec.json.Decoder(Document)

    __slots__ = (
        "_has_item",
        "_has_start_event",
        "_items",
        "_retrieval_spec",
        "calls",
        "parsed",
        "resumption",
    )

    def __init__(self, parsed: ParserState, spec: CallSpec | None) -> None:
        self.parsed = parsed
        self.calls = ResponsesCalls(parsed, spec.tools if spec else None)
        self._items = OutputItems(parsed, self.calls.get_call_kind)
        self._has_item = self._has_start_event = False
        self._retrieval_spec = spec if spec and spec.is_fetched else None
        # A retrieved stream counts as resumed, unless its start event comes.
        self.resumption = Resumption(parsed, self.calls) if self._retrieval_spec else None

    @staticmethod
    def matches_shape(name: bytes, fields: Mapping[str, Any]) -> bool:
        kind = fields.get("type") or name.decode("utf-8", "replace")
        is_event = isinstance(kind, str) and kind.startswith("response.")
        return is_event or fields.get("object") == "response"

    def read_fast_path(self, frames: list[Any], start: int) -> int:
        """A named event is parsed only if its name equals its type, so it needs no re-encoding."""
        parsed = self.parsed
        # The dispatcher must see the first event's dialect, and a resumption its first item.
        if not parsed.data_events or (self.resumption and self.resumption.first is None):
            return start
        frame_index, count = start, len(frames)
        while frame_index < count:
            frame, named = frames[frame_index], None
            if type(frame) is tuple:
                name, frame = frame
                if (named := _FAST_TYPES.get(name)) is None:
                    break
            if (size := len(frame)) > parsed.budget.remaining_bytes or (
                size > parsed.shallow_size and exceeds_depth(frame, parsed.limits.depth)
            ):
                break
            try:
                event = _decode_fast(frame)
            except ValueError, RecursionError:
                break
            kind = event.type
            if named != kind and named:
                break
            if kind in _TEXT_DELTAS:
                text = parsed.text if kind == TEXT_DELTA else parsed.thinking
                if text.pending_surrogate:
                    break
                if event.delta:
                    parsed.add_fast_path_delta(text, event.delta)
            elif kind in CALL_DELTAS:
                index = event.output_index
                call = self.calls.by_item_key.get(event.item_id or "" if index is None else index)
                if call is None or call.finished or call.kind is not CALL_DELTAS[kind]:
                    break
                parsed.events.append(ToolProgress(call.index, call.name, call.add(event.delta)))
            elif event.delta:
                parsed.side_output += 1
            frame_index += 1
        parsed.data_events += frame_index - start
        return frame_index

    def read(self, name: bytes, event: Event) -> None:
        event.type = event.type or name.decode("utf-8", "replace")
        parsed, kind = self.parsed, event.type
        if error := self._find_error(event):
            parsed.halt_on(error)
        if self.resumption and self.resumption.consume_fragment(event):
            return
        if kind not in _READ_TYPES:
            if event.delta:  # audio, or a tool that the provider runs
                parsed.side_output += 1
                parsed.has_media |= "audio" in kind
        elif kind == TEXT_DELTA:
            parsed.add_text(require_text(event.delta))
        elif kind in names.THINKING_DELTAS:
            parsed.add_thinking(require_text(event.delta))
        elif kind == names.REFUSAL_DELTA:
            parsed.refusal.add(require_text(event.delta))
        elif kind in CALL_DELTAS:
            self.calls.extend(_get_item_key(event), CALL_DELTAS[kind], require_text(event.delta))
        elif call_kind := names.CALL_TEXTS.get(kind):
            complete_text = require_text(getattr(event, names.CALL_KEYS[call_kind]))
            self.calls.restate(_get_item_key(event), call_kind, complete_text)
        elif kind == names.ITEM_ADDED and event.item:
            self._has_item |= self._has_start_event or not is_placeholder(event.item)
            self.calls.add(_get_item_key(event), event.item)
            self._items.record_hosted_call(event.item)
        elif kind == names.ITEM_DONE and event.item:
            self._has_item |= self._has_start_event or not is_placeholder(event.item)
            self.calls.finish(_get_item_key(event), event.item)
            self._items.add_done(event.item)
        elif kind in _RESPONSE_TYPES:
            self._read_response(kind, event.response or Response())

    def _find_error(self, event: Event | Document) -> ErrorReport | None:
        if event.error:
            return read_error(event.error)
        if "error" in (event.type, event.object):  # the event itself is the error object
            return read_error(parse(self.parsed.frame))
        return event.find_gateway_error()

    def _read_response(self, kind: str, response: Response) -> None:
        parsed = self.parsed
        if kind == names.CREATED:
            # A gateway that retries upstream sends a second start event, which is harmless before
            # any output.
            parsed.spliced |= self._has_item or parsed.has_output
            if self._items.has_done_item and not parsed.spliced:  # those are placeholders
                self._items = OutputItems(parsed, self.calls.get_call_kind)
            self._has_start_event, self.resumption = True, None
            self._read_envelope(response)
        elif kind == names.DONE and not response.status:
            # It proves nothing, but a call that shows only here must not go undetected.
            parsed.tool_seen |= any(map(self.calls.get_call_kind, response.output or ()))
            parsed.add_usage(_read_usage(response.usage))
        else:
            self._read_final_state(kind, response)
            raise Halt(ReadOutcome.DONE_MARKER)

    def read_document(self, document: Document) -> None:
        status = document.status
        document.status = (
            status if isinstance(status, str) else encode_json_text(status) if status else ""
        )
        status = document.status.lower()
        # Error pages have a `status` too.
        has_status = status in _STATUSES or (status and document.object == "response")
        self.parsed.lacks_response_fields = document.output is None and not has_status
        document.output = [item for item in document.output or () if isinstance(item, dict)]
        document.error = drop_blank_error(document.error)
        self.resumption = None
        if self._retrieval_spec and status in UNFINISHED_STATUSES:
            others = [item for item in document.output if not self.calls.get_call_kind(item)]
            self.parsed.report_job("output", document.output, others)
            document.output = others
        if not document.error and (error := self._find_error(document)):
            self.parsed.halt_on(error)
        self._read_final_state(names.COMPLETED, document)
        # With calls, the validator treats any status but `completed` as a truncation.
        if self.parsed.tool_seen or status in ("", *_FINAL_STATUSES):
            raise Halt(ReadOutcome.DONE_MARKER)
        self.parsed.is_pending = self.parsed.is_job_report or status in PENDING_STATUSES

    def _read_final_state(self, kind: str, response: Document) -> None:
        parsed, status = self.parsed, response.status or ""
        error = drop_blank_error(response.error)
        has_failed = kind == names.FAILED or status.lower() == "failed" or error
        detail = _as_reason(get_field(response.incomplete_details, "reason"))
        category = _categorize_status(kind, status, detail)
        try:
            self._read_envelope(response)
            if not has_failed:
                self.calls.finish_all(response.output or [])
                if self.resumption:
                    self.resumption.finalize(response.output or [])
                self._items.add_final(response.output or [])
        finally:  # a rejection keeps these too
            if status or category is not FinishCategory.NATURAL:
                parsed.add_finish(status or kind.removeprefix("response."), category)
            parsed.add_usage(_read_usage(response.usage))
        if has_failed:
            parsed.halt_on(read_error(error))
        if response.stop_reason:  # left by gateways over a chat model
            parsed.add_native_reason(_as_reason(response.stop_reason))

    def _read_envelope(self, response: Document) -> None:
        parsed = self.parsed
        parsed.replace_response_id(response.id)
        if self._retrieval_spec:
            document = parse(parsed.frame)
            echo = document if parsed.is_document else document.get("response") or {}
            spec = parsed.echoed_spec or self._retrieval_spec
            parsed.echoed_spec = ResponsesRequests().with_echo(spec, echo)
        if response.conversation:
            parsed.set_provider_field("conversation", response.conversation)

    def turn(self, calls: Sequence[ToolCall]) -> list[Message]:
        return self._items.turn(calls)


def _categorize_status(kind: str, status: str, detail: str) -> FinishCategory:
    """The finish category of `status`. `detail` is the reason that an incomplete response gives."""
    if kind == names.COMPLETED and status == "completed" and not detail:
        return FinishCategory.NATURAL
    if kind == names.FAILED or categorize_finish_reason(status) in FAILED_FINISHES:
        return FinishCategory.FAILED
    if detail:
        return (
            FinishCategory.OTHER
            if categorize_finish_reason(detail) in NATURAL_FINISHES
            else categorize_finish_reason(detail)
        )
    is_completed = kind != names.INCOMPLETE and status.lower() in ("", "completed")
    return FinishCategory.NATURAL if is_completed else FinishCategory.OTHER


def _get_item_key(event: Event) -> ItemKey:
    return get_item_key(event.output_index, event.item_id, event.item)


def _as_reason(reason: object) -> str:
    return reason if isinstance(reason, str) else ""


def _read_usage(usage: object) -> Usage:
    return create_usage(*_COUNTS.read(usage))
