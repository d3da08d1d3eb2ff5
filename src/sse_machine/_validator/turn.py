"""The assistant's turn to send back. Most callers never ask for it, so it is built on request."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from .._dialects.parser import Message, Parser
from .._json import parse_strict_object
from .._types.enums import ToolKind
from .._types.events import ToolCall


class LazyTurn:
    """Each call returns a new copy."""

    __slots__ = ("_calls", "_get_parser")

    def __init__(self, get_parser: Callable[[], Parser], calls: Sequence[ToolCall]) -> None:
        self._get_parser, self._calls = get_parser, calls

    def __call__(self) -> list[Message]:
        turn: list[Message] = msgspec.to_builtins(
            self._get_parser().turn([*map(_restore_arguments, self._calls)])
        )
        return turn

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[object, ...]]:
        """A verdict may be sent to another process, and a parser cannot."""
        return partial, (msgspec.to_builtins, self())


def _restore_arguments(call: ToolCall) -> ToolCall:
    """Decode the arguments again, since the caller may have mutated them."""
    is_json = call.kind is not ToolKind.CUSTOM
    return replace(
        call, arguments=(is_json and parse_strict_object(call.raw_arguments.encode())) or {}
    )
