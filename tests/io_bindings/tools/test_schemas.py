import threading
from collections import UserDict
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field

from io_bindings import Toolbox
from io_bindings._tools.schemas import iter_subschemas
from io_bindings.testing import Provider
from sse_machine.testing import Turn
from tests.io_bindings.tools.support import ToolHarness, build_verdict, get_contents

NUMBER = {"type": "number"}
RECORD = {"type": "object", "properties": {"n": {"maximum": 5}}, "required": ["n"]}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"maximum": 5}, 5, 6),
        ({"enum": ("a", "b")}, "a", "c"),
        ({"const": None}, None, 0),
        (RECORD, {"n": 1, "other": 1}, {"n": 6}),
        (RECORD | {"additionalProperties": False}, {"n": 1}, {"n": 1, "other": 1}),
        (RECORD, {"n": 1}, {}),
        ({"anyOf": [RECORD, {"type": "null"}]}, None, {"n": 6}),
        ({"oneOf": [NUMBER, {"type": "integer"}]}, 1.5, 1),
        ({"anyOf": [False, NUMBER]}, 1, "a"),
        ({"properties": {"n": False}}, {}, {"n": 1}),
        ({"if": NUMBER, "then": {"minimum": 0}}, "a", -1),
        ({"uniqueItems": True}, [1, True, 1.5, "1"], [{"a": 1, "b": 2}, {"b": 2.0, "a": 1}]),
        ({"uniqueItems": False, "maxItems": 2}, [1, 1], [1, 2, 3]),
        ({"oneOf": [NUMBER, RECORD]}, {"n": 1}, "a"),
        ({"properties": UserDict({"n": NUMBER})}, {"n": 1}, {"n": "a"}),
        ({"nullable": True, "type": "string"}, None, 1),
        ({"type": "array", "prefixItems": [NUMBER], "unevaluatedItems": False}, [1], [1, 2]),
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"pattern": r"^\p{Lu}$"}, "É", "É\n"),
        ({"pattern": r"^(?!rm)"}, "ls", "rm"),
        ({"$defs": {"a": NUMBER}, "$ref": "#/properties/x/$defs/a"}, 1, "a"),
        ({"format": "date"}, "2026-01-02", "2026-13-02"),
        ({"format": "date-time"}, "2026-01-02T12:00:00Z", "noon"),
        ({"format": "time"}, 5, "noon"),
        ({"format": "duration"}, "P1M", "1 day"),
        ({"format": "uri"}, "mailto:a@example.com", "no scheme"),
        ({"format": "email"}, "a@example.com", "a"),
        ({"format": "hostname", "minLength": 2}, "no host", "a"),
        ({"format": "novel", "minLength": 2}, "ab", "a"),
        ({"format": ["date"], "minLength": 2}, "ab", "a"),
        # The syntax of older drafts, OpenAPI and Gemini.
        ({"items": [NUMBER], "additionalItems": False}, [1], [1, 2]),
        ({"items": NUMBER, "additionalItems": False}, [1, 2], ["a"]),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"maximum": 1, "exclusiveMaximum": False}, 1, 2),
        ({"properties": {"n": {"required": True}, "m": "string"}}, {"n": 1, "m": 1}, {}),
        ({"type": "ARRAY", "items": {"type": "STRING"}, "maxItems": "1"}, ["a"], ["a", "b"]),
        ({"type": "string", "enum": ["a"], "nullable": True, "pattern": None}, None, "b"),
        ({"anyOf": [NUMBER], "nullable": True}, None, "a"),
        ({"type": "object", "properties": []}, {"n": 1}, 1),
        ({"items": {"$recursiveRef": "#"}}, [{}], [1]),
        ({"prefixItems": [NUMBER, {"$ref": "#/properties/x/prefixItems/0"}]}, [1, 2], [1, "a"]),
        ({"items": "string"}, ["a"], [1]),
        ({"maximum": Decimal("5.5")}, 5, 6),
        ({"type": "float", "minimum": 0}, 1, -1),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "multipleOf": 0.1}, 0.3, 0.35),
    ],
)
def test_a_given_schema_is_enforced_in_full_and_the_value_stays_json(schema, valid, invalid):
    harness = ToolHarness(schema=schema)
    assert harness.run_accepted(valid) == valid
    assert "'x" in harness.run_rejected(invalid)


def test_a_refusal_names_paths_and_rules_but_no_value():
    schema = {"anyOf": [{"type": "array", "items": RECORD}, {"type": "null"}]}
    assert ToolHarness(schema=schema).run_rejected([{"n": 1}, {"n": 4711}]) == (
        "Error: 'x.1.n' must satisfy {\"maximum\": 5}"
    )
    assert ToolHarness(schema={"items": NUMBER}).run_rejected(["a"] * 99).count(";") == 9


def test_a_given_schema_is_declared_as_it_is_but_for_missing_items():
    array = {"type": "array", "default": {"type": "array"}}
    assert ToolHarness(schema=array).schema["properties"] == {"x": array | {"items": {}}}
    assert "items" not in array


def build_ref(name):
    return {"$ref": f"#/$defs/{name}"}


def build_object_schema(schema, **definitions):
    return {"properties": {"x": schema}} | ({"$defs": definitions} if definitions else {})


CHAIN = {"type": "object", "properties": {"x": build_ref("Chain")}}
ANCHORED = build_object_schema({"$ref": "#n"}, n={"$anchor": "n", **NUMBER})
BY_ID = {"$id": "urn:tool"} | build_object_schema({"$ref": "urn:tool#/$defs/n"}, n=NUMBER)


@pytest.mark.parametrize(
    ("given", "declared", "valid", "invalid"),
    [
        (
            build_object_schema(build_ref("a"), a=build_ref("b"), b=NUMBER),
            build_object_schema(NUMBER),
            1,
            "a",
        ),
        (
            build_object_schema(build_ref("a~1b%20c"), **{"a/b c": NUMBER}),
            build_object_schema(NUMBER),
            1,
            "a",
        ),
        (
            build_object_schema({"$ref": "#/definitions/a"}) | {"definitions": {"a": NUMBER}},
            build_object_schema(NUMBER),
            1,
            "a",
        ),
        (
            {"$ref": "#/$defs/a", "$defs": {"a": build_object_schema(NUMBER)}},
            build_object_schema(NUMBER),
            1,
            "a",
        ),
        ({"type": "OBJECT"} | build_object_schema(NUMBER), build_object_schema(NUMBER), 1, "a"),
        (
            build_object_schema(
                build_ref("a") | {"description": "Own.", "maximum": 5},
                a=NUMBER | {"description": "a"},
            ),
            build_object_schema(NUMBER | {"description": "Own.", "maximum": 5}),
            5,
            6,
        ),
        (
            build_object_schema(build_ref("a") | {"maximum": 9}, a={"maximum": 5}),
            build_object_schema({"maximum": 9, "allOf": [{"maximum": 5}]}),
            5,
            6,
        ),
        (
            build_object_schema(
                build_ref("a") | {"properties": {"n": {}}}, a={"additionalProperties": False}
            ),
            build_object_schema(
                {"properties": {"n": {}}, "allOf": [{"additionalProperties": False}]}
            ),
            {},
            {"n": 1},
        ),
        (
            build_ref("Chain") | {"$defs": {"Chain": CHAIN, "unused": NUMBER}},
            build_object_schema(build_ref("Chain"), Chain=CHAIN),
            {"x": {}},
            {"x": 1},
        ),
        (
            {"type": "object"} | build_object_schema({"$ref": "#"}),
            build_object_schema(
                build_ref("part-0"),
                **{"part-0": {"type": "object"} | build_object_schema(build_ref("part-0"))},
            ),
            {"x": {}},
            {"x": 1},
        ),
        (ANCHORED, ANCHORED, 1, "a"),
        (BY_ID, BY_ID, 1, "a"),
    ],
)
def test_a_given_schema_is_an_object_with_its_references_inlined(given, declared, valid, invalid):
    harness = ToolHarness(parameters=given)
    assert harness.schema == declared | {"type": "object"}
    assert harness.run_accepted(valid) == valid and "'x" in harness.run_rejected(invalid)


def test_references_that_would_multiply_a_schemas_size_are_left():
    doubling = {f"d{n}": {"prefixItems": [build_ref(f"d{n + 1}")] * 2} for n in range(40)}
    given = build_object_schema(build_ref("d0"), **doubling, d40=NUMBER)
    assert ToolHarness(parameters=given).schema == given | {"type": "object"}


def test_a_given_schema_that_no_arguments_could_fit_is_refused():
    with pytest.raises(TypeError, match="object"):
        ToolHarness(parameters={"type": "string"})


def test_a_refusal_follows_the_option_that_has_the_values_tag():
    assert ToolHarness(Rule).run_rejected(
        {"kind": "both", "of": [{"kind": "either", "of": 1, "to": 2}]}
    ) == ("Error: 'x.of.0.of' must be array; 'x.of.0.to' is not a parameter")


def test_a_reference_is_never_fetched_and_a_call_that_needs_it_is_refused(caplog, tmp_path):
    (tmp_path / "any.json").write_text("{}")
    with Provider(Turn(b"{}")) as server:
        for url in (server.base_url, (tmp_path / "any.json").as_uri()):
            harness = ToolHarness(schema={"properties": {"far": {"$ref": url}}})
            assert "leads outside" in harness.run_rejected({"far": 1})
            assert harness.run_accepted({"near": 1}) == {"near": 1}
    assert server.connection_count == 0
    assert "none is ever fetched" in caplog.text


@pytest.mark.parametrize(
    "schema", [{"pattern": "("}, {"minLength": "x"}, {"$ref": "#/properties/x"}, {"$ref": "#none"}]
)
def test_a_malformed_schema_refuses_the_calls_that_reach_it(schema):
    assert "cannot be enforced" in ToolHarness(schema=schema).run_rejected("a")


@pytest.mark.parametrize("malformed_rule", [{"pattern": "("}, {"anyOf": 5}, {"$ref": "#/none"}])
def test_a_malformed_rule_never_accepts_under_not_and_does_not_affect_other_calls(malformed_rule):
    harness = ToolHarness(
        schema={"properties": {"a": {"not": malformed_rule}}, "examples": "no list"}
    )
    assert "cannot be enforced" in harness.run_rejected({"a": "a"})
    assert harness.run_accepted({"b": 1}) == {"b": 1}


def test_a_strict_call_that_does_not_reach_a_malformed_rule_runs():
    schema = {"type": "object", "properties": {"a": {"type": "string", "pattern": "("}}}
    assert ToolHarness(schema=schema, strict=True).run_accepted({}) == {}


def test_beside_a_given_schema_a_hints_constraint_is_enforced_but_converts_nothing():
    harness = ToolHarness(Annotated[set[int], Field(max_length=1)], schema={"type": "array"})
    assert harness.run_accepted([1]) == [1]
    assert "at most 1" in harness.run_rejected([1, 2])
    for unsupported in ("Unknown", "any words", Annotated[threading.Thread, Field(title="t")]):
        assert ToolHarness(unsupported, schema=NUMBER).run_accepted(1) == 1


@pytest.mark.parametrize(
    ("extra_keywords", "results"),
    [
        ({"patternProperties": {"^n_": NUMBER}}, ["n_1", "Error", "Error"]),
        ({"additionalProperties": NUMBER}, ["n_1", "Error", "other"]),
        ({}, ["Error"] * 3),
    ],
)
def test_other_keys_reach_the_function_where_the_schema_takes_them(extra_keywords, results):
    toolbox = Toolbox()
    toolbox.add(
        lambda **keys: "".join(keys), name="f", parameters={"properties": {}} | extra_keywords
    )
    verdict = build_verdict(("f", {"n_1": 1}), ("f", {"n_1": "a"}), ("f", {"other": 1}))
    assert [text.partition(":")[0] for text in get_contents(toolbox.run(verdict))] == results


@dataclass
class Stop:
    city: str
    nights: Annotated[int, Field(le=5)] = 1
    note: str | None = "none"


class Car(BaseModel):
    kind: Literal["car"]
    seats: int = 4


class Bike(BaseModel):
    kind: Literal["bike"]
    gears: int = 3


@pytest.fixture
def strict():
    toolbox = Toolbox(strict=True)

    @toolbox.add
    def trip(
        stops: list[Stop],
        by: Annotated[Car | Bike, Field(discriminator="kind")],
        home: Annotated[Stop, "Where it ends."] = None,
        at: tuple[int, str] = (0, "a"),
        unit: Literal["km", "mi"] = "km",
        pace: Literal[1, 2] | None = 1,
    ):
        return repr([stops, by, home, at, unit, pace])

    return toolbox


@pytest.mark.parametrize("dialect", ["messages", "converse"])
def test_a_strict_schema_keeps_optional_parameters_where_the_api_takes_them(strict, dialect):
    [tool] = strict.declarations(dialect)
    schema = tool.get("input_schema") or tool["toolSpec"]["inputSchema"]["json"]
    allowed = {"type", "enum", "const", "title", "description", "anyOf", "items"}
    for each in iter_subschemas(schema):
        assert each.keys() & {"type", "anyOf"}
        if each.get("type") == "object":
            assert each["additionalProperties"] is False
        else:
            assert each.keys() <= allowed
    stop = schema["properties"]["stops"]["items"]
    assert (schema["required"], stop["required"]) == (["stops", "by"], ["city"])
    assert stop["properties"]["nights"] == {
        "type": "integer",
        "description": '{"default": 1, "maximum": 5}',
    }


def test_a_strict_schema_for_openai_requires_every_property(strict):
    schema = strict.declarations()[0]["function"]["parameters"]
    records = [each for each in iter_subschemas(schema) if each.get("type") == "object"]
    assert len(records) == 5
    for each in records:
        assert (each["required"], each["additionalProperties"]) == ([*each["properties"]], False)
    assert schema["properties"]["stops"]["items"]["properties"]["nights"] == {
        "anyOf": [{"type": "integer", "maximum": 5}, {"type": "null"}],
        "description": '{"default": 1}',
    }


def test_a_strict_tools_null_means_the_default_and_its_constraints_are_still_enforced(strict):
    stop = {"city": "Oslo", "nights": None, "note": None}
    nulls = dict.fromkeys(("home", "at", "unit", "pace"))
    valid = {"stops": [stop], "by": {"kind": "bike", "gears": None}, **nulls}
    calls = [valid, valid | {"home": stop | {"nights": 6}}, valid | {"stops": None}]
    ran, long, missing = get_contents(
        strict.run(build_verdict(*(("trip", each) for each in calls)))
    )
    assert ran == repr([[Stop("Oslo", 1, None)], Bike(kind="bike"), None, (0, "a"), "km", None])
    assert "'home.nights' must satisfy" in long and "'stops' must be array" in missing


def test_null_is_no_default_for_a_tool_that_is_not_strict():
    assert "must be number" in ToolHarness(schema=NUMBER).run_rejected(None)


@pytest.mark.parametrize("hint", [dict[str, int], dict, Any, list])
def test_what_strict_mode_cannot_express_is_refused_when_the_tool_is_added(hint):
    with pytest.raises(TypeError, match=r"strict tool needs .*'x'"):
        ToolHarness(hint, strict=True)


def test_a_given_schema_can_be_strict():
    harness = ToolHarness(schema={"type": "string", "nullable": True}, strict=True)
    assert harness.schema["properties"]["x"] == {"anyOf": [{"type": "string"}, {"type": "null"}]}
    for parameters in ({"anyOf": [RECORD]}, {"properties": {"x": True}}):
        with pytest.raises(TypeError, match="strict"):
            ToolHarness(parameters=parameters, strict=True)
    assert "leads outside" in ToolHarness(schema={"$ref": "#/none"}, strict=True).run_rejected({})


@dataclass
class Both:
    kind: Literal["both"]
    of: list[Rule]
    note: str = "none"


@dataclass
class Either:
    kind: Literal["either"]
    of: list[Rule]
    note: str = "none"


Rule = Annotated[Both | Either, Field(discriminator="kind")]


@pytest.mark.parametrize("dialect", ["messages", "converse"])
def test_a_recursive_schema_is_refused_where_strict_mode_takes_none(dialect):
    assert ToolHarness(Rule).toolbox.declarations(dialect)
    with pytest.raises(TypeError, match=r"'tool' with `strict=False`.*recursive"):
        ToolHarness(Rule, strict=True).toolbox.declarations(dialect)


def test_a_null_means_the_default_at_every_level_of_a_recursive_union():
    rule = {"kind": "either", "of": [{"kind": "both", "of": [], "note": None}], "note": None}
    assert ToolHarness(Rule, strict=True).run_accepted(rule) == Either("either", [Both("both", [])])
