"""Interactions requests: where they go, and the tools that they declare."""

from typing import Any

from ..._json import Json, get_field
from ..._types.spec import STORED_TOOLS, DeclaredTools
from ..gemini.keys import field
from ..request_format import (
    Body,
    Endpoint,
    RequestFormat,
    Route,
    append_text,
    entries,
    function_schema,
    is_application_request,
    named_entries,
)
from .steps import MEDIA, RESULT


class InteractionsRequests(RequestFormat):
    path = "/interactions"
    input_key = "input"
    platforms = ("vertex",)
    stores_responses = True
    cursor_keys = ("event_id", "last_event_id")

    def route(self, model: str | None, platform: str | None, streamed: bool) -> Route:
        if platform:
            return Route(self.path)
        return Route(self.path, key_header="x-goog-api-key", key_prefix="")

    def prompt(self, text: str) -> dict[str, Any]:
        return {"input": [{"type": "user_input", "content": [{"type": "text", "text": text}]}]}

    def locate(self, path: str, query: str) -> Endpoint | None:
        if not path.endswith(self.path):
            return None
        platform = "vertex" if "/locations/" in path else None
        return Endpoint(path.removesuffix(self.path), platform=platform)

    def is_model_call(self, endpoint: Endpoint, body: Body) -> bool:
        return "agent" in body or super().is_model_call(endpoint, body)

    def is_shared_path(self, body: Body) -> bool:
        return is_application_request(body)

    def get_model(self, body: Body) -> object:
        return body.get("model") or body.get("agent")

    def declared_tools(self, body: Body) -> DeclaredTools:
        """An agent has functions of its own, and so has computer use."""
        tools = entries(body.get("tools"))
        for step in _get_steps(body):
            tools += entries(step.get("added_tools"))
            if step.get("type") == "tool_search_result":
                tools += entries(step.get("result"))
        declared: DeclaredTools = {
            tool["name"]: function_schema(tool)
            for tool in named_entries(tools)
            if tool.get("type") != "mcp_server"
        }
        if body.get("agent") or any(tool.get("type") == "computer_use" for tool in tools):
            declared[STORED_TOOLS] = {}
        return declared

    def forces_call(self, body: Body) -> bool:
        choice = field(body, "generationConfig", "toolChoice")
        return "any" in (choice, get_field(field(choice, "allowedTools"), "mode"))

    def forbids_calls(self, body: Body) -> bool:
        choice = field(body, "generationConfig", "toolChoice")
        return "none" in (choice, get_field(field(choice, "allowedTools"), "mode"))

    def asks_json(self, body: Body) -> bool:
        """`response_format` is one format, a list of them, or a bare JSON schema."""
        given = field(body, "responseFormat")
        formats = entries([given] if isinstance(given, dict) else given)
        return field(body, "responseMimeType") == "application/json" or any(
            field(each, "mimeType") == "application/json" or each.get("type") in ("object", "array")
            for each in formats
        )

    def is_continuation(self, body: Body) -> bool:
        return bool(field(body, "continuationToken")) or super().is_continuation(body)

    def add_note(self, body: Json, note: str) -> bool:
        """The input is text, or one or several steps, or the content of one message."""
        given = body.get("input")
        if isinstance(given, str):
            return append_text(body, "input", note)
        steps = [each for each in _get_steps(body) if each.get("type") != "system_input"]
        last = steps[-1] if steps else {}
        if last.get("type") == RESULT:
            if isinstance(last.get("result"), dict):  # it has no text, so it gains a field
                return append_text(last["result"], "automatic_note", note)
            return append_text(last, "result", note)
        if last.get("type") == "user_input" or last.get("role") == "user":
            return append_text(last, "content", note)
        if last.get("type") not in ("text", *MEDIA):
            return False
        body["input"] = steps
        return append_text(body, "input", note)

    def token_caps(self, body: Body) -> tuple[int, ...]:
        cap = field(body, "generationConfig", "maxOutputTokens")
        return super().token_caps({"max_tokens": cap})


def _get_steps(body: Body) -> list[Json]:
    given = body.get("input")
    return entries([given] if isinstance(given, dict) else given)
