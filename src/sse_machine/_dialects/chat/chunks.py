"""The fields of a chat chunk that are read. msgspec skips all others without building them.

A call's own fields have exact types, and any other type makes the frame invalid. Fields that only
carry text or labels are `Any`, because providers fill them in many ways.
"""

from typing import Any

from msgspec import Struct

from ..errors import ErrorIndicators


class Function(Struct, gc=False):
    arguments: str | dict[str, Any] | None = None
    name: str | None = None


class Custom(Struct, gc=False):
    input: str | None = None
    name: str | None = None


class Fragment(Struct, gc=False):
    index: int | float | None = None  # to msgspec, 1.0 is no int
    function: Function | None = None
    id: str | None = None
    custom: Custom | None = None


class Delta(Struct, gc=False):
    content: Any = None
    # Each becomes a `Fragment`. They are decoded as dicts, since their other fields are sent back.
    tool_calls: list[dict[str, Any]] | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    reasoning_text: Any = None
    reasoning_details: Any = None
    reasoning_opaque: Any = None
    thinking_blocks: Any = None
    thought_signature: Any = None
    refusal: str | None = None
    function_call: Function | None = None
    audio: Any = None
    images: Any = None
    extra_content: Any = None


class Choice(Struct, gc=False):
    index: int | float | None = 0
    delta: Delta | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    message: Any = None
    usage: dict[str, Any] | None = None
    error: Any = None


class Envelope(ErrorIndicators[Any], gc=False):
    """The fields that a chunk and a non-streaming response share, apart from their choices."""

    id: Any = None
    object: Any = None
    type: Any = None


class Chunk(Envelope, gc=False):
    choices: list[Choice] | None = None
    usage: dict[str, Any] | None = None


class Document(Envelope, gc=False):
    choices: list[dict[str, Any]] | None = None
    usage: Any = None
