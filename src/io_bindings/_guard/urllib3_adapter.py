"""Puts the guard under requests, and gives botocore's adapter the part that is urllib3's.

google-genai sends through requests when it signs in with a client certificate. Both libraries read
a response from its `raw`, which becomes a file over the guarded body.
"""

import copy
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import Any
from urllib.parse import urlsplit

lazy from sse_machine import ResponseHead
lazy from sse_machine._call.correction import STALE_HEADERS, Sent
lazy from sse_machine._http.headers import as_pairs
lazy from sse_machine._types.spec import CallSpec

from . import uploads
from .adapter import Adapter, decode_text, needs_library_decoding
from .guarded_file import READ_SIZE, GuardedFile, build_guarded_response
from .patching import FilterGetter, Patch


class PreparedAdapter(Adapter):
    """For a prepared request, which has the same shape in requests and in botocore."""

    can_resume = True

    def __init__(self, send: Callable[[Any], Any], request: Any) -> None:
        self._send, self._request = send, request
        url = urlsplit(request.url)
        self.method, self.origin = request.method, f"{url.scheme}://{url.netloc}"
        self.path, self.query = url.path, url.query

    def send(self) -> Any:
        return self._send(self._request)

    def as_sent(self) -> Sent:
        assert isinstance(self.body, bytes)
        return Sent(as_pairs(self._request.headers), self.query, self.body)

    def replace_body(self, content: bytes) -> None:
        self._request = request = copy.copy(self._request)
        self.body = request.body = content
        request.headers = request.headers.copy()
        for name in STALE_HEADERS:
            request.headers.pop(name, None)
        request.headers["Content-Length"] = str(len(content))

    def resume(self, path_suffix: str, query: str) -> None:
        self.replace_body(b"")
        self._request.method = "GET"
        self._request.url = f"{self.origin}{self.path}{path_suffix}?{query}"

    def close(self, response: Any) -> Any:
        if response.raw is not None:
            close_raw(response.raw)

    def head(self, response: Any) -> ResponseHead:
        return build_head(response.raw, response.status_code, response.headers)

    def open_body(self, response: Any, head: ResponseHead) -> tuple[Any, Any]:
        return open_raw(response.raw, head)

    def request_header(self, name: str) -> str:
        return decode_text(self._request.headers.get(name) or "")

    def record_upload(self, recorder: uploads.UploadRecorder) -> None:
        self._request.body = recorder.wrap(self._request.body)

    def load_body(self) -> Any:
        request = self._request
        if self.method != "POST" or request.body is None:
            return
        if not uploads.is_in_memory(request.body):
            request.body = uploads.buffer_body(request.body, self)
            if not isinstance(request.body, bytes):
                return
            request.headers.pop("Transfer-Encoding", None)
            request.headers["Content-Length"] = str(len(request.body))
        self.body = uploads.read_from_memory(request.body, self)


class _SessionAdapter(PreparedAdapter):
    """For requests. It sits above the redirects, since a 303 drops the body that distinguishes a
    model call from any other request."""

    reads_at_once = False

    def __init__(self, send: Callable[..., Any], request: Any, options: dict[str, Any]) -> None:
        super().__init__(lambda request: send(request, **options), request)
        self._options = options

    def load_body(self) -> None:
        super().load_body()
        if isinstance(self._request.body, bytes):
            # After a redirect, requests would try to rewind the file that these bytes replace.
            self._request._body_position = None  # noqa: SLF001

    def prepare(self, spec: CallSpec) -> None:
        super().prepare(spec)
        self.reads_at_once, self._options["stream"] = not self._options["stream"], True

    def send(self) -> Any:
        """A transport of the user's own, such as a test's, may give any file as `raw`, or none."""
        response = super().send()
        if self.is_validated and not hasattr(response.raw, "stream"):
            with response:
                _ = response.content
            response.raw = sys.modules["urllib3"].HTTPResponse(status=response.status_code)
        return response

    def head(self, response: Any) -> ResponseHead:
        head = super().head(response)
        is_decoded = head.decoded or _was_read(response)
        return replace(head, redirected=bool(response.history), decoded=is_decoded)

    def open_body(self, response: Any, head: ResponseHead) -> tuple[Any, Any]:
        if _was_read(response):
            return iter([response.content]), partial(close_raw, response.raw)
        return super().open_body(response, head)

    def deliver(self, response: Any, body: Any) -> Any:
        vars(response).update(_content=False, _content_consumed=False)
        body.call.drop_stale_headers(response.headers)
        # requests leaves decoding to `raw`, and only an observed body can still be encoded.
        is_encoded = "content-encoding" in response.headers
        response.raw = (build_guarded_response if is_encoded else GuardedFile)(body, response.raw)
        return response


def build_head(raw: Any, status: int, headers: Any) -> ResponseHead:
    version = "1.0" if getattr(raw, "version", None) == 10 else "1.1"
    is_decoded = needs_library_decoding(headers.get("content-encoding", ""))
    return ResponseHead(status, version, headers, decoded=is_decoded)


def open_raw(raw: Any, head: ResponseHead) -> tuple[Any, Any]:
    close = partial(close_raw, raw)
    if raw.chunked or not hasattr(raw, "read1"):
        return raw.stream(READ_SIZE, decode_content=head.decoded), close
    # Without chunks, `stream` would delay text until `READ_SIZE` bytes had arrived.
    return iter(partial(raw.read1, READ_SIZE, decode_content=head.decoded), b""), close


def close_raw(raw: Any) -> None:
    """Closing alone does not give the connection's slot back to a pool that blocks."""
    raw.close()
    if release := getattr(raw, "release_conn", None):
        release()


def _was_read(response: Any) -> bool:
    """A response hook may have read the body, which requests then keeps."""
    return isinstance(vars(response).get("_content"), bytes)


def create_patches(sessions: Any, get_filter: FilterGetter) -> list[Patch]:
    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def send(session: Any, request: Any, **options: Any) -> Any:
            request_filter = get_filter()
            if request_filter is None or not isinstance(request, sessions.PreparedRequest):
                return original(session, request, **options)
            options.setdefault("stream", session.stream)
            adapter = _SessionAdapter(partial(original, session), request, options)
            response = request_filter.send(adapter)
            if adapter.reads_at_once:
                _ = response.content
            return response

        return send

    return [Patch(sessions.Session, "send", wrap)]
