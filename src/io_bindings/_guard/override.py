"""Changes the guard's options for the current task or thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from .options import GuardOptions, copy_iterable


@dataclass(frozen=True)
class Override:
    values: dict[str, Any]
    # What each request filter has built from its own options and these.
    settings_cache: dict[object, Any] = field(default_factory=dict)


current_override: ContextVar[Override | None] = ContextVar("sse_machine_override", default=None)


@contextmanager
def apply_override(values: dict[str, Any]) -> Iterator[None]:
    values = values | {
        key: copy_iterable(values[key]) for key in values.keys() & {"skip", "contracts"}
    }
    GuardOptions(**values)  # raises for an invalid option
    outer = current_override.get()
    token = current_override.set(Override((outer.values if outer else {}) | values))
    try:
        yield
    finally:
        current_override.reset(token)
