"""Reads a callable's name, and what the program has bound to it."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

type Function = Callable[..., Any]


def get_parameters(function: Function) -> Mapping[str, inspect.Parameter]:
    """An annotation that cannot be evaluated becomes a `ForwardRef`, since it may not be needed."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def get_source(function: Function) -> Any:
    """The function that holds the name, the docstring and the hints."""
    if hasattr(function, "__name__"):
        return function
    return get_source(function.func) if isinstance(function, partial) else function.__call__  # type: ignore[operator]


def get_name(function: Function) -> str:
    while isinstance(function, partial) and not hasattr(function, "__name__"):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def is_async(function: Function) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        get_source(function)
    )


def is_generator(function: Function) -> bool:
    checks = inspect.isgeneratorfunction, inspect.isasyncgenfunction
    return any(check(get_source(function)) for check in checks)


def get_bound_keywords(function: Function) -> set[str]:
    """A caller can override these, so the model must be kept from doing so."""
    if not isinstance(function, partial):
        return set()
    return set(function.keywords) | get_bound_keywords(function.func)


def get_docstring(function: Function) -> str:
    while isinstance(function, partial) and "__doc__" not in vars(function):
        function = function.func
    return inspect.getdoc(function) or inspect.cleandoc(get_source(function).__doc__ or "")
