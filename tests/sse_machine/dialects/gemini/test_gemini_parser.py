"""The Gemini parser on chunks and non-streaming responses."""

import json

import pytest

from sse_machine import (
    Failure,
    Limits,
    Policy,
    Request,
    ResponseHead,
    StreamMachine,
    TextDelta,
    ThinkingDelta,
    ToolProgress,
    Usage,
)
from tests.sse_machine.dialects.gemini.events import (
    BODY,
    CALL,
    CLOSE,
    CODE,
    NON_STREAMING_REQUEST,
    OPEN,
    REQUEST,
    RESULT,
    RM,
    SIGNED,
    STOP,
    build_args_chunk,
    build_candidate,
    build_chunk,
    build_finish,
    build_function_call,
    build_partial_arg,
    build_text,
    build_usage,
    validate_response,
)
from tests.support import BASE_URL, DONE, data, get_tool_calls, run_response

ERROR = {"error": {"code": 503, "message": "Busy.", "status": "UNAVAILABLE"}}
BARE_ERROR = json.dumps(ERROR, indent=2).encode() + b"\n"
SEARCH = {"toolCall": {"toolType": "FILE_SEARCH", "id": "s1"}, **SIGNED}


def build_id_field(response_id):
    return {"responseId": response_id}


def get_parts(verdict):
    [message] = verdict.to_messages()
    assert message.keys() == {"role", "parts"} and message["role"] == "model"
    return message["parts"]


def test_the_proof_is_a_finish_reason_and_then_the_end():
    machine = StreamMachine(REQUEST)
    events = machine.feed(
        build_text("Hm", thought=True) + build_text("On") + build_text(" it") + CALL + STOP
    )
    assert events == [
        ThinkingDelta("Hm"),
        TextDelta("On"),
        TextDelta(" it"),
        ToolProgress(0, "rm", '{"path":"/a"}'),
    ]
    assert machine.state == "finish_seen"
    [verdict] = machine.end()
    assert (verdict.state, verdict.stream_complete) == ("released", True)
    assert (verdict.completion_basis, verdict.finish_reason) == ("done_marker", "STOP")
    assert verdict.observation.tail_event_kind == "done_literal"
    [call] = verdict.tool_calls
    assert (call.id, call.name, call.kind) == (None, "rm", "function")
    assert (call.arguments, call.raw_arguments) == ({"path": "/a"}, '{"path":"/a"}')


def test_a_read_error_after_the_finish_reason_rejects_and_keeps_what_came():
    last = build_finish(top=build_usage(prompt=12))
    verdict = validate_response(
        build_text("Hi"), CALL, last, ending=lambda machine: machine.fail(Failure.READ_ERROR)
    )
    assert (verdict.failure, verdict.tool_calls) == ("read_error", ())
    assert (verdict.text, verdict.finish_reason, verdict.usage.input_tokens) == ("Hi", "STOP", 12)


VALID = {
    "the reason beside the call": [build_finish("STOP", RM)],
    "a reason with no content": [CALL, data({"candidates": [{"finishReason": "STOP"}]})],
    "a reason with no parts": [CALL, build_chunk(finishReason="STOP", content={"role": "model"})],
    "a reason on every chunk": [build_finish("STOP", {"text": "On it."}), build_finish("STOP", RM)],
    "a reason in lower case": [CALL, build_finish("stop")],
    "another API's natural reason": [CALL, build_finish("tool_calls")],
    "a reason as a number": [build_chunk(RM, finishReason=0), build_finish(1)],
    "an empty reason": [build_chunk(RM, finishReason=""), STOP],
    "an unspecified reason": [build_chunk(RM, finishReason="FINISH_REASON_UNSPECIFIED"), STOP],
    "usage after the reason": [CALL, STOP, data(build_usage(prompt=1))],
    "an empty text after the reason": [CALL, STOP, build_text("")],
    "a signature after the reason": [CALL, STOP, build_text("", **SIGNED), build_chunk(SIGNED)],
    "metadata after the reason": [CALL, STOP, build_chunk({"partMetadata": {"a": 1}})],
    "code that was run first": [build_finish("STOP", CODE), build_chunk(RESULT), CALL, STOP],
    "code that was run last": [CALL, build_finish("STOP", CODE, RESULT)],
    "a tool that the provider ran": [build_chunk(SEARCH), CALL, STOP],
    "the index 0": [build_chunk(RM, index=0), build_finish(index="0")],
    "text in another candidate": [CALL, build_chunk({"text": "B"}, index=1), STOP],
    "null for what is absent": [build_chunk(None, {**RM, "text": None, "inlineData": None}), STOP],
    "a null call beside text": [build_text("On it.", functionCall=None), CALL, STOP],
    "snake case": [build_chunk({"function_call": RM["functionCall"]}), STOP],
    "both spellings alike": [build_chunk({**RM, "function_call": RM["functionCall"]}), STOP],
    "one response id": [
        build_chunk(RM, top=build_id_field("a")),
        build_finish(top=build_id_field("a")),
    ],
    "an id that comes late": [CALL, build_finish(top=build_id_field("a"))],
    "an id that disappears": [
        build_chunk(RM, top=build_id_field("a")),
        build_text(""),
        build_finish(top=build_id_field("")),
    ],
    "an id that is no text": [
        build_chunk(RM, top=build_id_field("a")),
        build_finish(top=build_id_field(7)),
    ],
    "another id before the call": [
        build_chunk(top=build_id_field("a")),
        build_finish("STOP", RM, top=build_id_field("b")),
    ],
    "ratings of the prompt": [build_chunk(RM, top={"promptFeedback": {"safetyRatings": []}}), STOP],
    "a key twice elsewhere": [CALL.replace(b'"role"', b'"role": "model", "role"'), STOP],
    "comments and CRLF": [b": hi\r\n\r\n", CALL.replace(b"\n", b"\r\n"), STOP.rstrip()],
}


@pytest.mark.parametrize("name", VALID)
def test_a_valid_response_is_released(name):
    assert get_tool_calls(validate_response(*VALID[name])) == [("rm", {"path": "/a"})]


TWICE = CALL.replace(b'"path"', b'"a": [{"b": 1, "\\u0062": 2}], "path"')
MALFORMED = {
    "missing_end_marker": {
        "no reason": [CALL],
        "an unspecified reason": [CALL, build_finish("FINISH_REASON_UNSPECIFIED")],
        "a call after the reason": [STOP, CALL],
        "text after the reason": [CALL, STOP, build_text("More")],
        "thinking after the reason": [CALL, STOP, build_text("Hm", thought=True)],
        "text that continues after the reason": [
            CALL,
            build_finish("STOP", {"text": "A"}),
            build_text("B"),
        ],
        "an image after the reason": [CALL, STOP, build_chunk({"inlineData": {"data": "AA=="}})],
        "a stop at code": [CALL, build_finish("STOP", CODE)],
        "a stop at code and an empty text": [CALL, build_finish("STOP", CODE, {"text": ""})],
        "a stop at code after a stop": [CALL, STOP, build_finish("STOP", CODE), build_text("")],
        "a reason in another candidate": [CALL, build_finish(index=1)],
    },
    "spliced_response": {
        "another id": [
            build_chunk(RM, top=build_id_field("a")),
            build_finish("STOP", RM, top=build_id_field("b")),
        ],
        "another id on text": [
            build_chunk(RM, {"text": "A"}, top=build_id_field("a")),
            build_chunk({"text": "B"}, top=build_id_field("b")),
            build_finish(top=build_id_field("b")),
        ],
        "a complete second response": [
            build_finish("STOP", RM, top=build_id_field("a")),
            build_finish(top=build_id_field("b")),
        ],
    },
    "multiple_choices": {
        "a call at the index 1": [build_chunk(RM, index=1), STOP],
        "a call in a second entry": [
            data({"candidates": [build_candidate(), build_candidate(RM)]}),
            STOP,
        ],
    },
    "truncated_by_provider": {
        **{
            f"the reason {reason}": [CALL, build_finish(reason)]
            for reason in ("MAX_TOKENS", "SAFETY", "OTHER", "NEW", 2, 9)
        },
        "a dropped call beside a complete one": [CALL, build_finish("MALFORMED_FUNCTION_CALL")],
        "a limit and then a stop": [build_finish("MAX_TOKENS"), CALL, STOP],
        "a limit at code": [CALL, build_finish("MAX_TOKENS", CODE)],
        "usage at the cap": [CALL, build_finish(top=build_usage(candidates=9, thoughts=90))],
    },
    "incomplete_tool_call": {
        "a malformed call": [build_finish("MALFORMED_FUNCTION_CALL")],
        "an unexpected call": [build_text("Hi"), build_finish("UNEXPECTED_TOOL_CALL")],
        "no name": [build_chunk({"functionCall": {"args": {"a": 1}}}), STOP],
        "an empty name": [CALL, build_chunk(build_function_call("")), STOP],
        "one id twice": [
            build_chunk(build_function_call("now", id="c"), build_function_call("ls", id="c")),
            STOP,
        ],
        "a key twice": [TWICE, CALL, STOP],
        "a key twice and no name": [TWICE.replace(b'"rm"', b"null"), STOP],
        "NaN": [build_chunk(build_function_call(args={"a": float("nan")})), STOP],
        "a lone surrogate": [build_chunk(build_function_call(args={"a": "\ud83d"})), STOP],
        "two spellings that differ": [build_chunk({**RM, "function_call": {"name": "ls"}}), STOP],
        "a frame that lost its field name": [CALL, CALL.removeprefix(b"da"), STOP],
    },
    "invalid_frame": {
        "a truncation in the last chunk": [CALL, STOP[:-9]],
        "a truncation after the reason": [CALL, STOP, CALL[:20]],
        "chat's terminal event": [CALL, DONE],
        "blank data among calls": [CALL, b"data:\n\n", CALL, STOP],
        "blank data before a later call": [CALL, STOP, b"data:\n\n", build_finish("STOP", RM)],
        "a call that is text": [build_chunk({"functionCall": "rm"}), STOP],
        "arguments that are text": [build_chunk(build_function_call(args="{}")), STOP],
        "a name that is a number": [build_chunk(build_function_call(7)), STOP],
        "a text that is a list": [build_chunk({"text": [RM]}), STOP],
        "parts that are an object": [build_chunk(content={"parts": RM}), STOP],
    },
    "not_event_stream": {
        "the array form": [json.dumps([{"candidates": [build_candidate(RM)]}], indent=1).encode()],
        "chat's chunks": [data({"choices": [{"delta": {"content": "Hi"}}]})],
    },
}


@pytest.mark.parametrize(
    ("failure", "name"), [(failure, name) for failure in MALFORMED for name in MALFORMED[failure]]
)
def test_a_malformed_response_is_rejected(failure, name):
    verdict = validate_response(*MALFORMED[failure][name])
    assert (verdict.failure, verdict.tool_calls) == (failure, ())


def test_no_truncation_releases():
    body = build_text("Hi") + CALL + build_finish("STOP", CODE) + build_chunk(RESULT)
    body += (
        OPEN
        + build_args_chunk(build_partial_arg("$.path", stringValue="/b"))
        + CLOSE
        + STOP.rstrip()
    )
    for size in range(len(body)):
        assert not run_response([body[:size]], REQUEST)[-1].tool_calls
    assert len(validate_response(body).tool_calls) == 2


def test_calls_are_never_merged_and_a_batch_may_span_chunks():
    verdict = validate_response(
        build_chunk(RM, RM),
        CALL,
        build_chunk(build_function_call("now", id="c1"), build_function_call("now", args=None)),
        STOP,
    )
    assert get_tool_calls(verdict) == [("rm", {"path": "/a"})] * 3 + [("now", {})] * 2
    assert [each.id for each in verdict.tool_calls] == [None, None, None, "c1", None]
    assert verdict.tool_calls[-1].raw_arguments == "{}"


@pytest.mark.parametrize(
    ("parts", "state"),
    [
        ([build_text("Hi"), STOP], "completed"),
        ([build_chunk(CODE), build_chunk(SEARCH), STOP], "completed"),
        ([build_finish("STOP", {"text": "H"}), build_text("i")], "rejected"),
        ([build_text("Hi")], "rejected"),
        ([build_finish("STOP", CODE)], "rejected"),
        ([data(build_usage(prompt=1))], "rejected"),
    ],
)
def test_a_response_without_calls_needs_its_proof_under_any_policy(parts, state):
    assert validate_response(*parts).state == state
    assert validate_response(*parts, policy=Policy.strict()).ok == (state == "completed")


@pytest.mark.parametrize(
    ("sent", "reason", "finish_class"),
    [
        ("MAX_TOKENS", "MAX_TOKENS", "length"),
        (2, "MAX_TOKENS", "length"),
        (3, "SAFETY", "content_filter"),
        (4, "RECITATION", "content_filter"),
        (9, "9", "other"),
        ("LANGUAGE", "LANGUAGE", "other"),
    ],
)
def test_text_that_was_stopped_is_complete_unless_the_policy_requires_all_of_it(
    sent, reason, finish_class
):
    parts = build_text("Hi"), build_finish(sent)
    verdict = validate_response(*parts)
    assert (verdict.state, verdict.finish_reason) == ("completed", reason)
    assert verdict.observation.finish_class == finish_class
    strict = validate_response(*parts, policy=Policy(require_complete_text=True))
    assert strict.failure == "truncated_by_provider"


def test_only_a_dropped_call_that_stood_alone_is_retryable():
    alone = validate_response(build_finish("MALFORMED_FUNCTION_CALL"))
    assert (alone.cause, alone.retryable) == ("bad_json", True)
    assert not validate_response(CALL, build_finish("MALFORMED_FUNCTION_CALL")).retryable


def test_the_observation_reports_other_candidates_and_of_late_calls():
    def get_flags(*parts):
        observation = validate_response(*parts).observation
        return observation.multiple_choices, observation.fragments_after_finish

    assert get_flags(CALL, STOP) == (False, False)
    assert get_flags(STOP, OPEN) == (False, True)
    others = data(
        {"candidates": [build_candidate({"text": "B"}, index=1), build_candidate({"text": "A"})]}
    )
    assert get_flags(others, data({"candidates": [{"index": 2}]})) == (True, False)
    assert validate_response(others).text == "A"


def test_a_forced_call_that_never_began_is_a_truncation():
    body = {**BODY, "tool_config": {"function_calling_config": {"mode": "ANY"}}}
    request = Request.whole(BASE_URL, body, dialect="gemini", model="m")
    document = json.dumps(
        {"candidates": [build_candidate({"text": "Hm", "thought": True})]}
    ).encode()
    assert validate_response(document, request=request).failure == "missing_end_marker"
    assert validate_response(document, request=NON_STREAMING_REQUEST).state == "unconfirmed"


def test_a_schema_may_spell_its_types_in_capitals():
    policy = Policy(require_valid_arguments=True)
    assert validate_response(CALL, STOP, policy=policy).state == "released"
    invalid = validate_response(
        build_chunk(build_function_call(args={"path": 7})), STOP, policy=policy
    )
    assert invalid.failure == "invalid_arguments"


@pytest.mark.parametrize(
    "parts",
    [
        [CALL, data(ERROR), STOP],
        [build_text("Hi"), build_chunk({"text": "!"}, top=ERROR)],
        [CALL, STOP, BARE_ERROR],
        [build_text("Hi"), BARE_ERROR],
        [build_text("Hi"), BARE_ERROR, STOP],
        [CALL, BARE_ERROR, STOP],
        [build_text("Hi"), BARE_ERROR.replace(b"\n", b"") + b"\n", STOP],
        [b"[" + BARE_ERROR + b"]"],
    ],
)
def test_an_error_counts_in_a_chunk_and_as_bare_json(parts):
    verdict = validate_response(*parts)
    assert (verdict.failure, verdict.retryable) == ("provider_error", True)
    assert (verdict.provider_error.message, verdict.provider_error.code) == ("Busy.", 503)


def test_an_error_status_keeps_the_providers_message():
    verdict = validate_response(BARE_ERROR, head=ResponseHead(503, "1.1", {}))
    assert (verdict.failure, verdict.provider_error.message) == ("http_status", "Busy.")


def test_a_blocked_prompt_is_a_permanent_error():
    feedback = {"blockReason": "OTHER", "blockReasonMessage": "No."}
    verdict = validate_response(data({"promptFeedback": feedback, **build_usage(prompt=9)}))
    assert (verdict.failure, verdict.retryable) == ("provider_error", False)
    assert (verdict.provider_error.message, verdict.provider_error.code) == ("No.", "OTHER")
    assert verdict.usage.input_tokens == 9


@pytest.mark.parametrize("reason", ["", "BLOCK_REASON_UNSPECIFIED", "BLOCKED_REASON_UNSPECIFIED"])
def test_an_unspecified_block_is_none(reason):
    assert (
        validate_response(build_finish(top={"promptFeedback": {"blockReason": reason}})).state
        == "completed"
    )


@pytest.mark.parametrize("key", ["candidates", "promptFeedback", "usageMetadata"])
def test_another_dialect_knows_these_chunks_for_foreign(key):
    verdict = validate_response(data({key: None}), DONE, request=None)
    assert (verdict.failure, verdict.cause) == ("not_event_stream", "dialect")


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        (
            {"prompt": 12, "candidates": 5, "thoughts": 30, "total": 47, "cachedContent": 4},
            {"input": 12, "output": 35, "reasoning": 30, "total": 47, "cached": 4},
        ),
        ({"thoughts": 30}, {"output": 30, "reasoning": 30}),
        ({"candidates": 5.0, "prompt": "many"}, {"output": 5}),
    ],
)
def test_usage_is_the_last_that_has_counts(counts, expected):
    empty = {"usageMetadata": {"trafficType": "ON_DEMAND"}}
    tops = build_usage(prompt=1, total=1), build_usage(**counts), empty
    verdict = validate_response(
        *(build_chunk({"text": "A"}, top=top) for top in tops), build_finish(top=empty)
    )
    assert verdict.usage == Usage(**{f"{key}_tokens": count for key, count in expected.items()})
    assert validate_response(build_finish(top=empty)).usage is None


def test_the_verdict_has_what_the_next_request_may_need():
    verdict = validate_response(
        build_chunk(top=build_id_field("a")),
        build_finish("CONTINUATION", continuationToken="t", top=build_id_field("b")),
    )
    assert (verdict.response_id, verdict.provider_fields) == ("a", {"continuationToken": "t"})


def test_the_turn_has_every_part_in_order_and_each_signature_on_its_own_part():
    call = {**build_function_call(id="c1", args={"path": "/a"}, newMember=1), **SIGNED}
    kept = [CODE, RESULT, SEARCH, {"inlineData": {"data": "AA=="}, "thought": True}, SIGNED, call]
    verdict = validate_response(
        *(build_text(delta, thought=True) for delta in ("H", "m")),
        build_text("!", thought=True, **SIGNED),
        *map(build_text, ("é", "", "B")),
        build_text("C", **SIGNED),
        build_text("D"),
        build_text("So", thought=True),
        build_text("E", thought=False),
        build_chunk(*kept, {"thought": True}),
        build_text("F"),
        build_chunk(build_function_call("now")),
        build_finish("STOP", {"text": ""}, {"text": "", **SIGNED}),
    )
    assert get_parts(verdict) == [
        {"text": "Hm", "thought": True},
        {"text": "!", "thought": True, **SIGNED},
        {"text": "éB"},
        {"text": "C", **SIGNED},
        {"text": "D"},
        {"text": "So", "thought": True},
        {"text": "E"},
        *kept,
        {"text": "F"},
        build_function_call("now", args={}),
        {"text": "", **SIGNED},
    ]
    assert (verdict.text, verdict.thinking) == ("éBCDEF", "Hm!So")


@pytest.mark.parametrize("between", [CODE, RM])
def test_text_is_not_joined_across_another_part(between):
    verdict = validate_response(build_text("A"), build_chunk(between), build_text("B"), STOP)
    assert get_parts(verdict) == [{"text": "A"}, between, {"text": "B"}]


def test_text_in_a_calls_part_becomes_a_part_before_it():
    verdict = validate_response(build_chunk({**RM, "text": "Hm", "thought": True, **SIGNED}), STOP)
    assert get_parts(verdict) == [
        {"text": "Hm", "thought": True},
        {**RM, "thought": True, **SIGNED},
    ]


def test_unusual_text_is_still_text():
    verdict = validate_response(
        *map(build_text, (7, True, 0.5, "\ud83d", "\ude00", "\ud83d")), STOP
    )
    assert get_parts(verdict) == [{"text": verdict.text}] == [{"text": "7true0.5\U0001f600\ufffd"}]


@pytest.mark.parametrize(
    "part", [{"text": "", **SIGNED}, CODE, {**build_function_call(), **SIGNED}]
)
def test_what_is_kept_for_the_turn_counts_against_the_limit(part):
    verdict = validate_response(build_chunk(part) * 20, limits=Limits(content_bytes=2000))
    assert (verdict.failure, verdict.cause) == ("limit_exceeded", "content_bytes")


def validate_non_streaming(*candidates, **options):
    document = json.dumps({"candidates": candidates, **build_usage(prompt=12)}, indent=2).encode()
    return validate_response(document, request=NON_STREAMING_REQUEST, **options)


def test_a_non_streaming_response_uses_the_same_validator():
    parts = [{"text": "On it."}, {**RM, **SIGNED}, RM]
    verdict = validate_non_streaming(build_candidate(*parts, finishReason="STOP"))
    assert (verdict.completion_basis, verdict.stream_complete) == ("whole_document", False)
    assert (get_parts(verdict), len(verdict.tool_calls)) == (parts, 2)
    assert verdict.usage.input_tokens == 12
    assert (
        validate_non_streaming(build_candidate(RM, finishReason="MAX_TOKENS")).failure
        == "truncated_by_provider"
    )


def test_a_non_streaming_response_still_needs_its_finish_reason():
    assert validate_non_streaming(build_candidate(RM)).failure == "missing_end_marker"
    assert validate_non_streaming(build_candidate({"text": "Hi"})).state == "unconfirmed"


def test_a_stream_in_place_of_a_non_streaming_response_is_validated_as_a_stream():
    assert (
        validate_response(CALL, STOP, request=NON_STREAMING_REQUEST).completion_basis
        == "done_marker"
    )
    assert validate_response(CALL, request=NON_STREAMING_REQUEST).failure == "missing_end_marker"
