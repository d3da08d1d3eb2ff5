"""The last structure seen, and errors in every form that providers use."""

import pytest

from sse_machine import Failure, ResponseHead
from tests.support import DONE, FINISH, HTTP2, call, chunk, data, text, validate_response


@pytest.mark.parametrize(
    ("tail", "kind", "count", "outcome"),
    [
        (b"", "json_frame", 2, "clean_eof"),
        (b"data:  [DONE] \n\n", "done_literal", 3, "done_marker"),
        (b"data:[DONE]", "done_literal", 3, "done_marker"),
        (b"event: message\ndata: [DONE]\n\n", "done_literal", 3, "done_marker"),
        (b":a\n:b\n", "comment", 4, "clean_eof"),
        (b":a\n\ndata: {}", "json_frame", 4, "clean_eof"),
        (b":\n" * 10_001, "comment", 10_000, "clean_eof"),
        (b"event: ping\ndata: tick\n\n", "comment", 3, "clean_eof"),
        (b"id: 4\n\nretry: 5\n\nevent: x\n\n", "json_frame", 2, "clean_eof"),
        (b"gateway gone\n", "unknown", 3, "clean_eof"),
        (b"data:\n\n", "empty_data", 3, "invalid_frame"),
        (b"da", "partial_frame", 3, "invalid_frame"),
        (b"data: [DONE]\nev", "partial_frame", 3, "invalid_frame"),
        (b'data: {"choices": 3}\n\n', "json_frame", 3, "invalid_frame"),
        (
            b'data: {"choices": [{"delta": {"content": "\xff"}}]}\n\n',
            "json_frame",
            3,
            "invalid_frame",
        ),
        (b'data: {"skipped": "\xff"}\n\n', "json_frame", 3, "clean_eof"),
    ],
)
def test_the_tail(tail, kind, count, outcome):
    observation = validate_response(call(), FINISH, tail).observation
    assert (
        observation.tail_event_kind,
        observation.tail_event_count,
        observation.read_outcome,
    ) == (
        kind,
        count,
        outcome,
    )


def test_every_prefix_of_a_frame_is_partial():
    frame = '{"a": [-1.5e+3, true, false, null, "é\\n\\u00e9\\ud83d\\ude00"], "b": {}}'.encode()
    for truncated in [frame[:size] for size in range(1, len(frame))] + [b"[", b"[DON"]:
        assert (
            validate_response(b"data: " + truncated).observation.tail_event_kind == "partial_frame"
        ), truncated


@pytest.mark.parametrize(
    "frame",
    [b"OK", b"[1]", b"7", b"{]", b'{"a" 1', b"{}{}", b'{"a": tx', b'"\\q', b"9" * 4400],
)
def test_what_no_more_bytes_could_complete_is_not_partial(frame):
    verdict = validate_response(b"data: " + frame + b"\n\n", call(), DONE)
    assert verdict.failure == "invalid_frame"
    assert verdict.observation.tail_event_kind == "unknown_non_json"


def test_an_unclosed_event_does_not_count_after_a_read_error():
    verdict = validate_response(
        call(), b"data: [DONE]\n", ending=lambda m: m.fail(Failure.READ_ERROR)
    )
    assert (verdict.failure, verdict.observation.tail_event_count) == ("read_error", 1)


@pytest.mark.parametrize(
    ("report", "message", "code", "retryable"),
    [
        (data({"error": {"message": "m", "code": 503}}), "m", 503, True),
        (data({"error": {"message": "m", "code": "400"}}), "m", "400", False),
        (data({"error": {"code": "odd", "type": "invalid_request_error"}}), None, "odd", False),
        (data({"error": {"type": "OVERLOADED"}}), None, "OVERLOADED", True),
        (data({"error": "m\ud83d", "choices": 5}), "m\ufffd", None, True),
        (data({"base_resp": {"status_code": 1002, "status_msg": "m"}}), "m", 1002, True),
        (chunk(error={"message": "m"}), "m", None, True),
        (chunk(finish_reason="ERROR"), None, "ERROR", True),
        (b"event: error\ndata: plain words\n\n", "plain words", None, True),
        (b"event: error\ndata: " + b"[" * 300 + b"\n\n", "[" * 300, None, True),
        (b"event: error\n\n", None, None, True),
        (b'error: {"message": "m", "code": 500}\n', "m", 500, True),
        (b'{"error": {"message": "m"}}\n', "m", None, True),
    ],
)
def test_a_later_terminal_event_does_not_clear_an_error(report, message, code, retryable):
    verdict = validate_response(call(), report, DONE)
    assert (verdict.failure, verdict.retryable) == ("provider_error", retryable)
    assert (verdict.provider_error.message, verdict.provider_error.code) == (message, code)


@pytest.mark.parametrize(
    "harmless",
    [{"error": None}, {"error": {}}, {"base_resp": {"status_code": 0}}, {"choices": None}],
)
def test_an_empty_error_is_none(harmless):
    assert validate_response(data(harmless), call(), FINISH, DONE).state == "released"


@pytest.mark.parametrize(
    ("body", "failure", "retryable"),
    [
        (b"", "not_event_stream", True),
        (b"\xef", "not_event_stream", False),
        (b"<html>\n</html>", "not_event_stream", False),
        (b'{"choices": []}', "not_event_stream", False),
        (b": only a comment\n\n", "not_event_stream", True),
        (b'{\n "error": {\n  "code": 1008\n }\n}', "provider_error", False),
        (b'{"error": {"type": "Rate_Limit"}}', "provider_error", True),
    ],
)
def test_a_body_with_no_event(body, failure, retryable):
    verdict = validate_response(body, head=HTTP2)
    assert (verdict.failure, verdict.retryable) == (failure, retryable)


@pytest.mark.parametrize(
    ("status", "retryable"),
    [(199, False), (302, False), (401, False), (408, True), (429, True), (500, True), (600, False)],
)
def test_an_error_status_hides_any_stream(status, retryable):
    verdict = validate_response(text("Hi"), call(), DONE, head=ResponseHead(status, "2", {}))
    assert (verdict.failure, verdict.retryable, verdict.text) == ("http_status", retryable, "")
    observation = verdict.observation
    assert (observation.read_outcome, observation.body_boundary.eof_seen) == ("not_read", False)


@pytest.mark.parametrize("body", [b'{"error": {"message": "m"}}', b'[{"error": "m"}]', b" m\n"])
def test_an_error_body_gives_the_providers_message(body):
    assert validate_response(body, head=ResponseHead(400, "2", {})).provider_error.message == "m"


NOW = "Sun, 06 Nov 1994 08:49:37 GMT"


@pytest.mark.parametrize(
    ("value", "date", "seconds"),
    [
        ("7", "", 7),
        (" 0.5 ", "", 0.5),
        ("Sun, 06 Nov 1994 08:50:07 GMT", NOW, 30),
        ("Sun Nov  6 08:49:38 1994", NOW, 1),
        ("Friday, 06-Nov-26 08:49:39 GMT", "Fri, 06 Nov 2026 08:49:37 GMT", 2),
        ("Sat, 05 Nov 1994 08:49:37 GMT", NOW, 0),
        ("Sun, 31 Feb 1994 08:49:37 GMT", NOW, None),
        ("Sun, 06 Nov 1994 09:49:40 +0100", NOW, 3),
        ("Sun, 06 Nov 99999999999999999999 08:49:37 GMT", NOW, None),
        ("Sun, 06 Nov 1994 08:49:37 +9999", NOW, None),
        (NOW, "", None),
        ("-1", NOW, None),
    ],
)
def test_retry_after(value, date, seconds):
    head = ResponseHead(429, "2", {"Retry-After": value, "Date": date})
    assert validate_response(head=head).retry_after == seconds


@pytest.mark.parametrize("rest", [[], [text("b")], [text("b"), DONE], [text("b"), b"junk\n", DONE]])
def test_an_error_over_several_lines_is_not_cleared_by_what_follows(rest):
    verdict = validate_response(text("a"), b'{\n "error": {\n  "code": 503\n }\n}\n', *rest)
    assert (verdict.failure, verdict.retryable) == ("provider_error", True)


def test_the_tail_of_nothing_and_of_a_frame_that_is_too_deep():
    assert validate_response().observation.tail_event_kind == "none"
    exceeds_depth = b'data: {"a": %b}\n\n' % (b"[" * 300 + b"]" * 300)
    assert validate_response(exceeds_depth).observation.tail_event_kind == "unknown"
