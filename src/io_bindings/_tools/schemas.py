"""Walks JSON Schemas, and inlines their references."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import chain, count, repeat
from typing import Any

from sse_machine._dialects.schemas import target

Schema = dict[str, Any]

DEFINITIONS = ("$defs", "definitions")
# Keywords whose value maps names to schemas, and those that hold a schema or a list of them.
NAMED = ("properties", "patternProperties", "dependentSchemas", "dependencies", *DEFINITIONS)
NESTED = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
)
# These describe a value and refuse none.
ANNOTATIONS = ("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly")
# Holds keywords that are declared but not enforced, because conversion accepts more.
DECLARED_ONLY = "x-shown"
# These make a reference mean something other than a path from the top.
_SCOPES = {"$id", "$anchor", "$dynamicAnchor"}
_MAX_COPY_COUNT = 5000  # each level of shared definitions can double the size of a schema


def iter_subschemas(schema: object) -> Iterator[Schema]:
    """The schema and every schema inside it. The caller may change each before the walk enters it.

    The walk follows keywords only, so a property named `items` or a default value that looks
    like a schema is not mistaken for one.
    """
    if isinstance(schema, list):
        for each in schema:
            yield from iter_subschemas(each)
    elif isinstance(schema, dict):
        yield schema
        for keyword, value in list(schema.items()):
            if keyword in NAMED and isinstance(value, dict):
                yield from iter_subschemas(list(value.values()))
            elif keyword in NESTED:
                yield from iter_subschemas(value)


def iter_children(value: object, schema: Schema) -> Iterator[tuple[Any, Any, Any]]:
    """Yield the key or index, the value and the subschema of each field or item."""
    if isinstance(value, list):
        item_schemas = chain(schema.get("prefixItems", ()), repeat(schema.get("items", True)))
        yield from zip(count(), value, item_schemas)
    elif isinstance(value, dict):
        others = "patternProperties" in schema or schema.get("additionalProperties", True)
        for key, child in list(value.items()):
            yield key, child, schema.get("properties", {}).get(key, others)


def get_types(schema: Schema) -> list[str]:
    """The names under `type`, in lower case: Gemini's schemas spell them in capitals."""
    declared = schema.get("type")
    names = declared if isinstance(declared, list) else [declared]
    return [name.lower() for name in names if isinstance(name, str)]


def find_recursive_references(root: Schema) -> list[str]:
    def find_references(schema: object) -> set[str]:
        return {str(each["$ref"]) for each in iter_subschemas(schema) if "$ref" in each}

    reachable = {
        reference: find_references(target(root, reference)) for reference in find_references(root)
    }
    for via in reachable:  # Warshall's transitive closure
        for reached in reachable.values():
            if via in reached:
                reached |= reachable[via]
    return sorted(reference for reference, reached in reachable.items() if reference in reached)


def inline_references(root: Schema) -> Schema:
    """The same schema with no references but the recursive ones, and each of those by itself.

    Ollama drops a `$ref`, and Kimi and OpenAI refuse one that stands beside another keyword.
    """
    _, *inner = iter_subschemas(root)
    is_by_id = "$id" in root and any(str(i.get("$ref", "#"))[:1] != "#" for i in [root, *inner])
    if is_by_id or any(each.keys() & _SCOPES for each in inner):
        return root
    names: dict[str, str] = {}
    for reference in find_recursive_references(root):
        name = reference.rpartition("/")[2]
        is_valid_name = name.isidentifier() and name not in names.values()
        names[reference] = name if is_valid_name else f"part-{len(names)}"
    schema = deepcopy(root)
    definitions = {name: deepcopy(target(root, reference)) for reference, name in names.items()}
    for each in definitions.values():
        each.pop("$id", None)  # a copy of the top level must not claim its name
    copies = count()
    recursive_nodes: list[Schema] = []
    for each in iter_subschemas([schema, *definitions.values()]):
        is_top = each is schema  # providers look for the parameters there, so it is always opened
        while (found := target(root, reference := each.get("$ref", ""))) is not None:
            if reference in names and not is_top:
                recursive_nodes.append(each)
                break
            if next(copies) > _MAX_COPY_COUNT:
                return root
            del each["$ref"]
            _merge(each, deepcopy(found))
            is_top &= reference not in names
        for keyword in DEFINITIONS:
            each.pop(keyword, None)
    for each in recursive_nodes:
        alone = {"$ref": f"#/$defs/{names[each.pop('$ref')]}"}
        _merge(each, {"anyOf": [alone]} if each else alone)
    return schema | ({"$defs": definitions} if definitions else {})


def _merge(schema: Schema, more: Any) -> None:
    """Make both hold. Keywords may stand side by side only if none changes another's meaning."""
    rules = schema.keys() - {*ANNOTATIONS, *DEFINITIONS}
    if isinstance(more, dict) and not any(
        each in NAMED + NESTED or more.get(each, schema[each]) != schema[each] for each in rules
    ):
        schema.update(more | schema)
    else:
        schema["allOf"] = [*(schema.get("allOf") or ()), more]
