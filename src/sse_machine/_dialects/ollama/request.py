"""Ollama requests: where they go, and which tools they declare."""

from ..._json import get_field
from ..._types.spec import DeclaredTools
from ..request_format import Body, RequestFormat, Route, declared_functions

_LINES = "application/x-ndjson"
# Several of these stream, but none takes tools.
_NON_MODEL_PATHS = tuple(
    f"/api/{name}" for name in ("generate", "embed", "embeddings", "pull", "push", "create", "show")
)


class OllamaRequests(RequestFormat):
    path = "/api/chat"
    input_key = "messages"
    has_common_paths = True

    def route(self, model: str | None, platform: str | None, streamed: bool) -> Route:
        return Route(self.path, stream_type=_LINES)

    def asks_for_stream(self, body: Body) -> bool:
        """Unlike the other APIs, Ollama streams unless `stream` is false."""
        return body.get("stream") is not False

    def is_unvalidated(self, method: str, path: str) -> bool | None:
        return False if path.endswith(_NON_MODEL_PATHS) else None

    def is_shared_path(self, body: Body) -> bool:
        """Web apps commonly take `model` and `messages` at this path too."""
        return True

    def declared_tools(self, body: Body) -> DeclaredTools:
        return declared_functions(body.get("tools"))

    def forces_call(self, body: Body) -> bool:
        """The API has no way to demand a call."""
        return False

    def asks_json(self, body: Body) -> bool:
        output_format = body.get("format")
        return output_format == "json" or (isinstance(output_format, dict) and bool(output_format))

    def token_caps(self, body: Body) -> tuple[int, ...]:
        return super().token_caps({"max_tokens": get_field(body.get("options"), "num_predict")})
