"""Rewrites Cohere events, so that clients and frameworks assemble what was validated.

pydantic-ai reads no arguments in a call's start, and LangChain gives each delta to the last call.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..._framing.framing import NamedEvent
from ..._json import Json, get_field
from ..._types.events import ToolCall
from ..blocks import BufferedCall, normalize_calls, split_arguments
from ..encoder import Encoder, ErrorNotice, named, parse, parse_typed
from ..parser import Message
from .parser import CALL_DELTA, CALL_END, CALL_START, TERMINAL_EVENT

_CALL_NAMES = {kind.encode() for kind in (CALL_START, CALL_DELTA, CALL_END)}


class CohereEncoder(Encoder):
    # The Python client skips every event that it cannot read, and raises for none that it can.
    aborts_after_error = True

    def normalize(self, name: bytes, data: bytes) -> list[NamedEvent]:
        event, unchanged = parse_typed(name, data)
        return [encode_for_client(event, unchanged if event["type"] else data)]

    def keep_alive_event(self, first_buffered: bytes) -> NamedEvent | None:
        """No client of this API has a timer that waits for events."""
        return None

    def is_argument_delta(self, name: bytes, data: bytes) -> bool:
        return name == CALL_DELTA.encode()

    def release(
        self, buffered: Sequence[NamedEvent], calls: Sequence[ToolCall], turn: list[Message]
    ) -> Iterable[NamedEvent]:
        return normalize_calls(buffered, _find_buffered_calls(buffered), calls)

    def error_body(self, notice: ErrorNotice) -> Json:
        return {"message": notice.message, "error_type": notice.code}

    def error_events(self, notice: ErrorNotice) -> list[NamedEvent]:
        error = {"error": notice.message, "error_type": notice.code}
        delta = {"finish_reason": "ERROR", "usage": {}, **error}
        return [encode_for_client({"type": TERMINAL_EVENT, "delta": delta})]


def encode_for_client(event: Json, unchanged: bytes | None = None) -> NamedEvent:
    """Node's client reads one line of data, and ends the stream at a line with `[DONE]`."""
    name, data = named(event, unchanged)
    return name, data.replace(b"\n", b" ").replace(b"[DONE]", rb"[DONE\u005d")


@dataclass
class _BufferedCall(BufferedCall):
    is_sequential: bool = True

    def is_canonical(self) -> bool:
        return self.is_sequential and _get_function(self.start).get("arguments") == ""

    def rewritten(self, start: NamedEvent, arguments: str) -> Iterator[NamedEvent]:
        index, entry = self.start.get("index") or 0, _get_entry(self.start)

        def event(kind: str, call: Json) -> NamedEvent:
            delta = {"message": {"tool_calls": call}}
            return encode_for_client({"type": kind, "index": index, "delta": delta})

        function = {**entry["function"], "arguments": ""}
        yield event(CALL_START, {**entry, "type": "function", "function": function})
        for delta_text in split_arguments(arguments):
            yield event(CALL_DELTA, {"function": {"arguments": delta_text}})
        yield named({"type": CALL_END, "index": index})


def _find_buffered_calls(buffered: Sequence[NamedEvent]) -> list[_BufferedCall]:
    calls: dict[int, _BufferedCall] = {}
    current = None  # the call that has started last, until it ends
    for event_index, (name, data) in enumerate(buffered):
        if name not in _CALL_NAMES:
            continue
        event = parse(data)
        index = event.get("index") or 0
        if event["type"] == CALL_START:
            current = calls[index] = _BufferedCall(event, event_index)
        call = calls[index]
        if call is not current or type(event.get("index")) is not int:
            call.is_sequential = False
            if current:  # the other call is rewritten, and must not be inserted inside this one
                current.is_sequential = False
        if event_index != call.event_index:
            call.remainders[event_index] = []
        if event["type"] == CALL_DELTA:
            call.fragments.append(_get_function(event).get("arguments"))
        elif event["type"] == CALL_END and call is current:
            current = None
    return list(calls.values())


def _get_entry(event: Json) -> Json:
    return get_field(event, "delta", "message", "tool_calls") or {}


def _get_function(event: Json) -> Json:
    return _get_entry(event).get("function") or {}
