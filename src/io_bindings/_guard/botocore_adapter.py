"""Puts the guard under boto3 and aiobotocore, at the HTTP session of a client or of all.

A request is already signed there, so it is sent as it is. A rejection is raised after the
session has returned, which is outside botocore's own retries.
"""

import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from typing import Any

lazy from sse_machine import Failure, ResponseHead
lazy from sse_machine._types.spec import CallSpec

from . import aiohttp_adapter, httpx_adapter
from .adapter import classify_failure
from .guarded_file import GuardedFile
from .patching import FilterGetter, Patch
from .urllib3_adapter import PreparedAdapter
lazy from .request_filter import RequestFilter

_OWN_GUARD = "_sse_machine_guard"


class _Adapter(PreparedAdapter):
    # Whether to read the body before returning, as the session does unless a stream is requested.
    reads_at_once = False

    def prepare(self, spec: CallSpec) -> None:
        super().prepare(spec)
        self.reads_at_once = not self._request.stream_output
        self._request.stream_output = True

    def deliver(self, response: Any, body: Any) -> Any:
        self.reads_at_once &= not body.call.is_rejected
        body.call.drop_stale_headers(response.headers)
        self._replace_raw(response, body)
        return response

    def read_error(self, error: Exception) -> Exception:
        """What the session would have raised, and botocore retries."""
        errors = import_module("botocore.exceptions")
        is_timeout = classify_failure(error) is Failure.TIMEOUT
        kind = errors.ReadTimeoutError if is_timeout else errors.ConnectionClosedError
        wrapped: Exception = kind(error=error, endpoint_url=self._request.url)
        return wrapped

    def _replace_raw(self, response: Any, body: Any) -> None:
        response.raw = GuardedFile(body, response.raw)


class _AsyncAdapter(_Adapter):
    async def load_body(self) -> None:
        super().load_body()

    async def close(self, response: Any) -> None:
        response.raw.close()

    def head(self, response: Any) -> ResponseHead:
        return aiohttp_adapter.build_head(response.raw, is_decoded=False)

    def open_body(self, response: Any, head: ResponseHead) -> tuple[Any, Any]:
        return aiohttp_adapter.open_content(response.raw)

    def _replace_raw(self, response: Any, body: Any) -> None:
        aiohttp_adapter.replace_content(response.raw, body)


class _HttpxAdapter(_AsyncAdapter):
    """For aiobotocore's other backend, whose `raw` is a response of httpx2 or httpx."""

    async def close(self, response: Any) -> None:
        await response.raw.aclose()

    def head(self, response: Any) -> ResponseHead:
        return httpx_adapter.build_head(response.raw, is_redirected=False)

    def open_body(self, response: Any, head: ResponseHead) -> tuple[Any, Any]:
        return httpx_adapter.open_stream(self._library(), response.raw, head, is_async=True)

    def _replace_raw(self, response: Any, body: Any) -> None:
        response.raw = httpx_adapter.replace_stream(
            self._library(), response.raw, body, is_async=True
        )

    def _library(self) -> Any:
        return import_module("aiobotocore.httpxsession").httpx


# Each module's class of sessions, and its adapter.
_SESSIONS: dict[str, tuple[str, type[_Adapter]]] = {
    "botocore.httpsession": ("URLLib3Session", _Adapter),
    "aiobotocore.httpsession": ("AIOHTTPSession", _AsyncAdapter),  # version 3
    "aiobotocore.aiohttpsession": ("AIOHTTPSession", _AsyncAdapter),  # version 4
    "aiobotocore.httpxsession": ("HttpxSession", _HttpxAdapter),
}


def find_session(client: object) -> Any:
    """The HTTP session of a botocore or aiobotocore client, or `None`."""
    session = getattr(getattr(client, "_endpoint", None), "http_session", None)
    return session if _find_sender(session) else None


def attach(session: Any, request_filter: RequestFilter) -> None:
    if _OWN_GUARD in vars(session):
        raise ValueError("this client is already guarded")
    session.send = partial(_find_sender(session), request_filter, session.send)
    setattr(session, _OWN_GUARD, request_filter)


def create_patches(module: Any, get_filter: FilterGetter) -> list[Patch]:
    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def send(session: Any, request: Any) -> Any:
            request_filter = get_filter()
            if request_filter is None or hasattr(session, _OWN_GUARD):
                return original(session, request)
            return _find_sender(session)(request_filter, partial(original, session), request)

        return send

    if module.__name__ == "aiobotocore.httpsession" and hasattr(module, "_BaseHTTPSession"):
        return []  # in version 4 this module has only the abstract base class
    return [Patch(getattr(module, _SESSIONS[module.__name__][0]), "send", wrap)]


def _find_sender(session: object) -> Any:
    for module, (name, kind) in _SESSIONS.items():
        if isinstance(session, getattr(sys.modules.get(module), name, ())):
            return partial(_asend if issubclass(kind, _AsyncAdapter) else _send, kind)
    return None


def _send(
    kind: type[_Adapter], request_filter: RequestFilter, send: Callable[[Any], Any], request: Any
) -> Any:
    adapter = kind(send, request)
    response = request_filter.send(adapter)
    if adapter.reads_at_once:
        try:
            _ = response.content
        except Exception as error:
            raise adapter.read_error(error) from error
    return response


async def _asend(
    kind: type[_Adapter], request_filter: RequestFilter, send: Callable[[Any], Any], request: Any
) -> Any:
    adapter = kind(send, request)
    response = await request_filter.send_async(adapter)
    if adapter.reads_at_once:
        try:
            await response.content
        except Exception as error:
            raise adapter.read_error(error) from error
    return response
