"""Non-streaming responses: one JSON document in place of a stream."""

import codecs
import gzip
import json

import pytest

from sse_machine import Failure, Limits, Policy, Request, ResponseHead, TextDelta
from sse_machine.testing import Answer
from sse_machine.testing._answer import reply_of
from sse_machine.testing._scripts import find_script
from tests.support import (
    ALL_DIALECTS,
    ANSWER,
    BASE_URL,
    BODY,
    CALLS,
    CONTRACT,
    HTTP2,
    get_tool_calls,
    run_response,
    validate_response,
)

NON_STREAMING_REQUEST = Request.whole(BASE_URL, BODY)


def build_document(answer=ANSWER, dialect="chat"):
    return json.dumps(find_script(dialect).document(reply_of(answer))).encode()


def build_request(dialect):
    return Request.whole(BASE_URL, {"model": "m"}, dialect=dialect)


@pytest.mark.parametrize("dialect", ALL_DIALECTS)
@pytest.mark.parametrize("start", [b"", b"\n \t\r\n", codecs.BOM_UTF8, codecs.BOM_UTF8 + b" \n"])
def test_a_document_is_validated_at_its_end(dialect, start):
    body = start + build_document(dialect=dialect) + b"\n"
    verdict = validate_response(body, request=build_request(dialect), head=HTTP2)
    assert (get_tool_calls(verdict), verdict.completion_basis) == (CALLS, "whole_document")
    observation = verdict.observation
    assert (
        observation.read_outcome,
        observation.tail_event_kind,
        observation.tail_event_count,
    ) == (
        "clean_eof",
        "json_frame",
        1,
    )
    assert not verdict.stream_complete and verdict.usage.output_tokens == 5
    events = run_response([body], build_request(dialect))
    assert [event for event in events if isinstance(event, TextDelta)] == [TextDelta(ANSWER.text)]


@pytest.mark.parametrize("dialect", ALL_DIALECTS)
def test_every_truncation_of_a_document_is_a_partial_frame(dialect):
    body = b" " + build_document(dialect=dialect)
    for size in range(1, len(body)):
        verdict = run_response([body[:size]], build_request(dialect))[-1]
        outcome = verdict.failure, verdict.observation.tail_event_kind, verdict.retryable
        assert outcome == ("invalid_frame", "partial_frame", True), size


@pytest.mark.parametrize("dialect", ALL_DIALECTS)
def test_a_document_needs_a_clean_end(dialect):
    verdict = validate_response(
        build_document(dialect=dialect),
        request=build_request(dialect),
        ending=lambda machine: machine.fail(Failure.READ_ERROR),
    )
    assert (verdict.failure, verdict.tool_calls) == ("read_error", ())


@pytest.mark.parametrize("actual", ALL_DIALECTS)
@pytest.mark.parametrize("expected", ALL_DIALECTS)
def test_a_document_in_another_dialect_is_never_ok(actual, expected):
    for answer in (Answer("Hi."), ANSWER):
        verdict = run_response([build_document(answer, actual)], build_request(expected))[-1]
        assert verdict.ok == (actual == expected)


@pytest.mark.parametrize(
    ("body", "failure", "retryable"),
    [
        (b"", "not_event_stream", True),
        (b"<html>\n<p>Sign in.</p>\n</html>", "not_event_stream", False),
        (b"\xef\xbb<", "not_event_stream", False),
        (build_document() + build_document(), "invalid_frame", True),
        (b'{"error": {"message": "No."}}', "provider_error", False),
        (b'{"error": {"type": "server_error"}}', "provider_error", True),
        (b'[{"error": {"code": 503}}]', "provider_error", True),
    ],
)
def test_what_is_not_one_response(body, failure, retryable):
    verdict = validate_response(body, request=NON_STREAMING_REQUEST)
    assert (verdict.failure, verdict.retryable) == (failure, retryable)


def test_a_plain_request_still_expects_a_stream():
    request = Request(BASE_URL, {**BODY, "stream": False})
    assert (
        request.streamed
        and validate_response(build_document(), request=request).failure == "not_event_stream"
    )


def test_a_non_streaming_request_asks_for_a_document():
    request = Request.whole(BASE_URL, {**BODY, "stream": True, "stream_options": {"a": 1}})
    assert json.loads(request.content) == {**BODY, "stream": False} and not request.streamed
    assert dict(request.http_headers)["accept"] == "application/json"


@pytest.mark.parametrize("start", [b"", b"\n\n", b": wait\n\n"])
def test_a_stream_in_its_place_is_validated_as_a_stream_with_no_contract(start):
    options = {"request": NON_STREAMING_REQUEST, "head": HTTP2, "contracts": [CONTRACT]}
    assert validate_response(start + ANSWER.stream(), **options).completion_basis == "done_marker"
    assert (
        validate_response(start + ANSWER.stream().rstrip(), **options).completion_basis
        == "done_marker"
    )
    verdict = validate_response(*ANSWER.events()[:-1], **options)
    assert (verdict.failure, verdict.observation.contract_check) == ("missing_end_marker", None)


def test_a_document_is_bounded_by_content_and_a_stream_by_its_events():
    body = build_document(Answer("a" * 2000))
    assert validate_response(
        body, request=NON_STREAMING_REQUEST, limits=Limits(event_bytes=9, content_bytes=len(body))
    ).ok
    for too_large in (body, b" " * len(body), b"x" * len(body)):
        verdict = validate_response(
            too_large, request=NON_STREAMING_REQUEST, limits=Limits(content_bytes=len(body) - 1)
        )
        assert (verdict.failure, verdict.cause) == ("limit_exceeded", "content_bytes")
    stream = Answer("a" * 100).stream()
    assert validate_response(
        stream, request=NON_STREAMING_REQUEST, limits=Limits(content_bytes=len(stream) // 2)
    ).ok


def test_a_document_may_be_gzipped_and_may_not_be_too_deep():
    head = ResponseHead(200, "2", {"content-encoding": "gzip"})
    assert validate_response(
        gzip.compress(build_document()), request=NON_STREAMING_REQUEST, head=head
    ).tool_calls
    assert (
        validate_response(
            gzip.compress(build_document())[:-4], request=NON_STREAMING_REQUEST, head=head
        ).failure
        == "read_error"
    )
    assert (
        validate_response(
            build_document(), request=NON_STREAMING_REQUEST, limits=Limits(depth=3)
        ).cause
        == "depth"
    )


def test_every_flag_accepts_a_valid_document():
    assert (
        validate_response(
            build_document(), request=NON_STREAMING_REQUEST, policy=Policy.strict()
        ).state
        == "released"
    )
