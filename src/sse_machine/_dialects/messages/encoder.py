"""Rewrites Messages events, so that Anthropic's SDKs assemble what the parser did.

Those SDKs need one `message_start` with a `content` list before all else. They append each block
to that list, and then use an event's `index` as an index into it. So the blocks are numbered in
the order in which they start, whatever the provider called them.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import parse_qsl

from ..._framing.framing import EventFrame, NamedEvent
from ..._json import Json, get_field
from ..._types.events import ToolCall
from ..blocks import BufferedCall, normalize_calls, split_arguments
from ..encoder import Encoder, ErrorNotice, named, parse, parse_typed
from ..parser import Message
from .blocks import Block
from .events import BLOCK_DELTA, BLOCK_START, BLOCK_STOP, DELTA_NAME, EMPTY_TEXT
from .parser import MessagesParser

# The SDK swallows `ping`, so no timer above it would see one. LangChain adds up the usage.
_NO_CHANGE = {
    "type": "message_delta",
    "delta": {"stop_reason": None, "stop_sequence": None},
    "usage": {"output_tokens": 0},
}
_NO_USAGE = {"input_tokens": 0, "output_tokens": 0}
_EMPTY_MESSAGE = {"id": "", "type": "message", "role": "assistant", "model": ""}
# The fields that the SDKs read without checking that they exist, by the event's type.
_DEFAULTS: dict[str, Json] = {
    BLOCK_START: {"content_block": EMPTY_TEXT},
    BLOCK_DELTA: {"delta": {"type": "text_delta", "text": ""}},
    "message_delta": _NO_CHANGE,
}


class MessagesEncoder(Encoder):
    ping = (b"ping", b'{"type": "ping"}')  # LiteLLM takes any `message_delta` for the end

    def __init__(self, parser: MessagesParser) -> None:
        self._blocks = parser.blocks
        self._sdk_indexes: dict[Block, int] = {}
        self._call_indexes: set[int] = set()
        self._block_count = 0  # of the blocks in the SDK's list
        self._has_started = False
        self._has_ended = False
        # Some releases of the beta client name themselves only in the query.
        query = parser.spec.base_url.partition("?")[2] if parser.spec else ""
        self.client_drops_incomplete = ("beta", "true") in parse_qsl(query)
        self._incomplete_stop: Json | None = None  # waits until we see what follows it

    def normalize(self, name: bytes, data: bytes) -> list[NamedEvent]:
        event, unchanged = parse_typed(name, data)
        kind = event["type"]
        for key, default in _DEFAULTS.get(kind, {}).items():
            if not event.get(key):
                event, unchanged = {**event, key: default}, None
        if kind == "message_start":
            return self._build_start_events(event, unchanged)
        if kind in (BLOCK_START, BLOCK_DELTA, BLOCK_STOP):
            before = self._ensure_started() + self._finalize_incomplete(more_follows=True)
            return before + self._assign_index(event, unchanged)
        if kind in ("message_delta", "message_stop"):
            self._has_ended = True
            before = self._ensure_started() + self._finalize_incomplete(more_follows=False)
            return [*before, named(event, unchanged)]
        # Bedrock adds events without a type. The SDKs skip those only while they have none.
        return [named(event, unchanged if kind else data)]

    def normalize_fast_path(self, frames: Sequence[EventFrame]) -> Sequence[EventFrame]:
        """The fast path takes only deltas of the current block, which has its index already."""
        block = self._blocks.current
        if block is None or self._sdk_indexes[block] != block.block_index:
            return super().normalize_fast_path(frames)
        return [(DELTA_NAME, frame) if type(frame) is bytes else frame for frame in frames]

    def _ensure_started(self) -> list[NamedEvent]:
        """The `message_start` that some gateways leave out."""
        return (
            [] if self._has_started else self._build_start_events({"type": "message_start"}, None)
        )

    def _build_start_events(self, event: Json, unchanged: bytes | None) -> list[NamedEvent]:
        sent = event.get("message")
        message: Json = sent if isinstance(sent, dict) else _EMPTY_MESSAGE
        events = []
        if not self._has_started:  # a second one would break the SDKs, or be counted twice
            self._has_started, usage = True, message.get("usage")
            canonical = {**message, "content": [], "usage": _NO_USAGE if usage is None else usage}
            is_canonical = message.get("content") == [] and usage is not None
            events.append(
                named({**event, "message": canonical}, unchanged if is_canonical else None)
            )
        # Blocks that come within `message_start` become events: frameworks look only at those.
        for block in message.get("content") or ():
            events += self._finalize_incomplete(more_follows=True)
            index = self._allocate_index()
            events.append(named({"type": BLOCK_START, "index": index, "content_block": block}))
            events.append(named({"type": BLOCK_STOP, "index": index}))
        return events

    def _allocate_index(self) -> int:
        self._block_count += 1
        return self._block_count - 1

    def _assign_index(self, event: Json, unchanged: bytes | None) -> list[NamedEvent]:
        """Return a block's event with the index that the block has in the SDK's list."""
        block, events = self._blocks.current, []
        if block is None:  # a stop that closes nothing, or input that rejects the response
            return []
        if block not in self._sdk_indexes:
            if event["type"] == BLOCK_STOP:  # it came in `message_start`, and is closed already
                return []
            self._sdk_indexes[block] = self._allocate_index()
            if block.call:
                self._call_indexes.add(self._sdk_indexes[block])
            if event["type"] == BLOCK_DELTA:
                events.append(_build_block_start(block, self._sdk_indexes[block]))
        sdk_index, block_index = self._sdk_indexes[block], event.get("index")
        if type(block_index) is not int or block_index != sdk_index:
            event, unchanged = {**event, "index": sdk_index}, None
        if event["type"] == BLOCK_STOP and block.is_incomplete:
            self._incomplete_stop = event
            return []
        return [*events, named(event, unchanged)]

    def _finalize_incomplete(self, more_follows: bool) -> list[NamedEvent]:
        """Send the stop of an incomplete block, in a form that keeps later indexes correct.

        A client that keeps the block would add the next block's deltas to it, and so lose a call's
        input. Unless this one is known to drop it, it gets an ordinary stop, and the next block
        an index of its own.
        """
        stop, self._incomplete_stop = self._incomplete_stop, None
        if stop is None:
            return []
        if self.client_drops_incomplete and stop["index"] == self._block_count - 1:
            self._block_count -= 1
        elif more_follows:
            del stop["incomplete"]
        return [named(stop)]

    def keep_alive_event(self, first_buffered: bytes) -> NamedEvent | None:
        return named(_NO_CHANGE) if self._has_started and not self._has_ended else None

    def is_argument_delta(self, name: bytes, data: bytes) -> bool:
        if name != DELTA_NAME:
            return False
        event = parse(data)
        is_input = get_field(event, "delta", "type") == "input_json_delta"
        return is_input and event["index"] in self._call_indexes

    def release(
        self, buffered: Sequence[NamedEvent], calls: Sequence[ToolCall], turn: list[Message]
    ) -> Iterable[NamedEvent]:
        return normalize_calls(buffered, _find_call_blocks(buffered), calls)

    def error_body(self, notice: ErrorNotice) -> Json:
        """On Bedrock the client may be boto3, which reads only a `message` at the top."""
        return {**_build_error(notice), "message": notice.message}

    def error_events(self, notice: ErrorNotice) -> list[NamedEvent]:
        return [named(_build_error(notice))]


@dataclass
class _CallBlock(BufferedCall):
    is_interleaved: bool = False  # some frameworks give every delta to the latest block

    def is_canonical(self) -> bool:
        starts_empty = self.start["content_block"].get("input") == {}
        # The SDK parses after every delta, and whitespace alone is an error to it.
        opens_at_once = next(filter(None, self.fragments), "{").startswith("{")
        return starts_empty and opens_at_once and not self.is_interleaved

    def rewritten(self, start: NamedEvent, arguments: str) -> Iterator[NamedEvent]:
        index, block = self.start["index"], self.start["content_block"]
        yield named({**self.start, "content_block": {**block, "input": {}}})
        for delta_text in split_arguments(arguments.strip()):
            delta = {"type": "input_json_delta", "partial_json": delta_text}
            yield named({"type": BLOCK_DELTA, "index": index, "delta": delta})
        yield named({"type": BLOCK_STOP, "index": index})


def _find_call_blocks(buffered: Sequence[NamedEvent]) -> list[_CallBlock]:
    blocks: dict[int, _CallBlock] = {}
    last_index = None
    for event_index, (name, data) in enumerate(buffered):
        kind = name.decode()
        if kind not in (BLOCK_START, BLOCK_DELTA, BLOCK_STOP):
            continue
        event = parse(data)
        index = event["index"]
        if kind == BLOCK_START and get_field(event, "content_block", "type") == "tool_use":
            blocks[index] = _CallBlock(event, event_index)
        elif block := blocks.get(index):
            block.remainders[event_index] = []
            block.is_interleaved |= index != last_index
            if kind == BLOCK_DELTA:
                block.fragments.append(event["delta"].get("partial_json"))
        last_index = index
    return list(blocks.values())


def _build_block_start(block: Block, sdk_index: int) -> NamedEvent:
    empty_thought = {"type": "thinking", "thinking": "", "signature": ""}
    start = empty_thought if block.kind == "thinking" else EMPTY_TEXT
    return named({"type": BLOCK_START, "index": sdk_index, "content_block": start})


def _build_error(notice: ErrorNotice) -> Json:
    kind = "api_error" if notice.is_retryable else "invalid_request_error"
    error = {"type": kind, "message": notice.message, "code": notice.code}
    return {"type": "error", "error": error | notice.provider_fields}
