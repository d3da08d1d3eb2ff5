"""Reports a model call that is sent with `http.client` itself, as httplib2 sends.

There the caller drives the connection step by step, so no attempt can be buffered or retried.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from .claims import get_live_claim
from .patching import FilterGetter, Patch
from .plain_adapter import PlainRequest
from .uploads import is_in_memory

_AWAITS_BODY = "_sse_machine_awaits_body"


def create_patches(client: Any, get_filter: FilterGetter) -> list[Patch]:
    def check(connection: Any, request: PlainRequest) -> None:
        try:
            if request_filter := get_filter():
                request_filter.check_request(request, "http.client")
        except BaseException:
            connection._buffer.clear()  # noqa: SLF001
            connection.close()
            raise

    def wrap_endheaders(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def endheaders(connection: Any, message_body: Any = None, **options: Any) -> Any:
            send_head = partial(original, connection, **options)
            vars(connection).pop(_AWAITS_BODY, None)
            request = _get_pending_request(connection, message_body) if get_filter() else None
            if request is None:
                return send_head(message_body)
            if message_body is None and request.method == "POST":  # the body follows by `send`
                send_head(None)
                return setattr(connection, _AWAITS_BODY, request)
            check(connection, request)
            return send_head(request.content)

        return endheaders

    def wrap_send(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def send(connection: Any, data: Any) -> Any:
            if request := vars(connection).pop(_AWAITS_BODY, None):
                length = request.request_header("content-length")
                if is_in_memory(data) and length != str(len(data)):
                    request.body = None  # this is only its first chunk
                else:
                    request.content = data
                check(connection, request)
                data = data if request.content is None else request.content
            return original(connection, data)

        return send

    kind = client.HTTPConnection
    return [Patch(kind, "endheaders", wrap_endheaders), Patch(kind, "send", wrap_send)]


def _get_pending_request(connection: Any, body: Any) -> PlainRequest | None:
    """`None` if a library above has handled it, or if no request was begun."""
    if not (lines := connection._buffer):  # noqa: SLF001
        return None
    method, target, *_ = lines[0].decode("latin-1").split(" ")
    if target.startswith("/"):
        host = connection._tunnel_host or connection.host  # noqa: SLF001
        port = connection._tunnel_port or connection.port  # noqa: SLF001
        scheme = "https" if connection.default_port == 443 else "http"
        target = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}{target}"
    request = PlainRequest(method, target, (line.partition(b": ")[::2] for line in lines[1:]), body)
    claim = get_live_claim()
    return None if claim and claim.adapter.path == request.path else request
