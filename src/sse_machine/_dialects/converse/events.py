"""The fields of Converse events and non-streaming responses that are read. Decoding skips all
others.

An event's kind is not in its data, but in its frame's header. So one type serves every kind.
"""

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta, Struct, field
from msgspec.json import Decoder

from ..._json import Json
from ..blocks import StrictStruct
from ..errors import ErrorFields

MESSAGE_START, MESSAGE_STOP, METADATA = b"messageStart", b"messageStop", b"metadata"
BLOCK_START, BLOCK_DELTA, BLOCK_STOP = (
    b"contentBlockStart",
    b"contentBlockDelta",
    b"contentBlockStop",
)
INDEX = "contentBlockIndex"


class Event(ErrorFields, rename={"index": INDEX, "stop_reason": "stopReason"}):
    index: Annotated[int, Meta(ge=-(2**31), lt=2**31)] | None = None  # AWS's 32-bit integer
    start: Json | None = None
    delta: Json | None = None
    stop_reason: str | None = None
    usage: Any = None


class _Message(Struct, gc=False):
    content: list[Json | None] | None = None


class _Output(Struct, gc=False):
    message: _Message | None = None


class Document(ErrorFields, rename={"stop_reason": "stopReason"}):
    output: _Output | list[Any] | None = None  # a list in another dialect's response
    stop_reason: str | None = None
    usage: Any = None


# The fast path's events.


class _Text(StrictStruct):
    text: str


class _Input(StrictStruct):
    input: str


class _Reasoning(StrictStruct):
    reasoning: _Text = field(name="reasoningContent")


class _ToolUse(StrictStruct):
    tool_use: _Input = field(name="toolUse")


class _FastEvent(StrictStruct, kw_only=True):
    index: int = field(name=INDEX)
    p: str = ""  # padding, which hides the length of a token


class _TextEvent(_FastEvent):
    delta: _Text


class _ReasoningEvent(_FastEvent):
    delta: _Reasoning


class _ToolUseEvent(_FastEvent):
    delta: _ToolUse


# By the kind of the block that the delta extends.
FAST_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "text": Decoder(_TextEvent).decode,
    "reasoningContent": Decoder(_ReasoningEvent).decode,
    "toolUse": Decoder(_ToolUseEvent).decode,
}
