"""Releases the buffered events of a Responses stream, with every validated call in canonical form.

Canonical events are those that OpenAI sends: added, deltas, their concatenation, and done, all with
the same ids and arguments. Frameworks read different ones, so each must match the validated call.

If all the calls' events are canonical, they are forwarded unchanged. Otherwise all are replaced,
each call at the index of its first event, and the final output is rewritten to match.
"""

from collections.abc import Iterator, Sequence
from itertools import count

import msgspec

from ..._framing.framing import NamedEvent
from ..._json import Json, get_field
from ..._types.enums import Halt, ToolKind
from ..._types.events import ToolCall
from ..encoder import get_arguments_text, named, parse
from ..parser import Message
from .calls import ItemKey, ResponsesCalls, get_item_key
from .events import (
    CALL_DELTAS,
    CALL_KEYS,
    CALL_PREFIXES,
    CALL_TEXTS,
    ITEM_ADDED,
    ITEM_DONE,
    get_call_id_key,
)

_ITEM_TYPES = {ToolKind.FUNCTION: "function_call", ToolKind.CUSTOM: "custom_tool_call"}


class CallEvents:
    def __init__(self, call: ToolCall) -> None:
        self.first_event_index = float("inf")  # among the buffered events
        self.event_count = 0
        self.index: int | None = None
        self.item: Json = {}
        self._call = call
        self._key = CALL_KEYS.get(call.kind, "")
        self._text = get_arguments_text(call)
        self._fragments: list[str] = []
        self._last_type = ""  # excluding deltas
        self._is_in_order = True

    def record_event(self, event_index: int, event: Json) -> None:
        kind, index = event["type"], event.get("output_index")
        self._is_in_order &= type(index) is int
        if kind in CALL_DELTAS:
            self.record_delta(event.get("item_id"), event.get("delta") or "")
            return
        if not self.event_count:
            self.first_event_index, self.index = event_index, index if type(index) is int else None
        if kind in CALL_TEXTS:
            self._is_in_order &= self._last_type == ITEM_ADDED
            self._is_in_order &= event.get(self._key) == self._text
            self._is_in_order &= event.get("name") in (None, self._call.name)
            self._is_in_order &= event.get("item_id") == self.item.get("id")
        else:
            self._is_in_order &= self._matches_call(
                event["item"], self._text if kind == ITEM_DONE else ""
            )
            self._is_in_order &= self._last_type != ITEM_DONE
            self._is_in_order &= (kind == ITEM_ADDED) == (not self.item)
            self.item |= event["item"]
        self.event_count += 1
        self._last_type = kind

    def record_delta(self, delta_item_id: str | None, text: str) -> None:
        if self._last_type != ITEM_ADDED or delta_item_id != self.item.get("id"):
            self._is_in_order = False
        self._fragments.append(text)
        self.event_count += 1

    def _matches_call(self, item: Json, text: str) -> bool:
        call = self._call
        has_other_id = self.item and item.get("id") != self.item.get("id")
        if has_other_id or item.get(get_call_id_key(item)) != call.id:
            return False
        if call.kind is ToolKind.BUILTIN:
            return True  # the parser has compared these
        sent = item.get("name"), item.get("namespace") or None, item.get(self._key)
        return sent == (call.name, call.namespace, text)

    def is_canonical(self, final_item: Json) -> bool:
        """Added, filled, done and repeated in the final output, with the same arguments
        each time."""
        is_filled = self._call.kind is ToolKind.BUILTIN or "".join(self._fragments) == self._text
        is_done = self._is_in_order and self._last_type == ITEM_DONE
        return is_filled and is_done and self._matches_call(final_item, self._text)

    def merge_final_item(self, final_item: Json) -> None:
        """Make `item` the validated call, plus the provider's other fields."""
        call = self._call
        if call.kind is ToolKind.BUILTIN:
            self.item = dict(call.arguments)
        else:
            validated = {"type": _ITEM_TYPES[call.kind], "name": call.name, self._key: self._text}
            self.item |= final_item | validated
        if not isinstance(self.item.get("id"), str | None):
            del self.item["id"]  # the parser does not read it in the final output
        self.item[get_call_id_key(self.item)] = call.id
        if call.namespace:
            self.item["namespace"] = call.namespace
        if "status" in self.item:
            self.item["status"] = "completed"

    def rebuild(self, sequence_number: object) -> Iterator[NamedEvent]:
        location = {"sequence_number": sequence_number, "output_index": self.index}
        if self._call.kind is ToolKind.BUILTIN or not item_id(self.item):
            # Frameworks match deltas by the item's id, so without one the call is sent complete.
            yield named({"type": ITEM_ADDED, **location, "item": self.item})
        else:
            prefix = CALL_PREFIXES[self._call.kind]
            item_location = {**location, "item_id": self.item["id"]}
            empty = {**self.item, self._key: "", "status": "in_progress"}
            yield named({"type": ITEM_ADDED, **location, "item": empty})
            yield named({"type": f"{prefix}.delta", **item_location, "delta": self._text})
            yield named({"type": f"{prefix}.done", **item_location, self._key: self._text})
        yield named({"type": ITEM_DONE, **location, "item": self.item})


def item_id(item: Json | None) -> str:
    found = get_field(item, "id")
    return found if isinstance(found, str) else ""


class _Delta(msgspec.Struct, gc=False):
    """Nearly every buffered event is one of these, and need not be decoded as a dict."""

    type: str
    delta: str
    item_id: str
    output_index: int


_decode_delta = msgspec.json.Decoder(_Delta).decode


class Release:
    def __init__(self, parser: ResponsesCalls, calls: Sequence[ToolCall], taken: set[object]):
        self._parser = parser
        self._by_id = {call.id: CallEvents(call) for call in calls}
        self._calls = [*self._by_id.values()]
        self._taken = taken  # indexes and item ids that no further call may have

    def events(self, buffered: Sequence[NamedEvent], turn: list[Message]) -> Iterator[NamedEvent]:
        """`buffered` ends with the terminal event."""
        call_event_indexes, terminal_event = self._group_events(buffered), parse(buffered[-1][1])
        output = get_field(terminal_event, "response", "output") or ()
        final = [item for item in output if is_call(self._parser, item)]
        if self._is_canonical(final, len(call_event_indexes)):
            yield from buffered
            return
        self._complete_items(final)
        waiting, last = self._calls[::-1], len(buffered) - 1
        for event_index, event in enumerate(buffered):
            while waiting and (waiting[-1].first_event_index <= event_index or event_index == last):
                yield from waiting.pop().rebuild(parse(event[1]).get("sequence_number", 0))
            if event_index == last:
                response = {
                    **(terminal_event.get("response") or {}),
                    "output": self._build_output(turn),
                }
                yield named({**terminal_event, "response": response})
            elif event_index not in call_event_indexes:
                yield event

    def _group_events(self, buffered: Sequence[NamedEvent]) -> set[int]:
        """Assign each call the events that identify it. Return the indexes of all call events."""
        event_indexes: set[int] = set()
        by_item_key: dict[object, CallEvents | None] = {}
        for event_index, (_, data) in enumerate(buffered):
            delta = _as_delta(data)
            if delta and (call := by_item_key.get(delta.output_index)):
                event_indexes.add(event_index)
                call.record_delta(delta.item_id, delta.delta)
                continue
            event = parse(data)
            kind = event["type"]
            if kind in (ITEM_ADDED, ITEM_DONE):
                if not is_call(self._parser, event.get("item")):
                    by_item_key.pop(get_event_key(event), None)
                    continue
                item = event["item"]
                by_item_key[get_event_key(event)] = self._by_id.get(item.get(get_call_id_key(item)))
            elif not (kind in CALL_DELTAS or kind in CALL_TEXTS) or (
                self._parser.is_run_by_provider(get_event_key(event))
            ):
                continue
            event_indexes.add(event_index)
            if call := by_item_key.get(get_event_key(event)):
                call.record_event(event_index, event)
        return event_indexes

    def _is_canonical(self, final: list[Json], event_count: int) -> bool:
        calls = self._calls
        indexes = {call.index for call in calls} - self._taken
        item_ids = {item_id(call.item) for call in calls}
        return (
            len(final) == len(indexes) == len(item_ids) == len(calls)
            and sum(call.event_count for call in calls) == event_count
            and all(map(CallEvents.is_canonical, calls, final, strict=False))
        )

    def _complete_items(self, final: list[Json]) -> None:
        """Give each call one complete item, and an index and an item id that no other has."""
        final_by_id = {item.get(get_call_id_key(item)): item for item in final}
        claimed = self._taken | {call.index for call in self._calls}
        free = (index for index in count() if index not in claimed)
        for call_id, call in self._by_id.items():
            call.merge_final_item(final_by_id.get(call_id, {}))
            if call.index is None or call.index in self._taken:
                call.index = next(free)
            if item_id(call.item) in self._taken:
                call.item.pop("id", None)
            self._taken |= {call.index, item_id(call.item)}

    def _build_output(self, turn: list[Message]) -> list[Json]:
        """All items, since a framework that finds any in the final output looks no further."""
        remaining = (call.item for call in self._calls)
        items = [item for item in turn if "type" in item]
        merged = [next(remaining) if is_call(self._parser, item) else item for item in items]
        return [*merged, *remaining]


def _as_delta(data: bytes) -> _Delta | None:
    try:
        delta = _decode_delta(data)
    except ValueError:
        return None
    return delta if delta.type in CALL_DELTAS else None


def is_call(parser: ResponsesCalls, item: Json | None) -> bool:
    try:
        return bool(item and parser.get_call_kind(item))
    except Halt:  # an item of a snapshot, which the parser has not seen, and which cannot be read
        return True


def get_event_key(event: Json) -> ItemKey:
    return get_item_key(event.get("output_index"), event.get("item_id"), event.get("item"))
