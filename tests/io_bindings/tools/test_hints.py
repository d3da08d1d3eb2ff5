import enum
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import InitVar, dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import (  # noqa: UP035
    Annotated,
    Any,
    List,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    TypedDict,
    Union,
)
from uuid import UUID

import attrs
import msgspec
import pydantic
import pytest
from annotated_types import Ge, Interval, Le, MaxLen, MinLen, Predicate, Timezone
from msgspec import Meta
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, field_validator
from typing_extensions import Doc

from io_bindings import Toolbox
from io_bindings._tools.schemas import iter_subschemas
from tests.io_bindings.tools.support import ToolHarness, build_verdict, get_contents

Small = Annotated[int, Field(le=5)]


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"

    @classmethod
    def _missing_(cls, value):
        return cls.RED if value == "RED" else None


@dataclass
class Plain:
    n: int
    data: bytes = b""


@dataclass
class Order:
    """An order."""

    n: Small
    data: bytes = b""
    unit: str = "eur"
    seen: list[int] = field(default_factory=list, init=False)


@dataclass
class Scaled:
    n: int
    by: InitVar[int]
    limit: int = Field(3, le=5)

    def __post_init__(self, by):
        self.n *= by


@dataclass
class Tree:
    n: Small
    below: list[Tree] = field(default_factory=list)


@dataclass
class Box[T]:
    n: T


@dataclass
class SmallBox(Box[Small]):
    pass


class Row(TypedDict):
    n: Small


class Sparse(TypedDict):
    n: Annotated[NotRequired[int], Le(5)]
    path: NotRequired[Path]


class Pair(NamedTuple):
    n: Small
    label: str = "none"


class Tagged(msgspec.Struct, tag=True, rename="camel"):
    item_count: Small
    note: str | msgspec.UnsetType = msgspec.UNSET


class Other(msgspec.Struct, tag=True):
    pass


class Packed(msgspec.Struct, array_like=True):
    n: Small


@attrs.define
class Private:
    _n: Small
    late: int = attrs.field(default=0, init=False)
    kept: int = attrs.field(default=0, alias="keep")


@attrs.define
class Guarded:
    n: int = attrs.field(validator=attrs.validators.le(5))

    def __attrs_post_init__(self):
        if not self.n:
            raise TypeError("zero")


class Level(enum.IntEnum):
    LOW = 1


class Transfer(BaseModel):
    amount: int = Field(le=5)
    to: str = Field("ann", alias="payee")

    @field_validator("to")
    @classmethod
    def known(cls, name):
        if name == "eve":
            raise ValueError("unknown payee")
        return name.title()


class Open(BaseModel, extra="allow"):
    n: int


class Exact(BaseModel, strict=True):
    day: date


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


@pydantic.dataclasses.dataclass
class Checked:
    n: Annotated[int, Le(5), AfterValidator(lambda n: n + 1)]
    data: bytes = b""


@pydantic.dataclasses.dataclass
class Aliased:
    n: Annotated[int, Field(alias="count")]


@pydantic.dataclasses.dataclass
class Measured:
    n: Annotated[int, Meta(le=5)]
    at: Annotated[datetime, Meta(tz=False)] | None = None
    data: pydantic.Base64Bytes = b""


@dataclass
class Odd:
    n: int

    @field_validator("n")
    @classmethod
    def odd(cls, n):
        assert n % 2
        return n


@pydantic.with_config(pydantic.ConfigDict(str_max_length=2))
class Brief(TypedDict):
    text: str


@pydantic.with_config(pydantic.ConfigDict(alias_generator=str.upper))
@dataclass
class Loud:
    n: int


@dataclass
class Until:
    n: int
    day: date


class Purge(BaseModel):
    n: int


class PurgeBefore(Purge):
    day: date


class Request(BaseModel):
    action: PurgeBefore | Purge


@dataclass
class Red:
    colour: Literal[Colour.RED]
    most: float = float("inf")


@dataclass
class Blue:
    colour: Literal[Colour.BLUE]


class Sum(msgspec.Struct, tag=True):
    of: list[Term]


type Term = Sum | Other
type Json = Union[List["Json"], Small]  # noqa: UP006, UP007
type Many[T] = list[T]
Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
DAY, NOON = "2026-01-02", "2026-01-02T12:00:00"

# The hint, a valid argument, the value that the function gets for it, and invalid arguments.
HINTS = [
    (Small, 5.0, 5, [6, "5", True]),
    (Annotated[int, Interval(ge=1, le=5)], 1, 1, [0, 6]),
    (Annotated[int, Predicate(lambda n: n % 2)], 1, 1, [2]),
    (Annotated[int, AfterValidator(abs), Le(5)], -3, 3, [6, -6]),
    (Annotated[int, Meta(ge=1), Le(5)], 1, 1, [0, 6]),
    (Annotated[int, Meta(le=9), Le(5)], 5, 5, [6]),
    (Annotated[int, Meta(extra_json_schema={"maximum": 5})], 5, 5, [6]),
    (Annotated[float | int, Le(5)], 2, 2, [5.5]),
    (Annotated[float, Field(multiple_of=0.01)], 19.99, 19.99, [19.995]),
    (Annotated[int | None, Le(5)], None, None, [6]),
    (Small | None, None, None, [6]),
    (None | Annotated[str, MaxLen(1)] | list[Small], "a", "a", ["ab", [6]]),
    (Annotated[Literal[1, 9] | list[Small], Field(title="t")], 9, 9, [2, [6]]),
    (Annotated[Literal[2, 1] | Literal["a"] | list[Small], Field(title="t")], 1, 1, [3, [6]]),
    (Annotated[dict[str, Any], MaxLen(1)], {"a": None}, {"a": None}, [{"a": 1, "b": 2}]),
    (Annotated[NewType("Id", Small), Ge(1)], 1, 1, [0, 6]),
    (Box, {"n": "a"}, Box("a"), [{}]),
    (NewType("Count", Small), 5, 5, [6]),
    (Annotated[str, MinLen(0)], "", "", [5]),
    (Annotated[str, Field(pattern=r"^\p{L}+$")], "é", "é", ["1", "a\n"]),
    (Annotated[str, Field(pattern=r"^(?!rm)")], "ls", "ls", ["rm"]),
    (Annotated[str, pydantic.StringConstraints(to_upper=True)], "a", "A", [1]),
    (Annotated[bytes, MaxLen(2)], "aGk=", b"hi", ["aGlp", "?"]),
    (Annotated[bytearray, Field(description="d")], "aGk=", bytearray(b"hi"), ["?"]),
    (Annotated[Decimal, Le(5)], "1.10", Decimal("1.10"), ["5.01"]),
    (Annotated[date, Ge(date(2026, 1, 1))], "2026-01-02", date(2026, 1, 2), ["2025-01-01"]),
    (Annotated[date, BeforeValidator(str.strip)], " 2026-01-02", date(2026, 1, 2), ["x"]),
    (Annotated[datetime, Timezone(None)], NOON, datetime(2026, 1, 2, 12), [NOON + "Z"]),
    (
        Annotated[datetime, Meta(tz=True), Timezone(UTC)],
        NOON + "Z",
        datetime(2026, 1, 2, 12, tzinfo=UTC),
        [NOON, NOON + "+01:00"],
    ),
    (pydantic.PositiveInt, 1, 1, [0]),
    (Path, "a/b", Path("a/b"), [5]),
    (Annotated[Path, Meta(description="d")], "a", Path("a"), [5]),
    (Colour, "red", Colour.RED, ["green"]),
    (Annotated[list[Colour], MaxLen(1)], ["red"], [Colour.RED], [["red", "red"], ["x"]]),
    (Sequence[Small], [1], [1], [[6]]),
    (Iterable[Small], [1], [1], [[6]]),
    (AbstractSet[Small], [1], {1}, [[6]]),
    (tuple[Small, str], [1, "a"], (1, "a"), [[6, "a"], [1]]),
    (tuple[Small, ...], [1], (1,), [[6]]),
    (Mapping[str, Small], {"a": 1}, {"a": 1}, [{"a": 6}]),
    (dict[int, str], {"1": "a"}, {1: "a"}, [{"a": "a"}, {"01": "a"}, {"1.0": "a"}]),
    (dict[Small, str], {"1": "a"}, {1: "a"}, [{"6": "a"}]),
    (dict[Level, int], {"1": 1}, {Level.LOW: 1}, [{"2": 1}]),
    (dict[Literal[1], int], {"1": 1}, {1: 1}, [{"2": 1}]),
    (dict[Annotated[str, Field(pattern=r"^\p{L}+$")], int], {"é": 1}, {"é": 1}, [{"1": 1}]),
    (Until | Plain, {"n": 1}, Plain(1), [{"n": 1, "day": "last week"}]),
    (Open | PurgeBefore, {"n": 1, "m": 2}, Open(n=1, m=2), [{}]),
    (PurgeBefore, {"n": 1, "day": DAY}, PurgeBefore(n=1, day=DAY), [{"n": 1, "day": "0"}]),
    (pydantic.AwareDatetime | None, None, None, ["2026", "20260102", "-1.5", "1e3"]),
    (float, 2, 2.0, [10**400]),
    (Literal[Colour.RED, 1], "red", Colour.RED, ["blue"]),
    (Annotated[Red | Blue, Field(discriminator="colour")], {"colour": "red"}, Red(Colour.RED), []),
    (date | int, 5, 5, ["5"]),
    (date, "2026-01-02", date(2026, 1, 2), ["0", 0]),
    (Decimal, "1.5", Decimal("1.5"), ["NaN", None]),
    (pydantic.JsonValue, {"a": [1]}, {"a": [1]}, [" "]),
    (Annotated[str, Field(pattern=re.compile("^a"))], "ab", "ab", ["ba"]),
    (Annotated[str, Field(pattern=re.compile("^a # one", re.I | re.X))], "Ab", "Ab", ["ba"]),
    (Annotated[str, Meta(pattern=r"^a\Z")], "a", "a", ["a\n"]),
    (Json, [[1]], [[1]], [[[6]]]),
    (Many[Small], [1], [1], [[6]]),
    (
        Term,
        {"type": "Sum", "of": [{"type": "Other"}]},
        Sum([Other()]),
        [{"type": "Sum", "of": [1]}],
    ),
    (Annotated[Sum | Other, Field(discriminator="type")], {"type": "Other"}, Other(), [{}]),
    (Sum | Other | None, None, None, [{}]),
    (Plain, {"n": 1}, Plain(1), [{"n": 1, "m": 1}]),
    (list[Plain] | None, [{"n": 1}], [Plain(1)], [[{"n": 1, "m": 1}]]),
    (Order, {"n": 1, "data": "aGk="}, Order(1, b"hi"), [{"n": 6}, {"n": 1, "m": 1}, {}]),
    (Order | None, {"n": 1}, Order(1), [{"n": 6}, {"n": 1, "seen": []}]),
    (Order | Row, {"n": 1, "unit": "usd"}, Order(1, unit="usd"), [{"n": 6}]),
    (Scaled, {"n": 2, "by": 2}, Scaled(4, 1, 3), [{"n": 1, "by": 1, "limit": 6}]),
    (Tree, {"n": 1, "below": [{"n": 2}]}, Tree(1, [Tree(2)]), [{"n": 1, "below": [{"n": 6}]}]),
    (Box[Small], {"n": 1}, Box(1), [{"n": 6}]),
    (SmallBox, {"n": 1}, SmallBox(1), [{"n": 6}]),
    (Row, {"n": 1}, {"n": 1}, [{"n": 6}, {"n": 1, "m": 1}]),
    (Sparse, {"path": "a"}, {"path": Path("a")}, [{"n": 6}]),
    (Pair, [1], Pair(1), [[6], [1, "a", 2], {"n": 1}]),
    (Tagged | Other, {"type": "Tagged", "itemCount": 1}, Tagged(1), [{"type": "Tagged"}]),
    (Tagged, {"type": "Tagged", "itemCount": 1}, Tagged(1), [{"type": "Tagged", "itemCount": 6}]),
    (Packed, [1], Packed(1), [[6], [1, 2]]),
    (Private, {"n": 1, "keep": 2}, Private(1, keep=2), [{"n": 6}, {"n": 1, "late": 1}]),
    (Guarded, {"n": 1}, Guarded(1), [{"n": 6}, {"n": 0}]),
    (
        Transfer,
        {"amount": 1, "payee": "bob"},
        Transfer(amount=1, payee="Bob"),
        [{"amount": 6}, {"amount": "1"}, {"amount": 1, "payee": "eve"}, {"amount": 1, "to": "a"}],
    ),
    (Open, {"n": 1, "m": 2}, Open(n=1, m=2), [{"m": 2}]),
    (Exact, {"day": "2026-01-02"}, Exact(day=date(2026, 1, 2)), [{"day": "x"}]),
    (Pet, {"kind": "dog"}, Dog(kind="dog"), [{}]),
    (Checked, {"n": 1, "data": "aGk="}, Checked(1, b"hi"), [{"n": 6}, {"n": 1, "m": 1}]),
    (Aliased, {"count": 1}, Aliased(count=1), [{"n": 1}]),
    (Loud, {"N": 1}, Loud(1), [{"n": 1}]),
    (
        Measured,
        {"n": 1, "at": NOON, "data": "aGk="},
        Measured(1, datetime(2026, 1, 2, 12), b"aGk="),
        [{"n": 6}, {"n": 1, "at": NOON + "Z"}],
    ),
    (list[Odd], [{"n": 1}], [Odd(1)], [[{"n": 2}]]),
    (Brief, {"text": "ab"}, {"text": "ab"}, [{"text": "abc"}]),
    (pydantic.Base64Bytes, "aGk=", b"hi", ["a"]),
    (list[Plain], [{"n": 2.0}], [Plain(2)], [[{"n": 2.5}]]),
    (Annotated[int, Meta(le=5), "a note", object()], 5, 5, [6]),
    (Annotated[list[int], Field(json_schema_extra={"uniqueItems": True})], [1], [1], [[1, 1]]),
    (Annotated[set[Decimal], MaxLen(2)], [1.5, 1.5], {Decimal("1.5")}, [[1, 2, 3]]),
    (set[int], [1, 1], {1}, [["a"]]),
    (list[Decimal], [1.5], [Decimal("1.5")], [[True]]),
    (list[Colour], ["RED"], [Colour.RED], [["green"]]),
    (timedelta, "PT5S", timedelta(seconds=5), ["5"]),
    (UUID, "0" * 32, UUID(int=0), ["0"]),
    (Any, {"a": [1]}, {"a": [1]}, [" "]),
]


def build_test_id(hint):
    """A test's id. It contains no memory address, because parallel workers must agree on it."""
    return re.sub(r" at 0x\w+|typing\.", "", str(hint))[:70]


@pytest.mark.parametrize(
    ("hint", "valid", "value", "invalid"), HINTS, ids=[build_test_id(h[0]) for h in HINTS]
)
def test_a_hint_is_enforced_and_its_value_converted(hint, valid, value, invalid):
    harness = ToolHarness(hint)
    received = harness.run_accepted(valid)
    assert (received, type(received)) == (value, type(value))
    for each in invalid:
        assert "'x" in harness.run_rejected(each)
    assert all(
        "items" in each for each in iter_subschemas(harness.schema) if each.get("type") == "array"
    )


def test_an_alias_may_refer_to_itself():
    type Nested = list[Nested] | Small
    harness = ToolHarness(Nested)
    assert harness.run_accepted([[1]]) == [[1]] and "maximum" in harness.run_rejected([[6]])


SMALL = {"type": "integer", "maximum": 5}


def build_object_schema(title, required, is_open=False, **properties):
    schema = {"type": "object", "title": title, "properties": properties}
    return schema | {"additionalProperties": is_open} | ({"required": required} if required else {})


def build_tag_schema(value):
    return {"type": "string", "const": value}


@pytest.mark.parametrize(
    ("hint", "declared"),
    [
        (Small, {"type": "integer", "maximum": 5}),
        (Annotated[int, AfterValidator(abs), Le(5)], {"type": "integer", "maximum": 5}),
        (Annotated[int, Field(description="Cents.")], {"type": "integer", "description": "Cents."}),
        (Annotated[int, "Cents."], {"type": "integer", "description": "Cents."}),
        (Annotated[int, Doc("Cents.")], {"type": "integer", "description": "Cents."}),
        (Annotated[str, Field(pattern=re.compile("a", re.I))], {"type": "string", "pattern": "a"}),
        (Any, {}),
        (list, {"type": "array", "items": {}}),
        (list[Small], {"type": "array", "items": {"type": "integer", "maximum": 5}}),
        (Annotated[Decimal, Le(5)], {"type": "string", "format": "decimal", "maximum": 5}),
        (
            Annotated[bytes, MaxLen(3)],
            {"type": "string", "contentEncoding": "base64", "maxLength": 4},
        ),
        (Small | None, {"anyOf": [SMALL, {"type": "null"}]}),
        (str | None, {"type": ["string", "null"]}),
        (Path, {"type": "string", "format": "path"}),
        (Annotated[datetime, Meta(tz=True)], {"type": "string", "format": "date-time"}),
        (set[Small], {"type": "array", "items": SMALL, "uniqueItems": True}),
        (Iterable[Small], {"type": "array", "items": SMALL}),
        (Many[Small], {"type": "array", "items": SMALL}),
        (Colour, {"type": "string", "title": "Colour", "enum": ["red", "blue"]}),
        (Row, build_object_schema("Row", ["n"], n=SMALL)),
        (
            Sparse,
            build_object_schema("Sparse", [], n=SMALL, path={"type": "string", "format": "path"}),
        ),
        (Open, build_object_schema("Open", ["n"], is_open=True, n={"type": "integer"})),
        (Aliased, build_object_schema("Aliased", ["count"], count={"type": "integer"})),
        (
            Scaled,
            build_object_schema(
                "Scaled",
                ["n", "by"],
                n={"type": "integer"},
                by={"type": "integer"},
                limit=SMALL | {"default": 3},
            ),
        ),
        (
            Order,
            build_object_schema(
                "Order",
                ["n"],
                n=SMALL,
                data={"type": "string", "contentEncoding": "base64"},
                unit={"type": "string", "default": "eur"},
            )
            | {"description": "An order."},
        ),
        (
            Pet,
            {
                "oneOf": [
                    build_object_schema("Cat", ["kind"], kind=build_tag_schema("cat")),
                    build_object_schema("Dog", ["kind"], kind=build_tag_schema("dog")),
                ]
            },
        ),
    ],
)
def test_a_hint_is_declared_inline(hint, declared):
    assert ToolHarness(hint).schema == {
        "type": "object",
        "properties": {"x": declared},
        "required": ["x"],
    }


def test_a_union_does_not_fall_back_to_a_model_that_drops_the_invalid_key():
    valid, invalid = {"n": 1, "day": DAY}, {"n": 1, "day": "last week"}
    assert ToolHarness(PurgeBefore | Purge).run_accepted(valid) == PurgeBefore(**valid)
    assert "valid date" in ToolHarness(PurgeBefore | Purge).run_rejected(invalid)
    assert "valid date" in ToolHarness(Request).run_rejected({"action": invalid})


class Initialized(Purge):
    def __init__(self, **fields):
        super().__init__(**fields)


@pydantic.dataclasses.dataclass
class PurgeRecord:
    n: int


@pydantic.with_config(pydantic.ConfigDict(extra="ignore"))
class PurgeDict(TypedDict):
    n: int


@dataclass
class PurgeDataclass:
    n: int


class PlainPurgeDict(TypedDict):
    n: int


FALLBACKS = [Purge, Initialized, PurgeRecord, PurgeDict, PurgeDataclass, PlainPurgeDict]


@pytest.mark.parametrize("fallback", FALLBACKS)
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_union_drops_no_key_beside_a_model_that_allows_extra_keys(fallback, is_nested):
    class Outer(BaseModel, extra="allow"):
        action: PurgeBefore | fallback

    def wrap(action):
        return {"action": action, "m": 2} if is_nested else [action, {"n": 1, "m": 2}]

    harness = ToolHarness(Outer if is_nested else tuple[PurgeBefore | fallback, Open])
    assert "valid date" in harness.run_rejected(wrap({"n": 1, "day": "last week"}))
    value = harness.run_accepted(wrap({"n": 1}))
    assert (value if is_nested else value[1]).m == 2


@pytest.mark.parametrize("fallback", FALLBACKS)
@pytest.mark.parametrize("extra", ["ignore", "allow", "forbid"])
def test_a_union_inside_a_model_with_its_own_init_drops_no_key(fallback, extra):
    calls = []

    class Outer(BaseModel, extra=extra):
        action: PurgeBefore | fallback
        children: list[Outer] = []

        def __init__(self, **fields):
            super().__init__(**fields)
            calls.append("init")

        def model_post_init(self, context):
            calls.append("post_init")

    harness, invalid = ToolHarness(Outer), {"action": {"n": 1, "day": "last week"}}
    assert "valid date" in harness.run_rejected(invalid)
    assert "valid date" in harness.run_rejected({"action": {"n": 1}, "children": [invalid]})
    assert calls == []
    value = harness.run_accepted({"action": {"n": 1, "day": DAY}})
    assert (value.action, calls) == (PurgeBefore(n=1, day=DAY), ["post_init", "init"])


def test_a_model_with_its_own_init_is_built_as_pydantic_builds_it():
    class Outer(BaseModel):
        action: PurgeBefore | Purge
        steps: list[str] = []

        def __init__(self, **fields):
            super().__init__(**fields)
            self.steps.append("init")

        @pydantic.model_validator(mode="after")
        def add_step(self):
            self.steps.append("validator")
            return self

    sent = {"action": {"n": 1}}
    assert vars(ToolHarness(Outer).run_accepted(sent)) == vars(Outer.model_validate(sent))


@pydantic.with_config(extra="allow")
class OpenDict(TypedDict):
    n: int


class InheritedOpenDict(OpenDict):
    pass


class ExtraItemsDict(TypedDict, extra_items=int):
    n: int


@pytest.mark.parametrize("has_union", [False, True])
def test_only_a_class_that_itself_allows_extra_keys_takes_them(has_union):
    class Outer(BaseModel, extra="allow"):
        inherited: InheritedOpenDict | None = None
        extra_items: ExtraItemsDict | None = None
        closed: PlainPurgeDict | None = None
        other: (Purge | PurgeBefore if has_union else Purge) | None = None

    harness, sent = ToolHarness(Outer), {"n": 1, "m": 2}
    value = harness.run_accepted({"inherited": sent, "extra_items": sent})
    assert value.inherited == value.extra_items == sent
    assert "x.closed" in harness.run_rejected({"closed": sent})


def test_a_models_own_init_may_correct_a_value_beside_a_union():
    class Outer(BaseModel):
        action: PurgeBefore | Purge
        name: Annotated[str, Predicate(str.islower)]

        def __init__(self, name, **fields):
            super().__init__(name=name.lower(), **fields)

    assert ToolHarness(Outer).run_accepted({"action": {"n": 1}, "name": "A"}).name == "a"


def test_a_model_and_its_validator_are_unchanged_by_a_union():
    ToolHarness(PurgeBefore | Purge)
    assert Purge(n=1, unknown=2) == Purge(n=1)


def test_a_refusal_in_a_union_names_no_validator():
    assert (
        ToolHarness(Until | Plain).run_rejected({"n": 1, "day": "x"}).startswith("Error: 'x.day': ")
    )


def test_a_default_that_json_cannot_carry_is_not_declared():
    assert "default" not in json.dumps(ToolHarness(Red).schema)


def test_a_meta_in_a_class_that_pydantic_builds_is_declared():
    assert ToolHarness(Measured).schema["properties"]["x"]["properties"]["n"] == SMALL


def test_only_a_recursive_hint_has_references_and_each_stands_alone():
    schema = ToolHarness(Annotated[Tree, "The root."]).schema
    tree = {"$ref": "#/$defs/Tree"}
    assert schema["properties"]["x"] == {"description": "The root.", "anyOf": [tree]}
    below = {"type": "array", "items": tree}
    assert schema["$defs"] == {"Tree": build_object_schema("Tree", ["n"], n=SMALL, below=below)}


def test_two_classes_of_one_name_stay_apart():
    model = pydantic.create_model("Plain", text=(str, ...))
    toolbox = Toolbox()

    @toolbox.add
    def both(a: Plain, b: model):
        return [a.n, b.text]

    assert get_contents(
        toolbox.run(build_verdict(("both", {"a": {"n": 1}, "b": {"text": "t"}})))
    ) == ['[1,"t"]']


def test_a_field_as_the_default_is_a_constraint_and_gives_the_real_default():
    toolbox = Toolbox()

    @toolbox.add
    def pay(
        amount: int = Field(le=5),
        tip: int = Field(2, ge=0),
        to: Annotated[str, Field(alias="t")] = "a",
    ):
        return [amount, tip, to]

    assert toolbox.declarations()[0]["function"]["parameters"]["required"] == ["amount"]
    calls = [("pay", each) for each in ({"amount": 1, "to": "b"}, {}, {"amount": 1, "tip": -1})]
    assert get_contents(toolbox.run(build_verdict(*calls))) == [
        '[1,2,"b"]',
        "Error: 'amount' is required",
        "Error: 'tip' must satisfy {\"minimum\": 0}",
    ]


class Opaque:
    pass


class Ignoring(BaseModel):
    n: Annotated[int, Meta(le=5)]


@pytest.mark.parametrize(
    "hint", [Opaque, list[Opaque], Ignoring, Callable[[], int], "Unknown", Opaque()]
)
def test_a_hint_that_cannot_be_enforced_is_refused_when_the_tool_is_added(hint):
    with pytest.raises(TypeError):
        ToolHarness(hint)


class Bank:
    """Move money."""

    def pay(self, account: str, amount: Small) -> Unresolved:  # noqa: F821
        """Pay.

        :param amount: In cents.
        """
        return f"{account} {amount}"

    def __call__(self, amount: Small):
        return f"ann {amount}"


@pytest.mark.parametrize(
    ("function", "name", "description"),
    [
        (partial(Bank().pay, "ann"), "pay", "Pay."),
        (partial(Bank().pay, account="ann"), "pay", "Pay."),
        (partial(partial(Bank.pay, Bank()), account="ann"), "pay", "Pay."),
        (Bank(), "Bank", "Move money."),
    ],
)
def test_what_the_program_has_bound_is_neither_shown_nor_settable(function, name, description):
    toolbox = Toolbox()
    toolbox.add(function)
    declared = toolbox.declarations()[0]["function"]
    assert (declared["name"], declared["description"]) == (name, description)
    assert list(declared["parameters"]["properties"]) == ["amount"]
    calls = [(name, each) for each in ({"amount": 1}, {"amount": 6}, {"amount": 1, "account": "e"})]
    valid, large, overridden = get_contents(toolbox.run(build_verdict(*calls)))
    assert (valid, overridden) == ("ann 1", "Error: 'account' is not a parameter")
    assert "maximum" in large


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['regex'] = None; from io_bindings import *; Toolbox()"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "[toolbox]" in result.stderr


def test_the_slow_libraries_are_imported_only_for_a_toolbox():
    program = """
import sys
slow = {"pydantic", "jsonschema_rs", "regex", "docstring_parser"}
from io_bindings import *
assert not slow & set(sys.modules)
Toolbox().add(lambda x: x, name="f")
assert slow <= set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
