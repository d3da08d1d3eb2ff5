"""The one options object of the clients, the guard and the proxy."""

import pytest

from sse_machine import Timeouts
from sse_machine._types.options import CallOptions


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"retries": -1}, ValueError, "retries must be a non-negative int, got -1"),
        ({"retries": "2"}, ValueError, "retries must be a non-negative int, got '2'"),
        ({"retries": True}, ValueError, "retries must be a non-negative int, got True"),
        ({"hold": "text"}, ValueError, "hold must be one of: tools, thinking, all; got 'text'"),
        ({"unjudged": None}, ValueError, "unjudged must be one of: auto, .*; got None"),
        ({"correct": 1}, TypeError, "correct must be a bool, got int"),
        ({"timeouts": 60}, TypeError, "timeouts must be a Timeouts, got int"),
        ({"policy": {}}, TypeError, "policy must be a Policy, got dict"),
    ],
)
def test_an_invalid_option_names_the_parameter_and_its_value(options, error_type, message):
    with pytest.raises(error_type, match=f"^{message}$"):
        CallOptions(**options)


def test_observe_keeps_only_the_timeouts_that_detect_a_dead_peer():
    options = CallOptions(retries=3, timeouts=Timeouts(idle=7, total=9), observe=True)
    expected = CallOptions(timeouts=Timeouts(idle=7, progress=None), observe=True)
    assert options.apply_observe() == expected
