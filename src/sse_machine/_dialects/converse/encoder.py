"""Rewrites Converse events, so that whoever assembles them gets the calls that were validated.

boto3 yields the events one by one, and each framework joins them in its own way: some by
`contentBlockIndex`, and some by giving every delta to the latest block. So each call gets an index
that no other tool has, and its events are contiguous.
"""

from collections.abc import Iterator, Sequence

from ..._framing.aws import PING
from ..._framing.framing import EventFrame, NamedEvent
from ..._json import Json, get_field
from ..._types.events import ToolCall
from ..blocks import BufferedCall, normalize_calls, split_arguments
from ..encoder import Encoder, ErrorNotice, encode, parse
from ..parser import Message, Parser
from .blocks import BlockIndex, is_call
from .events import BLOCK_DELTA, BLOCK_START, BLOCK_STOP, INDEX, MESSAGE_START


class ConverseEncoder(Encoder):
    def __init__(self, parser: Parser) -> None:
        self._has_started = False
        self._unused_index = 0
        self._tool_indexes: set[int] = set()
        self._call_indexes: set[int] = set()
        self._moved: dict[BlockIndex, int] = {}  # the open blocks that we gave another index
        self._given_indexes: set[int] = set()  # which the provider may yet use itself

    def normalize(self, name: bytes, data: bytes) -> list[NamedEvent]:
        if name == MESSAGE_START:
            # Frameworks begin a new message at each, so a harmless repetition is left out.
            is_first, self._has_started = not self._has_started, True
            return [(name, data)] if is_first else []
        if name not in (BLOCK_START, BLOCK_DELTA, BLOCK_STOP):
            return [(name, data)]
        event = parse(data)
        label = event.get(INDEX)
        if label is not None:
            self._unused_index = max(self._unused_index, label + 1)
        if name == BLOCK_START and (tool_use := get_field(event, "start", "toolUse")) is not None:
            self._assign_tool_index(label, is_call(tool_use))
        elif label in self._given_indexes and label not in self._moved:
            self._move(label)
        index = self._moved.pop(label, None) if name == BLOCK_STOP else self._moved.get(label)
        return [(name, data if index is None else encode({**event, INDEX: index}))]

    def _assign_tool_index(self, label: BlockIndex, is_for_client: bool) -> None:
        if label is None or label in self._tool_indexes or label in self._given_indexes:
            index = self._move(label)
        else:
            index = label
        self._tool_indexes.add(index)
        if is_for_client:
            self._call_indexes.add(index)

    def _move(self, label: BlockIndex) -> int:
        index = self._moved[label] = self._unused_index
        self._given_indexes.add(index)
        self._unused_index += 1
        return index

    def normalize_fast_path(self, frames: Sequence[EventFrame]) -> Sequence[EventFrame]:
        return super().normalize_fast_path(frames) if self._moved else frames

    def keep_alive_event(self, first_buffered: bytes) -> NamedEvent:
        """Even an empty delta opens a block. This one only prevents a socket read timeout."""
        return PING

    def is_argument_delta(self, name: bytes, data: bytes) -> bool:
        if name != BLOCK_DELTA:
            return False
        event = parse(data)
        return (
            list(event.get("delta") or ()) == ["toolUse"] and event.get(INDEX) in self._call_indexes
        )

    def release(
        self, buffered: Sequence[NamedEvent], calls: Sequence[ToolCall], turn: list[Message]
    ) -> Iterator[NamedEvent]:
        return normalize_calls(buffered, _find_call_blocks(buffered), calls)

    def error_body(self, notice: ErrorNotice) -> Json:
        kind = _get_exception_type(notice)
        return {
            "__type": kind[:1].upper() + kind[1:],
            "message": notice.message,
            "reason": notice.code,
        }

    def error_events(self, notice: ErrorNotice) -> list[NamedEvent]:
        kind = _get_exception_type(notice)
        return [(b"error", encode({"error": {"type": kind, "message": notice.message}}))]


def _get_exception_type(notice: ErrorNotice) -> str:
    own = "internalServerException" if notice.is_retryable else "validationException"
    theirs = notice.provider_fields.get("type")
    return theirs if isinstance(theirs, str) and theirs.endswith("Exception") else own


class _CallBlock(BufferedCall):
    def is_canonical(self) -> bool:
        is_contiguous = max(self.remainders) == self.event_index + len(self.remainders)
        return is_contiguous and not any(self.remainders.values())

    def rewritten(self, start: NamedEvent, arguments: str) -> Iterator[NamedEvent]:
        yield start
        index = self.start[INDEX]
        for delta_text in split_arguments(arguments):
            yield BLOCK_DELTA, encode({INDEX: index, "delta": {"toolUse": {"input": delta_text}}})
        yield BLOCK_STOP, encode({INDEX: index})


def _find_call_blocks(buffered: Sequence[NamedEvent]) -> list[_CallBlock]:
    blocks: list[_CallBlock] = []
    still_open: dict[BlockIndex, _CallBlock] = {}
    for event_index, (name, data) in enumerate(buffered):
        event = parse(data)
        block = still_open.get(index := event.get(INDEX))
        if name == BLOCK_START:
            tool_use = get_field(event, "start", "toolUse")
            if tool_use is not None and is_call(tool_use):
                blocks.append(_CallBlock(event, event_index))
                still_open[index] = blocks[-1]
        elif block and name == BLOCK_STOP:
            still_open.pop(index).remainders[event_index] = []
        elif block and name == BLOCK_DELTA and get_field(event, "delta", "toolUse") is not None:
            block.fragments.append(event["delta"].pop("toolUse").get("input"))
            has_other_fields = any(event["delta"].values())
            block.remainders[event_index] = [(name, encode(event))] if has_other_fields else []
    return blocks
