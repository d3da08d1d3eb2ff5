"""Describes why a request cannot be validated, and what its sender can do about that."""

import re

from .._dialects import find_dialect_by_path
from . import paths

_WEBSOCKET = "this kind of WebSocket cannot be validated. Use the provider's HTTP API"
_BY_SCHEME = {
    "ws": _WEBSOCKET,
    "wss": _WEBSOCKET,
    "grpc": "gRPC cannot be validated. Use the SDK's REST transport, or the provider's HTTP API",
    "litellm": "LiteLLM sends this route from native code. Use litellm.completion, or the proxy",
}
_BY_PATH = {
    r"(?::|%3[Aa])streamGenerateContent$": (
        "Gemini's stream is validated only as SSE, with a body of UTF-8 JSON. Send alt=sse"
    ),
    r"/chat/completions/[^/]+$": (
        "a stored chat completion cannot be validated. Run only the calls of the original response"
    ),
    r"/v1/chat$": "version 1 of Cohere's chat cannot be validated. Use /v2/chat",
}
_UNREADABLE_BODY = (
    "its body cannot be read. Send UTF-8 JSON of at most 64 MiB, from memory, and with no "
    "compression but gzip, deflate or zstd"
)
_HOSTED_AGENT = (
    "a hosted agent's or an assistant's responses cannot be validated. Call the model's own API"
)
_UNKNOWN_PATH = (
    "its path belongs to no dialect, and its body looks like a model call or is too large to "
    "inspect. For a model call, use a dialect's path, such as /chat/completions"
)


def describe_cause(address: str, library: str = "") -> str:
    """`address` is the result of `unvalidated.address`. `library` names the sender, if the request
    could be validated in another library."""
    scheme, _, rest = address.partition("://")
    path = "/" + rest.partition("/")[2].rstrip("/")
    if library:
        return (
            f"the guard cannot read responses in {library}. Send it with httpx2, aiohttp or "
            "requests, or give `sse-machine run` its base URL"
        )
    if scheme in _BY_SCHEME:
        return _BY_SCHEME[scheme]
    for pattern, cause in _BY_PATH.items():
        if re.search(pattern, path):
            return cause
    if find_dialect_by_path(path, ""):
        return _UNREADABLE_BODY
    if paths.model_paths("POST", path, "") or paths.model_paths("GET", path, ""):
        return _HOSTED_AGENT
    return _WEBSOCKET if paths.model_paths(paths.UPGRADE, path, "") else _UNKNOWN_PATH
