"""The scripted provider's handlers, without the product that they test."""

import json
from dataclasses import replace

import pytest

from sse_machine._dialects import find_dialect
from sse_machine._validator.continuation import ANCHOR_INTRODUCTION
from sse_machine.testing import Answer, BackgroundJobs, ContinuingModel, ThinkingBinding, Turn
from sse_machine.testing._request import ReceivedRequest, tools_in
from tests.support import ANSWER, CALLS, run_response

PROMPT = {"role": "user", "content": "Go."}
RESULT = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_1"}]}
CALL = {"type": "tool_use", "id": "call_1", "name": "remove", "input": {}}
THOUGHTFUL = replace(ANSWER, thinking="Hm.")


def build_request(target, body=None, method="POST"):
    return ReceivedRequest("1.1", target, {}, json.dumps(body).encode(), method)


@pytest.mark.parametrize(
    ("dialect", "target"), [("messages", "/v1/messages"), ("converse", "/model/m/converse-stream")]
)
def test_a_thinking_block_is_accepted_only_after_its_own_prefix(dialect, target):
    handler = ThinkingBinding(lambda request: THOUGHTFUL)
    body = find_dialect(dialect).requests.prompt("Go.") | {"system": "Be brief."}
    stream = handler(build_request(target, body)).body.stream(dialect)
    history = body["messages"] + run_response([stream], None, dialect=dialect)[-1].to_messages()
    body["messages"] = history
    assert handler(build_request(target, body)).status == 200
    for change in {"system": "Be kind."}, {"tools": [{}]}, {"messages": [history[0], *history]}:
        assert b"different conversation" in handler(build_request(target, body | change)).body


@pytest.mark.parametrize(
    ("content", "mode", "expected"),
    [
        ([{"type": "thinking", "thinking": "Hm.", "signature": ""}], "adaptive", b"no signature"),
        ([{"type": "text", "text": " "}, CALL], "adaptive", b"is empty"),
        ([CALL], "enabled", b"must begin with a thinking block"),
        ([CALL], "adaptive", b"accepted"),
    ],
)
def test_a_history_that_anthropic_refuses_gets_status_400(content, mode, expected):
    messages = [PROMPT, {"role": "assistant", "content": content}, RESULT]
    body = {"thinking": {"type": mode}, "messages": messages}
    turn = ThinkingBinding(Turn(b"accepted"))(build_request("/v1/messages", body))
    assert expected in turn.body and turn.status == (200 if expected == b"accepted" else 400)


def test_manual_thinking_is_required_only_in_the_open_turn():
    handler = ThinkingBinding(THOUGHTFUL)
    messages = [PROMPT, {"role": "assistant", "content": [CALL]}, RESULT, PROMPT]
    body = {"thinking": {"type": "enabled"}, "messages": messages}
    signature = handler(build_request("/v1/messages", body)).body.signature
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": signature}
    messages += [{"role": "assistant", "content": [thinking, CALL]}, RESULT]
    assert handler(build_request("/v1/messages", body)).status == 200


@pytest.mark.parametrize(
    ("dialect", "job_id", "cursor"),
    [
        ("responses", "resp_scriptedjob1", "starting_after=2"),
        ("interactions", "v1_scriptedjob1", "last_event_id=event_2"),
    ],
)
def test_a_job_is_created_resumed_retrieved_and_cancelled(dialect, job_id, cursor):
    jobs = BackgroundJobs(Turn(ANSWER, cut_at_event=3), Turn(ANSWER, status=503), ANSWER)
    path, creation = f"/v1/{dialect}/{job_id}", build_request(f"/v1/{dialect}", {"stream": True})
    first = jobs(creation)
    resumption = build_request(f"{path}?stream=true&{cursor}", method="GET")
    assert (first.cut_at_event, jobs(resumption).status) == (3, 503)
    assert jobs(resumption).body == first.body[3:]
    assert len(run_response(first.body, None, dialect=dialect)[-1].tool_calls) == len(CALLS)
    assert b"call_job1_1" in jobs(build_request(path, method="GET")).body
    assert json.loads(jobs(build_request(f"{path}/cancel")).body)["status"] == "cancelled"
    assert (jobs.job_count, jobs.cancelled_ids) == (1, [job_id])
    assert jobs(build_request(f"{path}0", method="GET")).status == 404
    assert jobs(build_request("/v1/messages")).status == 404
    jobs(creation)
    assert jobs.job_count == 2


def build_continuation(forwarded, anchor):
    instruction = {"role": "user", "content": f"Continue. {ANCHOR_INTRODUCTION}{anchor}"}
    messages = [PROMPT, {"role": "assistant", "content": [{"text": forwarded}]}, instruction]
    return build_request("/v1/chat/completions", {"messages": messages})


@pytest.mark.parametrize(
    ("behavior", "text", "calls"),
    [
        ("repeat_anchor", "two three", CALLS),
        ("restart_before_anchor", "One two three", CALLS),
        ("restart_after_anchor", "two One two three", CALLS),
        ("add_preamble", "Sure, I will continue from there.\n\ntwo three", CALLS),
        ("paraphrase", "As I was saying, three", CALLS),
        ("add_nothing", "two", ()),
        ("omit_calls", "two three", ()),
    ],
)
def test_a_continuing_model_rewrites_only_a_continuation(behavior, text, calls):
    turn = Turn(Answer("One two three", tool_calls=CALLS), cut_at_event=4)
    model = ContinuingModel(turn, behavior)
    assert model(build_request("/v1/chat/completions", {"messages": [PROMPT]})) == turn
    expected = replace(turn, body=Answer(text, tool_calls=calls))
    assert model(build_continuation("One two ", "two")) == expected


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: ContinuingModel(ANSWER, "sulk"), "behavior must be one of"),
        (lambda: ContinuingModel(Turn(b"")), "turn must be an Answer"),
        (lambda: ContinuingModel(ANSWER)(build_continuation("On On", "On")), "did not write"),
        (BackgroundJobs, "turns must have"),
    ],
)
def test_the_error_names_the_cause(run, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run()


@pytest.mark.parametrize(
    ("fields", "expected"), [({}, ["pay"]), ({"prompt": {"id": "prompt_1"}}, ["", "pay"])]
)
def test_a_request_has_unknown_tools_only_if_the_provider_stores_some(fields, expected):
    body = {"tools": [{"type": "function", "name": "pay"}], **fields}
    request = ReceivedRequest("1.1", "/v1/responses", {}, json.dumps(body).encode())
    assert sorted(tools_in(request)) == expected
