"""Interactions events and non-streaming responses, and what clients get of them."""

import json

import pytest

from benchmarks.agents import CALLS, Bench, find_cell
from io_bindings.guard import install
from sse_machine import Policy, Request
from sse_machine.testing import Turn
from tests.sse_machine.downstream.relaying import (
    build_relay,
    parse_tool_calls,
    relay_response,
    run_response,
)
from tests.support import BASE_URL, PATH_SCHEMA, data, get_tool_calls, validate_response

TOOLS = [{"type": "function", "name": "remove", "parameters": PATH_SCHEMA}]
BODY = {"model": "m", "input": "Go.", "tools": TOOLS}
REQUEST = Request.streaming(BASE_URL, BODY, dialect="interactions")
NON_STREAMING_REQUEST = Request.whole(BASE_URL, BODY, dialect="interactions")
PATH, REMOVED = '{"path": "/a"}', [("remove", {"path": "/a"})]
IMAGE = {"type": "image", "data": "AAAA"}


def build_event(kind, **fields):
    return data({"event_type": kind, **fields})


def build_start(index, **step):
    return build_event("step.start", index=index, step=step)


def build_delta(index, **fields):
    return build_event("step.delta", index=index, delta=fields)


def build_stop(index):
    return build_event("step.stop", index=index)


def build_call_step(id="c0", name="remove", **arguments):
    return {"type": "function_call", "id": id, "name": name, "arguments": arguments}


def build_call(index, name="remove", **arguments):
    return build_start(index, **build_call_step(f"c{index}", name, **arguments))


def build_fragment(index, fragment):
    return build_delta(index, type="arguments_delta", arguments=fragment)


def build_result(index, call_id):
    return build_start(index, type="function_result", call_id=call_id, result="ok")


def build_text(value):
    return {"type": "text", "text": value}


def build_end(status="requires_action", **more):
    return build_event("interaction.completed", interaction={"id": "i1", "status": status, **more})


def validate_non_streaming(request=NON_STREAMING_REQUEST, **fields):
    return validate_response(json.dumps(fields).encode(), request=request)


START_EVENT = build_event("interaction.created", interaction={"id": "i1", "status": "in_progress"})
RESULT_7 = {"type": "function_result", "call_id": "c7"}
CALL = [build_call(0), build_fragment(0, PATH), build_stop(0)]


@pytest.mark.parametrize(
    "events",
    [
        [START_EVENT, *CALL, build_stop(0), build_end()],
        [build_call(0, path="/a"), build_fragment(0, " "), build_stop(0), build_end()],
        [build_call(None), build_fragment(None, PATH), build_stop(None), build_end()],
        [*CALL, build_delta(0, type="thought_signature", signature="c2ln"), build_end()],
        [*CALL, build_event("something.new"), build_end(steps=[build_call_step(path="/a")])],
        [*CALL, build_end(steps=[build_call_step()])],
        [build_end(steps=[build_call_step(path="/a")])],
        [
            *CALL,
            build_result(1, "another"),
            build_end(steps=[build_call_step("c7"), RESULT_7, build_call_step()]),
        ],
        [
            build_call(1),
            *CALL,
            build_result(2, "c1"),
            build_fragment(1, "{"),
            build_stop(1),
            build_end(),
        ],
    ],
)
def test_valid_forms_release(events):
    assert get_tool_calls(validate_response(START_EVENT, *events, request=REQUEST)) == REMOVED


@pytest.mark.parametrize(
    ("events", "failure"),
    [
        ([*CALL, build_fragment(0, " "), build_end()], "incomplete_tool_call"),
        (
            [build_start(1, type="thought"), build_fragment(1, PATH), build_end("completed")],
            "incomplete_tool_call",
        ),
        ([*CALL, build_stop(1), build_end()], "incomplete_tool_call"),
        ([*CALL, build_delta(0, **build_text("a")), build_end()], "incomplete_tool_call"),
        ([build_delta(0, **build_call_step()), build_end("completed")], "incomplete_tool_call"),
        (
            [build_event("content.delta", delta=build_call_step()), build_end("completed")],
            "incomplete_tool_call",
        ),
        ([*CALL, build_end(steps=[build_call_step(path="/b")])], "incomplete_tool_call"),
        (
            [*CALL, build_end(steps=[build_call_step(), build_call_step("c9")])],
            "incomplete_tool_call",
        ),
        ([*CALL, build_result(1, "c0"), build_end()], "incomplete_tool_call"),
        (
            [build_call(0, a=1, b=2).replace(b'"b"', b'"a"'), build_stop(0), build_end()],
            "incomplete_tool_call",
        ),
        ([build_start(0, type="function_call", arguments="{}"), build_end()], "invalid_frame"),
        ([*CALL, build_end(None)], "missing_finish_reason"),
        ([*CALL, build_event("error"), build_end()], "provider_error"),
        ([*CALL, data({"error": {"message": "no"}}), build_end()], "provider_error"),
        ([*CALL, build_end(error={"message": "no"})], "provider_error"),
        ([build_start(0, type="thought"), START_EVENT, build_end("completed")], "spliced_response"),
    ],
)
def test_malformed_forms_are_rejected(events, failure):
    assert validate_response(START_EVENT, *events, request=REQUEST).failure == failure


def test_a_stream_with_no_start_event_may_stop_an_unseen_step_only_before_its_calls():
    assert (
        get_tool_calls(validate_response(build_stop(7), *CALL, build_end(), request=REQUEST))
        == REMOVED
    )
    assert (
        validate_response(*CALL, build_stop(7), build_end(), request=REQUEST).failure
        == "incomplete_tool_call"
    )


def test_the_turn_is_every_step_in_order():
    cited = {"type": "url_citation", "url": "u"}
    verdict = validate_response(
        build_event("interaction.status_update", interaction_id="i0"),
        build_start(0, type="user_input", content=[build_text("Go.")])
        + build_delta(0, **build_text("Go.")),
        build_delta(1, type="thought_summary", content=build_text("H")),
        build_delta(1, type="thought_summary", content=build_text("m"))
        + build_delta(1, type="thought_summary"),
        build_delta(1, type="thought_summary", content=IMAGE),
        *(build_delta(1, type="thought_signature", signature=part) for part in ("c2", "ln")),
        build_start(2, type="mcp_server_tool_call", id="s")
        + build_fragment(2, '{"q": 1}')
        + build_stop(2),
        build_delta(3, type="google_search_result", result=[], signature="c2ln", is_error=None),
        build_start(4, type="model_output", content="A") + build_delta(4, **build_text("B")),
        build_delta(4, type="text_annotation_delta", annotations=[cited]) + build_delta(4, **IMAGE),
        build_call(5, "wiki:read")
        + build_fragment(5, '{"page": 2}')
        + build_stop(5)
        + build_result(6, "c5"),
        build_call(7) + build_fragment(7, PATH) + build_stop(7),
        build_end(environment_id="e1", usage={"total_thought_tokens": 3}),
        request=REQUEST,
    )
    assert verdict.to_messages() == [
        {"type": "user_input", "content": [build_text("Go.")]},
        {"type": "thought", "signature": "c2ln", "summary": [build_text("Hm"), IMAGE]},
        {"type": "mcp_server_tool_call", "id": "s", "arguments": {"q": 1}},
        {"type": "google_search_result", "result": [], "signature": "c2ln"},
        {"type": "model_output", "content": [{**build_text("AB"), "annotations": [cited]}, IMAGE]},
        build_call_step("c5", "wiki:read", page=2),
        {"type": "function_result", "call_id": "c5", "result": "ok"},
        build_call_step("c7", path="/a"),
    ]
    assert (verdict.text, verdict.thinking, get_tool_calls(verdict)) == ("AB", "Hm", REMOVED)
    assert (verdict.response_id, verdict.provider_fields) == ("i1", {"environment_id": "e1"})
    assert verdict.usage.output_tokens == 3


def test_non_streaming_responses():
    resolved = [build_call_step(), {"type": "function_result", "call_id": "c0"}]
    assert validate_non_streaming(status="in_progress", steps=resolved).state == "unconfirmed"
    assert validate_non_streaming(status="incomplete", steps=resolved + resolved[:1]).failure
    assert get_tool_calls(
        validate_non_streaming(status="requires_action", steps=[build_call_step()])
    ) == [("remove", {})]
    assert (
        validate_non_streaming(status="incomplete", outputs=[build_call_step()]).failure
        == "truncated_by_provider"
    )
    assert (
        validate_non_streaming(status="idle", object="interaction").failure
        == "truncated_by_provider"
    )
    assert (
        validate_non_streaming(status="error").failure
        == validate_non_streaming(status=502).failure
        == "not_event_stream"
    )
    paused = validate_non_streaming(
        status="requires_continuation", steps=[], continuation_token="dG9r"
    )
    assert paused.provider_fields == {"continuation_token": "dG9r"}


@pytest.mark.parametrize(
    ("more", "is_known"),
    [
        ({}, False),
        ({"tools": [{"type": "mcp_server", "name": "other"}]}, False),
        ({"model": None, "agent": "a"}, True),
        ({"tools": [{"type": "computer_use"}]}, True),
        ({"input": {"type": "system_input", "added_tools": [{"name": "other"}]}}, True),
        ({"input": [{"type": "tool_search_result", "result": [{"name": "other"}]}]}, True),
    ],
)
def test_where_a_function_may_be_declared(more, is_known):
    request = Request.streaming(BASE_URL, BODY | more, dialect="interactions")
    verdict = validate_response(
        *(build_call(0, "other"), build_fragment(0, "{}"), build_stop(0), build_end()),
        request=request,
        policy=Policy.strict(),
    )
    assert verdict.failure == (None if is_known else "invalid_arguments")


def test_the_request_gives_the_cap_the_model_and_the_key():
    body = {"agent": "a", "generation_config": {"max_output_tokens": 40, "tool_choice": "any"}}
    request = Request.whole(BASE_URL, body, dialect="interactions", api_key="k")
    usage = {"total_output_tokens": 10, "total_thought_tokens": 30}
    verdict = validate_non_streaming(
        request, status="requires_action", steps=[build_call_step()], usage=usage
    )
    assert (verdict.failure, request.model) == ("truncated_by_provider", "a")
    assert ("x-goog-api-key", "k") in request.http_headers


@pytest.mark.parametrize("size", [1, 3000], ids=["as sent", "rebuilt"])
def test_text_is_forwarded_again_once_the_provider_returns_its_own_calls_result(size):
    relay = build_relay("interactions")
    fragments = [
        build_fragment(0, '{"path": "'),
        *[build_fragment(0, "a")] * size,
        build_fragment(0, '"}'),
    ]
    assert relay.feed(b"".join([build_call(0), *fragments, build_stop(0)])) == b""
    forwarded = relay.feed(build_result(1, "c0") + build_delta(2, **build_text("Hi")))
    assert forwarded.endswith(build_result(1, "c0") + build_delta(2, **build_text("Hi")))
    unresolved = forwarded.partition(build_result(1, "c0"))[0] + build_end()
    assert parse_tool_calls(unresolved, "interactions") == [("remove", {"path": "a" * size})]
    assert (
        run_response(relay, build_end("completed")) == build_end("completed")
        and relay.verdict.state == "completed"
    )


def test_a_keep_alive_moves_no_cursor():
    relay = build_relay("interactions")
    relay.feed(START_EVENT, 0)
    sent = json.loads(relay.feed(build_call(0), 9).partition(b"data: ")[2])
    kind = "interaction.status_update"
    assert sent == {"event_type": kind, "interaction_id": "i1", "status": "in_progress"}


def test_a_canonical_stream_is_forwarded_unchanged():
    body = b"".join(
        [
            START_EVENT,
            *CALL,
            build_stop(0),
            build_call(1, "now"),
            build_stop(1),
            build_call(2, a=1),
            build_stop(2),
            build_end(),
        ]
    )
    assert relay_response(body, "interactions")[0] == body


FIRST, SECOND = (json.dumps(arguments) for _, arguments in CALLS)
NON_CANONICAL = {
    "a blank chunk": [
        build_call(0, "delete_files", **CALLS[0][1]),
        build_fragment(0, ""),
        build_stop(0),
    ],
    "only a name": [
        build_call(0, "delete_files") + build_fragment(0, FIRST),
        b'event: step.stop\ndata: {"index": 0}\n\n',
    ],
}


@pytest.mark.parametrize("library", ["pydantic-ai", "LangChain"])
def test_non_canonical_streams_run_the_calls_that_were_validated(library):
    second = [build_call(1, "transfer"), build_fragment(1, SECOND), build_stop(1)]
    with Bench(find_cell(library, "async stream", "interactions")) as bench, install():
        for name, events in NON_CANONICAL.items():
            assert bench.run_response(
                Turn([START_EVENT, *events, *second, build_end()])
            ).is_right, name


def test_google_genai_continues_text_and_no_response_that_contains_a_call():
    pause = build_end("requires_continuation", continuation_token="dG9r")
    first, rest = (
        [build_start(0, type="model_output"), build_delta(0, **build_text(each)), build_stop(0)]
        for each in "AB"
    )
    with Bench(find_cell("google-genai", "sync stream", "interactions")) as bench, install():
        continued = bench.run_response(
            Turn([START_EVENT, *first, pause]), Turn([START_EVENT, *rest, build_end("completed")])
        )
        rejected = bench.run_response(Turn([START_EVENT, *CALL, pause]))
    assert (continued.error, continued.text) == (None, "AB")
    assert (rejected.calls, rejected.rejection.verdict.failure) == ([], "truncated_by_provider")
