"""Converse requests. The path names the model and specifies whether the response is a stream."""

from typing import Any
from urllib.parse import unquote

from ..._framing.aws import EVENT_STREAM
from ..._json import Json, get_field
from ..._types.spec import STORED_TOOLS, DeclaredTools
from ..request_format import (
    JSON_FORMATS,
    Body,
    Endpoint,
    RequestFormat,
    Route,
    append_text,
    entries,
    model_segment,
    named_entries,
)

_ACTIONS = {"converse": False, "converse-stream": True}  # whether it streams


class ConverseRequests(RequestFormat):
    path = "/converse-stream"
    input_key = "messages"
    platforms = ("bedrock",)  # its only platform, so naming it changes nothing

    def route(self, model: str | None, platform: str | None, streamed: bool) -> Route:
        path = f"/model/{model_segment(model)}{self.path if streamed else '/converse'}"
        return Route(path, stream_type=EVENT_STREAM.media_type)

    def prepare(
        self, body: Body, model: str | None, platform: str | None, streamed: bool
    ) -> dict[str, Any]:
        return {key: value for key, value in body.items() if key not in ("model", "stream")}

    def prompt(self, text: str) -> dict[str, Any]:
        return {"messages": [self.build_message(text, is_user=True)]}

    def build_message(self, text: str, is_user: bool) -> Json:
        return {"role": "user" if is_user else "assistant", "content": [{"text": text}]}

    def locate(self, path: str, query: str) -> Endpoint | None:
        rest, _, action = path.rpartition("/")
        if action not in _ACTIONS or "/model/" not in rest:
            return None
        base_path, _, model = rest.rpartition("/model/")
        return Endpoint(base_path, unquote(model), _ACTIONS[action])

    def is_model_call(self, endpoint: Endpoint, body: Body) -> bool:
        """The path is enough: with a stored prompt as the model, even `{}` can bring calls."""
        return True

    def declared_tools(self, body: Body) -> DeclaredTools:
        tools = entries(get_field(body.get("toolConfig"), "tools"))
        specs = named_entries([tool.get("toolSpec") for tool in tools])
        schemas = {spec["name"]: get_field(spec, "inputSchema", "json") for spec in specs}
        declared: DeclaredTools = {
            name: schema if isinstance(schema, dict) else None for name, schema in schemas.items()
        }
        if "promptVariables" in body:  # the model id names a stored prompt
            declared[STORED_TOOLS] = {}
        return declared

    def forbids_parallel_calls(self, body: Body) -> bool:
        own_fields = body.get("additionalModelRequestFields")
        return isinstance(own_fields, dict) and super().forbids_parallel_calls(own_fields)

    def asks_json(self, body: Body) -> bool:
        own_fields = body.get("additionalModelRequestFields")
        formats = (
            get_field(body.get("outputConfig"), "textFormat"),
            get_field(own_fields, "output_config", "format"),
            get_field(own_fields, "output_format"),
            get_field(own_fields, "response_format"),
        )
        return any(get_field(each, "type") in JSON_FORMATS for each in formats)

    def has_tools(self, body: Body) -> bool:
        return bool(get_field(body.get("toolConfig"), "tools"))

    def forces_call(self, body: Body) -> bool:
        choice = get_field(body.get("toolConfig"), "toolChoice")
        return any(get_field(choice, kind) is not None for kind in ("any", "tool"))

    def add_note_to(self, message: Json, note: str) -> bool:
        """Some models refuse a message with both text and results."""
        results = entries([block.get("toolResult") for block in entries(message.get("content"))])
        container = results[-1] if results else message
        return "content" in container and append_text(container, "content", note, part_type=None)

    def token_caps(self, body: Body) -> tuple[int, ...]:
        cap = get_field(body.get("inferenceConfig"), "maxTokens")
        own_fields = body.get("additionalModelRequestFields")  # forwarded to the model's own API
        own_caps = super().token_caps(own_fields) if isinstance(own_fields, dict) else ()
        return super().token_caps({"max_tokens": cap}) + own_caps
