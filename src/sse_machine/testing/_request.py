"""A request as the scripted provider got it, and what it asks for.

A client under test may send anything, so only `body` raises for content that is not JSON.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from .._dialects import find_dialect, find_dialect_by_path, locate_stored_response
from .._dialects.request_format import Endpoint
from .._dialects.tool_format import SentResult
from .._json import Json
from .._types.spec import STORED_TOOLS, DeclaredTools, has_stored_tools

WEBSOCKET = "websocket"


@dataclass(frozen=True)
class ReceivedRequest:
    """A request as the scripted provider got it. Header names are in lower case.

    For a `response.create`, `http_version` is "websocket", and the headers are the handshake's.
    """

    http_version: str
    target: str
    headers: dict[str, str]
    content: bytes = field(repr=False)
    method: str = "POST"

    @property
    def body(self) -> Any:
        return json.loads(self.content)

    @property
    def dialect(self) -> str | None:
        """The dialect that the path names, if any."""
        return _locate_endpoint(self.target)[0]

    @property
    def platform(self) -> str | None:
        """The cloud whose path this is, for an API that several serve."""
        return _locate_endpoint(self.target)[1].platform

    @property
    def streamed(self) -> bool:
        """Whether it asks for a stream."""
        dialect, endpoint = _locate_endpoint(self.target)
        if dialect is None or self.http_version == WEBSOCKET or endpoint.streamed is not None:
            return endpoint.streamed is not False
        return find_dialect(dialect).requests.asks_for_stream(_decode_fields(self))


def find_results(request: ReceivedRequest) -> list[SentResult]:
    """The tools' results that the request carries."""
    dialect = request.dialect
    return find_dialect(dialect).tools.find_results(_decode_fields(request)) if dialect else []


def tools_in(request: ReceivedRequest) -> DeclaredTools:
    """The tools that the request declares, with `STORED_TOOLS` only if there certainly are any."""
    dialect = request.dialect
    tools = (
        find_dialect(dialect).requests.declared_tools(_decode_fields(request)) if dialect else {}
    )
    return {
        name: schema
        for name, schema in tools.items()
        if name != STORED_TOOLS or has_stored_tools(tools)
    }


@lru_cache
def _locate_endpoint(target: str) -> tuple[str | None, Endpoint]:
    path, _, query = target.partition("?")
    # The provider answers any method, so a path that could fetch a stored response is taken to.
    found = (
        find_dialect_by_path(path, query)
        or locate_stored_response("GET", path, query)
        or locate_stored_response("POST", path, query)
    )
    return (found[0].name, found[1]) if found else (None, Endpoint(path))


def _decode_fields(request: ReceivedRequest) -> Json:
    body = None
    with suppress(ValueError, RecursionError):
        body = request.body
    return body if isinstance(body, dict) else {}
