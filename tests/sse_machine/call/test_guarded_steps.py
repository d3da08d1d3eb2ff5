"""What a guarded call returns to the SDK, and when it retries, fails or is abandoned."""

from functools import partial

import pytest

from sse_machine import Failure, ResponseHead, Timeouts
from sse_machine._call.commands import Abandon, NumberAttempt, Send, Sleep, StoreVerdict
from sse_machine._validator.verdict import reject_verdict
from sse_machine.testing import Answer
from tests.sse_machine.call.guard_driver import (
    BUSY,
    CALL,
    COMPLETE,
    OK,
    START_TIME,
    TEXT,
    TRUNCATED,
    GuardDriver,
)
from tests.support import DONE, FINISH, STOP, fragment

NON_MODEL = {"may_be_non_model": True}
NO_CONNECTION, BROKEN = Failure.CONNECT_ERROR, Failure.READ_ERROR
unstored = partial(reject_verdict, failure=Failure.RECORD_FAILED)


@pytest.mark.parametrize(
    ("attempt", "options", "story"),
    [
        (COMPLETE, {}, "headers store bytes end"),
        (COMPLETE, {"hold": "all"}, "store headers bytes end"),
        ([OK, TEXT, STOP + DONE], {"hold": "thinking"}, "headers bytes bytes store bytes end"),
        (TRUNCATED, {}, "headers store raise"),
        (TRUNCATED, {"hold": "all"}, "store headers raise"),
        ([*TRUNCATED, BROKEN], {}, "headers store raise"),
        ([NO_CONNECTION], {}, "store abort"),
        ([BUSY], {}, "store headers end"),
        ([ResponseHead(503, "1.1", {"content-encoding": "br"})], {}, "store headers end"),
        ([OK, b"Hello\n", BROKEN], {"spec": NON_MODEL}, "headers bytes store abort"),
        (
            [OK, b"Hello\n", 9, b"there\n"],
            {"spec": NON_MODEL, "timeouts": Timeouts(total=5)},
            "headers bytes bytes store abort",
        ),
    ],
)
def test_what_the_sdk_is_given(attempt, options, story):
    driver = GuardDriver(attempt, **options).run()
    assert driver.story == f"number send {story}"
    assert driver.delivered.count(b"remove") == (attempt is COMPLETE)


@pytest.mark.parametrize(
    ("attempt", "spec"),
    [
        ([OK, TEXT], {}),
        ([ResponseHead(202, "1.1", {}), CALL], {}),
        ([BUSY], {}),
        ([NO_CONNECTION], {}),
        (TRUNCATED, {"is_fetched": True}),
    ],
    ids=[
        "forwarded text",
        "work was accepted",
        "a status",
        "no connection",
        "a stored response",
    ],
)
def test_what_is_not_retried(attempt, spec):
    (stored,) = (
        GuardDriver(attempt, COMPLETE, spec=spec, retries=1).run().filter_by_type(StoreVerdict)
    )
    assert stored.verdict.retryable and not stored.will_retry


def test_a_truncation_is_stored_and_closed_before_the_next_attempt_gets_its_number():
    driver = GuardDriver(TRUNCATED, COMPLETE, retries=1, timeouts=Timeouts(total=9)).run()
    assert driver.story == (
        "number send store discard sleep sleep sleep number send headers store bytes end"
    )
    assert [step.will_retry for step in driver.filter_by_type(StoreVerdict)] == [True, False]
    assert driver.filter_by_type(NumberAttempt) == [NumberAttempt(START_TIME + 9)] * 2
    assert driver.now == pytest.approx(START_TIME + 0.5)
    assert (driver.call.verdict.attempts, driver.delivered.count(b"remove")) == (2, 1)


@pytest.mark.parametrize(("hold", "second"), [("tools", TRUNCATED), ("all", [OK, TEXT])])
def test_a_later_attempt_buffers_as_much_as_the_first(hold, second):
    driver = GuardDriver(TRUNCATED, second, COMPLETE, retries=2, hold=hold).run()
    assert driver.story.endswith("store headers bytes end" if hold == "all" else "store bytes end")
    assert "headers" not in driver.story.rpartition("send")[0]
    assert (driver.outcome, driver.call.verdict.attempts) == (("released", None), 3)


def test_no_wait_begins_that_would_pass_the_total():
    driver = GuardDriver([OK, 8.5, CALL], COMPLETE, retries=1, timeouts=Timeouts(total=9)).run()
    assert driver.story == "number send store headers raise"


def test_nothing_is_sent_without_a_number():
    driver = GuardDriver(COMPLETE).run(numbers=0)
    assert (driver.story, driver.outcome) == ("number abandon abort", ("timeout", "total"))
    assert driver.filter_by_type(Abandon) == [Abandon(StoreVerdict(driver.call.verdict))]
    driver = GuardDriver(TRUNCATED, COMPLETE, retries=1).run(numbers=1)
    assert driver.story.endswith("sleep number headers raise")
    assert driver.outcome == ("missing_end_marker", None)


@pytest.mark.parametrize("attempt", [COMPLETE, TRUNCATED])
def test_a_verdict_that_was_not_stored_ends_the_call_with_no_tools(attempt):
    driver = GuardDriver(attempt, COMPLETE, retries=1).run(store=unstored)
    assert driver.story == "number send store headers raise"
    assert driver.outcome == ("record_failed", None)


@pytest.mark.parametrize(
    ("reads", "timeouts", "outcome"),
    [
        ([4, CALL, 4, TEXT, 4, b": ping\n\n"], {"progress": 5}, ("released", None)),
        ([4, CALL, 4, fragment(" "), 1, fragment("\n")], {"progress": 5}, ("timeout", "progress")),
        ([4, b": ping\n\n", 1, b": ping\n\n"], {"first_output": 5}, ("timeout", "first_output")),
        ([4, CALL, 9, b": ping\n\n"], {"first_output": 5}, ("released", None)),
        ([4, b": ping\n\n"], {"progress": 5}, ("released", None)),
        ([5, b": ping\n\n"], {"progress": 5}, ("timeout", "progress")),
        ([CALL, 5, b": ping\n\n"], {"progress": 5, "total": 6}, ("timeout", "progress")),
        ([CALL, 5, fragment(" ")], {"total": 5}, ("timeout", "total")),
        ([CALL, 9999, b": ping\n\n"], {"progress": None}, ("released", None)),
    ],
)
def test_the_timeouts_are_checked_whenever_bytes_come(reads, timeouts, outcome):
    rest = (b"" if CALL in reads else CALL) + FINISH + DONE
    assert GuardDriver([OK, *reads, rest], timeouts=Timeouts(**timeouts)).run().outcome == outcome


@pytest.mark.parametrize(("silence", "failure"), [(4, None), (5, "timeout")])
def test_the_sdks_own_time_is_no_stall(silence, failure):
    attempt = [OK, TEXT, silence, b": ping\n\n", STOP + DONE]
    driver = GuardDriver(attempt, sdk_seconds=60, timeouts=Timeouts(progress=5)).run()
    assert driver.call.verdict.failure == failure


@pytest.mark.parametrize("dialect", ["chat", "messages"])
def test_an_sdk_gets_events_that_it_can_see_while_a_call_is_buffered(dialect):
    events = Answer(tool_calls=[("remove", {"path": "/var/tmp/old"})]).events(dialect)
    reads = [each for event in events[:4] for each in (1, event)]
    driver = GuardDriver([OK, *reads], spec={"dialect": dialect}).run()
    assert len(driver.filter_by_type(bytes)) >= 3
    assert b"ping" not in driver.delivered and b"remove" not in driver.delivered


def test_only_an_sdk_that_takes_keep_alives_gets_them_between_attempts():
    script = [OK], [OK], [OK], [BUSY]
    driver = GuardDriver(*script, retries=3).run()
    assert driver.story.endswith("send store headers end") and not driver.delivered
    driver = GuardDriver(*script, retries=3, keep_alives=True).run()
    assert driver.story.count("headers") == 1 and "sleep headers bytes sleep" in driver.story
    assert driver.story.endswith("bytes sleep number send store raise")


@pytest.mark.parametrize("failed", [[BUSY], [NO_CONNECTION]])
def test_once_the_sdk_has_a_head_the_guard_retries_for_it(failed):
    driver = GuardDriver([OK, 1, CALL], failed, COMPLETE, retries=2, keep_alives=True).run()
    assert (driver.outcome, driver.call.verdict.attempts) == (("released", None), 3)


@pytest.mark.parametrize(
    ("attempts", "moment", "failure"),
    [
        ([[OK, TEXT, CALL + FINISH + DONE]], bytes, "cancelled"),
        ([[OK, TEXT + CALL + FINISH + DONE]], bytes, "cancelled"),
        ([[OK, TEXT + b"data: {\n\n"]], bytes, "invalid_frame"),
        ([TRUNCATED, [OK, TEXT + b"data: {\n\n"]], bytes, "invalid_frame"),
        ([TRUNCATED], Sleep, "cancelled"),
    ],
    ids=["early", "after the proof", "after a failure", "after a later failure", "in a wait"],
)
def test_an_sdk_that_leaves_gets_no_tools(attempts, moment, failure):
    driver = GuardDriver(*attempts, COMPLETE, retries=2).run(
        cancel_at=lambda step: isinstance(step, moment)
    )
    (abandoned,) = driver.filter_by_type(Abandon)
    assert abandoned.last.verdict.failure == driver.call.verdict.failure == failure
    assert b"remove" not in driver.delivered and len(driver.filter_by_type(Send)) == len(attempts)


@pytest.mark.parametrize("observe", [False, True])
def test_the_time_to_output_runs_from_sending_to_the_first_output(observe):
    attempt = [1, OK, 1, b": ping\n\n", 1, TEXT, 1, TEXT, STOP + DONE]
    times = [
        GuardDriver(each, observe=observe).run().filter_by_type(StoreVerdict)
        for each in (attempt, [OK])
    ]
    assert [stored.seconds_to_output for (stored,) in times] == [3, None]


def test_only_a_models_rejected_attempt_is_kept_and_only_if_requested():
    def captures(*attempts, **options):
        driver = GuardDriver(*attempts, retries=2, **options).run()
        return [
            step.capture and step.capture.attempts for step in driver.filter_by_type(StoreVerdict)
        ]

    assert captures(TRUNCATED, TRUNCATED, COMPLETE, records_rejected=True) == [1, 2, None]
    assert captures(TRUNCATED, COMPLETE) == [None, None]
    assert captures([OK, b"Hello\n"], spec=NON_MODEL, records_rejected=True) == [None]
