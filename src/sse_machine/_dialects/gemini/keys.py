"""Looks up a field under both of its spellings.

Google's APIs are protocol buffers written as JSON, so servers and clients alike accept
`function_call` for `functionCall`. A call that a client would see must never go undetected.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

_OBJECTS = (dict, Mapping)  # the first avoids the slow ABC check for nearly every value


@cache
def get_spellings(key: str) -> tuple[str, str]:
    """A key in camel case, and the same in snake case."""
    return key, re.sub("(?=[A-Z])", "_", key).lower()


def field(value: object, *path: str) -> Any:
    """`value[a][b]...` in either spelling, or `None` if a value on the path is not an object."""
    for key in path:
        if not isinstance(value, _OBJECTS):
            return None
        found = value.get(key)
        value = value.get(get_spellings(key)[1]) if found is None else found
    return value


def without(fields: dict[str, Any], *keys: str) -> dict[str, Any]:
    """The non-null fields other than `keys`. Some gateways send every absent field as null."""
    excluded = _get_all_spellings(keys)
    if excluded.issuperset(fields):
        return {}
    return {key: fields[key] for key in fields if key not in excluded and fields[key] is not None}


@cache
def _get_all_spellings(keys: tuple[str, ...]) -> frozenset[str]:
    return frozenset(spelling for key in keys for spelling in get_spellings(key))
