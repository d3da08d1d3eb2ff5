"""The rules for well-formed calls that show a loss or a repetition, and the names of all rules."""

import json
import re

import pytest

from sse_machine import Limits, Policy, Request, Rule
from sse_machine._request import unpack
from sse_machine._stored.capture import CaptureWriter, RecordingMachine, read_capture
from sse_machine._types.rules import RULE_OUTCOMES
from sse_machine.testing import Answer
from tests.sse_machine.validator.cases import (
    FORBIDDING_FIELDS,
    JSON_FIELDS,
    SERIAL_FIELDS,
    build_request,
    each_dialect,
    each_mode,
    get_rule,
    validate,
)
from tests.support import (
    BASE_URL,
    DONE,
    FINISH,
    call,
    data,
    fragment,
    get_tool_calls,
    validate_response,
)

CALL = ("remove", {"path": "/a", "force": True})
THREE_CALLS = Answer("On it.", tool_calls=[("remove", {"path": path}) for path in "abc"])


@pytest.mark.parametrize("dialect", SERIAL_FIELDS)
@each_mode
def test_identical_calls_are_rejected_where_parallel_calls_are_forbidden(dialect, streamed):
    repeated = Answer(tool_calls=[CALL, ("remove", {"force": True, "path": "/a"})])
    verdict = validate(repeated, dialect, streamed, SERIAL_FIELDS[dialect])
    assert (verdict.observation.rule, verdict.retryable) == ("repeated_call", True)
    assert validate(repeated, dialect, streamed).ok
    for calls in ([CALL], [CALL, ("remove", {"path": "/a", "force": 1})]):
        assert validate(Answer(tool_calls=calls), dialect, streamed, SERIAL_FIELDS[dialect]).ok


@pytest.mark.parametrize("dialect", ["messages", "interactions", "cohere"])
def test_a_skipped_index_shows_a_lost_call(dialect):
    events = THREE_CALLS.events(dialect)
    indexes = [
        json.loads(event.partition(b"data:")[2].replace(b"[DONE]", b"{}")).get("index")
        for event in events
    ]
    last_index = max(index or 0 for index in indexes)
    remaining = [
        event for event, index in zip(events, indexes, strict=True) if index != last_index - 1
    ]
    verdict = validate_response(*remaining, request=build_request(dialect))
    assert (verdict.observation.rule, verdict.retryable) == ("index_gap", True)
    shifted = re.sub(rb'"index": ?', b'"index":1', b"".join(events))
    assert len(validate_response(shifted, request=build_request(dialect)).tool_calls) == 3


def build_counted_chunk(count, delta=None):
    choices = [{"index": 0, "delta": delta}] if delta else []
    usage = None if count is None else {"prompt_tokens": 9, "completion_tokens": count}
    return data({"choices": choices, "usage": usage})


ROLE, WORD = {"role": "assistant"}, {"content": "a"}


@pytest.mark.parametrize(
    ("chunks", "is_running"),
    [
        ([(0, ROLE), (1, WORD)], True),
        ([(None, ROLE), (1, WORD), (2, WORD), (3, WORD)], True),
        ([(None, ROLE), (1, WORD), (2, None)], True),
        ([(None, ROLE), (1, WORD), (None, WORD)], True),
        ([(None, ROLE), (None, WORD), (2, None)], False),
        ([(0, ROLE), (0, WORD), (0, WORD), (2, None)], False),
        ([(None, WORD), (2, None), (2, None)], False),
    ],
)
def test_a_running_count_does_not_replace_the_finish_reason(chunks, is_running):
    events = [build_counted_chunk(*each) for each in chunks]
    assert validate_response(*events, DONE).observation.rule == (
        "running_output_count" if is_running else None
    )
    assert validate_response(*events, call(), FINISH, DONE).ok


def test_a_running_count_is_recognized_in_messages_and_ollama():
    word = data(
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a"}}
    )
    first, second = (data({"type": "message_delta", "usage": {"output_tokens": n}}) for n in (1, 2))
    terminal_event, request = data({"type": "message_stop"}), build_request("messages")
    assert validate_response(word, first, terminal_event, request=request).ok
    for events in ([word, first, word], [word, first, word, second]):
        assert (
            validate_response(*events, terminal_event, request=request).observation.rule
            == "running_output_count"
        )
    lines = [
        b'{"message": {"content": "a"}, "done": false, "eval_count": %d}\n' % n for n in (1, 2)
    ]
    verdict = validate_response(*lines, b'{"done": true}\n', request=build_request("ollama"))
    assert verdict.observation.rule == "running_output_count"


@pytest.mark.parametrize(
    ("events", "is_released"),
    [
        ([call(None, "clear_cache"), fragment(""), FINISH], True),
        ([call("", "clear_cache"), fragment(" ", "clear_cache"), FINISH], True),
        ([call("", "clear_cache"), FINISH], False),
        ([call("", "clear_cache"), fragment(), FINISH], False),
        ([call("", "clear_cache"), fragment(""), build_counted_chunk(5)], False),
        ([call("", "remove"), fragment(""), FINISH], False),
        ([call("", "undeclared"), fragment(""), FINISH], False),
    ],
)
def test_a_blank_delta_is_empty_arguments_if_no_parameter_is_required(events, is_released):
    verdict = validate_response(*events, DONE, request=build_request("chat"))
    assert get_tool_calls(verdict) == [("clear_cache", {})] * is_released


@pytest.mark.parametrize(
    ("first", "others", "is_released"),
    [
        (call("", "clear"), [fragment("", "_"), fragment("{}", "cache")], True),
        (call("", "clear"), [fragment("{}", "_all")], False),
        (call("", "remove"), [fragment("{}", "clear_cache")], False),
        (call("{", "clear"), [fragment("}", "_cache")], False),
    ],
)
def test_name_fragments_are_joined_if_only_the_result_is_declared(first, others, is_released):
    verdict = validate_response(first, *others, FINISH, DONE, request=build_request("chat"))
    assert get_tool_calls(verdict) == [("clear_cache", {})] * is_released
    assert verdict.observation.rule == (None if is_released else "identity_changed")


@pytest.mark.parametrize(
    ("dialect", "fields"),
    [
        ("messages", {"thread": {"type": "continue"}}),
        ("messages", {"tools": [{"type": "browser_toolset_1"}]}),
        ("gemini", {"cachedContent": "cachedContents/1"}),
        ("gemini", {"tools": [{"computerUse": {}}]}),
        ("responses", {"prompt": {"id": "p"}}),
        ("converse", {"promptVariables": {}}),
    ],
)
def test_no_policy_checks_the_names_of_stored_tools(dialect, fields):
    answer, policy = Answer(tool_calls=[("click", {"x": 1})]), Policy.strict()
    assert get_rule(answer, dialect, policy=policy) == "schema_mismatch"
    assert get_rule(answer, dialect, fields=fields, policy=policy) is None


def test_a_call_to_a_stored_tool_without_any_delta_has_lost_its_input():
    events = [
        each for each in Answer(tool_calls=[CALL]).events("messages") if b"partial_json" not in each
    ]
    request = Request(BASE_URL, {"thread": {"type": "continue"}}, dialect="messages")
    assert validate_response(*events, request=request).observation.rule == "blank_arguments"


@pytest.mark.parametrize(
    "code",
    ["bio_policy", "misalignment_policy_violation", "data_residency_mismatch", "image_too_small"],
)
def test_a_safety_stop_or_an_invalid_image_is_not_retryable(code):
    assert not validate_response(data({"error": {"code": code, "type": "server_error"}})).retryable


@pytest.mark.parametrize(
    ("answer", "fields", "rule"),
    [
        (Answer("[1"), JSON_FIELDS, "truncated_json"),
        (Answer(tool_calls=[CALL, CALL]), SERIAL_FIELDS, "repeated_call"),
        (Answer("<function=remove>"), FORBIDDING_FIELDS, None),
    ],
)
def test_a_capture_keeps_the_constraints_of_the_request(answer, fields, rule):
    writer, spec = CaptureWriter(), unpack(build_request("chat", fields=fields["chat"])).spec
    machine = RecordingMachine(spec, (), Policy(), Limits(), writer)
    machine.feed(answer.stream())
    replayed = read_capture(writer.take()).replay((), Policy())
    assert (replayed, replayed.observation.rule) == (machine.verdict, rule)


@each_dialect
@each_mode
def test_every_rejection_names_a_rule_of_its_failure(dialect, streamed):
    request = build_request(dialect, streamed)
    for form in Answer(tool_calls=[CALL], piece_size=20).damaged(dialect, streamed=streamed):
        verdict = validate_response(form.body, request=request)
        assert RULE_OUTCOMES[verdict.observation.rule] == (verdict.failure, verdict.cause), (
            form.name
        )


def test_every_rule_has_a_failure():
    assert {*RULE_OUTCOMES, Rule.UNKNOWN} == set(Rule)
