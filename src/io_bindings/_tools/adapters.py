"""Declares and converts a function's parameters, with pydantic.

A hint that pydantic cannot take raises `TypeError` when the tool is added, never at a call.
"""

import enum
import json
import math
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails, SchemaValidator, core_schema

from .hints import FieldSpec
from .patterns import compile_pattern, inline_flags
from .results import (
    MAX_ERROR_COUNT,
    ConversionError,
    ToolRefused,
    describe_error,
    format_path,
    log_error,
)
from .schemas import DECLARED_ONLY, Schema, inline_references, iter_subschemas
from .translation import Translator
from .validation import CONVERTED_FORMATS, Validator

# pydantic writes its own names for a bound that follows a validator or is put on a union.
_KEYWORDS = {
    "le": "maximum",
    "ge": "minimum",
    "lt": "exclusiveMaximum",
    "gt": "exclusiveMinimum",
    "multiple_of": "multipleOf",
}
_BASE_ATTEMPT_LIMIT = 100_000  # beyond two for each character of the arguments


class Adapter:
    """Raises `TypeError` if pydantic cannot take a parameter's hint."""

    def __init__(self, parameters: list[FieldSpec]) -> None:
        try:
            adapter, schema = _build_adapter(parameters, "rust-regex")
        except TypeError:  # only `re` compiles lookarounds
            adapter, schema = _build_adapter(parameters, "python-re")
        self.schema = _normalize_generated_schema(schema)
        # If a validator rejects one model of a union, pydantic takes another and drops its keys.
        core = _restrict_core_schema(adapter.core_schema, _has_union(self.schema))
        # A model's prebuilt validator would ignore the restrictions.
        self._converter = SchemaValidator(core, _use_prebuilt=False)

    @cached_property
    def validator(self) -> Validator:
        """pydantic would take "5" or `true` for a number, so this validates the arguments first."""
        return Validator(self.schema, CONVERTED_FORMATS)

    def convert(self, arguments: dict[str, Any]) -> dict[str, Any]:
        # From JSON, a strict model takes a date as text and a tuple as an array.
        text = json.dumps(arguments)
        # Without a discriminator, pydantic tries every option of a union at every level.
        attempts = (
            self.validator.walk(arguments, every_option=True) if "$defs" in self.schema else ()
        )
        costs = accumulate(1 + len(v) // 64 if isinstance(v, str) else 1 for v, _ in attempts)
        if any(cost > _BASE_ATTEMPT_LIMIT + 2 * len(text) for cost in costs):
            raise ToolRefused("the arguments are nested too deeply for a union without a tag")
        try:
            return dict(self._converter.validate_json(text))
        except pydantic.ValidationError as error:
            errors = error.errors(include_input=False, include_url=False)[:MAX_ERROR_COUNT]
            raise ToolRefused("; ".join(map(_format_error, errors))) from error


def _format_error(error: ErrorDetails) -> str:
    """pydantic names an option of a union after its validator, which tells the model nothing."""
    path = [step for step in error["loc"] if not str(step).startswith("function-")]
    cause = error.get("ctx", {}).get("error")
    if not isinstance(cause, Exception):
        return f"{format_path(path)}: {error['msg']}"
    log_error(cause)
    return f"{format_path(path)}: {describe_error(cause)}"  # `msg` quotes the exception's message


def _has_union(schema: Schema) -> bool:
    unions = (each.get("anyOf", ()) for each in iter_subschemas(schema))
    return any(sum(option != {"type": "null"} for option in union) > 1 for union in unions)


def _build_adapter(
    parameters: list[FieldSpec], engine: Any
) -> tuple[pydantic.TypeAdapter[Any], Schema]:
    try:
        config = pydantic.ConfigDict(regex_engine=engine, extra="forbid", allow_inf_nan=False)
        adapter = pydantic.TypeAdapter[Any](Translator(config).arguments(parameters))
        adapter.rebuild()  # if a model is incomplete, this raises an error with the missing name
        return adapter, adapter.json_schema(schema_generator=_Generator)
    except Exception as error:  # evaluating a deferred annotation can raise anything
        cause = str(error).partition("\n")[0].partition(". Set `")[0]
        raise TypeError(
            f"no schema follows from the type hints; give `parameters=`: {cause}"
        ) from None


def _restrict_core_schema(core: Any, forbid_extra: bool) -> Any:
    """Copy a core schema, leaving no pattern to Python's `re`.

    With `forbid_extra`, each class that would ignore an unknown key rejects it.
    """
    if type(core) in (list, tuple):
        return type(core)(_restrict_core_schema(each, forbid_extra) for each in core)
    if type(core) is not dict:
        return core
    # A field's default is the user's data, even if it looks like a schema.
    data = (
        {"default": core["default"]} if core.get("type") == "default" and "default" in core else {}
    )
    core = {key: _restrict_core_schema(each, forbid_extra) for key, each in core.items()} | data
    if forbid_extra and core.get("type") in ("model", "dataclass", "typed-dict"):
        core = _forbid_extra_keys(core)
        return _restrict_custom_init(core) if core.get("custom_init") else core
    if core.get("type") != "str" or not (pattern := core.pop("pattern", None)):
        return core
    matches, strips = compile_pattern(inline_flags(pattern)), core.get("strip_whitespace")

    def check(value: object) -> object:
        if isinstance(value, str) and not matches(value.strip() if strips else value):
            raise ConversionError(f"it must match {pattern!r}")
        return value

    return core_schema.no_info_before_validator_function(check, core, ref=core.pop("ref", None))


def _forbid_extra_keys(core: Any) -> Any:
    if core.get("root_model") or _allows_extra_keys(core):
        return core
    core["config"] = core.get("config", {}) | {"extra_fields_behavior": "forbid"}
    core.pop("extra_behavior", None)
    return core


def _allows_extra_keys(core: Any) -> bool:
    """Whether the class itself says so. `core` may have `extra="allow"` from a model around it."""
    if core["type"] == "model" or "cls" not in core:
        config = core.get("config", {})
        return "allow" in (core.get("extra_behavior"), config.get("extra_fields_behavior"))
    return "extras_schema" in core or _get_extra_setting(core["cls"]) == "allow"


def _get_extra_setting(cls: Any) -> str | None:
    """A `TypedDict` inherits no attributes, so its bases are searched."""
    own = getattr(cls, "__pydantic_config__", {}).get("extra")
    inherited = map(_get_extra_setting, getattr(cls, "__orig_bases__", ()))
    return own or next(filter(None, inherited), None)


def _restrict_custom_init(core: Any) -> Any:
    """A model's own `__init__` would run its prebuilt validator, which has no restrictions.

    `BaseModel.__init__` looks the validator up on the instance, and then replaces its `__dict__`.
    """
    cls = core["cls"]

    def build(value: object, validate: core_schema.ValidatorFunctionWrapHandler) -> object:
        if not isinstance(value, dict):  # pydantic calls `__init__` only for a dict
            return validate(value)
        instance = cls.__new__(cls, **value)
        vars(instance)["__pydantic_validator__"] = _build_init_validator(cls)
        instance.__init__(**value)
        return instance

    return core_schema.no_info_wrap_validator_function(build, core, ref=core.pop("ref", None))


@lru_cache
def _build_init_validator(cls: Any) -> SchemaValidator:
    """The restricted validator for `cls.__init__`, which must not call that `__init__` again."""
    core = cls.__pydantic_core_schema__
    definitions = {each["ref"]: each for each in core.get("definitions", ())}

    def inline(schema: Any) -> Any:
        if schema["type"] == "definition-ref":
            return inline(definitions[schema["schema_ref"]])
        schema = {key: value for key, value in schema.items() if key != "ref"}
        is_model = schema["type"] == "model"
        return schema | (
            {"custom_init": False} if is_model else {"schema": inline(schema["schema"])}
        )

    return SchemaValidator(_restrict_core_schema(inline(core), True), _use_prebuilt=False)


def _normalize_generated_schema(schema: Schema) -> Schema:
    for each in schema.get("$defs", {}).values():
        if "properties" in each:  # conversion would drop an unknown key in silence
            each.setdefault("additionalProperties", False)
    for each in iter_subschemas(schema):
        each.pop("discriminator", None)  # it is OpenAPI's, and names definitions that are inlined
        if isinstance(default := each.get("default"), float) and not math.isfinite(default):
            del each["default"]  # JSON cannot carry it
        for name in _KEYWORDS.keys() & each.keys():
            if isinstance(bound := each.pop(name), int | float):
                each[_KEYWORDS[name]] = bound
    for each in schema["properties"].values():
        # `check_arguments` reads only `type`, and some providers insist on it.
        if all(option.keys() == {"type"} for option in each.get("anyOf", [{}])):
            each["type"] = [option["type"] for option in each.pop("anyOf")]
    del schema["title"], schema["additionalProperties"]
    return inline_references({"type": "object", "properties": {}, "required": []} | schema)


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: object) -> bool:
        return False  # it would repeat the field's name, at a cost in tokens

    def str_schema(self, schema: Any) -> Schema:
        described = super().str_schema(schema)
        shown, enforced = described.get("pattern", ""), inline_flags(schema.get("pattern", ""))
        if shown != enforced:  # JSON Schema has no flags, so the model is shown none
            described |= {"pattern": enforced, DECLARED_ONLY: {"pattern": shown}}
        return described

    def typed_dict_schema(self, schema: Any) -> Schema:
        described = super().typed_dict_schema(schema)
        if not _allows_extra_keys(schema):
            described["additionalProperties"] = False
        return described

    def set_schema(self, schema: Any) -> Schema:
        described = super().set_schema(schema)
        described[DECLARED_ONLY] = {
            "uniqueItems": described.pop("uniqueItems")
        }  # a repeat does no harm
        return described

    frozenset_schema = set_schema

    def enum_schema(self, schema: Any) -> Schema:
        described = super().enum_schema(schema)
        if any("_missing_" in vars(each) for each in set(schema["cls"].__mro__) - {enum.Enum}):
            described[DECLARED_ONLY] = {
                "enum": described.pop("enum")
            }  # it takes other spellings too
        return described
