"""Messages requests: where they go on each platform, and which tools they declare.

Bedrock and Vertex serve the same API under paths of their own. There the model is in the path,
and the API's version is in the body instead of a header.
"""

import re
from collections.abc import Iterator
from typing import Any, TypedDict
from urllib.parse import unquote

from msgspec.json import Decoder

from ..._framing.aws import CHUNK_STREAM
from ..._json import Json, get_field
from ..._types.spec import STORED_TOOLS, DeclaredTools
from ..request_format import (
    JSON_FORMATS,
    Body,
    Endpoint,
    MessageOutline,
    RequestFormat,
    Route,
    append_text,
    entries,
    is_application_request,
    model_segment,
    named_entries,
)

_VERSION_HEADER = (("anthropic-version", "2023-06-01"),)
_BODY_VERSIONS = {"bedrock": "bedrock-2023-05-31", "vertex": "vertex-2023-10-16"}
_DEFAULT_MAX_TOKENS = 4096  # the API has no default of its own

_BEDROCK_ACTIONS = {"invoke": False, "invoke-with-response-stream": True}  # whether it streams
_VERTEX_PATH = re.compile(r"(.*)/models/([^/]+)(?::|%3[Aa])(?:streamRawPredict|rawPredict)")
# Their bodies declare tools, but their responses are only token counts.
_COUNTING_PATHS = ("/messages/count_tokens", "/count-tokens", "/models/count-tokens:rawPredict")


class _BlockOutline(TypedDict, total=False):
    type: Any
    tool: Any
    tool_changes: Any


class _MessageOutline(MessageOutline, total=False):
    content: list[_BlockOutline] | str | None


class MessagesRequests(RequestFormat):
    path = "/messages"
    input_key = "messages"
    outline_decoder = Decoder(list[_MessageOutline])
    platforms = tuple(_BODY_VERSIONS)

    def route(self, model: str | None, platform: str | None, streamed: bool) -> Route:
        if platform == "bedrock":
            action = "invoke-with-response-stream" if streamed else "invoke"
            path = f"/model/{model_segment(model)}/{action}"
            return Route(path, stream_type=CHUNK_STREAM.media_type)
        if platform == "vertex":
            action = "streamRawPredict" if streamed else "rawPredict"
            return Route(f"/models/{model_segment(model, safe='@')}:{action}")
        return Route(self.path, key_header="x-api-key", key_prefix="", headers=_VERSION_HEADER)

    def prepare(
        self, body: Body, model: str | None, platform: str | None, streamed: bool
    ) -> dict[str, Any]:
        prepared = super().prepare(body, model, platform, streamed)
        if platform:
            prepared.setdefault("anthropic_version", _BODY_VERSIONS[platform])
            del prepared["model"]  # the platforms reject an unknown field
        if platform == "bedrock":
            del prepared["stream"]
        return prepared

    def prompt(self, text: str) -> dict[str, Any]:
        return {**super().prompt(text), "max_tokens": _DEFAULT_MAX_TOKENS}

    def locate(self, path: str, query: str) -> Endpoint | None:
        rest, _, action = path.rpartition("/")
        base_path, _, model = rest.rpartition("/model/")
        if action in _BEDROCK_ACTIONS and "/model/" in rest:
            return Endpoint(base_path, unquote(model), _BEDROCK_ACTIONS[action], "bedrock")
        match = action.endswith("Predict") and _VERTEX_PATH.fullmatch(path)
        if match and not path.endswith(_COUNTING_PATHS):
            # On either of Vertex's paths, it is the body's `stream` that decides.
            return Endpoint(match[1], unquote(match[2]), None, "vertex")
        return super().locate(path, query)

    def is_model_call(self, endpoint: Endpoint, body: Body) -> bool:
        """On a platform, other model families share the path and have other response formats."""
        if endpoint.platform:
            return "anthropic_version" in body
        return super().is_model_call(endpoint, body)

    def is_unvalidated(self, method: str, path: str) -> bool | None:
        if path.endswith(_COUNTING_PATHS):
            return False
        # Another family's model, whose stream is requested in the path and not in the body.
        return path.endswith(("/invoke-with-response-stream", ":streamRawPredict")) or None

    def is_shared_path(self, body: Body) -> bool:
        return is_application_request(body)

    def declared_tools(self, body: Body) -> DeclaredTools:
        listed = entries(body.get("tools")) + entries(list(_inline_tools(body)))
        schemas = {each["name"]: each.get("input_schema") for each in named_entries(listed)}
        declared: DeclaredTools = {
            name: schema if isinstance(schema, dict) else None for name, schema in schemas.items()
        }
        is_stored_thread = get_field(body.get("thread"), "type") not in (None, "create")
        if is_stored_thread or any(map(_is_client_toolset, listed)):
            declared[STORED_TOOLS] = {}
        return declared

    def asks_json(self, body: Body) -> bool:
        output_format = get_field(body.get("output_config"), "format") or body.get("output_format")
        return get_field(output_format, "type") in JSON_FORMATS

    def is_continuation(self, body: Body) -> bool:
        return bool(get_field(body.get("resumption"), "token")) or super().is_continuation(body)

    def is_stored(self, body: Body) -> bool:
        return bool(body.get("thread"))

    def forces_call(self, body: Body) -> bool:
        return get_field(body.get("tool_choice"), "type") in ("any", "tool")

    def add_note_to(self, message: Json, note: str) -> bool:
        """A result of tool references may contain nothing else, so the note then follows it."""
        last = (entries(message.get("content")) or [{}])[-1]
        kinds = [part.get("type") for part in entries(last.get("content"))]
        is_open_result = last.get("type") == "tool_result" and "tool_reference" not in kinds
        return append_text(last if is_open_result else message, "content", note)


def _is_client_toolset(tool: Json) -> bool:
    """The provider defines a toolset's tools. It also runs those of an MCP toolset."""
    tool_type = str(tool.get("type"))
    return "_toolset" in tool_type and not tool_type.startswith("mcp_")


def _inline_tools(body: Body) -> Iterator[object]:
    """The tools that are defined in mid-conversation, in order, since the latest is in effect.

    A compaction block keeps the definitions of the messages that it replaced.
    """
    for message in entries(body.get("messages")):
        for block in entries(message.get("content")):
            is_compaction = block.get("type") == "compaction"
            for change in entries(block.get("tool_changes")) if is_compaction else (block,):
                if change.get("type") == "tool_addition":
                    yield get_field(change, "tool", "definition")
