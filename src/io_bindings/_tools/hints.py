"""Looks inside type hints, and lists the fields of each kind of class."""

import builtins
import dataclasses
import inspect
from annotationlib import Format
from collections.abc import Iterator
from types import SimpleNamespace
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    TypeVar,
    TypeVarTuple,
    Union,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
)

import annotated_types
import msgspec
from pydantic.fields import Field, FieldInfo

from .signatures import get_parameters

NO_DEFAULT: Any = inspect.Parameter.empty
_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final")
_PYDANTIC_ATTRIBUTES = (
    "__pydantic_decorators__",
    "__pydantic_config__",
    "__get_pydantic_core_schema__",
)
_RECORD_ATTRIBUTES = (
    *("__pydantic_fields__", "__dataclass_fields__", "__struct_fields__", "__attrs_attrs__"),
    *("__required_keys__", "_field_defaults"),
)


class FieldSpec(NamedTuple):
    """A parameter of a function or a field of a class. `key` is its name in JSON."""

    name: str
    key: str
    hint: Any
    required: bool
    default: Any = NO_DEFAULT


def build_field(name: str, key: str, hint: Any, default: Any) -> FieldSpec:
    """Reads `x: int = Field(le=5)` as pydantic does: the `Field` is metadata, not a default."""
    if isinstance(default, FieldInfo):
        return FieldSpec(name, key, Annotated[hint, default], default.is_required())
    if default is NO_DEFAULT or default is msgspec.NODEFAULT:
        return FieldSpec(name, key, hint, required=True)
    return FieldSpec(name, key, hint, False, default)


def unwrap(hint: Any) -> Any:
    """The type behind aliases, `NewType` and qualifiers such as `NotRequired`."""
    origin = get_origin(hint)
    if isinstance(hint, TypeVar):
        limits = hint.__constraints__ or (hint.__bound__ or Any,)
        return unwrap(resolve(hint.__default__ if hint.has_default() else Union[limits], hint))  # noqa: UP007
    if origin is Unpack and isinstance(get_args(hint)[0], TypeVarTuple):
        raise TypeError(f"{hint!r} needs type arguments")
    if isinstance(hint, dataclasses.InitVar):
        return unwrap(hint.type)
    if origin is None and hasattr(hint, "__supertype__"):
        return unwrap(hint.__supertype__)
    if is_alias(hint):
        alias = origin or hint
        bindings = _bind_type_variables(alias.__type_params__, get_args(hint))
        return unwrap(_substitute(resolve(alias.__value__, alias), bindings))
    if not isinstance(origin, type) and getattr(origin, "__name__", None) in _QUALIFIERS:
        return unwrap(get_args(hint)[0])
    return hint


def resolve(annotation: Any, owner: Any) -> Any:
    """A hint, with any names that are written as strings looked up where `owner` was defined."""
    scope = getattr(owner, "__globals__", None) or vars(inspect.getmodule(owner) or builtins)
    holder = SimpleNamespace(
        __annotations__={"hint": Any if annotation is NO_DEFAULT else annotation}
    )
    variables = {each.__name__: each for each in getattr(owner, "__type_params__", ())}
    return get_type_hints(holder, scope, variables or None, include_extras=True)["hint"]


def is_alias(hint: Any) -> bool:
    return type(get_origin(hint) or hint).__name__ == "TypeAliasType"


def _bind_type_variables(variables: tuple[Any, ...], arguments: tuple[Any, ...]) -> dict[Any, Any]:
    """A `TypeVarTuple` gets a tuple of all the arguments that the other variables leave."""
    for start, variable in enumerate(variables):
        if arguments and isinstance(variable, TypeVarTuple):
            end = start + len(arguments) - len(variables) + 1
            arguments = (*arguments[:start], arguments[start:end], *arguments[end:])
    bound = dict(zip(variables, arguments, strict=False))
    for variable in variables:
        default = variable.__default__  # it may name an earlier variable
        if variable.has_default() and bound.get(variable, default) is default:
            bound[variable] = _substitute(default, bound)
    return bound


def _substitute(hint: Any, bindings: dict[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return bindings.get(hint, hint)
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return Annotated[(_substitute(arguments[0], bindings), *arguments[1:])]
    # A subscripted pydantic model is a class, whose type variables `typing` does not see.
    if origin is None and (generic := getattr(hint, "__pydantic_generic_metadata__", None)):
        origin, arguments = hint, generic["parameters"]
    replaced: list[Any] = []
    for each in arguments:
        is_variadic = get_origin(each) is Unpack and isinstance(get_args(each)[0], TypeVarTuple)
        replaced += (
            bindings.get(get_args(each)[0], [each])
            if is_variadic
            else [_substitute(each, bindings)]
        )
    if replaced == list(arguments):
        return hint
    return origin[replaced[0] if len(replaced) == 1 else tuple(replaced)]


def has_pydantic_rules(hint: Any) -> bool:
    """Whether a class has rules that only pydantic reads: as a model, or in settings or validators.

    A plain dataclass or `TypedDict` can have `with_config` and `field_validator` too.
    """
    cls = get_origin(hint) or hint
    if not isinstance(cls, type):
        return False
    attributes = (each for base in cls.__mro__ for each in vars(base).values())
    return any(hasattr(cls, attribute) for attribute in _PYDANTIC_ATTRIBUTES) or any(
        type(each).__name__ == "PydanticDescriptorProxy" for each in attributes
    )


def get_fields(hint: Any) -> list[FieldSpec] | None:
    """What builds a dataclass, `TypedDict`, `NamedTuple`, `Struct`, attrs class or model."""
    cls = get_origin(hint) or hint
    if not isinstance(cls, type) or not any(
        hasattr(cls, attribute) for attribute in _RECORD_ATTRIBUTES
    ):
        return None
    if hasattr(cls, "__pydantic_fields__"):
        return [
            FieldSpec(name, name, _annotate_description(each), each.is_required(), each.default)
            for name, each in cls.__pydantic_fields__.items()
        ]
    bindings = _get_type_arguments(hint)
    # An annotation that is no field, such as a `ClassVar`, need not be resolvable.
    annotation = get_type_hints(cls, include_extras=True, format=Format.FORWARDREF)
    hints = {name: _substitute(each, bindings) for name, each in annotation.items()}
    if issubclass(cls, dict):
        return [
            FieldSpec(key, key, hints[key], _is_required(cls, key, annotation[key]))
            for key in hints
        ]
    if issubclass(cls, msgspec.Struct):  # its signature evaluates every annotation
        defaults = dict(
            zip(cls.__struct_fields__[::-1], cls.__struct_defaults__[::-1], strict=False)
        )
        return [
            build_field(name, key, hints[name], defaults.get(name, NO_DEFAULT))
            for name, key in zip(cls.__struct_fields__, cls.__struct_encode_fields__, strict=True)
        ]
    return [
        build_field(name, name, hints.get(name) or resolve(each.annotation, cls), each.default)
        for name, each in get_parameters(cls).items()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def _annotate_description(field: FieldInfo) -> Any:
    hint = field.rebuild_annotation()
    return Annotated[hint, Field(description=field.description)] if field.description else hint


def _get_type_arguments(hint: Any) -> dict[Any, Any]:
    """What each type variable stands for, in a generic class and in its bases."""
    cls = get_origin(hint) or hint
    bindings = _bind_type_variables(getattr(cls, "__parameters__", ()), get_args(hint))
    for base in getattr(cls, "__orig_bases__", ()):
        inherited = _get_type_arguments(base)
        bindings = {
            name: _substitute(value, bindings) for name, value in inherited.items()
        } | bindings
    return bindings


def _is_required(typed_dict: Any, key: str, hint: Any) -> bool:
    """`__required_keys__` misses the qualifiers where annotations are postponed."""
    while origin := get_origin(hint):
        name = getattr(origin, "__name__", None)
        if name in ("Required", "NotRequired"):
            return bool(name == "Required")
        if origin is not Annotated and name not in _QUALIFIERS:
            break
        hint = get_args(hint)[0]
    return key in typed_dict.__required_keys__


def walk(*hints: Any) -> Iterator[Any]:
    """Each hint, and every hint inside it or inside the fields of its classes."""
    pending, visited = list(hints), []
    while pending:
        annotation = pending.pop()
        hint = unwrap(annotation)
        if annotation in visited:
            continue
        yield hint
        fields = get_fields(hint)
        if fields is not None or is_alias(annotation):  # only these can refer to themselves
            visited.append(annotation)
        if fields is not None:
            pending += [field.hint for field in fields]
        elif get_origin(hint) is Annotated:
            pending.append(get_args(hint)[0])
        elif get_origin(hint) is not Literal:
            pending += get_args(hint)


def iter_metadata(*hints: Any) -> Iterator[object]:
    for hint in walk(*hints):
        if get_origin(hint) is Annotated:
            yield from get_args(hint)[1:]


def is_constraint(item: object) -> bool:
    """Whether an item of `Annotated` metadata constrains the value."""
    kinds = (msgspec.Meta, FieldInfo, annotated_types.BaseMetadata, annotated_types.GroupedMetadata)
    return isinstance(item, kinds) or hasattr(item, "__get_pydantic_core_schema__")
