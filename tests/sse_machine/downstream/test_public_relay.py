"""`sse_machine.Relay`: bytes in, safe bytes out."""

import gzip
import json

import pytest

from sse_machine import Failure, Relay, Request, ResponseHead, StreamMachine
from sse_machine.testing import Answer
from tests.support import ALL_DIALECTS, BASE_URL, BODY, REQUEST, get_tool_calls

CALLS = [("wipe", {"path": "/a"})]
RESPONSE = Answer("On it.", tool_calls=CALLS)
OK = ResponseHead(200, "1.1", {})
NON_STREAMING = Request.whole(BASE_URL, BODY)


def relay_for(request=REQUEST, head=OK, **options):
    relay = Relay.for_request(request.url, request.content, **options)
    assert relay.begin(head) == b"" and relay.error_response() is None
    return relay


def read_back(request, body):
    machine = StreamMachine(request)
    machine.feed(body)
    machine.end()
    return machine.verdict


@pytest.mark.parametrize("dialect", ALL_DIALECTS)
def test_a_stream_ends_in_its_calls_or_in_an_error_event(dialect):
    request = Request.streaming(BASE_URL, {"tools": [{}]}, dialect=dialect, model="m")
    relay = relay_for(request)
    assert (
        get_tool_calls(read_back(request, relay.feed(RESPONSE.stream(dialect)) + relay.end()))
        == CALLS
    )
    assert (relay.verdict.state, relay.error_response()) == ("released", None)
    relay = relay_for(request)
    sent = relay.feed(b"".join(RESPONSE.events(dialect)[:-2])) + relay.end()
    assert b"wipe" not in sent and read_back(request, sent).failure == "provider_error"
    assert relay.feed(b"x") + relay.end() + relay.fail(Failure.TIMEOUT) + relay.cancel() == b""


def test_of_a_rejected_non_streaming_response_nothing_is_forwarded():
    relay = relay_for(NON_STREAMING)
    assert relay.feed(RESPONSE.document()[:-1]) + relay.end() == b""
    status, content_type, body = relay.error_response()
    assert (status, content_type) == (502, "application/json")
    assert json.loads(body)["error"]["code"] == "invalid_frame"
    relay = relay_for(NON_STREAMING)
    assert relay.feed(RESPONSE.stream()[:-14]) + relay.end() == b""


@pytest.mark.parametrize("stop", [Relay.cancel, lambda relay: relay.fail(Failure.READ_ERROR)])
def test_a_stream_that_is_stopped_ends_in_an_error_event(stop):
    relay = relay_for(hold="all")
    assert relay.feed(RESPONSE.stream()[:-14]) == b""
    assert list(json.loads(stop(relay).removeprefix(b"data: "))) == ["error"]


def test_the_forwarded_body_is_decompressed():
    relay = relay_for(head=ResponseHead(200, "1.1", {"content-encoding": "gzip"}))
    assert relay.feed(gzip.compress(RESPONSE.stream())) == RESPONSE.stream()


def test_an_error_status_is_forwarded_unchanged_and_its_message_reach_the_verdict():
    relay, body = relay_for(head=ResponseHead(429, "1.1", {})), b'{"error": {"message": "Slow."}}'
    assert (relay.feed(body), relay.end(), relay.error_response()) == (body, b"", None)
    assert (relay.verdict.failure, relay.verdict.provider_error.message) == ("http_status", "Slow.")


def test_keep_alives_need_the_time():
    events = RESPONSE.events()
    for times, count in (range(9), 3), ([None] * 9, 0):
        relay = relay_for()
        sent = [*map(relay.feed, events[:-3], times, strict=False)]
        assert len([*filter(None, sent[2:])]) == count and b"wipe" not in b"".join(sent)


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("/embeddings", b'{"model": "m", "input": "x"}'),
        ("/files", b"\x89PNG"),
        ("/messages", b"a=1"),
    ],
)
def test_a_request_that_cannot_bring_calls_needs_no_relay(path, content):
    assert Relay.for_request(BASE_URL + path, content) is None


@pytest.mark.parametrize(
    ("url", "content", "options"),
    [
        (f"{BASE_URL}/elsewhere", REQUEST.content, {}),
        (REQUEST.url, gzip.compress(REQUEST.content), {}),
        (REQUEST.url, REQUEST.content, {"content_encoding": "br"}),
        (REQUEST.url, REQUEST.content, {"hold": "opening"}),
    ],
    ids=["an unknown path", "an encoding that was not named", "an unknown encoding", "a bad hold"],
)
def test_a_request_that_cannot_be_validated_raises(url, content, options):
    with pytest.raises(ValueError, match=r"cannot be relayed|hold must be"):
        Relay.for_request(url, content, **options)


def test_a_compressed_request_is_classified_too():
    assert Relay.for_request(REQUEST.url, gzip.compress(REQUEST.content), content_encoding="gzip")


def test_a_request_that_is_too_large_to_parse_raises_on_any_path(monkeypatch):
    monkeypatch.setattr("sse_machine._http.decompression.MAX_REQUEST_BYTES", 10)
    with pytest.raises(ValueError, match="cannot be relayed"):
        Relay.for_request("http://h/x", gzip.compress(REQUEST.content), content_encoding="gzip")


def test_a_ping_that_is_no_chat_event_is_forwarded_as_a_comment():
    assert relay_for().feed(b"event: ping\ndata: {}\n\n") == b":\n\n"


def test_a_non_model_response_gets_no_error_event():
    relay = Relay.for_request("http://h/api/chat", b'{"messages": []}')
    assert relay.begin(OK) + relay.feed(b"Hel") + relay.fail(Failure.READ_ERROR) == b"Hel"


@pytest.mark.parametrize("dialect", ALL_DIALECTS)
def test_buffered_thinking_is_forwarded_with_the_first_text(dialect):
    request = Request.streaming(BASE_URL, {"tools": [{}]}, dialect=dialect, model="m")
    relay = relay_for(request, hold="thinking")
    events = Answer("\n" * 8 + "On it.", thinking="Hm.", tool_calls=CALLS).events(dialect)
    first = next(filter(None, map(relay.feed, events)))
    assert b"Hm." in first and b"On it." in first and relay.verdict is None
