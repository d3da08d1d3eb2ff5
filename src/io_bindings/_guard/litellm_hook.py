"""Covers LiteLLM's native routes, which send from Rust and bypass every Python HTTP library.

Its Messages route can send through LiteLLM's own httpx client instead. The guard selects that, and
so validates the provider's exact bytes. Any other route that may return tool calls is `unjudged`.
"""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

lazy from sse_machine._classifier.requests import RequestKind

from .patching import FilterGetter, Patch

_ROUTES_WITHOUT_TOOL_CALLS = ("embeddings", "ocr", "token_counter", "tokenizer", "transcription")


def create_patches(module: Any, get_filter: FilterGetter) -> list[Patch]:
    if module.__name__.endswith(".websocket"):
        return [_patch_websocket(module, get_filter)]
    transport_patches = _patch_transport(get_filter)
    known_routes = (*_ROUTES_WITHOUT_TOOL_CALLS, *(["messages"] if transport_patches else []))

    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def run(dispatch: Any, *arguments: Any, native: Any, **options: Any) -> Any:
            def call_native(hook: Any, request: Any, *rest: Any) -> Any:
                route = dispatch.route.value
                if route not in known_routes and (request_filter := get_filter()):
                    fields = getattr(request, "resolved", None)
                    has_tools = fields is None or fields.get("tools") or fields.get("functions")
                    kind = RequestKind.UNJUDGED_TOOLS if has_tools else RequestKind.UNJUDGED
                    request_filter.check(kind, f"litellm://{route}", "")
                return native(hook, request, *rest)

            return original(dispatch, *arguments, native=call_native, **options)

        return run

    dispatch_patches = [Patch(module.PublicDispatch, name, wrap) for name in ("run", "arun")]
    return transport_patches + dispatch_patches


def _patch_transport(get_filter: FilterGetter) -> list[Patch]:
    """Empty if this version of LiteLLM has no Python transport for native routes."""

    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def sends_through_python(*arguments: Any, **options: Any) -> Any:
            return get_filter() is not None or original(*arguments, **options)

        return sends_through_python

    try:
        transport = import_module("litellm.rust_bridge.host.http_transport")
        return [Patch(transport, "sends_through_python", wrap)]
    except ImportError, AttributeError:
        return []


def _patch_websocket(module: Any, get_filter: FilterGetter) -> Patch:
    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        async def connect(*arguments: Any, **options: Any) -> Any:
            # For `None`, LiteLLM connects with `websockets`, which the guard patches.
            return None if get_filter() else await original(*arguments, **options)

        return connect

    return Patch(module, "connect", wrap)
