"""The shapes in which providers and gateways report an error mean the same in every dialect."""

import json

import pytest

from sse_machine import Request, ResponseHead
from tests.support import ALL_DIALECTS, BASE_URL, text, validate_response


def validate_body(body, dialect="chat", status=200):
    request = Request.whole(BASE_URL, {}, dialect=dialect, model="m")
    head = ResponseHead(status, "2", {"content-type": "application/json"})
    return validate_response(
        body if isinstance(body, bytes) else json.dumps(body).encode(), request=request, head=head
    )


@pytest.mark.parametrize("dialect", ALL_DIALECTS)
@pytest.mark.parametrize(
    ("body", "message", "code"),
    [
        ({"error": {"message": "No.", "code": "", "status": "BUSY"}}, "No.", "BUSY"),
        ({"x_groq": {"error": "No."}}, "No.", None),
        ({"error_type": "busy"}, None, "busy"),
        ({"error_message": "No."}, "No.", None),
        ({"object": "error", "message": "No.", "code": 7}, "No.", 7),
        ({"type": "error", "message": "No."}, "No.", None),
    ],
)
def test_an_error_in_a_2xx_response(dialect, body, message, code):
    verdict = validate_body(body, dialect)
    assert verdict.failure == "provider_error"
    assert (verdict.provider_error.message, verdict.provider_error.code) == (message, code)


@pytest.mark.parametrize(
    "fields",
    [
        {"error_type": "", "error_message": None},
        {"x_groq": {}},
        {"base_resp": {"status_code": "0"}},
    ],
)
def test_an_empty_error_is_none(fields):
    assert validate_body({"choices": [{"message": {"content": "Hi."}}], **fields}).ok


@pytest.mark.parametrize(
    ("body", "message"),
    [({"Message": "No."}, "No."), ({"detail": "No."}, "No."), (b"No\xff", "No\ufffd")],
)
def test_the_message_of_an_error_status(body, message):
    assert validate_body(body, status=400).provider_error.message == message


def test_an_error_event_counts_in_the_tail():
    observation = validate_response(
        text("a"), text("b"), b"event: error\ndata: Busy.\n\n"
    ).observation
    assert (observation.tail_event_kind, observation.tail_event_count) == ("unknown_non_json", 3)
