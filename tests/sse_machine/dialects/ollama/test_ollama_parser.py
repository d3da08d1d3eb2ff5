"""The Ollama parser on lines and non-streaming responses, and Ollama requests."""

import json

import pytest

from sse_machine import (
    Failure,
    Limits,
    Policy,
    Request,
    ResponseHead,
    StreamMachine,
    TextDelta,
    ThinkingDelta,
    ToolProgress,
    Usage,
)
from sse_machine._classifier.requests import RequestKind, classify_request
from sse_machine._dialects import find_dialect
from sse_machine._dialects.tool_format import SentResult
from tests.sse_machine.dialects.ollama.events import (
    BODY,
    CALL,
    DONE,
    NON_STREAMING_REQUEST,
    REMOVE,
    REQUEST,
    build_calls,
    build_done,
    build_entry,
    build_line,
    build_text,
    encode_line,
    validate_response,
)
from tests.support import BASE_URL, PATH_SCHEMA, data, get_tool_calls, run_response

ENDED = {"done": True, "done_reason": "stop"}


def test_the_line_that_is_done_decides_immediately_and_its_own_message_counts():
    last = build_line(ENDED, thinking="Hm", content="!", tool_calls=[REMOVE])
    *events, verdict = StreamMachine(REQUEST).feed(build_text("On it") + last + b"junk\n")
    assert events == [
        TextDelta("On it"),
        ThinkingDelta("Hm"),
        TextDelta("!"),
        ToolProgress(0, "remove", '{"path":"/a"}'),
    ]
    assert (verdict.state, verdict.stream_complete) == ("released", True)
    assert (verdict.completion_basis, verdict.finish_reason) == ("done_marker", "stop")
    assert verdict.observation.tail_event_kind == "done_literal"
    [call] = verdict.tool_calls
    assert (call.id, call.kind, call.arguments) == (None, "function", {"path": "/a"})


VALID = {
    "a last line with no message": [CALL, encode_line(ENDED)],
    "a last line with no line end": [CALL, DONE.rstrip()],
    "another API's natural reason": [CALL, build_done("tool_calls")],
    "a reason in capitals": [CALL, build_done("STOP")],
    "an empty reason before the end": [build_calls(REMOVE, done_reason=""), DONE],
    "no calls, written out": [build_line(tool_calls=None), CALL, build_calls(), DONE],
    "fields that are not read": [build_calls(REMOVE, logprobs=[{"logprob": float("-inf")}]), DONE],
    "an empty error": [build_calls(REMOVE, error=""), DONE],
    "a BOM, blank lines and CRLF": [b"\xef\xbb\xbf \n", CALL.replace(b"\n", b"\r\n\r\n"), DONE],
    "a keep-alive": [b": ping\n", CALL, b"ping\n", DONE],
    "a key twice elsewhere": [CALL.replace(b'"done"', b'"done": false, "done"'), DONE],
}


@pytest.mark.parametrize("name", VALID)
def test_a_valid_response_is_released(name):
    assert get_tool_calls(validate_response(*VALID[name])) == [("remove", {"path": "/a"})]


MALFORMED = {
    "missing_end_marker": {
        "no last line": [CALL],
        "a reason alone": [CALL, build_done(done=False)],
        "a done that is not true": [CALL, build_done(done="true"), build_done(done=1)],
    },
    "truncated_by_provider": {
        **{
            f"the reason {each}": [CALL, build_done(each)] for each in ("length", "novel", "", None)
        },
        "a reason only before the call": [build_done(done=False), CALL, build_done(None)],
        "a limit and then a stop": [CALL, build_done("length", done=False), DONE],
        "usage at the cap": [CALL, build_done(eval_count=99)],
    },
    "incomplete_tool_call": {
        "no name": [CALL, build_calls(build_entry(None, arguments={"a": 1})), DONE],
        "no function": [build_calls({"id": "c1"}), DONE],
        "one id twice": [build_calls({**REMOVE, "id": "c1"})] * 2 + [DONE],
        "a key twice": [CALL.replace(b'"path"', b'"path": "/", "p\\u0061th"'), CALL, DONE],
        "NaN": [build_calls(build_entry(arguments={"a": float("nan")})), DONE],
        "a lone surrogate": [build_calls(build_entry(arguments={"a": "\ud83d"})), DONE],
    },
    "invalid_frame": {
        "a truncation in the last line": [CALL, DONE[:-2]],
        "half of a line": [CALL, CALL[:40] + b"\n", DONE],
        "two objects on a line": [CALL.rstrip(), CALL, DONE],
        "null among calls": [CALL, b"null\n", DONE],
        "a message that is text": [encode_line({"message": "Hi", **ENDED})],
        "content that is a list": [build_line(content=[REMOVE]), DONE],
        "thinking that is an object": [build_line(thinking={}), DONE],
        "calls that are an object": [build_line(tool_calls={}), DONE],
        "a call that is text": [build_calls("remove"), DONE],
        "a function that is text": [build_calls({"function": "remove"}), DONE],
        "arguments that are text": [build_calls(build_entry(arguments="{}")), DONE],
        "a reason that is a number": [CALL, build_done(1)],
    },
    "not_event_stream": {
        "nothing": [b"\n"],
        "a web page": [b"\n <html>\n", CALL, DONE],
        "an event stream": [data({"choices": []})],
        "a named event": [b"event: ping\n", data({})],
        "chat's chunks": [encode_line({"choices": [{"delta": {"content": "Hi"}}]})],
        "a message of another API": [encode_line({"type": "message_start", "message": {}})],
    },
}


@pytest.mark.parametrize(
    ("failure", "name"), [(failure, name) for failure in MALFORMED for name in MALFORMED[failure]]
)
def test_a_malformed_response_is_rejected(failure, name):
    verdict = validate_response(*MALFORMED[failure][name])
    assert (verdict.failure, verdict.tool_calls) == (failure, ())


def test_no_truncation_releases():
    body = build_text("Hi") + CALL + CALL + DONE.rstrip()
    for size in range(len(body)):
        assert not run_response([body[:size]], REQUEST)[-1].tool_calls
    assert len(validate_response(body).tool_calls) == 2
    assert (
        validate_response(body, ending=lambda machine: machine.fail(Failure.READ_ERROR)).tool_calls
        == ()
    )


def test_each_entry_is_a_complete_call_whatever_its_index():
    first, second = ({"id": f"c{n}", **build_entry(index=0, arguments={"n": n})} for n in (1, 2))
    verdict = validate_response(
        build_calls(first, second),
        build_calls(build_entry(index=0), build_entry(arguments=None)),
        DONE,
    )
    assert [each.arguments for each in verdict.tool_calls] == [{"n": 1}, {"n": 2}, {}, {}]
    assert [each.id for each in verdict.tool_calls] == ["c1", "c2", None, None]


@pytest.mark.parametrize(
    ("last", "state", "is_complete"),
    [
        (DONE, "completed", True),
        (build_done(None, eval_count=5), "completed", False),
        (build_done("load"), "completed", False),
        (build_done("length"), "completed", False),
        (build_done(done=False), "unconfirmed", False),
        (build_done(None), "rejected", False),
        (b"", "rejected", False),
    ],
)
def test_text_that_ended_is_ok_unless_the_policy_requires_all_of_it(last, state, is_complete):
    assert validate_response(build_text("Hi"), last).state == state
    assert (
        validate_response(build_text("Hi"), last, policy=Policy(require_complete_text=True)).ok
        == is_complete
    )


@pytest.mark.parametrize(
    "error",
    [
        encode_line({"error": "It died."}),
        encode_line({"error": "It died.", "message": "x", **ENDED}),
    ],
)
def test_a_line_with_an_error_rejects(error):
    verdict = validate_response(build_text("Hi"), CALL, error, DONE)
    assert (verdict.failure, verdict.retryable, verdict.text) == ("provider_error", True, "Hi")
    assert verdict.provider_error.message == "It died."


def test_an_error_status_keeps_the_servers_message():
    verdict = validate_response(
        encode_line({"error": "No such model."}), head=ResponseHead(404, "1.1", {})
    )
    assert (verdict.failure, verdict.provider_error.message) == ("http_status", "No such model.")


def test_another_dialect_knows_these_lines_for_foreign():
    verdict = validate_response(b"data: " + DONE + b"\n", request=None)
    assert (verdict.failure, verdict.cause) == ("not_event_stream", "dialect")


def test_usage_has_only_the_counts_that_came():
    verdict = validate_response(
        build_done(prompt_eval_count=12, prompt_eval_cached_count=4, eval_count=5)
    )
    assert verdict.usage == Usage(input_tokens=12, output_tokens=5, cached_tokens=4)
    assert validate_response(build_done(eval_count="5")).usage is None


def test_the_turn_has_each_call_as_it_was_sent():
    sent = {"id": "c1", "new": 1, **build_entry(index=3, arguments={"path": "/a"})}
    verdict = validate_response(
        build_line(thinking="Hm"), build_text("On it."), build_calls(sent, build_entry("now")), DONE
    )
    expected = {"role": "assistant", "content": "On it.", "thinking": "Hm"}
    assert verdict.to_messages() == [
        expected | {"tool_calls": [sent, build_entry("now", arguments={})]}
    ]
    assert validate_response(DONE).to_messages() == [{"role": "assistant", "content": ""}]


def test_unusual_text_is_still_text():
    verdict = validate_response(
        *map(build_text, (7, True, None, "\ud83d", "\ude00", "\ud83d", "!")), DONE
    )
    assert verdict.text == "7true\U0001f600\ufffd!"


@pytest.mark.parametrize(
    ("parts", "limits"),
    [
        ([build_text("x" * 100)] * 3, {"content_bytes": 299}),
        ([build_calls({**REMOVE, "new": "x" * 300})], {"content_bytes": 300}),
        ([build_text("A"), build_text("x" * 300)], {"event_bytes": 300}),
        ([CALL] * 3, {"tool_calls": 2}),
        ([build_text("A"), CALL], {"depth": 5}),
    ],
)
def test_each_limit_is_enforced(parts, limits):
    verdict = validate_response(*parts, DONE, limits=Limits(**limits))
    assert (verdict.failure, [verdict.cause]) == ("limit_exceeded", list(limits))


def validate_non_streaming(body, **options):
    return validate_response(
        json.dumps(json.loads(body), indent=2).encode(), request=NON_STREAMING_REQUEST, **options
    )


def test_a_non_streaming_response_uses_the_same_validator_and_still_needs_done():
    verdict = validate_non_streaming(build_calls(REMOVE, REMOVE, **ENDED))
    assert (verdict.completion_basis, verdict.stream_complete) == ("whole_document", False)
    assert len(verdict.tool_calls) == 2
    assert validate_non_streaming(CALL).failure == "missing_end_marker"
    assert validate_non_streaming(build_calls(REMOVE, done=True)).failure == "truncated_by_provider"


def test_a_stream_in_place_of_a_non_streaming_response_is_known_by_its_content_type():
    head = ResponseHead(200, "1.1", {"content-type": "application/x-ndjson"})
    assert (
        validate_response(CALL, DONE, request=NON_STREAMING_REQUEST, head=head).completion_basis
        == "done_marker"
    )
    assert validate_response(CALL, DONE, request=NON_STREAMING_REQUEST).failure == "invalid_frame"


@pytest.mark.parametrize(
    ("build", "fields", "accept"),
    [
        (Request, {}, "application/x-ndjson"),
        (Request.streaming, {"stream": True}, "application/x-ndjson"),
        (Request.whole, {"stream": False}, "application/json"),
    ],
)
def test_a_request_goes_to_the_chat_path(build, fields, accept):
    request = build(BASE_URL, BODY, dialect="ollama", api_key="k")
    assert (request.url, json.loads(request.content)) == (f"{BASE_URL}/api/chat", BODY | fields)
    assert {("accept", accept), ("authorization", "Bearer k")} <= set(request.http_headers)


def classify(body, path="/api/chat"):
    return classify_request("POST", "http://h", path, "", json.dumps(body).encode())


def test_a_third_party_request_is_a_stream_unless_it_says_otherwise():
    spec = classify({**BODY, "tool_choice": "required"})
    assert (spec.dialect, spec.streamed, spec.forces_call) == ("ollama", True, False)
    assert (spec.tools, spec.token_caps) == ({"remove": PATH_SCHEMA, "now": {}}, (99,))
    assert classify({"messages": [], "stream": None, "options": {"num_predict": -1}}).streamed
    assert not classify({**BODY, "stream": False}).streamed


def test_the_servers_other_streams_are_harmless():
    assert classify({"model": "m", "stream": True}, "/api/generate") is RequestKind.HARMLESS
    assert classify({"model": "m", "stream": True}, "/api/other") is RequestKind.UNJUDGED


def test_results_are_found_in_a_third_party_request():
    messages = [{"role": "user", "content": "Go."}, {"role": "tool", "content": "A"}]
    messages.append({"role": "tool", "content": "B", "tool_call_id": "c2"})
    results = find_dialect("ollama").tools.find_results({"messages": messages})
    assert results == [SentResult(None, "A"), SentResult("c2", "B")]
