"""The fields of Messages events and non-streaming responses that are read. Decoding skips all
others.

A field that decides what a call is has a strict type. The rest accept any value, since an invalid
id or count is no reason to reject a response.
"""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct
from msgspec.json import Decoder

from ..._json import Json
from ..blocks import StrictStruct
from ..errors import ErrorFields

BLOCK_START, BLOCK_DELTA, BLOCK_STOP = (
    "content_block_start",
    "content_block_delta",
    "content_block_stop",
)
DELTA_NAME = BLOCK_DELTA.encode()
# Also the default for a start event without a block.
EMPTY_TEXT: Json = {"type": "text", "text": ""}


class StartMessage(Struct, gc=False):
    """The message within `message_start`."""

    id: Any = None
    content: list[Json] | None = None
    stop_reason: str | None = None
    usage: Any = None
    container: Any = None


class Event(ErrorFields):
    type: str | None = None
    index: int | float | None = None
    delta: Json | None = None
    content_block: Json | None = None
    incomplete: Any = None
    message: StartMessage | str | None = None
    usage: Any = None


class Document(ErrorFields):
    id: Any = None
    content: list[Json | str | None] | Json | str | None = None
    incomplete_content: Any = None
    stop_reason: str | None = None
    stop_details: Any = None
    usage: Any = None
    container: Any = None


# The fast path's events.


class _Text(StrictStruct):
    type: Literal["text_delta"]
    text: str


class _Thinking(StrictStruct, rename={"text": "thinking"}):
    type: Literal["thinking_delta"]
    text: str
    estimated_tokens: None = None


class _Input(StrictStruct, rename={"text": "partial_json"}):
    type: Literal["input_json_delta"]
    text: str


class _FastDelta(StrictStruct):
    type: Literal["content_block_delta"]
    index: int


class _TextEvent(_FastDelta):
    delta: _Text


class _ThinkingEvent(_FastDelta):
    delta: _Thinking


class _InputEvent(_FastDelta):
    delta: _Input


# By the type of the block that the delta extends.
FAST_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "text": Decoder(_TextEvent).decode,
    "thinking": Decoder(_ThinkingEvent).decode,
    "tool_use": Decoder(_InputEvent).decode,
}
