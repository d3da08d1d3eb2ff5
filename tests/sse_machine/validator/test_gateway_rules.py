"""Validation rules for gateway behavior: hidden limits, duplicate keys and restated arguments."""

import dataclasses
import pickle
from copy import deepcopy

import pytest

from sse_machine import Policy, Request
from sse_machine._request import unpack
from sse_machine.testing import Answer
from tests.support import (
    ALL_DIALECTS,
    BASE_URL,
    BODY,
    CONTRACT,
    DONE,
    FINISH,
    HTTP2,
    USAGE,
    call,
    chunk,
    fragment,
    get_tool_calls,
    text,
    validate_response,
)

ARGUMENTS = '{"path": "/a"}'


def build_request(**fields):
    return Request.streaming(BASE_URL, {**BODY, **fields})


def validate_fragments(*fragments, ending=(FINISH, DONE), **options):
    return validate_response(call(fragments[0]), *map(fragment, fragments[1:]), *ending, **options)


@pytest.mark.parametrize("key", ["max_tokens", "max_completion_tokens", "max_output_tokens"])
@pytest.mark.parametrize(
    ("cap", "is_hit"),
    [(5, True), (5.0, True), (4, False), (6, False), (5.5, False), ("5", False), (None, False)],
)
def test_output_tokens_exactly_at_the_cap_are_a_token_limit(key, cap, is_hit):
    request = build_request(**{"max_tokens": 99, key: cap})
    verdict = validate_response(call(), FINISH, USAGE, DONE, request=request)
    assert (verdict.failure, verdict.retryable) == (
        "truncated_by_provider" if is_hit else None,
        False,
    )
    assert validate_response(text("a"), USAGE, DONE, request=request).ok


def test_a_hidden_limit_fails_a_contract_and_is_not_retryable():
    verdict = validate_response(
        call(), FINISH, USAGE, request=build_request(max_tokens=5), head=HTTP2, contracts=[CONTRACT]
    )
    assert (verdict.observation.contract_check, verdict.retryable) == ("C4", False)


@pytest.mark.parametrize(
    ("arguments", "is_duplicate"),
    [
        ('{"a": 1, "a": 1}', True),
        ('{"a": 1, "\\u0061": 2}', True),
        ('{"a": [{"b": {"c": 1, "c": 2}}], "d": {}}', True),
        ('{"a": 1, "a": "\\u0022\\u0022"}', True),
        ('{"a": "\\u0022", "b": 1}', False),
        ('{"a": {"a": 1}, "b": [{"a": 1}, {"a": 1}]}', False),
        ('{"a": "\\"a\\": 1", "A": 1}', False),
    ],
)
def test_a_key_twice_in_one_object(arguments, is_duplicate):
    verdict = validate_fragments(arguments)
    assert (verdict.failure, verdict.cause) == (
        ("incomplete_tool_call", "bad_json") if is_duplicate else (None, None)
    )


@pytest.mark.parametrize(
    ("fragments", "raw"),
    [
        (["{}", '{"path"', ': "/a"}'], ARGUMENTS),
        (["", " ", " {} ", ARGUMENTS], ARGUMENTS),
        (['{"path"', ': "/a"}', "{}", "", " "], ARGUMENTS + " "),
        (['{"path"', ': "/a"}', ARGUMENTS], ARGUMENTS),
        ([ARGUMENTS, ARGUMENTS], ARGUMENTS),
        (["{}", ARGUMENTS, "{}"], None),
        (["{}", "{}", ARGUMENTS], None),
        (["{", "}", ARGUMENTS], None),
        (["{}" + ARGUMENTS], None),
        ([ARGUMENTS + "{}"], None),
        ([ARGUMENTS, "{", "}"], None),
        ([ARGUMENTS, ARGUMENTS, ARGUMENTS], None),
        ([ARGUMENTS, '{"path":"/a"}'], None),
        ([ARGUMENTS, '{"path"', ': "/a"}'], None),
        (["{}", '{"path": "/'], None),
        (['{"path": "/', "{}"], None),
        (["{}", '{"a": 1, "a": 2}'], None),
    ],
)
def test_one_fragment_that_adds_nothing_is_left_out(fragments, raw):
    verdict = validate_fragments(*fragments)
    assert [each.raw_arguments for each in verdict.tool_calls] == ([raw] if raw else [])
    assert verdict.failure == (None if raw else "incomplete_tool_call")


NEEDS = {"required": ["path"]}


@pytest.mark.parametrize(
    ("schema", "is_required"),
    [
        ({"$ref": "#/$defs/Node", "$defs": {"Node": NEEDS}}, True),
        ({"$ref": "#/$defs/a~1b%20c/anyOf/0", "$defs": {"a/b c": {"anyOf": [NEEDS]}}}, True),
        ({"allOf": [{}, NEEDS]}, True),
        ({"anyOf": [NEEDS, NEEDS]}, True),
        ({"oneOf": [NEEDS, {"allOf": [NEEDS]}]}, True),
        ({"anyOf": [NEEDS, {}]}, False),
        ({"anyOf": [NEEDS, True]}, False),
        ({"$ref": "#/$defs/Absent", "oneOf": []}, False),
        ({"$ref": "#/$defs/A", "$defs": {"A": {"allOf": [{"$ref": "#/$defs/A"}] * 2}}}, False),
    ],
)
def test_a_required_parameter_may_lie_behind_a_reference_or_a_union(schema, is_required):
    tool = {"functionDeclarations": [{"name": "remove", "parametersJsonSchema": schema}]}
    request = Request.streaming(BASE_URL, {"model": "m", "tools": [tool]}, dialect="gemini")
    verdict = validate_response(
        Answer(tool_calls=[("remove", {})]).stream("gemini"), request=request
    )
    assert verdict.failure == ("incomplete_tool_call" if is_required else None)


def test_nothing_is_left_out_without_the_terminal_event():
    verdict = validate_fragments(
        "{}", ARGUMENTS, ending=(FINISH, USAGE), head=HTTP2, contracts=[CONTRACT]
    )
    assert verdict.observation.contract_check == "C7"


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ([call("{'path': '/a'}")], "bad_json"),
        ([call("[1]")], "bad_json"),
        ([call('{"path": "/a",}')], "bad_json"),
        ([call('{"path": "/')], "cut"),
        ([call("")], "cut"),
        ([call("{}"), fragment('{"path')], "cut"),
        ([], "cut"),
        ([call("{]"), call("{", id="c2", index=1)], "cut"),
        ([call(id=None)], "fragments"),
        ([call(name=None)], "fragments"),
        ([call("{"), call(id=None, index=1)], "fragments"),
        ([call(), call(index=1)], "fragments"),
        ([call("{]"), b'ata: {"a": 1}\n\n'], "fragments"),
    ],
)
def test_the_cause_tells_bad_json_from_a_truncation(parts, cause):
    verdict = validate_response(*parts, FINISH, DONE)
    assert (verdict.failure, verdict.cause) == ("incomplete_tool_call", cause)
    assert verdict.error == "a tool call is incomplete or contradicts itself"


@pytest.mark.parametrize(
    ("parts", "failure"),
    [
        ([chunk(finish_reason="stop"), DONE], None),
        ([chunk(finish_reason="pause_turn"), DONE], None),
        ([chunk(finish_reason="novel"), DONE], "truncated_by_provider"),
        ([chunk(finish_reason="length"), DONE], "truncated_by_provider"),
        ([chunk(finish_reason="content_filter"), DONE], "truncated_by_provider"),
        (
            [chunk(finish_reason="length"), chunk(finish_reason="stop"), DONE],
            "truncated_by_provider",
        ),
        ([chunk(finish_reason="stop"), USAGE, DONE], "truncated_by_provider"),
        ([chunk(finish_reason="stop")], "missing_end_marker"),
    ],
)
def test_require_complete_text(parts, failure):
    request = build_request(max_tokens=5)
    assert validate_response(text("rm -r /"), *parts, request=request).ok
    verdict = validate_response(
        text("rm -r /"), *parts, request=request, policy=Policy(require_complete_text=True)
    )
    assert (verdict.failure, verdict.text) == (failure, "rm -r /")
    if failure == "truncated_by_provider":
        assert verdict.error == "the provider stopped the model before its text was done"


def test_strict_sets_every_flag_but_require_response():
    flags = dataclasses.asdict(Policy.strict())
    assert flags == {**dict.fromkeys(flags, True), "require_answer": False}


@pytest.mark.parametrize(
    ("dialect", "choice", "is_forced"),
    [
        ("chat", "required", True),
        ("chat", {"type": "function", "function": {"name": "now"}}, True),
        ("chat", {"type": "allowed_tools", "allowed_tools": {"mode": "required"}}, True),
        ("chat", {"type": "allowed_tools", "allowed_tools": {"mode": "auto"}}, False),
        ("chat", "auto", False),
        ("messages", {"type": "any"}, True),
        ("messages", {"type": "tool", "name": "now"}, True),
        ("messages", {"type": "auto"}, False),
        ("responses", "required", True),
        ("responses", {"type": "function", "name": "now"}, True),
        ("responses", {"type": "web_search"}, False),
    ],
)
def test_a_forced_call_that_never_began(dialect, choice, is_forced):
    request = Request.streaming(BASE_URL, {"tool_choice": choice}, dialect=dialect)
    assert unpack(request)[0].forces_call == is_forced
    verdict = validate_response(*Answer("Hi.").events(dialect)[:2], request=request)
    assert verdict.failure == "missing_end_marker"


def test_a_model_may_finish_without_the_forced_call():
    request = build_request(tool_choice="required")
    assert (
        validate_response(text("No."), chunk(finish_reason="stop"), request=request).state
        == "unconfirmed"
    )
    assert validate_response(text("No."), USAGE, DONE, request=request).state == "completed"


@pytest.mark.parametrize("dialect", ALL_DIALECTS)
def test_changing_a_released_call_does_not_change_the_turn(dialect):
    answer = Answer(tool_calls=[("remove", {"paths": ["/a"]})])
    verdict = validate_response(answer.stream(dialect), request=None, dialect=dialect)
    verdict.tool_calls[0].arguments["paths"].append("/b")
    verdict.to_messages()[0].clear()
    turn = validate_response(answer.stream(dialect), request=None, dialect=dialect).to_messages()
    assert verdict.to_messages() == turn and get_tool_calls(verdict) != answer.tool_calls
    assert (
        pickle.loads(pickle.dumps(verdict)).to_messages() == deepcopy(verdict).to_messages() == turn
    )


@pytest.mark.parametrize(
    ("field", "failure"),
    [({"prompt": {"id": "p"}}, None), ({"previous_response_id": "r"}, "invalid_arguments")],
)
def test_a_stored_prompt_allows_an_undeclared_name_and_a_stored_history_does_not(field, failure):
    request = Request("https://h", {"model": "m", **field}, dialect="responses")
    body = Answer(tool_calls=[("remove", {})]).stream("responses")
    assert validate_response(body, request=request, policy=Policy.strict()).failure == failure
