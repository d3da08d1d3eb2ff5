"""The rules for a response without calls: truncated JSON, blank output and forced calls."""

import json
from dataclasses import replace

import pytest

from sse_machine import Policy, Request
from sse_machine._request import unpack
from sse_machine._response.machine import StreamMachine
from sse_machine.testing import Answer
from sse_machine.testing._answer import reply_of
from sse_machine.testing._writing import BodyWriter
from tests.sse_machine.validator.cases import (
    FORCING_FIELDS,
    JSON_FIELDS,
    build_request,
    each_dialect,
    each_mode,
    get_rule,
    validate,
)
from tests.support import BASE_URL, DONE, STOP, chunk, text, validate_response

PREFIX = '{"action": "delete", "path": "/srv'
TRUNCATED = Answer(PREFIX, hit_token_limit=True)
REQUIRE_ANSWER = Policy(require_answer=True)


def validate_document(dialect, document, fields=None, **options):
    request = build_request(dialect, False, fields)
    return validate_response(json.dumps(document).encode(), request=request, **options)


@each_dialect
@each_mode
def test_truncated_json_is_rejected_only_where_json_was_requested(dialect, streamed):
    fields = JSON_FIELDS[dialect]
    verdict = validate(TRUNCATED, dialect, streamed, fields, functions=())
    assert (verdict.failure, verdict.observation.rule) == (
        "truncated_by_provider",
        "truncated_json",
    )
    assert (verdict.text, verdict.retryable) == (PREFIX, False)
    assert validate(Answer(PREFIX), dialect, streamed, fields).retryable
    assert validate(TRUNCATED, dialect, streamed).ok
    assert validate(Answer(PREFIX + '"}', hit_token_limit=True), dialect, streamed, fields).ok


@pytest.mark.parametrize(
    "preamble", ["", "\n ", "```json\n", "Sure:\n```\n", "<think>{</think>", "{}"]
)
def test_every_proper_prefix_of_a_document_is_truncated(preamble):
    document = '{"a": [1.5e-3, true, null, "\\u00e9\\n\n"], "b": {"c": false}}'
    for size in range(1, len(document) + 1):
        rule = get_rule(
            Answer(preamble + document[:size], piece_size=99), fields=JSON_FIELDS["chat"]
        )
        assert rule == (None if size == len(document) else "truncated_json"), size


@pytest.mark.parametrize(
    "content",
    [
        "",
        "true",
        "12",
        "I cannot.",
        "[Note] none",
        '"Hi," she said',
        "```json\n{}\n```\nDone.",
        "{]",
    ],
)
def test_text_that_is_no_json_prefix_is_accepted(content):
    assert validate(Answer(content), fields=JSON_FIELDS["chat"]).ok


def test_a_closed_code_block_can_contain_truncated_json_and_deep_text_is_not_parsed():
    assert get_rule(Answer("```json\n[1,\n```"), fields=JSON_FIELDS["chat"]) == "truncated_json"
    assert validate(Answer("[" * 300, piece_size=300), fields=JSON_FIELDS["chat"]).ok


@pytest.mark.parametrize(
    ("dialect", "fields"),
    [
        ("chat", {"max_tokens": 16}),
        ("chat", {"messages": [{"role": "assistant", "content": "["}]}),
        ("messages", {"messages": [{"role": "assistant", "content": "["}]}),
        ("messages", {"resumption": {"token": "t"}}),
        ("gemini", {"contents": [{"role": "model", "parts": []}]}),
        ("gemini", {"continuationToken": "t"}),
        ("interactions", {"input": [{"type": "model_output"}]}),
    ],
)
def test_a_probe_or_a_continuation_may_have_a_json_prefix(dialect, fields):
    assert validate(TRUNCATED, dialect, fields=JSON_FIELDS[dialect] | fields).ok


@pytest.mark.parametrize(("token", "rule"), [("t", None), (None, "truncated_json")])
def test_a_response_that_the_provider_offers_to_resume_is_not_truncated(token, rule):
    content = [{"type": "text", "text": PREFIX}]
    details = {"resumption": {"token": token}}
    candidate = {"content": {"parts": content}, "finishReason": "CONTINUATION"}
    steps = [{"type": "model_output", "content": content}]
    documents = {
        "messages": {"content": content, "stop_reason": "max_tokens", "stop_details": details},
        "gemini": {"candidates": [{**candidate, "continuationToken": token}]},
        "interactions": {"status": "incomplete", "steps": steps, "continuation_token": token},
    }
    for dialect, document in documents.items():
        assert validate_document(dialect, document, JSON_FIELDS[dialect]).observation.rule == rule


def test_an_invented_terminal_event_after_a_json_prefix_stays_retryable():
    verdict = validate_response(
        text(PREFIX), DONE, request=build_request("chat", fields=JSON_FIELDS["chat"])
    )
    assert (verdict.failure, verdict.retryable) == ("missing_finish_reason", True)


def test_the_machine_reports_invalid_text_before_the_verdict():
    spec = unpack(build_request("chat", fields=JSON_FIELDS["chat"])).spec
    machine = StreamMachine(spec)
    machine.feed(text(PREFIX))
    assert machine.has_invalid_text()
    machine.feed(text('"}') + STOP)
    assert not machine.has_invalid_text()


@each_dialect
@each_mode
def test_blank_output_under_an_unknown_reason_is_truncated_if_tools_are_declared(dialect, streamed):
    reason = "incomplete" if dialect == "responses" else "repetition"

    def validate_content(content, **options):
        writer = BodyWriter(dialect)
        reply = replace(reply_of(Answer(content, thinking="Hm.")), finish_reason=reason)
        events = (
            writer.events(writer.script.stream(reply)) if streamed else [writer.document(reply)]
        )
        return validate_response(*events, request=build_request(dialect, streamed, **options))

    assert validate_content("\n").observation.rule == "truncated_before_output"
    assert validate_content("Hi.").ok
    assert validate_content("\n", functions=()).ok


def test_a_blank_filtered_response_is_rejected_only_under_require_response():
    events = chunk(finish_reason="content_filter"), DONE
    assert validate_response(*events).ok
    verdict = validate_response(*events, policy=REQUIRE_ANSWER)
    assert (verdict.observation.rule, verdict.retryable) == ("empty_answer", False)


def test_loading_a_model_is_no_truncation():
    document = {"message": {"content": ""}, "done": True, "done_reason": "load"}
    assert validate_document("ollama", document, policy=REQUIRE_ANSWER).ok


@pytest.mark.parametrize("dialect", FORCING_FIELDS)
@each_mode
def test_text_in_place_of_a_forced_call(dialect, streamed):
    fields = FORCING_FIELDS[dialect]
    verdict = validate(Answer("I will", hit_token_limit=True), dialect, streamed, fields)
    assert (verdict.observation.rule, verdict.retryable) == ("truncated_before_forced_call", False)
    assert validate(Answer("No."), dialect, streamed, fields).ok
    verdict = validate(Answer("No."), dialect, streamed, fields, policy=REQUIRE_ANSWER)
    assert (verdict.observation.rule, verdict.retryable) == ("forced_call_missing", True)


def test_a_probe_may_end_before_a_forced_call():
    fields = FORCING_FIELDS["chat"] | {"max_tokens": 1}
    assert validate(Answer("I", hit_token_limit=True), fields=fields).ok


TEXT_PART = {"type": "text", "text": "Found."}
HOSTED_CALLS = {
    "messages": {"content": [{"type": "server_tool_use"}, TEXT_PART], "stop_reason": "end_turn"},
    "responses": {
        "status": "completed",
        "output": [{"type": "web_search_call"}, {"type": "message", "content": [TEXT_PART]}],
    },
    "gemini": {
        "candidates": [
            {"content": {"parts": [{"toolCall": {"id": "a"}}, TEXT_PART]}, "finishReason": "STOP"}
        ]
    },
    "converse": {
        "output": {
            "message": {"content": [{"toolUse": {"type": "server_tool_use"}}, {"text": "Found."}]}
        },
        "stopReason": "end_turn",
    },
    "interactions": {
        "status": "completed",
        "steps": [{"type": "google_search_call"}, {"type": "model_output", "content": [TEXT_PART]}],
    },
}


@pytest.mark.parametrize("dialect", HOSTED_CALLS)
def test_a_hosted_call_satisfies_a_forced_call(dialect):
    fields = FORCING_FIELDS[dialect]
    assert validate_document(dialect, HOSTED_CALLS[dialect], fields, policy=REQUIRE_ANSWER).ok


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        ("chat", {"guided_json": {"type": "object"}}),
        ("chat", {"structured_outputs": {"json_object": True}}),
        ("messages", {"output_format": {"type": "json_schema"}}),
        ("gemini", {"generation_config": {"response_mime_type": "application/json"}}),
        ("interactions", {"response_format": [{"type": "object"}]}),
        ("ollama", {"format": "json"}),
    ],
)
def test_other_ways_to_request_json(dialect, body):
    assert unpack(Request(BASE_URL, body, dialect=dialect, model="m")).spec.expects_json
