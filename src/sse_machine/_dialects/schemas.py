"""Whether a declared tool's schema allows empty arguments.

Empty arguments also result when a call's input is lost in transit, so they are accepted only if the
tool's declaration allows them.
"""

from collections.abc import Mapping
from itertools import count
from typing import Any
from urllib.parse import unquote

from .._types.spec import DeclaredTools, has_stored_tools

_PARAMETER_KEYWORDS = (
    "properties",
    "required",
    "patternProperties",
    "$ref",
    "allOf",
    "anyOf",
    "oneOf",
)
_MAX_SUBSCHEMAS = 128  # visited at most, since references may form a cycle


def declares_parameters(schema: Mapping[str, Any]) -> bool:
    return any(schema.get(key) for key in _PARAMETER_KEYWORDS)


def takes_no_parameters(schema: Mapping[str, Any]) -> bool:
    is_open = schema.get("additionalProperties") not in (None, False)
    return not is_open and not declares_parameters(schema)


def allows_empty_input(tools: DeclaredTools, name: str, *, was_sent: bool = True) -> bool:
    """Whether an empty input of a call to `name` means `{}`, in an API that may omit that.

    `was_sent` is false if the call was opened for deltas and none came. The schema of a tool that
    the provider stores is unknown, so its input then counts as lost.
    """
    if (schema := tools.get(name)) is None:
        return was_sent or not has_stored_tools(tools)
    return not requires_parameters(schema)


def declares_empty_input(tools: DeclaredTools, name: str) -> bool:
    """Whether `name` is declared, and requires no parameter."""
    schema = tools.get(name)
    return schema is not None and not requires_parameters(schema)


def requires_parameters(schema: Mapping[str, Any]) -> bool:
    """Generators put a recursive type behind a `$ref`, and a union under `anyOf` or `oneOf`."""
    visits = count()

    def requires(node: object) -> bool:
        if next(visits) >= _MAX_SUBSCHEMAS or not isinstance(node, Mapping):
            return False
        if node.get("required") or any(map(requires, _get_subschemas(node, "allOf"))):
            return True
        for options in (_get_subschemas(node, "anyOf"), _get_subschemas(node, "oneOf")):
            if options and all(map(requires, options)):
                return True
        reference = node.get("$ref")
        return isinstance(reference, str) and requires(target(schema, reference))

    return requires(schema)


def _get_subschemas(node: Mapping[str, Any], key: str) -> list[object]:
    subschemas = node.get(key)
    return subschemas[:_MAX_SUBSCHEMAS] if isinstance(subschemas, list) else []


def target(root: Mapping[str, Any], reference: object) -> Any:
    """Resolve a reference such as `#/$defs/Stop`, or return `None` if `root` has no such path."""
    start, *path = unquote(str(reference)).split("/")
    found: Any = root if start == "#" else None
    for step in path:
        if isinstance(found, list):
            found = {str(index): each for index, each in enumerate(found)}
        key = step.replace("~1", "/").replace("~0", "~")
        found = found.get(key) if isinstance(found, dict) else None
    return found
