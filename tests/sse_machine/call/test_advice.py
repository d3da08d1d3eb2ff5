"""What a rejection tells the guard's user to change."""

import pytest

from sse_machine import ResponseHead
from sse_machine._downstream.advice import get_advice
from sse_machine._types.limits import DEFAULT_LIMITS, DEFAULT_POLICY
from sse_machine._types.spec import CallSpec
from sse_machine.testing import Answer
from tests.sse_machine.downstream.relaying import SteppedRelay, run_response
from tests.support import BASE_URL, CONTRACT

RESPONSE = Answer(tool_calls=[("wipe", {"path": "/a"})])
NO_MARKER, NO_USAGE = (b"".join(RESPONSE.events()[:end]) for end in (-1, -2))


def advice(body, version="1.1", offers_http2=False, **spec):
    spec = {"model": "m", "tools": {"wipe": {}}, "asks_usage": True, **spec}
    spec = CallSpec(dialect="chat", base_url=BASE_URL, **spec)
    relay = SteppedRelay(spec, [CONTRACT], DEFAULT_POLICY, DEFAULT_LIMITS)
    relay.begin(ResponseHead(200, version, ()))
    run_response(relay, body)
    assert not relay.verdict.ok
    return get_advice(relay.verdict, relay.machine.snapshot, [CONTRACT], offers_http2)


def test_http2_is_advised_where_nothing_else_was_missing():
    assert "http2=True" in advice(NO_MARKER)
    assert advice(NO_MARKER, offers_http2=True) == advice(NO_USAGE) == advice(NO_MARKER, "3") == ""


@pytest.mark.parametrize(("model", "is_advised"), [("m", True), ("another", False)])
def test_the_usage_option_is_advised_where_a_contract_covers_the_route(model, is_advised):
    assert ("include_usage" in advice(NO_USAGE, "2", model=model, asks_usage=False)) is is_advised


def test_one_choice_is_advised_where_more_were_requested():
    assert "n above 1" in advice(RESPONSE.stream(), many_choices=True)
    assert advice(NO_USAGE, many_choices=True) == ""
