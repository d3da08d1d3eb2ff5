"""The bytes that the relay writes for Gemini."""

import json
import tracemalloc

import pytest

from sse_machine import Limits, Policy, ResponseHead
from sse_machine._dialects.encoder import ErrorNotice
from sse_machine._types.spec import CallSpec
from tests.sse_machine.dialects.gemini.events import (
    CALL,
    CLOSE,
    CODE,
    OPEN,
    RM,
    SIGNED,
    STOP,
    build_args_chunk,
    build_candidate,
    build_chunk,
    build_open_string,
    build_partial_arg,
    build_text,
)
from tests.sse_machine.dialects.messages.fast_paths import build_relay, run_relay
from tests.sse_machine.downstream.relaying import SteppedRelay


def test_text_is_forwarded_immediately_and_all_from_the_first_call_waits_for_the_end():
    relay = build_relay("gemini")
    assert relay.feed(build_text("On") + build_text(" it"), 0) == build_text("On") + build_text(
        " it"
    )
    buffered = [
        OPEN,
        build_args_chunk(build_open_string("$.a", "x")),
        build_text("A"),
        build_args_chunk(build_partial_arg("$.a")),
        CLOSE,
        CALL,
        STOP,
    ]
    assert [relay.feed(each, now) for now, each in enumerate(buffered, 1)] == [b""] * len(buffered)
    assert relay.verdict is None
    relay.end()
    assert b"".join(relay.release(relay.verdict)) == b"".join(buffered)


def test_output_that_is_not_text_ends_the_wait_for_a_retry_and_counts_as_progress():
    relay = SteppedRelay(
        CallSpec(dialect="gemini", base_url=""), (), Policy(), Limits(), may_retry=True
    )
    relay.begin(ResponseHead(200, "1.1", {}))
    assert relay.feed(build_text("", **SIGNED), 0) == b""
    assert relay.feed(build_chunk(CODE, {"text": ""}), 0).startswith(build_text("", **SIGNED))
    counter = relay.machine.get_output_counter()
    relay.feed(build_chunk(CODE), 0)
    assert relay.machine.get_output_counter() > counter


def test_a_call_in_very_many_chunks_is_forwarded_unchanged():
    parts = [
        OPEN,
        *[build_args_chunk(build_open_string("$.a", "x"))] * 2000,
        build_args_chunk(build_partial_arg("$.a")),
        CLOSE,
        STOP,
    ]
    assert run_relay(build_relay("gemini"), parts) == b"".join(parts)


def test_each_event_becomes_one_data_line_and_a_comment_a_blank_one():
    non_canonical = b"id: 1\r\nevent: message\r\ndata:{\r\ndata: " + STOP.removeprefix(b"data: {")
    plain = b"data: { " + STOP.removeprefix(b"data: {")
    assert run_relay(build_relay("gemini"), [b": hi\n", non_canonical]) == b"\n\n" + plain


@pytest.mark.parametrize(("status", "name"), [(500, "UNAVAILABLE"), (499, "FAILED_PRECONDITION")])
def test_a_rejection_is_written_as_an_event_and_as_bare_json(status, name):
    relay, rejection = build_relay("gemini"), ErrorNotice(status, "read_error", "It was cut.")
    detail = {
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": "read_error",
        "domain": "sse-machine",
    }
    body = {
        "error": {"code": status, "message": "It was cut.", "status": name, "details": [detail]}
    }
    assert relay.error_body(rejection) == body
    line = json.dumps(body, separators=(",", ":")).encode()
    assert relay.error_events(rejection) == b"data: %b\n\n%b\n" % (line, line)


def relay_non_streaming(document):
    relay = SteppedRelay(
        CallSpec(dialect="gemini", base_url="", streamed=False, token_caps=(50,)),
        (),
        Policy(),
        Limits(),
    )
    relay.begin(ResponseHead(200, "1.1", {}))
    return run_relay(relay, [document]), relay.verdict.failure


def test_a_non_streaming_response_with_several_candidates_is_forwarded_if_each_is_valid():
    def build_document(reason):
        first = build_candidate({"text": "Hi"}, finishReason="STOP")
        return json.dumps(
            {"candidates": [first, build_candidate(RM, index=1, finishReason=reason)]}
        )

    valid = build_document("STOP").encode()
    assert relay_non_streaming(valid) == (valid, None)
    assert relay_non_streaming(build_document("MAX_TOKENS").encode()) == (
        b"",
        "truncated_by_provider",
    )
    twice = valid.replace(b'"path"', b'"path": "/", "path"')
    assert relay_non_streaming(twice) == (b"", "incomplete_tool_call")
    not_split = valid.replace(b'"index"', b'"avgLogprobs": NaN, "index"')
    assert relay_non_streaming(not_split) == (b"", "multiple_choices")


@pytest.mark.parametrize("rest", [b"", b'"functionCall": {'])
def test_a_truncated_non_streaming_response_is_rejected(rest):
    start = b'{"candidates": [{"content": {"parts": [{'
    assert relay_non_streaming(start + rest) == (b"", "invalid_frame")


def validate_candidates(count, **envelope):
    """The verdict on a non-streaming response in which only the last candidate has a call."""
    parts = [{"text": "a"}] * (count - 1) + [{"functionCall": {"name": "rm", "args": {"a": 1}}}]
    candidates = [
        {"index": index, "content": {"parts": [part]}, "finishReason": "STOP"}
        for index, part in enumerate(parts)
    ]
    spec = CallSpec(dialect="gemini", base_url="", streamed=False, token_caps=(50,))
    relay = SteppedRelay(spec, (), Policy(), Limits())
    relay.begin(ResponseHead(200, "1.1", {"content-type": "application/json"}))
    run_relay(relay, [json.dumps({"candidates": candidates, **envelope}).encode()])
    return relay.verdict


@pytest.mark.parametrize("key", ["modelVersion", "responseId", "usageMetadata", "promptFeedback"])
def test_the_envelope_of_the_candidates_is_not_copied_for_each(key):
    size = 200_000
    tracemalloc.start()
    try:
        verdict = validate_candidates(100, **{key: "y" * size})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert verdict.state == "released" and peak < 20 * size


def test_each_candidate_is_validated_with_the_responses_id_counts_and_errors():
    assert not validate_candidates(2, usageMetadata={"candidatesTokenCount": 50}).ok
    assert validate_candidates(2, responseId="r1").response_id == "r1"
    assert validate_candidates(2, error={"code": 503}).failure == "provider_error"
    assert not validate_candidates(2, promptFeedback={"blockReason": "SAFETY"}).ok


def test_more_candidates_than_any_api_allows_are_not_validated_one_by_one():
    assert validate_candidates(128).ok and not validate_candidates(129).ok
