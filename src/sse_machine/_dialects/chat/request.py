"""Chat requests: their paths, their declared tools, and what else the validator needs.

A body may be a third party's and contain anything, so nothing here raises for its content.
"""

import re
from typing import Any

from ..._json import get_field
from ..._types.spec import STORED_TOOLS, DeclaredTools
from ..request_format import (
    Body,
    Endpoint,
    RequestFormat,
    declared_functions,
    entries,
    named_entries,
)

_AGENTS_PATH = "/agents/completions"  # Mistral's, where `agent_id` stands for `model`
_STORED_COMPLETION = re.compile(r"/chat/completions/[^/]+$")  # retrieved without its request
# Speech, transcriptions and images can be streamed, but never bring a tool call.
_MEDIA = re.compile(
    r"/(?:audio/(?:speech|transcriptions|translations)|images/(?:generations|edits|variations))$"
)


class ChatRequests(RequestFormat):
    path = "/chat/completions"
    input_key = "messages"

    def prepare(
        self, body: Body, model: str | None, platform: str | None, streamed: bool
    ) -> dict[str, Any]:
        """A stream has no usage unless it is requested, which only a streaming request may do."""
        prepared = super().prepare(body, model, platform, streamed)
        if not streamed or prepared.setdefault("stream_options", {"include_usage": True}) is None:
            prepared.pop("stream_options", None)
        return prepared

    def locate(self, path: str, query: str) -> Endpoint | None:
        if path.endswith(_AGENTS_PATH):
            return Endpoint(path.removesuffix(_AGENTS_PATH))
        return super().locate(path, query)

    def get_model(self, body: Body) -> object:
        return body.get("model") or body.get("agent_id")

    def is_unvalidated(self, method: str, path: str) -> bool | None:
        if method == "GET" and _STORED_COMPLETION.search(path):
            return True
        return False if _MEDIA.search(path) else None

    def declared_tools(self, body: Body) -> DeclaredTools:
        tools = entries(body.get("tools"))
        legacy = [{"function": each} for each in entries(body.get("functions"))]
        customs = named_entries([tool.get("custom") for tool in tools])
        return {
            **({STORED_TOOLS: {}} if body.get("agent_id") else {}),
            **{custom["name"]: None for custom in customs},
            **declared_functions(tools + legacy),
        }

    def forces_call(self, body: Body) -> bool:
        choice = body.get("tool_choice")
        return (
            choice in ("required", "any")  # the second is Mistral's word
            or get_field(choice, "type") in ("function", "custom")
            or get_field(choice, "allowed_tools", "mode") == "required"
            or bool(get_field(body.get("function_call"), "name"))
        )

    def forbids_calls(self, body: Body) -> bool:
        return super().forbids_calls(body) or body.get("function_call") == "none"

    def asks_json(self, body: Body) -> bool:
        """Self-hosted servers have their own fields for constrained decoding."""
        outputs = body.get("structured_outputs")
        return bool(
            super().asks_json(body)
            or get_field(outputs, "json")
            or get_field(outputs, "json_object")
            or body.get("guided_json")
            or body.get("json_schema")
        )

    def asks_usage(self, body: Body) -> bool:
        return get_field(body.get("stream_options"), "include_usage") is True

    def asks_audio(self, body: Body) -> bool:
        modalities = body.get("modalities")
        return isinstance(modalities, list | tuple) and "audio" in modalities

    def asks_many_choices(self, body: Body) -> bool:
        count = body.get("n")
        return isinstance(count, int | float) and count > 1
