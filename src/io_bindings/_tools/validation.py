"""Checks a call's arguments against a JSON Schema, and lists the errors.

No `$ref` is ever fetched. A call that reaches a part of the schema that cannot be enforced is
refused, never accepted. Errors name paths and rules, but no values.
"""

import datetime
import json
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import jsonschema_rs
import msgspec
from pydantic_core import SchemaValidator, core_schema

from sse_machine._dialects.schemas import target

from .normalization import MALFORMED, TYPES, UNENFORCEABLE, normalize_schema
from .patterns import abort_validation, compile_pattern
from .results import MAX_ERROR_COUNT, ToolRefused, format_path
from .schemas import ANNOTATIONS, DEFINITIONS, NAMED, NESTED, Schema, iter_children

_log = logging.getLogger("sse_machine")
_OF_TYPE = {name: {"type": name} for name in TYPES}
_Path = tuple[object, ...]


class Validator:
    """Use inside `validation_scope`. A `None` in `formats` selects the default check."""

    def __init__(self, schema: Schema, formats: Mapping[str, Any]) -> None:
        self.schema, self.formats = normalize_schema(schema, [*formats]), formats
        self._compiled: dict[int, tuple[Schema, Callable[[Any], bool]]] = {}

    def accepts(self, part: Schema | bool, value: object) -> bool:
        """Whether a value fits the schema, or a part of it. This takes linear time."""
        if isinstance(part, bool):
            return part
        if id(part) not in self._compiled:  # the entry holds the part, so its `id` stays its own
            self._compiled[id(part)] = part, self._compile(part)
        return self._compiled[id(part)][1](value)

    def _compile(self, part: Schema) -> Callable[[Any], bool]:
        referred = {key: self.schema[key] for key in ("$id", *DEFINITIONS) if key in self.schema}
        try:
            return jsonschema_rs.Draft202012Validator(
                referred | part,
                offline=True,
                keywords={"pattern": _Pattern, UNENFORCEABLE: _Unenforceable},
                formats={name: check for name, check in self.formats.items() if check},
                validate_formats=True,
                # For `patternProperties`, whose matching cannot be replaced. Keys are short.
                pattern_options=jsonschema_rs.FancyRegexOptions(1000, syntax="engine"),
            ).is_valid
        except ValueError, jsonschema_rs.ReferencingError:
            # A subschema may not compile alone. Only the root schema decides the result.
            return lambda _: part is not self.schema or _reject_unenforceable(MALFORMED)

    def find_errors(self, arguments: object) -> list[str]:
        """Descend into failing values, since the library's own error list can be exponential."""
        if self.accepts(self.schema, arguments):
            return []
        found: list[str] = []
        seen: set[tuple[_Path, int]] = set()
        pending: list[Any] = [((), arguments, self.schema)]
        while pending and len(found) < MAX_ERROR_COUNT:
            path, value, schema = pending.pop()
            if schema is False:
                is_key = path and isinstance(path[-1], str)
                found.append(f"{format_path(path)} is not {'a parameter' if is_key else 'allowed'}")
                continue
            seen.add((path, id(schema)))
            inner = chain(
                (
                    (path, value, i)
                    for i in self._get_applicable_schemas(value, schema)
                    if (path, id(i)) not in seen
                ),
                (((*path, key), child, part) for key, child, part in iter_children(value, schema)),
            )
            failures = [
                *islice((i for i in inner if not self.accepts(i[2], i[1])), MAX_ERROR_COUNT)
            ]
            own = list(self._iter_keyword_errors(path, value, schema))
            found += own if own or failures else [_format_violation(path, schema)]
            pending += reversed(failures)
        return list(dict.fromkeys(found))

    def _iter_keyword_errors(self, path: _Path, value: Any, schema: Schema) -> Iterator[str]:
        for keyword, rule in schema.items():
            if keyword in (*NAMED, *NESTED, *ANNOTATIONS, "$ref"):
                continue
            if keyword == "required" and isinstance(value, dict):
                yield from (
                    f"{format_path((*path, key))} is required" for key in rule if key not in value
                )
            elif self._compile({keyword: rule})(value):
                continue
            elif keyword == "type":
                yield f"{format_path(path)} must be {' or '.join(rule)}"
            else:
                yield _format_violation(path, {keyword: rule})

    def walk(self, value: object, *, every_option: bool = False) -> Iterator[tuple[Any, Schema]]:
        """The value and each value in it, with each part of the schema that applies to it.

        With `every_option`, a pair comes once for each way to it through the options of `anyOf`.
        """
        pending: list[tuple[Any, Any]] = [(value, self.schema)]
        seen = set()
        while pending:
            value, schema = pending.pop()
            if isinstance(schema, dict) and (every_option or (id(value), id(schema)) not in seen):
                seen.add((id(value), id(schema)))
                yield value, schema
                pending += [
                    (value, part)
                    for part in self._get_applicable_schemas(value, schema, every_option)
                ]
                pending += [(child, part) for _, child, part in iter_children(value, schema)]

    def _get_applicable_schemas(
        self, value: object, schema: Schema, every_option: bool = False
    ) -> list[Any]:
        """The other parts that apply to the same value."""
        options = schema.get("anyOf", [])
        parts = [*schema.get("allOf", ()), target(self.schema, schema.get("$ref"))]
        parts += options if every_option else self._select_option(options, value)
        return [
            each for each in parts + self._select_option(schema.get("oneOf", []), value) if each
        ]

    def _select_option(self, options: list[Any], value: object) -> list[Any]:
        """The option of a union that the value fits, or else the only one with its type and tag."""
        for each in options:
            if self.accepts(each, value):
                return [each]
        candidates = [each for each in options if each and self._matches_type_and_tag(each, value)]
        return candidates if len(candidates) == 1 else []

    def _matches_type_and_tag(self, option: Schema, value: object) -> bool:
        """Whether the value has the option's type, and its tag if there is one."""
        if isinstance(referred := target(self.schema, option.get("$ref")), dict):
            option = referred
        tags = [each for each in iter_children(value, option) if isinstance(each[2], dict)]
        has_type = any(self.accepts(_OF_TYPE[each], value) for each in option.get("type", TYPES))
        return has_type and all(part.get("const", child) == child for _, child, part in tags)


def _format_violation(path: _Path, rules: Schema) -> str:
    return f"{format_path(path)} must satisfy {json.dumps(rules)[:500]}"


def _reject_unenforceable(cause: str) -> bool:
    # The model cannot correct this, so it is logged for the programmer.
    if abort_validation(ToolRefused(f"the tool's schema cannot be enforced: {cause}")):
        _log.warning("A call was refused because its tool's schema cannot be enforced: %s.", cause)
    return False


class _Unenforceable:
    def __init__(self, schema: Schema, cause: str, path: object) -> None:
        self._cause = cause

    def validate(self, value: object) -> None:
        _reject_unenforceable(self._cause)


class _Pattern:
    def __init__(self, schema: Schema, pattern: str, path: object) -> None:
        self._matches = compile_pattern(pattern)

    def validate(self, value: object) -> None:
        try:
            if not isinstance(value, str) or self._matches(value):
                return
        except BaseException as error:  # the library would swallow even a `KeyboardInterrupt`
            abort_validation(error)
        raise ValueError("no match")


def _build_format_check(kind: type) -> Callable[[str], bool]:
    def check(text: str) -> bool:
        with suppress(msgspec.ValidationError):
            return msgspec.convert(text, kind) is not None
        return False

    return check


_is_timedelta = SchemaValidator(core_schema.timedelta_schema()).isinstance_python
# The library's own checks refuse a time with no zone, part of a second, and a URI beyond ASCII.
GIVEN_FORMATS = {
    "date-time": _build_format_check(datetime.datetime),
    "time": _build_format_check(datetime.time),
    "duration": lambda text: text.startswith("P") and _is_timedelta(text),
    "uri": SchemaValidator(core_schema.url_schema()).isinstance_python,
    **dict.fromkeys(("date", "email", "ipv4", "ipv6", "uuid")),
}
# Conversion checks a hint's format, but pydantic would read "2026" as seconds since 1970.
_NUMBER = re.compile(r"[-+]?[0-9]*(\.[0-9]*)?([eE][-+]?[0-9]+)?")
CONVERTED_FORMATS = dict.fromkeys(("date", "date-time"), lambda text: not _NUMBER.fullmatch(text))
