"""Guards a Responses socket of `websockets`, which openai and google-genai use.

The guard cannot validate what comes over any other socket to a model, or over one that the legacy
or the sans-IO client opens, so it must not let those open silently.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

lazy from sse_machine._classifier.requests import UPGRADE, RequestKind, classify_request

from .patching import FilterGetter, Patch
lazy from .guarded_socket import AsyncSocket, SyncSocket

_IS_GUARDED = "_sse_machine_is_guarded"  # an attribute of a connection's protocol


def create_patches(client: Any, get_filter: FilterGetter) -> list[Patch]:
    def check(uri: Any) -> None:
        kind = classify_request(UPGRADE, "", uri.path, uri.query, b"")
        if (request_filter := get_filter()) and isinstance(kind, RequestKind):
            request_filter.check(kind, _get_origin(uri), uri.path)

    def attach(socket: Any) -> bool:
        """Return whether this call has begun to guard `socket`."""
        protocol = socket.protocol
        if hasattr(protocol, _IS_GUARDED) or not (request_filter := get_filter()):
            return False
        uri = _get_uri(protocol)
        connection = request_filter.open_socket(_get_origin(uri), uri.path, uri.query)
        if connection:
            (SyncSocket if ".sync." in client.__name__ else AsyncSocket)(socket, connection)
        setattr(protocol, _IS_GUARDED, bool(connection))
        return bool(connection)

    def wrap_connect(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def connect(protocol: Any) -> Any:
            if not getattr(protocol, _IS_GUARDED, False):
                check(_get_uri(protocol))
            return original(protocol)

        return connect

    def wrap_handshake(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def handshake(socket: Any, *arguments: Any, **options: Any) -> Any:
            attach(socket)
            return original(socket, *arguments, **options)

        return handshake

    def wrap_send(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def send(socket: Any, *arguments: Any, **options: Any) -> Any:
            if attach(socket):  # it was opened before `install`
                return socket.send(*arguments, **options)
            return original(socket, *arguments, **options)

        return send

    def wrap_legacy_handshake(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        async def handshake(protocol: Any, wsuri: Any, *arguments: Any, **options: Any) -> Any:
            check(wsuri)
            return await original(protocol, wsuri, *arguments, **options)

        return handshake

    if ".legacy." in client.__name__:  # which `websockets.connect` uses before version 14
        return [Patch(client.WebSocketClientProtocol, "handshake", wrap_legacy_handshake)]
    if client.__name__ == "websockets.client":
        return [Patch(client.ClientProtocol, "connect", wrap_connect)]
    return [
        Patch(client.ClientConnection, "handshake", wrap_handshake),
        Patch(client.ClientConnection, "send", wrap_send),
    ]


def _get_uri(protocol: Any) -> Any:
    return getattr(protocol, "uri", None) or protocol.wsuri  # its name before version 15


def _get_origin(uri: Any) -> str:
    host = f"[{uri.host}]" if ":" in uri.host else uri.host
    return f"{'wss' if uri.secure else 'ws'}://{host}:{uri.port}"
