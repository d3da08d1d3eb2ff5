import os
import sys

import anyio
import pytest

from io_bindings import Client, Ledger, RunStopped
from io_bindings.testing import Provider
from sse_machine import Restarted, TextDelta, Timeouts, Verdict
from sse_machine._stored.capture import read_capture
from sse_machine.testing import Answer, Turn
from tests.drivers import DRIVERS
from tests.support import ALL_DIALECTS, ANSWER, BODY, DONE, REFUSING_URL, call, chunk

SHORT_RETRY_AFTER, LONG_RETRY_AFTER = {"retry-after-ms": "1"}, {"retry-after": "50"}
FIRST = Answer("Something else, at some length.", tool_calls=[("remove", {"path": "/"})])
TRUNCATED = Turn(FIRST, marker=False, headers=SHORT_RETRY_AFTER)
TRUNCATED_WITH_LONG_DELAY = Turn(FIRST, marker=False, headers=LONG_RETRY_AFTER)
IN_RUN = {"run_id": "run"}


@pytest.fixture
def ledger(tmp_path):
    with Ledger(tmp_path / "ledger.db") as opened:
        yield opened


def list_records(ledger):
    return [(each.call_number, each.retry_of, each.failure) for each in ledger.records("run")]


def replay_capture(data):
    capture = read_capture(data)
    return capture.replay(capture.contracts, capture.policy)


def test_the_last_attempt_alone_is_released(driver, wire, ledger, tmp_path):
    async def scenario(client):
        async with client.stream(BODY, record=tmp_path / "capture", **IN_RUN) as stream:
            return [event async for event in stream], stream.response_headers

    last = Turn(ANSWER, headers={"x-last": "yes"})
    with wire.provider(TRUNCATED, Turn(status=503, headers=SHORT_RETRY_AFTER), last) as provider:
        events, headers = driver.run(provider, scenario, retries=5, ledger=ledger)
        single_attempt = driver.call(provider)
    first, second = (index for index, event in enumerate(events) if isinstance(event, Restarted))
    failed = [events[first].verdict, events[second].verdict]
    assert [(each.failure, each.attempts, each.tool_calls) for each in failed] == [
        ("missing_end_marker", 1, ()),
        ("http_status", 2, ()),
    ]
    [verdict] = [event for event in events if isinstance(event, Verdict)]
    assert verdict is events[-1] and verdict.to_dict() == single_attempt.to_dict() | {"attempts": 3}
    assert "".join(e.text for e in events[second:] if isinstance(e, TextDelta)) == verdict.text
    assert headers["x-last"] == "yes" and len({each.content for each in provider.requests}) == 1
    assert list_records(ledger) == [
        (1, None, "missing_end_marker"),
        (2, 1, "http_status"),
        (3, 1, None),
    ]
    assert not ledger.resume("run")
    assert replay_capture((tmp_path / "capture").read_bytes()) == verdict


def test_when_retries_are_exhausted_the_last_one_stops_the_run(driver, ledger):
    with Provider(TRUNCATED) as provider:
        verdict = driver.call(provider, retries=2, ledger=ledger, call=IN_RUN)
        with pytest.raises(RunStopped):
            driver.call(provider, retries=2, ledger=ledger, call=IN_RUN)
    assert (verdict.failure, verdict.attempts, len(provider.requests)) == (
        "missing_end_marker",
        3,
        3,
    )
    assert [retry_of for _, retry_of, _ in list_records(ledger)] == [None, 1, 1]


@pytest.mark.parametrize(
    ("turn", "options"),
    [
        (TRUNCATED, {"retries": 0}),
        (Turn([call() + chunk(finish_reason="length") + DONE], headers=SHORT_RETRY_AFTER), {}),
        (Turn(status=401, headers=SHORT_RETRY_AFTER), {}),
        (Turn(Answer("Only text."), marker=False), {}),
        (Turn(status=503, headers={"retry-after": "61"}), {}),
        (TRUNCATED_WITH_LONG_DELAY, {"timeouts": Timeouts(total=40)}),
    ],
    ids=["no retries", "token limit", "401", "unconfirmed", "long Retry-After", "past the total"],
)
def test_what_is_not_retried(turn, options):
    with Provider(turn, ANSWER) as provider:
        verdict = DRIVERS["sync"].call(provider, **{"retries": 3} | options)
    assert (verdict.tool_calls, verdict.attempts, len(provider.requests)) == ((), 1, 1)


def test_a_failed_connection_is_retried():
    verdict = DRIVERS["sync"].call(REFUSING_URL, retries=1)
    assert (verdict.cause, verdict.attempts) == ("refusal", 2)


def test_total_covers_all_attempts(driver):
    with Provider(TRUNCATED, Turn(ANSWER, delay=60)) as provider:
        verdict = driver.call(provider, retries=9, timeouts=Timeouts(total=0.5))
    assert verdict.cause == "total" and len(provider.requests) == verdict.attempts <= 2


def test_exiting_between_attempts_is_a_cancel_that_stops_the_run(driver, ledger, tmp_path):
    async def scenario(client):
        with anyio.CancelScope() as scope:
            async with client.stream(BODY, record=tmp_path / "capture", **IN_RUN) as stream:
                async for event in stream:
                    if isinstance(event, Restarted):
                        if driver.name == "sync":
                            break
                        scope.deadline = anyio.current_time() + 0.02
        return stream.verdict

    with Provider(TRUNCATED_WITH_LONG_DELAY, ANSWER) as provider:
        verdict = driver.run(provider, scenario, retries=3, ledger=ledger)
    assert (verdict.state, verdict.attempts, len(provider.requests)) == ("cancelled", 1, 1)
    assert list_records(ledger) == [(1, None, "missing_end_marker")] and ledger.resume("run")
    assert replay_capture((tmp_path / "capture").read_bytes()) == verdict


def test_a_run_that_is_stopped_meanwhile_is_not_retried(ledger):
    with (
        Provider(TRUNCATED, Turn(status=401), ANSWER) as provider,
        Client(provider.base_url, retries=3, ledger=ledger) as client,
        client.stream(BODY, **IN_RUN) as stream,
    ):
        restarted = next(event for event in stream if isinstance(event, Restarted))
        client.call(BODY, **IN_RUN)
        assert list(stream) == [restarted.verdict] == [stream.verdict]
    assert list_records(ledger) == [(1, None, "missing_end_marker"), (2, None, "http_status")]
    assert len(provider.requests) == 2


def test_an_attempt_that_cannot_be_stored_is_the_last(ledger, tmp_path):
    def close_the_ledger(request):
        ledger.close()
        return TRUNCATED

    with Provider(close_the_ledger) as provider:
        record = {"record": tmp_path / "capture"}
        verdict = DRIVERS["sync"].call(provider, retries=3, ledger=ledger, call=record)
    assert (verdict.failure, len(provider.requests)) == ("record_failed", 1)
    assert replay_capture((tmp_path / "capture").read_bytes()) == verdict


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("dialect", ALL_DIALECTS)
def test_every_dialect_recovers_streaming_and_non_streaming(
    driver, dialect, streamed, ledger, tmp_path
):
    first = Turn(FIRST, whole=not streamed, marker=False, headers=SHORT_RETRY_AFTER)
    options = {"streamed": streamed, "record": tmp_path / "capture", **IN_RUN}
    with Provider(first, Turn(ANSWER, whole=not streamed)) as provider:
        verdict = driver.call(provider, dialect=dialect, retries=1, ledger=ledger, call=options)
    assert (verdict.state, verdict.attempts, verdict.text) == ("released", 2, ANSWER.text)
    assert [(call.name, call.arguments) for call in verdict.tool_calls] == list(ANSWER.tool_calls)
    assert (verdict.completion_basis == "whole_document") != streamed
    assert len({(each.target, each.content) for each in provider.requests}) == 1
    assert [(number, retry_of) for number, retry_of, _ in list_records(ledger)] == [
        (1, None),
        (2, 1),
    ]
    assert replay_capture((tmp_path / "capture").read_bytes()) == verdict


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/fd")
def test_a_capture_to_a_pipe_contains_the_last_attempt_too():
    source, sink = os.pipe()
    with open(source, "rb") as pipe, Provider(TRUNCATED, ANSWER) as provider:
        verdict = DRIVERS["sync"].call(provider, retries=1, call={"record": f"/dev/fd/{sink}"})
        os.close(sink)
        assert verdict.ok and replay_capture(pipe.read()) == verdict
