"""How boto3 parses the relay's output, our declarations and our results."""

import json
import random
from functools import cache
from types import SimpleNamespace

import botocore.session
import pytest
from botocore.eventstream import EventStream
from botocore.exceptions import EventStreamError
from botocore.parsers import EventStreamJSONParser, create_parser
from botocore.validate import validate_parameters

from sse_machine import Limits, ToolCall, ToolKind
from sse_machine._dialects import find_dialect
from sse_machine._dialects.encoder import ErrorNotice
from sse_machine._dialects.tool_format import Function, SentResult, ToolResult
from sse_machine.testing import Answer
from tests.sse_machine.dialects.converse.events import (
    COMPLETE_CALL,
    END_EVENTS,
    START_EVENT,
    build_delta,
    build_event,
    build_fragment,
    build_message_stop,
    build_start,
    build_stop,
    build_tool_use,
    validate_response,
)
from tests.sse_machine.dialects.messages.fast_paths import (
    build_relay,
    count_fast_path_frames,
    count_normalized_frames,
    count_random_fast_path_frames,
    run_relay,
)
from tests.support import PATH_SCHEMA

ANSWER = Answer("On it.", thinking="Hm, well.", tool_calls=[("rm", {"path": "/é"}), ("now", {})])
SEARCH = {"toolUseId": "s1", "name": "search", "type": "server_tool_use"}


@cache
def load_service_model():
    return botocore.session.Session().get_service_model("bedrock-runtime")


def parse_events(body, shape="ConverseStreamOutput"):
    raw = SimpleNamespace(stream=lambda: [body])
    return list(
        EventStream(
            raw, load_service_model().shape_for(shape), EventStreamJSONParser(), "operation"
        )
    )


def get_inputs(body):
    """Each call's input. Joining by index and by the latest start must both give it."""
    by_index, by_order = {}, []
    for each in parse_events(body):
        [(name, fields)] = each.items()
        tool_use = fields.get("start", fields.get("delta", {})).get("toolUse")
        if name == "contentBlockStart" and tool_use:
            assert fields["contentBlockIndex"] not in by_index
            by_order.append([])
            by_index[fields["contentBlockIndex"]] = by_order[-1] if "type" not in tool_use else None
        elif tool_use and (fragments := by_index[fields["contentBlockIndex"]]) is not None:
            assert fragments is by_order[-1]
            fragments.append(tool_use["input"])
    return [json.loads("".join(each) or "{}") for each in by_index.values() if each is not None]


def relay_body(*parts):
    return run_relay(build_relay("converse"), parts)


def test_a_valid_response_is_read_as_without_the_relay():
    events, relay = ANSWER.events("converse"), build_relay("converse")
    body = b"".join(relay.feed(each, now) for now, each in enumerate(events))
    body += b"".join(relay.release(relay.verdict))
    keep_alive = relay.machine.framing.comment
    assert keep_alive in body and body.replace(keep_alive, b"") == b"".join(events)
    assert parse_events(body) == parse_events(b"".join(events))


@pytest.mark.parametrize("fragments", [b"", build_fragment("")], ids=["no delta", "a blank delta"])
def test_a_call_without_arguments_is_forwarded_unchanged(fragments):
    body = (
        START_EVENT
        + build_tool_use(3)
        + fragments.replace(build_fragment(""), build_fragment("", 3))
        + build_stop(3)
        + END_EVENTS
    )
    assert parse_events(relay_body(START_EVENT, body)) == parse_events(body)


@pytest.mark.parametrize(
    ("status", "code"), [(500, "InternalServerException"), (400, "ValidationException")]
)
def test_a_rejection_makes_boto3_raise(status, code):
    relay, rejection = build_relay("converse"), ErrorNotice(status, "read_error", "It was cut.")
    with pytest.raises(EventStreamError) as raised:
        parse_events(relay.feed(START_EVENT + COMPLETE_CALL, 0) + relay.error_events(rejection))
    assert raised.value.response["Error"] == {
        "Code": code[0].lower() + code[1:],
        "Message": "It was cut.",
    }

    body = relay.error_body(rejection)
    response = {"status_code": status, "headers": {}, "body": json.dumps(body).encode()}
    error = create_parser("rest-json").parse(response, None)["Error"]
    assert (error, body["reason"]) == ({"Code": code, "Message": "It was cut."}, "read_error")


def test_a_rejection_of_messages_makes_boto3_raise():
    relay = build_relay("messages", "application/vnd.amazon.eventstream")
    with pytest.raises(EventStreamError, match=r"api_error.*It was cut"):
        parse_events(
            relay.error_events(ErrorNotice(502, "read_error", "It was cut.")), "ResponseStream"
        )


def test_a_reused_index_is_replaced_by_one_that_nothing_else_has():
    second = (
        build_tool_use(toolUseId="c2")
        + build_delta(1, text="A")
        + build_stop(1)
        + build_fragment('{"a": 2}')
        + build_stop()
    )
    body = relay_body(COMPLETE_CALL, second, build_delta(text="B"), END_EVENTS)
    indexes = [next(iter(each.values())).get("contentBlockIndex") for each in parse_events(body)]
    assert indexes == [0, 0, 0, 1, 1, 1, 2, 2, 0, None, None]
    assert get_inputs(body) == [{"a": 1}, {"a": 2}]


def test_calls_at_one_index_or_at_none_are_numbered_in_order():
    calls = [
        build_tool_use(index, toolUseId=f"c{number}")
        + build_fragment(None, index)
        + build_fragment("{}", index)
        + build_stop(index)
        for number, index in enumerate([None, None, None, 0])
    ]
    canonical = [
        build_tool_use(index, toolUseId=f"c{index}")
        + build_fragment("{}", index)
        + build_stop(index)
        for index in range(4)
    ]
    assert parse_events(relay_body(*calls, END_EVENTS)) == parse_events(
        b"".join(canonical) + END_EVENTS
    )


def test_other_blocks_among_the_calls_are_forwarded_unchanged():
    result = build_start(2, toolResult={"toolUseId": "s1"}) + build_stop(2)
    search = build_start(1, toolUse=SEARCH) + build_fragment("{}", 1) + build_stop(1) + result
    second = build_tool_use(3, toolUseId="c2") + build_fragment("{}", 3)
    body = relay_body(
        COMPLETE_CALL, search, second, build_delta(3, text="Hi"), build_stop(3), END_EVENTS
    )
    canonical = (
        COMPLETE_CALL + search + second + build_stop(3) + build_delta(3, text="Hi") + END_EVENTS
    )
    assert parse_events(body) == parse_events(canonical)


def test_text_beside_a_fragment_of_input_is_kept():
    body = relay_body(
        build_tool_use(), build_delta(text="Hi", toolUse={"input": "{}"}), build_stop(), END_EVENTS
    )
    deltas = [
        each["contentBlockDelta"]["delta"]
        for each in parse_events(body)
        if "contentBlockDelta" in each
    ]
    assert deltas == [{"toolUse": {"input": "{}"}}, {"text": "Hi"}]


def test_calls_in_many_fragments_are_buffered_in_little_memory_and_rebuilt():
    calls = [("rm", {"path": "x" * 6000}), ("rm", {"path": "all of it is dropped"})]
    *events, terminal_event, usage = Answer(tool_calls=calls, piece_size=1).events("converse")
    others = (
        build_start(7, toolUse=SEARCH)
        + build_fragment('{"q": 1}', 7)
        + build_stop(7)
        + build_delta(1, text="Hi")
    )
    body = run_relay(
        build_relay("converse", limits=Limits(content_bytes=300_000)),
        [*events, others, terminal_event, usage],
    )
    assert get_inputs(body) == [values for _, values in calls]
    assert parse_events(body)[-6:-2] == parse_events(others)


def test_a_huge_call_is_rebuilt_in_fragments_that_fit_a_frame():
    text = json.dumps({"a": "x" * 1_500_000})
    events = parse_events(
        relay_body(
            build_tool_use(), build_fragment(None), build_fragment(text), build_stop(), END_EVENTS
        )
    )[1:-3]
    fragments = [each["contentBlockDelta"]["delta"]["toolUse"]["input"] for each in events]
    assert fragments == [text[:1_000_000], text[1_000_000:]]


def build_random_stream(rng):
    """Blocks with indexes that collide, and with their events reordered and duplicated."""
    events = []
    for number in range(rng.randint(1, 4)):
        index, kind = rng.choice([number, number, 0, 1, None]), rng.randrange(5)
        if kind < 3:
            fragments = rng.choice(
                [
                    ['{"n"', f": {number}", "}"],
                    ["null"],
                    [" ", ""],
                    [None, '{"n":"\ud83d', '\ude00"}'],
                ]
            )
            events.append(
                build_tool_use(index, toolUseId=f"c{number}")
                if kind
                else build_start(index, toolUse=SEARCH)
            )
            events += [build_fragment(each, index) for each in fragments]
        else:
            for text in rng.choices(["a", "é\n", "", "\ud83d", "\ude00"], [9, 9, 3, 1, 1], k=4):
                events.append(
                    build_delta(index, text=text)
                    if kind == 3
                    else build_delta(index, reasoningContent={"text": text})
                )
        events.append(build_stop(index))
    for _ in range(rng.randint(0, 2)):
        moved = (
            events.pop(rng.randrange(len(events)))
            if rng.random() < 0.7
            else rng.choice([*events, build_message_stop()])
        )
        events.insert(rng.randint(0, len(events)), moved)
    return [START_EVENT, *events, build_message_stop("end_turn")]


def test_whatever_is_released_is_what_a_framework_assembles():
    released = 0
    for seed in range(400):
        relay = build_relay("converse")
        body = run_relay(relay, build_random_stream(random.Random(seed)))
        released += relay.verdict.state == "released"
        if relay.verdict.ok:
            assert get_inputs(body) == [call.arguments for call in relay.verdict.tool_calls], seed
        else:
            assert b'"rm"' not in body, seed
    assert released > 100


def test_the_fast_paths_equal_the_general_paths(monkeypatch):
    assert count_random_fast_path_frames(monkeypatch, "converse", build_random_stream) > 200


def test_the_fast_path_takes_every_chunk_but_the_one_that_opens_its_block(monkeypatch):
    answer = Answer("abc", thinking="de", tool_calls=[("now", {})], piece_size=1)
    assert count_fast_path_frames(monkeypatch, "converse", [answer.stream("converse")]) == 2 + 1 + 2
    others = len(answer.events("converse")) - 5
    assert count_normalized_frames(monkeypatch, "converse", [answer.stream("converse")]) == others


@pytest.mark.parametrize(
    "last",
    [
        build_delta(text="a", citation={}),
        build_event("contentBlockDelta", contentBlockIndex=0, delta={"text": "a"}, error="Down."),
        build_event("novelty", contentBlockIndex=0, delta={"text": "a"}),
        build_delta(1, text="a"),
        build_delta(text="a" * 2000),
        build_event("messageStop") + build_delta(text="a"),
        build_message_stop() + START_EVENT + build_delta(text="a"),
    ],
    ids=range(7),
)
def test_the_fast_path_leaves_what_is_not_plain(monkeypatch, last):
    limits = Limits(content_bytes=1500)
    assert (
        count_fast_path_frames(
            monkeypatch, "converse", [build_delta(text="a") * 2 + last], limits=limits
        )
        == 1
    )


def test_a_next_request_is_one_that_boto3_accepts():
    tools = find_dialect("converse").tools
    declared = tools.declare(
        [Function("rm", "Remove.", PATH_SCHEMA, strict=True), Function("now", "", {})]
    )
    assert declared == [
        {
            "toolSpec": {
                "name": "rm",
                "description": "Remove.",
                "inputSchema": {"json": PATH_SCHEMA},
                "strict": True,
            }
        },
        {"toolSpec": {"name": "now", "inputSchema": {"json": {}}}},
    ]
    first, second = (ToolCall(each, "rm", ToolKind.FUNCTION, {}, "{}") for each in ("c1", "c2"))
    results = tools.results([ToolResult(first, " "), ToolResult(second, "No.", is_error=True)])
    assert not any("status" in block["toolResult"] for block in results[0]["content"])
    assert results[0]["role"] == "user"
    body = {"messages": validate_response(ANSWER.stream("converse")).to_messages() + results}
    body |= tools.build_request_fields(declared)
    validate_parameters({"modelId": "m", **body}, load_service_model().shape_for("ConverseRequest"))
    assert body["toolConfig"]["tools"] == declared
    assert tools.find_results(body) == [SentResult("c1", "(no output)"), SentResult("c2", "No.")]
    assert (tools.build_request_fields([]), tools.results([])) == ({}, [])


@pytest.mark.parametrize("content", [[{"json": 1}], [{"text": "a"}, {"text": "b"}], None])
def test_a_result_that_is_not_one_text_is_found_as_json(content):
    body = {"messages": [{"content": [{"toolResult": {"toolUseId": "c", "content": content}}]}]}
    assert find_dialect("converse").tools.find_results(body) == [
        SentResult("c", json.dumps(content))
    ]
