"""The Messages parser on streaming and non-streaming responses."""

import json

import pytest

from sse_machine import Limits, Policy, Request, TextDelta, ThinkingDelta, ToolProgress, Usage
from sse_machine._request import unpack
from tests.sse_machine.dialects.messages.events import (
    COMPLETE_CALL,
    REQUEST,
    TERMINAL_EVENT,
    TOOLS,
    build_delta,
    build_end_events,
    build_fragment,
    build_message_start,
    build_start,
    build_stop,
    build_text_delta,
    build_tool_use,
    validate_response,
)
from tests.sse_machine.downstream.relaying import SteppedRelay
from tests.support import BASE_URL, DONE, PATH_SCHEMA, data, get_tool_calls, run_response

NON_STREAMING_REQUEST = Request.whole(BASE_URL, {"tools": TOOLS}, dialect="messages")
END_TURN = build_end_events("end_turn")
CALL = {"type": "tool_use", "id": "c1", "name": "rm", "input": {"a": 1}}


def feed_machine(*parts, request=REQUEST):
    machine = SteppedRelay(unpack(request)[0], (), Policy(), Limits()).machine
    machine.feed(b"".join(parts))
    return machine


def build_document(*content, **fields):
    fields = {"type": "message", "content": content, "stop_reason": "end_turn", **fields}
    return json.dumps(fields).encode()


def validate_non_streaming(*content, **fields):
    return validate_response(build_document(*content, **fields), request=NON_STREAMING_REQUEST)


@pytest.mark.parametrize(
    "body",
    [
        COMPLETE_CALL + build_end_events(),
        COMPLETE_CALL + build_end_events("end_turn"),
        COMPLETE_CALL
        + data({"type": "novelty"})
        + build_stop(9)
        + build_end_events().removesuffix(TERMINAL_EVENT)
        + b"event:message_stop\ndata: {}\n\n",
        build_tool_use(input={"a": 1}) + build_fragment(" ") + build_stop() + build_end_events(),
        build_start(type="fallback") + build_stop() + COMPLETE_CALL + build_end_events(),
        build_message_start(
            content=[{"type": "tool_use", "id": "c1", "name": "rm", "input": {"a": 1}}]
        )
        + build_end_events(),
    ],
)
def test_released(body):
    verdict = validate_response(body)
    assert (get_tool_calls(verdict), verdict.tool_calls[0].kind) == ([("rm", {"a": 1})], "function")


@pytest.mark.parametrize(
    ("body", "failure"),
    [
        (COMPLETE_CALL, "missing_end_marker"),
        (COMPLETE_CALL + DONE, "invalid_frame"),
        (build_tool_use(id=7), "invalid_frame"),
        (build_tool_use() + build_fragment(7), "invalid_frame"),
        (COMPLETE_CALL + build_end_events("max_tokens"), "truncated_by_provider"),
        (COMPLETE_CALL + build_end_events("pause_turn"), "truncated_by_provider"),
        (
            COMPLETE_CALL
            + build_end_events("max_tokens").removesuffix(TERMINAL_EVENT)
            + build_end_events(),
            "truncated_by_provider",
        ),
        (
            COMPLETE_CALL
            + data({"type": "error", "error": {"type": "api_error"}})
            + TERMINAL_EVENT,
            "provider_error",
        ),
        (build_tool_use() + build_fragment("{}") + build_end_events(), "incomplete_tool_call"),
        (
            build_tool_use() + build_fragment("{") + build_stop() + build_end_events(),
            "incomplete_tool_call",
        ),
        (
            build_tool_use(name="bash", input=None) + build_stop() + build_end_events(),
            "incomplete_tool_call",
        ),
        (
            build_tool_use() + build_tool_use(id="c2") + build_stop() + build_end_events(),
            "incomplete_tool_call",
        ),
        (COMPLETE_CALL + build_fragment(" ") + build_end_events(), "incomplete_tool_call"),
        (
            build_start(type="text") + build_fragment("{}") + build_stop() + TERMINAL_EVENT,
            "incomplete_tool_call",
        ),
        (
            build_tool_use()
            + build_delta("novel_delta", more="x")
            + build_stop()
            + build_end_events(),
            "incomplete_tool_call",
        ),
        (
            COMPLETE_CALL + build_start(1, type="fallback") + build_stop(1) + build_end_events(),
            "incomplete_tool_call",
        ),
        (COMPLETE_CALL + build_message_start() + build_end_events(), "spliced_response"),
        (build_end_events(), "incomplete_tool_call"),
    ],
)
def test_rejected(body, failure):
    assert validate_response(body).failure == failure


def test_the_error_names_this_dialects_terminal_event():
    assert validate_response(COMPLETE_CALL).error == "tool call stream ended before message_stop"


def test_the_turn_keeps_every_block():
    verdict = validate_response(
        build_start(type="thinking", thinking="H", signature=""),
        build_delta("thinking_delta", thinking="m"),
        build_delta("signature_delta", signature="sig"),
        build_start(1, type="server_tool_use", id="s1", name="search", input={}),
        build_fragment('{"q": 1}', 1),
        build_start(2, type="text", text=""),
        build_delta("text_delta", 3, text="Hi"),
        build_delta("citations_delta", 3, citation={"url": "u"}),
        build_start(4, type="compaction", content=None),
        build_delta("compaction_delta", 4, content="short"),
        COMPLETE_CALL,
        build_end_events(),
    )
    assert (verdict.thinking, verdict.text, len(verdict.tool_calls)) == ("Hm", "Hi", 1)
    content = [
        {"type": "thinking", "thinking": "Hm", "signature": "sig"},
        {"type": "server_tool_use", "id": "s1", "name": "search", "input": {"q": 1}},
        {"type": "text", "text": "Hi", "citations": [{"url": "u"}]},
        {"type": "compaction", "content": "short"},
        {"type": "tool_use", "id": "c1", "name": "rm", "input": {"a": 1}},
    ]
    assert verdict.to_messages() == [{"role": "assistant", "content": content}]


def test_usage_is_merged_from_both_ends():
    first = build_message_start(
        usage={"input_tokens": 9, "output_tokens": 1, "cache_read_input_tokens": 4}
    )
    last = data({"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 5}})
    assert validate_response(first, last).usage == Usage(
        input_tokens=9, output_tokens=5, cached_tokens=4
    )


def test_every_count_is_read_and_the_cache_is_counted_apart():
    first = {"input_tokens": 9, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 30}
    last = {"output_tokens": 5, "total_tokens": 14, "output_tokens_details": {"thinking_tokens": 2}}
    machine = feed_machine(
        build_message_start(usage=first), data({"type": "message_delta", "usage": last})
    )
    machine.end()
    assert machine.parsed.usage == Usage(
        input_tokens=9, output_tokens=5, total_tokens=14, cached_tokens=4, reasoning_tokens=2
    )
    assert machine.parsed.uncounted_input_tokens == 34
    (machine := feed_machine(build_message_start(usage={"input_tokens": 9}))).end()
    assert machine.parsed.uncounted_input_tokens == 0


@pytest.mark.parametrize(
    "output",
    [
        build_text_delta("Hi"),
        build_start(type="text", text="Hi"),
        build_delta("thinking_delta", thinking="Hm"),
        build_delta("thinking_delta", thinking="", estimated_tokens=50),
        build_delta("signature_delta", signature="sig"),
        build_start(type="redacted_thinking", data="x"),
        build_start(type="server_tool_use", id="s", name="search", input={}),
        build_tool_use(id="c0"),
    ],
)
@pytest.mark.parametrize("second_start", [build_message_start(), data({"type": "message_start"})])
@pytest.mark.parametrize(
    "rest",
    [COMPLETE_CALL + build_end_events(), build_text_delta("Hi") + build_end_events("end_turn")],
)
def test_a_second_start_after_any_output_is_a_splice(output, second_start, rest):
    verdict = validate_response(build_message_start(), output, second_start, rest)
    assert (verdict.failure, verdict.retryable) == ("spliced_response", True)


def test_a_second_start_before_any_output_forgets_the_empty_blocks():
    verdict = validate_response(
        build_message_start(id="m1"),
        build_start(type="thinking"),
        build_message_start(id="m2"),
        build_text_delta("Hi"),
        END_TURN,
    )
    assert verdict.to_messages()[0]["content"] == [{"type": "text", "text": "Hi"}]
    assert verdict.response_id == "m1"


@pytest.mark.parametrize(
    ("name", "deltas", "is_released"),
    [
        ("needs", b"", False),
        ("needs", build_fragment(""), False),
        ("needs", build_fragment(" ") + build_fragment(""), False),
        ("needs", build_fragment("{}"), True),
        ("may", b"", False),
        ("may", build_fragment(""), True),
        ("may", build_delta("input_json_delta"), True),
        ("now", b"", True),
        ("bash", b"", False),
        ("bash", build_fragment(""), True),
        ("undeclared", b"", True),
    ],
)
def test_empty_input_is_trusted_as_far_as_the_declaration_allows(name, deltas, is_released):
    verdict = validate_response(build_tool_use(name=name), deltas, build_stop(), build_end_events())
    assert get_tool_calls(verdict) == [(name, {})] * is_released
    assert verdict.cause == (None if is_released else "cut")


def test_input_that_came_in_one_chunk_is_never_taken_for_lost():
    call = {**CALL, "name": "needs", "input": {}}
    assert get_tool_calls(
        validate_response(build_message_start(content=[call]), build_end_events())
    ) == [("needs", {})]
    assert get_tool_calls(validate_non_streaming(call)) == [("needs", {})]
    assert get_tool_calls(
        validate_response(
            build_tool_use(name="needs", input={"a": 1}), build_stop(), build_end_events()
        )
    ) == [("needs", {"a": 1})]


@pytest.mark.parametrize("blank", [None, ""])
def test_a_start_without_input_suits_a_tool_without_parameters(blank):
    assert get_tool_calls(
        validate_response(build_tool_use(name="now", input=blank), build_stop(), build_end_events())
    ) == [("now", {})]


def test_a_toolset_is_a_namespace_with_tools_of_its_own():
    opener = build_tool_use(name="needs", toolset_name="browser")
    assert (
        validate_response(opener, build_stop(), build_end_events()).observation.rule
        == "blank_arguments"
    )
    verdict = validate_response(opener, build_fragment(""), build_stop(), build_end_events())
    assert [(call.namespace, call.name) for call in verdict.tool_calls] == [("browser", "needs")]
    assert verdict.to_messages()[0]["content"][0]["toolset_name"] == "browser"


def test_a_tool_that_is_defined_in_mid_conversation_can_lose_its_input_too():
    def build_addition(name, schema):
        tool = {"type": "tool_definition", "definition": {"name": name, "input_schema": schema}}
        return {"type": "tool_addition", "tool": tool}

    reference = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "may"}}
    compaction = {"type": "compaction", "tool_changes": [build_addition("kept", PATH_SCHEMA)]}
    no_addition = {**build_addition("other", PATH_SCHEMA), "type": "tool_removal"}
    changes = [
        build_addition("added", PATH_SCHEMA),
        build_addition("needs", {}),
        reference,
        no_addition,
    ]
    messages = [{"content": "Hi"}, {"content": [compaction]}, {"content": changes}]
    request = Request(BASE_URL, {"tools": TOOLS, "messages": messages}, dialect="messages")
    released = [
        name
        for name in ("kept", "added", "needs", "may", "other")
        if validate_response(
            build_tool_use(name=name), build_stop(), build_end_events(), request=request
        ).ok
    ]
    assert released == ["needs", "other"]


def test_changing_a_released_call_does_not_change_the_turn():
    verdict = validate_response(
        build_tool_use(), build_fragment('{"a": [1]}'), build_stop(), build_end_events()
    )
    verdict.tool_calls[0].arguments["a"].append(2)
    assert verdict.to_messages()[0]["content"] == [{**CALL, "input": {"a": [1]}}]


@pytest.mark.parametrize("first", [{"type": "thinking", "thinking": "Hm"}, {"type": "novel"}])
def test_text_after_the_stop_of_another_kind_of_block_is_a_block_of_its_own(first):
    verdict = validate_response(
        build_start(**first),
        build_stop(),
        build_text_delta("H"),
        build_stop(),
        build_text_delta("i"),
        END_TURN,
    )
    assert verdict.to_messages()[0]["content"] == [first, {"type": "text", "text": "Hi"}]


@pytest.mark.parametrize(
    "fragments", [("{}", '{"a"', ": 1}"), ('{"a"', ": 1}", "{}"), ('{"a"', ": 1}", '{"a": 1}')]
)
def test_a_placeholder_or_a_restatement_is_left_out(fragments):
    verdict = validate_response(
        build_tool_use(), *map(build_fragment, fragments), build_stop(), build_end_events()
    )
    assert verdict.tool_calls[0].raw_arguments == '{"a": 1}'


@pytest.mark.parametrize(
    "stops",
    [
        build_stop(incomplete=True),
        build_stop(incomplete=True) + build_stop(),
        build_stop() + build_stop(incomplete=True),
    ],
)
def test_a_call_whose_stop_says_incomplete_is_rejected(stops):
    verdict = validate_response(
        build_tool_use(),
        build_fragment("{}"),
        stops,
        build_tool_use(id="c2"),
        build_fragment("{}"),
        build_stop(),
        build_end_events(),
    )
    assert (verdict.failure, verdict.cause) == ("incomplete_tool_call", "cut")


@pytest.mark.parametrize("kind", ["text", "thinking", "server_tool_use"])
def test_any_other_incomplete_block_is_only_left_out_of_the_turn(kind):
    truncated = build_start(type=kind, **{kind: "Half"}) + build_stop(incomplete=True)
    verdict = validate_response(
        truncated,
        build_text_delta("Hi"),
        build_stop(incomplete=False),
        COMPLETE_CALL,
        build_end_events(),
    )
    assert verdict.to_messages()[0]["content"] == [{"type": "text", "text": "Hi"}, CALL]


def test_text_may_come_within_the_start_event():
    content = [{"type": "text", "text": "Hi"}, CALL]
    verdict = validate_response(
        build_message_start(content=content, stop_reason="tool_use"), TERMINAL_EVENT
    )
    assert (verdict.text, verdict.finish_reason) == ("Hi", "tool_use")
    assert verdict.to_messages()[0]["content"] == content


def test_a_block_within_the_start_event_has_its_position_as_its_index():
    content = [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "H"}]
    verdict = validate_response(
        build_message_start(content=content), build_text_delta("i", 1), END_TURN
    )
    assert verdict.to_messages()[0]["content"] == [content[0], {"type": "text", "text": "Hi"}]


def test_a_second_stop_adds_nothing():
    verdict = validate_response(
        build_tool_use(input={"a": 1}), build_stop(), build_stop(), build_end_events()
    )
    assert verdict.tool_calls[0].raw_arguments == '{"a":1}'


TWICE = b'{"a": [{"b": 1, "\\u0062": 2}]}'
LOCATIONS = {
    "a start": lambda call: (
        data({"type": "content_block_start", "index": 0, "content_block": call})
        + build_stop()
        + END_TURN,
        REQUEST,
    ),
    "the start event": lambda call: (build_message_start(content=[call]) + END_TURN, REQUEST),
    "a non-streaming response": lambda call: (build_document(call), NON_STREAMING_REQUEST),
}


@pytest.mark.parametrize("location", LOCATIONS)
@pytest.mark.parametrize("extra_fields", [{}, {"score": float("nan")}])
def test_a_key_twice_rejects_only_within_the_input(location, extra_fields):
    body, request = LOCATIONS[location]({"note": "N", **CALL, **extra_fields})
    for twice in (TWICE, b'{"a": 1, "a": 1}'):
        assert (
            validate_response(body.replace(b'{"a": 1}', twice), request=request).cause == "bad_json"
        )
    assert get_tool_calls(validate_response(body.replace(b'"N"', TWICE), request=request)) == [
        ("rm", {"a": 1})
    ]


@pytest.mark.parametrize("location", LOCATIONS)
def test_a_key_twice_in_the_input_of_a_server_tool_rejects_nothing(location):
    body, request = LOCATIONS[location]({**CALL, "type": "server_tool_use"})
    assert validate_response(body.replace(b'{"a": 1}', TWICE), request=request).state == "completed"


@pytest.mark.parametrize("value", [b'"\xff"', b"9" * 5000], ids=["no UTF-8", "a huge number"])
def test_a_field_that_is_not_read_may_contain_what_decoders_refuse(value):
    body = build_document(CALL, note="N").replace(b'"N"', value)
    assert get_tool_calls(validate_response(body, request=NON_STREAMING_REQUEST)) == [
        ("rm", {"a": 1})
    ]


@pytest.mark.parametrize(
    ("fields", "is_progress"),
    [({"estimated_tokens": 50}, True), ({"estimated_tokens": None}, False), ({}, False)],
)
def test_hidden_thinking_is_progress(fields, is_progress):
    machine = feed_machine(build_start(type="thinking"))
    for _ in range(2):
        before = machine.get_output_counter()
        assert machine.feed(build_delta("thinking_delta", thinking="", **fields)) == []
        assert (machine.get_output_counter() != before) is is_progress


def test_hidden_thinking_never_cancels_out_other_progress():
    machine = feed_machine(build_start(type="thinking"))
    before = machine.get_output_counter()
    machine.feed(build_delta("thinking_delta", thinking="a", estimated_tokens=50))
    assert machine.get_output_counter() != before


@pytest.mark.parametrize(
    ("body", "is_messages"),
    [
        (build_message_start(), True),
        (build_stop(), True),
        (b'event: message_stop\ndata: {"a": 1}\n\n', True),
        (data({"type": "message", "content": []}), True),
        (data({"type": "message"}), False),
        (data({"type": "ping"}), False),
        (b'event: \xff\ndata: {"a": 1}\n\n', False),
    ],
)
def test_a_messages_response_is_never_ok_in_another_dialect(body, is_messages):
    assert (
        validate_response(body, request=Request(BASE_URL, {})).cause == "dialect"
    ) is is_messages
    assert validate_response(build_end_events("end_turn").removesuffix(TERMINAL_EVENT), body).ok


def test_an_empty_turn_is_no_message():
    assert (
        validate_response(build_start(type="text", text=""), build_stop(), END_TURN).to_messages()
        == []
    )
    assert validate_non_streaming().to_messages() == []


def test_each_block_keeps_its_own_text_however_the_deltas_are_ordered():
    verdict = validate_response(
        build_start(type="thinking", thinking=""),
        build_delta("thinking_delta", thinking="Hm"),
        build_stop(),
        build_start(1, type="text", text="A"),
        build_start(2, type="text", text=""),
        build_delta("signature_delta", signature="late"),
        build_text_delta("b", 2),
        build_delta("citations_delta", 1, citation={}),
        build_text_delta("\ud83d", 1),
        build_text_delta("\ude00", 1),
        build_text_delta("c", 2),
        build_tool_use(3, input={"a": 1}),
        build_stop(3),
        build_text_delta("d", 3),
        build_end_events(),
    )
    assert verdict.to_messages()[0]["content"] == [
        {"type": "thinking", "thinking": "Hm", "signature": "late"},
        {"type": "text", "text": "A\U0001f600", "citations": [{}]},
        {"type": "text", "text": "bc"},
        CALL,
        {"type": "text", "text": "d"},
    ]


@pytest.mark.parametrize(
    ("sent", "kept"),
    [('{"q', {"q": 0}), ("[" * 300, {"q": 0}), ('{"q":"\ud83d"}', {"q": "\ufffd"})],
)
def test_a_server_tool_with_broken_input_rejects_nothing(sent, kept):
    verdict = validate_response(
        build_start(type="novel", input={"q": 0}), build_fragment(sent), build_stop(), END_TURN
    )
    assert verdict.to_messages()[0]["content"] == [{"type": "novel", "input": kept}]


@pytest.mark.parametrize("fields", [{}, {"partial_json": "\ud83d"}])
def test_a_server_tool_needs_no_starting_input(fields):
    verdict = validate_response(
        build_start(type="mcp_tool_use", **fields), build_fragment("{"), build_stop(), END_TURN
    )
    assert verdict.to_messages()[0]["content"] == [{"type": "mcp_tool_use", "input": {}}]


def test_the_container_is_kept_for_the_next_request():
    first = build_message_start(id="m1", container={"id": "old"})
    last = data({"type": "message_delta", "delta": {"container": {"id": "new"}}})
    assert validate_response(first, TERMINAL_EVENT).provider_fields == {"container": {"id": "old"}}
    assert validate_response(first, last, TERMINAL_EVENT).provider_fields == {
        "container": {"id": "new"}
    }


@pytest.mark.parametrize(
    "error",
    [
        {"type": "error", "message": "Down."},
        {"error": {"message": "Down."}},
        {"error_message": "Down."},
        {"object": "error", "message": "Down."},
        {"x_groq": {"error": "Down."}},
        {"base_resp": {"status_code": 1002, "status_msg": "Down."}},
    ],
)
def test_an_error_in_any_shape(error):
    for verdict in (
        validate_response(COMPLETE_CALL, data(error), build_end_events()),
        validate_non_streaming(CALL, **error),
    ):
        assert (verdict.failure, verdict.provider_error.message) == ("provider_error", "Down.")


def test_a_flat_error_keeps_its_code():
    verdict = validate_response(data({"type": "error", "message": "No.", "code": 401}))
    assert (verdict.provider_error.code, verdict.retryable) == (401, False)


def test_fields_that_only_look_like_errors_are_none():
    valid = {"base_resp": {"status_code": 0}, "object": "message", "error": None}
    assert (
        validate_response(COMPLETE_CALL, data(valid), build_end_events()).ok
        and validate_non_streaming(CALL, **valid).ok
    )
    assert (
        validate_response(COMPLETE_CALL, data({"error_type": "down"}), build_end_events()).failure
        == "provider_error"
    )


def test_a_non_streaming_response():
    thought = {"type": "thinking", "thinking": "Hm", "signature": "sig"}
    content = [thought, {"type": "text", "text": "On "}, CALL, {"type": "text", "text": "it."}]
    body = build_document(*content, id="m1", container={"id": "box"}, usage={"output_tokens": 5})
    *events, verdict = run_response([body], NON_STREAMING_REQUEST)
    assert events == [
        ThinkingDelta("Hm"),
        TextDelta("On it."),
        ToolProgress(0, "rm", ""),
        ToolProgress(0, "rm", '{"a":1}'),
    ]
    assert (verdict.completion_basis, verdict.usage) == ("whole_document", Usage(output_tokens=5))
    assert (verdict.response_id, verdict.provider_fields) == ("m1", {"container": {"id": "box"}})
    assert verdict.to_messages() == [{"role": "assistant", "content": content}]


@pytest.mark.parametrize(
    ("fields", "state", "text"),
    [
        ({"content": "Hi"}, "completed", "Hi"),
        ({"content": {"type": "text", "text": "Hi"}}, "completed", "Hi"),
        ({"content": ["H", None, {"type": "text", "text": "i"}], "usage": 5}, "completed", "Hi"),
        ({"content": None}, "completed", ""),
        ({"stop_reason": None}, "completed", ""),
        ({"content": None, "stop_reason": None}, "rejected", ""),
        ({"incomplete_content": [{"type": "incomplete_text"}]}, "completed", ""),
    ],
)
def test_an_unusual_non_streaming_response(fields, state, text):
    verdict = validate_response(
        json.dumps({**json.loads(build_document()), **fields}).encode(),
        request=NON_STREAMING_REQUEST,
    )
    assert (verdict.state, verdict.text) == (state, text)


@pytest.mark.parametrize(
    ("content", "fields", "failure", "cause"),
    [
        ([CALL], {"stop_reason": "max_tokens"}, "truncated_by_provider", None),
        ([CALL, {"type": "fallback"}], {}, "incomplete_tool_call", "fragments"),
        ([CALL, CALL], {}, "incomplete_tool_call", "fragments"),
        ([{**CALL, "input": '{"a'}], {}, "incomplete_tool_call", "bad_json"),
        (
            [CALL],
            {
                "incomplete_content": [
                    {"type": "incomplete_tool_use", "tool_use_id": "c", "name": "rm"}
                ]
            },
            "incomplete_tool_call",
            "cut",
        ),
    ],
)
def test_a_non_streaming_response_that_is_rejected(content, fields, failure, cause):
    verdict = validate_non_streaming(*content, **fields)
    assert (verdict.failure, verdict.cause) == (failure, cause)


def test_text_counts_once_against_the_content_limit():
    body = [build_start(type="text", text=""), *[build_text_delta("x" * 100)] * 30, END_TURN]
    assert validate_response(*body, limits=Limits(content_bytes=3400)).ok
    assert validate_response(*body, limits=Limits(content_bytes=3000)).cause == "content_bytes"
    switching = [build_text_delta("", 0), build_text_delta("", 1)] * 30
    assert validate_response(*switching, limits=Limits(content_bytes=3000)).cause == "content_bytes"
