"""Puts the guard under the standard library's `urllib.request`, above its redirects."""

import copy
import io
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from urllib.error import HTTPError

lazy from sse_machine import ResponseHead
lazy from sse_machine._types.spec import CallSpec

from .guarded_file import READ_SIZE, GuardedFile
from .patching import FilterGetter, Patch
from .plain_adapter import PlainAdapter


class UrllibAdapter(PlainAdapter):
    can_resume = True

    def __init__(self, send: Callable[[Any], Any], request: Any) -> None:
        url, headers = request.full_url, request.header_items()
        super().__init__(request.get_method(), url, headers, request.data)
        self._send, self._request = send, request

    def prepare(self, spec: CallSpec) -> None:
        """urllib decodes no encoding, and the machine only gzip, so no other is accepted."""
        super().prepare(spec)
        coding = "gzip" if "gzip" in self.request_header("accept-encoding") else "identity"
        self.headers = [
            (name, coding if name.lower() == "accept-encoding" else value)
            for name, value in self.headers
        ]

    def send(self) -> Any:
        """An error status is a response here, and is raised again once the guard has seen it."""
        request = self._request
        if self.is_validated or self.content is not request.data:
            request = self._copy()
        try:
            return self._send(request)
        except HTTPError as error:
            return error

    def resume(self, path_suffix: str, query: str) -> None:
        self.replace_body(b"")
        self._request, self.content = copy.copy(self._request), None
        self._request.method = "GET"
        self._request.full_url = f"{self.origin}{self.path}{path_suffix}?{query}"

    def close(self, response: Any) -> None:
        response.close()

    def content_type(self, response: Any) -> str:
        return super().content_type(response) if response.headers else ""

    def head(self, response: Any) -> ResponseHead:
        version = "1.0" if getattr(response, "version", None) == 10 else "1.1"
        is_redirected = response.url != self._request.full_url
        return ResponseHead(response.status, version, response.headers, redirected=is_redirected)

    def open_body(self, response: Any, head: ResponseHead) -> tuple[Any, Any]:
        return iter(partial(response.read1, READ_SIZE), b""), response.close

    def deliver(self, response: Any, body: Any) -> Any:
        for name in body.call.stale_headers:
            del response.headers[name]
        file = io.BufferedReader(GuardedFile(body, response))
        guarded = import_module("http.client").HTTPResponse(
            SimpleNamespace(makefile=lambda _: file)
        )
        for name in ("status", "code", "reason", "msg", "version", "headers", "url"):
            setattr(guarded, name, getattr(response, name, None))
        # Only by its length does urllib notice that an observed body is short.
        length = getattr(response, "length", None) if self.is_observed else None
        guarded.chunked, guarded.length, guarded.will_close = False, length, True
        # The garbage collector may close `file` first, and `close` would then fail to flush it.
        guarded.flush = lambda: None
        return guarded

    def _copy(self) -> Any:
        """urllib changes a request as it sends it, so each attempt gets one of its own."""
        request, kept = copy.copy(self._request), dict(self.headers)
        request.headers, request.unredirected_hdrs = {}, {}
        request.data = self.content  # which would drop a length from the headers
        for own, given in (
            (request.headers, self._request.headers),
            (request.unredirected_hdrs, self._request.unredirected_hdrs),
        ):
            own.update({name: kept[name] for name in given if name in kept})
        return request


def create_patches(library: Any, get_filter: FilterGetter) -> list[Patch]:
    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def open_url(opener: Any, fullurl: Any, data: Any = None, *rest: Any, **named: Any) -> Any:
            request_filter = get_filter()
            request = library.Request(fullurl) if isinstance(fullurl, str) else fullurl
            if request_filter is None or getattr(request, "type", "") not in ("http", "https"):
                return original(opener, fullurl, data, *rest, **named)
            if data is not None:
                request.data = data
            adapter = UrllibAdapter(
                lambda request: original(opener, request, None, *rest, **named), request
            )
            if isinstance(response := request_filter.send(adapter), HTTPError):
                raise response
            return response

        return open_url

    return [Patch(library.OpenerDirector, "open", wrap)]
