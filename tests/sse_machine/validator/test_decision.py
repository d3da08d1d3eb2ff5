import pytest

from sse_machine import Cause, Failure, Policy, Request, ResponseHead
from tests.support import (
    BASE_URL,
    DONE,
    FINISH,
    STOP,
    TERMINAL_EVENT_ONLY,
    call,
    chunk,
    data,
    get_tool_calls,
    text,
    validate_response,
)

STRICT = Policy(require_finish_reason=True, require_end_marker=True, require_valid_arguments=True)
LENGTH = chunk(finish_reason="length")
OTHER_CHOICE = data({"choices": [{"index": 1, "delta": {"tool_calls": [{}]}}]})


@pytest.mark.parametrize(
    ("parts", "state", "basis"),
    [
        ([call(), FINISH, DONE], "released", "done_marker"),
        ([text("Hi"), LENGTH, DONE], "completed", "done_marker"),
        ([text("Hi"), STOP, b"{ stray\n"], "unconfirmed", None),
    ],
)
def test_the_verdicts_that_are_ok(parts, state, basis):
    verdict = validate_response(*parts, head=ResponseHead(200, "2", {"retry-after": "1"}))
    assert (verdict.state, verdict.completion_basis, verdict.ok) == (state, basis, True)
    assert (verdict.error, verdict.retryable, verdict.retry_after) == (None, False, None)
    assert verdict.observation.completion_basis == basis


@pytest.mark.parametrize(
    ("parts", "failure"),
    [
        ([call("[" * 300), OTHER_CHOICE, LENGTH], "limit_exceeded"),
        ([call("{"), OTHER_CHOICE, LENGTH], "missing_end_marker"),
        ([text("Hi")], "missing_end_marker"),
        ([call("{"), OTHER_CHOICE, LENGTH, DONE], "multiple_choices"),
        ([call("{"), LENGTH, DONE], "truncated_by_provider"),
        ([call("{"), DONE], "incomplete_tool_call"),
        ([call("{}"), DONE], "missing_finish_reason"),
        ([call("{}"), FINISH, DONE], "invalid_arguments"),
        ([call("{}", "undeclared"), FINISH, DONE], "invalid_arguments"),
        ([call(), FINISH, DONE], None),
        ([text("Hi"), DONE], "missing_finish_reason"),
        ([text("Hi"), STOP, DONE], None),
    ],
)
def test_the_first_failure_that_applies_wins(parts, failure):
    assert validate_response(*parts, policy=STRICT).failure == failure


def test_arguments_are_not_validated_by_default():
    assert validate_response(call("{}", "undeclared"), FINISH, DONE).state == "released"


def test_arguments_cannot_be_valid_without_a_request():
    assert (
        validate_response(call(), FINISH, DONE, request=None, policy=STRICT).failure
        == "invalid_arguments"
    )


def test_the_missing_terminal_event_is_described():
    assert validate_response(call()).error == "tool call stream ended before [DONE]"
    assert validate_response(text("Hi"), policy=STRICT).error == "stream ended before [DONE]"


@pytest.mark.parametrize(
    ("reason", "native", "is_truncated", "finish_class"),
    [
        ("TOOL_CALLS", "stop", False, "tool_calls"),
        ("function_call", None, False, "tool_calls"),
        ("eos", "anything", False, "stop"),
        ("", None, False, "none"),
        ("length", None, True, "length"),
        ("content_filter", None, True, "content_filter"),
        ("novel", None, True, "other"),
        ("tool_calls", "MAX_TOKENS", True, "tool_calls"),
        (None, "malformed_function_call", True, "none"),
    ],
)
def test_a_provider_that_stopped_the_model(reason, native, is_truncated, finish_class):
    finish = chunk(finish_reason=reason, native_finish_reason=native)
    verdict = validate_response(call(), finish, DONE, policy=TERMINAL_EVENT_ONLY)
    assert verdict.failure == ("truncated_by_provider" if is_truncated else None)
    assert verdict.observation.finish_class == finish_class and not verdict.retryable
    assert (
        validate_response(call(), finish, FINISH, DONE).ok is not is_truncated
    )  # a later reason does not clear it
    assert validate_response(call(), finish).retryable is not is_truncated


@pytest.mark.parametrize("blank", ["", " \n", "null", None])
@pytest.mark.parametrize(
    ("parameters", "is_released"),
    [
        (None, True),
        ({"type": "object", "properties": {}, "additionalProperties": False}, True),
        ({"properties": {"scope": {}}}, False),
        ({"additionalProperties": True}, False),
        ({"additionalProperties": {}}, False),
        ({"$ref": "#/$defs/Options"}, False),
    ],
)
def test_blank_arguments_count_only_for_a_tool_that_takes_none(blank, parameters, is_released):
    request = Request(BASE_URL, {"tools": [{"function": {"name": "a", "parameters": parameters}}]})
    verdict = validate_response(call(blank, "a"), FINISH, DONE, request=request)
    assert get_tool_calls(verdict) == ([("a", {})] if is_released else [])
    assert not validate_response(call(blank, "undeclared"), FINISH, DONE, request=request).ok


@pytest.mark.parametrize("cause", list(Cause))
def test_each_cause_has_its_own_message(cause):
    def build_failure(cause):
        return validate_response(ending=lambda machine: machine.fail(Failure.CONNECT_ERROR, cause))

    assert build_failure(cause).error.startswith(f"{build_failure(None).error}: ")
    assert build_failure(cause).to_dict()["cause"] == cause.value
    assert build_failure(cause).retryable is (cause not in ("certificate", "trust_store"))
