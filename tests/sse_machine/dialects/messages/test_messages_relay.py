"""What Anthropic's clients assemble from the bytes that the relay writes."""

import json
import random

import anthropic
import httpx2
import pytest

from sse_machine import Limits, SSEDecoder
from sse_machine._dialects.encoder import ErrorNotice
from sse_machine._framing.aws import CHUNK_STREAM
from sse_machine.testing import Answer
from tests.sse_machine.dialects.messages.events import (
    COMPLETE_CALL,
    TERMINAL_EVENT,
    build_delta,
    build_end_events,
    build_fragment,
    build_message_start,
    build_start,
    build_stop,
    build_text_delta,
    build_tool_use,
)
from tests.sse_machine.dialects.messages.fast_paths import (
    build_relay,
    count_fast_path_frames,
    count_normalized_frames,
    count_random_fast_path_frames,
    run_relay,
)
from tests.support import data

AWS = CHUNK_STREAM.media_type
ANSWER = Answer("On it.", thinking="Hm, well.", tool_calls=[("rm", {"path": "/é"}), ("now", {})])
START_EVENT = build_message_start(id="m", role="assistant", content=[], usage={"input_tokens": 1})
USAGE = {"output_tokens": 5}
STOP_REASON = data({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": USAGE})
END_EVENTS = STOP_REASON + TERMINAL_EVENT
TEXT = build_start(type="text", text="")
CLIENTS = {
    None: lambda **options: anthropic.Anthropic(api_key="none", **options),
    "bedrock": lambda **options: anthropic.AnthropicBedrock(
        api_key="none", aws_region="r", **options
    ),
    "vertex": lambda **options: anthropic.AnthropicVertex(
        access_token="none", region="r", project_id="p", **options
    ),
}
each_platform = pytest.mark.parametrize("platform", CLIENTS)


def assemble_message(body, platform=None, is_beta=False, status=200):
    headers = {"content-type": AWS if platform == "bedrock" else "text/event-stream"}
    transport = httpx2.MockTransport(
        lambda _: httpx2.Response(status, headers=headers, content=body)
    )
    sdk = CLIENTS[platform](
        base_url="http://127.0.0.1", max_retries=0, http_client=httpx2.Client(transport=transport)
    )
    with (sdk.beta if is_beta else sdk).messages.stream(
        model="m", max_tokens=9, messages=[]
    ) as stream:
        return stream.get_final_message().to_dict(warnings=False)


def build_platform_relay(platform=None, is_beta=False):
    base_url = "http://h?beta=true" if is_beta else "http://h"
    return build_relay("messages", AWS if platform == "bedrock" else "", base_url=base_url)


def relay_body(*parts, is_beta=False):
    return run_relay(build_platform_relay(is_beta=is_beta), parts)


def parse_events(body):
    return [json.loads(each.data) for each in SSEDecoder().feed(body)]


def add_event_names(*parts):
    return b"".join(
        b"event: %b\n%b" % (each["type"].encode(), data(each))
        for each in parse_events(b"".join(parts))
    )


def get_inputs(message):
    return [block["input"] for block in message["content"] if block["type"] == "tool_use"]


@each_platform
def test_a_valid_response_is_assembled_as_without_the_relay(platform):
    events, relay = ANSWER.events("messages", platform=platform), build_platform_relay(platform)
    assert run_relay(build_platform_relay(platform), events) == b"".join(events)
    # With time passing and a comment after each event, both kinds of keep-alive are mixed in.
    comment = relay.machine.framing.comment
    body = b"".join(relay.feed(event + comment, now) for now, event in enumerate(events))
    body += b"".join(relay.release(relay.verdict))
    assert len(body) > len(comment.join(events))
    message = assemble_message(body, platform)
    assert message == assemble_message(b"".join(events), platform)
    assert message["content"] == relay.verdict.to_messages()[0]["content"]


@each_platform
@pytest.mark.parametrize(("status", "kind"), [(500, "api_error"), (400, "invalid_request_error")])
def test_a_rejection_makes_the_client_raise(platform, status, kind):
    relay, rejection = (
        build_platform_relay(platform),
        ErrorNotice(status, "read_error", "It was cut."),
    )
    forwarded = relay.feed(b"".join(ANSWER.events("messages", platform=platform)[:-1]), 0)
    with pytest.raises(anthropic.APIStatusError, match="It was cut") as raised:
        assemble_message(forwarded + relay.error_events(rejection), platform)
    assert raised.value.body["error"]["type"] == kind

    error = {"type": kind, "message": "It was cut.", "code": "read_error"}
    body = relay.error_body(rejection)
    assert body == {"type": "error", "error": error, "message": "It was cut."}
    with pytest.raises(anthropic.APIStatusError, match="It was cut"):
        assemble_message(json.dumps(body).encode(), platform, status=status)


@pytest.mark.parametrize(
    "first",
    [
        b"",
        START_EVENT * 2,
        build_message_start(id="m"),
        build_message_start(content=None, usage={}),
        build_message_start(content=[]),
        data({"type": "message_start", "message": "text"}),
        START_EVENT + TEXT + START_EVENT,
    ],
)
@pytest.mark.parametrize("rest", [COMPLETE_CALL, b""])
def test_the_sdk_gets_one_start_event_with_a_content_list(first, rest):
    body = relay_body(first, rest, END_EVENTS)
    start_events = [each for each in parse_events(body) if each["type"] == "message_start"]
    assert start_events == parse_events(body)[:1]
    assert start_events[0]["message"]["content"] == []
    assert get_inputs(assemble_message(body)) == [{"a": 1}] * bool(rest)


def test_a_start_event_keeps_what_it_has_and_gets_only_what_it_lacks():
    def get_start_message(first):
        return parse_events(relay_body(first, END_EVENTS))[0]["message"]

    no_usage = {"content": [], "usage": {"input_tokens": 0, "output_tokens": 0}}
    assert get_start_message(build_message_start(id="m", usage={"n": 1})) == {
        "id": "m",
        "usage": {"n": 1},
        "content": [],
    }
    assert get_start_message(build_message_start(id="m")) == {"id": "m", **no_usage}
    blank = {"id": "", "type": "message", "role": "assistant", "model": ""}
    assert get_start_message(b"") == blank | no_usage


def test_a_delta_without_a_start_gets_one():
    body = relay_body(
        build_delta("thinking_delta", 5, thinking="Hm"),
        build_text_delta("H", 3),
        build_text_delta("i", 3),
        END_EVENTS,
    )
    thought = {"type": "thinking", "thinking": "Hm", "signature": ""}
    assert assemble_message(body)["content"] == [thought, {"type": "text", "text": "Hi"}]
    assert [each["index"] for each in parse_events(body) if "index" in each] == [0, 0, 1, 1, 1]


def test_canonical_events_are_forwarded_byte_for_byte():
    no_arguments = build_tool_use(1, id="c2") + build_fragment("", 1) + build_stop(1)
    body = add_event_names(START_EVENT, COMPLETE_CALL, no_arguments, END_EVENTS)
    assert relay_body(body) == body


def test_an_event_without_a_type_gets_its_name_as_one():
    assert parse_events(relay_body(START_EVENT, b"event: ping\ndata: {}\n\n"))[1] == {
        "type": "ping"
    }


@pytest.mark.parametrize(
    "call",
    [
        lambda index: build_tool_use(index, id=f"c{index}", input={"a": 1}) + build_stop(index),
        lambda index: (
            build_tool_use(index, id=f"c{index}")
            + build_fragment(None, index)
            + build_fragment('{"a":1}', index)
            + build_stop(index)
        ),
        lambda index: (
            build_tool_use(index, id=f"c{index}")
            + build_text_delta("")
            + build_fragment('{"a":1}', index)
            + build_stop(index)
        ),
    ],
    ids=["input in the start", "a delta without input", "another block's delta within it"],
)
def test_non_canonical_calls_are_rebuilt(call):
    events = parse_events(relay_body(START_EVENT, TEXT, call(1), call(2), END_EVENTS))
    canonical = (
        build_tool_use(index, id=f"c{index}") + build_fragment('{"a":1}', index) + build_stop(index)
        for index in (1, 2)
    )
    first, second = map(parse_events, canonical)
    rest = parse_events(build_text_delta("")) if build_text_delta("") in call(1) else []
    assert events[2:-2] == first + rest + second + rest


def test_a_block_within_the_start_event_is_started_and_stopped_once():
    text = {"type": "text", "text": "Hi"}
    events = parse_events(
        relay_body(build_message_start(content=[text]), build_stop(incomplete=True), END_EVENTS)
    )
    assert events[1:] == parse_events(build_start(**text) + build_stop() + END_EVENTS)


def test_an_event_without_a_type_is_forwarded_unchanged():
    metrics = data({"amazon-bedrock-invocationMetrics": {}})
    assert (
        relay_body(add_event_names(START_EVENT), metrics) == add_event_names(START_EVENT) + metrics
    )


TRUNCATED_BLOCK = TEXT + build_text_delta("Half") + build_stop(incomplete=True)
AFTER_TRUNCATION = (
    TEXT
    + build_text_delta("Hi")
    + build_stop()
    + build_tool_use(1)
    + build_fragment('{"a": 1}', 1)
    + build_stop(1)
)


def test_the_beta_client_drops_an_incomplete_block_as_without_the_relay():
    thoughts = (
        build_start(index, type="thinking", thinking="Hm") + build_stop(index) for index in range(3)
    )
    later = (TRUNCATED_BLOCK + AFTER_TRUNCATION).replace(b'"index": 0', b'"index": 3')
    body = add_event_names(
        START_EVENT, *thoughts, later.replace(b'"index": 1', b'"index": 4'), END_EVENTS
    )
    message = assemble_message(relay_body(body, is_beta=True), is_beta=True)
    assert message == assemble_message(body, is_beta=True)
    assert [block.get("text") for block in message["content"][3:]] == ["Hi", None]


@pytest.mark.parametrize("is_beta", [False, True])
@pytest.mark.parametrize(
    "after",
    [
        COMPLETE_CALL,
        build_message_start(
            content=[parse_events(build_tool_use(input={"a": 1}))[0]["content_block"]]
        ),
    ],
)
def test_any_other_client_gets_the_call_after_an_incomplete_block(is_beta, after):
    body = relay_body(START_EVENT, TEXT, build_stop(incomplete=True), after, END_EVENTS)
    assert get_inputs(assemble_message(body, is_beta=is_beta)) == [{"a": 1}]


@pytest.mark.parametrize("is_beta", [False, True])
def test_a_last_incomplete_block_stays_incomplete_so_that_the_turn_can_be_resumed(is_beta):
    body = add_event_names(START_EVENT, TRUNCATED_BLOCK, END_EVENTS)
    assert parse_events(relay_body(body, is_beta=is_beta)) == parse_events(body)


KINDS = ["ping", "message_start", "message_delta", "message_stop"]
KINDS += [f"content_block_{kind}" for kind in ("start", "delta", "stop")]


@pytest.mark.parametrize(
    "twice", ['"index": 0', '"index": 1', '"index": 9', *(f'"type": "{kind}"' for kind in KINDS)]
)
def test_a_second_type_or_index_is_read_as_the_sdk_reads_it(twice):
    parts = [
        START_EVENT,
        TEXT,
        build_text_delta("Hi"),
        build_stop(),
        build_tool_use(1),
        build_fragment('{"a": 1}', 1),
        build_fragment(" ", 1),
    ]
    parts += [build_stop(1), STOP_REASON, TERMINAL_EVENT]
    for index, part in enumerate(parts):
        changed = add_event_names(part).replace(b"}\n\n", b", %b}\n\n" % twice.encode())
        relay = build_platform_relay()
        body = run_relay(relay, [*parts[:index], changed, *parts[index + 1 :]])
        assembled = (
            get_inputs(assemble_message(body)) if body else []
        )  # a terminal event alone is rejected
        assert assembled == [call.arguments for call in relay.verdict.tool_calls]


def test_an_event_gets_the_fields_that_the_sdk_requires():
    kinds = ("content_block_start", "content_block_delta", "message_delta")
    relay = build_platform_relay()
    body = run_relay(
        relay, [START_EVENT, *(data({"type": kind, "index": 0}) for kind in kinds), END_EVENTS]
    )
    assert assemble_message(body)["content"] == [{"type": "text", "text": ""}]
    assert relay.verdict.to_messages() == []


def test_no_keep_alive_follows_the_stop_reason():
    relay = build_platform_relay()
    relay.feed(START_EVENT + STOP_REASON, 0)
    assert relay.feed(build_tool_use(), 50) == b""


@pytest.mark.parametrize("platform", [None, "bedrock"])
def test_calls_in_many_fragments_are_buffered_in_little_memory_and_rebuilt(platform):
    calls = [("rm", {"path": "x" * 6000}), ("rm", {"path": "all of it is dropped"})]
    events = Answer(tool_calls=calls, piece_size=1).events("messages", platform=platform)
    relay = build_relay("messages", AWS if platform else "", Limits(content_bytes=300_000))
    assert get_inputs(assemble_message(run_relay(relay, events), platform)) == [
        values for _, values in calls
    ]


def test_the_fragments_of_a_server_tool_are_never_dropped():
    long_call = (
        build_tool_use()
        + build_fragment('{"a": "')
        + build_fragment("x") * 2000
        + build_fragment('"}')
        + build_stop()
    )
    search = (
        build_start(1, type="server_tool_use", input={})
        + build_fragment('{"q": 1}', 1)
        + build_stop(1)
    )
    content = assemble_message(
        relay_body(START_EVENT, long_call, search, build_text_delta("Hi", 2), END_EVENTS)
    )["content"]
    assert [content[1]["input"], content[2]["text"]] == [{"q": 1}, "Hi"]


def test_a_huge_call_is_rebuilt_in_fragments_that_fit_a_frame():
    text = json.dumps({"a": "x" * 1_500_000})
    events = parse_events(
        relay_body(
            START_EVENT,
            build_tool_use(),
            build_fragment(" "),
            build_fragment(text),
            build_stop(),
            END_EVENTS,
        )
    )
    fragments = [each["delta"]["partial_json"] for each in events[:-2] if "delta" in each]
    assert fragments == [text[:1_000_000], text[1_000_000:]]


def build_random_stream(rng):
    """Blocks with labels that collide, and with their events reordered and duplicated."""
    events = []
    for number in range(rng.randint(1, 4)):
        index = rng.choice([number, number, 0, 7, 1.0, None])
        if rng.random() < 0.5:
            fragments = rng.choice(
                [
                    ['{"n"', f": {number}", "}"],
                    ["{}", '{"n": 1}'],
                    [" ", ""],
                    [None, '{"n":"\ud83d', '\ude00"}'],
                ]
            )
            events += [
                build_tool_use(index, id=f"c{number}"),
                *(build_fragment(each, index) for each in fragments),
                build_stop(index),
            ]
        else:
            kind = rng.choice(["text", "thinking"])
            events += [build_start(index, type=kind, **{kind: ""})] * rng.randint(0, 1)
            fragments = rng.choices(["a", "é\n", "", "\ud83d", "\ude00"], [9, 9, 3, 1, 1], k=4)
            events += [build_delta(f"{kind}_delta", index, **{kind: each}) for each in fragments]
            events.append(build_stop(index, incomplete=rng.random() < 0.3))
    for _ in range(rng.randint(0, 2)):
        event = (
            events.pop(rng.randrange(len(events)))
            if rng.random() < 0.7
            else rng.choice([*events, STOP_REASON])
        )
        events.insert(rng.randint(0, len(events)), event)
    return (
        [START_EVENT] * rng.randint(0, 2)
        + [rng.choice([each, add_event_names(each)]) for each in events]
        + [END_EVENTS]
    )


def test_whatever_is_released_is_what_the_sdk_assembles():
    released = 0
    for seed in range(200):
        is_beta = seed % 2 == 0
        relay = build_platform_relay(is_beta=is_beta)
        body = run_relay(relay, build_random_stream(random.Random(seed)))
        if relay.verdict.state == "released":
            released += 1
            validated = [call.arguments for call in relay.verdict.tool_calls]
            assert get_inputs(assemble_message(body, is_beta=is_beta)) == validated, seed
        else:
            assert b"tool_use" not in body, seed
    assert released > 50


def test_the_fast_paths_equal_the_general_paths(monkeypatch):
    assert count_random_fast_path_frames(monkeypatch, "messages", build_random_stream) > 300


@each_platform
def test_the_fast_path_takes_every_chunk_of_a_canonical_stream(monkeypatch, platform):
    fragments = [
        each
        for each in ANSWER.events("messages")
        if b'_delta","index' in each and b"signature" not in each
    ]
    reads = [ANSWER.stream("messages", platform=platform)]
    media_type = AWS if platform == "bedrock" else ""
    assert (
        count_fast_path_frames(monkeypatch, "messages", reads, media_type=media_type)
        == len(fragments)
        > 5
    )
    others = len(ANSWER.events("messages")) - len(fragments)
    assert count_normalized_frames(monkeypatch, "messages", reads, media_type=media_type) == others


@pytest.mark.parametrize(
    "event",
    [
        build_delta("text_delta", text="a", more="b"),
        build_text_delta("a").replace(b'"index"', b'"error": "Down.", "index"'),
        build_text_delta("a", 1),
        b"event: error\n" + build_text_delta("a"),
        build_text_delta("a" * 2000),
        b": comment\n\n",
        STOP_REASON + build_text_delta("a"),
    ],
)
def test_the_fast_path_leaves_what_is_not_plain(monkeypatch, event):
    limits = Limits(content_bytes=1500)
    assert (
        count_fast_path_frames(
            monkeypatch, "messages", [TEXT + build_text_delta("a") + event], limits=limits
        )
        == 1
    )


@pytest.mark.parametrize("kind", ["server_tool_use", "mcp_tool_use"])
def test_a_hosted_input_takes_the_fast_path_after_its_first_delta(monkeypatch, kind):
    fragments = [*map(build_fragment, ("", '{"q": ', '"é"', "}"))]
    reads = [
        build_start(type=kind, input={}),
        *fragments,
        build_stop(),
        build_end_events("end_turn"),
    ]
    assert count_fast_path_frames(monkeypatch, "messages", reads) == 3
