"""The events that a stream emits before its verdict, and the values that a verdict carries."""

from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from .constructors import create_mutable_class
from .enums import ToolKind


class TextDelta(Struct, frozen=True, gc=False):
    """A delta of the response's text."""

    text: str


class ThinkingDelta(Struct, frozen=True, gc=False):
    """A delta of the model's reasoning."""

    text: str


class ToolProgress(Struct, frozen=True, gc=False):
    """A fragment of a tool call, for display only. `name` is empty until the provider has
    sent it."""

    index: int
    name: str
    fragment: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call that was proven complete. A custom tool's free text is in `raw_arguments`.

    `id` is `None` where the provider gave none. `namespace` tells two tools of one name apart.
    """

    id: str | None
    name: str
    kind: ToolKind
    arguments: dict[str, Any] = field(hash=False)
    raw_arguments: str
    namespace: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """Token counts as the provider gave them; one that it did not give is `None`."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


_MutableUsage = create_mutable_class(Usage)


def create_usage(
    input_tokens: int | None,
    output_tokens: int | None,
    total_tokens: int | None,
    cached_tokens: int | None,
    reasoning_tokens: int | None,
) -> Usage:
    usage: Any = _MutableUsage()
    usage.input_tokens = input_tokens
    usage.output_tokens = output_tokens
    usage.total_tokens = total_tokens
    usage.cached_tokens = cached_tokens
    usage.reasoning_tokens = reasoning_tokens
    usage.__class__ = Usage
    return usage  # type: ignore[no-any-return]


@dataclass(frozen=True, slots=True)
class ProviderError:
    """The provider's error message and code, which may quote the prompt. `repr` omits them."""

    message: str | None = field(repr=False)
    code: str | int | None = field(repr=False)
