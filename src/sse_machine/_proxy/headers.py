"""Selects the headers that the proxy forwards: all, in order, except those named here.

Hop-by-hop headers are never forwarded, so the two sides cannot disagree about where a body ends.
"""

import re
from collections.abc import Callable

from .._http.head import ResponseHead, declared_length
from .._http.headers import HeaderPairs
from .upstreams import Destination

RUN_ID = "x-sse-machine-run-id"

_HOP_BY_HOP = frozenset(
    {
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)
# The ASGI server has handled `expect` already. The connection writes the host and the length.
_NOT_FOR_UPSTREAM = frozenset({"content-length", "expect", "host", RUN_ID})
# These describe only the upstream's own bytes, which the relay decompresses and may rewrite.
_REPRESENTATION_HEADERS = frozenset(
    {
        "content-digest",
        "content-encoding",
        "content-length",
        "content-md5",
        "digest",
        "etag",
        "repr-digest",
    }
)
_NO_CONTENT = 204
_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9a-z]+")
_VALUE = re.compile(r"[\t -~\x80-\xff]*")
_ZERO_QUALITY = re.compile(r";\s*q=0(?:\.0*)?$")


def get_header_value(headers: HeaderPairs, name: str) -> str:
    """All the values of one header, joined as HTTP allows."""
    return ", ".join(value for key, value in headers if key == name)


def add_via(headers: HeaderPairs, http_version: str) -> HeaderPairs:
    """A gateway names itself in each request that it forwards (RFC 9110, 7.6.3)."""
    return (*headers, ("via", f"{http_version} sse-machine"))


def build_upstream_headers(headers: HeaderPairs) -> HeaderPairs:
    return _filter_headers(headers, _NOT_FOR_UPSTREAM)


def build_model_call_headers(headers: HeaderPairs) -> HeaderPairs:
    """The machine decompresses only gzip. An error is forwarded still encoded, so gzip is offered
    only for a client that accepts it."""
    accepts_gzip = any(
        token.partition(";")[0].strip() in ("gzip", "*") and not _ZERO_QUALITY.search(token)
        for token in _get_tokens(headers, "accept-encoding")
    )
    offer = ("accept-encoding", "gzip" if accepts_gzip else "identity")
    return (*_filter_headers(headers, _NOT_FOR_UPSTREAM | {"accept-encoding"}), offer)


def build_framing_header(headers: HeaderPairs, has_body: bool) -> HeaderPairs:
    """The header that frames a forwarded request's body, if it has a body."""
    length = declared_length(ResponseHead(200, "1.1", headers))  # the rule is that of a response
    if length is not None:
        return (("content-length", str(length)),)
    is_chunked = has_body or get_header_value(headers, "transfer-encoding")
    return (("transfer-encoding", "chunked"),) if is_chunked else ()


def build_passthrough_headers(head: ResponseHead, destination: Destination) -> HeaderPairs:
    headers = _filter_headers(head.headers, frozenset({"content-length"}))
    if 300 <= head.status < 400:
        headers = tuple(
            (name, (name == "location" and destination.relocate(value)) or value)
            for name, value in headers
        )
    length = declared_length(head)
    return headers if length is None else (*headers, ("content-length", str(length)))


def build_validated_headers(head: ResponseHead) -> HeaderPairs:
    return _filter_headers(head.headers, _REPRESENTATION_HEADERS)


def build_rejection_headers(head: ResponseHead) -> HeaderPairs:
    """The request's id and the rate limits are as useful beside a rejection as beside
    a response."""
    return _filter_headers(
        head.headers, _REPRESENTATION_HEADERS | {"content-type", "location", "x-should-retry"}
    )


def build_client_headers(
    status: int, headers: HeaderPairs, request: HeaderPairs, http_date: Callable[[], str]
) -> HeaderPairs:
    """Apply HTTP's requirements for every response, forwarded or generated."""
    if status == _NO_CONTENT:  # RFC 9110, 8.6
        headers = tuple(pair for pair in headers if pair[0] != "content-length")
    if not get_header_value(headers, "date"):  # RFC 9110, 6.6.1
        headers = (*headers, ("date", http_date()))
    # A server in front of the proxy may have framed that request's body differently (RFC 9112,
    # 6.1).
    if get_header_value(request, "transfer-encoding") and get_header_value(
        request, "content-length"
    ):
        headers = (*headers, ("connection", "close"))
    return headers


def is_websocket_upgrade(headers: HeaderPairs) -> bool:
    return "websocket" in _get_tokens(headers, "upgrade")


def has_host_signature(headers: HeaderPairs) -> bool:
    """AWS's SigV4 covers the `host` header, which the proxy has to replace."""
    return get_header_value(headers, "authorization").startswith("AWS4-")


def _get_tokens(headers: HeaderPairs, name: str) -> list[str]:
    return [token.strip() for token in get_header_value(headers, name).lower().split(",")]


def _filter_headers(headers: HeaderPairs, excluded: frozenset[str]) -> HeaderPairs:
    """Parsers differ in what they accept. A header that HTTP does not allow is dropped, because the
    writer on the other side would raise an error that quotes it."""
    dropped = _HOP_BY_HOP.union(excluded, _get_tokens(headers, "connection"))
    return tuple(
        (name, value.strip(" \t"))
        for name, value in headers
        if name not in dropped and _NAME.fullmatch(name) and _VALUE.fullmatch(value)
    )
