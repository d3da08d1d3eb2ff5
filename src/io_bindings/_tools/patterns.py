"""Matches patterns in bounded time, and aborts a validation that cannot finish.

Python's `re` can take hours over a few dozen characters, and nothing can interrupt it.
"""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache, partial

import regex
from pydantic_core import SchemaError, SchemaValidator, core_schema

from .results import ToolRefused


@dataclass
class _ValidationState:
    seconds_left: float = 0.5  # for all the backtracking in one call's arguments
    error: BaseException | None = None


_STATE: ContextVar[_ValidationState] = ContextVar("check")


@contextmanager
def validation_scope() -> Iterator[None]:
    """Scope the validation of one call, and raise the first error that aborted it.

    The validator takes an exception for a mere mismatch, and under `not` that is a pass.
    """
    token = _STATE.set(check := _ValidationState())
    try:
        yield
    finally:
        _STATE.reset(token)
        if check.error:
            raise check.error from None


def abort_validation(error: BaseException) -> bool:
    """Make the validation fail with `error`, and return whether it is the first."""
    check = _STATE.get()
    check.error = check.error or error
    return check.error is error


def inline_flags(pattern: str | re.Pattern[str]) -> str:
    if isinstance(pattern, str):
        return pattern
    flags = "".join(each for each in "AIMSX" if pattern.flags & re.RegexFlag[each]).lower()
    return f"(?{flags}){pattern.pattern}" if flags else pattern.pattern


@lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> Callable[[str], bool]:
    """pydantic's engine takes linear time, and its `$` allows no trailing newline.

    It lacks lookarounds and backreferences, so those go to an engine that has a time limit.
    """
    with suppress(SchemaError):
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    return partial(_search, regex.compile(pattern))


def _search(pattern: regex.Pattern[str], text: str) -> bool:
    check, start = _STATE.get(), time.thread_time()
    try:
        with suppress(TimeoutError):
            if check.seconds_left > 0:
                return bool(pattern.search(text, timeout=check.seconds_left))
        abort_validation(
            ToolRefused(f"the arguments take too long to match against {pattern.pattern!r}")
        )
        return False
    finally:
        check.seconds_left -= time.thread_time() - start
