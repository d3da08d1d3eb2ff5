"""The form in which each client behind the proxy gets a rejection."""

import json

import pytest

from sse_machine import Failure
from sse_machine._downstream.downstream import Mode
from sse_machine._downstream.output import WriteError
from sse_machine._proxy.clients import detect_traits
from sse_machine._proxy.reply import render_output
from sse_machine._proxy.upstreams import Upstreams
from sse_machine._types.spec import CallSpec
from tests.sse_machine.call.guard_driver import CALL, OK, TEXT, GuardDriver
from tests.support import BASE_URL, DONE, chunk, data

TOKEN_LIMIT = CALL + chunk(finish_reason="length") + DONE
ERROR = {"message": "Too long.", "type": "invalid_request_error", "code": "context_length_exceeded"}


def get_traits(headers, **spec):
    return detect_traits(tuple(headers.items()), CallSpec(base_url=BASE_URL, **spec))


def run_rejection(user_agent, *reads, streamed=True):
    traits = get_traits({"user-agent": user_agent}, dialect="chat")
    return GuardDriver(
        [OK, *reads], mode=Mode.PROXY, traits=traits, spec={"streamed": streamed}
    ).run()


def describe_end(host):
    """Return the error status, or the commands that follow the verdict."""
    errors = host.filter_by_type(WriteError)
    return errors[0].notice.status if errors else host.story.partition("store ")[2]


@pytest.mark.parametrize(
    ("user_agent", "without_text", "after_text", "permanent"),
    [
        ("curl/8", 502, "bytes end", 400),
        ("codex_exec/0.182.0", "headers bytes end", "bytes end", 400),
        ("claude-cli/2.1.361", "headers bytes end", "abort", 424),
        ("QwenCode/0.35.1", "headers abort", "abort", 400),
        ("GeminiCLI/0.72.0", "headers delay bytes end", "delay bytes end", 400),
    ],
)
def test_each_client_gets_the_form_that_costs_it_fewest_requests(
    user_agent, without_text, after_text, permanent
):
    assert describe_end(run_rejection(user_agent, CALL)) == without_text
    assert describe_end(run_rejection(user_agent, TEXT + CALL)) == after_text
    assert describe_end(run_rejection(user_agent, TOKEN_LIMIT)) == permanent


@pytest.mark.parametrize(
    ("user_agent", "ending", "status"),
    [("curl/8", [], 502), ("claude-cli", [], 424), ("claude-cli", [Failure.READ_ERROR], 502)],
)
def test_a_fallback_request_is_retried_only_if_its_connection_failed(user_agent, ending, status):
    assert describe_end(run_rejection(user_agent, b'{"choices"', *ending, streamed=False)) == status


@pytest.mark.parametrize("user_agent", ["curl/8", "codex", "claude-cli", "QwenCode"])
def test_a_providers_error_keeps_its_type_and_code(user_agent):
    host = run_rejection(user_agent, TEXT + data({"error": ERROR}))
    error = json.loads(host.delivered.rpartition(b"data: ")[2])["error"]
    assert (error["type"], error["code"]) == (ERROR["type"], ERROR["code"])


def test_exhausted_retries_invite_no_more():
    host = GuardDriver([OK, CALL], [OK, CALL], mode=Mode.PROXY, retries=1).run()
    [error] = host.filter_by_type(WriteError)
    assert (error.notice.status, error.is_retryable) == (400, False)
    assert "can retry" not in error.notice.message


@pytest.mark.parametrize(
    ("dialect", "header", "expected"),
    [
        ("chat", "x-stainless-lang", True),
        ("chat", "x-stainless-helper-method", False),
        ("responses", "x-stainless-lang", False),
        ("responses", "accept", True),
        ("messages", "x-stainless-helper-method", True),
    ],
)
def test_a_stream_helper_gets_no_placeholder_event(dialect, header, expected):
    assert get_traits({header: "x"}, dialect=dialect).accepts_placeholders is expected


def test_a_providers_delay_becomes_a_header():
    error = {"message": "Slow down.", "code": 429, "details": [{"retryDelay": "1.5s"}]}
    [written] = run_rejection("curl/8", data({"error": error})).filter_by_type(WriteError)
    head, *_ = render_output([written], Upstreams(BASE_URL).find("/chat/completions", ""))
    assert dict(head.headers)["retry-after"] == "2"
