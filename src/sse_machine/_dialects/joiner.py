"""Makes the events of several attempts into one response.

A joiner lasts for a call, and owns what the client has seen: the start event, the id, the indexes
and the open block. It is given only canonical events, at the moment when they are delivered. What
the client assembles must be accepted on its next turn, so thinking that will carry a signature is
delivered only once it is complete, and no text block is started before it has text.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import ClassVar, override

from .._framing.framing import NamedEvent
from .._json import Json, encode_json_text, join_surrogates
from .encoder import encode, parse

type JsonEvent = tuple[bytes, Json]


class Joiner(ABC):
    def __init__(self) -> None:
        self.text_deltas: list[str] = []  # all that were delivered
        self.has_bound_thinking = False
        self.is_joinable = True  # until the client has a block that is neither text nor thinking
        self._has_thinking = self._has_events = False

    def begin_attempt(self, is_request_changed: bool) -> None:
        self.skip_count = 0  # how many characters of this attempt's text are still to be dropped
        self._is_later_attempt = self._has_events
        self._drops_thinking = self._has_thinking or bool(self.text_deltas)
        self._drops_bound_thinking = is_request_changed or self.has_bound_thinking
        self._leading_space = self._high_surrogate = ""
        self._may_append_space = bool(self.text_deltas)  # else it could be a block by itself
        self._skipped_count = 0

    def join(self, name: bytes, data: bytes) -> list[NamedEvent]:
        if not data.lstrip().startswith(b"{"):  # `[DONE]`
            return [(name, data)]
        event = parse(data)
        joined = self._join(name, event)
        self._has_events |= bool(joined)
        return [(name, data if each == event else self._encode(each)) for name, each in joined]

    def close_blocks(self) -> list[NamedEvent]:
        """Return the events that end any block which the client has open."""
        return []

    @abstractmethod
    def _join(self, name: bytes, event: Json) -> list[JsonEvent]:
        """Return the events that stand for `event`, which must not be changed in place."""

    def _encode(self, event: Json) -> bytes:
        return encode(event)

    def _take_text(self, delta: str) -> str:
        """Return the part of a text delta to deliver now. Half a surrogate pair and leading white
        space wait, since an anchor can quote neither."""
        text, self._high_surrogate = self._high_surrogate + delta, ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._high_surrogate = text[:-1], text[-1]
        text = join_surrogates(text)
        count = min(self.skip_count, len(text))
        text, self.skip_count = text[count:], self.skip_count - count
        self._skipped_count += count
        if not (self._may_append_space or text.strip()):
            self._leading_space += text
            return ""
        text, self._leading_space, self._may_append_space = self._leading_space + text, "", True
        self.text_deltas += filter(None, [text])
        return text

    def _take_token(self, delta: object) -> object:
        """`_take_text`, where some gateways send a token that looks like a number as one."""
        text = delta if isinstance(delta, str) else encode_json_text(delta)
        return delta if (taken := self._take_text(text)) == text else taken

    def _take_thinking(self, *, is_bound: bool = False, is_signed: bool = False) -> bool:
        """Return whether to deliver some thinking. A turn needs its signatures, so signed thinking
        is kept even where the client has had an earlier attempt's."""
        is_kept = (
            not self._drops_bound_thinking if is_bound else is_signed or not self._drops_thinking
        )
        self._has_thinking |= is_kept
        self.has_bound_thinking |= is_kept and is_bound
        return is_kept


class BlockKind(Enum):
    TEXT = auto()
    THINKING = auto()  # delivered as it comes
    SIGNED_THINKING = auto()  # delivered at its stop, or else before whatever follows it
    OTHER = auto()


@dataclass
class _Block:
    kind: BlockKind
    pending: list[JsonEvent] = field(default_factory=list)  # until the client has the block
    index: int | None = None  # the client's, from then on
    is_stopped: bool = False


class BlockJoiner(Joiner):
    """For dialects whose content comes in numbered blocks."""

    index_key: ClassVar[str] = "index"

    def __init__(self) -> None:
        super().__init__()
        self._block_count = 0
        self._blocks: dict[object, _Block] = {}  # by the current attempt's indexes
        self._interrupted: list[_Block] = []  # earlier attempts' blocks that the client has open
        self._thinking: _Block | None = None  # signed, and neither delivered nor dropped yet

    @override
    def begin_attempt(self, is_request_changed: bool) -> None:
        super().begin_attempt(is_request_changed)
        self._interrupt_blocks()
        self._may_append_space = self._has_interrupted_text()

    @override
    def close_blocks(self) -> list[NamedEvent]:
        self._interrupt_blocks()
        return [(name, self._encode(event)) for name, event in self._close_interrupted()]

    @abstractmethod
    def _build_stop(self) -> JsonEvent:
        """Return the event that ends a block, without its index."""

    def _is_bound(self, events: list[JsonEvent]) -> bool:
        return True

    def _add_to_block(
        self, event: JsonEvent, kind: BlockKind, *, has_content: bool
    ) -> list[JsonEvent]:
        """Take a block's start or delta. `kind` counts only for the block's first event."""
        label, events = event[1].get(self.index_key), []
        block = self._blocks.get(label)
        if block is None or block.is_stopped:
            events = self._finalize_thinking()
            block = self._blocks[label] = _Block(kind)
            self._thinking = block if kind is BlockKind.SIGNED_THINKING else None
        block.pending.append(event)
        self.is_joinable &= block.kind is not BlockKind.OTHER
        is_due = block.kind is BlockKind.OTHER or (
            has_content and block.kind is not BlockKind.SIGNED_THINKING
        )
        return events + self._flush(block) if is_due or block.index is not None else events

    def _stop_block(self, event: JsonEvent) -> list[JsonEvent]:
        block = self._blocks.get(event[1].get(self.index_key))
        if block is None:
            return []
        events = self._finalize_thinking() if block is self._thinking else []
        block.is_stopped = True
        if block.index is not None:
            block.pending.append(event)
            events += self._flush(block)
        if event[1].get("incomplete") and block.index == self._block_count - 1:
            self._block_count -= 1  # the client removes this block, so its index is reused
        return events

    def _finish_content(self) -> list[JsonEvent]:
        """Return the events that must precede the response's closing events."""
        return self._finalize_thinking() + self._close_interrupted()

    def _finalize_thinking(self) -> list[JsonEvent]:
        """Deliver or drop the signed thinking. Some servers send no stop event for it."""
        block, self._thinking = self._thinking, None
        is_kept = block and self._take_thinking(is_bound=self._is_bound(block.pending))
        return self._flush(block) if block and is_kept else []

    def _has_interrupted_text(self) -> bool:
        return bool(self._interrupted) and self._interrupted[-1].kind is BlockKind.TEXT

    def _flush(self, block: _Block) -> list[JsonEvent]:
        events: list[JsonEvent] = []
        if block.index is None:
            if block.kind is BlockKind.TEXT and self._has_interrupted_text():
                block.index = self._interrupted.pop().index
                del block.pending[:-1]  # the client has this block's start
            else:
                events = self._close_interrupted()
                block.index, self._block_count = self._block_count, self._block_count + 1
        pending, block.pending = block.pending, []
        return events + [(name, event | {self.index_key: block.index}) for name, event in pending]

    def _interrupt_blocks(self) -> None:
        blocks, self._blocks, self._thinking = self._blocks.values(), {}, None
        self._interrupted += [
            each for each in blocks if not (each.index is None or each.is_stopped)
        ]

    def _close_interrupted(self) -> list[JsonEvent]:
        (name, stop), blocks, self._interrupted = self._build_stop(), self._interrupted, []
        return [(name, stop | {self.index_key: block.index}) for block in blocks]
