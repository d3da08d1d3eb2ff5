import codecs
import json

import pytest

from sse_machine import Failure, Limits, Policy, Request
from sse_machine._request import unpack
from sse_machine._stored.capture import CaptureWriter, RecordingMachine, is_capture, read_capture
from sse_machine._validator.verdict import reject_verdict
from sse_machine.testing import Turn
from tests.sse_machine.call.guard_driver import OK, GuardDriver
from tests.sse_machine.transport.virtual import Run
from tests.support import (
    ANSWER,
    BASE_URL,
    BODY,
    CONTRACT,
    DIALECTS,
    DONE,
    REQUEST,
    ROOT,
    SECRET,
    chunk,
    text,
)

SAMPLE = (ROOT / "tests/data/capture-v1.jsonl").read_bytes()


def replay_capture(data):
    capture = read_capture(data)
    return capture.replay(capture.contracts, capture.policy)


CALLS = {
    "complete": ([Turn(ANSWER, gzip=True)], {}),
    "by contract": ([Turn(ANSWER, marker=False)], {"contracts": (CONTRACT,), "http2": True}),
    "truncated": ([Turn(ANSWER, cut_at_byte=900, ending="dirty")], {}),
    "timed out": ([Turn(ANSWER, cut_at_event=4, ending="stall")], {}),
    "refused": ([Turn(status=429, headers={"retry-after": "Fri, 25 Dec 2026 12:00:09 GMT"})], {}),
    "by policy": ([Turn(ANSWER, cut_at_event=2)], {"policy": Policy(require_end_marker=True)}),
    "by limit": ([Turn(ANSWER, ending="dirty")], {"limits": Limits(tool_calls=1)}),
    "redirected": (
        [Turn(b"Moved", status=307, headers={"location": "?b"}), Turn(ANSWER, marker=False)],
        {"contracts": (CONTRACT,), "http2": True},
    ),
    "a truncated redirect": (
        [Turn(b"Moved", status=307, headers={"location": "?b"}, ending="dirty"), Turn(ANSWER)],
        {},
    ),
}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("name", CALLS)
def test_a_capture_replays_to_the_same_verdict(name, dialect):
    (turns, options), capture_writer = CALLS[name], CaptureWriter()
    request = Request.streaming(BASE_URL, BODY, dialect=dialect)
    verdict = Run(*turns, request=request, capture_writer=capture_writer, **options).finish()
    assert is_capture(data := capture_writer.take())
    assert replay_capture(data) == verdict


@pytest.mark.parametrize(
    ("turn", "should_stop"),
    [
        (Turn(ANSWER), lambda step: True),
        (Turn(ANSWER, pace=1), lambda step: isinstance(step, list) and step),
        (Turn(ANSWER), lambda step: isinstance(step, list) and step),  # all of it has been read
    ],
)
def test_a_cancelled_call_replays_as_cancelled(turn, should_stop):
    run = Run(turn, capture_writer=(capture_writer := CaptureWriter()))
    run.advance_until(should_stop)
    verdict = run.call.cancel().last.verdict
    assert (verdict.state, verdict.tool_calls) == ("cancelled", ())
    assert replay_capture(capture_writer.take()) == verdict


def test_nothing_is_recorded_after_the_verdict():
    hop = RecordingMachine(
        unpack(REQUEST)[0], (), Policy(), Limits(), capture_writer := CaptureWriter()
    )
    assert hop.feed(ANSWER.stream())[-1].ok and capture_writer.take()
    assert hop.feed(b"x") == hop.fail(Failure.READ_ERROR) == hop.cancel() == hop.end() == []
    assert capture_writer.take() == b""


def test_a_verdict_that_was_not_stored_is_rejected_with_or_without_a_capture():
    for capture_writer in (None, CaptureWriter()):
        run = Run(Turn(ANSWER), capture_writer=capture_writer)
        verdict = run.finish(
            store=lambda validated: reject_verdict(validated, Failure.RECORD_FAILED)
        )
        assert (verdict.state, verdict.tool_calls, verdict.usage.input_tokens) == (
            "rejected",
            (),
            12,
        )
    assert replay_capture(capture_writer.take()) == verdict


@pytest.mark.parametrize("url", [f"{BASE_URL}?key={SECRET}", f"https://{SECRET}@models.example/v1"])
def test_no_key_or_message_is_kept_and_a_route_with_one_matches_no_contract(url):
    body = {**BODY, "messages": [SECRET], "user": SECRET}
    request = Request.streaming(url, body, api_key=SECRET, headers={"x-a": SECRET})
    turn, capture_writer = (
        Turn(ANSWER, marker=False, headers={"set-cookie": SECRET}),
        CaptureWriter(),
    )
    Run(
        turn, request=request, capture_writer=capture_writer, contracts=(CONTRACT,), http2=True
    ).finish()
    assert SECRET.encode() not in (data := capture_writer.take())
    assert replay_capture(data).observation.contract_check == "C1"


@pytest.mark.parametrize(
    "data", [SAMPLE, codecs.BOM_UTF8 + SAMPLE.replace(b"\n", b"\r\n\r\n"), SAMPLE + b"{}"]
)
def test_the_sample_of_version_1_opens(data):
    verdict = replay_capture(data)
    assert (verdict.state, verdict.completion_basis) == ("released", "route_contract_eof")


def test_the_sample_of_version_2_opens():
    """A non-streaming response, on the second attempt, that used exactly the tokens that it was
    allowed."""
    verdict = replay_capture((ROOT / "tests/data/capture-v2.jsonl").read_bytes())
    assert (verdict.failure, verdict.attempts, verdict.text) == (
        "truncated_by_provider",
        2,
        "On it now.",
    )


def test_the_sample_of_version_3_opens():
    """An audio request with tools, whose stream has a call and then the terminal event alone."""
    verdict = replay_capture((ROOT / "tests/data/capture-v3.jsonl").read_bytes())
    assert (verdict.state, verdict.finish_reason, verdict.usage) == ("released", None, None)


@pytest.mark.parametrize(
    ("fields", "turn", "failure"),
    [
        ({"max_tokens": 5}, Turn(ANSWER), "truncated_by_provider"),
        ({}, Turn([chunk(finish_reason="length"), DONE]), "truncated_by_provider"),
        ({"modalities": ["audio"], "stream_options": None}, Turn([text("Hi"), DONE]), None),
    ],
)
def test_a_capture_contains_what_the_rules_need_of_the_request(fields, turn, failure):
    request, capture_writer = Request.streaming(BASE_URL, BODY | fields), CaptureWriter()
    verdict = Run(turn, request=request, capture_writer=capture_writer).finish()
    assert verdict.failure == failure and replay_capture(capture_writer.take()) == verdict


def test_a_capture_contains_that_a_call_was_forced():
    body = {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}}
    request, capture_writer = (
        Request.whole(BASE_URL, body, dialect="gemini", model="m"),
        CaptureWriter(),
    )
    turn = Turn(b'{"candidates": [{"content": {"parts": [{"text": "Hi"}]}}]}', whole=True)
    verdict = Run(turn, request=request, capture_writer=capture_writer).finish()
    assert (
        verdict.failure == "missing_end_marker" and replay_capture(capture_writer.take()) == verdict
    )


def test_a_capture_whose_keys_were_sorted_still_opens():
    lines = [json.dumps(json.loads(line), sort_keys=True) for line in SAMPLE.splitlines()]
    assert is_capture(data := "\n".join(lines).encode()) and replay_capture(data) == replay_capture(
        SAMPLE
    )


def test_a_capture_that_stops_proves_no_end():
    assert replay_capture(SAMPLE[:-12]).failure == "read_error"


FIRST_LINE, HEAD, *_ = SAMPLE.splitlines(keepends=True)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (json.dumps({**json.loads(FIRST_LINE), "version": 4}).encode(), "has version 4"),
        (b"", "line 1 .* malformed"),
        (FIRST_LINE + f'{{"{SECRET}": 1}}\n'.encode(), "line 2 .* malformed$"),
        (FIRST_LINE + b"[" * 9999 + b"\n", "line 2 .* malformed"),
        (FIRST_LINE + b'{"ending": "released"}\n', "line 2 .* malformed"),
        (FIRST_LINE + HEAD + HEAD, "line 3 .* malformed"),
    ],
)
def test_a_capture_that_cannot_be_read_names_the_cause(data, message):
    with pytest.raises(ValueError, match=message):
        read_capture(data)


def record_last_attempt(*attempts, **options):
    """Return the verdict of a guarded call, and the one that its capture replays to."""
    writers = []

    def open_capture(number):
        writers.append(CaptureWriter(number))
        return writers[-1]

    driver = GuardDriver(*attempts, retries=1, open_capture=open_capture, **options).run()
    assert driver.call.verdict.attempts == 2
    return driver.call.verdict, replay_capture(writers[-1].take())


@pytest.mark.parametrize(
    ("second_text", "rule"),
    [("One, two, three.", None), ("Four.", "anchor_missing"), ("Four. " * 99, "anchor_missing")],
    ids=["continued", "rejected at its end", "rejected before its end"],
)
def test_a_continuation_replays_to_the_same_verdict(second_text, rule):
    second = [OK, text(second_text), chunk(finish_reason="stop"), DONE]
    verdict, replayed = record_last_attempt([OK, text("One, two,")], second, continue_text=True)
    assert (replayed, replayed.observation.rule) == (verdict, rule)


def test_a_resumed_stream_replays_to_the_same_verdict():
    events, spec = ANSWER.events("responses"), {"dialect": "responses", "is_background": True}
    verdict, replayed = record_last_attempt([OK, *events[:4]], [OK, *events[4:]], spec=spec)
    assert replayed == verdict and verdict.state == "released"


def test_a_violation_that_no_continuation_can_have_is_malformed():
    with pytest.raises(ValueError, match="malformed"):
        read_capture(SAMPLE + b'{"violation": "unknown"}\n')
