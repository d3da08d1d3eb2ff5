"""Each reason for which a request cannot be validated has its own text and remedy."""

import pytest

from sse_machine._classifier.causes import describe_cause
from sse_machine._classifier.requests import UPGRADE, RequestKind, classify_request


@pytest.mark.parametrize(
    ("address", "library", "expected_text"),
    [
        ("https://h/v1/chat/completions", "curl_cffi", "in curl_cffi. Send it with"),
        ("https://h/v1/chat/completions", "", "its body cannot be read"),
        ("wss://h/v1/realtime", "", "WebSocket"),
        ("https://h/v1/realtime", "", "WebSocket"),
        ("grpc://h/xai_api.Chat/GetCompletion", "", "gRPC"),
        ("litellm://responses", "", "native code"),
        ("https://h/v1beta/models/m:streamGenerateContent", "", "alt=sse"),
        ("https://h/v1/chat/completions/*", "", "stored chat completion"),
        ("https://h/v1/chat/", "", "Use /v2/chat"),
        ("https://h/v1/threads/*/runs", "", "hosted agent"),
        ("https://h/v1/sessions/*/events/stream", "", "hosted agent"),
        ("https://h/generate", "", "no dialect"),
    ],
)
def test_the_cause_is_named(address, library, expected_text):
    assert expected_text in describe_cause(address, library)


@pytest.mark.parametrize("path", ["/v1/convai/conversation", "/v1/agent/converse", "/v0/evi/chat"])
def test_a_voice_agent_is_not_passed_silently(path):
    assert classify_request(UPGRADE, "", path, "agent_id=a", b"") is RequestKind.UNJUDGED_TOOLS
