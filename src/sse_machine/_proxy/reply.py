"""What the proxy sends to its client: a head, body chunks, and an end.

A reply that never gets its end is aborted, which tells the client that the body is incomplete.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import ceil
from typing import Any

from .._dialects import DEFAULT, find_dialect, find_dialect_by_path
from .._dialects.encoder import ErrorNotice, encode
from .._downstream.errors import UNAVAILABLE
from .._downstream.output import END, Close, Delay, Output, WriteError, WriteHeaders
from .._http.headers import HeaderPairs
from .._response.machine import StreamMachine
from . import headers as header_rules
from .upstreams import Destination


@dataclass(frozen=True, slots=True)
class Head:
    status: int
    headers: HeaderPairs = field(repr=False)


Part = Head | bytes | Delay | Close

_REQUEST_TIMEOUT, _UPGRADE_REQUIRED = 408, 426
_HEADERS_OF_STATUS = {
    _REQUEST_TIMEOUT: (("connection", "close"),),
    _UPGRADE_REQUIRED: (("upgrade", "HTTP/1.1"), ("connection", "upgrade")),  # RFC 9110, 15.5.22
    UNAVAILABLE: (("retry-after", "1"),),
}


def build_json_reply(status: int, body: Mapping[str, Any], headers: HeaderPairs = ()) -> list[Part]:
    return build_reply(status, "application/json", encode(dict(body)), headers)


def build_reply(
    status: int, content_type: str, content: bytes, headers: HeaderPairs = ()
) -> list[Part]:
    own = (("content-type", content_type), ("content-length", str(len(content))))
    return [Head(status, (*headers, *own, *_HEADERS_OF_STATUS.get(status, ()))), content, END]


def refusal(error: ErrorNotice, path: str, query: str, headers: HeaderPairs = ()) -> list[Part]:
    """An error of the proxy's own, in the shape that the clients of that path read."""
    found = find_dialect_by_path(path, query)
    dialect = found[0] if found else find_dialect(DEFAULT)
    parser = StreamMachine(dialect=dialect.name).parser
    return build_json_reply(error.status, dialect.encoder(parser).error_body(error), headers)


def render_output(output: list[Output], destination: Destination) -> list[Part]:
    """Return a model call's output as parts of the HTTP response to the proxy's client."""
    parts: list[Part] = []
    for item in output:
        match item:
            case WriteHeaders(head, is_passthrough=True):
                parts.append(
                    Head(head.status, header_rules.build_passthrough_headers(head, destination))
                )
            case WriteHeaders(head, content_length=length):
                own = () if length is None else (("content-length", str(length)),)
                parts.append(Head(head.status, (*header_rules.build_validated_headers(head), *own)))
            case WriteError(notice, body, upstream_head, is_retryable, retry_after):
                kept = header_rules.build_rejection_headers(upstream_head) if upstream_head else ()
                headers: HeaderPairs = (
                    *kept,
                    ("x-should-retry", "true" if is_retryable else "false"),
                )
                if retry_after is not None and not header_rules.get_header_value(
                    kept, "retry-after"
                ):
                    headers += (("retry-after", str(ceil(retry_after))),)
                parts += build_reply(notice.status, "application/json", body, headers)
            case _:
                parts.append(item)
    return parts
