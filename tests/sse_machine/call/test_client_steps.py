"""When a client's call retries, and what it writes to its ledger and its captures."""

import pytest

from sse_machine import Restarted
from sse_machine._call.commands import Sleep
from sse_machine._stored.capture import CaptureWriter
from sse_machine.testing import Turn
from tests.sse_machine.transport.virtual import Run, build_client_call
from tests.support import ANSWER, REQUEST

TRUNCATED = Turn(ANSWER, marker=False)


@pytest.mark.parametrize(
    "failed", [TRUNCATED, Turn(status=503)], ids=["after text", "an error status"]
)
def test_a_client_retries_where_a_relay_could_not(failed):
    run = Run(failed, Turn(ANSWER), retries=1)
    assert (run.finish().state, len(run.requests)) == ("released", 2)
    assert run.filter_by_type(Sleep) == [Sleep(0.5)]


@pytest.mark.parametrize(("taken", "sleeps"), [(0.25, [Sleep(0.25)]), (0.5, []), (3, [])])
def test_the_callers_time_over_a_restart_counts_toward_the_wait(taken, sleeps):
    def respond(network, step):
        if isinstance(step, list) and any(isinstance(event, Restarted) for event in step):
            network.now += taken
        return ...

    run = Run(TRUNCATED, Turn(ANSWER), retries=1, answer=respond)
    assert run.finish().ok and run.filter_by_type(Sleep) == sleeps


def test_a_call_that_is_abandoned_may_stop_its_run():
    last = build_client_call(clock=float)[0].cancel().last
    assert (last.verdict.state, last.may_stop, last.will_retry) == ("cancelled", True, False)


def test_a_capture_is_opened_by_its_attempts_number_and_ends_at_a_cancel():
    captures = {}

    def open_capture(number):
        return captures.setdefault(number, CaptureWriter(number))

    build_client_call(REQUEST, open_capture, clock=float)[0].cancel()
    assert captures[1].take().splitlines()[1:] == [b'{"ending": "cancel", "cause": null}']
