"""Validation time is bounded. Without the limits, most of these cases would take years."""

import re
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated, Literal

import msgspec
import pytest
from pydantic import BaseModel, Field, StringConstraints

from io_bindings._tools import patterns
from tests.io_bindings.tools.support import ToolHarness


# Each tag comes last, so that a validator has traversed the tree before it reads the tag.
class And(BaseModel):
    of: list[Tagged]
    kind: Literal["and"]


class Or(BaseModel):
    of: list[Tagged]
    kind: Literal["or"]


class AndStruct(msgspec.Struct, tag="and", tag_field="kind"):
    of: list[AndStruct | OrStruct]


class OrStruct(msgspec.Struct, tag="or", tag_field="kind"):
    of: list[AndStruct | OrStruct]


@dataclass
class PlainAnd:
    of: list[PlainAnd | PlainOr]
    kind: Literal["and"]


@dataclass
class PlainOr:
    of: list[PlainAnd | PlainOr]
    kind: Literal["or"]


Tagged = Annotated[And | Or, Field(discriminator="kind")]
And.model_rebuild()
Or.model_rebuild()
SELF = {"$ref": "#/properties/x"}


def build_node(*kinds, **more):
    of = {"type": "array", "items": SELF}
    properties = {"of": of, "kind": {"enum": list(kinds)}}
    return {"type": "object", "properties": properties, "required": ["of"], **more}


def build_tree(depth, leaf="or"):
    return (
        {"of": [build_tree(depth - 1, leaf)], "kind": "or"} if depth else {"of": [], "kind": leaf}
    )


@pytest.mark.parametrize(
    "tool",
    [
        *({"hint": Tagged, "strict": each} for each in (False, True)),
        *({"hint": AndStruct | OrStruct, "strict": each} for each in (False, True)),
        {"schema": {"anyOf": [build_node("and"), build_node("or")]}, "strict": True},
        {"schema": {"anyOf": [build_node("and"), build_node("or")]}},
        {"schema": {"oneOf": [build_node("and"), build_node("or")]}},
        {"schema": {"allOf": [build_node("and", "or"), build_node("or")]}},
        {"schema": {"if": build_node("and"), "else": build_node("or")}},
        {"schema": build_node("or", **{"not": build_node("and")})},
        {
            "schema": {
                "anyOf": [build_node("and"), build_node("or")],
                "unevaluatedProperties": False,
            }
        },
    ],
)
def test_a_deep_recursive_union_is_accepted_or_refused_in_bounded_time(tool):
    harness = ToolHarness(**tool)
    assert harness.run_accepted(build_tree(90))
    assert "'x" in harness.run_rejected(build_tree(90, leaf="nor"))


@pytest.mark.parametrize("schema", [None, {"type": "object"}])
def test_a_recursive_union_without_a_tag_is_refused_only_when_it_is_deep(schema):
    harness = ToolHarness(Annotated[PlainAnd | PlainOr, Field(title="Rule")], schema=schema)
    assert harness.run_accepted(build_tree(8)) and harness.run_accepted(
        {"of": [build_tree(1)] * 300, "kind": "and"}
    )
    assert "nested too deeply" in harness.run_rejected(build_tree(90))


@pytest.mark.parametrize("strict", [False, True])
def test_a_schema_that_references_itself_terminates(strict):
    harness = ToolHarness(schema={"type": "object", "anyOf": [SELF]}, strict=strict)
    assert harness.run_accepted({}) == {} and "must be object" in harness.run_rejected(1)


@dataclass
class Link:
    next: Link | None = None


@pytest.mark.parametrize("strict", [False, True])
def test_arguments_may_be_as_deep_as_the_validator_allows(strict):
    chain = None
    for _ in range(199):
        chain = {"next": chain}
    assert isinstance(ToolHarness(Link, strict=strict).run_accepted(chain), Link)


SLUG = r"^([a-z0-9]+-?)+$"
BACKTRACKING_INPUT = "a" * 80 + "_"


def build_pattern_cases(pattern):
    """Each way to put a pattern on a string, and how to send one there."""
    text, key = (lambda value: value), (lambda value: {value: 1})
    field = Annotated[str, Field(pattern=pattern)]
    closed = {"patternProperties": {pattern: {}}, "additionalProperties": False}
    return [
        ({"schema": {"pattern": pattern}}, text),
        ({"schema": {"propertyNames": {"pattern": pattern}}}, key),
        ({"schema": closed}, key),
        ({"hint": field}, text),
        ({"hint": field, "schema": {"type": "string"}}, text),
        ({"hint": dict[field, int]}, key),
        ({"hint": Annotated[str, msgspec.Meta(pattern=pattern)]}, text),
        ({"hint": Annotated[str, StringConstraints(pattern=pattern)]}, text),
    ]


@pytest.fixture
def _short_limit(monkeypatch):
    check = patterns._ValidationState
    monkeypatch.setattr(patterns, "_ValidationState", lambda: check(seconds_left=0.03))


@pytest.mark.parametrize(("tool", "send"), build_pattern_cases(SLUG + "|!$"))
def test_a_plain_pattern_gives_the_right_result_on_any_text(tool, send):
    harness = ToolHarness(**tool)
    assert harness.run_accepted(
        send(BACKTRACKING_INPUT[:-1] + "!")
    ) and "'x" in harness.run_rejected(send(BACKTRACKING_INPUT))


@pytest.mark.usefixtures("_short_limit")
@pytest.mark.parametrize(("tool", "send"), build_pattern_cases(r"^((?!-)(a|aa))+$"))
def test_a_pattern_that_backtracks_refuses_what_it_cannot_finish(tool, send):
    harness = ToolHarness(**tool)
    assert harness.run_accepted(send("aaa")) and harness.run_rejected(send(BACKTRACKING_INPUT))


SLOW = r"^(?!-)(a|aa)+$|_$"


@pytest.mark.usefixtures("_short_limit")
@pytest.mark.parametrize(
    ("tool", "sent"),
    [
        ({"schema": {"not": {"pattern": SLOW}}}, BACKTRACKING_INPUT),
        ({"schema": {"items": {"pattern": SLOW}}}, ["a" * 20 + "_"] * 2000),
        ({"schema": {"pattern": "(?=.*x)a"}}, "a" * 100_000),
        ({"hint": str | Annotated[str, Field(pattern=SLOW)] | list[int]}, BACKTRACKING_INPUT),
        ({"hint": Annotated[str, Field(pattern=re.compile(SLOW))]}, BACKTRACKING_INPUT),
    ],
    ids=["under not", "many strings", "a long string", "in a union", "compiled"],
)
def test_the_time_limit_is_for_the_entire_call_and_never_accepts(tool, sent):
    assert "take too long" in ToolHarness(**tool).run_rejected(sent)


def test_an_interrupt_during_a_match_reaches_the_caller(monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    harness = ToolHarness(schema={"not": {"pattern": SLOW}})
    monkeypatch.setattr(patterns, "time", SimpleNamespace(thread_time=interrupt))
    with pytest.raises(KeyboardInterrupt):
        harness.run_accepted("b")
    assert not harness.received


def test_a_pattern_on_keys_that_runs_out_of_steps_never_accepts():
    harness = ToolHarness(schema={"patternProperties": {r"^((?!-)(a|aa))+$|_$": False}})
    assert harness.run_accepted({"b": 1}) and harness.run_rejected({BACKTRACKING_INPUT: 1})


def test_a_long_array_is_searched_for_repeats_in_linear_time():
    harness, items = ToolHarness(schema={"uniqueItems": True}), [{"n": n} for n in range(20_000)]
    assert harness.run_accepted(items) and "uniqueItems" in harness.run_rejected(
        [*items, {"n": 5.0}]
    )
