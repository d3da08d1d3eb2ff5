"""The error for a refused request. It is public, so importing it must not load the core."""

from typing import Any


class Unguarded(Exception):
    """A request was refused, because it could bring tool calls and we cannot validate it."""

    __module__ = "io_bindings.guard"

    def __reduce__(self) -> tuple[Any, ...]:
        return Unguarded, self.args
