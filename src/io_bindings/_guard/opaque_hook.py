"""Warns once of a library whose model calls pass no Python code that the guard could patch."""

import os
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any

from .libraries import OPAQUE_LIBRARIES, OpaqueLibrary
from .patching import FilterGetter, Patch
from .process import get_installed_options

_reported_titles: set[str] = set()


def create_patches(module: Any, get_filter: FilterGetter) -> list[Patch]:
    library = OPAQUE_LIBRARIES[module.__name__]

    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def call(*arguments: Any, **options: Any) -> Any:
            _warn_once(library)
            return original(*arguments, **options)

        return call

    if library.entry_point:
        return [Patch(module, library.entry_point, wrap)]
    _warn_once(library)
    return []


def _warn_once(library: OpaqueLibrary) -> None:
    title, options = library.title, get_installed_options()
    is_covered = library.is_covered_by_run and os.environ.get("SSE_MACHINE_RUN")
    if options and options.unjudged != "pass" and not is_covered and title not in _reported_titles:
        _reported_titles.add(title)
        text = f"model calls through {title} are unguarded, since the guard never sees them"
        warnings.warn(f"{text}: {library.remedy}", RuntimeWarning, stacklevel=3)
