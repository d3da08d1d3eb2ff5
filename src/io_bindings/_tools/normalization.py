"""Normalizes older drafts, OpenAPI, Gemini's schemas and common mistakes to draft 2020-12.

jsonschema-rs rejects a schema with any malformed rule. So each is replaced by a marker, and only
the calls that reach it are refused.
"""

from collections.abc import Collection
from copy import deepcopy
from typing import Any

import jsonschema_rs
import regex

from sse_machine._dialects.schemas import target

from .patterns import compile_pattern
from .schemas import ANNOTATIONS, NAMED, NESTED, Schema, get_types, iter_subschemas

UNENFORCEABLE = "x-unenforceable"
MALFORMED = "it has a malformed rule"
_EXTERNAL_REFERENCE = "it has a $ref that leads outside it, and none is ever fetched"
TYPES = {"string", "number", "integer", "boolean", "array", "object", "null"}
_SIZES = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")


def normalize_schema(schema: Schema, formats: Collection[str]) -> Schema:
    """A copy to enforce, in which a format that is not among `formats` is left out."""
    root = deepcopy(schema)
    ids = [str(each["$id"]) for each in iter_subschemas(root) if "$id" in each]
    for each in iter_subschemas(root):
        _normalize_keywords(each, formats)
        _normalize_types_and_bounds(each)
        _collect_required(each)
        for keyword in [key for key in each if not _is_well_formed(key, each[key])]:
            del each[keyword]
            each[UNENFORCEABLE] = MALFORMED
        if "$ref" in each and not _is_local_reference(each, root, ids):
            del each["$ref"]
            each[UNENFORCEABLE] = _EXTERNAL_REFERENCE
    return root


def _normalize_keywords(schema: Schema, formats: Collection[str]) -> None:
    for keyword, value in list(schema.items()):
        is_unset = value is None and keyword != "const"  # as an SDK dumps a field that is not set
        is_format = keyword == "format" and value not in formats
        if is_unset or is_format or keyword in (*ANNOTATIONS, "$schema", "$recursiveAnchor"):
            del schema[keyword]
        elif keyword in _SIZES and isinstance(value, str) and value.isdecimal():
            schema[keyword] = int(value)
        elif keyword in NAMED and not isinstance(value, dict):  # PHP writes `{}` as `[]`
            del schema[keyword]
        elif keyword in NAMED and keyword != "dependencies":
            value.update({k: True for k, v in value.items() if not isinstance(v, dict | bool)})
    if isinstance(items := schema.get("items"), str):  # a type's name, as people write it
        schema["items"] = {"type": items}
    elif isinstance(items, list):
        schema |= {"prefixItems": items or [True], "items": schema.pop("additionalItems", True)}


def _normalize_types_and_bounds(schema: Schema) -> None:
    types = get_types(schema)
    schema.pop("type", None)
    if schema.get("nullable") is True:
        types = types and [*types, "null"]
        for keyword, null in (("enum", None), ("anyOf", {"type": "null"})):
            if isinstance(schema.get(keyword), list):
                schema[keyword].append(null)
    if types and TYPES.issuperset(types):
        schema["type"] = list(dict.fromkeys(types))
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        is_flag = isinstance(schema.get(exclusive), bool)
        if is_flag and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)


def _collect_required(schema: Schema) -> None:
    """Draft 3 has `required: true` on the property itself, and people still write it."""
    listed = schema.pop("required", None)
    names = [n for n in (listed if isinstance(listed, list) else [listed]) if isinstance(n, str)]
    for name, child in schema.get("properties", {}).items():
        if isinstance(child, dict) and child.get("required") is True:
            names.append(name)
    if names:
        schema["required"] = list(dict.fromkeys(names))


def _is_well_formed(keyword: str, rule: Any) -> bool:
    if keyword == "pattern":
        try:
            return isinstance(rule, str) and compile_pattern(rule) is not None
        except regex.error:
            return False
    if keyword in NESTED and isinstance(rule, list):  # each schema inside it has its own turn
        rule = [isinstance(each, dict) or each for each in rule]
    elif keyword in NAMED + NESTED and isinstance(rule, dict):
        return True
    return jsonschema_rs.meta.is_valid({keyword: rule})


def _is_local_reference(schema: Schema, root: Schema, ids: list[str]) -> bool:
    document, _, fragment = schema["$ref"].partition("#")
    if document:
        return any(each.endswith(document) for each in ids)
    found = target(root, schema["$ref"])
    return found is not schema and (found is not None or bool(ids) or fragment[:1] != "/")
