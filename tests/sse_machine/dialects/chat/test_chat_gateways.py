"""What gateways do to chat streams. Each fault is tested beside similar valid streams.

Every case goes through the machine, and through the relay into the real SDK.
"""

import pytest

from sse_machine import Limits, Policy, TextDelta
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
from tests.sse_machine.dialects.chat.sdk import parse_events, run_relay
from tests.support import (
    CONTRACT,
    DONE,
    HTTP2,
    REQUEST,
    STOP,
    USAGE,
    data,
    run_response,
    validate_response,
)


def build_retried_chunks(*fragments):
    return [build_call_chunk(each, chunk_id="r2") for each in fragments]


def build_counting_chunks(*deltas, first=0, finish="tool_calls"):
    chunks = [
        build_chunk(choice_index=position, **delta) for position, delta in enumerate(deltas, first)
    ]
    return [*chunks, build_chunk(finish, choice_index=first + len(deltas))]


def build_fresh_id_chunks(*ids, index=0):
    """The arguments `A`, in one fragment for each id."""
    texts = [*A[: len(ids) - 1], A[len(ids) - 1 :]]
    return [
        build_call_chunk(build_fragment(text, index, id=id))
        for id, text in zip(ids, texts, strict=True)
    ]


CALL, CALL_START = build_call_chunk(build_call_start()), build_call_chunk(build_call_start(""))
ONE, TWO = [("c1", A)], [("c1", A), ("c2", B)]
RELEASED = {
    "the same call twice in one response": (
        [HELLO, CALL, build_call_chunk(build_call_start(A, "c2", 1)), END],
        [("c1", A), ("c2", A)],
    ),
    "a new chunk id within a call": (
        [HELLO, CALL_START, *build_retried_chunks(build_fragment(A)), END],
        ONE,
    ),
    "a new chunk id on a fragment with an id": (
        [HELLO, CALL_START, *build_retried_chunks(build_fragment(A, id="c1")), END],
        ONE,
    ),
    "a new chunk id on a signed fragment": (
        [HELLO, CALL_START, *build_retried_chunks(build_fragment(A, signature="s")), END],
        ONE,
    ),
    "a new chunk id for another call": (
        [HELLO, CALL, *build_retried_chunks(build_call_start(B, "c2", 1)), END],
        TWO,
    ),
    "another tool with the same arguments": (
        [HELLO, CALL, *build_retried_chunks(build_call_start(A, "c2", 1, "now")), END],
        [("c1", A), ("c2", A)],
    ),
    "a new id on every chunk": (
        [
            build_call_chunk(build_call_start(), chunk_id="a"),
            build_call_chunk(build_call_start(A, "c2"), chunk_id="b"),
            END,
        ],
        [("c1", A), ("c2", A)],
    ),
    "ids that repeat, but never in sequence": (
        [
            HELLO,
            build_chunk(chunk_id=""),
            CALL,
            *build_retried_chunks(build_call_start(B, "c2")),
            END,
        ],
        TWO,
    ),
    "empty ids in sequence": (
        [
            build_chunk(chunk_id=""),
            build_chunk(chunk_id=""),
            CALL,
            *build_retried_chunks(build_call_start(B, "c2")),
            END,
        ],
        TWO,
    ),
    "a call under no chunk id": (
        [HELLO, CALL, build_call_chunk(build_call_start(B, "c2"), chunk_id=None), END],
        TWO,
    ),
    "a call under an id that is none": (
        [HELLO, CALL, build_call_chunk(build_call_start(B, "c2"), chunk_id=[1]), END],
        TWO,
    ),
    "two fresh ids": ([CALL_START, *build_fresh_id_chunks("x", "y"), END], ONE),
    "fresh ids among its own": (
        [CALL_START, *build_fresh_id_chunks("x", "c1", None, "y", "z"), END],
        ONE,
    ),
    "fresh ids in one call of two": (
        [
            CALL_START,
            build_call_chunk(build_call_start("{}", "c2", 1)),
            *build_fresh_id_chunks("x", "y"),
            build_call_chunk(build_fragment(B, 1)),
            END,
        ],
        TWO,
    ),
    "a placeholder first": (
        [build_call_chunk(build_call_start("{}")), build_call_chunk(build_fragment(A)), END],
        ONE,
    ),
    "a placeholder last": ([CALL, build_call_chunk(build_fragment("{}")), END], ONE),
    "arguments restated": (
        [CALL_START, *build_fresh_id_chunks(None, None), build_call_chunk(build_fragment(A)), END],
        ONE,
    ),
    "a complete call restated": ([CALL, CALL, END], ONE),
    "an index that counts": (
        build_counting_chunks({"content": "Hi."}, {"tool_calls": [build_call_start()]}),
        ONE,
    ),
    "an index that counts from one": (
        build_counting_chunks(
            {"tool_calls": [build_call_start("")]}, {}, {"tool_calls": [build_fragment(A)]}, first=1
        ),
        ONE,
    ),
    "a counted call with object arguments": (
        build_counting_chunks({}, {"tool_calls": [build_call_start({"a": 1})]}),
        [("c1", '{"a":1}')],
    ),
    "usage between counted chunks": (
        [
            HELLO,
            build_call_chunk(build_call_start(), choice_index=1),
            USAGE,
            build_chunk("stop", choice_index=2),
        ],
        ONE,
    ),
    "one key in two objects": (
        [build_call_chunk(build_call_start({"a": {"a": 1}})), END],
        [("c1", '{"a":{"a":1}}')],
    ),
    "a key twice outside the arguments": (
        [
            build_call_chunk(build_call_start({"a": 1})).replace(b'"id": "r1"', b'"x": 1, "x": 2'),
            END,
        ],
        [("c1", '{"a":1}')],
    ),
    "empty error fields": (
        [
            CALL,
            build_envelope(error_type="", error_message=None, x_groq={"error": ""}, type="chunk"),
            END,
        ],
        ONE,
    ),
    "a zero status code": ([CALL, build_envelope(base_resp={"status_code": 0}), END], ONE),
    "content that mentions a call": (
        [build_chunk(content=[{"type": "text", "text": "tool_use"}, "tool_call"]), CALL, END],
        ONE,
    ),
    "keep-alives as data": (
        [
            b"data:\n\n",
            CALL_START,
            b"data: PING\n\n",
            build_call_chunk(build_fragment(A)),
            END,
            b"data: null\n\n",
        ],
        ONE,
    ),
    "the finish reason tool_call": ([CALL, build_chunk("TOOL_CALL")], ONE),
}


@pytest.mark.parametrize("name", RELEASED)
def test_the_sdk_assembles_what_a_valid_stream_meant(name):
    parts, expected = RELEASED[name]
    verdict = validate_response(*parts, DONE)
    assert [(call.id, call.raw_arguments) for call in verdict.tool_calls] == expected
    assert not verdict.observation.multiple_choices
    _, sent = run_relay(REQUEST, [*parts, DONE], pace=1)
    message = assemble_message(sent)
    assert [(call.id, call.function.arguments) for call in message.tool_calls] == expected
    assert [call.function.name for call in message.tool_calls] == [
        call.name for call in verdict.tool_calls
    ]
    assert (message.role, message.content or "") == ("assistant", verdict.text)
    assert sent.count(b'"role"') == 1


TWICE = build_call_chunk(build_call_start({"a": 1, "b": 2})).replace(b'"b"', b'"\\u0061"')
NOW = build_call_chunk(build_call_start("", name="now"))
REJECTED = {
    "spliced_response": {
        "at the same index": [HELLO, CALL, *build_retried_chunks(build_call_start(B, "c2"))],
        "with the same call id": [HELLO, CALL_START, *build_retried_chunks(build_call_start())],
        "within the arguments": [
            HELLO,
            build_call_chunk(build_call_start(A[:5])),
            *build_retried_chunks(build_call_start(A, "c2")),
        ],
        "before the name had come": [
            HELLO,
            build_call_chunk(build_call_start("", name=None)),
            *build_retried_chunks(build_call_start()),
        ],
        "after the finish reason": [CALL, END, *build_retried_chunks(build_call_start(B, "c2"))],
        "with no index": [
            HELLO,
            build_call_chunk(build_call_start(index=None)),
            *build_retried_chunks(build_call_start(B, "c2", None)),
        ],
        "at a later index": [HELLO, CALL, *build_retried_chunks(build_call_start(A, "c2", 1))],
        "spelled in another way": [
            *(HELLO, build_call_chunk(build_call_start('{"a": 1, "b": 2}'))),
            *build_retried_chunks(build_call_start('{"b":2,"a":1}', "c2", 1)),
        ],
        "blank and empty": [
            HELLO,
            NOW,
            *build_retried_chunks(build_call_start("{}", "c2", 1, "now")),
        ],
        "blank and null": [
            HELLO,
            NOW,
            *build_retried_chunks(build_call_start(" null", "c2", 1, "now")),
        ],
        "as text that is no JSON": [
            HELLO,
            build_call_chunk(build_call_start("ls")),
            *build_retried_chunks(build_call_start("ls", "c2", 1)),
        ],
        "whose ids repeat only later": [
            CALL,
            *build_retried_chunks(build_call_start("", "c2"), build_fragment(B)),
        ],
        "whose ids repeat only in text": [
            *(
                build_chunk(chunk_id="a"),
                build_chunk(chunk_id="b"),
                HELLO,
                HELLO,
                build_chunk(chunk_id="c"),
            ),
            *(CALL, *build_retried_chunks(build_call_start(B, "c2"))),
        ],
        "under ids that are numbers": [
            *(
                build_chunk(chunk_id=1),
                build_call_chunk(build_call_start(), chunk_id=1),
                build_call_chunk(build_call_start(B, "c2"), chunk_id=2),
            )
        ],
        "before a token limit": [
            HELLO,
            CALL,
            *build_retried_chunks(build_call_start(B, "c2")),
            build_chunk("length"),
        ],
        "before a further call": [
            *(
                HELLO,
                CALL,
                *build_retried_chunks(build_call_start(B, "c2")),
                build_call_chunk(build_call_start("{}", "c3", 1)),
            )
        ],
    },
    "incomplete_tool_call": {
        "one fresh id": [CALL_START, *build_fresh_id_chunks("x")],
        "one fresh id in each call": [
            *(
                CALL_START,
                *build_fresh_id_chunks("x"),
                build_call_chunk(build_call_start("", "c2", 1)),
                *build_fresh_id_chunks("y", index=1),
            )
        ],
        "a fresh id that comes twice": [CALL_START, *build_fresh_id_chunks("x", "y", "x")],
        "an earlier call's id": [
            build_call_chunk(build_call_start(B, "c2", 1)),
            CALL_START,
            *build_fresh_id_chunks("x", "c2"),
        ],
        "a later call's id": [
            CALL_START,
            *build_fresh_id_chunks("x", "c2"),
            build_call_chunk(build_call_start(B, "c2", 1)),
        ],
        "fresh ids with no index": [
            build_call_chunk(build_call_start("", index=None)),
            *build_fresh_id_chunks("x", "y", index=None),
        ],
        "fresh ids and a placeholder": [
            build_call_chunk(build_call_start("{}")),
            *build_fresh_id_chunks("x", "y"),
        ],
        "fresh ids and a restatement": [
            CALL_START,
            *build_fresh_id_chunks("x", "y"),
            build_call_chunk(build_fragment(A)),
        ],
        "a placeholder and a truncation": [
            build_call_chunk(build_call_start("{}")),
            build_call_chunk(build_fragment(A[:-1])),
        ],
        "restated differently": [CALL, build_call_chunk(build_fragment(B))],
        "two truncated calls under two ids": [
            *(
                HELLO,
                build_call_chunk(build_call_start("{a")),
                *build_retried_chunks(build_call_start("{b", "c2", 1)),
            )
        ],
        "a key twice in text": [
            build_call_chunk(build_call_start('{"a": 1, ')),
            build_call_chunk(build_fragment('"a": 1}')),
        ],
        "a key twice in an object": [TWICE],
        "a key twice in a later object": [build_call_chunk(build_call_start({}, "c0", 1)), TWICE],
        "a key twice in a counted chunk": [
            *(HELLO, TWICE.replace(b'"index": 0, "delta"', b'"index": 1, "delta"')),
            build_chunk("tool_calls", choice_index=2),
        ],
        "tool_use as content": [build_chunk(content=[{"type": "tool_use", "input": {}}])],
        "tool_call beside a call": [CALL, build_chunk(content=["a", {"type": "tool_call"}])],
        "function_call as one object": [build_chunk(content={"type": "function_call"})],
        "a call as restated content": [
            build_envelope({"message": {"content": [{"type": "tool_use"}]}})
        ],
        "legacy arguments alone": [build_chunk(function_call={"arguments": "{}"})],
        "a legacy name alone": [build_chunk(function_call={"name": "now"})],
    },
    "multiple_choices": {
        "two counted chunks": [
            HELLO,
            build_call_chunk(build_call_start(), choice_index=1, finish="tool_calls"),
        ],
        "a count that skips": [
            HELLO,
            build_call_chunk(build_call_start(), choice_index=1),
            build_chunk("tool_calls", choice_index=3),
        ],
        "a count that returns": [
            HELLO,
            build_call_chunk(build_call_start(), choice_index=1),
            build_chunk(choice_index=2),
            END,
        ],
        "a count with an early finish": [
            build_chunk("stop"),
            build_call_chunk(build_call_start(), choice_index=1),
            build_chunk("stop", choice_index=2),
        ],
        "a count with no finish": build_counting_chunks(
            {}, {"tool_calls": [build_call_start()]}, finish=None
        ),
        "a count with two choices in a chunk": [
            *(HELLO, build_call_chunk(build_call_start(), choice_index=1)),
            build_envelope({"index": 2, "finish_reason": "stop"}, {"index": 3}),
        ],
        "content of another choice": [
            HELLO,
            HELLO,
            build_chunk(choice_index=1, content=[{"type": "tool_use"}]),
        ],
        "legacy arguments of another choice": [
            HELLO,
            build_chunk(choice_index=5, function_call={"arguments": "{"}),
        ],
        **{
            f"another choice's message with {name}": [
                *(HELLO, build_envelope({"index": 5, "message": message}))
            ]
            for name, message in {
                "a name": {"function_call": {"name": "now"}},
                "arguments": {"function_call": {"arguments": "{}"}},
                "content": {"content": [{"type": "tool_use"}]},
            }.items()
        },
    },
    "truncated_by_provider": {
        "an unknown reason": [CALL, build_chunk("novel"), END],
        "a malformed call": [
            CALL,
            build_envelope({"native_finish_reason": "MALFORMED_FUNCTION_CALL"}),
        ],
        "tokens at the cap": [CALL, END, build_envelope(usage={"completion_tokens": 77})],
        "tokens at the cap in running usage": [
            *(HELLO, CALL_START),
            build_envelope(
                {"index": 0, "delta": {"tool_calls": [build_fragment(A)]}},
                usage={"prompt_tokens": 1, "completion_tokens": 77},
            ),
        ],
    },
    "invalid_frame": {
        "null among the fragments": [
            CALL_START,
            b"data: null\n\n",
            build_call_chunk(build_fragment(A)),
            END,
        ],
        "a number as arguments": [CALL_START, build_call_chunk(build_fragment(7)), END],
        "a number as a name": [build_call_chunk(build_call_start(name=7)), END],
    },
}


@pytest.mark.parametrize(
    ("failure", "name"), [(failure, name) for failure in REJECTED for name in REJECTED[failure]]
)
def test_nothing_of_an_ambiguous_call_reaches_the_sdk(failure, name):
    parts, request = [*REJECTED[failure][name], DONE], build_request(max_tokens=77)
    assert validate_response(*parts, request=request).failure == failure
    verdict, sent = run_relay(request, parts, pace=1)
    assert verdict.failure == failure
    assert not any(word in sent for word in (b"tool_", b"function", b"[DONE]"))


def test_a_count_that_breaks_does_not_mix_text_for_the_sdk():
    parts = [HELLO, build_chunk(choice_index=1, content="x"), build_chunk(content="!"), STOP, DONE]
    assert assemble_message(run_relay(REQUEST, parts)[1]).content == "Hi.!"


def test_a_limit_comes_before_an_error_on_the_same_chunk():
    part = build_envelope({"delta": {"content": "a" * 99}}, error="Busy.")
    assert validate_response(part, limits=Limits(content_bytes=9)).failure == "limit_exceeded"


def test_a_splice_is_retryable_and_fails_a_contract():
    parts = [HELLO, CALL, *build_retried_chunks(build_call_start(B, "c2")), END, USAGE]
    assert validate_response(*parts, DONE).retryable
    verdict = validate_response(*parts, head=HTTP2, contracts=[CONTRACT])
    assert (verdict.failure, verdict.observation.contract_check) == ("missing_end_marker", "C7")


def test_a_splice_with_arguments_that_are_too_deep_is_not_parsed():
    deep = '{"a": %s}' % ("[" * 2000 + "]" * 2000)
    parts = [
        HELLO,
        build_call_chunk(build_call_start(deep)),
        *build_retried_chunks(build_call_start(deep, "c2", 1)),
        DONE,
    ]
    assert validate_response(*parts).cause == "depth"


@pytest.mark.parametrize(
    ("fields", "message", "code"),
    [
        ({"error_type": "busy"}, None, "busy"),
        ({"error_message": "Busy."}, "Busy.", None),
        ({"x_groq": {"error": "Busy."}}, "Busy.", None),
        ({"object": "error", "message": "Busy.", "code": 503}, "Busy.", 503),
        ({"type": "error", "message": "Busy."}, "Busy.", None),
        ({"base_resp": {"status_code": 1002, "status_msg": "Busy."}}, "Busy.", 1002),
        ({"error": {"message": "Busy.", "code": "busy"}}, "Busy.", "busy"),
    ],
)
@pytest.mark.parametrize(
    "choices", [[], [{"index": 0, "delta": {"content": "a"}}], [{"delta": {"content": [7]}}]]
)
def test_an_error_counts_in_each_form_and_beside_any_choice(fields, message, code, choices):
    error = data({"choices": choices, **fields})
    verdict = validate_response(HELLO, HELLO, CALL, error, END, DONE)
    assert verdict.failure == "provider_error"
    assert (verdict.provider_error.message, verdict.provider_error.code) == (message, code)


def test_an_error_on_a_choice_keeps_the_usage_and_yields_to_the_chunks_own():
    choice = {"finish_reason": "ERROR", "error": {"message": "Inner."}}
    verdict = validate_response(build_envelope(choice, usage={"total_tokens": 3}))
    assert (verdict.provider_error.message, verdict.usage.total_tokens) == ("Inner.", 3)
    assert (
        validate_response(build_envelope(choice, error="Outer.")).provider_error.message == "Outer."
    )
    assert (
        validate_response(build_chunk("error")).failure
        == validate_response(build_envelope({"error": "x"})).failure
        == verdict.failure
    )


@pytest.mark.parametrize("request_", [None, build_request(n=2)])
def test_a_counter_is_trusted_only_if_one_choice_was_asked_for(request_):
    parts = build_counting_chunks({}, {"tool_calls": [build_call_start()]})
    assert validate_response(*parts, DONE, request=request_).failure == "multiple_choices"
    assert validate_response(*parts, DONE, request=build_request(n=1)).ok


def test_counted_text_is_shown_in_order_and_withdrawn_if_the_count_breaks():
    parts = [
        build_chunk(choice_index=position, content=x, reasoning=x, refusal=x)
        for position, x in enumerate("abcd")
    ]
    *events, truncated = run_response(parts)
    assert [event.text for event in events if type(event) is TextDelta] == [*"abcd"]
    assert (truncated.text, truncated.observation.multiple_choices) == ("abcd", False)
    for count in (2, 3, 4):
        verdict = validate_response(*parts[:count], build_chunk(content="!"), STOP, DONE)
        assert (verdict.text, verdict.thinking, verdict.refusal) == ("a!", "a", "a")
        assert verdict.ok and verdict.observation.multiple_choices
    verdict = validate_response(*parts[:2], DONE)
    assert (verdict.text, verdict.observation.multiple_choices) == ("a", True)


FLAG = {"google": {"thought": True}}


@pytest.mark.parametrize(
    ("delta", "text", "thinking"),
    [
        ({"content": 0}, "0", ""),
        ({"content": -1.5}, "-1.5", ""),
        ({"content": False}, "false", ""),
        ({"content": {"type": "text", "text": "a"}}, "a", ""),
        ({"content": ["a", {"text": "b"}, {"thinking": "c"}]}, "ab", "c"),
        ({"content": {"thinking": ["a", {"text": "b"}]}}, "", "ab"),
        ({"content": {"thinking": "no"}, "reasoning": "a"}, "", "a"),
        ({"reasoning_content": 0}, "", "0"),
        ({"reasoning": True}, "", "true"),
        ({"reasoning": {"effort": "high"}}, "", ""),
        ({"reasoning_text": ["a", {"thinking": "b"}, {"text": "c"}]}, "", "abc"),
    ],
)
def test_unusual_text_is_read_and_reaches_the_sdk_as_strings(delta, text, thinking):
    parts = [
        build_chunk(content="<", reasoning_content="<"),
        build_chunk(**delta),
        build_chunk(content=">"),
    ]
    parts += [build_chunk("stop"), DONE]
    verdict = validate_response(*parts)
    assert (verdict.text, verdict.thinking) == (f"<{text}>", f"<{thinking}")
    sent = run_relay(REQUEST, parts)[1]
    assert (assemble_message(sent).content, validate_response(sent).thinking) == (
        verdict.text,
        verdict.thinking,
    )
    assert {type(value) for value in parse_events(sent)[1]["choices"][0]["delta"].values()} == {str}


@pytest.mark.parametrize(
    ("delta", "text", "thinking"),
    [
        ({"content": "a", "extra_content": FLAG}, "", "a"),
        ({"content": [{"thinking": "a"}, "b"], "extra_content": {"x": 1, **FLAG}}, "", "ab"),
        ({"content": "a", "extra_content": {"google": {"thought": "true"}}}, "a", ""),
        ({"content": "a", "extra_content": {"thought": True}}, "a", ""),
        ({"content": "a", "extra_content": [FLAG]}, "a", ""),
        ({"reasoning_details": {"text": "a"}}, "", "a"),
        ({"reasoning_details": ["a", [1], None, 2]}, "", "a2"),
        ({"reasoning_details": "a"}, "", "a"),
    ],
)
def test_what_is_thinking(delta, text, thinking):
    verdict = validate_response(build_chunk(), build_chunk(), build_chunk(**delta), STOP, DONE)
    assert (verdict.text, verdict.thinking) == (text, thinking)


@pytest.mark.parametrize(
    ("finish", "is_truncated"),
    [
        ({"finish_reason": "Length"}, True),
        ({"finish_reason": "stop", "native_finish_reason": "SAFETY"}, True),
        ({"finish_reason": "stop", "native_finish_reason": "novel"}, False),
    ],
)
def test_text_is_truncated_by_a_limit_or_a_filter(finish, is_truncated):
    policy = Policy(require_complete_text=True)
    assert (
        validate_response(
            HELLO, build_envelope(finish), build_chunk("stop"), DONE, policy=policy
        ).ok
        != is_truncated
    )


def get_turn(*parts):
    return validate_response(*parts, STOP, DONE).to_messages()[0]


def test_thinking_blocks_are_joined_up_to_each_signature():
    def build_block(thinking=None, **fields):
        return build_chunk(thinking_blocks=[{"type": "thinking", "thinking": thinking, **fields}])

    redacted = {"type": "redacted_thinking", "data": "x"}
    parts = [
        build_block("a", signature=""),
        build_block("b"),
        build_block(signature="s1"),
        build_block("c", cache="d"),
    ]
    parts.append(build_block("", cache=""))
    parts += [
        build_chunk(thinking_blocks=[redacted, 7]),
        build_block("d", signature="s2", cache="e"),
        build_block(),
    ]
    expected = [
        {"type": "thinking", "thinking": "ab", "signature": "s1"},
        {"type": "thinking", "thinking": "c", "cache": "d"},
        redacted,
        {"type": "thinking", "thinking": "d", "signature": "s2", "cache": "e"},
        {"type": "thinking", "thinking": None},
    ]
    assert get_turn(*parts)["thinking_blocks"] == expected
    sent = run_relay(REQUEST, parts)[1].replace(b",7]", b"]")
    assert assemble_message(sent).thinking_blocks == [
        {**each, "index": index} for index, each in enumerate(expected)
    ]


def test_reasoning_details_are_joined_unless_they_contradict_each_other():
    details = [
        {"type": "t", "text": "a", "format": None},
        {"type": "t", "text": "b", "id": "1", "format": ""},
        {"type": "t", "text": "c"},
        {"type": "t", "text": "d", "id": "2"},
        {"type": "t", "id": "2", "data": "x"},
        {"type": "t", "id": "2", "summary": "e"},
    ]
    assert get_turn(*(build_chunk(reasoning_details=[each]) for each in details))[
        "reasoning_details"
    ] == [
        {"type": "t", "text": "abc", "id": "1", "format": None},
        *details[3:],
    ]


def test_fields_that_are_not_read_are_sent_back_with_their_call_and_reach_the_sdk():
    first = build_call_start("", thoughtSignature="old", flag=False, nothing=None)
    first["function"]["inner"] = "i"
    parts = [
        build_call_chunk(first, reasoning_opaque="sealed"),
        build_call_chunk(build_call_start(B, "c2", 1, thoughtSignature="new")),
        build_call_chunk(build_fragment(A, thoughtSignature="new")),
        build_call_chunk(build_fragment("", thoughtSignature="")),
    ]
    turn = get_turn(*parts)
    expected = [build_call_start(thoughtSignature="new", flag=False), build_call_start(B, "c2", 1)]
    expected[0]["function"]["inner"], expected[1]["thoughtSignature"] = "i", "new"
    assert [
        {**each, "index": position} for position, each in enumerate(turn["tool_calls"])
    ] == expected
    assert (turn["reasoning_opaque"], "reasoning_content" in turn) == ("sealed", False)
    message = assemble_message(run_relay(REQUEST, [*parts, END, DONE])[1])
    assert [call.thoughtSignature for call in message.tool_calls] == ["new", "new"]


def test_what_the_next_request_may_need_is_on_the_verdict():
    signature = {"google": {"thought_signature": "s"}}
    audio = [build_chunk(audio=each) for each in ({"id": "a1"}, {"data": "x"}, {"id": "a2"})]
    verdict = validate_response(
        build_chunk(chunk_id=""),
        *audio,
        build_chunk(chunk_id="r2", extra_content=signature),
        STOP,
        DONE,
    )
    assert verdict.response_id == "r1"
    assert verdict.provider_fields == {"audio": {"id": "a2"}, "extra_content": signature}


@pytest.mark.parametrize(
    ("part", "is_kept_once"),
    [
        (lambda n: build_call_chunk(build_fragment("", signature="s" * 100)), True),
        (lambda n: build_chunk(audio={"id": "a" * 100}), True),
        (lambda n: build_call_chunk(build_fragment("", **{f"{n:0200}": 1})), False),
        (lambda n: build_call_chunk(build_fragment("", id=f"{n:0200}")), False),
        (lambda n: build_call_chunk(build_call_start("", f"c{n}", n), chunk_id=f"{n:0200}"), False),
    ],
)
def test_all_that_is_kept_counts_against_the_limit(part, is_kept_once):
    verdict = run_response(
        [CALL, *map(part, range(2, 50)), END, DONE], limits=Limits(content_bytes=9000)
    )[-1]
    assert verdict.cause == (None if is_kept_once else "content_bytes")
