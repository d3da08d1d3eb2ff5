"""Puts the guard under aiohttp, which google-genai prefers to httpx whenever it is installed.

The delivered response is aiohttp's own, with a `StreamReader` that reads the guarded body.
"""

import asyncio
import io
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial, wraps
from importlib import import_module
from types import SimpleNamespace
from typing import Any

lazy from sse_machine import ResponseHead
lazy from sse_machine._call.correction import STALE_HEADERS, Sent
lazy from sse_machine._classifier.requests import needs_body
lazy from sse_machine._http.headers import as_pairs

from . import uploads
from .adapter import Adapter, resolve_method
from .libraries import LIBRARIES, is_supported
from .patching import FilterGetter, Patch
lazy from .body import AsyncBody

_READER_LIMIT = 2**26  # bounds a line, which the machine has bounded already
# A reader tells its protocol when to pause. Ours asks for each chunk, so it needs no flow control.
_NO_PROTOCOL = SimpleNamespace(
    connected=True,
    _reading_paused=False,
    pause_reading=lambda: None,
    resume_reading=lambda **_: None,
)


class AiohttpAdapter(Adapter):
    decodes_beneath = can_resume = True

    def __init__(
        self, send: Callable[..., Any], session: Any, method: str, url: Any, options: dict[str, Any]
    ) -> None:
        self._send, self._target = partial(send, session), (method, url)
        self._session, self._options = session, options
        self._headers = import_module("multidict").CIMultiDict(options.get("headers") or ())
        target = session._build_url(url)  # joins the session's base URL  # noqa: SLF001
        added = target.with_query(options.get("params") or None).raw_query_string
        self.method = resolve_method(method.upper(), self._headers.get("upgrade", ""))
        self.origin = f"{target.scheme}://{target.raw_authority}"
        self.path, self.query = (
            target.raw_path,
            "&".join(filter(None, [target.raw_query_string, added])),
        )

    def request_header(self, name: str) -> str:
        return str(self._headers.get(name, ""))

    async def load_body(self) -> None:
        aiohttp, options = sys.modules["aiohttp"], self._options
        data = options.get("data")
        if data is None and isinstance(options.get("json"), Mapping):
            self.body = options["json"]
        elif isinstance(data, aiohttp.BytesPayload):
            data = data._value  # noqa: SLF001 - `decode` is absent before aiohttp 3.10
        elif isinstance(data, aiohttp.Payload):  # which only aiohttp can read
            is_needed = needs_body(self.method, self.path, self.query, data.content_type)
            self.body = None if is_needed and uploads.is_needed(self) else b""
        elif isinstance(data, io.IOBase):
            data = options["data"] = uploads.buffer_body(data, self)
        elif hasattr(data, "__aiter__"):
            data = options["data"] = await uploads.buffer_body_async(data, self)
        if self.method == "POST" and uploads.is_in_memory(data):
            self.body = uploads.read_from_memory(data, self)

    def record_upload(self, recorder: uploads.UploadRecorder) -> None:
        data = self._options.get("data")  # a list or a dict is a form
        if isinstance(data, io.IOBase):
            recorder.read_file(data)
        elif hasattr(data, "__aiter__") and not hasattr(data, "read"):
            self._options["data"] = recorder.wrap_async(data)

    def send(self) -> Any:
        return self._send(*self._target, **self._options)

    def as_sent(self) -> Sent:
        body = self.body
        content = body if isinstance(body, bytes) else self._session.json_serialize(body).encode()
        return Sent(as_pairs(self._headers), self.query, content)

    def replace_body(self, content: bytes) -> None:
        self.body, headers = content, self._headers.copy()
        for name in STALE_HEADERS:
            headers.popall(name, None)
        headers.setdefault("content-type", "application/json")
        self._options = {**self._options, "headers": headers, "data": content, "json": None}

    def resume(self, path_suffix: str, query: str) -> None:
        self.replace_body(b"")
        url = f"{self.origin}{self.path}{path_suffix}?{query}"
        self._target = "GET", import_module("yarl").URL(url, encoded=True)
        self._options |= {"data": None, "params": None}

    async def close(self, response: Any) -> None:
        response.close()

    def head(self, response: Any) -> ResponseHead:
        decodes = self._options.get("auto_decompress")
        decodes = self._session.auto_decompress if decodes is None else decodes
        return build_head(response, is_decoded=decodes)

    def open_body(self, response: Any, head: ResponseHead) -> tuple[Any, Any]:
        return open_content(response)

    def deliver(self, response: Any, body: Any) -> Any:
        replace_content(response, body)
        return response


def create_patches(library: Any, get_filter: FilterGetter) -> list[Patch]:
    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        async def request(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
            request_filter = get_filter()
            can_validate = not request_filter or is_supported(LIBRARIES["aiohttp"])
            try:
                adapter = request_filter and AiohttpAdapter(
                    original, session, method, str_or_url, options
                )
            except TypeError, ValueError:  # aiohttp raises its own error for invalid arguments
                adapter = None
            if not (request_filter and adapter):
                return await original(session, method, str_or_url, **options)
            adapter.can_validate = can_validate
            return await request_filter.send_async(adapter)

        return request

    return [Patch(library.ClientSession, "_request", wrap)]


def build_head(response: Any, *, is_decoded: bool) -> ResponseHead:
    return ResponseHead(
        response.status,
        "{}.{}".format(*response.version or (1, 1)),
        response.headers,
        redirected=bool(response.history),
        decoded=is_decoded and "content-encoding" in response.headers,
    )


def open_content(response: Any) -> tuple[Any, Any]:
    async def close() -> None:
        response.close()

    # A middleware or a `raise_for_status` function may have read the body, which aiohttp keeps.
    if (kept := response._body) is not None:  # noqa: SLF001
        response._body = None  # noqa: SLF001

        async def replay() -> Any:
            yield kept

        return replay(), close
    return response.content.iter_any(), close


def replace_content(response: Any, body: AsyncBody) -> None:
    multidict = import_module("multidict")
    headers = multidict.CIMultiDict(response.headers)
    for name in body.call.stale_headers:
        headers.popall(name, None)
    if len(headers) < len(response.headers):  # they are read-only, and cached once read
        response._cache["headers"] = multidict.CIMultiDictProxy(headers)  # noqa: SLF001
    response.content = _create_reader_type(sys.modules["aiohttp"].StreamReader)(
        body, response.content
    )


@cache
def _create_reader_type(stream_reader: Any) -> Any:
    class GuardedReader(stream_reader):  # type: ignore[misc]
        """Every read method calls `_wait` on an empty buffer, so the guarded body is read there."""

        def __init__(self, body: AsyncBody, source: Any) -> None:
            super().__init__(_NO_PROTOCOL, _READER_LIMIT)
            self._guarded, self._source = body, source
            self._read_task: asyncio.Task[None] | None = None

        async def _wait(self, func_name: str) -> None:
            """A caller may time out one read and then read again, so a separate task reads."""
            self._read_task = self._read_task or self._loop.create_task(self._read_chunk())
            await super()._wait(func_name)

        async def _read_chunk(self) -> None:
            try:
                data = await anext(self._guarded, b"")
            except BaseException as error:
                if self.exception() is None:
                    super().set_exception(error)  # so that no later read sees a clean end
                if not isinstance(error, Exception):
                    raise
            else:
                self.feed_data(data) if data else self.feed_eof()
            finally:
                self._read_task = None

        def set_exception(self, *error: Any) -> None:
            """This is how a response tells its reader that it was released or closed."""
            read_task = self._read_task
            # If the guard itself closed the response, the caller must get the reason instead.
            if not (read_task and read_task is asyncio.current_task(self._loop)):
                super().set_exception(*error)
                self._guarded.drop()
                if read_task:
                    read_task.cancel()
            self._source.set_exception(*error)

    return GuardedReader
