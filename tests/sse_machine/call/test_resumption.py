"""A background stream is resumed by its cursor, and never started again."""

import gzip
import json

import pytest

from sse_machine import Failure, Limits, ResponseHead, StreamMachine, StreamRejected, Timeouts
from sse_machine._call.commands import Send, StoreVerdict
from sse_machine._downstream.attempt import Resumption
from sse_machine._downstream.downstream import Mode
from sse_machine._downstream.output import ABORT, END, RAISE
from sse_machine._validator.verdict import invites_retry
from sse_machine.testing import Answer
from tests.sse_machine.call.guard_driver import BUSY, OK, GuardDriver
from tests.sse_machine.downstream.relaying import parse_tool_calls

CALLS = [("remove", {"path": "/a"})]
EVENTS = Answer("On it.", tool_calls=CALLS).events("responses")
TRUNCATION_INDEX = (
    next(index for index, event in enumerate(EVENTS) if b"arguments.delta" in event) + 1
)
HEAD, REST = b"".join(EVENTS[:TRUNCATION_INDEX]), b"".join(EVENTS[TRUNCATION_INDEX:])
HALF_EVENT = EVENTS[TRUNCATION_INDEX][: len(EVENTS[TRUNCATION_INDEX]) - 20]
BACKGROUND = {"dialect": "responses", "is_background": True, "tools": {"remove": {}}}
RETRIEVED = {"dialect": "responses", "is_fetched": True, "tools": {"remove": {}}}


def run_job(*attempts, spec=BACKGROUND, **options):
    return GuardDriver(*attempts, spec=spec, **options).run()


def list_changes(driver):
    return [send.change for send in driver.filter_by_type(Send)[1:]]


@pytest.mark.parametrize(
    "tail",
    [[], [Failure.READ_ERROR], [HALF_EVENT], [b"data: "], [HALF_EVENT + b"\n\n"], [b": note\n\n"]],
)
def test_the_cursor_is_that_of_the_last_complete_event(tail):
    driver = run_job([OK, HEAD, *tail], [OK, REST], retries=1)
    [change] = list_changes(driver)
    assert change.query == f"stream=true&starting_after={TRUNCATION_INDEX - 1}"
    assert change.path_suffix == f"/{driver.call.verdict.response_id}"
    assert parse_tool_calls(driver.delivered, "responses") == CALLS
    assert driver.delivered.count(b"event: response.created") == 1


@pytest.mark.parametrize("second", [[BUSY], [Failure.CONNECT_ERROR], [OK]])
def test_a_resumption_that_brings_nothing_is_repeated(second):
    driver = run_job([OK, HEAD], second, [OK, REST], retries=2)
    first_change, second_change = list_changes(driver)
    assert type(first_change) is Resumption and first_change == second_change
    assert parse_tool_calls(driver.delivered, "responses") == CALLS


def test_an_event_without_a_cursor_is_requested_again():
    event = b"data: %b\n\n" % json.dumps({"type": "response.in_progress"}).encode()
    [change] = list_changes(run_job([OK, HEAD + event], [OK, REST], retries=1))
    assert change.events == HEAD


def test_a_compressed_stream_is_resumed_too():
    head = ResponseHead(200, "1.1", {"content-encoding": "gzip"})
    driver = run_job([head, gzip.compress(HEAD), Failure.READ_ERROR], [OK, REST], retries=1)
    assert parse_tool_calls(driver.delivered, "responses") == CALLS


def test_a_retrieved_stream_keeps_its_path():
    [change] = list_changes(run_job([OK, HEAD], [OK, REST], spec=RETRIEVED, retries=1))
    assert change.path_suffix == ""


@pytest.mark.parametrize("body", [b"", b": note\n\n", HEAD + b"data: [1]\n\n" + REST])
def test_a_job_that_cannot_be_resumed_is_not_started_again(body):
    driver = run_job([OK, body], retries=3)
    assert (list_changes(driver), driver.steps[-1]) == ([], RAISE)


@pytest.mark.parametrize("mode", [Mode.GUARD, Mode.PROXY])
@pytest.mark.parametrize(
    ("tail", "close"), [([], END), ([HALF_EVENT], END), ([Failure.READ_ERROR], ABORT)]
)
def test_without_retries_the_client_gets_the_truncation_and_no_call(mode, tail, close):
    driver = run_job([OK, HEAD, *tail], mode=mode)
    assert driver.steps[-1] is close
    assert b"output_text.done" in driver.delivered
    assert b"remove" not in driver.delivered and b"event: error" not in driver.delivered


def test_the_clients_own_resumption_may_be_empty():
    driver = run_job([OK], spec=RETRIEVED, mode=Mode.PROXY)
    assert (driver.delivered, driver.steps[-1]) == (b"", END)


@pytest.mark.parametrize("records_rejected", [False, True])
def test_a_long_stream_is_resumed_unless_its_capture_was_discarded(monkeypatch, records_rejected):
    first = [OK, b": padding\n\n" * 10_000, HEAD]
    driver = run_job(first, [OK, REST], retries=1, records_rejected=records_rejected)
    assert parse_tool_calls(driver.delivered, "responses") == CALLS
    assert bool(driver.filter_by_type(StoreVerdict)[0].capture) is records_rejected
    monkeypatch.setattr("sse_machine._stored.buffered_capture.MAX_CAPTURE_BYTES", 1000)
    driver = run_job(first, retries=1, records_rejected=records_rejected)
    assert not list_changes(driver)
    assert "exceeded a memory limit" in str(StreamRejected(driver.call.verdict))
    assert not invites_retry(driver.call.verdict)


def test_a_limit_holds_for_the_replayed_events_too():
    machine = StreamMachine(dialect="responses", limits=Limits(event_bytes=50))
    assert machine.replay(HEAD)[-1].failure == "limit_exceeded"


def test_an_event_with_leading_white_space_is_replayed():
    driver = run_job([OK, HEAD.replace(b"data: ", b"data:  ")], [OK, REST], retries=1)
    assert parse_tool_calls(driver.delivered, "responses") == CALLS


def test_a_cursor_with_a_lone_surrogate_raises_nothing():
    start = Answer("On it.").events("interactions")[0].replace(b"{", b'{"event_id":"\\ud83d",', 1)
    spec = {"dialect": "interactions", "is_background": True}
    [change] = list_changes(run_job([OK, start], [BUSY], spec=spec, retries=1))
    assert change.query == "stream=true&last_event_id=%3F"


def test_a_job_whose_backoff_passes_the_total_timeout_invites_no_second_job():
    driver = run_job([OK, HEAD], retries=1, timeouts=Timeouts(total=0.1))
    assert not (list_changes(driver) or invites_retry(driver.call.verdict))
