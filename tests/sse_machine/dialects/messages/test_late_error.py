"""An error that follows `message_stop`, which some gateways send after an upstream failure."""

import pytest

from sse_machine import Failure, StreamMachine
from sse_machine.testing import Answer
from tests.sse_machine.validator.cases import build_request
from tests.support import CALLS, DONE, get_tool_calls, validate_response

REQUEST = build_request("messages")
UNCOUNTED = Answer(tool_calls=CALLS, output_tokens=0).stream("messages")
ERROR_DATA = b'data: {"type": "error", "error": {"type": "api_error"}}\n\n'


@pytest.mark.parametrize("error", [b"event: error\n" + ERROR_DATA, ERROR_DATA, b"event: error\n\n"])
def test_an_error_after_a_count_of_zero_rejects(error):
    verdict = validate_response(UNCOUNTED, b": ping\n\n", error, request=REQUEST)
    assert (verdict.failure, verdict.observation.rule) == ("provider_error", "late_error")
    assert verdict.retryable


@pytest.mark.parametrize(
    "ending",
    [
        StreamMachine.end,
        lambda machine: machine.fail(Failure.TIMEOUT, "idle"),
        lambda machine: machine.fail(Failure.READ_ERROR),
    ],
)
@pytest.mark.parametrize("trailer", [b"", DONE, b"data: {", UNCOUNTED])
def test_nothing_else_in_the_wait_rejects(ending, trailer):
    verdict = validate_response(UNCOUNTED, trailer, request=REQUEST, ending=ending)
    assert (get_tool_calls(verdict), verdict.stream_complete) == (CALLS, True)
    assert verdict.observation.tail_event_kind == "done_literal"


def test_only_a_count_of_zero_waits_and_the_wait_can_be_cancelled():
    counted, uncounted = StreamMachine(REQUEST), StreamMachine(REQUEST)
    counted.feed(Answer(tool_calls=CALLS).stream("messages") + ERROR_DATA)
    uncounted.feed(UNCOUNTED)
    assert (counted.state, uncounted.verdict) == ("released", None)
    assert uncounted.cancel()[-1].state == "cancelled"
