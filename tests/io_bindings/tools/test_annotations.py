"""Deferred annotations, lazy imports, `type` aliases and PEP 695 generics."""

import queue
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import TYPE_CHECKING, Annotated, ClassVar, NamedTuple, NotRequired, TypedDict
lazy from fractions import Fraction
lazy from ipaddress import IPv4Address, IPv6Address
lazy from uuid import UUID

import attrs
import msgspec
import pytest
from annotated_types import Le, Predicate
from pydantic import BaseModel, Field
lazy from not_installed import Connection

from io_bindings import Toolbox
from tests.io_bindings.tools.support import ToolHarness, build_verdict, get_contents

if TYPE_CHECKING:
    from not_installed import Schema, Session, orm

type Small = Annotated[int, Le(5)]
BOUNDS = {"le": 5}


def check_bound(function, valid=1, invalid=6, **options):
    toolbox = Toolbox()
    toolbox.add(function, name="tool", **options)
    verdict = build_verdict(("tool", {"x": valid}), ("tool", {"x": invalid}))
    accepted, rejected = get_contents(toolbox.run(verdict, context=None))
    assert accepted == "null" and rejected.startswith("Error: 'x")


def type_checking_name(db: Session, x: Small) -> list[Session] | None: ...
def type_checking_module(db: orm.Session[int], x: Small): ...
def missing_lazy_import(db: Connection, x: Small) -> Connection: ...
def stub_only_subscript(db: queue.Empty[int], x: Small) -> queue.Missing: ...
def beside_a_lambda(db: Connection, x: Annotated[int, Predicate(lambda n: n < 6)]): ...
def beside_unpacking(db: Session, x: Annotated[int, Field(**BOUNDS)]): ...
def quoted[T: Small](db: "Session", x: "T"): ...  # noqa: UP037


@wraps(type_checking_name)
def wrapped(*args, **kwargs): ...


@pytest.mark.parametrize(
    "function",
    [
        *(type_checking_name, type_checking_module, missing_lazy_import, stub_only_subscript),
        *(beside_a_lambda, beside_unpacking, quoted, wrapped),
    ],
)
def test_a_hint_that_is_not_needed_may_be_unresolvable(function):
    check_bound(function, context="db")
    check_bound(partial(function, None))
    check_bound(function, context="db", parameters={"properties": {"x": {}}})


def test_a_lazily_imported_hint_is_enforced():
    def alone(x: Fraction): ...
    def beside_undefined(db: Session, x: UUID): ...
    def beside_missing(db: Connection, x: list[IPv4Address]): ...
    def in_quotes(x: "IPv6Address"): ...  # noqa: UP037

    check_bound(alone, "1/2", "a")
    check_bound(beside_undefined, "0" * 32, "a", context="db")
    check_bound(beside_missing, ["127.0.0.1"], ["a"], context="db")
    check_bound(in_quotes, "::1", "a")


@pytest.mark.parametrize("decorate", [dataclass, attrs.define])
def test_a_local_class_may_be_recursive_and_have_unresolvable_class_variables(decorate):
    @decorate
    class Node:
        session: ClassVar[Session]
        n: Count
        children: list[Node]

    type Count = Small

    def tool(db: Session, x: Node): ...

    valid, invalid = ({"n": 1, "children": [{"n": n, "children": []}]} for n in (1, 6))
    check_bound(tool, valid, invalid, context="db")


@pytest.mark.parametrize("base", [msgspec.Struct, BaseModel])
def test_a_local_subclass_may_be_recursive_and_have_unresolvable_class_variables(base):
    class Node(base):
        session: ClassVar[Session]
        n: Small
        children: list[Node]

    def tool(x: Node): ...

    check_bound(tool, *({"n": 1, "children": [{"n": n, "children": []}]} for n in (1, 6)))


def test_a_local_typed_dict_or_named_tuple_may_name_a_later_class():
    class Outer(TypedDict):
        inner: Inner
        optional: NotRequired[Inner]

    class Inner(NamedTuple):
        n: Small

    def tool(x: Outer): ...

    check_bound(tool, {"inner": [1]}, {"inner": [6]})


@dataclass
class Cached:
    n: Small
    connection: Connection = field(default=None, init=False)


@dataclass
class Box[T, U = T]:
    n: U


class Page[T](BaseModel):
    n: T


class Generic[T](msgspec.Struct):
    n: T


class Row[T](TypedDict):
    n: NotRequired[T]


type Pages[T] = list[Page[T]]
type Tree[T] = T | list[Tree[T]]
type Items[T = Small] = list[T]
type Bounded[T: Small] = list[T]
type Constrained[T: (Small, None)] = list[T]
type Variadic[T, *Ts, U] = tuple[U, *Ts, T]


@pytest.mark.parametrize(
    ("hint", "wrap"),
    [
        *[(each, lambda n: {"n": n}) for each in (Cached, Box[Small], Box[str, Small])],
        *[(each[Small], lambda n: {"n": n}) for each in (Page, Generic, Row)],
        *[(each, lambda n: [n]) for each in (Items, Bounded, Constrained)],
        (Pages[Small], lambda n: [{"n": n}]),
        (Tree[Small], lambda n: [[[n]]]),
        (Variadic[str, bool, Small, None], lambda n: [None, True, n, "a"]),
    ],
)
def test_type_arguments_bounds_and_defaults_are_enforced(hint, wrap):
    def tool(x: hint): ...

    check_bound(tool, wrap(1), wrap(6))


@dataclass
class Unresolvable:
    schema: list[Schema]


class UnresolvableModel(BaseModel):
    session: Session


type Undefined = list[Session]
type NotInstalled = list[Connection]
type UndefinedBound[T: Session] = list[T]


@pytest.mark.parametrize(
    ("hint", "name"),
    [
        (Unresolvable, "Schema"),
        (UnresolvableModel, "Session"),
        (Undefined, "Session"),
        (UndefinedBound, "Session"),
        (NotInstalled, "not_installed"),
    ],
)
def test_an_unresolvable_name_inside_a_hint_is_a_type_error(hint, name):
    with pytest.raises(TypeError, match=name):
        ToolHarness(hint)


def test_an_unresolvable_parameter_is_a_type_error():
    def undefined(x: list[Session]): ...
    def not_installed(x: Connection): ...

    for function in undefined, not_installed:
        with pytest.raises(TypeError, match="the hint of 'x' cannot be resolved"):
            Toolbox().add(function)
