"""Rewrites a type hint so that pydantic can take it, and enforces all that it says.

pydantic does not know msgspec's `Struct` and `Meta`, or attrs classes. It skips `Timezone`, takes
`bytes` as plain text, and takes "5" for a date.
"""

import collections
import collections.abc as abc
import dataclasses
import datetime
import decimal
import enum
import inspect
import uuid
from functools import partial
from itertools import takewhile
from typing import (
    Annotated,
    Any,
    ForwardRef,
    Literal,
    NotRequired,
    TypedDict,
    Union,
    get_args,
    get_origin,
)

import annotated_types
import msgspec
import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from . import hints
from .hints import NO_DEFAULT, FieldSpec
from .results import ConversionError
from .schemas import DECLARED_ONLY, Schema

_BINARY = (bytes, bytearray, memoryview)
_STRING_ENCODED_TYPES = (
    *(datetime.datetime, datetime.date, datetime.time, datetime.timedelta),
    *(decimal.Decimal, uuid.UUID, msgspec.Raw, *_BINARY),
)
# pydantic would check an `Iterable` only as the function consumes it, and freezes a `Set`.
_CONCRETE: dict[object, Any] = {
    **dict.fromkeys((abc.Iterable, abc.Collection, abc.Sequence, abc.MutableSequence), list),
    **dict.fromkeys((abc.Set, abc.MutableSet), set),
    **dict.fromkeys((abc.Mapping, abc.MutableMapping), dict),
}
_RAW_INPUT_VALIDATORS = (BeforeValidator, pydantic.WrapValidator, pydantic.PlainValidator)
_META = (
    *("le", "ge", "lt", "gt", "multiple_of", "pattern", "min_length", "max_length"),
    *("title", "description", "examples"),
)
_ABSENT = object()


class Translator:
    def __init__(self, config: pydantic.ConfigDict) -> None:
        self._config = config
        self._classes: list[tuple[Any, Any]] = []
        self._open_aliases: list[Any] = []

    def arguments(self, parameters: list[FieldSpec]) -> Any:
        """One type for all of a function's parameters, whose defaults the function applies."""
        surrogate = self._build_surrogate(dict, parameters, positional=False)
        self._set_annotations(surrogate, [each._replace(default=NO_DEFAULT) for each in parameters])
        return surrogate

    def translate(self, annotation: Any) -> Any:
        if not hints.is_alias(annotation):
            return self._translate(hints.unwrap(annotation))
        if annotation in self._open_aliases:
            return _check_pydantic_support(annotation)
        self._open_aliases.append(annotation)
        translated = self._translate(hints.unwrap(annotation))
        self._open_aliases.pop()
        return translated

    def _translate(self, hint: Any) -> Any:
        origin, arguments = get_origin(hint), get_args(hint)
        if isinstance(hint, ForwardRef):  # pydantic would look the name up in this module
            return self.translate(hints.resolve(hint, None))
        if origin is Annotated:
            return self._translate_annotated(arguments[0], arguments[1:])
        if hints.has_pydantic_rules(hint):
            return self._translate_pydantic_class(hint)
        if (fields := hints.get_fields(hint)) is not None:
            return self._translate_record(hint, fields)
        if hint in _STRING_ENCODED_TYPES:
            return self._translate_annotated(hint, ())
        if origin is Union:
            return self._translate_union(
                [each for each in arguments if each is not msgspec.UnsetType]
            )
        if origin is Literal:
            return (
                _build_union(map(_build_enum_literal, arguments))
                if any(map(_is_enum, arguments))
                else hint
            )
        container = _CONCRETE.get(origin or hint, origin or hint)
        if not arguments:
            return container if container in _CONCRETE.values() else hint
        translated = list(map(self.translate, arguments))
        if container is dict and _is_number(key := arguments[0]):
            read = BeforeValidator(partial(_read_key, key), json_schema_input_type=str)
            translated[0] = Annotated[translated[0], read]
        return container[tuple(translated)]

    def _translate_union(self, options: list[Any]) -> Any:
        """Structs are told apart by their tags, or pydantic would try each at every level."""
        tagged = [
            each
            for each in options
            if _get_tag_field(each) and not each.__struct_config__.array_like
        ]
        if len(tagged) < 2 or len(set(map(_get_tag_field, tagged))) > 1:
            return _build_union(map(self._translate_option, options))
        by_tag = Field(discriminator=_get_tag_field(tagged[0]))
        structs: Any = Annotated[_build_union(map(self.translate, tagged)), by_tag]
        return _build_union(
            [structs, *(self._translate_option(each) for each in options if each not in tagged)]
        )

    def _translate_option(self, hint: Any) -> Any:
        """In `date | int`, pydantic would take "5", which is no date, for a number."""
        translated = self.translate(hint)
        return (
            Annotated[translated, BeforeValidator(_reject_string)]
            if _is_number(hint)
            else translated
        )

    def _translate_pydantic_class(self, cls: Any) -> Any:
        """pydantic builds such a class itself. Unless it is a model, `Meta` and base64 hold too."""
        fields = hints.get_fields(cls) or []
        special = {each.key: each.hint for each in fields if _is_for_msgspec(each.hint)}
        if not special or not _msgspec_can_read(cls):
            return _check_pydantic_support(cls)

        def read(raw: Any) -> dict[str, Any]:
            raw = _convert(raw, dict)
            values = {k: _convert(raw[k], special[k]) for k in special.keys() & raw}
            return {**raw, **msgspec.to_builtins(values, builtin_types=_BINARY)}

        reader = BeforeValidator(read, json_schema_input_type=self._translate_record(cls, fields))
        return Annotated[_check_pydantic_support(cls, annotated_types.Timezone), reader]

    def _translate_annotated(self, base: Any, annotation: abc.Sequence[object]) -> Any:
        base = base if hints.is_alias(base) else hints.unwrap(base)
        if get_origin(base) is Annotated:
            return self._translate_annotated(get_args(base)[0], [*get_args(base)[1:], *annotation])
        items = [each for item in annotation for each in _translate_metadata(item)]
        if _decodes_itself(items):
            return Annotated[(base, *items)]
        if base in _STRING_ENCODED_TYPES:
            # Constraints come first and apply to the converted value; a user's validator of raw
            # input comes last, and so runs before the conversion.
            first = list(takewhile(lambda item: not isinstance(item, _RAW_INPUT_VALIDATORS), items))
            is_zoned = any(getattr(item, "tz", None) for item in annotation)
            items.insert(len(first), _ReadByMsgspec(base, is_zoned))
            base = Any if base in (bytearray, memoryview, msgspec.Raw) else base
        else:
            base = self.translate(base)
        return Annotated[(base, *items)] if items else base

    def _translate_record(self, hint: Any, fields: list[FieldSpec]) -> Any:
        """Validate the fields in a surrogate type, from which the real class is built."""
        for known, translated in self._classes:
            if known == hint:
                return translated
        cls = get_origin(hint) or hint
        config: Any = getattr(cls, "__struct_config__", None)
        listed = (
            [FieldSpec(tag, tag, Literal[config.tag], True)] if (tag := _get_tag_field(cls)) else []
        )
        listed += fields
        positional = issubclass(cls, tuple) or getattr(config, "array_like", False)

        def build(raw: Any) -> object:
            if positional:
                raw = dict(zip((field.key for field in listed), raw, strict=True))
            values = {f.name: raw.get(f.key, _ABSENT) for f in fields}
            try:
                return cls(**{k: v for k, v in values.items() if v is not _ABSENT})
            except TypeError as error:  # as attrs' validators raise, and pydantic would propagate
                raise ValueError(str(error)) from error

        surrogate = self._build_surrogate(cls, listed, positional)
        doc = inspect.cleandoc(cls.__doc__ or "")
        surrogate.__doc__ = None if doc.startswith(f"{cls.__name__}(") else doc or None
        translated = Annotated[surrogate, AfterValidator(build)]
        self._classes.append((hint, translated))  # before its fields, which may refer to it
        # An alias that recurs through a class can be translated again, as the class ends the loop.
        outer, self._open_aliases = self._open_aliases, []
        self._set_annotations(surrogate, listed)
        self._open_aliases = outer
        return translated

    def _build_surrogate(self, cls: type, fields: list[FieldSpec], positional: bool) -> Any:
        if positional:
            defaults = [_ABSENT for field in fields if not field.required]
            names = [f"item_{number}" for number in range(len(fields))]
            return collections.namedtuple(cls.__name__, names, defaults=defaults)
        optional: Any = NotRequired[Any]
        keys = {field.key: Any if field.required else optional for field in fields}
        make: Any = TypedDict
        config: Any = self._config | getattr(cls, "__pydantic_config__", {})
        return pydantic.with_config(config)(make(cls.__name__, keys))

    def _set_annotations(self, surrogate: Any, fields: list[FieldSpec]) -> None:
        keys = getattr(surrogate, "_fields", None) or [field.key for field in fields]
        surrogate.__annotations__ = dict(zip(keys, map(self._translate_field, fields), strict=True))

    def _translate_field(self, field: FieldSpec) -> Any:
        # Only a class that pydantic builds itself has aliases.
        named = Field(alias=field.key, validation_alias=field.key)
        shown = (
            []
            if field.default is NO_DEFAULT
            else [Field(json_schema_extra=_describe_default(field))]
        )
        return Annotated[(self.translate(field.hint), named, *shown)]


def _convert(value: object, hint: Any, *, str_keys: bool = False) -> Any:
    try:
        return msgspec.convert(value, hint, str_keys=str_keys)
    except msgspec.ValidationError as error:
        if error.__cause__:  # msgspec quotes the exception of a class's `__post_init__`
            raise
        raise ConversionError(str(error)) from None


def _build_union(options: abc.Iterable[Any]) -> Any:
    return Union[tuple(options)]  # noqa: UP007 - made at run time


def _is_enum(value: object) -> bool:
    return isinstance(value, enum.Enum) and value != value.value


def _build_enum_literal(choice: Any) -> Any:
    """pydantic declares an enum's member in a `Literal` by its value, and then refuses that."""
    annotation: Any = Literal[choice.value if _is_enum(choice) else choice]
    return Annotated[annotation, AfterValidator(lambda _: choice)]


def _is_number(hint: Any) -> bool:
    hint = hints.unwrap(hint)
    if get_origin(hint) is Annotated:
        is_custom = any(
            isinstance(i, (*_RAW_INPUT_VALIDATORS, pydantic.Tag)) for i in get_args(hint)
        )
        return not is_custom and _is_number(get_args(hint)[0])
    kinds = map(type, get_args(hint)) if get_origin(hint) is Literal else [hint]
    return all({int, float} & set(getattr(each, "__mro__", ())) for each in kinds)


def _reject_string(value: object) -> object:
    if isinstance(value, str):
        raise ConversionError("text is no number")
    return value


def _read_key(hint: Any, key: str) -> object:
    """pydantic would read "1", "01" and "1.0" as one key, and keep only the last."""
    [number] = _convert({key: None}, dict[hint, None], str_keys=True)
    return number


def _get_tag_field(cls: Any) -> str | None:
    return getattr(getattr(cls, "__struct_config__", None), "tag_field", None)


def _describe_default(field: FieldSpec) -> Schema:
    is_simple = field.default is None or type(field.default) in (str, int, float, bool)
    return {"default": field.default} if is_simple else {}


def _check_pydantic_support(
    hint: Any, unread: Any = (msgspec.Meta, annotated_types.Timezone)
) -> Any:
    """What pydantic must get as it is. It may hold nothing that pydantic would skip."""
    for item in hints.iter_metadata(hint):
        if isinstance(item, unread):
            raise TypeError(f"pydantic ignores the {type(item).__name__} inside {hint!r}")
    return hint


def _msgspec_can_read(cls: Any) -> bool:
    """It knows no models, and would ignore a pydantic dataclass's aliases."""
    try:
        msgspec.json.schema(cls)
    except TypeError:
        return False
    adapter = pydantic.TypeAdapter(cls)
    return adapter.json_schema(by_alias=False) == adapter.json_schema()


def _is_for_msgspec(hint: Any) -> bool:
    items = list(hints.iter_metadata(hint))
    is_binary = any(each in _BINARY for each in hints.walk(hint)) and not _decodes_itself(items)
    return is_binary or any(isinstance(item, msgspec.Meta) for item in items)


def _decodes_itself(items: list[object]) -> bool:
    return any(isinstance(item, pydantic.EncodedBytes) for item in items)  # as `Base64Bytes` does


def _translate_metadata(item: object) -> list[object]:
    if isinstance(item, annotated_types.Timezone):
        return [AfterValidator(lambda value: _check_timezone(value, item.tz))]
    if not isinstance(item, msgspec.Meta):
        return [item]
    options = {name: getattr(item, name) for name in _META}
    options["json_schema_extra"] = item.extra_json_schema
    field = Field(**{name: value for name, value in options.items() if value is not None})
    zone = annotated_types.Timezone(... if item.tz else None)
    return [field] if item.tz is None else [field, *_translate_metadata(zone)]


def _check_timezone(value: Any, zone: object) -> object:
    """pydantic skips `Timezone`, in which `None` asks for no zone and `...` for any."""
    if value is None or str(value.tzinfo) == str(zone) or (zone is ... and value.tzinfo):
        return value
    raise ConversionError(f"its time zone must be {'given' if zone is ... else zone or 'left out'}")


@dataclasses.dataclass(frozen=True)
class _ReadByMsgspec:
    """Marks a type that JSON carries as text, which msgspec then reads and describes."""

    kind: Any
    is_zoned: bool

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        read = BeforeValidator(lambda value: _convert(value, self.kind))
        return read.__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: Any) -> Schema:
        generated = handler(core_schema)
        as_number = generated.pop("anyOf", [{}])[0]  # holds the bounds of a `Decimal`
        schema = {k: v for k, v in (as_number | generated).items() if k not in ("type", "format")}
        for size in schema.keys() & {"minLength", "maxLength"} if self.kind in _BINARY else ():
            schema[size] = 4 * ((schema[size] + 2) // 3)  # the length in base64
        described = Annotated[self.kind, msgspec.Meta(tz=True)] if self.is_zoned else self.kind
        schema = msgspec.json.schema(described) | schema
        if self.kind is decimal.Decimal:  # a number is as good as the text that is asked for
            schema[DECLARED_ONLY] = {"type": schema.pop("type")}
        return schema
