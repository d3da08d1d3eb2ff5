"""Output that must neither vanish from a verdict nor be replaced by an empty value."""

import json

import pytest

from sse_machine import Limits, Relay, Request
from sse_machine.testing import Answer
from tests.sse_machine.dialects.converse import events as converse
from tests.sse_machine.dialects.gemini import events as gemini
from tests.sse_machine.dialects.messages.fast_paths import build_relay, run_relay
from tests.sse_machine.dialects.responses import events as responses
from tests.sse_machine.validator.cases import build_request
from tests.support import BASE_URL, CALLS, DONE, data, get_tool_calls, text, validate_response

STORED_TOOL_FIELDS = {
    "gemini": {"cachedContent": "cachedContents/1"},
    "interactions": {"agent": "a"},
    "converse": {"promptVariables": {}},
}


def build_interactions_call(*fragments):
    step = {"type": "function_call", "id": "c1", "name": "rm", "arguments": {}}
    deltas = [{"type": "arguments_delta", "arguments": each} for each in fragments]
    return [
        data({"event_type": "step.start", "step": step}),
        *(data({"event_type": "step.delta", "delta": delta}) for delta in deltas),
        data({"event_type": "step.stop"}),
        data({"event_type": "interaction.completed", "interaction": {"status": "requires_action"}}),
    ]


def build_converse_call(*fragments):
    deltas = map(converse.build_fragment, fragments)
    return [converse.build_tool_use(), *deltas, converse.build_stop(), converse.END_EVENTS]


@pytest.mark.parametrize(
    ("dialect", "events", "is_lost"),
    [
        ("gemini", [gemini.OPEN, gemini.CLOSE, gemini.STOP], True),
        ("gemini", [gemini.build_finish("STOP", gemini.build_function_call())], False),
        ("gemini", [gemini.build_finish("STOP", gemini.build_function_call(args={}))], False),
        ("interactions", build_interactions_call(), True),
        ("interactions", build_interactions_call(""), False),
        ("interactions", build_interactions_call("{}"), False),
        ("converse", build_converse_call(), True),
        ("converse", build_converse_call(""), False),
        ("converse", build_converse_call("{}"), False),
    ],
)
def test_a_stored_tool_needs_evidence_of_its_empty_input(dialect, events, is_lost):
    request = build_request(dialect, fields=STORED_TOOL_FIELDS[dialect])
    verdict = validate_response(*events, request=request)
    assert verdict.failure == ("incomplete_tool_call" if is_lost else None)
    assert get_tool_calls(verdict) == ([] if is_lost else [("rm", {})])
    without_stored_tools = validate_response(*events, request=build_request(dialect))
    assert get_tool_calls(without_stored_tools) == [("rm", {})]


@pytest.mark.parametrize(
    ("hosted_tools", "state"),
    [([], "released"), ([{"type": "web_search"}], "released"), ([{"type": "x"}], "completed")],
)
def test_an_undeclared_custom_call_is_validated_unless_a_hosted_tool_may_explain_it(
    hosted_tools, state
):
    request = responses.build_request(tools=[{"type": "function", "name": "rm"}, *hosted_tools])
    complete = validate_response(responses.build_completed(responses.SHELL), request=request)
    assert complete.state == state
    unclosed = responses.build_item_added(responses.SHELL) + responses.build_completed()
    assert validate_response(unclosed, request=request).ok == (state == "completed")


@pytest.mark.parametrize(("name", "rule"), [("clear_cache", None), ("remove", "blank_arguments")])
def test_blank_non_streaming_responses_arguments_need_a_tool_that_requires_none(name, rule):
    output = [{**responses.CALL, "name": name, "arguments": ""}]
    body = json.dumps({"status": "completed", "output": output}).encode()
    verdict = validate_response(body, request=build_request("responses", streamed=False))
    assert verdict.observation.rule == rule
    assert get_tool_calls(verdict) == ([] if rule else [(name, {})])


def test_a_call_that_was_seen_and_never_assembled_rejects():
    statusless = responses.event("done", response={"output": [responses.CALL]})
    verdict = responses.validate_response(statusless, responses.build_completed())
    assert verdict.observation.rule == "unclosed_call"


@pytest.mark.parametrize(("deltas", "expected"), [([], "Hello"), ([text("Hi")], "Hi")])
def test_a_closing_chat_message_gives_the_text_if_no_delta_did(deltas, expected):
    choice = {"index": 0, "message": {"content": "Hello"}, "finish_reason": "stop"}
    verdict = validate_response(*deltas, data({"choices": [choice]}), DONE)
    assert (verdict.state, verdict.text) == ("completed", expected)


def test_an_item_that_the_final_output_repeats_counts_once_against_the_limit():
    image = {"type": "image_generation_call", "id": "i1", "result": "A" * 6000}
    events = responses.build_item_done(image) + responses.build_completed(image)
    verdict = responses.validate_response(events, limits=Limits(content_bytes=10_000))
    assert verdict.to_messages() == [image]


def test_an_oversize_event_ends_the_wait_for_a_late_error():
    closing = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
    events = data(closing | {"usage": {"output_tokens": 0}}) + data({"type": "message_stop"})
    request = Request(BASE_URL, {}, dialect="messages")
    verdict = validate_response(
        events + b"data: " + b"x" * 300,
        request=request,
        limits=Limits(event_bytes=200),
        ending=lambda machine: machine.cancel(),
    )
    assert verdict.state == "completed"


@pytest.mark.parametrize(
    ("code", "is_retryable"),
    [
        ("insufficient_system_resource", True),
        ("insufficient_capacity", True),
        ("load_balancer_error", True),
        ("insufficient_quota", False),
        ("insufficient_user_quota", False),
        ("insufficient_funds", False),
        ("insufficient_permissions", False),
        ("balance_too_low", False),
    ],
)
def test_only_an_exhausted_account_makes_a_shortage_permanent(code, is_retryable):
    assert validate_response(data({"error": {"code": code}})).retryable is is_retryable


def test_a_call_that_is_only_in_the_message_beside_a_delta_rejects():
    entry = {"id": "c1", "function": {"name": "now", "arguments": "{}"}}
    choice = {"delta": {}, "message": {"tool_calls": [entry]}, "finish_reason": "stop"}
    verdict = validate_response(data({"choices": [choice]}), DONE)
    assert verdict.observation.rule == "unclosed_call"


@pytest.mark.parametrize(("reason", "rule"), [("STOP", None), ("MAX_TOKENS", "truncated_calls")])
def test_several_choices_report_the_rule_of_the_one_that_decides(reason, rule):
    candidates = [
        gemini.build_candidate({"text": "Hi"}, finishReason="STOP"),
        gemini.build_candidate(gemini.RM, finishReason=reason, index=1),
    ]
    relay = Relay.for_request(
        f"{BASE_URL}/models/m:generateContent", json.dumps(gemini.BODY).encode()
    )
    relay.feed(json.dumps({"candidates": candidates}).encode())
    relay.end()
    assert relay.verdict.observation.rule == rule


@pytest.mark.parametrize("dialect", ["ollama", "gemini"])
def test_the_rest_of_a_frame_from_a_colon_is_no_comment(dialect):
    events = Answer(tool_calls=CALLS).events(dialect)
    index = next(index for index, event in enumerate(events) if b'/old"' in event)
    events[index] = events[index][events[index].rindex(b":") :]
    verdict = validate_response(*events, request=build_request(dialect))
    assert verdict.failure == "invalid_frame"


@pytest.mark.parametrize(
    ("content", "fields"), [("Hi", {}), ("\ud83d", {}), ("", {"done_reason": "stop"})]
)
def test_output_is_forwarded_from_an_event_that_resembles_another_dialect(content, fields):
    first = {"message": {"role": "assistant", "content": content}, "finish_reason": "x", **fields}
    last = {"message": {"content": ""}, "done": True, "done_reason": "stop"}
    lines = [json.dumps(each).encode() + b"\n" for each in (first, last)]
    assert run_relay(build_relay("ollama"), lines) == b"".join(lines)


def test_a_lone_surrogate_in_a_provider_field_is_replaced():
    verdict = gemini.validate_response(gemini.build_finish(continuationToken="a\ud83d"))
    assert verdict.provider_fields == {"continuationToken": "a\ufffd"}


HI, BYE = (responses.event("output_text.delta", delta=each) for each in ("Hi", "Bye"))
HI_DONE = responses.build_item_done(responses.MESSAGE)
BYE_DONE = responses.build_item_done(responses.MESSAGE, id="m2", content=[{"text": "Bye"}])


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([HI, responses.build_item_done(), HI_DONE], "Hi"),
        ([HI, BYE, HI_DONE, BYE_DONE], "HiBye"),
        ([HI, HI_DONE, BYE_DONE], "HiBye"),
        ([HI_DONE, HI_DONE], "HiHi"),
    ],
)
def test_a_message_that_is_closed_late_adds_its_text_once(events, expected):
    assert responses.validate_response(*events, responses.build_completed()).text == expected


def test_a_done_placeholder_before_the_start_event_is_not_sent_back():
    placeholder = responses.build_item_done({"type": "reasoning", "id": "r0"})
    events = [placeholder, responses.build_created(), HI_DONE, responses.build_completed()]
    assert responses.validate_response(*events).to_messages() == [responses.MESSAGE]
