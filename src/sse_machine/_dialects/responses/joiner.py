"""Joins the attempts of a Responses stream.

openai's stream helper raises if the response's id changes, or if an item that was added is missing
at the end. So the continued text goes into the interrupted message, and the final output is
rebuilt from the items that the client has had.
"""

from dataclasses import dataclass, field
from typing import override

from ..._json import Json, get_field
from ..bound_thinking import is_bound_thinking
from ..joiner import Joiner, JsonEvent
from ..request_format import entries
from .events import COMPLETED, CREATED, INCOMPLETE, ITEM_ADDED, ITEM_DONE, TEXT_DELTA

_PART_ADDED, _PART_DONE = "response.content_part.added", "response.content_part.done"
_TEXT_DONE = "response.output_text.done"


@dataclass
class _Item:
    """An output item of the current attempt."""

    item_type: object
    pending: list[Json] = field(default_factory=list)
    index: int | None = None  # the client's, once it has the item
    is_rewritten: bool = False  # a message whose text goes out in events of our own


@dataclass
class _OpenMessage:
    """The message that the client has had `added`, and not `done`."""

    index: int
    item: Json
    parts: list[list[str]] = field(default_factory=list)  # the deltas of each
    is_part_open: bool = False


class ResponsesJoiner(Joiner):
    def __init__(self) -> None:
        super().__init__()
        self._response_id: object = None
        self._item_count, self._sequence_number = 0, -1
        self._output: dict[int, Json] = {}  # the items that are done, by the client's index
        self._done_ids: set[str] = set()  # of those items
        self._message: _OpenMessage | None = None

    @override
    def begin_attempt(self, is_request_changed: bool) -> None:
        super().begin_attempt(is_request_changed)
        self._items: dict[object, _Item] = {}
        self._labels: dict[str, object] = {}  # the keys of `_items`, by item id
        self._writes_text = bool(self._message or self.text_deltas)  # after an earlier attempt's
        self._is_rewritten = self._is_later_attempt
        self._message_item = _Item("message")  # this attempt's latest
        self._has_deltas = False  # of text, since the latest message was done
        self._deferred: list[_Item] = []  # reasoning that only a call will need

    @override
    def _join(self, name: bytes, event: Json) -> list[JsonEvent]:
        item_id, label = _get_item_id(event), event.get("output_index")
        if isinstance(item_id, str):  # some servers name an item by its id alone
            label = self._labels.get(item_id, item_id) if label is None else label
            self._labels[item_id] = label
        events = self._join_response(event) if label is None else self._join_item(label, event)
        return [(str(each.get("type", "")).encode(), self._number(each)) for each in events]

    def _number(self, event: Json) -> Json:
        number = event.get("sequence_number")
        if self._is_rewritten:
            event = event | {"sequence_number": (number := self._sequence_number + 1)}
        if type(number) is int:
            self._sequence_number = max(self._sequence_number, number)
        return event

    def _join_response(self, event: Json) -> list[Json]:
        response, event_type = event.get("response"), event.get("type")
        if not isinstance(response, dict):
            return [event]
        if event_type == CREATED and self._is_later_attempt:
            return []
        self._response_id = self._response_id or response.get("id")
        events = []
        if event_type in (COMPLETED, INCOMPLETE):
            events = self._finish_items(entries(response.get("output")))
        if not self._is_rewritten:
            return [*events, event]
        output = [self._output[index] for index in sorted(self._output)]
        return [
            *events,
            event | {"response": response | {"id": self._response_id, "output": output}},
        ]

    def _finish_items(self, output: list[Json]) -> list[Json]:
        """Some servers leave out an item's last events, or all but the final output."""
        if not self._is_rewritten:
            return [event for item in self._items.values() for event in self._flush(item)]
        has_message = any(item.item_type == "message" for item in self._items.values())
        events = [] if has_message else self._write_text("".join(map(_get_text, output)), {})
        return events + self._close_message()

    def _join_item(self, label: object, event: Json) -> list[Json]:
        event_type = event["type"]
        if event_type in (ITEM_ADDED, ITEM_DONE) and not event.get("item"):
            return []  # the parser ignores it too
        if label not in self._items:
            names = f"{event_type} {get_field(event, 'part', 'type')}"  # if no item was added
            by_event = "reasoning" if "reasoning" in names else "message" * ("text" in names)
            # A message that needs no change keeps its own events, and so its annotations.
            needs_change = self._message or self.skip_count or self._is_done(_get_item_id(event))
            self._items[label] = _Item(
                get_field(event, "item", "type") or by_event,
                is_rewritten=self._writes_text and bool(needs_change),
            )
        item = self._items[label]
        if item.item_type == "message":
            return self._join_message(item, event)
        item.pending.append(event)
        if item.item_type == "reasoning":
            return self._finish_reasoning(item, event["item"]) if event_type == ITEM_DONE else []
        self.is_joinable = False
        events = self._close_message() if self._writes_text else []
        self._message_item.is_rewritten |= bool(events)  # so that it is not closed twice
        deferred, self._deferred = self._deferred, []
        return events + [event for each in (*deferred, item) for event in self._flush(each)]

    def _finish_reasoning(self, item: _Item, done: Json) -> list[Json]:
        is_signed = bool(done.get("encrypted_content"))
        if self._is_done(done.get("id")) or not self._take_thinking(
            is_bound=is_bound_thinking(done), is_signed=is_signed
        ):
            item.pending, self._is_rewritten = [], True
            return []
        if self._writes_text:  # the client has, or will get, a message that this must not split
            self._deferred.append(item)
            return []
        return self._flush(item)

    def _join_message(self, item: _Item, event: Json) -> list[Json]:
        event_type, text, self._message_item = event["type"], "", item
        if event_type == TEXT_DELTA:
            text = event.get("delta") or ""
            self._has_deltas |= bool(text)
        elif event_type == ITEM_DONE:
            self._has_deltas, text = False, "" if self._has_deltas else _get_text(event["item"])
        if item.is_rewritten:
            return self._write_text(text, event)
        text = self._take_text(text)
        if event_type == TEXT_DELTA:
            if not text:
                return []
            event = event | {"delta": text}
        item.pending.append(event)
        # These wait for the next event, so that an interrupted message has text and an open part.
        is_deferred = event_type in (ITEM_ADDED, _PART_ADDED, _TEXT_DONE, _PART_DONE)
        return [] if is_deferred else self._flush(item)

    def _flush(self, item: _Item) -> list[Json]:
        pending, item.pending = item.pending, []
        if pending and item.index is None:
            item.index = self._take_index()
        return [self._record(event | {"output_index": item.index}) for event in pending]

    def _is_done(self, item_id: object) -> bool:
        return isinstance(item_id, str) and item_id in self._done_ids

    def _take_index(self) -> int:
        self._item_count += 1
        return self._item_count - 1

    def _record(self, event: Json) -> Json:
        """Note what the client has, once it has `event`."""
        event_type, index, message = event["type"], event["output_index"], self._message
        if event_type == ITEM_DONE:
            self._output[index] = event["item"]
            self._done_ids.add(str(event["item"].get("id")))
            self._message = None if message and message.index == index else message
        elif event_type == ITEM_ADDED and get_field(event, "item", "type") == "message":
            self._message = _OpenMessage(index, event["item"])
        elif message is None and event_type == TEXT_DELTA:  # some servers add no item first
            item = _build_message(event.get("item_id"))
            self._message = _OpenMessage(index, item, [[event["delta"]]], is_part_open=True)
        elif message and message.index == index:
            if event_type == _PART_ADDED or (event_type == TEXT_DELTA and not message.is_part_open):
                message.parts.append([])
                message.is_part_open = True
            if event_type == TEXT_DELTA:
                message.parts[-1].append(event["delta"])
            message.is_part_open &= event_type != _PART_DONE
        return event

    def _write_text(self, delta: str, source: Json) -> list[Json]:
        if not (text := self._take_text(delta)):
            return []
        events = []
        if self._message is None:
            index = self._take_index()
            item_id = _get_item_id(source)
            item = _build_message(f"{item_id}_{index}" if self._is_done(item_id) else item_id)
            events.append(self._record({"type": ITEM_ADDED, "output_index": index, "item": item}))
        assert self._message
        if not self._message.is_part_open:
            events.append(self._write_part_event(_PART_ADDED, part=_build_part("")))
        return [*events, self._write_part_event(TEXT_DELTA, delta=text, logprobs=[])]

    def _close_message(self) -> list[Json]:
        if (message := self._message) is None:
            return []
        events, parts = [], [_build_part("".join(deltas)) for deltas in message.parts]
        if message.is_part_open:
            events.append(self._write_part_event(_TEXT_DONE, text=parts[-1]["text"], logprobs=[]))
            events.append(self._write_part_event(_PART_DONE, part=parts[-1]))
        item = message.item | {"status": "completed", "content": parts}
        return [
            *events,
            self._record({"type": ITEM_DONE, "output_index": message.index, "item": item}),
        ]

    def _write_part_event(self, event_type: str, **fields: object) -> Json:
        message = self._message
        assert message
        address = {"item_id": message.item.get("id"), "output_index": message.index}
        content_index = len(message.parts) - message.is_part_open
        return self._record(
            {"type": event_type, **address, "content_index": content_index, **fields}
        )


def _get_item_id(event: Json) -> object:
    return event.get("item_id") or get_field(event, "item", "id")


def _build_message(item_id: object) -> Json:
    fields = {"role": "assistant", "status": "in_progress", "content": []}
    return {"id": item_id, "type": "message", **fields}


def _build_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _get_text(item: Json) -> str:
    parts = entries(item.get("content")) if item.get("type") == "message" else []
    return "".join(part["text"] for part in parts if isinstance(part.get("text"), str))
