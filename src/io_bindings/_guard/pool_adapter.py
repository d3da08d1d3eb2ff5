"""Puts the guard under urllib3 itself, for programs and generated SDKs that use it directly.

A `PoolManager` follows redirects above its pools, so both are patched. The first claims a request.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from importlib import import_module
from inspect import signature
from typing import Any

lazy from sse_machine import ResponseHead

from .guarded_file import build_guarded_response
from .patching import FilterGetter, Patch
from .plain_adapter import PlainAdapter
from .urllib3_adapter import build_head, close_raw, open_raw


class _Adapter(PlainAdapter):
    can_resume = True

    def __init__(
        self, urlopen: Callable[..., Any], owner: Any, url: str, options: dict[str, Any]
    ) -> None:
        headers = options.get("headers")
        headers = owner.headers if headers is None else headers
        super().__init__(options["method"], url, headers.items(), options.get("body"))
        self._urlopen, self._owner, self._options = urlopen, owner, options

    def send(self) -> Any:
        options = {**self._options, "body": self.content}
        if self.is_validated:
            headers = import_module("urllib3.response").HTTPHeaderDict()
            for name, value in self.headers:
                headers.add(name, value if isinstance(value, bytes) else str(value))
            options |= {"headers": headers, "preload_content": False, "release_conn": False}
        return self._urlopen(self._owner, **options)

    def resume(self, path_suffix: str, query: str) -> None:
        self.replace_body(b"")
        origin = "" if self._options["url"].startswith("/") else self.origin  # a pool takes a path
        url = f"{origin}{self.path}{path_suffix}?{query}"
        self._options, self.content = self._options | {"method": "GET", "url": url}, None

    def close(self, response: Any) -> None:
        close_raw(response)

    def head(self, response: Any) -> ResponseHead:
        history = response.retries.history if response.retries else ()
        is_redirected = any(step.redirect_location for step in history)
        return replace(
            build_head(response, response.status, response.headers), redirected=is_redirected
        )

    def open_body(self, response: Any, head: ResponseHead) -> tuple[Any, Any]:
        return open_raw(response, head)

    def deliver(self, response: Any, body: Any) -> Any:
        return build_guarded_response(body, response)


def create_patches(urllib3: Any, get_filter: FilterGetter) -> list[Patch]:
    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        names = list(signature(original).parameters)[1:]

        @wraps(original)
        def urlopen(owner: Any, *arguments: Any, **named: Any) -> Any:
            request_filter = get_filter()
            if request_filter is None:
                return original(owner, *arguments, **named)
            options = dict(zip(names, arguments, strict=False), **named)
            try:
                adapter = _Adapter(
                    original, owner, _build_absolute_url(owner, options["url"]), options
                )
            except AttributeError, KeyError, ValueError:  # urllib3 raises its own errors
                adapter = None
            if adapter is None:
                return original(owner, *arguments, **named)
            response = request_filter.send(adapter)
            if adapter.is_validated and options.get("preload_content", True):
                response.read(cache_content=True)
            return response

        return urlopen

    return [
        Patch(kind, "urlopen", wrap) for kind in (urllib3.PoolManager, urllib3.HTTPConnectionPool)
    ]


def _build_absolute_url(owner: Any, url: str) -> str:
    if not url.startswith("/"):
        return url
    host = f"[{owner.host}]" if ":" in owner.host else owner.host
    return f"{owner.scheme}://{host}{f':{owner.port}' if owner.port else ''}{url}"
