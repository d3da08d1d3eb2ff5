import pytest

from sse_machine import check_arguments

VALUES = ["a", 2, 2.0, 2.5, True, None, [], {}]


@pytest.mark.parametrize(
    ("declared", "accepted"),
    [
        ({"type": "string"}, ["a"]),
        ({"type": "STRING"}, ["a"]),
        ({"type": "STRING", "nullable": True}, ["a", None]),
        ({"type": "STRING", "nullable": False}, ["a"]),
        ({"type": "integer"}, [2, 2.0]),
        ({"type": "number"}, [2, 2.0, 2.5]),
        ({"type": "boolean"}, [True]),
        ({"type": ["array", "null"]}, [None, []]),
        ({"type": "object", "required": ["nested"]}, [{}]),
        ({"enum": ["unchecked"]}, VALUES),
        ({"type": "novel"}, VALUES),
        (True, VALUES),
    ],
)
def test_basic_types(declared, accepted):
    schema = {"properties": {"a": declared}}
    assert repr([each for each in VALUES if not check_arguments(schema, {"a": each})]) == repr(
        accepted
    )


def test_each_problem_names_its_key_and_no_value():
    properties = {"a": {}, "b": {}, "c": {"type": ["string", "null"]}, "d": {}}
    schema = {"properties": properties, "required": ["a", "b", "d", 5]}
    assert check_arguments(schema, {"b": " \n", "c": 4711, "d": 0, "e": 1}) == [
        "'a' is required",
        "'b' is blank",
        "'c' must be string or null",
        "'e' is not a parameter",
    ]


def test_the_top_level_is_an_object_and_is_open_without_properties():
    assert check_arguments({}, []) == ["the arguments are not an object"]
    assert check_arguments({}, {"any": ""}) == []
    assert check_arguments({"properties": {}}, {"any": 1}) == ["'any' is not a parameter"]


@pytest.mark.parametrize(
    ("property_schema", "may_be_blank"),
    [
        ({"type": "string", "minLength": 0}, True),
        ({"anyOf": [True, {"type": "string", "minLength": 0}]}, True),
        ({"type": "string", "minLength": 1}, False),
        ({"type": "string", "minLength": False}, False),
        ({"anyOf": [{"type": "string"}]}, False),
        (True, False),
    ],
)
@pytest.mark.parametrize("blank", ["", " \n"])
def test_a_required_string_may_be_blank_only_where_its_schema_allows_it(
    property_schema, may_be_blank, blank
):
    schema = {"properties": {"a": property_schema}, "required": ["a"]}
    assert check_arguments(schema, {"a": blank}) == ([] if may_be_blank else ["'a' is blank"])
    assert check_arguments(schema, {}) == ["'a' is required"]
    assert check_arguments({"required": ["a"]}, {"a": blank}) == ["'a' is blank"]


@pytest.mark.parametrize(
    ("others", "is_open"),
    [
        (True, True),
        ({}, True),
        ({"type": "integer"}, True),
        (False, False),
        (None, False),
        (1, False),
    ],
)
def test_other_keys_pass_only_where_additional_properties_allows_them(others, is_open):
    schema = {"properties": {"a": {"type": "string"}}, "additionalProperties": others}
    assert check_arguments(schema, {"b": 1}) == ([] if is_open else ["'b' is not a parameter"])
    assert check_arguments(schema, {"a": 1}) == ["'a' must be string"]


def test_the_keys_after_an_allowed_null_are_still_checked():
    properties = {"a": {"type": "string", "nullable": True}, "b": {"type": "string"}}
    assert check_arguments({"properties": properties}, {"a": None, "b": 1}) == [
        "'b' must be string"
    ]
