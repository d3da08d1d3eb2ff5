"""Cassettes of vcrpy (YAML or JSON) and of cassetter (YAML or TOML)."""

import base64
import json
import re
import tomllib
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
import yaml
from msgspec import Struct

from sse_machine._http.headers import HeaderPairs, as_pairs
from sse_machine._stored.exchange import Exchange, SavedRequest, build_unframed_response

from .http import encode_text

_MAX_DEPTH = 200
_MAX_ALIAS_EXPANSION = 10  # through aliases, over the file's own size
_JSON_LITERAL = re.compile(r"true|false|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")


class _Literal(str):
    """An unquoted YAML number or boolean. It is text, except inside a JSON body."""

    def to_json(self) -> msgspec.Raw:
        return msgspec.Raw(self.encode())


class _Body(Struct):
    string: Any = None  # vcrpy
    type: Literal["json", "text", "binary", "none"] | None = None  # cassetter
    content: Any = None


class _Message(Struct, kw_only=True):
    headers: dict[str, Any] | None = None
    body: Any = None
    # cassetter's TOML has these in place of `body`, and holds JSON as text.
    body_type: Literal["json", "text", "binary", "none"] | None = None
    body_content: str = ""


class _Request(_Message):
    method: str
    uri: str


class _Status(Struct):
    code: int


class _Response(_Message):
    status: _Status | int | None = None
    http_version: str | None = None
    # Older releases of vcrpy record httpx's responses under these two names.
    status_code: int = 0
    content: Any = None


class _Interaction(Struct):
    request: _Request
    response: _Response


class _WebSocket(Struct):
    uri: str


class _Cassette(Struct):
    interactions: list[_Interaction] = []
    ws_interactions: list[_WebSocket] = []


def read_cassette(data: bytes, syntax: Literal["json", "toml", "yaml"]) -> Iterator[Exchange]:
    try:
        if syntax == "toml":
            document: object = tomllib.loads(data.decode("utf-8-sig"))
        else:
            document = json.loads(data) if syntax == "json" else _load_yaml(data)
        if not (recorder := _find_unsupported_recorder(document)):
            cassette = msgspec.convert(document, _Cassette, strict=False)
            yield from map(_build_exchange, cassette.interactions)
            for socket in cassette.ws_interactions:  # listed as the upgrade, as in a HAR file
                upgrade = build_unframed_response(101, "", (), b"", is_truncated=False)
                yield Exchange(SavedRequest("GET", socket.uri, None), upgrade)
            return
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise ValueError(f"the cassette is malformed: {' '.join(str(error).split())}") from None
    raise ValueError(
        f"unsupported cassette: it has the format of {recorder}, "
        "and replay reads those of vcrpy and cassetter"
    )


def _find_unsupported_recorder(document: object) -> str | None:
    match document:
        case {"http_interactions": _}:
            return "Ruby's VCR or Betamax"
        case {"interactions": [{"request": {"url": _}, "response": {"code": _}}, *_]}:
            return "go-vcr"
        case [*_] | {"interactions": [{"request": {"url": _}} | {"response": {"body": str()}}, *_]}:
            return "another recorder"
    return None


def _build_exchange(interaction: _Interaction) -> Exchange:
    request, response = interaction.request, interaction.response
    status = response.status.code if isinstance(response.status, _Status) else response.status
    return Exchange(
        SavedRequest(
            request.method.upper(),
            request.uri,
            _decode_body(request) or None,
            _build_headers(request.headers),
        ),
        build_unframed_response(
            status or response.status_code,
            response.http_version or "",
            _build_headers(response.headers),
            _decode_body(response) or _to_bytes(response.content),
            is_truncated=False,
        ),
    )


def _decode_body(message: _Message) -> bytes:
    body_type, content = message.body_type, message.body_content or message.body
    if isinstance(content, dict):
        body = msgspec.convert(content, _Body)
        if body.type == "json":
            return msgspec.json.encode(body.content, enc_hook=_Literal.to_json)
        body_type, content = body.type, body.content or body.string
    return bytes.fromhex(str(content or "")) if body_type == "binary" else _to_bytes(content)


def _to_bytes(body: object) -> bytes:
    if isinstance(body, str):
        return encode_text(body)
    return body if isinstance(body, bytes) else b""


def _build_headers(headers: dict[str, Any] | None) -> HeaderPairs:
    return as_pairs(
        (name, _to_bytes(value))
        for name, values in (headers or {}).items()
        for value in (values if isinstance(values, list) else [values])
    )


def _load_yaml(data: bytes) -> object:
    """Lists, mappings, text and bytes, built from the parser's events.

    PyYAML's loaders are unsuitable: the safe one rejects the Python tags that cassettes have, and
    each overflows the C stack on deep nesting.
    """
    anchors: dict[str | None, tuple[object, int]] = {}  # each value, and its size
    stack: list[tuple[Any, int, list[Any]]] = []  # each start, the size by then, and its parent
    items: list[Any] = []
    size = 0
    value: object
    for event in yaml.parse(data, yaml.CSafeLoader):
        before = size
        if isinstance(event, yaml.ScalarEvent):
            size += len(event.value) + 1
            value = _parse_scalar(event)
        elif isinstance(event, yaml.CollectionStartEvent):
            stack.append((event, size, items))
            items, size = [], size + 1
            if len(stack) > _MAX_DEPTH:
                raise ValueError("it is nested too deeply")
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            value = _build_mapping(items) if isinstance(event, yaml.MappingEndEvent) else items
            event, before, items = stack.pop()
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise ValueError("an alias has no anchor before it")
            value, repeated = anchors[event.anchor]
            size += repeated
            if size > _MAX_ALIAS_EXPANSION * len(data):
                raise ValueError(
                    f"its aliases make it more than {_MAX_ALIAS_EXPANSION} times as large"
                )
        else:
            continue
        anchors[event.anchor] = value, size - before
        items.append(value)
    if len(items) != 1:
        raise ValueError("it has several YAML documents")
    return items[0]


def _parse_scalar(event: yaml.ScalarEvent) -> str | bytes | None:
    if event.tag == "tag:yaml.org,2002:binary":
        return base64.b64decode(event.value)
    is_unquoted = event.implicit[0]
    if is_unquoted and _JSON_LITERAL.fullmatch(event.value):
        return _Literal(event.value)
    return None if is_unquoted and event.value in ("", "~", "null") else event.value


def _build_mapping(items: list[Any]) -> dict[str, Any]:
    entries = zip(items[::2], items[1::2], strict=True)
    pairs = [(str(key), value) for key, value in entries if isinstance(key, str)]
    mapping = dict(pairs)
    if len(mapping) < len(pairs):  # as in two concatenated cassettes; one would be lost
        raise ValueError("a mapping has a key twice")
    return mapping
