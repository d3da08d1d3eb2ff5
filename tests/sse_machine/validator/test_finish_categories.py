"""How a response ended: the one table of finish reasons, and the rules that need no flag."""

import json
from dataclasses import replace

import pytest

from io_bindings import Toolbox
from sse_machine import Policy, Request, ResponseHead
from sse_machine._dialects import find_dialect
from sse_machine._dialects.tool_format import Function
from sse_machine.testing import Answer
from sse_machine.testing._answer import reply_of
from sse_machine.testing._writing import BodyWriter
from tests.sse_machine.downstream.relaying import relay_response
from tests.support import (
    ALL_DIALECTS,
    BASE_URL,
    BODY,
    DONE,
    PATH_SCHEMA,
    USAGE,
    call,
    chunk,
    data,
    get_tool_calls,
    run_response,
    text,
    validate_response,
)

CALL = Answer("On it.", tool_calls=[("remove", {"path": "/a"})], piece_size=99)
TEXT = Answer("Done.")
EVERY_FLAG = replace(Policy.strict(), require_answer=True)
REQUIRE_ANSWER = Policy(require_answer=True)
STOP = chunk(finish_reason="stop")
each_dialect = pytest.mark.parametrize("dialect", ALL_DIALECTS)
each_mode = pytest.mark.parametrize("streamed", [True, False], ids=["streaming", "non-streaming"])


def build_request(dialect, streamed=True, has_tools=True, **body):
    tools = find_dialect(dialect).tools
    if has_tools:
        body = (
            tools.build_request_fields(tools.declare([Function("remove", "", PATH_SCHEMA)])) | body
        )
    return (Request.streaming if streamed else Request.whole)(
        BASE_URL, body, dialect=dialect, model="m"
    )


def validate_reply(answer, dialect, streamed=True, *, reason=None, request=None, **options):
    """The verdict on a response, with `reason` in place of its own finish reason."""
    reply, writer = replace(reply_of(answer), finish_reason=reason), BodyWriter(dialect)
    reads = writer.events(writer.script.stream(reply)) if streamed else [writer.document(reply)]
    return run_response(reads, request or build_request(dialect, streamed), **options)[-1]


def get_outcome(verdict):
    return verdict.failure or verdict.state, verdict.retryable


RELEASED, COMPLETED = ("released", False), ("completed", False)
TRUNCATED, INCOMPLETE = ("truncated_by_provider", False), ("incomplete_tool_call", True)
FAILED, FAILED_PERMANENTLY = ("provider_error", True), ("provider_error", False)
# The reasons, and what follows with calls, without them, and without them under every flag.
TABLE = [
    ("stop end_turn stop_sequence eos eos_token complete", RELEASED, COMPLETED, COMPLETED),
    ("tool_calls tool_call tool_use function_call", RELEASED, INCOMPLETE, INCOMPLETE),
    ("pause_turn compaction", TRUNCATED, COMPLETED, COMPLETED),
    ("error failed network_error abort aborted timeout", FAILED, FAILED, FAILED),
    ("insufficient_system_resource schema_enforcement_failed", FAILED, FAILED, FAILED),
    ("malformed_model_output malformed_response", FAILED, FAILED, FAILED),
    ("too_many_tool_calls missing_thought_signature", *[FAILED_PERMANENTLY] * 3),
    ("malformed_function_call unexpected_tool_call", TRUNCATED, INCOMPLETE, INCOMPLETE),
    ("malformed_tool_use function_call_filter:malformed_tool_use", TRUNCATED, *[INCOMPLETE] * 2),
    ("length max_tokens content_filter safety sensitive", TRUNCATED, COMPLETED, TRUNCATED),
]


@pytest.mark.parametrize("dialect", [name for name in ALL_DIALECTS if name != "responses"])
@each_mode
@pytest.mark.parametrize("row", TABLE, ids=lambda row: row[0].split()[0])
def test_a_finish_reason_means_the_same_in_every_dialect_and_case(dialect, streamed, row):
    reasons, *expected = row
    for reason in [*reasons.split(), *reasons.upper().split()]:
        cases = (CALL, Policy()), (TEXT, Policy()), (TEXT, EVERY_FLAG)
        verdicts = [
            validate_reply(each, dialect, streamed, reason=reason, policy=p) for each, p in cases
        ]
        assert [*map(get_outcome, verdicts)] == expected, reason


@pytest.mark.parametrize("row", TABLE, ids=lambda row: row[0].split()[0])
def test_a_native_reason_counts_as_its_kind_unless_it_is_unknown(row):
    reasons, with_calls, without, _ = row
    for reason in reasons.split():
        finish = chunk(finish_reason="stop", native_finish_reason=reason.upper())
        outcomes = [
            get_outcome(validate_response(each, finish, DONE)) for each in (call(), text("Hi"))
        ]
        assert outcomes == (
            [RELEASED, COMPLETED] if reason == "sensitive" else [with_calls, without]
        )


@pytest.mark.parametrize(
    ("status", "with_calls", "in_a_stream", "in_a_document"),
    [
        ("COMPLETED", RELEASED, COMPLETED, COMPLETED),
        ("incomplete", TRUNCATED, COMPLETED, COMPLETED),
        ("stop", TRUNCATED, COMPLETED, ("unconfirmed", False)),
        ("aborted", FAILED, FAILED, FAILED),
    ],
)
def test_of_responses_statuses_only_completed_is_natural(
    status, with_calls, in_a_stream, in_a_document
):
    def iter_outcomes(answer):
        response = json.loads(answer.document("responses")) | {"status": status}
        stream = data({"type": "response.completed", "response": response})
        yield get_outcome(validate_response(stream, request=build_request("responses")))
        yield get_outcome(
            validate_response(
                json.dumps(response).encode(), request=build_request("responses", False)
            )
        )

    assert [*iter_outcomes(CALL)] == [with_calls] * 2
    assert [*iter_outcomes(TEXT)] == [in_a_stream, in_a_document]


@pytest.mark.parametrize("rest", [b"", b'data: {"cho', DONE])
def test_a_failure_reason_explains_whatever_follows_it(rest):
    verdict = validate_response(text("Hi"), chunk(finish_reason="abort"), rest)
    assert (get_outcome(verdict), verdict.provider_error.code) == (FAILED, "abort")


@each_dialect
def test_text_that_is_truncated_before_its_finish_reason_is_rejected(dialect):
    events = TEXT.events(dialect)
    position = next(index for index, event in enumerate(events) if b"Done." in event)
    verdict = validate_response(
        *events[: position + 1], request=build_request(dialect, has_tools=False)
    )
    assert (get_outcome(verdict), verdict.text) == (("missing_end_marker", True), "Done.")


def test_a_gemini_stop_that_only_ends_a_step_is_no_finish_reason():
    part = {"executableCode": {"code": "1"}}
    step = data({"candidates": [{"content": {"parts": [part]}, "finishReason": "STOP"}]})
    assert validate_response(step, request=build_request("gemini")).failure == "missing_end_marker"


@pytest.mark.parametrize("dialect", ["chat", "messages", "responses", "converse"])
@pytest.mark.parametrize(("answer", "valid_outcome"), [(CALL, RELEASED), (TEXT, COMPLETED)])
@pytest.mark.parametrize(
    ("required", "tokens", "passes"),
    [(None, 0, False), (None, 5, True), (True, 5, False), (False, 0, True)],
)
def test_a_terminal_event_needs_a_reason_or_a_count(
    dialect, answer, valid_outcome, required, tokens, passes
):
    policy = Policy(require_finish_reason=required)
    verdict = validate_reply(
        replace(answer, output_tokens=tokens), dialect, reason="", policy=policy
    )
    assert get_outcome(verdict) == (valid_outcome if passes else ("missing_finish_reason", True))


def test_the_count_of_a_start_event_is_none():
    *events, _, terminal_event = CALL.events("messages")
    inputs = data({"type": "message_delta", "usage": {"input_tokens": 3}})
    start_event = data({"choices": [{"delta": {"role": "a"}}], "usage": {"completion_tokens": 1}})
    for verdict in (
        validate_response(*events, inputs, terminal_event, request=build_request("messages")),
        validate_response(start_event, call(), DONE),
    ):
        assert (verdict.failure, verdict.usage.output_tokens) == ("missing_finish_reason", 1)
        assert all(way in verdict.error for way in ("include_usage", "--marker-alone", "=False"))


@pytest.mark.parametrize(
    ("options", "state"), [(None, "released"), ({"include_usage": True}, "rejected")]
)
def test_the_terminal_event_suffices_for_audio_unless_usage_was_asked_for(options, state):
    body = {**BODY, "modalities": ["text", "audio"], "stream_options": options}
    assert validate_response(call(), DONE, request=Request.streaming(BASE_URL, body)).state == state


@each_dialect
@each_mode
def test_tokens_that_ran_out_before_any_output_fail_a_request_with_tools(dialect, streamed):
    exhausted = Answer(" \n", thinking="Hm.", hit_token_limit=True)
    assert get_outcome(validate_reply(exhausted, dialect, streamed)) == TRUNCATED
    assert (
        get_outcome(validate_reply(replace(exhausted, text="So"), dialect, streamed)) == COMPLETED
    )
    without_tools = build_request(dialect, streamed, has_tools=False)
    assert (
        get_outcome(validate_reply(exhausted, dialect, streamed, request=without_tools))
        == COMPLETED
    )


@pytest.mark.parametrize(("cap", "expected"), [(0, COMPLETED), (16, COMPLETED), (17, TRUNCATED)])
def test_a_tiny_cap_is_a_probe(cap, expected):
    request = build_request("messages", max_tokens=cap)
    assert (
        get_outcome(validate_reply(Answer(hit_token_limit=True), "messages", request=request))
        == expected
    )


def test_a_count_at_the_cap_shows_a_limit_that_the_reason_hides_unless_both_are_zero():
    exhausted = Answer(thinking="Hm.", output_tokens=64)
    assert (
        get_outcome(validate_reply(exhausted, "chat", request=build_request("chat", max_tokens=64)))
        == TRUNCATED
    )
    uncounted, request = replace(CALL, output_tokens=0), build_request("chat", max_tokens=0)
    assert get_outcome(validate_reply(uncounted, "chat", request=request)) == RELEASED


@each_dialect
@pytest.mark.parametrize(
    "body",
    [
        {},
        {"detail": "upstream timed out"},
        {"message": "upstream timed out"},
        {"status": 504, "title": "Gateway Timeout"},
        {"status": "ok", "id": "1", "usage": {"output_tokens": 5}},
        {"choices": [], "candidates": []},
        {"data": json.loads(CALL.document())},
    ],
    ids=range(7),
)
def test_a_document_that_is_no_model_response_is_rejected(dialect, body):
    verdict = validate_response(
        json.dumps(body).encode(), request=build_request(dialect, streamed=False)
    )
    assert get_outcome(verdict) == ("not_event_stream", False)


@each_dialect
@each_mode
def test_an_empty_response_is_rejected_only_on_request(dialect, streamed):
    empty = Answer(" \u3000\n", thinking="Hm.")
    assert (
        get_outcome(validate_reply(empty, dialect, streamed, policy=Policy.strict())) == COMPLETED
    )
    assert get_outcome(validate_reply(empty, dialect, streamed, policy=REQUIRE_ANSWER)) == (
        "empty_answer",
        True,
    )
    assert validate_reply(replace(CALL, text=""), dialect, streamed, policy=REQUIRE_ANSWER).ok


def build_completed(*output):
    return {"status": "completed", "output": output}


def build_gemini_document(**part):
    return {"candidates": [{"content": {"parts": [part]}, "finishReason": "STOP"}]}


def build_chat_document(**message):
    return {"choices": [{"message": message, "finish_reason": "stop"}]}


@pytest.mark.parametrize(
    ("dialect", "document", "has_output"),
    [
        ("chat", build_chat_document(refusal="No."), True),
        ("chat", build_chat_document(audio={"data": "AA"}), True),
        ("chat", build_chat_document(images=[{"type": "image_url"}]), True),
        ("chat", build_chat_document(content=[{"type": "image_url"}]), True),
        ("chat", build_chat_document(images=[]), False),
        ("gemini", build_gemini_document(inlineData={"data": "AA"}), True),
        ("gemini", build_gemini_document(inlineData={"data": "AA"}, thought=True), False),
        ("gemini", build_gemini_document(executableCode={"code": "1"}), False),
        ("responses", build_completed({"type": "image_generation_call", "result": "AA"}), True),
        ("responses", build_completed({"type": "message", "content": [{"refusal": "No."}]}), True),
        ("responses", build_completed({"type": "web_search_call"}), False),
        ("responses", {"status": "queued"}, True),
        ("messages", {"content": [{"type": "image"}], "stop_reason": "end_turn"}, True),
        ("messages", {"content": [], "stop_reason": "refusal"}, False),
        ("converse", {"output": {"message": {"content": [{"image": {"format": "png"}}]}}}, True),
        ("ollama", {"message": {"images": ["AA"]}, "done": True, "done_reason": "stop"}, True),
    ],
    ids=range(16),
)
def test_what_counts_as_output(dialect, document, has_output):
    request = build_request(dialect, streamed=False)
    verdict = validate_response(
        json.dumps(document).encode(), request=request, policy=REQUIRE_ANSWER
    )
    assert verdict.failure == (None if has_output else "empty_answer")


def test_a_streamed_image_counts_as_output():
    image = chunk({"images": [{"type": "image_url"}]})
    assert validate_response(text(""), text(""), image, STOP, USAGE, DONE, policy=REQUIRE_ANSWER).ok
    first, *rest = Answer().events("messages")
    block = data({"type": "content_block_start", "index": 0, "content_block": {"type": "image"}})
    assert validate_response(
        first, block, *rest, request=build_request("messages"), policy=REQUIRE_ANSWER
    ).ok


@pytest.mark.parametrize("sent", [{}, {"args": {}}, {"args": None}])
def test_gemini_arguments_may_be_empty_in_a_stream_only_if_the_tool_allows_it(sent):
    def validate_call(name, streamed):
        document = build_gemini_document(functionCall={"name": name, **sent})
        body = data(document) if streamed else json.dumps(document).encode()
        return get_outcome(validate_response(body, request=build_request("gemini", streamed)))

    assert validate_call("remove", True) == INCOMPLETE
    assert validate_call("remove", False) == validate_call("now", True) == RELEASED


def test_chats_terminal_event_is_ignored_only_after_geminis_finish_reason():
    *events, last = CALL.events("gemini")
    request = build_request("gemini")
    assert get_outcome(validate_response(*events, last, DONE, request=request)) == RELEASED
    assert validate_response(*events, DONE, last, request=request).failure == "invalid_frame"


def validate_responses_call(deltas=(), stated=None, done=None, final=None, kind="function_call"):
    is_function = kind == "function_call"
    key, prefix = ("arguments", f"{kind}_arguments") if is_function else ("input", f"{kind}_input")
    item, position = (
        {"type": kind, "id": "i", "call_id": "c", "name": "remove"},
        {"output_index": 0},
    )
    events = [{"type": "response.output_item.added", **position, "item": item}]
    events += [{"type": f"response.{prefix}.delta", **position, "delta": each} for each in deltas]
    events += [{"type": f"response.{prefix}.done", **position, key: stated}]
    events += [{"type": "response.output_item.done", **position, "item": item | {key: done}}]
    events += [{"type": "response.completed", "response": build_completed(item | {key: final})}]
    return validate_response(*map(data, events), request=build_request("responses"))


ONE = '{"n": 1}'


@pytest.mark.parametrize(
    "forms",
    [
        {"stated": ONE},
        {"deltas": [ONE], "stated": ONE, "done": "", "final": " "},
        {"deltas": [ONE], "done": ONE},
        {"deltas": [ONE], "stated": '{"n":1}', "done": '{ "n":1.0}'},
    ],
)
def test_responses_arguments_need_be_stated_only_once_and_in_any_spelling(forms):
    verdict = validate_responses_call(**forms)
    assert get_tool_calls(verdict) == [("remove", {"n": 1})]
    assert verdict.to_messages()[0]["arguments"] == ONE


@pytest.mark.parametrize(
    "forms",
    [
        {"deltas": [ONE]},
        {"deltas": ["{}"]},
        {"deltas": [ONE], "done": '{"n":true}'},
        {"deltas": [ONE], "done": '{"n":2,"n":1}'},
        {"done": ONE, "final": '{"n": true}'},
    ],
)
def test_responses_deltas_alone_or_another_value_release_nothing(forms):
    assert validate_responses_call(**forms).failure == "incomplete_tool_call"


def test_a_custom_input_that_was_stated_once_is_sent_back():
    verdict = validate_responses_call(stated="ls", kind="custom_tool_call")
    assert verdict.to_messages()[0]["input"] == verdict.tool_calls[0].raw_arguments == "ls"


APPROVAL = {"type": "mcp_approval_request", "id": "mcpr_1", "name": "remove", "arguments": "{}"}


@pytest.mark.parametrize("kinds", [("added", "done"), ("done",), ()])
def test_a_request_for_approval_is_a_call_which_the_toolbox_declines(kinds):
    events = [
        {"type": f"response.output_item.{kind}", "output_index": 0, "item": APPROVAL}
        for kind in kinds
    ]
    terminal_event = data({"type": "response.completed", "response": build_completed(APPROVAL)})
    truncated = b"".join(map(data, events))
    assert b"mcpr_1" not in relay_response(truncated, "responses")[0]
    received, verdict = relay_response(truncated + terminal_event, "responses")
    assert [(each.id, each.kind) for each in verdict.tool_calls] == [("mcpr_1", "builtin")]
    assert verdict.to_messages() == [APPROVAL] and b"call_id" not in received
    assert (
        validate_response(received, request=build_request("responses")).tool_calls
        == verdict.tool_calls
    )
    [result] = Toolbox().run(verdict)
    assert (result["approval_request_id"], result["approve"]) == ("mcpr_1", False)


def test_turns_that_a_provider_would_refuse_are_not_sent_back():
    assert validate_reply(Answer(), "gemini").to_messages() == []
    assert validate_reply(Answer(thinking="Hm."), "responses").to_messages() == []
    unusual = Answer(" \n", tool_calls=[("files.é" + "x" * 70, {"a": 1})])
    for streamed in True, False:
        [block] = validate_reply(unusual, "converse", streamed).to_messages()[0]["content"]
        assert block["toolUse"]["name"] == "files__" + "x" * 57


@pytest.mark.parametrize(
    ("headers", "delay", "seconds"),
    [({}, "1.5s", 1.5), ({"retry-after": "0"}, "9s", 0), ({}, "soon", None), ({}, 9, None)],
)
def test_googles_retry_delay_counts_where_no_header_does(headers, delay, seconds):
    error = {"error": {"code": 429, "details": [5, {"retryDelay": delay}]}}
    head = ResponseHead(429, "1.1", headers)
    assert validate_response(json.dumps(error).encode(), head=head).retry_after == seconds


@pytest.mark.parametrize(
    ("header", "body", "is_retryable"),
    [
        ("ModelStreamErrorException:http://internal", b'{"message": "x"}', True),
        ("", b'{"__type": "bedrock#ModelStreamErrorException"}', True),
        ("ModelErrorException", b"", False),
    ],
)
def test_bedrocks_424_is_retryable_only_for_a_broken_stream(header, body, is_retryable):
    head = ResponseHead(424, "1.1", {"x-amzn-errortype": header})
    assert validate_response(body, head=head).retryable is is_retryable


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ({"input_tokens": 0, "cache_read_input_tokens": 0}, (12, 0)),
        ({"input_tokens": 0, "cache_read_input_tokens": 12}, (0, 12)),
        ({"input_tokens": 0, "cache_creation_input_tokens": 12}, (0, None)),
    ],
)
def test_input_counts_that_are_all_zero_leave_the_earlier_ones(last, expected):
    *events, terminal_event = TEXT.events("messages")
    update = data({"type": "message_delta", "usage": last})
    usage = validate_response(
        *events, update, terminal_event, request=build_request("messages")
    ).usage
    assert (usage.input_tokens, usage.cached_tokens) == expected


def test_what_geminis_own_tools_returned_is_input():
    counts = {"usageMetadata": {"promptTokenCount": 12, "toolUsePromptTokenCount": 30}}
    verdict = validate_response(
        data(build_gemini_document(text="Hi") | counts), request=build_request("gemini")
    )
    assert verdict.usage.input_tokens == 42
