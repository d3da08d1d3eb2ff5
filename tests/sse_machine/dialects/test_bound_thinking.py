"""A corrected attempt leaves no thinking block that the provider would refuse on a later turn."""

import json

import pytest

from sse_machine import Request
from sse_machine._dialects.bound_thinking import remove_bound_thinking
from sse_machine.testing import Answer, Turn
from tests.sse_machine.call.guard_driver import OK, GuardDriver
from tests.sse_machine.transport.virtual import Run
from tests.support import BASE_URL, BODY

CALLS = [("remove", {"path": "/a"})]
AT_LIMIT = Answer(thinking="Hm.", tool_calls=CALLS, hit_token_limit=True)
VALID = Answer(thinking="Hm.", tool_calls=CALLS, signature="bound-signature")
OPTIONS = {"retries": 1, "correct": True, "hold": "all"}


@pytest.mark.parametrize("is_corrected", [True, False])
@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("dialect", ["messages", "converse"])
def test_an_sdk_gets_a_signature_only_for_its_own_request(dialect, streamed, is_corrected):
    answers = [AT_LIMIT, VALID][not is_corrected :]
    attempts = [
        [OK, each.stream(dialect) if streamed else each.document(dialect)] for each in answers
    ]
    body = {"messages": [{"role": "user", "content": [{"type": "text", "text": "Go."}]}]}
    spec = {"dialect": dialect, "streamed": streamed, "tools": {"remove": {}}}
    host = GuardDriver(*attempts, spec=spec, body=body, **OPTIONS).run()
    assert host.call.verdict.ok and b"remove" in host.delivered
    assert (b"bound-signature" in host.delivered) is not is_corrected


def test_a_clients_turn_has_no_bound_thinking():
    tools = [{"name": "remove", "input_schema": {"type": "object"}}]
    request = Request.streaming(BASE_URL, BODY | {"tools": tools}, dialect="messages")
    verdict = Run(Turn(AT_LIMIT), Turn(VALID), request=request, retries=1, correct=True).finish()
    [message] = verdict.to_messages()
    assert [block["type"] for block in message["content"]] == ["tool_use"]


def test_arguments_and_unbound_thinking_are_kept():
    bound = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    kept = [
        {"type": "tool_use", "input": {"content": [bound]}},
        {"type": "thinking", "thinking": []},
    ]
    document = json.loads(json.dumps({"content": [bound, *kept], "output": "text"}))
    assert remove_bound_thinking(document) == {"content": kept, "output": "text"}
