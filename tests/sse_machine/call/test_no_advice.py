"""A rejection gives no advice where no change of the user's would have helped."""

import json

from sse_machine._downstream.advice import get_advice
from sse_machine.testing import Answer
from tests.sse_machine.downstream.relaying import build_relay, run_response

RESPONSE = Answer(tool_calls=[("wipe", {"path": "/a"})])


def test_a_truncation_on_a_route_with_no_contract_gets_none():
    relay = build_relay("chat")
    run_response(relay, b"".join(RESPONSE.events()[:-1]))
    assert get_advice(relay.verdict, relay.machine.snapshot, [], False) == ""


def test_a_non_streaming_response_gets_no_advice_to_request_one_choice():
    document = json.loads(RESPONSE.document())
    document["choices"] += [{**document["choices"][0], "index": 1}]
    relay = build_relay("chat", hold="all", streamed=False, many_choices=True)
    run_response(relay, json.dumps(document).encode())
    assert relay.machine.verdict.failure == "multiple_choices"
    assert get_advice(relay.machine.verdict, relay.machine.snapshot, [], False) == ""
