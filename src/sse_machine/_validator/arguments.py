"""Checks a call's arguments against a small subset of JSON Schema.

The validator uses this to detect the effects of a truncation or a faulty gateway: missing keys,
blank strings and wrong basic types. It is a subset on purpose, because a rule that it misread would
reject a valid call. `io_bindings.Toolbox` enforces complete schemas.
"""

from collections.abc import Mapping
from typing import Any

_TYPES: dict[str, type | tuple[type, ...]] = {
    "string": str,
    "number": (int, float),
    "integer": int,
    "boolean": bool,
    "array": list,
    "object": dict,
    "null": type(None),
}


def check_arguments(schema: Mapping[str, Any], arguments: object) -> list[str]:
    """List what is wrong with a call's arguments. The problems name keys, never values.

    The top level must be an object. Each `required` key must be present, and not a blank string
    unless its schema says `minLength: 0`. Each declared property must have its basic `type`. Where
    `properties` is declared, other keys are rejected unless `additionalProperties` is true or a
    schema. Enums, formats and nesting are not checked.
    """
    if not isinstance(arguments, dict):
        return ["the arguments are not an object"]
    problems = []
    properties = schema.get("properties")
    for key in _get_strings(schema.get("required")):
        if key not in arguments:
            problems.append(f"{key!r} is required")
        elif isinstance(arguments[key], str) and not arguments[key].strip():
            property_schema = properties.get(key) if isinstance(properties, Mapping) else None
            if not _may_be_blank(property_schema):
                problems.append(f"{key!r} is blank")
    if isinstance(properties, Mapping):
        for key, value in arguments.items():
            if key not in properties:
                if not _allows_additional_properties(schema):
                    problems.append(f"{key!r} is not a parameter")
            elif isinstance(properties[key], Mapping):
                if value is None and properties[key].get("nullable") is True:
                    continue  # OpenAPI's way to allow null, which Gemini's schemas use
                types = _get_strings(properties[key].get("type"))
                if types and not any(_has_type(value, name) for name in types):
                    problems.append(f"{key!r} must be {' or '.join(types)}")
    return problems


def _allows_additional_properties(schema: Mapping[str, Any]) -> bool:
    additional = schema.get("additionalProperties")
    return additional is True or isinstance(additional, Mapping)


def _may_be_blank(property_schema: object) -> bool:
    """An optional string is written as `anyOf`, with its length in one of the options."""
    if not isinstance(property_schema, Mapping):
        return False
    options = property_schema.get("anyOf")
    return any(
        isinstance(each, Mapping) and each.get("minLength") == 0 and each["minLength"] is not False
        for each in (property_schema, *(options if isinstance(options, list | tuple) else ()))
    )


def _get_strings(declared: object) -> list[str]:
    names = declared if isinstance(declared, list | tuple) else [declared]
    return [name for name in names if isinstance(name, str)]


def _has_type(value: object, name: str) -> bool:
    name = name.lower()  # Gemini's schemas spell types in capitals
    if name not in _TYPES:
        return True
    if isinstance(value, bool):
        return name == "boolean"
    if name == "integer" and isinstance(value, float):
        return value.is_integer()
    return isinstance(value, _TYPES[name])
