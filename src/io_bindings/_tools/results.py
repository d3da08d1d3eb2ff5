"""Turns what a tool returned or raised into text for the model.

A tool that has run is never reported as failed because its value cannot be serialized, since
the model would call it again. An exception's message may hold credentials or content, so neither
the model nor the log gets it.
"""

import logging
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from sse_machine._json import encode_json_text

_log = logging.getLogger("sse_machine")
_CONTAINERS = (dict, list, tuple, set, frozenset)
MAX_ERROR_COUNT = 10  # enough for the model to correct its call


class ToolError(Exception):
    """Raise it in a tool to send its message to the model.

    Of any other exception, the model gets only the type name.
    """


class ToolRefused(Exception):
    """The function was not called: the tool is unknown, or its call is invalid or not approved."""


class ConversionError(ValueError):
    """Raised by the toolbox's own pydantic validators. The model may see its message."""


def format_path(path: Sequence[object]) -> str:
    """Format a path into a call's arguments, such as `'to.stops.0'`."""
    return repr(".".join(map(str, path))) if path else "the arguments"


def serialize_result(value: object) -> str:
    if isinstance(value, str):
        return escape_surrogates(value)
    if isinstance(value, BaseException):
        return describe_error(value)
    convert = partial(_to_builtin, root=value)
    with suppress(Exception):
        return msgspec.json.encode(value, enc_hook=convert).decode()
    # msgspec encodes no lone surrogate, and `str` would show an exception's message.
    with suppress(Exception):
        builtins = msgspec.to_builtins(value, enc_hook=convert, str_keys=True)
        return escape_surrogates(encode_json_text(builtins))
    with suppress(RecursionError):
        if isinstance(value, _CONTAINERS):
            return escape_surrogates(encode_json_text(_copy_container(value, frozenset())))
    return _to_text(value)


def _copy_container(part: Any, ancestor_ids: frozenset[int]) -> object:
    """For a cycle or a key that JSON lacks. `str` would show each item's `repr`."""
    if not isinstance(part, _CONTAINERS):
        return part if part is None or type(part) in (bool, int, float) else serialize_result(part)
    if id(part) in ancestor_ids:
        return "..."
    ancestor_ids |= {id(part)}
    if isinstance(part, dict):
        return {serialize_result(key): _copy_container(part[key], ancestor_ids) for key in part}
    return [_copy_container(item, ancestor_ids) for item in part]


def _to_builtin(part: object, root: object) -> object:
    if hasattr(part, "__pydantic_serializer__") and hasattr(part, "model_dump"):
        return _dump_model(part)
    if isinstance(part, BaseException):  # as from `gather(return_exceptions=True)`
        return describe_error(part)
    if part is root:
        raise TypeError("a top-level value is sent unquoted")
    return _to_text(part)


def _dump_model(model: Any) -> object:
    """Never falls back on `str(model)`, which shows the fields that the model excludes."""
    with suppress(Exception):
        return model.model_dump(mode="json")
    try:
        return model.model_dump()  # a field's type may have no JSON form
    except Exception as error:
        log_error(error)
        return f"<{type(model).__name__} could not be serialized>"


def describe_error(error: BaseException) -> str:
    """The text that the model may see: the type name, unless the message is meant for it."""
    if isinstance(error, ToolError | ToolRefused | ConversionError):
        return _to_text(error)
    if isinstance(error, BaseExceptionGroup) and error.subgroup(ToolError):  # from a task group
        return "; ".join(map(describe_error, error.exceptions))
    return type(error).__name__


def log_error(error: BaseException) -> None:
    """Log an unexpected exception's types and stack frames.

    It passes no `exc_info`, which would write messages, source lines and tool names.
    """
    if not isinstance(error, ToolError | ToolRefused | ConversionError):
        _log.error("A tool call raised %s", "\nfrom ".join(_format_stacks(error)))


def _format_stacks(error: BaseException) -> Iterator[str]:
    """One entry each for `error`, its causes and the exceptions that it groups."""
    pending, visited = [error], set()
    while pending:
        if id(error := pending.pop()) in visited:
            continue
        visited.add(id(error))
        yield type(error).__name__ + "".join(
            f'\n  File "{frame.f_code.co_filename}", line {line_number}'
            for frame, line_number in traceback.walk_tb(error.__traceback__)
        )
        if (cause := error.__cause__ or error.__context__) is not None:
            pending.append(cause)
        if isinstance(error, BaseExceptionGroup):
            pending += reversed(error.exceptions)


def _to_text(value: object) -> str:
    with suppress(Exception):
        return escape_surrogates(str(value))
    return object.__repr__(value)


def escape_surrogates(text: str) -> str:
    """Escapes lone surrogates, which file names can hold and which UTF-8 cannot carry."""
    return text.encode("utf-8", "backslashreplace").decode()
