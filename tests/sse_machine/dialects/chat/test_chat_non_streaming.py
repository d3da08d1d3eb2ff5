"""Non-streaming chat responses, in which no frame can be lost, and chat requests."""

import json

import pytest

from sse_machine import Request, Usage
from sse_machine._dialects import find_dialect
from sse_machine._request import unpack
from tests.sse_machine.dialects.chat.chunks import A, B
from tests.sse_machine.dialects.chat.sdk import run_relay
from tests.support import BASE_URL, BODY, PATH_SCHEMA, TOOLS, run_response

OPTIONAL = {"name": "list", "parameters": {**PATH_SCHEMA, "required": []}}
LEGACY = {"name": "remove", "arguments": A}


def build_request(**fields):
    return Request.whole(BASE_URL, {**BODY, "tools": [*TOOLS, {"function": OPTIONAL}], **fields})


def build_entry(arguments=A, name="remove", id="c1", **fields):
    return {"id": id, "function": {"name": name, "arguments": arguments}, **fields}


def build_choice(*entries, finish="tool_calls", **message):
    return {"message": {"tool_calls": entries, **message}, "finish_reason": finish}


def build_document(*choices, **fields):
    return json.dumps({"id": "r1", "choices": choices, **fields}).encode()


def validate_choices(*choices, **fields):
    return run_response([build_document(*choices, **fields)], build_request())[-1]


@pytest.mark.parametrize(
    ("sent_choice", "expected"),
    [
        (build_choice(build_entry(index=0), build_entry(B, index=0)), [("c1", A), ("c1", B)]),
        (build_choice(build_entry(id=None, index="x"), build_entry(id="")), [(None, A), (None, A)]),
        (build_choice(function_call=LEGACY, finish="function_call"), [(None, A)]),
        (build_choice(build_entry(), function_call=LEGACY), [("c1", A)]),
        (build_choice(build_entry(B), function_call=LEGACY), [("c1", B), (None, A)]),
        (build_choice(build_entry(), function_call={"name": "", "arguments": ""}), [("c1", A)]),
        (build_choice(build_entry(custom=""), function_call="", finish=""), [("c1", A)]),
        (build_choice(build_entry(custom={"name": "", "input": ""}), finish=None), [("c1", A)]),
        (build_choice(build_entry(), finish="tool_call"), [("c1", A)]),
        (build_choice(build_entry({"a": 1}), build_entry({})), [("c1", '{"a":1}'), ("c1", "{}")]),
        (build_choice({"id": "c1", "function": [], "custom": {"name": "shell"}}), [("c1", "")]),
        (
            build_choice(build_entry(), content=[7, {"text": 7}], reasoning=[None], refusal=[7]),
            [("c1", A)],
        ),
    ],
)
def test_each_entry_is_one_call(sent_choice, expected):
    body = build_document(sent_choice, usage="none", error={"message": "", "code": 0})
    verdict, sent = run_relay(build_request(), [body])
    assert [(call.id, call.raw_arguments) for call in verdict.tool_calls] == expected
    assert (sent, verdict.completion_basis) == (body, "whole_document")


@pytest.mark.parametrize("blank", [None, "", " ", "null"])
@pytest.mark.parametrize(("name", "is_ok"), [("now", 1), ("list", 1), ("remove", 0), ("other", 0)])
def test_blank_arguments_need_a_declared_tool_that_requires_none(blank, name, is_ok):
    verdict = validate_choices(build_choice(build_entry(blank, name)))
    assert [call.arguments for call in verdict.tool_calls] == [{}] * is_ok
    if is_ok:
        assert verdict.to_messages()[0]["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize(
    ("body", "failure"),
    [
        (build_document(build_choice(build_entry(name=None))), "incomplete_tool_call"),
        (build_document(build_choice(build_entry(), build_entry(A[:-1]))), "incomplete_tool_call"),
        (build_document(build_choice(build_entry("{}" + A))), "incomplete_tool_call"),
        (build_document(build_choice(function_call={"arguments": A})), "incomplete_tool_call"),
        (build_document(build_choice(content=[{"type": "tool_use"}])), "incomplete_tool_call"),
        (build_document({"delta": {"tool_calls": [build_entry()]}}), "incomplete_tool_call"),
        (
            build_document(build_choice(build_entry({"a": 1, "b": 2}))).replace(b'"b"', b'"a"'),
            "incomplete_tool_call",
        ),
        (build_document(build_choice(build_entry(), finish="length")), "truncated_by_provider"),
        (build_document(build_choice(build_entry(), finish=7)), "truncated_by_provider"),
        (
            build_document({**build_choice(build_entry()), "native_finish_reason": "length"}),
            "truncated_by_provider",
        ),
        (
            build_document(build_choice(build_entry()), usage={"completion_tokens": 9}),
            "truncated_by_provider",
        ),
        (
            build_document({**build_choice(build_entry()), "usage": {"output_tokens": 9}}),
            "truncated_by_provider",
        ),
        (
            build_document(build_choice(build_entry()), error={"code": 0, "message": "Busy."}),
            "provider_error",
        ),
        (build_document({**build_choice(build_entry()), "error": "Busy."}), "provider_error"),
        (build_document(build_choice(build_entry(7))), "invalid_frame"),
        (build_document(build_choice(7)), "invalid_frame"),
    ],
)
def test_an_ambiguous_response_is_rejected(body, failure):
    verdict, sent = run_relay(build_request(max_tokens=9), [body])
    assert (verdict.failure, sent) == (failure, b"")


@pytest.mark.parametrize(
    ("choices", "text"),
    [
        ([{"finish_reason": "content_filter", "usage": 7, "error": {"code": 0}}], ""),
        ([{"message": "Hi."}], "Hi."),
        ([{"message": {"content": "Hi.", "extra_content": {"google": {"thought": True}}}}], "Hi."),
        ([{"message": {"content": "Hi.", "tool_calls": ""}}], "Hi."),
        ([{"message": {"content": "Hi."}, "delta": {"tool_calls": [{}]}}], "Hi."),
    ],
)
def test_a_response_without_calls_may_have_any_shape(choices, text):
    verdict = validate_choices(*choices)
    assert (verdict.state, verdict.text, verdict.response_id) == ("completed", text, "r1")


@pytest.mark.parametrize("body", [build_document(), b'{"choices": null}'])
def test_a_document_with_no_choice_is_no_response(body):
    assert run_response([body], build_request())[-1].failure == "not_event_stream"


def test_a_long_id_is_not_copied_for_each_choice():
    verdict, _ = run_relay(
        build_request(n=2), [build_document(*[build_choice(build_entry())] * 2, id="r" * 1025)]
    )
    assert (verdict.state, verdict.response_id) == ("released", None)


def test_the_turn_is_sent_back_unchanged():
    message = {
        "role": "assistant",
        "content": "Hi.",
        "refusal": "No.",
        "reasoning_content": "Hm.",
        "reasoning_details": [{"type": "t", "text": "a"}, {"type": "t", "text": "b"}],
        "thinking_blocks": [{"thinking": "a"}, {"thinking": "b"}],
        "tool_calls": [build_entry(B, type="function", extra_content={"signature": "s"})],
        "function_call": LEGACY,
    }
    assert validate_choices({"message": message}).to_messages() == [message]


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"input_tokens": 1, "output_tokens": 2}, Usage(input_tokens=1, output_tokens=2)),
        ({"total_tokens": 3, "reasoning_tokens": 2}, Usage(total_tokens=3, reasoning_tokens=2)),
        ({"cached_tokens": 4}, Usage(cached_tokens=4)),
        ({"prompt_cache_hit_tokens": 4}, Usage(cached_tokens=4)),
        ({"cache_read_input_tokens": 4}, Usage(cached_tokens=4)),
    ],
)
def test_counts_have_other_names(usage, expected):
    assert validate_choices(usage=usage).usage == expected


TEXT, CALL = build_choice(content="Hi.", finish="stop"), build_choice(build_entry())
AT_CAP = {"usage": {"completion_tokens": 9}}
NAN = {**CALL, "logprobs": float("nan")}


@pytest.mark.parametrize(
    ("body", "count", "failure"),
    [
        (build_document(CALL, CALL), 2, None),
        (build_document(TEXT, CALL), 1, None),
        (build_document(TEXT, NAN, id=None), 2, None),
        (build_document(TEXT, CALL, **AT_CAP), 2, None),
        (build_document(*[CALL] * 128), 128, None),
        (build_document(TEXT, CALL, **AT_CAP), 1, "truncated_by_provider"),
        (
            build_document(CALL, build_choice(build_entry(), finish="length")),
            2,
            "truncated_by_provider",
        ),
        (build_document(CALL, build_choice(build_entry("{"))), 2, "incomplete_tool_call"),
        (
            build_document(CALL, build_choice(build_entry({"a": 1, "b": 2}))).replace(
                b'"b"', b'"a"'
            ),
            2,
            "incomplete_tool_call",
        ),
        (
            build_document(NAN, build_choice(build_entry({"a": 1, "b": 2}))).replace(
                b'"b"', b'"a"'
            ),
            2,
            "multiple_choices",
        ),
        (build_document(*[CALL] * 129), 129, "multiple_choices"),
    ],
    ids=lambda value: "body" if isinstance(value, bytes) else None,
)
def test_several_choices_reach_an_sdk_if_each_would(body, count, failure):
    request = build_request(n=count, max_tokens=9)
    verdict, sent = run_relay(request, [body])
    assert (verdict.failure, sent) == (failure, b"" if failure else body)
    assert verdict.response_id == json.loads(body)["id"]
    assert run_response([body], request)[-1].failure == "multiple_choices"


@pytest.mark.parametrize(
    ("fields", "is_forced"),
    [
        ({"tool_choice": "any"}, True),
        ({"tool_choice": {"type": "custom"}}, True),
        ({"function_call": {"name": "now"}}, True),
        ({"function_call": "auto"}, False),
    ],
)
def test_older_and_other_ways_to_force_a_call(fields, is_forced):
    assert unpack(build_request(**fields))[0].forces_call == is_forced


def test_usage_counts_as_asked_for_only_if_it_is_true():
    for value in (True, False, 1):
        request = Request(BASE_URL, {"stream_options": {"include_usage": value}})
        assert unpack(request)[0].asks_usage == (value is True)


def test_tools_are_declared_in_each_form():
    body = {"tools": [7, {"custom": {"name": "shell"}}], "functions": [OPTIONAL, {"name": "now"}]}
    tools = unpack(Request(BASE_URL, body))[0].tools
    assert tools == {"shell": None, "list": OPTIONAL["parameters"], "now": {}}


@pytest.mark.parametrize(
    ("build", "own", "sent"),
    [
        (Request.streaming, {}, {"stream": True, "stream_options": {"include_usage": True}}),
        (Request.streaming, {"stream_options": {}}, {"stream": True, "stream_options": {}}),
        (Request.streaming, {"stream_options": None}, {"stream": True}),
        (Request.whole, {"stream_options": {}}, {"stream": False}),
        (Request.whole, {}, {"stream": False}),
    ],
)
def test_only_a_stream_asks_for_usage(build, own, sent):
    assert json.loads(build(BASE_URL, own, model="m").content) == {"model": "m", **sent}


@pytest.mark.parametrize(
    ("path", "expected"),
    [("/v1/audio/speech", False), ("/v1/images/edits", False), ("/v1/completions", None)],
)
def test_speech_and_images_bring_no_calls(path, expected):
    assert find_dialect("chat").requests.is_unvalidated("POST", path) is expected


def test_a_stored_completion_can_bring_calls():
    assert find_dialect("chat").requests.is_unvalidated("GET", "/v1/chat/completions/c1")
