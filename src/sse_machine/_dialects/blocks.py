"""Shared by Messages and Converse, which both stream a response as blocks with start, delta and
stop events.

Their rules for which block an event belongs to differ, so each has its own parser.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from .._framing.framing import NamedEvent
from .._json import Json, exceeds_depth, parse_strict_object
from .._types.enums import ToolKind
from .._types.events import ToolCall
from .._types.spec import DeclaredTools
from .content import Budget, Text
from .encoder import get_arguments_text
from .state import ParserState, PartialToolCall

_BOUNDARY_OVERHEAD = 96  # approximate bytes of memory for each boundary
_MAX_FRAGMENT_LENGTH = (
    1_000_000  # characters; escaped twice, they still fit one of Bedrock's frames
)


class StrictStruct(Struct, gc=False, forbid_unknown_fields=True):
    """The base of the fast path's events, which may have no field besides those declared.

    So there is nothing in them that the general path would act on, and nothing nested whose depth
    would have to be measured.
    """


class BlockText:
    """Records which block each part of a response's text, or of its thinking, belongs to.

    The turn that is sent back needs the text block by block. A copy for each block would double the
    memory and the work for every token, so only the offsets of the block boundaries are kept.
    """

    __slots__ = ("_boundaries", "_budget", "_text")

    def __init__(self, text: Text, budget: Budget) -> None:
        self._text = text
        self._budget = budget
        self._boundaries: list[tuple[int, Hashable]] = []

    def assign(self, block: Hashable) -> None:
        """Assign all text that is added from now on to `block`."""
        if not self._boundaries or self._boundaries[-1][1] is not block:
            self._budget.spend(_BOUNDARY_OVERHEAD)
            self._boundaries.append((len(self._text.utf8), block))

    def by_block(self) -> dict[Hashable, str]:
        utf8 = self._text.utf8
        parts: dict[Hashable, list[str]] = {}
        ends = [start for start, _ in self._boundaries[1:]] + [len(utf8)]
        for (start, block), end in zip(self._boundaries, ends, strict=False):
            parts.setdefault(block, []).append(utf8[start:end].decode())
        return {block: "".join(texts) for block, texts in parts.items()}


class BlockList[Block]:
    """The blocks of one streamed response. `thinking_kind` is the API's name for a
    thinking block."""

    __slots__ = ("_all", "_parsed", "_texts", "_tools", "current", "has_output")

    def __init__(self, parsed: ParserState, tools: DeclaredTools, thinking_kind: str) -> None:
        self._parsed = parsed
        self._tools = tools
        self._texts = {
            "text": BlockText(parsed.text, parsed.budget),
            thinking_kind: BlockText(parsed.thinking, parsed.budget),
        }
        self._all: list[Block] = []
        self.current: Block | None = None  # the block that the last block event belonged to
        self.has_output = False  # of a kind that `ParserState` does not see, such as a search


def start_block_call(
    parsed: ParserState, call_id: object, name: object, namespace: object = None
) -> PartialToolCall:
    call = parsed.start_call(ToolKind.FUNCTION)
    parsed.identify(call, call_id, name, namespace)
    parsed.add_arguments(call, "")  # so that its name can be shown before any of its input
    return call


def parse_server_tool_input(streamed: object, depth: int) -> Json | None:
    """The input of a tool that the provider runs itself, from the text in which it was streamed."""
    text = str(streamed).encode("utf-8", "surrogatepass")
    return None if exceeds_depth(text, depth) else parse_strict_object(text)


@dataclass
class BufferedCall(ABC):
    """One call's block among the buffered events."""

    start: Json
    event_index: int  # the index of its start event among the buffered events
    # By the index of each later event, what remains of that event without the call.
    remainders: dict[int, list[NamedEvent]] = field(default_factory=dict)
    fragments: list[str | None] = field(
        default_factory=list
    )  # `None` for a delta that has no input

    @abstractmethod
    def is_canonical(self) -> bool:
        """Whether every SDK and framework would assemble the deltas into the call's input."""

    @abstractmethod
    def rewritten(self, start: NamedEvent, arguments: str) -> Iterator[NamedEvent]:
        """The complete block in canonical form."""

    def matches_arguments(self, call: ToolCall) -> bool:
        if None in self.fragments:
            return False
        sent = "".join(filter(None, self.fragments))
        # With nothing sent, either the call has no arguments or the relay has dropped every delta.
        return sent == get_arguments_text(call) if sent else not call.arguments


def normalize_calls(
    buffered: Sequence[NamedEvent], blocks: Sequence[BufferedCall], calls: Sequence[ToolCall]
) -> Iterator[NamedEvent]:
    """A call in canonical form is forwarded unchanged. Any other is rebuilt from the verdict at the
    index of its start event, so that the SDK's input is the validated one."""
    rebuilt: dict[int, list[NamedEvent]] = {}
    for block, call in zip(blocks, calls, strict=True):
        if not (block.is_canonical() and block.matches_arguments(call)):
            rebuilt |= block.remainders
            rebuilt[block.event_index] = list(
                block.rewritten(buffered[block.event_index], get_arguments_text(call))
            )
    for event_index, event in enumerate(buffered):
        yield from rebuilt.get(event_index, (event,))


def split_arguments(arguments: str) -> Iterator[str]:
    return (
        arguments[at : at + _MAX_FRAGMENT_LENGTH]
        for at in range(0, len(arguments), _MAX_FRAGMENT_LENGTH)
    )
