"""Reports a model request through an HTTP library whose responses the guard cannot read.

These libraries receive in native code, so a request falls under `unjudged` before it is sent.
"""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any, NamedTuple
from urllib.parse import urljoin
lazy import json

lazy from sse_machine._classifier.paths import UPGRADE

from .patching import FilterGetter, Patch
from .plain_adapter import PlainRequest
from .uploads import is_in_memory

type Describe = Callable[..., tuple[str, str, Any, Any]]  # the method, URL, headers and body


class _NativeRequest(PlainRequest):
    """A body that is not in memory is never consumed, since it cannot be put back."""

    def load_body(self) -> None:
        if isinstance(self.content, Mapping):
            self.content = json.dumps(dict(self.content), default=str, skipkeys=True).encode()
        if self.content is None or is_in_memory(self.content):
            super().load_body()
        else:
            self.body = None


def _describe_curl_call(
    session: Any,
    method: str,
    url: str,
    params: Any = None,
    data: Any = None,
    *_: Any,
    **options: Any,
) -> tuple[str, str, Any, Any]:
    body = options.get("json") or options.get("content") or data
    return method, urljoin(session.base_url or "", url), options.get("headers"), body


def _describe_httpr_call(
    client: Any, method: str, url: str, **options: Any
) -> tuple[str, str, Any, Any]:
    return method, url, options.get("headers"), options.get("json") or options.get("content")


def _describe_socket(socket: Any, url: str, **_: Any) -> tuple[str, str, Any, Any]:
    return UPGRADE, url, None, None


def _describe_niquests_call(session: Any, request: Any, **_: Any) -> tuple[str, str, Any, Any]:
    return request.method, request.url, request.headers, request.body


def _describe_pyqwest_call(
    client: Any, method: str, url: str, headers: Any = None, content: Any = None, **_: Any
) -> tuple[str, str, Any, Any]:
    return method, url, headers, content


def _describe_pyqwest_post(
    client: Any, *arguments: Any, **options: Any
) -> tuple[str, str, Any, Any]:
    return _describe_pyqwest_call(client, "POST", *arguments, **options)


def _describe_pyreqwest_call(request: Any) -> tuple[str, str, Any, Any]:
    body = request.body
    content = body if body is None or (copy := body.copy_bytes()) is None else bytes(copy)
    return request.method, str(request.url), request.headers, content


class _Method(NamedTuple):
    classes: tuple[str, ...]
    names: tuple[str, ...]
    describe: Describe  # it takes the method's arguments


_METHODS = {
    "curl_cffi.requests.session": [
        _Method(("Session", "AsyncSession"), ("request",), _describe_curl_call)
    ],
    "httpr": [_Method(("Client", "AsyncClient"), ("request", "stream"), _describe_httpr_call)],
    "websocket._core": [_Method(("WebSocket",), ("connect",), _describe_socket)],
    "niquests.sessions": [_Method(("Session",), ("send",), _describe_niquests_call)],
    "niquests.async_session": [_Method(("AsyncSession",), ("send",), _describe_niquests_call)],
    "pyqwest": [
        _Method(("Client", "SyncClient"), ("execute", "stream"), _describe_pyqwest_call),
        _Method(("Client", "SyncClient"), ("post",), _describe_pyqwest_post),
    ],
    "pyreqwest._pyreqwest": [
        _Method(("ConsumedRequest", "SyncConsumedRequest"), ("send",), _describe_pyreqwest_call),
        _Method(("StreamRequest",), ("__aenter__",), _describe_pyreqwest_call),
        _Method(("SyncStreamRequest",), ("__enter__",), _describe_pyreqwest_call),
    ],
}


def check_native_request(
    get_filter: FilterGetter, library: str, describe: Describe, arguments: Any, options: Any
) -> None:
    if request_filter := get_filter():
        try:
            method, url, headers, body = describe(*arguments, **options)
            pairs = headers.items() if hasattr(headers, "items") else ()
            request = _NativeRequest(str(method), str(url), pairs, body)
        except TypeError, ValueError:  # the library reports its caller's mistake
            return
        request_filter.check_request(request, library)


def create_patches(module: Any, get_filter: FilterGetter) -> list[Patch]:
    library = module.__name__.partition(".")[0]
    # Its fork of urllib3 is validated where it is installed under the original's name.
    is_sync_niquests = module.__name__ == "niquests.sessions"
    if is_sync_niquests and sys.modules["niquests.packages"].urllib3.__name__ == "urllib3":
        return []

    check = partial(check_native_request, get_filter, library)

    def wrap(describe: Describe, original: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            check(describe, arguments, options)
            return original(*arguments, **options)

        async def call_async(*arguments: Any, **options: Any) -> Any:
            return await call(*arguments, **options)

        return wraps(original)(call_async if inspect.iscoroutinefunction(original) else call)

    def run_middleware(request: Any, next_handler: Any) -> Any:
        check(_describe_pyreqwest_call, [request], {})
        return next_handler.run(request)

    async def run_async_middleware(request: Any, next_handler: Any) -> Any:
        return await run_middleware(request, next_handler)

    def add_middleware(middleware: Any, original: Callable[..., Any]) -> Callable[..., Any]:
        """pyreqwest's one-off builders show their request only to a middleware."""
        return lambda builder: original(builder.with_middleware(middleware))

    owners = module.request if library == "pyreqwest" else module
    middlewares = {
        "SyncOneOffRequestBuilder": run_middleware,
        "OneOffRequestBuilder": run_async_middleware,
    }
    return [
        Patch(getattr(owners, owner), name, partial(wrap, row.describe))
        for row in _METHODS[module.__name__]
        for owner in row.classes
        for name in row.names
    ] + [
        Patch(getattr(owners, owner), "send", partial(add_middleware, middleware))
        for owner, middleware in middlewares.items()
        if hasattr(owners, owner)
    ]
