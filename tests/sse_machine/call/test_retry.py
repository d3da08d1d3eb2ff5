"""The backoff between two attempts."""

from itertools import pairwise

import pytest

from sse_machine import Restarted, Timeouts
from sse_machine._call.commands import Sleep
from sse_machine._call.retry import compute_backoff
from sse_machine.testing import Turn
from tests.sse_machine.transport.virtual import Run
from tests.support import ANSWER

TRUNCATED = Turn(ANSWER, marker=False)


def get_delays(turn, **options):
    """Return the delays of a call whose every attempt gets `turn`."""
    run = Run(turn, **options)
    verdict = run.finish()
    restarts = [event.verdict for event in run.events if isinstance(event, Restarted)]
    numbers = [0, *(each.attempts for each in (*restarts, verdict))]
    assert all(later == earlier + 1 for earlier, later in pairwise(numbers))
    assert verdict.attempts == len(run.requests)
    return [command.seconds for command in run.filter_by_type(Sleep)]


def test_the_backoff_doubles_from_half_a_second_to_eight():
    assert get_delays(TRUNCATED, retries=6) == pytest.approx([0.5, 1, 2, 4, 6.4, 6.4])
    with_jitter = [compute_backoff(number, 1) for number in (1, 2, 3, 4, 5, 2000)]
    assert with_jitter == [0.625, 1.25, 2.5, 5, 8, 8]


@pytest.mark.parametrize(("seconds", "expected"), [("60", [60, 60]), ("60.1", [])])
def test_the_providers_delay_is_kept_exactly_unless_it_is_over_a_minute(seconds, expected):
    turn = Turn(status=503, headers={"retry-after": seconds})
    assert get_delays(turn, retries=2, jitter=lambda: 1) == expected


@pytest.mark.parametrize(("total", "expected"), [(0.5, []), (1.5, [0.5]), (1.6, [0.5, 1])])
def test_no_backoff_reaches_the_total(total, expected):
    assert get_delays(TRUNCATED, retries=9, timeouts=Timeouts(total=total)) == expected


@pytest.mark.parametrize(
    ("turn", "retries"), [(Turn(ANSWER), 9), (Turn(status=400), 9), (TRUNCATED, 0)]
)
def test_only_a_retryable_failure_is_retried_and_only_on_request(turn, retries):
    assert get_delays(turn, retries=retries) == []
