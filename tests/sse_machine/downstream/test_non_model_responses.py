"""Where a web application may share a model's path: which responses are forwarded unchanged."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sse_machine import Limits, Policy, ResponseHead
from sse_machine._classifier.requests import classify_request
from sse_machine.testing import Answer
from tests.sse_machine.downstream.relaying import build_relay, get_store_command, run_response
from tests.support import ALL_DIALECTS

CALL = Answer("On it.", tool_calls=[("wipe", {"path": "/a"})])
BLOCK = b'"content_block": {"type": "tool_use", "name": "wipe"}'
SHARED = pytest.mark.parametrize("dialect", ["ollama", "messages", "responses"])
SIZES = pytest.mark.parametrize("size", [1, 5, None])
APPLICATION_RESPONSES = [
    b"Hello,\nit is {\n  open\nand so on",
    b'0:"Hello"\nd:{"finishReason":"stop"}\n',
    b'{"reply": "Hello"}',
    b'\xef\xbb\xbf{\r\n  "reply": "Hello"\r\n}\r\n',
    b'[{"role": "assistant"}]',
    b'{"id": 9, "choices": [{"index": 0, "text": "yes"}]}',
    b'{"id": 9, "choices": []}',
    b'{"token": "He", "done": false}\n{"message": "llo", "done": true}\n',
    b': hi\n\nid: 1\nevent: message\ndata: {"text": "He"}\n\n: ping\n\ndata: [DONE]\n\n',
    b'data: {"type": "message", "content": "Hi"}\r\n\r\nevent: end\r\n\r\n',
    b'data: {\r\nid: 2\r\ndata: "type": "message_chunk"}\r\n\r\ndata: {"cut',
    b'data: {"choices": ["yes", "no"], "stopReason": "asked"}\n\nevent: by',
    b"data: Hello\n\ndata: {braces} too\n\n",
    b"<html>Thanks</html>",
]


def shared(dialect, **options):
    return build_relay(dialect, may_be_non_model=True, **options)


@pytest.mark.parametrize(
    ("path", "body", "may_be"),
    [
        ("/api/chat", {"model": "m", "messages": []}, True),
        ("/api/chat", {"model": "m", "tools": []}, True),
        ("/api/chat", {"messages": [], "tools": [{"function": {"name": "wipe"}}]}, False),
        ("/conversations/7/messages", {"stream": True}, True),
        ("/forms/7/responses", {"input": "yes"}, True),
        ("/v1/messages", {"model": "m"}, True),
        ("/v1/messages", {"model": "m", "messages": []}, False),
        ("/v1/responses", {"prompt": {"id": "p"}}, False),
        ("/v1/messages", {"agent": "a", "stream": True}, True),
        ("/v1/responses", {"prompt": {"id": "p"}, "input": ""}, False),
        ("/v1/responses", {"input": "", "tools": [{"type": "shell"}]}, False),
        ("/v1/chat/completions", {"messages": []}, False),
        ("/model/m/invoke", {"anthropic_version": "1"}, False),
    ],
)
def test_the_requests_that_may_be_for_a_non_model_endpoint(path, body, may_be):
    spec = classify_request("POST", "http://h", path, "", json.dumps(body).encode())
    assert spec.may_be_non_model is may_be


@SHARED
@SIZES
@pytest.mark.parametrize("streamed", [True, False])
def test_an_applications_response_passes_under_any_policy(dialect, size, streamed):
    for body in APPLICATION_RESPONSES:
        relay = shared(dialect, streamed=streamed, policy=Policy.strict(), hold="all")
        assert run_response(relay, body, size) == body
        record = get_store_command(body, dialect=dialect, spec={"may_be_non_model": True})
        assert not (relay.is_blocked(relay.verdict) or record.will_retry or record.may_stop)


@pytest.mark.parametrize("read", [b"Hel", b'data: {"a": 1}\n', b'{"a": 1}\n', b"data: Hi\r"])
def test_it_passes_without_delay_and_counts_as_progress(read):
    relay = shared("ollama", hold="all")
    before = relay.machine.get_output_counter()
    assert relay.feed(read, 0) == read and relay.has_headers
    assert relay.machine.get_output_counter() != before


@SHARED
@SIZES
def test_a_models_response_is_validated_as_anywhere(dialect, size):
    for streamed, valid in (True, CALL.stream(dialect)), (False, CALL.document(dialect)):
        forms = CALL.damaged(dialect, streamed=streamed)
        for body in valid, *(form.body for form in forms if b"detail" not in form.body[:9]):
            relays = shared(dialect, streamed=streamed), build_relay(dialect, streamed=streamed)
            ours, usual = (
                (run_response(each, body, size), each.verdict.failure) for each in relays
            )
            is_error_alone = b"overloaded" in body.split(b"\n\n")[0].split(b"}\n")[0]
            assert ours == usual or is_error_alone, body


@SHARED
def test_no_truncation_of_a_models_first_event_passes(dialect):
    first = CALL.events(dialect)[0]
    for size in range(len(first)):
        relay = shared(dialect)
        run_response(relay, first[:size])
        assert relay.is_blocked(relay.verdict), first[:size]


@SHARED
@SIZES
def test_validation_begins_at_the_first_event_of_a_known_dialect(dialect, size):
    own = b'{"status": "loading"}\n' if dialect == "ollama" else b'data: {"queue": 1}\n\n'
    assert run_response(shared(dialect), own + CALL.stream(dialect), size) == own + CALL.stream(
        dialect
    )
    for other in set(ALL_DIALECTS) - {"converse"}:
        relay = shared(dialect)
        received = run_response(relay, own + b"".join(CALL.events(other)[:-1]), size)
        assert received.startswith(own) and b"wipe" not in received
        assert relay.is_blocked(relay.verdict) and relay.downstream.state == "error_event"


@pytest.mark.parametrize(
    "event",
    [
        b"event: content_block_start\n: note\ndata: {%b}\n\n" % BLOCK,
        b'data: {"type":\r\ndata: "content_block_start", %b}\r\n\r\n' % BLOCK,
        b'{"content": [{"type": "tool_use", "name": "wipe"}], "stop_reason": "max_tokens"}',
        b'data: {"wipe": %b}\n\n' % (b"[" * 300 + b"]" * 300),
    ],
    ids=["known by its name", "on several lines", "a document", "too deep to tell"],
)
@SIZES
def test_no_spelling_of_an_event_bypasses_validation(event, size):
    assert (
        run_response(shared("messages"), b"data: Hi\n\n" + event, size).rstrip(b":\n")
        == b"data: Hi"
    )


@pytest.mark.parametrize(
    ("status", "headers", "model", "passes"),
    [
        (204, {}, "m", True),
        (200, {"content-length": "0"}, None, True),
        (200, {"content-length": "0"}, "m", False),
        (200, {}, None, False),
    ],
)
def test_an_empty_response_passes_only_if_it_says_that_it_is_empty(status, headers, model, passes):
    relay = shared("ollama", head=ResponseHead(status, "1.1", headers), model=model)
    assert (run_response(relay, b""), relay.is_blocked(relay.verdict)) == (b"", not passes)


def test_a_line_that_never_ends_is_refused_at_the_limit():
    relay = shared("ollama", limits=Limits(content_bytes=1000, event_bytes=1000))
    assert relay.feed(b'{"a": "' + b"x" * 1000, 0) == b""
    assert relay.verdict.failure == "limit_exceeded"


@given(
    st.lists(st.sampled_from([*APPLICATION_RESPONSES, b"\n", b"\r", b"da", b" ", b"event: x\n"]))
)
def test_what_passes_does_not_depend_on_the_split(parts):
    body = b"".join(parts)
    unsplit, bytewise = (run_response(shared("messages"), body, size) for size in (None, 1))
    assert unsplit == bytewise and unsplit in (body, b"")
