"""Puts the guard under DSPy's own transports, which use no HTTP library.

They decode a response's content encoding themselves, and follow no redirect.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import Any

lazy from sse_machine import ResponseHead

from .patching import FilterGetter, Patch
from .plain_adapter import PlainAdapter


class _Adapter(PlainAdapter):
    decodes_beneath = True

    def __init__(self, send: Callable[[Any], Any], request: Any) -> None:
        super().__init__(request.method, request.url, request.headers, request.body)
        self._send, self._request = send, request

    def send(self) -> Any:
        request = self._request
        if self.content is not request.body:
            request = replace(request, headers=self.headers, body=self.content)
        return self._send(request)

    def close(self, response: Any) -> Any:
        response.close()
        response._chunks.close()  # which frees the slot in the pool  # noqa: SLF001

    def content_type(self, response: Any) -> str:
        return response.header("content-type") or ""

    def head(self, response: Any) -> ResponseHead:
        is_decoded = response.header("content-encoding") is not None
        version = response.http_version
        return ResponseHead(response.status, version, response.headers, decoded=is_decoded)

    def open_body(self, response: Any, head: ResponseHead) -> tuple[Any, Any]:
        return iter(response), partial(self.close, response)

    def deliver(self, response: Any, body: Any) -> Any:
        return _build_guarded_response(response, body, iter(body), body.close)


class _AsyncAdapter(_Adapter):
    async def load_body(self) -> None:
        super().load_body()

    def close(self, response: Any) -> Any:
        return response.aclose()

    def open_body(self, response: Any, head: ResponseHead) -> tuple[Any, Any]:
        return aiter(response), response.aclose

    def deliver(self, response: Any, body: Any) -> Any:
        return _build_guarded_response(response, body, body, body.aclose)


def _build_guarded_response(response: Any, body: Any, chunks: Any, close: Callable[[], Any]) -> Any:
    stale = body.call.stale_headers
    return type(response)(
        status=response.status,
        reason=response.reason,
        headers=[pair for pair in response.headers if pair[0].lower() not in stale],
        http_version=response.http_version,
        chunks=chunks,
        release=lambda body_consumed: close(),
    )


def create_patches(transports: Any, get_filter: FilterGetter) -> list[Patch]:
    def wrap(original: Callable[..., Any], *, is_async: bool) -> Callable[..., Any]:
        @wraps(original)
        def stream(transport: Any, request: Any) -> Any:
            request_filter, send = get_filter(), partial(original, transport)
            if request_filter is None:
                return send(request)
            if is_async:
                return request_filter.send_async(_AsyncAdapter(send, request))
            return request_filter.send(_Adapter(send, request))

        return stream

    return [
        Patch(transports.StdlibTransport, "stream", partial(wrap, is_async=False)),
        Patch(transports.StdlibAsyncTransport, "_do_stream", partial(wrap, is_async=True)),
    ]
