"""Responses requests: which of them can be validated, and the tools that they declare.

A request can declare a tool in several fields, and the provider may store more. Unless
`STORED_TOOLS` is among them, an undeclared custom call is taken for one that the provider ran.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from ..._json import Json, get_field
from ..._types.spec import STORED_TOOLS, DeclaredTools
from ..request_format import (
    JSON_FORMATS,
    Body,
    Endpoint,
    RequestFormat,
    append_text,
    entries,
    function_schema,
    is_application_request,
    named_entries,
)

_ITEMS_WITH_TOOLS = ("additional_tools", "tool_search_output", "configuration_update")
_ITEMS_OF_HISTORY = ("item_reference", "compaction")  # these stand for items that we cannot see
# What the types of OpenAI's own tools begin with. Their calls have item types of their own.
_KNOWN_TOOLS = (
    *("web_search", "file_search", "code_interpreter", "image_generation", "mcp", "computer"),
    *("shell", "local_shell", "apply_patch", "tool_search", "programmatic", "clock", "video"),
)


class ResponsesRequests(RequestFormat):
    path = "/responses"
    input_key = "input"
    stores_responses = True
    cursor_keys = ("sequence_number", "starting_after")

    def is_unvalidated(self, method: str, path: str) -> bool | None:
        if path.endswith(("/responses/input_tokens", "/responses/compact")):
            return False
        if method == "UPGRADE":  # to a WebSocket, whose messages we do not see
            return path.endswith(("/responses", "/realtime")) or None
        return None

    def is_model_call(self, endpoint: Endpoint, body: Body) -> bool:
        """A stored prompt supplies the model, the input and the tools."""
        return super().is_model_call(endpoint, body) or isinstance(body.get("prompt"), dict)

    def is_shared_path(self, body: Body) -> bool:
        return is_application_request(body)

    def declared_tools(self, body: Body) -> DeclaredTools:
        items, tools = entries(body.get("input")), body.get("tools")
        declared: DeclaredTools = {}
        for tool in (*_flatten(tools), *(tool for item in items for tool in get_added_tools(item))):
            is_function = tool.get("type", "function") == "function"
            schema = function_schema(tool) if is_function else None
            if declared.setdefault(tool["name"], schema) != schema:
                declared[tool["name"]] = None  # two namespaces, or two versions, disagree about it
        if body.get("prompt"):
            declared[STORED_TOOLS] = {}
        elif (declared or _has_stored_history(body, items)) and not _has_unknown_tool(tools):
            declared[STORED_TOOLS] = None
        return declared

    def forces_call(self, body: Body) -> bool:
        choice = body.get("tool_choice")
        is_named = get_field(choice, "type") in ("function", "custom")
        return is_named or "required" in (choice, get_field(choice, "mode"))

    def asks_json(self, body: Body) -> bool:
        return get_field(body.get("text"), "format", "type") in JSON_FORMATS or super().asks_json(
            body
        )

    def is_stored(self, body: Body) -> bool:
        return body.get("store") is not False or bool(body.get("conversation"))

    def append_turn(self, body: Json, assistant_text: str, user_text: str) -> bool:
        if isinstance(body.get("input"), str):
            body["input"] = [self.build_message(body["input"], is_user=True)]
        return super().append_turn(body, assistant_text, user_text)

    def add_note(self, body: Json, note: str) -> bool:
        """A stored conversation has the failed attempt, and would keep the note permanently."""
        if body.get("conversation"):
            return False
        if isinstance(body.get("input"), str):
            return append_text(body, "input", note)
        return super().add_note(body, note)

    def add_note_to(self, message: Json, note: str) -> bool:
        if message.get("type") in ("function_call_output", "custom_tool_call_output"):
            return append_text(message, "output", note, "input_text")
        return message.get("role") == "user" and append_text(message, "content", note, "input_text")


def get_added_tools(item: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The tools that an input or output item declares in mid-conversation.

    Tools that an update removes are still counted, since a call to one must be validated.
    """
    if item.get("type") in _ITEMS_WITH_TOOLS:
        tools = item.get("tools")
        for listed in (tools, get_field(tools, "add"), get_field(tools, "replace")):
            yield from _flatten(listed)


def _flatten(tools: object) -> Iterator[dict[str, Any]]:
    for tool in named_entries(tools):
        yield from _flatten(tool.get("tools")) if tool.get("type") == "namespace" else (tool,)


def _has_stored_history(body: Body, items: list[Any]) -> bool:
    """A stored history may declare tools that this request does not show."""
    has_reference = any(item.get("type") in _ITEMS_OF_HISTORY for item in items)
    return has_reference or bool(body.get("previous_response_id") or body.get("conversation"))


def _has_unknown_tool(tools: object) -> bool:
    """Such a hosted tool may be reported as a custom call, as xAI's `x_search` is."""
    hosted = (str(tool.get("type")) for tool in entries(tools) if "name" not in tool)
    return any(not kind.startswith(_KNOWN_TOOLS) for kind in hosted)
