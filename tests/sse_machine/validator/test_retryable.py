"""`retryable` and `retry_after` follow the providers' own advice."""

import json

import pytest

from sse_machine import ResponseHead
from tests.support import call, data, text, validate_response


def validate_error_status(status, error=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return validate_response(
        json.dumps(error or {}).encode(), head=ResponseHead(status, "2", headers)
    )


@pytest.mark.parametrize(
    ("status", "advice", "retryable"),
    [
        (409, "", True),
        (400, "", False),
        (400, "true", True),
        (400, "TRUE", True),
        (503, "false", False),
        (429, "false", False),
        (503, "maybe", True),
        (401, "true", False),
        (600, "", False),
    ],
)
def test_an_error_status(status, advice, retryable):
    assert validate_error_status(status, x_should_retry=advice).retryable is retryable


def test_advice_on_a_success_says_nothing_of_a_later_truncation():
    assert validate_response(
        call(), head=ResponseHead(200, "2", {"x-should-retry": "false"})
    ).retryable


@pytest.mark.parametrize(
    ("error", "retryable"),
    [
        ({"error": {"code": "rate_limit_exceeded", "message": "Add credit to raise it."}}, True),
        (
            {"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Quota a minute"}},
            True,
        ),
        ({"error": {"code": "insufficient_quota"}}, False),
        ({"error": {"type": "exceeded_current_quota_error"}}, False),
        ({"error": {"code": "credit_balance_exhausted"}}, False),
        ({"error": {"code": "1113", "message": "Insufficient balance. Recharge."}}, False),
        ({"error": {"code": 429, "type": "insufficient_quota"}}, False),
        ({"base_resp": {"status_code": 1008}}, False),
        ({"base_resp": {"status_code": 1002}}, True),
    ],
)
def test_a_429_is_retryable_unless_the_quota_is_exhausted(error, retryable):
    assert validate_error_status(429, error).retryable is retryable
    assert validate_response(text("a"), data(error)).retryable is retryable


@pytest.mark.parametrize(
    ("code", "retryable"),
    [
        *((code, True) for code in (1000, 1001, "1002", 1024, 1033, 1039)),
        *((code, False) for code in (1004, 1008, 1026, 1027, "2013", 2049, 2056)),
    ],
)
def test_a_numeric_code_has_its_documented_meaning(code, retryable):
    error = {"base_resp": {"status_code": code, "status_msg": "x"}}
    assert validate_response(json.dumps(error).encode()).retryable is retryable
    assert validate_response(text("a"), data(error)).retryable is retryable


def test_an_unknown_numeric_code_is_retryable_only_once_the_stream_has_begun():
    error = {"base_resp": {"status_code": 7777}}
    assert (
        validate_response(data(error)).retryable
        and not validate_response(json.dumps(error).encode()).retryable
    )


@pytest.mark.parametrize(
    ("milliseconds", "seconds"), [("1500", 1.5), ("0", 0), ("2.5", 0.0025), ("soon", 7), ("-1", 7)]
)
def test_retry_after_ms_comes_first(milliseconds, seconds):
    assert (
        validate_error_status(429, retry_after_ms=milliseconds, retry_after="7").retry_after
        == seconds
    )


@pytest.mark.parametrize(
    ("body", "is_retryable"),
    [(b": ping\n\n", True), (b"event: messa", True), (b"<html>", False), (b'{"a": 1}', False)],
)
def test_a_stream_that_ends_before_its_first_data_is_a_truncation(body, is_retryable):
    verdict = validate_response(body)
    assert (verdict.failure, verdict.retryable) == ("not_event_stream", is_retryable)


def test_a_failed_interaction_reports_the_first_of_its_errors():
    errors = [{"code": "internal", "message": "First."}, {"code": "other", "message": "Second."}]
    interaction = {"id": "i1", "status": "failed", "errors": errors}
    event = data({"event_type": "interaction.completed", "interaction": interaction})
    verdict = validate_response(event, request=None, dialect="interactions")
    assert (verdict.failure, verdict.provider_error.message) == ("provider_error", "First.")
