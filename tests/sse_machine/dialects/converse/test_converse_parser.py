"""The Converse parser on streaming and non-streaming responses, and Converse requests."""

import json

import pytest

from sse_machine import (
    Failure,
    Request,
    StreamMachine,
    TextDelta,
    ThinkingDelta,
    ToolProgress,
    Usage,
)
from sse_machine._classifier.requests import describe_request
from sse_machine._dialects import find_dialect, find_dialect_by_path
from tests.sse_machine.dialects.converse.events import (
    BODY,
    COMPLETE_CALL,
    END_EVENTS,
    REQUEST,
    START_EVENT,
    build_delta,
    build_event,
    build_fragment,
    build_message_stop,
    build_metadata,
    build_start,
    build_stop,
    build_tool_use,
    validate_response,
)
from tests.sse_machine.dialects.messages.fast_paths import build_relay
from tests.support import BASE_URL, PATH_SCHEMA, get_tool_calls, run_response

NON_STREAMING_REQUEST = Request.whole(BASE_URL, BODY, dialect="converse", model="m")
CALL = {"toolUse": {"toolUseId": "c1", "name": "rm", "input": {"a": 1}}}
SEARCH = {"toolUseId": "s1", "name": "search", "type": "server_tool_use"}


def build_document(*content, **fields):
    fields = {"output": {"message": {"content": content}}, "stopReason": "end_turn", **fields}
    return json.dumps(fields).encode()


def validate_non_streaming(*content, **fields):
    return validate_response(build_document(*content, **fields), request=NON_STREAMING_REQUEST)


@pytest.mark.parametrize(
    "body",
    [
        START_EVENT + COMPLETE_CALL + END_EVENTS,
        START_EVENT * 2 + COMPLETE_CALL + build_message_stop("end_turn"),
        COMPLETE_CALL + build_message_stop("stop_sequence"),
        COMPLETE_CALL + build_metadata() + build_message_stop(),
        build_tool_use() + build_fragment('{"a": 1}') + build_message_stop() + build_stop(),
        COMPLETE_CALL
        + build_stop()
        + build_stop(9)
        + build_start(1, novel={})
        + build_delta(1, novel={})
        + build_event("messageStop")
        + build_metadata(outputTokens=5),
        build_tool_use(None) + build_fragment('{"a": 1}', None) + build_stop(None) + END_EVENTS,
        build_tool_use(type="tool_use")
        + build_delta(text="", toolUse=None)
        + build_fragment('{"a": 1}')
        + build_stop()
        + END_EVENTS,
        build_tool_use()
        + build_delta(text=None, toolUse={"input": '{"a": 1}'})
        + build_stop()
        + END_EVENTS,
        COMPLETE_CALL + build_message_stop() + build_delta(1, text="Late"),
        build_tool_use()
        + build_delta(toolUse={"toolUseId": "c1", "name": "rm", "input": '{"a": 1}'})
        + build_stop()
        + END_EVENTS,
        build_start(toolUse=SEARCH)
        + build_delta(novel=1)
        + build_stop()
        + COMPLETE_CALL
        + END_EVENTS,
    ],
)
def test_released(body):
    verdict = validate_response(body)
    assert (get_tool_calls(verdict), verdict.completion_basis) == (
        [("rm", {"a": 1})],
        "done_marker",
    )
    assert verdict.tool_calls[0].kind == "function"


@pytest.mark.parametrize(
    ("body", "failure", "cause"),
    [
        (COMPLETE_CALL + build_metadata(), "missing_end_marker", None),
        (
            build_message_stop("end_turn")
            + START_EVENT
            + build_delta(text="Hi")
            + build_tool_use(),
            "missing_end_marker",
            None,
        ),
        (COMPLETE_CALL + END_EVENTS[:-1], "invalid_frame", None),
        (build_tool_use(toolUseId=7), "invalid_frame", None),
        (build_tool_use() + build_fragment({}), "invalid_frame", None),
        (build_start(toolUse="rm"), "invalid_frame", None),
        (build_tool_use(2**31), "invalid_frame", None),
        (
            COMPLETE_CALL + build_event("metadata", error="Down.") + END_EVENTS,
            "provider_error",
            None,
        ),
        (COMPLETE_CALL + build_message_stop("max_tokens"), "truncated_by_provider", None),
        (COMPLETE_CALL + build_message_stop("guardrail_intervened"), "truncated_by_provider", None),
        (
            COMPLETE_CALL + build_message_stop("malformed_tool_use") + build_message_stop(),
            "truncated_by_provider",
            None,
        ),
        (
            COMPLETE_CALL + build_message_stop() + build_metadata(outputTokens=99),
            "truncated_by_provider",
            None,
        ),
        (build_message_stop("malformed_tool_use"), "incomplete_tool_call", "bad_json"),
        (
            build_message_stop("malformed_tool_use") + build_message_stop("end_turn"),
            "incomplete_tool_call",
            "bad_json",
        ),
        (END_EVENTS, "incomplete_tool_call", "cut"),
        (build_tool_use() + build_fragment("{}") + END_EVENTS, "incomplete_tool_call", "cut"),
        (
            build_tool_use() + build_tool_use(toolUseId="c2") + build_stop() + END_EVENTS,
            "incomplete_tool_call",
            "cut",
        ),
        (build_tool_use(input={"a": 1}) + build_stop() + END_EVENTS, "incomplete_tool_call", "cut"),
        (COMPLETE_CALL * 2 + END_EVENTS, "incomplete_tool_call", "fragments"),
        (COMPLETE_CALL + build_fragment("") + END_EVENTS, "incomplete_tool_call", "fragments"),
        (
            build_tool_use() + build_delta(novel="x") + build_stop() + END_EVENTS,
            "incomplete_tool_call",
            "fragments",
        ),
        (
            build_tool_use() + build_delta(toolUse={"toolUseId": "c2"}) + build_stop() + END_EVENTS,
            "incomplete_tool_call",
            "fragments",
        ),
        (
            build_tool_use() + build_delta(toolUse={"name": "mv"}) + build_stop() + END_EVENTS,
            "incomplete_tool_call",
            "fragments",
        ),
        (
            build_message_stop() + build_tool_use() + build_stop(),
            "incomplete_tool_call",
            "fragments",
        ),
        (
            build_tool_use() + build_event("messageStop") + build_fragment("{}") + build_stop(),
            "incomplete_tool_call",
            "fragments",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rejected(body, failure, cause):
    verdict = validate_response(body)
    assert (verdict.failure, verdict.cause) == (failure, cause)


@pytest.mark.parametrize(
    "error",
    [{"error": "Down."}, {"error_message": "Down."}, {"type": "error", "message": "Down."}],
)
def test_a_gateway_may_put_an_error_into_any_event(error):
    for verdict in (
        validate_response(COMPLETE_CALL, build_event("novelty", **error), END_EVENTS),
        validate_non_streaming(CALL, **error),
    ):
        assert (verdict.failure, verdict.provider_error.message) == ("provider_error", "Down.")


def test_the_verdict_comes_with_the_usage_or_at_a_clean_end():
    machine = StreamMachine(REQUEST)
    machine.feed(COMPLETE_CALL + build_message_stop())
    assert machine.state == "finish_seen"
    assert machine.feed(build_metadata(outputTokens=5))[-1].usage == Usage(output_tokens=5)
    broken = validate_response(
        COMPLETE_CALL, build_message_stop(), ending=lambda each: each.fail(Failure.READ_ERROR)
    )
    assert broken.failure == "read_error"
    assert validate_response(COMPLETE_CALL).error == "tool call stream ended before messageStop"


@pytest.mark.parametrize("suffix", ["Tokens", "TokenCount"])
def test_usage(suffix):
    cache = {f"cacheReadInput{suffix}": 4, f"cacheWriteInput{suffix}": 30}
    machine = build_relay("converse").machine
    machine.feed(build_metadata())
    assert machine.parsed.uncounted_input_tokens == 0
    machine.feed(build_metadata(inputTokens=9, outputTokens=5, totalTokens=48, **cache))
    assert machine.parsed.usage == Usage(
        input_tokens=9, output_tokens=5, total_tokens=48, cached_tokens=4
    )
    assert machine.parsed.uncounted_input_tokens == 34


@pytest.mark.parametrize(
    "output",
    [
        build_delta(text="Hi"),
        build_delta(reasoningContent={"signature": "sig"}),
        build_delta(reasoningContent={"redactedContent": "AA=="}),
        build_delta(citation={}),
        build_start(toolUse=SEARCH),
        COMPLETE_CALL + build_message_stop(),
    ],
    ids=range(6),
)
def test_a_second_start_after_any_output_is_a_splice(output):
    assert (
        validate_response(
            START_EVENT,
            output,
            START_EVENT,
            build_tool_use(toolUseId="c2"),
            build_stop(),
            END_EVENTS,
        ).failure
        == "spliced_response"
    )


@pytest.mark.parametrize("name", ["needs", "may", "odd", "undeclared"])
def test_blank_input_is_empty_unless_a_parameter_is_required(name):
    verdicts = [
        validate_response(build_tool_use(name=name), fragments, build_stop(), END_EVENTS)
        for fragments in (b"", build_fragment(""))
    ]
    verdicts += [
        validate_non_streaming({"toolUse": {"toolUseId": "c1", "name": name, **blank}})
        for blank in ({}, {"input": ""})
    ]
    assert list(map(get_tool_calls, verdicts)) == [[(name, {})] * (name != "needs")] * 4


def test_the_turn_keeps_every_block():
    verdict = validate_response(
        build_delta(reasoningContent={"text": "H"}),
        build_delta(reasoningContent={"text": "m"}),
        build_delta(reasoningContent={"signature": "sig"}),
        build_delta(text="A"),
        build_stop(),
        *(build_delta(reasoningContent={"redactedContent": each}) for each in ("YQ==", "Yg==")),
        *(build_delta(1, reasoningContent={"redactedContent": each}) for each in ("YQ ==", "Yg==")),
        build_delta(2, reasoningContent={"text": ""}),
        build_delta(2, text=""),
        build_start(3, toolUse=SEARCH),
        build_fragment('{"q"', 3),
        build_fragment(": 1}", 3),
        build_start(4, toolResult={"toolUseId": "s1"}),
        build_delta(4, toolResult=[{"text": "found"}]),
        build_start(5, toolUse={**SEARCH, "input": "\ud83d"}),
        build_fragment("[" * 300 + "\ud83d", 5),
        build_delta(6, citation={"title": "T"}),
        build_delta(6, text="B"),
        build_delta(7, citation={"title": "U"}),
        build_start(8, image={"format": "png"}),
        *(build_delta(8, image={"source": {"bytes": each}}) for each in ("YQ==", "Yg==")),
        build_delta(9, image={"error": {"message": "No."}}),
        build_delta(text="C"),
        COMPLETE_CALL,
        END_EVENTS,
    )
    assert (verdict.thinking, verdict.text) == ("Hm", "ABC")
    content = [
        {"reasoningContent": {"reasoningText": {"text": "Hm", "signature": "sig"}}},
        {"text": "A"},
        {"reasoningContent": {"redactedContent": "YWI="}},
        {"reasoningContent": {"redactedContent": "YQ ==Yg=="}},
        {"toolUse": {**SEARCH, "input": {"q": 1}}},
        {"toolResult": {"toolUseId": "s1", "content": [{"text": "found"}]}},
        {"toolUse": {**SEARCH, "input": {}}},
        {"citationsContent": {"content": [{"text": "B"}], "citations": [{"title": "T"}]}},
        {"citationsContent": {"citations": [{"title": "U"}]}},
        {"image": {"format": "png", "source": {"bytes": "YWI="}}},
        {"image": {"error": {"message": "No."}}},
        {"text": "C"},
        CALL,
    ]
    assert verdict.to_messages() == [{"role": "assistant", "content": content}]
    assert (
        validate_response(build_delta(text=""), build_message_stop("end_turn")).to_messages() == []
    )


def test_a_non_streaming_response():
    content = [
        {"reasoningContent": {"reasoningText": {"text": "H", "signature": "sig"}}},
        {"reasoningContent": {"reasoningText": {"text": "m"}}},
        {"text": "On "},
        {"toolUse": {**SEARCH, "input": {}}},
        {"citationsContent": {"content": [{"text": "it."}], "citations": []}},
        CALL,
    ]
    *events, verdict = run_response(
        [build_document(*content, None, usage={"outputTokens": 5})], NON_STREAMING_REQUEST
    )
    assert events == [
        ThinkingDelta("Hm"),
        TextDelta("On it."),
        ToolProgress(0, "rm", ""),
        ToolProgress(0, "rm", '{"a":1}'),
    ]
    assert (verdict.completion_basis, verdict.usage) == ("whole_document", Usage(output_tokens=5))
    assert verdict.to_messages() == [{"role": "assistant", "content": content}]


@pytest.mark.parametrize(
    ("body", "state", "failure"),
    [
        (build_document(output=None), "completed", None),
        (build_document(stopReason=None), "completed", None),
        (b"{}", "rejected", "not_event_stream"),
        (b'{"object": "response", "output": []}', "rejected", "not_event_stream"),
        (build_document(CALL, error="Down."), "rejected", "provider_error"),
        (build_document(CALL, stopReason="max_tokens"), "rejected", "truncated_by_provider"),
        (
            build_document(CALL).replace(b'"a": 1', b'"a": 1, "a": 2'),
            "rejected",
            "incomplete_tool_call",
        ),
        (build_document({"toolUse": []}), "rejected", "invalid_frame"),
        (COMPLETE_CALL + END_EVENTS, "released", None),
    ],
    ids=range(9),
)
def test_other_non_streaming_responses(body, state, failure):
    verdict = validate_response(body, request=NON_STREAMING_REQUEST)
    assert (verdict.state, verdict.failure) == (state, failure)


def test_a_non_streaming_converse_response_is_never_ok_in_another_dialect():
    assert (
        validate_response(build_document(CALL), request=Request.whole(BASE_URL, {})).cause
        == "dialect"
    )


@pytest.mark.parametrize(
    ("build", "action", "accept"),
    [
        (Request.streaming, "converse-stream", "application/vnd.amazon.eventstream"),
        (Request.whole, "converse", "application/json"),
    ],
)
def test_the_path_has_the_model_and_the_mode(build, action, accept):
    body = find_dialect("converse").requests.prompt("Hi")
    assert body == {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
    request = build(
        BASE_URL, {**body, "model": "a:b/c", "stream": True}, dialect="converse", api_key="k"
    )
    assert request.url == f"{BASE_URL}/model/a%3Ab%2Fc/{action}"
    assert json.loads(request.content) == body
    assert {("authorization", "Bearer k"), ("accept", accept)} < set(request.http_headers)

    spec = describe_request("", "", *find_dialect_by_path(f"/v1/model/a%3Ab/c/{action}"), {})
    assert (spec.dialect, spec.base_url, spec.model) == ("converse", "/v1", "a:b/c")
    assert spec.streamed is request.streamed
    assert find_dialect_by_path(f"/chats/{action}") is None


@pytest.mark.parametrize(("kind", "forces"), [("any", True), ("tool", True), ("auto", False)])
def test_what_the_validator_learns_from_a_body(kind, forces):
    body = {**BODY, "additionalModelRequestFields": {"max_tokens": 7}}
    body["toolConfig"] = {**BODY["toolConfig"], "toolChoice": {kind: {}}}
    spec = describe_request("", "", *find_dialect_by_path("/model/m/converse"), body)
    assert (spec.forces_call, spec.token_caps) == (forces, (99, 7))
    assert (list(spec.tools), spec.tools["odd"]) == (["needs", "may", "odd"], None)
    assert spec.tools["needs"] == PATH_SCHEMA
