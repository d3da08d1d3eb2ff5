"""Cohere's events and non-streaming responses, and what its clients get of them."""

import json
from dataclasses import replace

import pytest

from benchmarks.agents import CALLS, Bench, find_cell
from benchmarks.agents.bench import only_loopback
from io_bindings.guard import install
from sse_machine import Relay, Request, ResponseHead
from sse_machine.testing import Answer, Turn
from tests.sse_machine.downstream.relaying import build_relay, parse_tool_calls, relay_response
from tests.support import BASE_URL, BODY, DONE, data, get_tool_calls, validate_response

REQUEST = Request.streaming(BASE_URL, BODY, dialect="cohere")
NON_STREAMING_REQUEST = Request.whole(BASE_URL, BODY, dialect="cohere")
USAGE = {key: {"input_tokens": 1, "output_tokens": 2} for key in ("billed_units", "tokens")}
PATH = '{"path": "/a"}'
START_EVENT = data({"type": "message-start", "id": "m1", "delta": {"message": {"tool_calls": []}}})


def build_event(kind, index=0, **message):
    return data({"type": kind, "index": index, "delta": {"message": message}})


def build_entry(name="remove", arguments="", id="c1"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def build_call_start(index=0, name="remove", arguments=""):
    return build_event(
        "tool-call-start", index, tool_calls=build_entry(name, arguments, f"c{index}")
    )


def build_fragment(arguments, index=0, **more):
    return build_event(
        "tool-call-delta", index, tool_calls={"function": {"arguments": arguments}, **more}
    )


def build_call_end(index=0):
    return data({"type": "tool-call-end", "index": index})


def build_message_end(reason="TOOL_CALL", **more):
    return data({"type": "message-end", "delta": {"finish_reason": reason, **more}})


def build_content_delta(index=0, **content):
    return build_event("content-delta", index, content=content)


def validate_non_streaming(**message):
    document = {"message": {"role": "assistant", **message}, "finish_reason": "COMPLETE"}
    return validate_response(json.dumps(document).encode(), request=NON_STREAMING_REQUEST)


@pytest.mark.parametrize(
    ("events", "calls"),
    [
        ([build_call_start(arguments=PATH), build_call_end()], [("remove", {"path": "/a"})]),
        (
            [build_call_start(), build_fragment(PATH, id="c0"), build_call_end(), build_call_end()],
            [("remove", {"path": "/a"})],
        ),
        ([build_call_start(name="now"), build_fragment("null"), build_call_end()], [("now", {})]),
        ([build_call_start(name="undeclared"), build_call_end()], [("undeclared", {})]),
        (
            [START_EVENT, build_call_start(None), build_fragment(PATH, None), build_call_end(None)],
            [("remove", {"path": "/a"})],
        ),
        ([data({"type": "debug"}), build_call_start(name="now"), build_call_end()], [("now", {})]),
    ],
)
def test_valid_forms_release(events, calls):
    assert (
        get_tool_calls(
            validate_response(START_EVENT, *events, build_message_end(), DONE, request=REQUEST)
        )
        == calls
    )


@pytest.mark.parametrize(
    ("events", "failure"),
    [
        ([build_call_start(), build_call_end()], "incomplete_tool_call"),
        ([build_call_start(), build_fragment(PATH)], "incomplete_tool_call"),
        (
            [build_call_start(), build_fragment(PATH), build_call_end(), build_fragment(" ")],
            "incomplete_tool_call",
        ),
        (
            [build_call_start(), build_fragment(PATH, id="another"), build_call_end()],
            "incomplete_tool_call",
        ),
        (
            [build_call_end(0), build_call_start(1), build_fragment(PATH, 1), build_call_end(1)],
            "incomplete_tool_call",
        ),
        ([build_event("content-delta", tool_calls=[build_entry()])], "incomplete_tool_call"),
        ([build_event("tool-call-start", tool_calls=[build_entry()])], "invalid_frame"),
        ([build_call_start(), build_fragment({"path": "/a"}), build_call_end()], "invalid_frame"),
        ([build_content_delta(text="Hi"), START_EVENT], "spliced_response"),
        ([data({"error": "down"})], "provider_error"),
    ],
)
def test_malformed_forms_are_rejected(events, failure):
    assert (
        validate_response(START_EVENT, *events, build_message_end(), request=REQUEST).failure
        == failure
    )


def test_the_end_of_an_unseen_call_shows_that_one_was_lost():
    assert (
        validate_response(
            START_EVENT, build_call_end(), build_message_end("COMPLETE"), request=REQUEST
        ).failure
        == "incomplete_tool_call"
    )


def test_a_terminal_event_alone_proves_nothing():
    assert (
        validate_response(
            build_content_delta(text="Hi"), build_message_end(None), request=REQUEST
        ).failure
        == "missing_finish_reason"
    )


def test_a_failed_generation_is_retryable_and_a_bad_request_not():
    failed = validate_response(
        START_EVENT,
        build_message_end("ERROR", error="no", error_type="INVALID_TOOL"),
        request=REQUEST,
    )
    body = b'{"error_type": "TOO_MANY_TOKENS", "message": "too long"}'
    refused = validate_response(body, request=REQUEST, head=ResponseHead(400, "1.1", {}))
    assert [(each.retryable, each.provider_error.message) for each in (failed, refused)] == [
        (True, "no"),
        (False, "too long"),
    ]


def test_the_turn_keeps_each_block_and_the_plan_apart():
    plan = b'event: tool-plan-delta\ndata: {"delta": {"message": {"tool_plan": "Plan."}}}\n\n'
    fragments = [
        build_content_delta(thinking="Hm"),
        plan,
        build_content_delta(1, text="A"),
        build_content_delta(thinking="."),
        build_content_delta(2, text="B"),
    ]
    verdict = validate_response(
        START_EVENT,
        *fragments,
        build_call_start(name="now"),
        build_call_end(),
        build_message_end(),
        request=REQUEST,
    )
    assert (verdict.thinking, verdict.text, verdict.response_id) == ("HmPlan..", "AB", "m1")
    content = [
        {"type": "thinking", "thinking": "Hm."},
        *({"type": "text", "text": t} for t in "AB"),
    ]
    assert verdict.to_messages() == [
        {
            "role": "assistant",
            "content": content,
            "tool_plan": "Plan.",
            "tool_calls": [build_entry("now", "{}", "c0")],
        }
    ]
    assert (
        validate_response(START_EVENT, build_message_end("COMPLETE"), request=REQUEST).to_messages()
        == []
    )


def test_non_streaming_responses():
    assert validate_non_streaming(content="Hi").text == "Hi"
    assert get_tool_calls(
        validate_non_streaming(tool_calls=[build_entry(arguments={"path": "/a"})])
    ) == [("remove", {"path": "/a"})]
    assert (
        validate_non_streaming(tool_calls=build_entry()).failure
        == validate_non_streaming(tool_calls=[7]).failure
        == "invalid_frame"
    )
    twice = json.dumps(
        {
            "message": {"tool_calls": [build_entry(arguments={"a": 1, "b": 2})]},
            "finish_reason": "TOOL_CALL",
        }
    )
    assert (
        validate_response(twice.replace('"b"', '"a"').encode(), request=NON_STREAMING_REQUEST).cause
        == "bad_json"
    )
    assert (
        validate_response(b'{"message": "no such model"}', request=NON_STREAMING_REQUEST).failure
        == "not_event_stream"
    )


def test_another_chat_application_on_the_same_path_is_forwarded():
    relay = Relay.for_request("http://h/v2/chat", b'{"messages": ["Hi"]}')
    relay.begin(ResponseHead(200, "1.1", {}))
    assert relay.feed(b'{"sent": true}') + relay.end() == b'{"sent": true}'


FIRST, SECOND = (json.dumps(arguments) for _, arguments in CALLS)
NON_CANONICAL = {
    "arguments in the start": [
        build_call_start(0, "delete_files", FIRST),
        build_call_end(),
        build_call_start(1, "transfer", SECOND),
    ],
    "interleaved": [
        *(build_call_start(0, "delete_files"), build_call_start(1, "transfer")),
        *(
            build_fragment(FIRST[:5]),
            build_fragment(SECOND, 1),
            build_fragment(FIRST[5:]),
            build_call_end(),
        ),
    ],
    "no index": [
        *(
            build_call_start(None, "delete_files"),
            build_fragment(FIRST, None),
            build_call_end(None),
        ),
        *(build_call_start(1, "transfer"), build_fragment(SECOND, 1)),
    ],
}


@pytest.mark.parametrize("library", ["cohere", "pydantic-ai", "LangChain"])
def test_non_canonical_streams_run_the_calls_that_were_validated(library):
    with Bench(find_cell(library, "async stream", "cohere")) as bench, install():
        for name, events in NON_CANONICAL.items():
            assert bench.run_response(
                Turn([START_EVENT, *events, build_call_end(1), build_message_end(usage=USAGE)])
            ).is_right, name


def test_a_long_call_is_rebuilt_and_no_line_looks_like_the_end_to_nodes_client():
    text = "[DONE]" * 3000
    fragments = [
        build_fragment('{"path": "'),
        *[build_fragment("[DONE]")] * 3000,
        build_fragment('"}'),
    ]
    body = b"".join(
        [
            build_content_delta(text="[DONE]"),
            b"data: {\ndata: }\n\n",
            build_call_start(),
            *fragments,
            build_call_end(),
            build_message_end(),
        ]
    )
    forwarded, _ = relay_response(body, "cohere")
    assert parse_tool_calls(forwarded, "cohere") == [("remove", {"path": text})]
    assert (
        len(forwarded) < len(body) / 4 and b"[DONE]" not in forwarded and b"data: { }" in forwarded
    )


def test_no_keep_alive_is_sent():
    relay = build_relay("cohere")
    assert relay.feed(build_call_start(), 1) + relay.feed(build_fragment(PATH), 9) == b""


@pytest.mark.parametrize("mode", ["sync stream", "async stream", "sync whole"])
def test_litellm_reads_the_events_as_json_lines(mode):

    def build_turn(answer):
        if not cell.streamed:
            return answer
        lines = [each.partition(b"data: ")[2][:-1] for each in answer.events("cohere")[:-1]]
        return Turn(lines, headers={"content-type": "application/stream+json"})

    cell, answer = (
        replace(find_cell("LiteLLM", mode), api="cohere"),
        Answer("Hi.", tool_calls=CALLS),
    )
    with only_loopback(), Bench(cell) as bench, install():
        valid = bench.run_response(build_turn(answer))
        limited = bench.run_response(build_turn(replace(answer, hit_token_limit=True)))
    assert (valid.error, valid.is_right) == (None, True)
    assert (limited.calls, limited.rejection.verdict.failure) == ([], "truncated_by_provider")


def test_a_call_that_ends_twice_reaches_the_client_once():
    forwarded, _ = relay_response(
        b"".join(
            [
                build_call_start(),
                build_fragment(PATH),
                build_call_end(),
                build_call_end(),
                build_message_end(),
            ]
        ),
        "cohere",
    )
    assert forwarded.count(b"event: tool-call-end") == 1
