"""Rewrites a schema for providers' strict mode, in which they constrain what the model can write.

That mode takes only closed objects and few keywords, so the others move into the description.
Where every property must be required, an optional one becomes one that may be null. Nothing is
lost by that, because calls are still checked against the original schema.
"""

import json

from sse_machine._dialects.tool_format import ToolFormat

from .schemas import (
    DEFINITIONS,
    Schema,
    find_recursive_references,
    get_types,
    iter_children,
    iter_subschemas,
)
from .validation import Validator

_SUPPORTED_KEYWORDS = ("type", "enum", "const", "title", "description", "$ref")
_OMITTED_KEYWORDS = (
    "$schema",
    "$id",
    "discriminator",
    "required",
    "additionalProperties",
    "nullable",
)
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_OPTIONAL = "x-optional"


def to_strict_schema(schema: Schema, api: ToolFormat) -> Schema:
    """Raises `TypeError` if the API's strict mode cannot express the schema."""
    if not api.strict_takes_recursion and find_recursive_references(schema):
        raise TypeError("this API's strict mode takes no recursive schema")
    if schema.keys() & {"anyOf", "oneOf", "allOf", "$ref"}:
        raise TypeError("a strict tool's schema must be a plain object at its top level")
    return _convert_schema({"type": "object", "properties": {}} | schema, "the arguments", api)


def _convert_schema(schema: object, name: str, api: ToolFormat) -> Schema:
    if not isinstance(schema, dict):
        raise TypeError(f"a strict tool needs a type for {name}")
    rest = dict(schema)
    is_known = rest.get("format") in _FORMATS
    keywords = [
        each
        for each in (*_SUPPORTED_KEYWORDS, *api.strict_keywords)
        if each != "format" or is_known
    ]
    strict = {keyword: rest.pop(keyword) for keyword in keywords if keyword in rest}
    for keyword in rest.keys() & DEFINITIONS:
        strict[keyword] = {
            key: _convert_schema(each, key, api) for key, each in rest.pop(keyword).items()
        }
    if types := get_types(schema) or _infer_types(schema):
        strict["type"] = types if len(types) > 1 else types[0]
    if options := rest.pop("anyOf", None) or rest.pop("oneOf", None):
        strict["anyOf"] = [_convert_schema(option, name, api) for option in options]
        strict.pop("type", None)
        types = []
    elif not types and "$ref" not in strict:
        raise TypeError(f"a strict tool needs a type for {name}")
    if "object" in types:
        strict |= _convert_object(rest, name, api)
    if "array" in types:
        strict["items"] = _convert_items(rest, name, api)
    if unsupported := {key: value for key, value in rest.items() if key not in _OMITTED_KEYWORDS}:
        strict["description"] = (
            f"{strict.get('description', '')} {json.dumps(unsupported)}".lstrip()
        )
    if "$ref" in strict and len(strict) > 1:  # OpenAI allows no keyword beside a `$ref`
        strict["anyOf"] = [{"$ref": strict.pop("$ref")}]
    return _make_nullable(strict) if schema.get("nullable") is True else strict


def _infer_types(schema: Schema) -> list[str]:
    names = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
    values = [schema["const"]] if "const" in schema else schema.get("enum", ())
    return list(dict.fromkeys(names[type(value)] for value in values if type(value) in names))


def _convert_object(rest: Schema, name: str, api: ToolFormat) -> Schema:
    is_open = rest.get("additionalProperties", False) is not False or "patternProperties" in rest
    if is_open or "properties" not in rest:
        raise TypeError(f"a strict tool needs fixed keys for {name}, not a dict")
    properties = {
        key: _convert_schema(each, repr(key), api) for key, each in rest.pop("properties").items()
    }
    optional = properties.keys() - rest.get("required", ())
    if not api.strict_takes_optional:
        properties |= {key: _make_nullable(properties[key]) for key in optional}
        optional = set()
    required = [key for key in properties if key not in optional]
    return {"properties": properties, "required": required, "additionalProperties": False}


def _convert_items(rest: Schema, name: str, api: ToolFormat) -> Schema:
    """Strict mode has no tuples, so each item of one may have the type of any position."""
    items = rest.pop("items", None)
    listed = [*rest.get("prefixItems", ()), *(items if isinstance(items, list) else [items])]
    options: list[Schema] = []
    for option in (
        _convert_schema(each, f"the items of {name}", api) for each in filter(None, listed)
    ):
        options += [option] * (option not in options)
    if not options:
        raise TypeError(f"a strict tool needs a type for the items of {name}")
    return {"anyOf": options} if len(options) > 1 else options[0]


def _make_nullable(schema: Schema) -> Schema:
    if "anyOf" in schema:
        has_null = any("null" in get_types(option) for option in schema["anyOf"])
        return schema if has_null else schema | {"anyOf": [*schema["anyOf"], {"type": "null"}]}
    if "null" in get_types(schema):
        return schema
    description = {"description": schema.pop("description")} if "description" in schema else {}
    return {"anyOf": [schema, {"type": "null"}], **description}


def build_nullable_validator(validator: Validator) -> Validator:
    """A validator that also takes a null for each optional property."""
    nullable = Validator(validator.schema, validator.formats)
    for each in list(iter_subschemas(nullable.schema)):
        for key in each.get("properties", {}).keys() - each.get("required", ()):
            rule = each["properties"][key]
            each["properties"][key] = {"anyOf": [rule, {"type": ["null"]}], _OPTIONAL: True}
    return nullable


def remove_placeholders(arguments: Schema, nullable: Validator) -> None:
    """Remove each null that stands for a property left out, so that its default applies."""
    for record, schema in list(nullable.walk(arguments)):
        for key, child, part in iter_children(record, schema):
            is_optional = isinstance(part, dict) and _OPTIONAL in part
            if child is None and is_optional and not nullable.accepts(part["anyOf"][0], None):
                del record[key]
