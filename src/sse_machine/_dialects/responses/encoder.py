"""Responses events for an SDK. Some read a call's deltas, some its item, some the final output.

An SDK gets one start event, one response id and a terminal event that it knows. No call reaches it
in an event that is not validated, and `release.py` makes the validated ones canonical.
"""

from collections import deque
from collections.abc import Iterator, Sequence

import msgspec

from ..._framing.framing import EventFrame, NamedEvent
from ..._json import Json, get_field
from ..._types.events import ToolCall
from ..encoder import Encoder, ErrorNotice, build_openai_error, named, parse, parse_typed
from ..parser import Message
from .calls import get_item_key, is_search_item
from .events import (
    CALL_DELTAS,
    CALL_TEXTS,
    COMPLETED,
    CREATED,
    DONE,
    INCOMPLETE,
    ITEM_ADDED,
    ITEM_DONE,
)
from .items import is_placeholder
from .parser import ResponsesParser
from .release import Release, get_event_key, is_call

_ENVELOPE = ("id", "object", "created_at", "model", "background")
_MAX_PLACEHOLDER_EVENTS = 64
_DELTA_NAMES = {kind.encode() for kind in CALL_DELTAS}


class _Address(msgspec.Struct, gc=False):
    type: str = ""
    item_id: str | None = None
    output_index: int | float | None = None


_decode_address = msgspec.json.Decoder(_Address).decode


class ResponsesEncoder(Encoder):
    def __init__(self, parser: ResponsesParser) -> None:
        self._parser, self._parsed, self._calls = parser, parser.parsed, parser.calls
        self._non_call_keys: set[object] = (
            set()
        )  # the indexes, or else the ids, of items that are no calls
        self._start_envelope: Json | None = None  # the envelope of the first `response.created`
        self._is_restarted = False
        # Events of empty reasoning items at the stream's start. `response.created` discards them,
        # since an SDK raises on an item before it. Any other item shows that they were real.
        self._placeholder_events: deque[NamedEvent] = deque(maxlen=_MAX_PLACEHOLDER_EVENTS)
        self._is_at_start = parser.resumption is None

    def normalize(self, name: bytes, data: bytes) -> list[NamedEvent]:
        if self._parsed.spliced:
            return []  # the SDK would raise its own error at a second response, before the verdict
        event, unchanged = parse_typed(name, data)
        kind, response = event["type"], event.get("response") or {}
        events: list[NamedEvent] = []
        if kind == CREATED:
            if self._is_at_start:
                self._non_call_keys.clear()
                self._end_start()  # the returned placeholder events are discarded
            if self._start_envelope is not None:
                self._is_restarted = True
                return []
            self._start_envelope = {key: response[key] for key in _ENVELOPE if key in response}
        elif kind in (ITEM_ADDED, ITEM_DONE) and event.get("item"):
            if not is_call(self._calls, event["item"]):
                self._non_call_keys.add(get_event_key(event))
            if self._closes_withdrawn_call(event):
                events.append(named({**event, "type": ITEM_ADDED}))
        elif kind == DONE and response.get("status"):
            kind = event["type"] = COMPLETED if response["status"] == "completed" else INCOMPLETE
            unchanged = None
        is_terminal = kind in (COMPLETED, INCOMPLETE)
        if (response or is_terminal) and self._edit_response(response, is_terminal):
            event["response"], unchanged = response, None
        events.append(named(event, unchanged))
        if self._is_at_start and (is_terminal or "output_index" in event or "item" in event):
            is_reasoning = is_placeholder(event.get("item") or {}) or "reasoning" in kind
            if is_reasoning and not self._parsed.has_output:
                self._placeholder_events += events
                return []
            return self._end_start() + events
        return events

    def _end_start(self) -> list[NamedEvent]:
        events = list(self._placeholder_events)
        self._placeholder_events.clear()
        self._is_at_start = False
        return events

    def _closes_withdrawn_call(self, event: Json) -> bool:
        is_search = event["type"] == ITEM_DONE and is_search_item(event.get("item") or {})
        return is_search and get_event_key(event) in self._calls.withdrawn_indexes

    def _remove_withdrawn_calls(
        self, buffered: Sequence[NamedEvent], has_calls: bool
    ) -> list[NamedEvent]:
        """Remove each search's function call events, which a framework would execute."""
        remaining: list[NamedEvent] = []
        # Without calls, `buffered` is released as soon as a search closes, and lacks that event.
        open_indexes = set() if has_calls else set(self._calls.withdrawn_indexes)
        for name, data in reversed(buffered):
            event = parse(data)
            kind = event.get("type")
            if kind == ITEM_DONE and self._closes_withdrawn_call(event):
                open_indexes.add(get_event_key(event))
            elif kind in CALL_DELTAS or kind in CALL_TEXTS:
                if get_event_key(event) in open_indexes:
                    continue
            elif (
                kind == ITEM_ADDED
                and get_event_key(event) in open_indexes
                and is_call(self._calls, event.get("item"))
            ):
                open_indexes.remove(get_event_key(event))
                continue
            remaining.append((name, data))
        return remaining[::-1]

    def _edit_response(self, response: Json, is_terminal: bool) -> bool:
        """Change an event's response in place, and return whether anything had to be changed."""
        is_changed = False
        first_id = get_field(self._start_envelope, "id")
        if first_id and (self._is_restarted or not response.get("id")):
            # openai's stream helper raises if the id differs from the one that it saw first.
            response["id"], is_changed = first_id, True
        output = response.get("output") or []
        others = [item for item in output if is_terminal or not is_call(self._calls, item)]
        if len(others) < len(output):
            # The machine does not validate a snapshot, so no call may be forwarded in one.
            response["output"], is_changed = others, True
        return is_changed

    def normalize_fast_path(self, frames: Sequence[EventFrame]) -> Sequence[EventFrame]:
        """Some gateways send no names, and clients other than openai's may go by them."""
        if self._parsed.spliced:
            return []
        if self._is_at_start:
            return super().normalize_fast_path(frames)
        return [
            frame if isinstance(frame, tuple) else (_decode_address(frame).type.encode(), frame)
            for frame in frames
        ]

    def keep_alive_event(self, first_buffered: bytes) -> NamedEvent | None:
        """Before the start event there is none: openai's stream helper would raise."""
        if not self._start_envelope:
            return None
        number = parse(first_buffered).get("sequence_number")
        return named(
            {
                "type": "response.in_progress",
                "sequence_number": number - 1 if type(number) is int else 0,  # last forwarded
                "response": {**self._start_envelope, "status": "in_progress", "output": []},
            }
        )

    def build_placeholder_event(self, is_first: bool) -> NamedEvent:
        """OpenAI sends this event too. Its stream helper raises on one before the start event."""
        return named({"type": "keepalive", "sequence_number": 0})

    def is_argument_delta(self, name: bytes, data: bytes) -> bool:
        resumption = self._parser.resumption
        if name not in _DELTA_NAMES or (resumption and resumption.may_have_missed_calls):
            return False
        try:
            delta = _decode_address(data)
        except ValueError:  # half of a surrogate pair, or NaN
            return not self._calls.is_run_by_provider(get_event_key(parse(data)))
        return not self._calls.is_run_by_provider(
            get_item_key(delta.output_index, delta.item_id, None)
        )

    def release(
        self, buffered: Sequence[NamedEvent], calls: Sequence[ToolCall], turn: list[Message]
    ) -> Iterator[NamedEvent]:
        if self._calls.withdrawn_indexes:
            buffered = self._remove_withdrawn_calls(buffered, bool(calls))
        resumption = self._parser.resumption
        if not calls or (resumption and resumption.is_after_a_call):
            return iter(buffered)  # a resuming client must not get the start of a call twice
        return Release(self._calls, calls, self._non_call_keys).events(buffered, turn)

    def error_body(self, notice: ErrorNotice) -> Json:
        return {"error": build_openai_error(notice)}

    def error_events(self, notice: ErrorNotice) -> list[NamedEvent]:
        """Clients differ in where they look for an error's fields, and some ignore a failure."""
        error = build_openai_error(notice)
        flat = {"code": error["code"], "message": notice.message, "param": error.get("param")}
        # Codex reads only this one, and retries any code that it does not know to be permanent.
        is_known = notice.is_retryable or "code" in notice.provider_fields
        failure = error if is_known else error | {"code": "invalid_prompt", "reason": notice.code}
        response = {
            **(self._start_envelope or {}),
            "status": "failed",
            "error": failure,
            "output": [],
        }
        return [
            named({"type": "error", "sequence_number": 0, **flat, "error": error}),
            named({"type": "response.failed", "sequence_number": 1, "response": response}),
        ]
