"""When an empty response counts as finished, which `require_answer` rejects."""

import pytest

from sse_machine import Policy, Request
from tests.support import BASE_URL, DONE, STOP, USAGE, chunk, validate_response

REQUIRE_ANSWER = Policy(require_answer=True)


@pytest.mark.parametrize("ending", [STOP, STOP + DONE, chunk() + USAGE + DONE])
def test_a_finish_reason_or_the_terminal_event_makes_blank_output_an_empty_response(ending):
    assert validate_response(ending).ok
    assert validate_response(ending, policy=REQUIRE_ANSWER).failure == "empty_answer"


def test_a_document_that_does_not_say_that_it_has_ended_is_no_empty_response():
    request = Request.whole(BASE_URL, {"contents": []}, dialect="gemini", model="m")
    document = b'{"candidates": [{"content": {"role": "model", "parts": []}}]}'
    assert (
        validate_response(document, request=request, policy=REQUIRE_ANSWER).state == "unconfirmed"
    )
