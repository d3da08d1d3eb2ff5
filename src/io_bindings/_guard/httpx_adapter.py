"""Translates between the guard and httpx or httpx2, sync and async. The two have the same API.

The delivered response is the library's own, with the guarded body as its stream, so the
client keeps its pool, proxies, redirects and cookies.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

lazy from sse_machine import ResponseHead
lazy from sse_machine._call.correction import STALE_HEADERS, Sent
lazy from sse_machine._http.headers import as_pairs
lazy from sse_machine._types.spec import CallSpec

from . import uploads
from .adapter import Adapter, needs_library_decoding, resolve_method
from .native_errors import PERMANENT_ERROR_STATUS

_UNSIGNED_SCHEMES = ("", "bearer", "basic")


class HttpxAdapter(Adapter):
    """`send` takes the request, and whether the response's body must be left unread.
    `choose_transport` is given where the guard is the client's own."""

    can_change_source = can_resume = True
    would_be_resent = False

    def __init__(
        self,
        library: Any,
        client: Any,
        request: Any,
        send: Callable[[Any, bool], Any],
        choose_transport: Callable[[Any], Any] | None = None,
    ) -> None:
        self._choose_transport = choose_transport
        self._library, self._request, self._send = library, request, send
        self._is_async = isinstance(client, library.AsyncClient)
        self._url = url = request.url
        self.method = request.method
        if self.method == "GET":
            self.method = resolve_method("GET", request.headers.get("upgrade", ""))
        self.path, _, self.query = url.raw_path.decode("ascii").partition("?")
        userinfo = url.userinfo and url.userinfo + b"@"
        self.origin = f"{url.scheme}://{(userinfo + url.netloc).decode('ascii')}"

    def request_header(self, name: str) -> str:
        return _get_header(self._request.headers.raw, name.encode())

    def load_body(self) -> Any:
        if self._is_async:
            return self._load_body_async()
        if not self._load_content():
            self._send_instead(uploads.buffer_body(self._request.stream, self))
        return None

    async def _load_body_async(self) -> None:
        if not self._load_content():
            self._send_instead(await uploads.buffer_body_async(self._request.stream, self))

    def _load_content(self) -> bool:
        try:
            self.body = self._request.content
        except self._library.RequestNotRead:
            return False
        return True

    def record_upload(self, recorder: uploads.UploadRecorder) -> None:
        if not self._load_content():
            wrap = recorder.wrap_async if self._is_async else recorder.wrap
            self._send_instead(wrap(self._request.stream))

    def _send_instead(self, content: Any) -> None:
        if content is not self._request.stream:
            self._request.stream = self._library.Request("POST", "", content=content).stream
        if isinstance(content, bytes):
            self.body = self._request.read()

    def prepare(self, spec: CallSpec) -> None:
        """A stream asks for gzip alone, since only there is truncation detectable."""
        self.is_validated, headers = True, self._request.headers
        if spec.streamed and not self._may_be_signed(sent := headers.raw):
            takes_gzip = "gzip" in _get_header(sent, b"accept-encoding")
            headers["accept-encoding"] = "gzip" if takes_gzip else "identity"

    def send(self) -> Any:
        return self._send(self._request, self.is_validated)

    def as_sent(self) -> Sent:
        return Sent(as_pairs(self._request.headers.raw), self.query, self._request.content)

    def replace_body(self, content: bytes) -> None:
        self._replace_request(self._request.method, self._request.url, content)

    def resume(self, path_suffix: str, query: str) -> None:
        url = self._url.copy_with(raw_path=f"{self.path}{path_suffix}?{query}".encode())
        self._replace_request("GET", url, b"")

    def _replace_request(self, method: str, url: Any, content: bytes) -> None:
        old, self.body = self._request, content
        headers = old.headers.copy()
        for name in STALE_HEADERS:
            headers.pop(name, None)
        self._request = self._library.Request(
            method, url, headers=headers, content=content, extensions=old.extensions
        )

    def close(self, response: Any) -> Any:
        return response.aclose() if self._is_async else response.close()

    def head(self, response: Any) -> ResponseHead:
        url = response.url
        return build_head(response, is_redirected=url is not self._url and url != self._url)

    def open_body(self, response: Any, head: ResponseHead) -> tuple[Any, Any]:
        return open_stream(self._library, response, head, is_async=self._is_async)

    def deliver(self, response: Any, body: Any) -> Any:
        self.would_be_resent = body.call.would_be_resent
        return replace_stream(self._library, response, body, is_async=self._is_async)

    def offers_http2(self) -> bool:
        transport: Any = self._choose_transport and self._choose_transport(self._url)
        try:  # the libraries have no public way to ask
            return bool(transport._pool._http2)  # noqa: SLF001
        except AttributeError:
            return False

    def respond(self, status: int, body: dict[str, Any]) -> Any:
        return self._library.Response(status, json=body, request=self._request)

    def defer(self, error: Exception) -> Any:
        """A response that raises `error` as soon as an SDK looks into its status."""
        response = _create_deferred_type(self._library)(
            PERMANENT_ERROR_STATUS, json={"error": {"message": str(error)}}, request=self._request
        )
        response.error = error
        return response

    def _may_be_signed(self, headers: list[tuple[bytes, bytes]]) -> bool:
        """Bedrock's clients sign `accept-encoding`, and a change after that gives a 403."""
        scheme = _get_header(headers, b"authorization").partition(" ")[0].lower()
        names = b" ".join(dict(headers)).lower()
        is_named = "signature" in self.query.lower() or b"signature" in names
        return is_named or scheme not in _UNSIGNED_SCHEMES


def build_head(response: Any, *, is_redirected: bool) -> ResponseHead:
    # An event hook has read the body by now, or it came from a mock.
    was_read, headers = response.is_stream_consumed, response.headers.raw
    coding, history = _get_header(headers, b"content-encoding"), response.history
    return ResponseHead(
        response.status_code,
        response.extensions.get("http_version", b"").decode("latin-1"),
        headers,
        redirected=is_redirected or bool(history and any(hop.is_redirect for hop in history)),
        decoded=was_read or bool(coding and needs_library_decoding(coding)),
    )


def open_stream(
    library: Any, response: Any, head: ResponseHead, *, is_async: bool
) -> tuple[Any, Any]:
    stream = response.stream
    if response.is_stream_consumed:
        stream = library.ByteStream(response.content)
    elif head.decoded:
        encoded = library.Response(head.status, headers=response.headers, stream=stream)
        if is_async:
            return encoded.aiter_bytes(), encoded.aclose
        return encoded.iter_bytes(), encoded.close
    return (aiter(stream), stream.aclose) if is_async else (iter(stream), stream.close)


def replace_stream(library: Any, response: Any, body: Any, *, is_async: bool) -> Any:
    source = response.stream
    if response.is_stream_consumed:
        response = _copy_unread(library, response)
    body.call.drop_stale_headers(response.headers)
    response.stream = _create_stream_type(library, is_async)(body, source)
    return response


def _copy_unread(library: Any, response: Any) -> Any:
    fresh = library.Response(
        response.status_code,
        headers=response.headers,
        stream=library.ByteStream(b""),
        request=response.request,
        extensions=response.extensions,
        history=response.history,
        default_encoding=response.default_encoding,
    )
    with suppress(RuntimeError):  # a mock's response may have none
        fresh.elapsed = response.elapsed
    return fresh


def _get_header(headers: list[tuple[bytes, bytes]], header_name: bytes) -> str:
    """`Headers.get` would first decode every header, to guess their character set."""
    values = [value for name, value in headers if name.lower() == header_name]
    return b", ".join(values).decode("latin-1")


class _Stream:
    def __init__(self, body: Any, source: Any) -> None:
        self._body, self._source = body, source

    @property
    def elapsed(self) -> Any:
        """httpx2 asks the stream for this."""
        return getattr(self._source, "elapsed", None)


class _SyncStream(_Stream):
    def __iter__(self) -> Any:
        return iter(self._body)

    def close(self) -> None:
        self._body.close()


class _AsyncStream(_Stream):
    def __aiter__(self) -> Any:
        return self._body

    async def aclose(self) -> None:
        await self._body.aclose()


@cache
def _create_deferred_type(library: Any) -> Any:
    class DeferredError(library.Response):  # type: ignore[misc]
        error: Exception

        def raise_for_status(self) -> Any:
            raise self.error

        text = property(raise_for_status)  # from which an SDK would make an error of its own

    return DeferredError


@cache
def _create_stream_type(library: Any, is_async: bool) -> Any:
    """A response accepts only a stream that derives from its own library's base."""
    if is_async:
        return type("GuardedStream", (_AsyncStream, library.AsyncByteStream), {})
    return type("GuardedStream", (_SyncStream, library.SyncByteStream), {})
