"""A tool's parameters: the schema that the model is shown, and the check that its calls must pass.

Whatever a hint or a given schema says is enforced before the function is called. A hint that
cannot be enforced is refused when the tool is added. What the program has already supplied is
never a parameter for the model: the `self` of a method, whatever a partial binds, and the context.
"""

import inspect
import json
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import docstring_parser
import msgspec
from docstring_parser.common import DocstringExample

from sse_machine import check_arguments
from sse_machine._dialects.tool_format import ToolFormat

from . import hints
from .adapters import Adapter
from .hints import FieldSpec
from .patterns import validation_scope
from .results import MAX_ERROR_COUNT, ToolRefused
from .schemas import DECLARED_ONLY, Schema, get_types, inline_references, iter_subschemas
from .signatures import Function, get_docstring, get_parameters, get_source
from .strict import build_nullable_validator, remove_placeholders, to_strict_schema
from .validation import GIVEN_FORMATS, Validator


class Parameters:
    """`hidden` names the parameters that the program supplies, and the model may not."""

    def __init__(
        self, function: Function, given: Mapping[str, Any] | None, hidden: set[str], strict: bool
    ) -> None:
        self._hidden, self.strict, self._is_given = hidden, strict, given is not None
        self.description, descriptions = _read_docstring(get_docstring(function))
        if given is not None:
            self._adapter = Adapter(_find_constrained_parameters(function, hidden))
            self._schema = _to_object_schema(given)
            return
        listed = [
            _resolve_parameter(function, each) for each in _get_visible_parameters(function, hidden)
        ]
        self._adapter = Adapter(listed)
        self._schema = deepcopy(self._adapter.schema)
        for each in listed:
            described = self._schema["properties"][each.name]
            if description := descriptions.get(each.name) or _find_description(each.hint):
                described["description"] = description
        self._schema = inline_references(
            self._schema
        )  # a `$ref` must not stand beside its new description

    def build_declaration(self, api: ToolFormat) -> Schema:
        """A copy of the schema to show the model. Raises `TypeError` if the API cannot take it."""
        schema = deepcopy(self._schema)
        for each in iter_subschemas(schema):
            each.update(each.pop(DECLARED_ONLY, {}))
            if "array" in get_types(each):  # OpenAI and Gemini refuse an array that has no `items`
                each.setdefault("items", {})
        return to_strict_schema(schema, api) if self.strict else schema

    def bind(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The keywords to call the function with. Raises `ToolRefused` for invalid arguments."""
        # A tool that changes its arguments must not change the verdict.
        arguments = dict(json.loads(json.dumps(arguments)))
        schema = self._validator.schema
        with validation_scope():
            if self.strict:
                remove_placeholders(arguments, self._nullable_validator)
            errors = [f"{key!r} is not a parameter" for key in arguments if key in self._hidden]
            # `check_arguments` does not read `patternProperties`, so the validator checks those.
            opened = {"additionalProperties": True} if "patternProperties" in schema else {}
            errors = errors or check_arguments(schema | opened, arguments)
            if errors := errors or self._validator.find_errors(arguments):
                raise ToolRefused("; ".join(errors[:MAX_ERROR_COUNT]))
            if not self._is_given:
                return self._adapter.convert(arguments)
            constrained = self._adapter.schema["properties"]
            self._adapter.convert({k: v for k, v in arguments.items() if k in constrained})
            return arguments

    @cached_property
    def _validator(self) -> Validator:
        if not self._is_given:
            return self._adapter.validator
        is_patterned = self._schema.keys() >= {"properties", "patternProperties"}
        closed = {"additionalProperties": False} if is_patterned else {}
        return Validator(closed | self._schema, GIVEN_FORMATS)

    @cached_property
    def _nullable_validator(self) -> Validator:
        return build_nullable_validator(self._validator)


def _to_object_schema(given: Mapping[str, Any]) -> Schema:
    """A given schema in plain JSON values, and with the type that every provider asks for."""
    encoder = msgspec.json.Encoder(
        enc_hook=lambda value: dict(value) if isinstance(value, Mapping) else str(value),
        decimal_format="number",
    )
    schema = json.loads(encoder.encode(given))
    for each in iter_subschemas(schema):
        if "$recursiveRef" in each:  # draft 2019's, which neither providers nor the validator read
            each["$ref"] = each.pop("$recursiveRef")
    schema = inline_references(schema)
    if "object" not in (get_types(schema) or ["object"]):
        raise TypeError("`parameters=` must describe an object, as a call's arguments are one")
    return schema | {"type": "object"}


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description with its notes and examples, and what is said of each parameter."""
    doc = docstring_parser.parse(text)
    parts, descriptions = [(doc.description or "").strip()], dict[str, str]()
    for each in doc.meta:
        if type(each) in (docstring_parser.DocstringMeta, DocstringExample):
            lines = [f"{each.args[0].title()}:", getattr(each, "snippet", ""), each.description]
            parts.append("\n".join(filter(None, lines)))
        elif isinstance(each, docstring_parser.DocstringParam) and each.args[0] != "attribute":
            names = each.arg_name.replace(",", " ").split()
            descriptions |= dict.fromkeys(names, " ".join((each.description or "").split()))
    return "\n\n".join(filter(None, parts)), descriptions


def _find_description(hint: Any) -> str | None:
    """The description in `Annotated[int, "In cents."]`, or in a `Doc` or `Field`."""
    items = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
    if any(getattr(item, "description", None) for item in items):
        return None
    descriptions = (getattr(item, "documentation", item) for item in items)
    return next((description for description in descriptions if isinstance(description, str)), None)


def _get_visible_parameters(function: Function, hidden: set[str]) -> list[inspect.Parameter]:
    return [p for p in get_parameters(function).values() if p.name not in hidden]


def _resolve_parameter(function: Function, parameter: inspect.Parameter) -> FieldSpec:
    name, source = parameter.name, get_source(function)
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise TypeError(f"a tool is called by keyword, so {name!r} needs `parameters=`")
    with suppress(Exception):  # the fault may be in another hint, which is not needed
        hint = get_type_hints(source, include_extras=True)[name]
        return hints.build_field(name, name, hint, parameter.default)
    try:
        hint = hints.resolve(parameter.annotation, inspect.unwrap(source))
        return hints.build_field(name, name, hint, parameter.default)
    except Exception as error:  # evaluating an annotation can raise anything
        raise TypeError(f"the hint of {name!r} cannot be resolved: {error}") from None


def _find_constrained_parameters(function: Function, hidden: set[str]) -> list[FieldSpec]:
    """With a given schema the function gets plain JSON, but a hint's constraints hold too."""
    found = []
    with suppress(TypeError, ValueError):  # a built-in function may have no signature
        for parameter in _get_visible_parameters(function, hidden):
            with suppress(Exception):  # a schema is often given because a hint is unsupported
                optional = _resolve_parameter(function, parameter)._replace(required=False)
                if any(map(hints.is_constraint, hints.iter_metadata(optional.hint))):
                    Adapter([optional])
                    found.append(optional)
    return found
