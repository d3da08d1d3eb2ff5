"""Reports a gRPC call to a model, as xai-sdk and Google's older clients make.

The guard cannot validate protobuf, so it must not let such a call be sent silently.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

lazy from sse_machine._classifier.requests import classify_rpc

from .adapter import decode_text
from .patching import FilterGetter, Patch

_SYNC_CALLS = (
    *(("_UnaryUnaryMultiCallable", name) for name in ("__call__", "with_call", "future")),
    ("_UnaryStreamMultiCallable", "__call__"),
    ("_SingleThreadedUnaryStreamMultiCallable", "__call__"),
    ("_StreamStreamMultiCallable", "__call__"),
)
_ASYNC_CALLS = tuple(
    (f"{kind}MultiCallable", "__call__") for kind in ("UnaryUnary", "UnaryStream", "StreamStream")
)


def create_patches(channels: Any, get_filter: FilterGetter) -> list[Patch]:
    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def call(method: Any, *arguments: Any, **options: Any) -> Any:
            if request_filter := get_filter():
                message = arguments[0] if arguments else options.get("request")
                path = decode_text(method._method)  # noqa: SLF001
                kind = classify_rpc(path, has_tools=bool(getattr(message, "tools", None)))
                if kind.is_unvalidated:
                    target = method._channel.target  # a method, unless async  # noqa: SLF001
                    target = decode_text(target() if callable(target) else target)
                    request_filter.check(kind, f"grpc://{target.rpartition('/')[2]}", path)
            return original(method, *arguments, **options)

        return call

    calls = _ASYNC_CALLS if ".aio." in channels.__name__ else _SYNC_CALLS
    return [Patch(getattr(channels, kind), name, wrap) for kind, name in calls]
