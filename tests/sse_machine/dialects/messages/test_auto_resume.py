"""Anthropic's `BetaAutoResumeMiddleware` under the guard, which validates each response alone."""

import json

import anthropic
import httpx2
import pytest

from io_bindings.guard import guard
from sse_machine import StreamRejected

TEXT = {"type": "text", "text": "Half"}
THOUGHT = {"type": "thinking", "thinking": "Half", "signature": ""}
CALL = {"type": "tool_use", "id": "c1", "name": "rm", "input": {"a": 1}}
DONE = {"stop_reason": "tool_use"}
AT_LIMIT = {
    "stop_reason": "max_tokens",
    "stop_details": {"resumption": {"type": "available", "token": "t"}},
}
ENVELOPE = {"id": "m", "model": "m", "content": [], "usage": {"output_tokens": 3}}


def build_document(blocks, stop_fields, truncated=None):
    left_out = (
        [{**truncated, "type": f"incomplete_{truncated['type']}", "tool_use_id": "c1"}]
        if truncated
        else []
    )
    fields = {**ENVELOPE, **stop_fields, "content": blocks, "incomplete_content": left_out}
    return "application/json", json.dumps(fields).encode()


def build_stream(blocks, stop_fields, truncated=None):
    events = [{"type": "message_start", "message": ENVELOPE}]
    for index, block in enumerate([*blocks, truncated] if truncated else blocks):
        kind = block["type"]
        if kind == "tool_use":
            start = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        else:
            start, delta = {**block, kind: ""}, {"type": f"{kind}_delta", kind: block[kind]}
        events += [
            {"type": "content_block_start", "index": index, "content_block": start},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index, "incomplete": block is truncated},
        ]
    events += [{"type": "message_delta", "delta": stop_fields, "usage": ENVELOPE["usage"]}]
    events += [{"type": "message_stop"}]
    text = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
    return "text/event-stream", text.encode()


def run_turn(responses, is_guarded=True):
    """The content of the turn. Each response that is asked for is taken off the list."""

    def respond(request):
        media_type, body = responses.pop(0)
        return httpx2.Response(200, headers={"content-type": media_type}, content=iter([body]))

    client = httpx2.Client(transport=httpx2.MockTransport(respond))
    messages = anthropic.Anthropic(
        api_key="none",
        base_url="http://127.0.0.1",
        max_retries=0,
        http_client=guard(client, contracts=(), native_errors=True) if is_guarded else client,
        middleware=[anthropic.BetaAutoResumeMiddleware(max_resumes=1)],
    ).beta.messages
    options = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    if responses[0][0] == "application/json":
        return messages.create(**options).to_dict(warnings=False)["content"]
    with messages.stream(**options) as events:
        return events.get_final_message().to_dict(warnings=False)["content"]


each_form = pytest.mark.parametrize("form", [build_stream, build_document])


@each_form
@pytest.mark.parametrize(("blocks", "truncated"), [([TEXT], None), ([], TEXT), ([], THOUGHT)])
def test_text_and_thinking_are_resumed_as_without_the_guard(form, blocks, truncated):
    responses = [form(blocks, AT_LIMIT, truncated), form([truncated or TEXT, CALL], DONE)]
    unguarded = run_turn(list(responses), is_guarded=False)
    assert run_turn(responses) == unguarded
    assert unguarded[-1] == CALL and not responses


@each_form
@pytest.mark.parametrize(("blocks", "truncated"), [([CALL], None), ([], CALL), ([CALL], TEXT)])
def test_a_response_that_contains_a_call_is_rejected_before_it_can_be_resumed(
    form, blocks, truncated
):
    responses = [form(blocks, AT_LIMIT, truncated), form([CALL], DONE)]
    assert CALL in run_turn(list(responses), is_guarded=False)
    with pytest.raises(StreamRejected) as raised:
        run_turn(responses)
    assert (raised.value.verdict.failure, len(responses)) == ("truncated_by_provider", 1)


@each_form
def test_the_response_that_resumes_is_validated_too(form):
    with pytest.raises(StreamRejected, match="stopped the model"):
        run_turn([form([TEXT], AT_LIMIT), form([CALL], AT_LIMIT)])
