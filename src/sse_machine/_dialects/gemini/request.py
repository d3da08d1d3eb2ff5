"""Gemini requests. The path names the model and selects streaming; the body does neither."""

import re
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, unquote

from ..._json import Json
from ..._types.spec import STORED_TOOLS, DeclaredTools
from ..request_format import (
    Body,
    Endpoint,
    RequestFormat,
    Route,
    append_text,
    entries,
    model_segment,
    named_entries,
)
from .keys import field

_STREAM, _NON_STREAMING = "streamGenerateContent", "generateContent"
_COLLECTIONS = ("models", "tunedModels", "endpoints")  # what may stand before a model's name
# How a longer name begins on Vertex, and the segments of the base URL that it overrides.
_FULL_NAMES = {"projects": ("projects", "publishers"), "publishers": ("publishers",)}
_METHOD = re.compile(r"(?::|%3[Aa])([A-Za-z]+)\Z")
_NON_MODEL_METHODS = ("countTokens", "computeTokens", "embedContent", "batchEmbedContents")
_RESOURCE = re.compile(r"/v1[a-z0-9]*(?:/projects/[^/]+/locations/[^/]+)?/(\w+)(/[^/]+)?\Z")
# These are created with a list of tools, and no model is called.
_NON_MODEL_RESOURCES = ("cachedContents", "auth_tokens")


class GeminiRequests(RequestFormat):
    path = "/models"
    input_key = "contents"
    platforms = ("vertex",)

    def route(self, model: str | None, platform: str | None, streamed: bool) -> Route:
        segments = _split_resource_name(model or "", platform)
        name = "/".join(model_segment(each, safe="@") for each in segments)
        path, query = (
            f"/{name}:{_STREAM if streamed else _NON_STREAMING}",
            "alt=sse" if streamed else "",
        )
        route = Route(path, query, replaces=_FULL_NAMES.get(segments[0], ()))
        return route if platform else replace(route, key_header="x-goog-api-key", key_prefix="")

    def prepare(
        self, body: Body, model: str | None, platform: str | None, streamed: bool
    ) -> dict[str, Any]:
        return {key: value for key, value in body.items() if key not in ("model", "stream")}

    def prompt(self, text: str) -> dict[str, Any]:
        return {"contents": [self.build_message(text, is_user=True)]}

    def build_message(self, text: str, is_user: bool) -> Json:
        return {"role": "user" if is_user else "model", "parts": [{"text": text}]}

    def locate(self, path: str, query: str) -> Endpoint | None:
        """Without `alt=sse` a stream is one JSON array, which we do not read. Without a model in
        the path, it is Code Assist's API, which wraps each chunk in an envelope of its own."""
        resource, method = _split_method(path)
        if method != _NON_STREAMING and not (method == _STREAM and _is_sse_requested(query)):
            return None
        for collection in _COLLECTIONS:
            base_path, found, name = resource.rpartition(f"/{collection}/")
            if found:
                platform = "vertex" if "/publishers/" in path or "/locations/" in path else None
                return Endpoint(base_path, unquote(name), method == _STREAM, platform)
        return None

    def is_model_call(self, endpoint: Endpoint, body: Body) -> bool:
        """No non-model endpoint has such a path."""
        return True

    def is_unvalidated(self, method: str, path: str) -> bool | None:
        action = _split_method(path)[1]
        if action in (_STREAM, _NON_STREAMING, *_NON_MODEL_METHODS):
            return method == "POST" and action not in _NON_MODEL_METHODS
        resource = _RESOURCE.search(path)
        return False if resource and resource[1] in _NON_MODEL_RESOURCES else None

    def declared_tools(self, body: Body) -> DeclaredTools:
        declared: DeclaredTools = {STORED_TOOLS: {}} if field(body, "cachedContent") else {}
        for tool in entries(_as_list(body.get("tools"))):
            if field(tool, "computerUse") is not None:
                declared[STORED_TOOLS] = {}
            for function in named_entries(_as_list(field(tool, "functionDeclarations"))):
                schema = field(function, "parametersJsonSchema") or function.get("parameters")
                declared[function["name"]] = schema if isinstance(schema, dict) else {}
        return declared

    def forces_call(self, body: Body) -> bool:
        return field(body, "toolConfig", "functionCallingConfig", "mode") in ("ANY", "any")

    def forbids_calls(self, body: Body) -> bool:
        return field(body, "toolConfig", "functionCallingConfig", "mode") in ("NONE", "none")

    def asks_json(self, body: Body) -> bool:
        config = field(body, "generationConfig")
        formats = entries(_as_list(field(config, "responseFormat")))
        media_types = [
            field(config, "responseMimeType"),
            *(field(each, "text", "mimeType") for each in formats),
        ]
        return any(each in ("application/json", "APPLICATION_JSON") for each in media_types)

    def is_continuation(self, body: Body) -> bool:
        return bool(field(body, "continuationToken")) or super().is_continuation(body)

    def token_caps(self, body: Body) -> tuple[int, ...]:
        cap = field(body, "generationConfig", "maxOutputTokens")
        return super().token_caps({"max_tokens": cap})

    def add_note_to(self, message: Json, note: str) -> bool:
        """A result is an object and has no text, so it gains a field."""
        parts = entries(message.get("parts"))
        if results := entries([field(part, "functionResponse", "response") for part in parts]):
            return append_text(results[-1], "automatic_note", note)
        return bool(parts) and append_text(message, "parts", note, part_type=None)

    def asks_many_choices(self, body: Body) -> bool:
        count = field(body, "generationConfig", "candidateCount")
        return isinstance(count, int | float) and count > 1


def _split_resource_name(model: str, platform: str | None) -> list[str]:
    """The segments of a model's name, in each of the forms that google-genai takes."""
    first, slash, rest = model.partition("/")
    if slash and first in _FULL_NAMES:
        return model.split("/")
    if slash and first in _COLLECTIONS:  # the API's own list gives names as `models/NAME`
        return [first, rest]
    return ["publishers", first, "models", rest] if slash and platform else ["models", model]


def _split_method(path: str) -> tuple[str, str]:
    found = _METHOD.search(path)
    return (path[: found.start()], found[1]) if found else (path, "")


def _is_sse_requested(query: str) -> bool:
    return any(key in ("alt", "$alt") and value == "sse" for key, value in parse_qsl(query))


def _as_list(value: object) -> object:
    """The server takes one object instead of a list of one."""
    return [value] if isinstance(value, dict) else value
