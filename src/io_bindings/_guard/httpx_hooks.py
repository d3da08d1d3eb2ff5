"""Where the guard attaches to httpx and httpx2: to one client, or to the classes of all.

It attaches above the proxies, the pool and the redirects. A custom transport would turn off the
proxy variables, and an event hook is never called for a failed connection.
"""

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

lazy from sse_machine import StreamRejected

from .claims import get_live_claim
from .httpx_adapter import HttpxAdapter
from .libraries import find_calling_sdk
from .patching import FilterGetter, Patch
from .unguarded import Unguarded
lazy from .request_filter import RequestFilter

_LIBRARIES = ("httpx2", "httpx")
# `send` itself would miss a client whose `send` a tracer had bound before `install` ran, and
# openai changes its own behaviour when it finds `send` replaced.
_BENEATH_SEND = "_send_handling_auth"
_CHOOSE_TRANSPORT = "_transport_for_url"
_OWN_GUARD = "_sse_machine_guard"


def find_library(client: object) -> Any:
    for library in filter(None, map(sys.modules.get, _LIBRARIES)):
        if isinstance(client, library.Client | library.AsyncClient):
            return library
    return None


def attach(client: Any, library: Any, request_filter: RequestFilter) -> None:
    if _OWN_GUARD in vars(client):
        raise ValueError("this client is already guarded")
    send, choose = client.send, getattr(client, _CHOOSE_TRANSPORT)

    def send_unguarded(stream: bool, options: dict[str, Any], request: Any, unread: bool) -> Any:
        return send(request, stream=stream or unread, **options)

    def guarded_send(request: Any, *, stream: bool = False, **options: Any) -> Any:
        send_request = partial(send_unguarded, stream, options)
        adapter = HttpxAdapter(library, client, request, send_request, choose)
        response = _send(request_filter, adapter)
        if adapter.is_validated and not stream:
            try:
                response.read()
            except BaseException:
                response.close()
                raise
        return response

    async def guarded_asend(request: Any, *, stream: bool = False, **options: Any) -> Any:
        send_request = partial(send_unguarded, stream, options)
        adapter = HttpxAdapter(library, client, request, send_request, choose)
        response = await _asend(request_filter, adapter)
        if adapter.is_validated and not stream:
            try:
                await response.aread()
            except BaseException:
                await response.aclose()
                raise
        return response

    def guarded_choice(url: Any) -> Any:
        if (claim := get_live_claim()) and claim.owner is request_filter:  # the client's own `send`
            return choose(url)
        return _BorrowedTransport(choose(url), library, client, request_filter)

    client.send = guarded_asend if isinstance(client, library.AsyncClient) else guarded_send
    setattr(client, _CHOOSE_TRANSPORT, guarded_choice)
    setattr(client, _OWN_GUARD, request_filter)


def create_patches(library: Any, get_filter: FilterGetter) -> list[Patch]:
    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def send(client: Any, request: Any, *args: Any, **options: Any) -> Any:
            def send_unguarded(request: Any, unread: bool = True) -> Any:
                return original(client, request, *args, **options)

            request_filter = get_filter()
            if request_filter is None or _has_own_guard(client):
                return send_unguarded(request)
            adapter = HttpxAdapter(library, client, request, send_unguarded)
            if isinstance(client, library.AsyncClient):
                return _asend(request_filter, adapter)
            return _send(request_filter, adapter)

        return send

    return [Patch(kind, _BENEATH_SEND, wrap) for kind in (library.Client, library.AsyncClient)]


class _BorrowedTransport:
    """A guarded client's transport, as seen by a caller that bypasses the client's `send`.

    openai's X.509 sign-in does: it sends through a client of its own, which borrows the transport.
    """

    def __init__(
        self, transport: Any, library: Any, client: Any, request_filter: RequestFilter
    ) -> None:
        self._transport, self._library, self._client = transport, library, client
        self._request_filter = request_filter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def handle_request(self, request: Any) -> Any:
        def send(request: Any, unread: bool) -> Any:
            response = self._transport.handle_request(request)
            response.request = request
            return response

        adapter = HttpxAdapter(self._library, self._client, request, send)
        return _send(self._request_filter, adapter)

    async def handle_async_request(self, request: Any) -> Any:
        async def send(request: Any, unread: bool) -> Any:
            response = await self._transport.handle_async_request(request)
            response.request = request
            return response

        adapter = HttpxAdapter(self._library, self._client, request, send)
        return await _asend(self._request_filter, adapter)


def _has_own_guard(client: Any) -> bool:
    """`lender` is the client behind a `_BorrowedTransport`."""
    lender = getattr(getattr(client, "_transport", None), "_http_client", None)
    return hasattr(client, _OWN_GUARD) or hasattr(lender, _OWN_GUARD)


def _send(request_filter: RequestFilter, adapter: HttpxAdapter) -> Any:
    """Some SDKs treat any exception from `send`, which also reads a non-streaming body, as a
    connection error. They would resend the request, so for them ours is deferred."""
    try:
        response = request_filter.send(adapter)
        if adapter.would_be_resent:
            response.read()
    except (StreamRejected, Unguarded) as error:
        if not _is_in_retry_loop():
            raise
        return adapter.defer(error)
    return response


async def _asend(request_filter: RequestFilter, adapter: HttpxAdapter) -> Any:
    try:
        response = await request_filter.send_async(adapter)
        if adapter.would_be_resent:
            await response.aread()
    except (StreamRejected, Unguarded) as error:
        if not _is_in_retry_loop():
            raise
        return adapter.defer(error)
    return response


def _is_in_retry_loop() -> bool:
    sdk = find_calling_sdk()
    return sdk is not None and sdk.resends_on_any_error
