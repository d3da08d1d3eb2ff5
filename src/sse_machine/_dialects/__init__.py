"""The registry of dialects. A dialect is one provider API's way of asking and answering.

Each is a folder here, named once in `NAMES`, whose `__init__` defines `DIALECT`. No code outside
that folder branches on it. A dialect reports facts, and the gate alone decides.
"""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

from .dialect import Dialect
from .request_format import Endpoint

NAMES = (
    "chat",
    "messages",
    "responses",
    "gemini",
    "converse",
    "ollama",
    "interactions",
    "cohere",
)
DEFAULT = NAMES[0]


def find_dialect(name: str) -> Dialect:
    if name not in NAMES:
        raise ValueError(f"the dialect must be one of: {', '.join(NAMES)}")
    return _load(name)


def all_dialects() -> list[Dialect]:
    return [_load(name) for name in NAMES]


def is_known_event(name: bytes, fields: Mapping[str, Any]) -> bool:
    """Whether an event or a whole answer has the shape of any dialect's."""
    return any(each.parser.matches_shape(name, fields) for each in all_dialects())


def find_dialect_by_path(path: str, query: str = "") -> tuple[Dialect, Endpoint] | None:
    """The dialect and the endpoint that a URL's path, still percent-encoded, belongs to."""
    path = path.rstrip("/")
    for name in NAMES:
        dialect = _load(name)
        if endpoint := dialect.requests.locate(path, query):
            return dialect, endpoint
    return None


def locate_stored_response(method: str, path: str, query: str) -> tuple[Dialect, Endpoint] | None:
    """The same for a request that fetches or cancels a stored answer."""
    path = path.rstrip("/")
    for dialect in all_dialects():
        if endpoint := dialect.requests.locate_stored(method, path, query):
            return dialect, endpoint
    return None


@cache
def _load(name: str) -> Dialect:
    # Most programs speak one dialect, and should not pay for importing the others.
    dialect: Dialect = import_module(f".{name}", __name__).DIALECT
    return dialect
