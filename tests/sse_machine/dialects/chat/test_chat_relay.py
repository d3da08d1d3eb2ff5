"""The chunks that the relay writes: canonical ones keep their bytes, and others are normalized."""

import json

import openai
import pytest

from sse_machine._dialects.chat.encoder import ChatEncoder
from sse_machine._dialects.encoder import ErrorNotice
from tests.sse_machine.dialects.chat.chunks import (
    END,
    HELLO,
    A,
    B,
    assemble_message,
    build_call_chunk,
    build_call_start,
    build_chunk,
    build_envelope,
    build_fragment,
    build_request,
)
from tests.sse_machine.dialects.chat.sdk import (
    build_relay,
    build_sdk_client,
    parse_events,
    run_relay,
)
from tests.support import DONE, REQUEST, TERMINAL_EVENT_ONLY, USAGE, data

CALL, CALL_START = build_call_chunk(build_call_start()), build_call_chunk(build_call_start(""))
LONG = '{"path": "%s"}' % ("x" * 300_000)


def relay_body(*parts, request=REQUEST, **options):
    return run_relay(request, parts, **options)[1]


def parse_choices(body):
    return [choice for chunk in parse_events(body) for choice in chunk.get("choices") or ()]


def parse_deltas(body):
    return [choice.get("delta") for choice in parse_choices(body)]


@pytest.mark.parametrize(
    "parts",
    [
        [
            HELLO,
            build_chunk(content="a", role=None),
            build_chunk(content=[{"type": "text", "text": "a"}]),
        ],
        [data({"choices": [], "object": ""}), build_envelope({"index": 0}), HELLO],
        [
            HELLO,
            build_chunk(thinking_blocks=[{"index": 7}]),
            build_envelope({"delta": {}, "message": {}}),
        ],
        [HELLO, HELLO.replace(b"chat.completion.chunk", b"").replace(b"role", b"note")],
        [
            HELLO,
            build_call_chunk(build_call_start("", signature="s")),
            build_call_chunk(build_fragment(A, id=None, type="function")),
        ],
        [
            HELLO,
            build_call_chunk(build_call_start(), build_call_start("", "c2", 1)),
            build_call_chunk(build_fragment(B, 1)),
            END,
        ],
        [HELLO, build_call_chunk(build_call_start(), finish="tool_calls"), build_chunk("stop")],
    ],
)
def test_canonical_chunks_keep_their_bytes(parts):
    parts = [*parts, build_envelope(usage={"completion_tokens": 5}), DONE]
    assert relay_body(*parts) == b"".join(parts)


@pytest.mark.parametrize(
    "parts",
    [
        [CALL_START, build_call_chunk(build_fragment(A, id="c1"))],
        [CALL_START, build_call_chunk(build_fragment(A, name="remove"))],
        [CALL_START, build_call_chunk(build_fragment(A, type=None))],
        [CALL_START, build_call_chunk(build_fragment(A, signature=None))],
        [CALL_START, build_call_chunk(build_call_start())],
        [build_call_chunk(build_fragment(""), build_call_start())],
        [build_call_chunk(build_fragment("", -1), build_call_start(index=-1))],
        [build_call_chunk(build_call_start(index=1))],
        [build_call_chunk(build_call_start(type=None))],
        [CALL.replace(b'"object"', b'"other"')],
        [
            CALL,
            build_envelope({"index": 0, "message": {"tool_calls": [build_call_start()]}}),
        ],
    ],
)
def test_non_canonical_fragments_are_replaced_by_one_complete_call(parts):
    deltas = parse_deltas(relay_body(HELLO, *parts, END, DONE))
    assert [delta for delta in deltas[1:] if delta] == [{"tool_calls": [build_call_start()]}]


def test_a_call_is_complete_before_any_finish_reason():
    sent = relay_body(
        HELLO,
        build_call_chunk(build_call_start("{"), finish="stop"),
        build_call_chunk(build_fragment(A[1:])),
        DONE,
    )
    assert parse_events(sent)[1:] == parse_events(build_chunk() + CALL + build_chunk("stop"))


def test_what_came_beside_the_fragments_stays_in_its_order():
    fields = {"created": 1, "model": "m", "service_tier": "t", "system_fingerprint": "f"}
    first = {"index": 0, "delta": {"content": "a", "tool_calls": [build_call_start("", index=3)]}}
    more = {"index": 0, "delta": {"tool_calls": [build_fragment("", 3)]}}
    parts = [
        build_envelope(first, **fields, other=1),
        build_call_chunk(build_fragment(A, 3), content="b"),
        build_envelope(more),
        build_envelope(more, usage={"total_tokens": 1}),
        build_envelope({**more, "logprobs": {"content": []}}),
        build_envelope(more, {"index": 1.0, "delta": {"content": "c"}}),
        build_envelope({"finish_reason": "stop"}),
        data({"choices": None}),
    ]
    empty = {"index": 0, "delta": {}}
    assert parse_events(relay_body(HELLO, *parts, DONE))[1:] == parse_events(
        build_envelope({"index": 0, "delta": {"content": "a"}}, **fields, other=1)
        + build_envelope(*parse_choices(CALL), **fields)
        + build_chunk(content="b")
        + build_envelope(empty, usage={"total_tokens": 1})
        + build_envelope({**empty, "logprobs": {"content": []}})
        + build_envelope(empty, {"index": 0, "delta": {"content": "c", "role": "assistant"}})
        + build_envelope({**empty, "finish_reason": "stop"})
        + build_envelope().replace(b'"id": "r1", ', b"")
    )


def test_a_chunk_with_an_empty_delta_is_kept_among_rebuilt_calls():
    assert parse_deltas(
        relay_body(HELLO, build_call_chunk(build_call_start(index=1)), build_chunk(), END, DONE)
    )[-2:] == [{}, {}]


def test_any_one_change_rewrites_a_chunk():
    indexed = [{"thinking": "a"}, {"thinking": "b", "index": 0}]
    parts = [
        HELLO,
        build_chunk(thinking_blocks=indexed),
        build_chunk(content=0, thinking_blocks=indexed[1:]),
    ]
    assert parse_deltas(relay_body(*parts))[1:] == [
        {"thinking_blocks": [{"thinking": "a", "index": 0}, indexed[1]]},
        {"content": "0", "thinking_blocks": indexed[1:]},
    ]


def test_a_custom_call_is_rebuilt():
    fragment = {"index": 0, "id": "c1", "type": "custom", "custom": {"name": "sh", "input": "l"}}
    sent = relay_body(
        build_call_chunk(fragment),
        build_call_chunk({"index": 0, "custom": {"input": "s"}}),
        END,
        DONE,
    )
    assert assemble_message(sent).tool_calls[0].custom["input"] == "ls"


def test_calls_in_a_message_beside_a_delta_are_not_validated_and_are_not_forwarded():
    beside = {
        "index": 0,
        "delta": {"content": "a"},
        "message": {"tool_calls": [build_call_start()]},
    }
    fragment = build_envelope({"index": 0, "delta": {"tool_calls": [build_call_start()]}})
    sent = relay_body(HELLO, build_envelope(beside), fragment, build_chunk("stop"), DONE)
    assert parse_choices(sent)[1] == {"index": 0, "delta": {"content": "a"}}


@pytest.mark.parametrize("pace", [0, 1])
@pytest.mark.parametrize(
    "parts",
    [
        [build_chunk(content="a"), build_chunk(content="b"), build_chunk(content="c")],
        [HELLO] * 20,
        [build_chunk(role="", content="\ud83d"), build_chunk(role="assistant", content="\ude00")],
        [
            build_chunk(role=7),
            build_chunk(role=None),
            HELLO,
            build_call_chunk(build_call_start(), role="assistant"),
        ],
        [CALL_START, build_call_chunk(build_fragment(A))],
        [
            build_envelope({"index": 0}),
            build_envelope({"index": 0}),
            build_chunk(content="a"),
            build_chunk(content="b"),
        ],
        [data({"usage": {}}), CALL_START, data({"usage": {}}), build_call_chunk(build_fragment(A))],
        [
            build_envelope({"index": 0, "message": {"tool_calls": [build_call_start()]}}),
            data({}),
            CALL,
            USAGE,
        ],
        [
            USAGE,
            build_call_chunk(build_call_start(""), role="assistant"),
            build_call_chunk(build_fragment(A), role="assistant"),
        ],
        [
            build_envelope({"index": 0, "message": {"tool_calls": [build_call_start()]}}),
            USAGE,
            CALL,
        ],
    ],
)
def test_the_role_comes_exactly_once_and_first(parts, pace):
    deltas = [
        each for each in parse_deltas(relay_body(*parts, END, DONE, pace=pace)) if each is not None
    ]
    roles = [delta.get("role") for delta in deltas]
    assert roles == ["assistant", *[None] * (len(roles) - 1)]


def test_a_keep_alive_is_empty_and_follows_the_role():
    relay = build_relay(REQUEST)
    assert relay.feed(CALL_START, 0) and parse_events(
        relay.feed(build_call_chunk(build_fragment(A)), 1)
    ) == parse_events(build_chunk())


def test_after_a_blank_keep_alive_the_role_does_not_come_again():
    for first, rest in (
        ([HELLO], [CALL]),
        ([USAGE], [build_call_chunk(build_call_start(), role="assistant")]),
    ):
        relay = build_relay(REQUEST)
        relay.feed(b"".join([*first, *rest, END, DONE]), 0)
        encoder = ChatEncoder(relay.machine.parser)
        keep_alives = [encoder.build_placeholder_event(is_first) for is_first in (True, False)]
        opened = encoder.rewrite_after_placeholder([(b"", each[6:].strip()) for each in first])
        buffered = [(b"", each[6:].strip()) for each in (*rest, END, DONE)]
        released = encoder.release(buffered, relay.verdict.tool_calls, relay.verdict.to_messages())
        sent = relay.machine.framing.encode([*keep_alives, *opened, *released])
        assert parse_events(sent)[0] == {
            **parse_events(build_chunk(role="assistant", chunk_id=""))[0],
            "created": 0,
            "model": "",
        }
        assert (sent.count(b'"role"'), assemble_message(sent).tool_calls[0].id) == (1, "c1")


@pytest.mark.parametrize("label", [b'"other": ""', b'"object": ""', b'"object": "chat.completion"'])
def test_chunks_get_the_label_that_the_sdk_needs_where_calls_may_come(label):
    parts = [HELLO, build_chunk(content="a"), build_chunk(content="b"), build_chunk(content="c")]
    parts = [each.replace(b'"object": "chat.completion.chunk"', label) for each in parts]
    message = assemble_message(relay_body(*parts, CALL, END, DONE))
    assert (message.role, message.content, len(message.tool_calls)) == ("assistant", "Hi.abc", 1)
    assert relay_body(*parts, request=build_request(tools=[])) == b"".join(parts)


def test_one_choice_is_at_index_0_wherever_it_was():
    parts = [
        build_chunk(choice_index=3, content="a"),
        build_chunk(choice_index=0, content="x"),
        build_chunk(choice_index=3, content="b"),
    ]
    sent = relay_body(
        *parts, build_chunk(choice_index=7), build_chunk("stop", choice_index=3, content="c"), DONE
    )
    assert [choice["index"] for choice in parse_choices(sent)] == [0, 3, 0, 7, 0]
    sent = relay_body(
        build_chunk(choice_index=3, content="a"),
        build_chunk(choice_index=3, content="b"),
        build_chunk(choice_index=3, content="c"),
    )
    assert assemble_message(sent).content == "abc"


def test_a_chunk_that_may_begin_a_count_is_not_lost_when_the_stream_ends():
    parts = [HELLO, build_chunk("stop", choice_index=1, content="a")]
    assert parse_events(relay_body(*parts, DONE, policy=TERMINAL_EVENT_ONLY)) == parse_events(
        b"".join(parts)
    )


def test_several_choices_of_text_pass_with_one_role_each():
    parts = [
        build_chunk(choice_index=choice_index, role="assistant", content=f"{choice_index}")
        for choice_index in (1, 0, 1, 0, 1)
    ]
    sent = relay_body(*parts, USAGE, DONE, request=build_request(n=2))
    assert [(each["index"], each["delta"].get("role")) for each in parse_choices(sent)] == [
        *[(1, "assistant"), (0, "assistant")],
        *[(1, None), (0, None), (1, None)],
    ]


def test_endless_choices_take_no_memory_for_their_roles():
    parts = [build_chunk(choice_index=choice_index * 2) for choice_index in range(1025)]
    sent = relay_body(*parts, parts[-2], parts[-1], request=build_request(n=2))
    assert [delta.get("role") for delta in parse_deltas(sent)[-2:]] == [None, "assistant"]


@pytest.mark.parametrize("choice_index", [0, 1])
def test_with_n_a_call_is_rejected_and_the_observation_says_how_many_choices_came(choice_index):
    parts = [
        build_call_chunk(build_call_start(), choice_index=choice_index),
        build_chunk("stop", choice_index=choice_index),
    ]
    verdict, sent = run_relay(build_request(n=2), [*parts, DONE])
    assert (verdict.failure, verdict.observation.multiple_choices) == ("multiple_choices", False)
    assert parse_events(sent) == parse_events(
        build_chunk(choice_index=choice_index, role="assistant")
        + build_chunk(choice_index=choice_index)
    )
    verdict, _ = run_relay(
        build_request(n=2), [*parts, build_chunk(choice_index=1 - choice_index), DONE]
    )
    assert (verdict.failure, verdict.observation.multiple_choices) == ("multiple_choices", True)


def build_usage_fragment(text, count, where="chunk"):
    choice = {"index": 0, "delta": {"tool_calls": [build_fragment(text)], "content": ""}}
    usage = {"usage": {"total_tokens": count}}
    return build_envelope(choice, **usage) if where == "chunk" else build_envelope(choice | usage)


@pytest.mark.parametrize(
    ("rest", "text", "counts"),
    [
        ([build_call_chunk(build_fragment('"}'))], "", []),
        ([build_call_chunk(build_fragment('"}')), USAGE.replace(b"prompt", b"total")], "", [12]),
        ([build_call_chunk(build_fragment('"}'), content="a")], "a", []),
        ([build_call_chunk(build_fragment('"}'), finish="stop")], "", []),
        ([build_call_chunk(build_fragment('"}'), logprob=float("nan"))], "", []),
        ([build_usage_fragment('"', 1), build_usage_fragment("}", 2), END], "", [2]),
        ([build_usage_fragment('"', 1), build_call_chunk(build_fragment("}")), END], "", [1]),
        ([build_usage_fragment('"}', 1), build_envelope(usage={"total_tokens": 2})], "", [2]),
        ([build_usage_fragment('"}', 1, "choice")], "", [1]),
    ],
)
def test_a_long_call_is_rebuilt_with_all_that_came_beside_its_fragments(rest, text, counts):
    sent = relay_body(
        HELLO,
        build_call_chunk(build_call_start(LONG[:-2])),
        *rest,
        DONE,
        policy=TERMINAL_EVENT_ONLY,
    )
    message = assemble_message(sent)
    assert (message.tool_calls[0].function.arguments, message.content) == (LONG, "Hi." + text)
    objects = [*parse_events(sent), *parse_choices(sent)]
    assert [each["usage"]["total_tokens"] for each in objects if "usage" in each] == counts
    assert (b'"stop"' in sent) == (b'"stop"' in b"".join(rest))


def test_the_fragments_of_a_long_call_are_not_buffered():
    fragments = [build_call_chunk(build_fragment("x"), content=None)] * 300
    parts = [
        build_call_chunk(build_call_start(LONG[:-2])),
        *fragments,
        build_call_chunk(build_fragment('"}')),
        END,
        DONE,
    ]
    assert run_relay(REQUEST, parts, content_bytes=len(LONG) + 10_000)[0].ok


def test_a_signature_on_a_fragment_that_was_not_buffered_reaches_the_sdk():
    sent = relay_body(
        build_call_chunk(build_call_start(LONG)),
        build_call_chunk(build_fragment("", signature="s")),
        END,
        DONE,
    )
    assert assemble_message(sent).tool_calls[0].signature == "s"


def test_calls_that_a_message_announced_are_rebuilt_in_its_place():
    announced = build_envelope({"index": 0, "message": {"tool_calls": [build_call_start()]}})
    sent = relay_body(announced, build_chunk(content=LONG), CALL, END, DONE)
    assert assemble_message(sent).tool_calls[0].function.arguments == A


def test_names_are_dropped_and_unusual_numbers_survive():
    numbers = b'"big": %b, "nan": NaN, "small": %b, "id"' % (b"9" * 641, b"9" * 640)
    sent = relay_body(
        b"event: thread.x\n" + build_chunk(content="a").replace(b'"id"', numbers),
        build_chunk("stop"),
        DONE,
    )
    assert sent.startswith(b"data: {") and sent.endswith(DONE)
    assert (parse_events(sent)[0]["small"], assemble_message(sent).content) == (int("9" * 640), "a")


def test_a_rejection_raises_in_the_sdk_as_a_status_and_within_a_stream():
    relay, rejection = build_relay(REQUEST), ErrorNotice(422, "cut", "It was cut.")
    error = {"message": "It was cut.", "type": "invalid_request_error", "code": "cut"}
    with pytest.raises(openai.APIError) as raised:
        assemble_message(HELLO + relay.error_events(rejection))
    assert raised.value.body == error
    with pytest.raises(openai.UnprocessableEntityError) as raised:
        sdk = build_sdk_client(json.dumps(relay.error_body(rejection)), 422)
        sdk.chat.completions.create(model="m", messages=[])
    assert raised.value.body == error
