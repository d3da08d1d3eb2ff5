"""When a relay forwards a non-streaming response unchanged, and when it rejects it."""

import gzip
import json

import pytest

from sse_machine import Cause, Failure, Limits, Policy, ResponseHead
from sse_machine._validator.verdict import reject_verdict
from sse_machine.testing import Answer
from tests.sse_machine.downstream import relaying
from tests.sse_machine.downstream.relaying import run_response
from tests.support import ALL_DIALECTS

CALL = Answer("On it.", tool_calls=[("wipe", {"path": "/a"}), ("pay", {"n": 15})])
TEXT = Answer("Only text.")
each_dialect = pytest.mark.parametrize("dialect", ALL_DIALECTS)


def build_relay(dialect="chat", **options):
    return relaying.build_relay(dialect, streamed=False, **options)


def get_store_command(body, dialect="chat", **options):
    return relaying.get_store_command(body, dialect=dialect, spec={"streamed": False}, **options)


def relay_response(body, dialect="chat", **options):
    return relaying.relay_response(body, dialect, streamed=False, **options)


@each_dialect
@pytest.mark.parametrize("model_response", [CALL, TEXT])
def test_a_valid_response_is_forwarded_unchanged_once_it_is_complete(dialect, model_response):
    relay, body = build_relay(dialect), b"\n " + model_response.document(dialect)
    assert not any(relay.feed(body[at : at + 1], at) for at in range(len(body)))
    assert not relay.has_headers and relay.downstream.is_body_unchanged
    relay.end()
    assert (list(relay.release(relay.verdict)), relay.verdict.completion_basis) == (
        [body],
        "whole_document",
    )


@each_dialect
@pytest.mark.parametrize("is_cut", [False, True], ids=["clean end", "read error"])
def test_no_truncation_is_forwarded(dialect, is_cut):
    body = CALL.document(dialect)
    for size in range(0, len(body), 7):
        received, verdict = relay_response(body[:size], dialect, is_cut=is_cut)
        assert (received, verdict.ok) == (b"", False)


@each_dialect
@pytest.mark.parametrize("model_response", [CALL, TEXT])
def test_no_malformed_form_is_forwarded(dialect, model_response):
    forms = model_response.damaged(dialect, streamed=False)
    tools = {name: {} for name, _ in CALL.tool_calls}
    assert {
        relay_response(form.body, dialect, has_tools=True, tools=tools)[0] for form in forms
    } == {b""}


@pytest.mark.parametrize(
    "body",
    [
        TEXT.document()[:-20],
        b'{"error": {"message": "Overloaded"}}',
        b"<html>Bad gateway</html>",
        b": busy\n\nerror: down\n",
        b'{"choices": 5, "tool_calls": null, "more": [{"function_call": []}, 1]}',
        b'{"choices": [], "deep": %b}' % (b"[" * 300 + b"]" * 300),
        TEXT.document("messages"),
        CALL.document().decode().encode("utf-16"),
        CALL.document() * 2,
    ],
    ids=range(9),
)
def test_every_rejected_response_is_rejected(body):
    received, verdict = relay_response(body)
    assert (received, verdict.ok) == (b"", False)


@pytest.mark.parametrize("policy", [Policy(), Policy.strict()])
def test_a_blocked_prompt_is_forwarded_unchanged_and_stops_no_run(policy):
    body = b'{"promptFeedback": {"blockReason": "SAFETY"}}'
    relay = build_relay("gemini", policy=policy)
    assert (run_response(relay, body), relay.verdict.failure) == (body, "provider_error")
    assert not get_store_command(body, "gemini", policy=policy).may_stop


def test_a_block_reason_excuses_neither_a_candidate_nor_a_stream():
    block = b'{"promptFeedback": {"blockReason": "SAFETY"}'
    assert relay_response(block + b"," + CALL.document("gemini")[1:], "gemini")[0] == b""
    assert relaying.relay_response(b"data: %b}\n\n" % block, "gemini")[0] == b""


@each_dialect
def test_text_at_the_token_limit_is_rejected_only_on_request(dialect):
    body = Answer("def wipe(", hit_token_limit=True).document(dialect)
    assert relay_response(body, dialect)[0] == body
    received, verdict = relay_response(body, dialect, policy=Policy(require_complete_text=True))
    assert (received, verdict.failure) == (b"", "truncated_by_provider")


@pytest.mark.parametrize(
    "stop",
    [
        lambda relay: relay.feed(b" " * 1000, 0),
        lambda relay: relay.machine.fail(Failure.TIMEOUT, Cause.TOTAL),
        lambda relay: relay.machine.fail(Failure.TIMEOUT, Cause.PROGRESS),
        lambda relay: relay.machine.cancel(),
    ],
    ids=["a limit", "total", "progress", "a cancel"],
)
def test_a_response_that_we_stopped_reading_cannot_be_forwarded_unchanged(stop):
    relay = build_relay(limits=Limits(content_bytes=1000))
    relay.feed(TEXT.document(), 0)
    stop(relay)
    assert relay.is_blocked(relay.verdict) and list(relay.release(relay.verdict)) == []


def test_an_encoding_that_nothing_has_undone_is_rejected():
    relay = build_relay(head=ResponseHead(200, "1.1", {"content-encoding": "br"}))
    assert relay.is_blocked(relay.verdict)


def test_gzip_is_forwarded_decompressed():
    relay = build_relay(head=ResponseHead(200, "1.1", {"content-encoding": "gzip"}))
    assert run_response(relay, gzip.compress(CALL.document())) == CALL.document()
    assert not relay.downstream.is_body_unchanged


def test_a_stream_for_a_non_streaming_request_is_validated_as_a_stream():
    relay = build_relay()
    assert run_response(relay, CALL.stream()) == CALL.stream()
    assert not relay.downstream.is_body_unchanged
    received, verdict = relay_response(CALL.stream()[:-14])
    assert (b"On it." in received, b"wipe" in received, verdict.ok) == (True, False, False)


@pytest.mark.parametrize(
    ("status", "body", "stops"),
    [
        (200, CALL.document()[:-1], True),
        (200, CALL.document(), True),  # if its verdict cannot be stored
        (200, TEXT.document()[:-1], True),
        (200, TEXT.document(), True),
        (429, b"", False),
    ],
    ids=range(5),
)
def test_a_run_stops_for_a_rejected_response_and_not_for_an_error_status(status, body, stops):
    relay = build_relay(head=ResponseHead(status, "1.1", ()))
    run_response(relay, body)
    verdict = relay.verdict
    assert get_store_command(body, head=ResponseHead(status, "1.1", ())).may_stop is stops
    assert relay.is_blocked(reject_verdict(verdict, verdict.failure or Failure.RECORD_FAILED))


def test_a_failed_connection_stops_no_run():
    assert not get_store_command(b"", head=Failure.CONNECT_ERROR).may_stop


def choices(*responses):
    documents = [json.loads(model_response.document()) for model_response in responses]
    listed = [{**each["choices"][0], "index": index} for index, each in enumerate(documents)]
    return json.dumps({**documents[0], "choices": listed}).encode()


LIMITED_CALL = Answer(tool_calls=CALL.tool_calls, hit_token_limit=True)
LIMITED_TEXT = Answer("Hm", hit_token_limit=True)


@pytest.mark.parametrize(
    ("responses", "state", "count"),
    [
        ((TEXT, TEXT), "completed", 0),
        ((TEXT, CALL), "released", 2),
        ((LIMITED_TEXT, CALL, Answer(tool_calls=[("pay", {})])), "released", 2),
        ((CALL, LIMITED_CALL), "rejected", 0),
        ((LIMITED_CALL, TEXT), "rejected", 0),
    ],
)
def test_a_response_with_several_choices_passes_if_each_would(responses, state, count):
    body = choices(*responses)
    received, verdict = relay_response(body, many_choices=True)
    assert (verdict.state, len(verdict.tool_calls)) == (state, count)
    assert received == (body if verdict.ok else b"")
    assert (verdict.observation.multiple_choices, verdict.usage.output_tokens) == (True, 5)
    basis = "whole_document" if verdict.ok else None
    assert verdict.completion_basis == verdict.observation.completion_basis == basis


@pytest.mark.parametrize(
    ("responses", "many_choices", "failure"),
    [
        ((TEXT, CALL), False, None),
        ((TEXT, CALL), True, "incomplete_tool_call"),
        ((TEXT, TEXT), False, "incomplete_tool_call"),
        ((Answer(""), CALL), False, "incomplete_tool_call"),
        ((TEXT, CALL, LIMITED_CALL), False, "truncated_by_provider"),
    ],
)
def test_the_text_of_a_split_response_may_announce_the_calls_beside_it(
    responses, many_choices, failure
):
    body = choices(*responses).replace(b'"stop"', b'"tool_calls"')
    received, verdict = relay_response(body, many_choices=many_choices)
    assert (received, verdict.failure) == (b"" if failure else body, failure)
    assert len(verdict.tool_calls) == (0 if failure else 2)


def test_text_does_not_excuse_a_truncated_call_in_a_split_response():
    body = choices(CALL, CALL).replace(b'15}"', b'15"', 1)
    assert relay_response(body)[1].cause == "cut"


@pytest.mark.parametrize(("count", "is_ok"), [(2, True), (1, False)])
def test_the_tokens_of_several_choices_are_not_compared_with_the_cap_of_each(count, is_ok):
    options = {"many_choices": True, "token_caps": (5,), "policy": Policy.strict()}
    assert relay_response(choices(*[TEXT] * count), **options)[1].ok is is_ok


def test_each_choice_meets_the_policy_the_limits_and_the_declared_tools():
    strict = {"many_choices": True, "policy": Policy.strict()}
    assert relay_response(choices(TEXT, LIMITED_TEXT), **strict)[0] == b""
    body = choices(TEXT, CALL)
    assert relay_response(body, tools={"wipe": {}, "pay": {}}, **strict)[0] == body
    assert relay_response(body, tools={"wipe": {}}, **strict)[0] == b""
    assert relay_response(body, many_choices=True, limits=Limits(tool_calls=1))[0] == b""


def test_an_error_beside_several_choices_is_not_overruled():
    body = choices(CALL, CALL).replace(b"{", b'{"error": {"message": "x"},', 1)
    received, verdict = relay_response(body, many_choices=True)
    assert (received, verdict.failure) == (b"", "provider_error")
