"""What a dialect knows about its requests: how to write one, and how to parse a third party's.

A body may come from anywhere and contain anything, so nothing here raises for its content. The
defaults fit an API with one fixed path, a bearer key, and `model` and `stream` in the body.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, TypedDict
from urllib.parse import parse_qsl, quote

from msgspec import Struct
from msgspec.json import Decoder

from .._http.headers import HeaderPairs
from .._json import Json, get_field, narrow_field
from .._types.spec import STORED_TOOLS, CallSpec, DeclaredTools, Schema

Body = Mapping[str, Any]

JSON_FORMATS = ("json_object", "json_schema")

_CAP_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_INSTRUCTION_ROLES = ("system", "developer")


@dataclass(frozen=True, slots=True)
class Route:
    """Where and how to send one of our own requests."""

    path: str  # appended to the base URL's
    query: str = ""
    stream_type: str = "text/event-stream"  # the media type in which a stream will come
    key_header: str = "authorization"
    key_prefix: str = "Bearer "
    headers: HeaderPairs = ()
    # Segments at which the base URL's path ends, because `path` includes them.
    replaces: tuple[str, ...] = ()

    def path_under(self, base_path: str) -> str:
        segments = takewhile(lambda each: each not in self.replaces, base_path.split("/"))
        return "/".join(segments).rstrip("/") + self.path


class Endpoint(Struct, frozen=True):
    """What a path specifies about a third-party request. `None` defers to the body."""

    base_path: str
    model: str | None = None
    streamed: bool | None = None
    platform: str | None = None


class MessageOutline(TypedDict, total=False):
    """All that `describe` reads of a message. Most of a long conversation is never built."""

    role: Any
    type: Any
    # These declare tools in mid-conversation.
    tools: Any
    added_tools: Any
    result: Any


class RequestFormat(ABC):
    path: str
    input_key: str  # the field of the body that contains the conversation
    outline_decoder: Decoder[Any] = Decoder(list[MessageOutline])
    platforms: tuple[str, ...] = ()  # the clouds on which the API has other paths
    stores_responses = False  # so that one can be retrieved, or cancelled, under `path` and its id
    # The event field with a background stream's cursor, and the query parameter that takes it.
    cursor_keys = ("", "")
    has_common_paths = False  # whether other APIs, with tools, may use its non-model paths

    def route(self, model: str | None, platform: str | None, streamed: bool) -> Route:
        """Raises `ValueError` if the path needs a model and there is none."""
        return Route(self.path)

    def prepare(
        self, body: Body, model: str | None, platform: str | None, streamed: bool
    ) -> dict[str, Any]:
        """The body that `Request.streaming` or `Request.whole` sends."""
        return {**({"model": model} if model else {}), **body, "stream": streamed}

    def prompt(self, text: str) -> dict[str, Any]:
        """The smallest body that sends the model one user message."""
        return {self.input_key: [{"role": "user", "content": text}]}

    def locate(self, path: str, query: str) -> Endpoint | None:
        """Whether a path, without its last slash, is one on which this dialect is validated."""
        return Endpoint(path.removesuffix(self.path)) if path.endswith(self.path) else None

    def locate_stored(self, method: str, path: str, query: str) -> Endpoint | None:
        """Whether a request retrieves or cancels a stored response. Both return that response."""
        is_cancel = method == "POST" and path.endswith("/cancel")
        if not (self.stores_responses and (method == "GET" or is_cancel)):
            return None
        collection = (path.removesuffix("/cancel") if is_cancel else path).rpartition("/")[0]
        found = self.locate(collection, query)
        is_streamed = ("stream", "true") in parse_qsl(query.lower())
        return found and Endpoint(found.base_path, None, is_streamed, found.platform)

    def is_model_call(self, endpoint: Endpoint, body: Body) -> bool:
        """Non-model endpoints have similar paths: a POST to `/threads/1/messages`, for example."""
        has_key = "model" in body or "tools" in body or self.input_key in body
        return has_key or body.get("stream") is True

    def asks_for_stream(self, body: Body) -> bool:
        return body.get("stream") is True

    def is_unvalidated(self, method: str, path: str) -> bool | None:
        """For a request that is not validated: true if its response can contain tool calls, false
        if it cannot (token counting, for example), and `None` for an unknown path.
        """
        return None

    def is_shared_path(self, body: Body) -> bool:
        """Whether ordinary web applications take such a request too, were it without tools."""
        return False

    def get_model(self, body: Body) -> object:
        """Return the model's name, or that of an agent that the provider hosts."""
        return body.get("model")

    def has_tools(self, body: Body) -> bool:
        """Whether the request lists any, even of the kinds that have no name."""
        return bool(body.get("tools"))

    @abstractmethod
    def declared_tools(self, body: Body) -> DeclaredTools:
        """The tools that the client offers to run."""

    @abstractmethod
    def forces_call(self, body: Body) -> bool:
        """Whether the model must respond with a tool call."""

    def forbids_calls(self, body: Body) -> bool:
        choice = body.get("tool_choice")
        return choice in ("none", "NONE") or get_field(choice, "type") == "none"

    def forbids_parallel_calls(self, body: Body) -> bool:
        is_disabled = get_field(body.get("tool_choice"), "disable_parallel_tool_use") is True
        return is_disabled or body.get("parallel_tool_calls") is False

    def asks_json(self, body: Body) -> bool:
        """Whether the request constrains the response's text to JSON."""
        return get_field(body.get("response_format"), "type") in JSON_FORMATS

    def is_continuation(self, body: Body) -> bool:
        """Whether the response continues earlier text, such as a prefill."""
        return _is_prefill(self._find_last_message(body))

    def _find_last_message(self, body: Body) -> Json | None:
        listed = body.get(self.input_key)
        for message in reversed(listed) if isinstance(listed, (list, tuple)) else ():
            if isinstance(message, dict) and message.get("role") not in _INSTRUCTION_ROLES:
                return message
        return None

    def token_caps(self, body: Body) -> tuple[int, ...]:
        """Gateways translate between APIs, so each of these names is found in each of them."""
        return tuple([int(body[key]) for key in _CAP_KEYS if key in body and _is_count(body[key])])

    def asks_usage(self, body: Body) -> bool:
        return False

    def asks_audio(self, body: Body) -> bool:
        return False

    def asks_many_choices(self, body: Body) -> bool:
        return False

    def add_note(self, body: Json, note: str) -> bool:
        """Append a note to the last user message or tool result, and return whether there was one.

        It is no message of its own, since some servers refuse a user message after a result.
        """
        last = self._find_last_message(body)
        return last is not None and not _is_prefill(last) and self.add_note_to(last, note)

    def add_note_to(self, message: Json, note: str) -> bool:
        return append_text(message, "content", note)

    def is_stored(self, body: Body) -> bool:
        """Whether the provider keeps the response, for a later request to build on."""
        return self.stores_responses

    def append_turn(self, body: Json, assistant_text: str, user_text: str) -> bool:
        """Append an assistant's message and a user's, and return whether the body can take them."""
        messages = body.get(self.input_key)
        if isinstance(messages, list):
            messages.append(self.build_message(assistant_text, is_user=False))
            messages.append(self.build_message(user_text, is_user=True))
        return isinstance(messages, list)

    def build_message(self, text: str, is_user: bool) -> Json:
        return {"role": "user" if is_user else "assistant", "content": text}

    def requires_thinking_block(self, body: Body) -> bool:
        """Whether the request has Anthropic's manual thinking, in which a turn with tool calls must
        begin with a thinking block. Adaptive thinking has no such rule."""
        configs = (body, body.get("additionalModelRequestFields"))
        keys = ("thinking", "reasoning_config")
        return any(get_field(each, key, "budget_tokens") for each in configs for key in keys)

    def describe(
        self, dialect: str, base_url: str, body: Body, model: str | None, streamed: bool
    ) -> CallSpec:
        body = narrow_field(body, self.input_key, self.outline_decoder)
        tools = self.declared_tools(body)
        has_tools = any(tools) or self.has_tools(body)
        may_be_non_model = not (has_tools or model) and self.is_shared_path(body)
        has_prefill = self.is_continuation(body)
        model_name = model or self.get_model(body)
        return CallSpec(
            dialect=dialect,
            base_url=base_url,
            model=model_name if isinstance(model_name, str) else None,
            streamed=streamed,
            tools=tools,
            has_tools=has_tools,
            token_caps=self.token_caps(body),
            asks_usage=self.asks_usage(body),
            asks_audio=self.asks_audio(body),
            many_choices=self.asks_many_choices(body),
            forces_call=self.forces_call(body),
            forbids_calls=has_tools and self.forbids_calls(body),
            forbids_parallel_calls=self.forbids_parallel_calls(body),
            expects_json=self.asks_json(body) and not has_prefill,
            is_background=self.stores_responses and body.get("background") is True,
            is_stored=self.is_stored(body),
            has_prefill=has_prefill,
            may_be_non_model=may_be_non_model,
        )

    def describe_retrieval(self, dialect: str, base_url: str, streamed: bool) -> CallSpec:
        spec = self.describe(dialect, base_url, {}, None, streamed)
        return replace(spec, tools={STORED_TOOLS: {}}, is_fetched=True)

    def with_echo(self, spec: CallSpec, response: Body) -> CallSpec:
        """Return `spec`, updated from the request fields that a stored response echoes."""
        echoed = self.describe(spec.dialect, spec.base_url, response, None, spec.streamed)
        if echoed.has_tools:
            spec = replace(spec, tools=echoed.tools, has_tools=True)
        return replace(
            spec,
            token_caps=echoed.token_caps or spec.token_caps,
            forbids_calls=echoed.forbids_calls,
            forbids_parallel_calls=echoed.forbids_parallel_calls,
            # A retrieved stream may start at a cursor in the middle of the text.
            expects_json=echoed.expects_json and not spec.streamed,
        )


def _is_prefill(last_message: Json | None) -> bool:
    fields = last_message or {}
    return fields.get("role") in ("assistant", "model") or fields.get("type") == "model_output"


def _is_count(number: Any) -> bool:
    return type(number) in (int, float) and bool(0 <= number < 2**63 and number == int(number))


def append_text(container: Json, key: str, note: str, part_type: str | None = "text") -> bool:
    """Append to a field that is text or a list of parts. A list with no text gains a part."""
    value = container.get(key)
    if isinstance(value, str | None):
        container[key] = f"{value}\n\n{note}" if value else note
        return True
    if texts := [part for part in entries(value) if isinstance(part.get("text"), str)]:
        return append_text(texts[-1], "text", note)
    if isinstance(value, list):
        value.append({"type": part_type, "text": note} if part_type else {"text": note})
    return isinstance(value, list)


def is_application_request(body: Body) -> bool:
    """Whether a body lacks a model or its input. A stored prompt supplies both."""
    if isinstance(body.get("prompt"), dict):
        return False
    names_model = any(map(body.get, ("model", "agent", "prompt")))
    return not (names_model and ("messages" in body or "input" in body))


def entries(listed: object) -> list[dict[str, Any]]:
    """The objects in one of a request's lists."""
    fields = listed if isinstance(listed, (list, tuple)) else ()
    return [each for each in fields if isinstance(each, dict)]


def named_entries(tools: object) -> list[dict[str, Any]]:
    return [each for each in entries(tools) if type(each.get("name")) is str]


def function_schema(function: dict[str, Any]) -> Schema:
    """A function that declares no `parameters` takes none."""
    parameters = function.get("parameters")
    return parameters if isinstance(parameters, dict) else {}


def declared_functions(tools: object) -> DeclaredTools:
    """The functions in a list of tools of chat's form, which other APIs have copied."""
    functions = named_entries([tool.get("function") for tool in entries(tools)])
    return {function["name"]: function_schema(function) for function in functions}


def model_segment(model: str | None, safe: str = "") -> str:
    """A model's name as one segment of a URL's path, percent-encoded but for `safe`.

    On Bedrock the name may be an ARN, with slashes.
    """
    if not model:
        raise ValueError("this API names the model in its path, so pass model=")
    if model in (".", ".."):
        raise ValueError("the model must not be '.' or '..', which would change the path")
    return quote(model, safe=safe)
