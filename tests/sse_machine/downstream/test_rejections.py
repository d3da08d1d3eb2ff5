"""The status and the message that replace a rejected response."""

import json

import pytest

from sse_machine import Cause, Failure, Relay, ResponseHead
from sse_machine._downstream.errors import describe_rejection
from tests.sse_machine.downstream.relaying import OK, build_relay
from tests.support import BODY, DONE, REQUEST, call, chunk, data


def error_response(relay):
    status, _, body = relay.error_response()
    return status, json.loads(body)["error"]["message"]


def relayed(body):
    relay = Relay.for_request(REQUEST.url, REQUEST.content)
    relay.begin(OK)
    relay.feed(body)
    relay.end()
    return relay


@pytest.mark.parametrize(
    ("body", "status", "end"),
    [
        (call(), 502, ". You can retry your request."),
        (call() + chunk(finish_reason="length") + DONE, 400, ""),
    ],
)
def test_only_a_transient_failure_gets_a_status_that_clients_retry(body, status, end):
    relay = relayed(body)
    assert error_response(relay) == (
        status,
        f"sse-machine: {relay.verdict.error}; no tool ran{end}",
    )


@pytest.mark.parametrize(("cause", "status"), [(Cause.CERTIFICATE, 502), (Cause.DESCRIPTORS, 503)])
def test_an_unreachable_upstream_is_never_the_requests_fault(cause, status):
    relay = Relay.for_request(REQUEST.url, REQUEST.content)
    relay.fail(Failure.CONNECT_ERROR, cause)
    assert (relay.verdict.cause, error_response(relay)[0]) == (cause, status)


def test_the_providers_error_message_is_quoted_up_to_a_length():
    relay = relayed(data({"error": {"message": "x" * 2000}}))
    assert error_response(relay)[1].startswith(f"sse-machine: {relay.verdict.error}: {'x' * 1000};")


@pytest.mark.parametrize(("upstream", "status"), [(401, 400), (599, 400), (600, 502)])
def test_an_error_status_that_cannot_be_forwarded_is_named(upstream, status):
    relay = build_relay("chat", head=ResponseHead(upstream, "1.1", {"x-should-retry": "false"}))
    notice = describe_rejection(
        relay.verdict, relay.machine.snapshot, "", relay.verdict.retryable, 400
    )
    assert notice.status == status and f"with status {upstream};" in notice.message


@pytest.mark.parametrize("status", [301, 302, 307, 308])
@pytest.mark.parametrize("is_streamed", [True, False])
def test_a_redirect_is_rejected_since_a_client_would_follow_it_unvalidated(status, is_streamed):
    relay = Relay.for_request(REQUEST.url, json.dumps({**BODY, "stream": is_streamed}).encode())
    output = relay.begin(ResponseHead(status, "1.1", {"location": "https://other.example/"}))
    assert (b'"redirect"' in output) is is_streamed
    assert relay.feed(b"Moved") + relay.end() == b""
    assert (relay.verdict.failure, error_response(relay)[0]) == ("http_status", 502)
