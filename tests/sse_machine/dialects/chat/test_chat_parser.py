import json

import pytest

from sse_machine import TextDelta, ThinkingDelta, Usage
from tests.support import (
    DONE,
    FINISH,
    STOP,
    call,
    chunk,
    data,
    fragment,
    get_tool_calls,
    run_response,
    text,
    validate_response,
)

A, B = ("remove", {"path": "/a"}), ("remove", {"path": "/b"})
ARGS_A, ARGS_B = json.dumps(A[1]), json.dumps(B[1])


def build_restatement(*calls, **message):
    entries = [{"id": id, "function": {"name": "remove", "arguments": raw}} for id, raw in calls]
    return data({"choices": [{"index": 0, "message": {"tool_calls": entries, **message}}]})


def build_custom_fragment(input_text, name=None, **fields):
    return chunk(
        {"tool_calls": [{"index": 0, "custom": {"name": name, "input": input_text}, **fields}]}
    )


VALID = {
    "interleaved": (
        [call("{"), call(ARGS_B, id="c2", index=1), fragment(ARGS_A[1:])],
        [A, B],
    ),
    "one index for all": ([call(), call("", id="c2"), fragment(ARGS_B)], [A, B]),
    "an index as a float": ([call("{", index=1), fragment(ARGS_A[1:], index=1.0)], [A]),
    "no index, by id": (
        [
            call("{", index=None),
            call(ARGS_B, id="c2", index=None),
            call(ARGS_B, id="c3", index=None),
            fragment(ARGS_A[1:], id="c1", index=None),
        ],
        [A, B, B],
    ),
    "no index, the only call": ([call("{", index=None), fragment(ARGS_A[1:], index=None)], [A]),
    "a late id": ([call("{", id=""), fragment(ARGS_A[1:], id="c1")], [A]),
    "a late name": ([call(name=None), fragment(name="remove")], [A]),
    "a repeated id and name": ([call("{"), call(ARGS_A[1:])], [A]),
    "an object": ([call(""), fragment(A[1]), fragment("")], [A]),
    "a split surrogate pair": (
        [call('{"path": "\ud83d'), fragment(""), fragment('\ude00"}')],
        [("remove", {"path": "\U0001f600"})],
    ),
    "restated": (
        [
            call(),
            build_restatement(("c1", '{"path":"/a"}')),
            build_restatement(("c1", '{"path":"/a"}')),
        ],
        [A],
    ),
    "an initial message": (
        [build_restatement(role="assistant"), call(), build_restatement(("c1", ARGS_A))],
        [A],
    ),
    "a message beside a delta": ([call(), chunk({"content": ""}, message={"tool_calls": 5})], [A]),
    "empty placeholders": ([call(), chunk({"function_call": {"name": ""}, "tool_calls": []})], [A]),
    "an empty custom part": ([call(custom={"name": None})], [A]),
    "NaN in a skipped field": ([call(logprob=float("nan"))], [A]),
    "text in another choice": ([call(), data({"choices": [{"index": 1, "delta": {}}]})], [A]),
    "restated as an object": ([call(), build_restatement(("c1", A[1]))], [A]),
    "an empty legacy call in another choice": (
        [call(), text(""), chunk({"function_call": {"name": ""}}, index=5)],
        [A],
    ),
    "no choice index": ([chunk(index=None), call()], [A]),
    "a stray line without a brace": ([call(), b"keep-alive\n"], [A]),
}


@pytest.mark.parametrize("name", VALID)
def test_valid_irregularities_are_released(name):
    parts, expected = VALID[name]
    assert get_tool_calls(validate_response(*parts, FINISH, DONE)) == expected


INCOMPLETE = {
    "no id": [call(id=None)],
    "no name": [call(name="")],
    "a lone surrogate in the name": [call(name="a\ud83d")],
    "the name changes": [call(), fragment(name="now")],
    "a shared id": [call(), call(index=1)],
    "a new id without a name": [call("{"), fragment("}", id="c2")],
    "no owner among two": [call(), call(id="c2", index=1), fragment("", index=None)],
    "truncated arguments": [call('{"path": "/')],
    "two objects": [call(), fragment(ARGS_B)],
    "an array": [call("[]")],
    "NaN": [call('{"path": NaN}')],
    "an overflowing number": [call('{"path": 1e999}')],
    "a lone surrogate": [call('{"path": "\ud83d"}')],
    "a lone surrogate at the end": [call("{}\ud83d")],
    "a lone surrogate as an escape": [call('{"path": "\\ud83d"}')],
    "an object after text": [call(" "), fragment({})],
    "text after an object": [call({}), fragment(" ")],
    "the legacy form": [chunk({"function_call": {"name": "now", "arguments": "{}"}})],
    "the legacy form restated": [build_restatement(function_call={"name": "now"})],
    "announced and absent": [],
    "a frame may be lost": [call(), b'ata: {"choices": []}\n\n'],
    "restated otherwise": [call(), build_restatement(("c1", ARGS_B))],
    "restated too deeply": [call(), build_restatement(("c1", "[" * 300))],
    "restated twice, differently": [
        call(),
        build_restatement(("c1", ARGS_B)),
        build_restatement(("c1", ARGS_A)),
    ],
    "restated with more": [call(), build_restatement(("c1", ARGS_A), ("c2", ARGS_B))],
    "only restated": [build_restatement(("c1", ARGS_A))],
    "function and custom together": [call(custom={"name": "shell", "input": "ls"})],
    "restated under another id": [call(), build_restatement(("c2", ARGS_A))],
    "restated with no call": [call(), build_restatement(role="assistant")],
    "restated with a legacy call": [
        call(),
        build_restatement(("c1", ARGS_A), function_call={"name": "a"}),
    ],
    "a fault before an object": [call(), fragment(name="now"), call({}, id="c2", index=1)],
    "a new id without a name or an index": [
        *(call(), call(id="c2", index=1), fragment(id="c3", index=None)),
        call(id="c3", index=None),
    ],
    "an empty id among two calls": [
        *(call(id=""), call(id="c2", index=1), fragment("", id="", index=None), fragment(id="c1"))
    ],
    "custom input beside a name": [call("", custom={"input": "ls"})],
    "the kind changes before the name": [call("l", name=None), build_custom_fragment("s", "shell")],
    "the kind changes": [call(""), build_custom_fragment("ls")],
}


@pytest.mark.parametrize("name", INCOMPLETE)
def test_ambiguous_calls_are_rejected(name):
    verdict = validate_response(*INCOMPLETE[name], FINISH, DONE)
    assert (verdict.failure, verdict.tool_calls) == ("incomplete_tool_call", ())


@pytest.mark.parametrize(
    "part",
    [
        call(7),
        call(index="0"),
        call(id=7),
        chunk({"content": [7]}),
        chunk({"content": [{"text": 7}]}),
        data({"choices": [{"message": {"tool_calls": [7]}}]}),
    ],
)
def test_a_field_of_an_impossible_type_is_an_invalid_frame(part):
    assert validate_response(part, DONE).failure == "invalid_frame"


def test_a_custom_call_keeps_its_text_and_needs_the_finish_reason():
    parts = [
        fragment(id="c1"),
        build_custom_fragment("ls ", "shell"),
        build_custom_fragment("[" * 300),
    ]
    verdict = validate_response(*parts, FINISH, DONE)
    [released] = verdict.tool_calls
    assert (released.kind, released.arguments) == ("custom", {})
    assert verdict.to_messages()[0]["tool_calls"] == [
        {"id": "c1", "type": "custom", "custom": {"name": "shell", "input": "ls " + "[" * 300}}
    ]
    assert validate_response(*parts, DONE).failure == "incomplete_tool_call"


@pytest.mark.parametrize(
    "other",
    [
        {"index": 1, "delta": {"tool_calls": [{"index": 0}]}},
        {"index": 0, "delta": {"function_call": {"name": "now"}}},
        {"index": 1, "message": {"tool_calls": [{}]}},
    ],
)
def test_a_call_in_another_choice_rejects(other):
    verdict = validate_response(data({"choices": [{"index": 0, "delta": {}}, other]}), DONE)
    assert (verdict.failure, verdict.retryable) == ("multiple_choices", False)


@pytest.mark.parametrize("native", ["model_context_window_exceeded", "model_length", "RECITATION"])
def test_a_native_reason_shows_the_truncation_that_a_gateway_hides(native):
    finish = chunk(finish_reason="tool_calls", native_finish_reason=native)
    assert validate_response(call(), finish, DONE).failure == "truncated_by_provider"


def test_eos_token_is_a_natural_end():
    assert validate_response(call(), chunk(finish_reason="eos_token"), DONE).state == "released"


def test_a_finish_reason_may_come_without_a_delta():
    verdict = validate_response(
        call(), data({"choices": [{"index": 0, "finish_reason": "length"}]}), DONE
    )
    assert verdict.failure == "truncated_by_provider"


def test_the_first_index_seen_is_the_choice():
    verdict = validate_response(
        chunk({"content": "a"}, index=3), text("b"), chunk({"content": "c"}, index=3)
    )
    assert (verdict.text, verdict.observation.multiple_choices) == ("ac", True)


def test_surrogates_rejoin_in_text_and_a_lone_one_is_replaced():
    parts = [text("a\ud83d"), text("\ude00"), text("\ude00\ud83d"), text("b"), text("\ud83d")]
    *events, verdict = run_response([*parts, chunk({"reasoning": "\ud83d"})])
    assert (verdict.text, verdict.thinking) == ("a\U0001f600\ufffd\ufffdb\ufffd", "\ufffd")
    assert "".join(event.text for event in events if type(event) is TextDelta) == verdict.text
    assert ThinkingDelta("\ufffd") in events


@pytest.mark.parametrize(
    "delta",
    [
        {"reasoning_content": "yes", "reasoning": "no"},
        {"reasoning_content": "", "reasoning": "yes", "reasoning_text": "no"},
        {"reasoning_text": "yes", "reasoning_details": [{"text": "no"}]},
        {"reasoning_details": [{"summary": "yes"}], "content": [{"thinking": "no"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "yes"}]}]},
    ],
)
def test_thinking_is_the_first_field_that_has_any(delta):
    assert validate_response(text(""), chunk(delta)).thinking == "yes"


def test_the_turn_has_what_providers_need_back():
    def build_details_chunk(**detail):
        return chunk({"reasoning_details": [detail]})

    plain = {"type": "reasoning.text", "index": 0}
    verdict = validate_response(
        chunk({"reasoning_content": "ab", "reasoning_details": [{**plain, "text": "a"}]}),
        build_details_chunk(**plain, text="b", signature=None),
        build_details_chunk(**plain, signature="sig"),
        build_details_chunk(type="reasoning.encrypted", data="x"),
        build_details_chunk(type="reasoning.encrypted", data="y"),
        call(' {"path" : "/a"}', extra_content={"google": {"thought_signature": "s"}}),
        call("", "now", "c2", index=1),
        FINISH,
        DONE,
    )
    assert verdict.to_messages() == [
        {
            "role": "assistant",
            "content": None,
            "reasoning_content": "abb",
            "reasoning_details": [
                {**plain, "text": "ab", "signature": "sig"},
                {"type": "reasoning.encrypted", "data": "x"},
                {"type": "reasoning.encrypted", "data": "y"},
            ],
            "tool_calls": [
                {
                    "id": "c1",
                    "type": "function",
                    "function": {"name": "remove", "arguments": ' {"path" : "/a"}'},
                    "extra_content": {"google": {"thought_signature": "s"}},
                },
                {"id": "c2", "type": "function", "function": {"name": "now", "arguments": "{}"}},
            ],
        }
    ]


def test_a_refusal_is_kept():
    verdict = validate_response(
        chunk({"refusal": "No."}), chunk({"audio": {"id": "a"}}), STOP, DONE
    )
    assert verdict.to_messages() == [{"role": "assistant", "content": "", "refusal": "No."}]
    assert verdict.refusal == "No."


COUNTS = {
    "prompt_tokens": 12.0,
    "completion_tokens": True,
    "total_tokens": -1,
    "prompt_tokens_details": {"cached_tokens": 3},
    "completion_tokens_details": {"reasoning_tokens": 0},
}


@pytest.mark.parametrize(
    "last", [data({"usage": COUNTS}), chunk(usage=COUNTS), data({"x_groq": {"usage": COUNTS}})]
)
def test_the_last_usage_wins_wherever_it_stands(last):
    verdict = validate_response(
        data({"usage": {"total_tokens": 1}}), last, data({"usage": {"cost": 1}})
    )
    assert verdict.usage == Usage(input_tokens=12, cached_tokens=3, reasoning_tokens=0)
