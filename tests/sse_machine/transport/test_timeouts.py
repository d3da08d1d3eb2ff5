import pytest

from sse_machine import Cause, Request, Timeouts
from sse_machine._transport import commands as transport_commands
from sse_machine.testing import Answer, Turn
from tests.sse_machine.transport.virtual import Run
from tests.support import (
    ANSWER,
    BASE_URL,
    DONE,
    FINISH,
    STOP,
    call,
    chunk,
    fragment,
    split_into_bytes,
    text,
)

PING = b": ping\n\n"
ERROR = b'event: error\ndata: {"type":"error","error":{"type":"overloaded_error"}}\n\n'
TIMED_OUT = {
    "no head": (Turn(ANSWER, delay=999), {}, "idle", 300),
    "silence": (Turn(ANSWER, cut_at_event=4, ending="stall"), {}, "idle", 300),
    "comments": (Turn([call("{")], ending="pings", pace=20), {}, "progress", 600),
    "empty chunks": (Turn([call("{"), *[chunk()] * 99], pace=20), {}, "progress", 600),
    "empty fragments": (Turn([call("{"), *[fragment("")] * 99], pace=20), {}, "progress", 600),
    "a byte a second": (
        Turn(split_into_bytes(b"data: " + b"x" * 999), pace=1),
        {},
        "progress",
        600,
    ),
    "no output": (Turn([PING] * 99, pace=20), {"first_output": 50}, "first_output", 50),
    "blank arguments": (Turn([call("{"), *[fragment(" ")] * 99], pace=20), {}, "progress", 600),
    "valid but long": (Turn([text("a")] * 99, pace=20), {"total": 90}, "total", 90),
}


@pytest.mark.parametrize("http2", [False, True])
@pytest.mark.parametrize("name", TIMED_OUT)
def test_the_cause_names_the_timeout_that_fired(name, http2):
    turn, timeouts, cause, seconds = TIMED_OUT[name]
    run = Run(turn, http2=http2, timeouts=Timeouts(**timeouts))
    verdict = run.finish()
    assert (verdict.failure, verdict.cause, verdict.retryable) == ("timeout", cause, True)
    assert (run.network.now, run.network.open_links, verdict.tool_calls) == (seconds, 0, ())


@pytest.mark.parametrize(
    "output",
    [text("a"), chunk({"reasoning": "a"}), chunk({"audio": {"data": "AA"}})],
)
def test_any_output_resets_progress(output):
    assert Run(Turn([call(), *[output, PING, PING] * 5, FINISH + DONE], pace=190)).finish().ok


def test_the_wait_for_a_late_error_is_short():
    request = Request.streaming(BASE_URL, {"model": "m"}, dialect="messages")
    run = Run(Turn(Answer("Hi.", output_tokens=0), ending="stall"), request=request)
    assert (run.finish().ok, run.network.now) == (True, 1)


def run_with_trailer(writes, pace):
    """`writes` follow a stream that may still end in an error."""
    request = Request.streaming(BASE_URL, {"model": "m"}, dialect="messages")
    body = Answer("Hi", output_tokens=0).stream("messages")
    return Run(Turn([body, *writes], pace=pace), request=request)


def test_a_slow_caller_still_gets_a_late_error():
    run = run_with_trailer([ERROR], pace=0.2)
    assert run.finish(seconds_per_event=5).failure == "provider_error"


def test_a_late_error_that_arrives_slowly_is_read_to_its_end():
    run = run_with_trailer([ERROR[:1], ERROR[1:9], ERROR[9:20], ERROR[20:]], pace=0.8)
    assert run.finish().failure == "provider_error"


def test_keep_alives_do_not_prolong_the_wait_for_a_late_error_forever():
    run = run_with_trailer([PING] * 99, pace=0.5)
    assert run.finish().ok and 10 <= run.network.now < 11


def test_the_callers_time_does_not_count_toward_first_output():
    run = Run(Turn([PING, ANSWER.stream()], pace=0.1), timeouts=Timeouts(first_output=0.5))

    def pause_at_head(step):
        run.network.now += step == []
        return run.call.verdict

    run.advance_until(pause_at_head)
    assert run.call.verdict.ok and run.network.now >= 1


def test_none_is_no_bound():
    unbounded = Timeouts(connect=None, idle=None, progress=None)
    assert Run(Turn(ANSWER, delay=10**6, pace=10**6), timeouts=unbounded).finish().ok


def test_the_callers_time_counts_only_toward_total():
    turn = Turn([*[text("a"), PING] * 3, STOP + DONE], pace=1)
    assert Run(turn).finish(seconds_per_event=5000).ok
    verdict = Run(turn, timeouts=Timeouts(total=6000)).finish(seconds_per_event=5000)
    assert (verdict.cause, verdict.text) == ("total", "aa")


@pytest.mark.parametrize(
    "slow", [transport_commands.Resolve, transport_commands.Connect, transport_commands.StartTls]
)
@pytest.mark.parametrize(("total", "cause", "seconds"), [(None, "connect", 10), (3, "total", 3)])
def test_each_step_of_connecting_is_bounded(slow, total, cause, seconds):
    def respond(network, step):
        if not isinstance(step, slow):
            return ...
        network.now = step.deadline
        return Cause.CONNECT

    run = Run(Turn(ANSWER), answer=respond, timeouts=Timeouts(total=total))
    verdict = run.finish()
    assert (verdict.failure, verdict.cause, run.network.now) == ("timeout", cause, seconds)
    assert not run.requests
