"""The public `Request`: the bytes to send, together with what the validator needs from the request.

Both are fixed when it is created, so a later change to the caller's body affects neither.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ._dialects import find_dialect
from ._http.headers import HeaderPairs, Headers, as_pairs, check_sendable, overlay
from ._http.outgoing import Outgoing
from ._http.url import Url, parse_url
from ._types.spec import CallSpec

_encode_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class Parts(NamedTuple):
    spec: CallSpec  # what the validator must know
    outgoing: Outgoing  # what is sent


@dataclass(slots=True, repr=False)  # the headers hold the key
class _RequestHead:
    model: str | None
    is_streamed: bool
    url: Url
    headers: HeaderPairs
    default_headers: HeaderPairs  # which hold no credential


class Request:
    """One call to a model, whose response is a stream. The body is sent exactly as given.

    `model` is for APIs that name the model in the path, and `platform` for an API that is served by
    `"bedrock"` or `"vertex"`. A bad URL, header or body raises `ValueError`.
    """

    def __init__(
        self,
        base_url: str,
        body: Mapping[str, Any],
        *,
        dialect: str = "chat",
        api_key: str | None = None,
        headers: Headers = (),
        model: str | None = None,
        platform: str | None = None,
    ) -> None:
        builder = RequestBuilder(base_url, dialect, api_key, headers, platform)
        self._parts = builder.build(body, model, streamed=None)

    @classmethod
    def streaming(
        cls,
        base_url: str,
        body: Mapping[str, Any],
        *,
        dialect: str = "chat",
        api_key: str | None = None,
        headers: Headers = (),
        model: str | None = None,
        platform: str | None = None,
    ) -> Request:
        """Like `Request`, but sets `stream` where the API has it and, for chat, asks for usage.

        The body's own `stream_options` is kept; `None` there omits the key.
        """
        self = cls.__new__(cls)
        builder = RequestBuilder(base_url, dialect, api_key, headers, platform)
        self._parts = builder.build(body, model, streamed=True)
        return self

    @classmethod
    def whole(
        cls,
        base_url: str,
        body: Mapping[str, Any],
        *,
        dialect: str = "chat",
        api_key: str | None = None,
        headers: Headers = (),
        model: str | None = None,
        platform: str | None = None,
    ) -> Request:
        """Like `Request`, but asks for a non-streaming response."""
        self = cls.__new__(cls)
        builder = RequestBuilder(base_url, dialect, api_key, headers, platform)
        self._parts = builder.build(body, model, streamed=False)
        return self

    @property
    def base_url(self) -> str:
        return self._parts.spec.base_url

    @property
    def dialect(self) -> str:
        return self._parts.spec.dialect

    @property
    def model(self) -> str | None:
        return self._parts.spec.model

    @property
    def streamed(self) -> bool:
        """False if it was made by `Request.whole`."""
        return self._parts.spec.streamed

    @property
    def url(self) -> str:
        """Where to POST."""
        return self._parts.outgoing.url.absolute

    @property
    def http_headers(self) -> list[tuple[str, str]]:
        """All headers but `host` and `content-length`, which the HTTP stack adds."""
        return list(self._parts.outgoing.headers)

    @property
    def content(self) -> bytes:
        """The JSON body."""
        return self._parts.outgoing.content

    def __repr__(self) -> str:
        return f"<Request {self.dialect}, {len(self.content)} bytes>"


def unpack(request: Request) -> Parts:
    """The spec and the outgoing message of `request`, for internal use."""
    return request._parts  # noqa: SLF001


class RequestBuilder:
    """Builds requests that share a base URL, a key and headers. Safe to share among threads.

    The URL and the headers depend only on those and on the model, so they are built and checked
    again only when the model changes.
    """

    def __init__(
        self,
        base_url: str,
        dialect: str,
        api_key: str | None,
        headers: Headers,
        platform: str | None,
    ) -> None:
        self._format = find_dialect(dialect).requests
        if platform is not None and platform not in self._format.platforms:
            known = " or ".join(self._format.platforms) or "None"
            raise ValueError(f"for the {dialect} dialect, the platform must be {known}")
        self._base_url, self._dialect, self._platform = base_url, dialect, platform
        self._api_key, self._headers = api_key, as_pairs(headers)
        self._last_head: _RequestHead | None = None

    def build(self, body: Mapping[str, Any], model: str | None, streamed: bool | None) -> Parts:
        """`streamed=None` expects a stream, and leaves it to the caller's body to ask for one."""
        if not isinstance(body, (dict, Mapping)):
            raise ValueError("the request body must be a JSON object")
        if not (model is None or isinstance(model, str)):
            raise ValueError(f"model must be a str or None, got {type(model).__name__}")
        requests, platform = self._format, self._platform
        spec = requests.describe(self._dialect, self._base_url, body, model, streamed is not False)
        head = self._last_head
        if head is None or head.model != spec.model or head.is_streamed != spec.streamed:
            head = self._last_head = self._build_head(spec.model, spec.streamed)
        if streamed is not None:
            body = requests.prepare(body, model, platform, streamed)
        outgoing = Outgoing(head.url, head.headers, _encode_body(dict(body)), head.default_headers)
        spec.platform, spec.asks_usage = platform, requests.asks_usage(body)
        spec.tools = _copy_json(spec.tools)
        return Parts(spec, outgoing)

    def _build_head(self, model: str | None, is_streamed: bool) -> _RequestHead:
        route = self._format.route(model, self._platform, is_streamed)
        base, api_key = parse_url(self._base_url), self._api_key
        query = "&".join(filter(None, (base.query, route.query)))
        url = replace(base, path=route.path_under(base.path), query=query)
        default_headers = (
            ("content-type", "application/json"),
            ("accept", route.stream_type if is_streamed else "application/json"),
            ("accept-encoding", "gzip"),
            ("user-agent", "sse-machine"),
            *route.headers,
        )
        credentials: HeaderPairs = (("authorization", base.basic_auth),) if base.basic_auth else ()
        if api_key:
            credentials = overlay(credentials, ((route.key_header, route.key_prefix + api_key),))
        headers = overlay((*default_headers, *credentials), self._headers)
        check_sendable(headers)
        return _RequestHead(model, is_streamed, url, headers, default_headers)


def _encode_body(body: dict[str, Any]) -> bytes:
    try:
        text = _encode_json(body)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"the request body is not JSON: {error}") from None
    return text.encode("utf-8", "backslashreplace")  # a lone surrogate becomes its JSON escape


def _copy_json(value: Any) -> Any:
    """`deepcopy` for a value that has been encoded as JSON, and so has no cycle."""
    if isinstance(value, dict):
        return {key: item if type(item) is str else _copy_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_copy_json, value)]
    return tuple(map(_copy_json, value)) if isinstance(value, tuple) else value
