"""Classifies a third-party request: a model call to validate, or a request to forward.

The guard, the proxy and `Relay` share this module. A request that can return tool calls is either
validated or reported as unvalidated. Nothing in a request makes this raise.
"""

import codecs
from collections.abc import Mapping
from dataclasses import replace
from enum import Enum, auto
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from .._dialects import all_dialects, find_dialect_by_path, locate_stored_response
from .._dialects.dialect import Dialect
from .._dialects.request_format import Endpoint
from .._http.decompression import OBJECT_START, TooLarge, decompress_request, is_encoded
from .._json import parse_lazy_object
from .._types.spec import CallSpec
from . import paths

CANNOT_VALIDATE = (
    "its response may contain tool calls, and its path, its encoding or its kind of stream is not "
    "one that sse-machine reads"
)

UPGRADE = paths.UPGRADE

_TOOL_KEYS = ("tools", "functions", "toolConfig")
_CONVERSATION_KEYS = ("messages", "input", "inputs", "contents", "message")
_MODEL_KEYS = tuple(b'"%b"' % key.encode() for key in (*_TOOL_KEYS, "stream", "jsonrpc"))
_WIDE_BYTES = b"\0\xfe\xff"  # what UTF-16 and UTF-32 add to ASCII text
_MAX_CACHED_PATHS = 64
_UPLOADS = ("multipart/", "audio/", "image/", "video/", "message/")

_find_endpoint = lru_cache(_MAX_CACHED_PATHS)(find_dialect_by_path)


class RequestKind(Enum):
    """The kinds of request that are not validated."""

    HARMLESS = auto()  # its response cannot contain a tool call
    UNJUDGED = auto()  # its response can, and cannot be validated
    UNJUDGED_TOOLS = auto()  # the same, and it offers tools to a model or hides them from us
    UNKNOWN = auto()  # nothing in it points to a model, so only its response can classify it

    @property
    def is_unvalidated(self) -> bool:
        return self in (RequestKind.UNJUDGED, RequestKind.UNJUDGED_TOOLS)


def needs_body(method: str, path: str, query: str, content_type: str) -> bool:
    """Whether a body that arrives in chunks must be buffered for `classify_request`.

    The content type check is lenient, since `curl -d` labels JSON as a form.
    """
    is_upload = content_type.lower().startswith(_UPLOADS)
    return method == "POST" and not is_upload and find_dialect_by_path(path, query) is not None


def should_read_body(method: str, path: str, query: str) -> bool:
    """Whether the body can make any difference to `classify_request`. A batch's cannot."""
    return method == "POST" and not paths.is_non_model_path(path.rstrip("/"), query)


def may_be_json(content_type: str, content_encoding: str, first_chunk: bytes) -> bool:
    """Whether a body that begins so could show that the request is for a model."""
    if content_type.lower().startswith(_UPLOADS):
        return False
    first_byte = (
        first_chunk[:64].removeprefix(codecs.BOM_UTF8).translate(None, _WIDE_BYTES).lstrip()[:1]
    )
    return first_byte in (b"{", b"") or bool(content_encoding)


def is_prefix_sufficient(first_chunk: bytes) -> bool:
    """Whether an upload's first line is a complete object. Its sender may wait for a response
    before it sends the next line, and no model request has a second one."""
    return parse_lazy_object(first_chunk.partition(b"\n")[0]) is not None


def classify_request(
    method: str, origin: str, path: str, query: str, body: bytes | Mapping[str, Any] | None
) -> CallSpec | RequestKind:
    """`path` is still percent-encoded. `body` is `None` if the driver cannot read it,
    and empty if the driver chose not to buffer it."""
    found = _find_endpoint(path, query) if method == "POST" else None
    if found:
        if body is None or (fields := _parse_fields(body)) is None:
            return RequestKind.UNJUDGED
        body = fields
        if spec := describe_request(origin, query, *found, body):
            return spec
    elif stored := locate_stored_response(method, path, query):
        return _describe_retrieval(origin, query, *stored)
    path = path.rstrip("/")
    if paths.is_non_model_path(path, query):
        return RequestKind.HARMLESS
    body = body or b""
    by_body = _classify_by_body(path, body) if method == "POST" else RequestKind.UNKNOWN
    has_tools = by_body is RequestKind.UNJUDGED_TOOLS
    for row in paths.model_paths(method, path, query):
        if not row.body_key or row.body_key in (_parse_fields(body) or ()):
            return _classify_unvalidated(has_tools or row.hides_tools)
    dialect_results = {
        each.requests.is_unvalidated(method, path)
        for each in all_dialects()
        if not (has_tools and each.requests.has_common_paths)
    }
    if True in dialect_results:
        return _classify_unvalidated(has_tools)
    return RequestKind.HARMLESS if False in dialect_results else by_body


def classify_sent_request(
    method: str, origin: str, path: str, query: str, content: bytes, content_encoding: str
) -> CallSpec | RequestKind:
    """`classify_request`, for a body as it is sent, which may be compressed."""
    if not content_encoding:
        return classify_request(method, origin, path, query, content)
    body: bytes | None = b""
    try:
        if should_read_body(method, path, query):
            body = decompress_request(content, content_encoding)
    except TooLarge:
        return classify_oversized_request(origin, path, query)
    return classify_request(method, origin, path, query, body)


def classify_oversized_request(origin: str, path: str, query: str) -> RequestKind:
    """A POST of JSON that is too large to parse may contain anything, so a model call is assumed
    to have tools."""
    if find_dialect_by_path(path, query):
        return RequestKind.UNJUDGED_TOOLS
    kind = classify_without_validation(classify_request("POST", origin, path, query, None))
    return RequestKind.UNJUDGED if kind is RequestKind.UNKNOWN else kind


def classify_without_validation(kind: CallSpec | RequestKind) -> RequestKind:
    """What a request is for a driver that cannot read its response."""
    if isinstance(kind, RequestKind):
        return kind
    if kind.is_fetched:
        return RequestKind.UNJUDGED
    is_plain_post = kind.may_be_non_model and not kind.model
    return RequestKind.UNKNOWN if is_plain_post else _classify_unvalidated(kind.has_tools)


def classify_rpc(path: str, has_tools: bool) -> RequestKind:
    """A gRPC call, whose path names its service and its method."""
    if not paths.is_model_rpc(path):
        return RequestKind.HARMLESS
    return _classify_unvalidated(has_tools or bool(paths.model_paths("POST", path, "")))


def classify_by_response(content_type: str) -> RequestKind:
    """What an `UNKNOWN` request turns out to be.

    An API may select streaming in the URL, so that only the response's content type shows it.
    """
    is_stream = content_type.lower().startswith("text/event-stream")
    return RequestKind.UNJUDGED if is_stream else RequestKind.UNKNOWN


def classify_post(url: str, content: bytes, content_encoding: str) -> CallSpec | RequestKind:
    """`classify_sent_request`, for an unparsed `url` and an optional content encoding."""
    parts, content = urlsplit(url), bytes(content)
    target = "POST", f"{parts.scheme}://{parts.netloc}", parts.path, parts.query
    if not (is_encoded(content_encoding) or OBJECT_START.match(content)):
        try:
            content.decode()
        except ValueError:  # a binary body may have an undeclared content encoding
            return classify_request(*target, None)
    return classify_sent_request(*target, content, content_encoding)


def _parse_fields(body: bytes | Mapping[str, Any]) -> Mapping[str, Any] | None:
    """`None` for what is no JSON to us and yet looks like a model call. Some servers take more
    than we do, such as UTF-16 or a raw tab in a string."""
    if not isinstance(body, bytes):
        return body
    if (fields := parse_lazy_object(body.removeprefix(codecs.BOM_UTF8))) is not None:
        return fields
    return None if _mentions_tools(body.translate(None, _WIDE_BYTES)) else {}


def describe_request(
    origin: str, query: str, dialect: Dialect, endpoint: Endpoint, body: Mapping[str, Any]
) -> CallSpec | None:
    requests = dialect.requests
    if not requests.is_model_call(endpoint, body):
        return None
    base_url = _build_base_url(origin, endpoint, query)
    streamed = requests.asks_for_stream(body) if endpoint.streamed is None else endpoint.streamed
    spec = requests.describe(dialect.name, base_url, body, endpoint.model, streamed)
    return replace(spec, platform=endpoint.platform) if endpoint.platform else spec


def _describe_retrieval(origin: str, query: str, dialect: Dialect, endpoint: Endpoint) -> CallSpec:
    base_url = _build_base_url(origin, endpoint, query)
    spec = dialect.requests.describe_retrieval(dialect.name, base_url, bool(endpoint.streamed))
    return replace(spec, platform=endpoint.platform)


def _build_base_url(origin: str, endpoint: Endpoint, query: str) -> str:
    """The query stays in it, where it keeps any contract from matching."""
    return origin + endpoint.base_path + (f"?{query}" if query else "")


def _classify_by_body(path: str, body: bytes | Mapping[str, Any]) -> RequestKind:
    if isinstance(body, bytes) and not _mentions_tools(body):
        return RequestKind.UNKNOWN
    fields = _parse_fields(body) or {}  # logs are posted as lines of JSON, often with a `stream`
    if "jsonrpc" in fields:  # an agent's own tool servers (MCP) respond in event streams
        return RequestKind.HARMLESS
    has_tools = any(map(fields.get, _TOOL_KEYS))
    if has_tools and any(key in fields for key in _CONVERSATION_KEYS):
        return RequestKind.UNJUDGED_TOOLS
    may_call = fields.get("stream") is True or (has_tools and not paths.stores_tools(path))
    return RequestKind.UNJUDGED if may_call else RequestKind.UNKNOWN


def _classify_unvalidated(has_tools: bool) -> RequestKind:
    return RequestKind.UNJUDGED_TOOLS if has_tools else RequestKind.UNJUDGED


def _mentions_tools(body: bytes) -> bool:
    """A precheck, so that most other traffic is not parsed, and uploads are not even searched."""
    return bool(OBJECT_START.match(body)) and any(key in body for key in _MODEL_KEYS)
