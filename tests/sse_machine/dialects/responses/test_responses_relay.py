"""The events that the relay writes: canonical ones keep their bytes, and others are normalized."""

import json
import random

import openai
import pytest

from sse_machine import Limits, SSEDecoder
from sse_machine._dialects.encoder import Encoder, ErrorNotice
from sse_machine._dialects.responses.encoder import ResponsesEncoder
from tests.sse_machine.dialects.chat.sdk import (
    build_relay,
    build_sdk_client,
    parse_events,
    run_relay,
)
from tests.sse_machine.dialects.messages.fast_paths import count_fast_path_frames
from tests.sse_machine.dialects.responses.events import (
    CALL,
    CLICK,
    MESSAGE,
    REQUEST,
    SHELL,
    assemble_output,
    build_completed,
    build_created,
    build_fragment,
    build_item_added,
    build_item_done,
    event,
)
from tests.support import TERMINAL_EVENT_ONLY, data

FIRST = {**CALL, "status": "completed"}
SECOND = {**FIRST, "id": "f2", "call_id": "c2", "namespace": "files"}
CUSTOM = {**SHELL, "id": "s1", "call_id": "c3"}
HOSTED = {**CUSTOM, "name": "x_search"}
DELTAS = {"arguments": "function_call_arguments", "input": "custom_tool_call_input"}


def build_call_events(item, index=0, number=5):
    """Added, one delta, the complete value and done, as OpenAI sends them."""
    key = "input" if "input" in item else "arguments"
    position = {"sequence_number": number, "output_index": index}
    within = {**position, "item_id": item["id"]}
    return [
        event("output_item.added", **position, item={**item, key: "", "status": "in_progress"}),
        event(f"{DELTAS[key]}.delta", **within, delta=item[key]),
        event(f"{DELTAS[key]}.done", **within, **{key: item[key]}),
        event("output_item.done", **position, item=item),
    ]


def add_event_names(*parts):
    return b"".join(
        b"event: %b\n%b" % (parse_events(each)[0]["type"].encode(), each) for each in parts
    )


def relay_body(*parts, **options):
    """What follows the start event and the one keep-alive."""
    verdict, sent = run_relay(REQUEST, [build_created(), *parts], **options)
    assert verdict.ok
    return sent.removeprefix(add_event_names(build_created()))


def replace_fields(parts, position, **fields):
    [event_fields] = parse_events(parts[position])
    return [*parts[:position], data({**event_fields, **fields}), *parts[position + 1 :]]


ONE = build_call_events(FIRST)
NOTE = event("other", output_index=7)


@pytest.mark.parametrize(
    "parts",
    [
        [
            *ONE,
            NOTE,
            *build_call_events(SECOND, 1),
            *build_call_events(CUSTOM, 2),
            build_completed(FIRST, SECOND, CUSTOM),
        ],
        [ONE[0], *build_call_events(SECOND, 1), *ONE[1:], build_completed(MESSAGE, FIRST, SECOND)],
        [*ONE[:2], build_fragment("", item_id="f1"), ONE[3], build_completed(FIRST)],
        [
            *replace_fields(ONE, 2, name="rm"),
            *build_call_events(HOSTED, 1),
            build_completed(FIRST, HOSTED),
        ],
        [event("output_item.added", item=CLICK), build_item_done(CLICK), build_completed(CLICK)],
        [*ONE, event("output_text.delta", item_id="m1", delta="a"), build_completed(FIRST)],
        [*build_call_events(HOSTED), event("done", response={"id": "r1"}), build_completed(HOSTED)],
    ],
)
def test_canonical_events_keep_their_bytes(parts):
    assert relay_body(*map(add_event_names, parts)) == relay_body(*parts) == add_event_names(*parts)


@pytest.mark.parametrize(
    "parts",
    [
        ONE[1:],
        ONE[3:],
        ONE[:3],
        [ONE[0], *ONE[2:]],
        [*ONE, ONE[3]],
        [*ONE, ONE[2]],
        [*ONE[:3], ONE[2], ONE[3]],
        [*ONE[:3], build_fragment("", item_id="f1"), ONE[3]],
        [*ONE, build_fragment("")],
        [ONE[0], build_fragment(None, item_id="other"), *ONE[1:]],
        [*ONE[:3], build_fragment("", output_index=None, item_id="f1"), ONE[3]],
        replace_fields(ONE, 0, item=FIRST),
        replace_fields(ONE, 0, item={**FIRST, "arguments": "", "name": ""}),
        replace_fields(ONE, 0, item={**FIRST, "arguments": "", "call_id": ""}),
        replace_fields(ONE, 1, item_id="other"),
        replace_fields(ONE, 1, item_id=None),
        replace_fields(ONE, 1, delta="{"),
        replace_fields(ONE, 1, output_index=0.0),
        replace_fields(ONE, 1, output_index=None),
        replace_fields(ONE, 2, arguments=""),
        replace_fields(ONE, 2, item_id="other"),
        replace_fields(ONE, 2, name="other"),
        replace_fields(ONE, 3, item={**FIRST, "id": "other"}),
        replace_fields(ONE, 3, item={**FIRST, "name": None}),
    ],
)
def test_non_canonical_events_are_replaced_by_canonical_ones(parts):
    assert parse_events(relay_body(*parts, build_completed(FIRST))) == parse_events(
        add_event_names(*ONE, build_completed(FIRST))
    )


@pytest.mark.parametrize(
    "final",
    [(), ({**FIRST, "arguments": '{"a":1}'},), ({**FIRST, "name": None, "status": None},)],
)
def test_the_final_output_says_what_was_validated(final):
    assert parse_events(relay_body(*ONE, build_completed(*final))) == parse_events(
        add_event_names(*ONE, build_completed(FIRST))
    )


def test_a_call_that_the_final_output_renames_or_takes_out_of_its_namespace_is_rebuilt():
    for final in ({**SECOND, "call_id": "c9"}, {**SECOND, "namespace": None}):
        sent = relay_body(*build_call_events(SECOND), build_completed(final))
        validated = {**SECOND, "call_id": final["call_id"]}
        *_, finished, terminal_event = parse_events(sent)
        assert [finished["item"]] == terminal_event["response"]["output"] == [validated]


def test_a_rebuilt_call_keeps_what_only_its_first_event_said():
    sent = relay_body(build_item_added({**FIRST, "caller": "a"}), ONE[3], build_completed())
    assert parse_events(sent)[-1]["response"]["output"] == [{**FIRST, "caller": "a"}]


def test_a_stream_with_no_start_event_and_a_bare_terminal_event_is_rebuilt():
    sent = run_relay(
        REQUEST, [build_item_done(FIRST, id=None), event("completed")], policy=TERMINAL_EVENT_ONLY
    )[1]
    assert parse_events(sent)[-1]["response"] == {"output": [{**FIRST, "id": None}]}
    assert b"response.failed" in build_relay(REQUEST).error_events(ErrorNotice(422, "cut", "Cut."))


def test_a_call_may_not_share_an_index_or_an_id_with_any_earlier_one():
    third = {**FIRST, "call_id": "c3"}
    sent = relay_body(
        *ONE,
        *build_call_events(SECOND, 1),
        *build_call_events(third),
        build_completed(FIRST, SECOND, third),
    )
    calls = [each for each in parse_events(sent) if each["type"].endswith("item.done")]
    assert [(each["output_index"], "id" in each["item"]) for each in calls][-1] == (2, False)


def test_each_rebuilt_call_stands_where_it_began():
    second = build_call_events(SECOND, 1, 6)
    terminal_event = build_completed(FIRST, MESSAGE, SECOND, CUSTOM, usage={"total_tokens": 1})
    terminal_event = replace_fields([terminal_event], 0, sequence_number=7)[0]
    sent = relay_body(
        ONE[0], NOTE, second[3], build_item_done(MESSAGE, status=None), ONE[3], terminal_event
    )
    *events, last = parse_events(sent)
    first = build_call_events(FIRST, 2)  # the message has taken its index
    expected = [
        *first,
        NOTE,
        *second,
        build_item_done(MESSAGE, status=None),
        *build_call_events(CUSTOM, 3, 7),
    ]
    assert events == parse_events(add_event_names(*expected))
    assert [item["id"] for item in last["response"]["output"]] == ["f1", "m1", "f2", "s1"]
    assert last["response"]["usage"] == {"total_tokens": 1}


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([*ONE, *build_call_events(SECOND, 0)], [(0, "f1"), (1, "f2")]),
        ([*ONE, *build_call_events({**SECOND, "id": "f1"}, 1)], [(0, "f1"), (1, None)]),
        ([*build_call_events(FIRST, None), *build_call_events(SECOND, 0)], [(1, "f1"), (0, "f2")]),
        ([build_item_done(MESSAGE), *ONE, *build_call_events(SECOND, 1)], [(2, "f1"), (1, "f2")]),
    ],
)
def test_no_two_items_share_an_index_or_an_id(parts, expected):
    finished = [
        each for each in parse_events(add_event_names(*parts)) if each["type"].endswith("item.done")
    ]
    sent = relay_body(*parts, build_completed(*(each["item"] for each in finished)))
    calls = [each for each in parse_events(sent) if each["type"].endswith("item.done")][-2:]
    assert [(each["output_index"], each["item"].get("id")) for each in calls] == expected
    assert [
        item["call_id"] for item in assemble_output(add_event_names(build_created()) + sent)[-2:]
    ] == ["c1", "c2"]


@pytest.mark.parametrize("item", [CLICK, SHELL])
def test_a_builtin_call_or_one_without_an_item_id_comes_complete(item):
    assert parse_events(relay_body(build_completed(item)))[:2] == [
        {
            "type": f"response.output_item.{kind}",
            "sequence_number": 0,
            "output_index": 0,
            "item": item,
        }
        for kind in ("added", "done")
    ]


def test_blank_arguments_reach_the_sdk_as_an_empty_object():
    item = {**FIRST, "name": "now", "arguments": ""}
    sent = relay_body(*build_call_events(item), build_completed(item))
    assert assemble_output(add_event_names(build_created()) + sent)[0]["arguments"] == "{}"


@pytest.mark.parametrize("kind", ["in_progress", "done"])
@pytest.mark.parametrize("item", [FIRST, {"type": "custom_tool_call", "name": 7}])
def test_no_call_leaves_in_a_snapshot(item, kind):
    snapshot = event(kind, response={"output": [MESSAGE, item]})
    assert b"_call" not in run_relay(REQUEST, [build_created(), snapshot])[1]
    if kind == "in_progress":
        assert parse_events(relay_body(snapshot, build_completed()))[0]["response"] == {
            "id": "r1",
            "output": [MESSAGE],
        }


@pytest.mark.parametrize("status", ["completed", "incomplete"])
def test_response_done_gets_the_name_that_the_sdk_knows(status):
    [terminal_event] = SSEDecoder().feed(
        relay_body(build_completed(MESSAGE, kind="done", status=status))
    )
    assert terminal_event.event == json.loads(terminal_event.data)["type"] == f"response.{status}"


def test_an_event_without_a_type_gets_its_name_and_a_type_cannot_write_lines():
    sent = relay_body(
        b"event: response.\xff\n" + data({"a": 1}), data({"type": "a\ndata: b"}), build_completed()
    )
    assert [(each.event, json.loads(each.data)["type"]) for each in SSEDecoder().feed(sent)] == [
        ("response.\ufffd", "response.\ufffd"),
        ("message", "a\ndata: b"),
        ("response.completed", "response.completed"),
    ]


def test_the_sdk_gets_one_start_event_and_one_id():
    parts = [
        build_created("r0"),
        build_created("r1"),
        build_created("r1", "in_progress"),
        *ONE,
        build_completed(FIRST),
    ]
    verdict, sent = run_relay(REQUEST, parts)
    ids = [each["response"]["id"] for each in parse_events(sent) if "response" in each]
    assert (ids, verdict.response_id, len(assemble_output(sent))) == (["r0"] * 3, "r1", 1)
    sent = run_relay(REQUEST, [event("created", response={}), *parts[1:]])[1]
    assert parse_events(sent)[-1]["response"]["id"] == "r1"


def test_nothing_of_a_second_response_is_forwarded():
    first = [build_created(), event("output_text.delta", delta="a")]
    verdict, sent = run_relay(REQUEST, [*first, *first, NOTE, build_completed()])
    assert (verdict.failure, sent) == ("spliced_response", add_event_names(*first))


@pytest.mark.parametrize(("number", "before"), [(5, 4), (None, 0)])
def test_a_keep_alive_is_a_snapshot_with_no_output(number, before):
    relay = build_relay(REQUEST)
    relay.feed(build_created(model="m", instructions="long"), 0)
    assert parse_events(relay.feed(build_call_events(FIRST, 0, number)[0], 1)) == [
        {
            "type": "response.in_progress",
            "sequence_number": before,
            "response": {"id": "r1", "model": "m", "status": "in_progress", "output": []},
        }
    ]


def test_before_the_start_event_only_a_blank_keep_alive_can_be_sent():
    relay = build_relay(REQUEST)
    assert b"response." not in relay.feed(ONE[0], 1)
    blank = ResponsesEncoder(relay.machine.parser).build_placeholder_event(True)
    [received] = build_sdk_client(relay.machine.framing.encode([blank])).responses.create(
        stream=True
    )
    assert received.to_dict() == {"type": "keepalive", "sequence_number": 0}


@pytest.mark.parametrize("extra_fields", [{}, {"logprob": float("nan")}])
@pytest.mark.parametrize("position", [{}, {"output_index": None}])
def test_the_fragments_of_a_long_call_are_not_buffered_and_other_events_are(extra_fields, position):
    item = {**FIRST, "arguments": '{"a": "%s"}' % ("x" * 300_000)}
    first, text, *rest = build_call_events(item)
    hosted = [*build_call_events(HOSTED, 1 if not position else None), NOTE]
    hosted = replace_fields(hosted, 1, **extra_fields)
    empty = build_fragment("", item_id="f1", **position, **extra_fields)
    parts = [first, text, *hosted, *[empty] * 3000, *rest, build_completed(item, HOSTED)]
    sent = relay_body(*parts, content_bytes=1_500_000)
    assert sent == add_event_names(first, text, *hosted, *rest, parts[-1])
    sent = relay_body(
        first,
        replace_fields([text], 0, delta=item["arguments"][:-2])[0],
        build_fragment('"}'),
        parts[-1],
    )
    assert parse_events(sent)[:4] == parse_events(add_event_names(*build_call_events(item)))


def test_a_rejection_raises_in_the_sdk_as_a_status_and_within_a_stream():
    relay, rejection = build_relay(REQUEST), ErrorNotice(422, "cut", "It was cut.")
    error_fields = {"message": "It was cut.", "code": "cut"}
    error = {**error_fields, "type": "invalid_request_error"}
    start_events, ending = relay.feed(build_created(), 0), relay.error_events(rejection)
    with pytest.raises(openai.APIError, match="It was cut"):
        assemble_output(start_events + ending)
    known_code = {"code": "invalid_prompt", "reason": "cut"}
    failed = {"id": "r1", "status": "failed", "error": error | known_code, "output": []}
    assert parse_events(ending) == [
        {"type": "error", "sequence_number": 0, **error_fields, "param": None, "error": error},
        {"type": "response.failed", "sequence_number": 1, "response": failed},
    ]
    with pytest.raises(openai.UnprocessableEntityError) as raised:
        build_sdk_client(json.dumps(relay.error_body(rejection)), 422).responses.create()
    assert raised.value.body == error


# The fast paths give what the general path gives, and are used.

START_EVENT = [
    build_created(),
    build_item_added(),
    build_item_added({**CUSTOM, "name": ""}, output_index=1),
]
PLAIN = {
    "text": lambda text: event("output_text.delta", delta=text, logprobs=[]),
    "thinking": lambda text: event("reasoning_text.delta", delta=text),
    "a summary": lambda text: event("reasoning_summary_text.delta", delta=text),
    "arguments": build_fragment,
    "arguments by id": lambda text: build_fragment(text, output_index=None, item_id="f1"),
    "input": lambda text: event("custom_tool_call_input.delta", delta=text, output_index=1),
}
NOT_PLAIN = {
    "a lone surrogate": lambda text: PLAIN["text"](text + "\ud83d"),
    "a lone surrogate in thinking": lambda text: PLAIN["thinking"](text + "\ud83d"),
    "a refusal": lambda text: event("refusal.delta", delta=text),
    "another name": lambda text: b"event: other\n" + PLAIN["text"](text),
    "the name of another type": lambda text: (
        b"event: response.output_text.delta\n" + build_fragment(text)
    ),
    "a call that was not added": lambda text: build_fragment(text, output_index=5),
    "a call with no index": lambda text: build_fragment(text, output_index=None),
    "the other kind of call": lambda text: build_fragment(text, output_index=1),
    "a comment": lambda text: b": a\n\n",
    "an error": lambda text: build_fragment(text, error_type="a"),
    "too deep": lambda text: build_fragment(text, x=json.loads("[" * 210 + "]" * 210)),
}


@pytest.mark.parametrize("write", [bytes, add_event_names])
@pytest.mark.parametrize("name", PLAIN)
def test_every_plain_event_takes_the_fast_path(name, write, monkeypatch):
    run = [write(PLAIN[name](text)) for text in ("a", "", "é", "[" * 500)]
    assert (
        count_fast_path_frames(
            monkeypatch, "responses", [*START_EVENT, b"".join(run), build_completed()]
        )
        == 4
    )


@pytest.mark.parametrize("name", NOT_PLAIN)
def test_an_event_with_other_fields_is_left_to_the_general_path(name, monkeypatch):
    reads = [*START_EVENT, build_fragment("{") + NOT_PLAIN[name]("a"), build_completed()]
    assert count_fast_path_frames(monkeypatch, "responses", reads) == 1


def test_the_first_event_and_a_fragment_of_a_finished_call_are_left_too(monkeypatch):
    assert (
        count_fast_path_frames(
            monkeypatch, "responses", [PLAIN["text"]("a"), build_item_done(), build_fragment("a")]
        )
        == 0
    )


@pytest.mark.parametrize("seed", range(30))
def test_any_mix_of_events_is_read_alike(seed, monkeypatch):
    rng = random.Random(seed)
    forms = rng.choices([*PLAIN.values()] * 8 + [*NOT_PLAIN.values()], k=25)
    reads = [
        *START_EVENT,
        build_fragment("{"),
        *(form(rng.choice(["a", "", "é"])) for form in forms),
    ]
    assert count_fast_path_frames(monkeypatch, "responses", [*reads, build_completed()]) > 0


def test_the_content_limit_is_met_at_the_same_fragment(monkeypatch):
    reads = [build_created(), *[PLAIN["text"]("é" * 50)] * 60]
    assert (
        40
        < count_fast_path_frames(monkeypatch, "responses", reads, limits=Limits(content_bytes=5000))
        < 50
    )


def test_by_default_a_encoder_has_no_ping_and_leaves_the_start_event_and_the_choices_alone():
    encoder, start_events = ResponsesEncoder(build_relay(REQUEST).machine.parser), [(b"a", b"{}")]
    assert Encoder.build_placeholder_event(encoder, True) is None
    assert (encoder.rewrite_after_placeholder(start_events), encoder.split_choices(b"{}")) == (
        start_events,
        [],
    )


@pytest.mark.parametrize(
    "kind", ["content_part.added", "output_text.done", "mcp_call_arguments.delta"]
)
@pytest.mark.parametrize(
    ("fields", "count"), [({}, 2), ({"delta": "a"}, 2), ({"delta": 1}, 0), ({"error": "x"}, 0)]
)
def test_an_event_that_adds_no_text_and_no_arguments_takes_the_fast_path(
    monkeypatch, kind, fields, count
):
    repeated = event(kind, text="Hi", **fields)
    reads = [build_created(), repeated, build_item_added(FIRST), repeated, build_completed(FIRST)]
    assert count_fast_path_frames(monkeypatch, "responses", reads) == count


def test_a_rebuilt_call_has_no_item_id_that_is_not_a_string():
    [item] = assemble_output(build_created() + relay_body(build_completed({**FIRST, "id": 7})))
    assert (item["call_id"], item.get("id")) == ("c1", None)
