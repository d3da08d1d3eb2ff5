"""`Transfer.feed`, by which a driver serves a read without resuming the call."""

import gzip

import pytest

from sse_machine import Http2Connection, Request, StreamMachine, TextDelta
from sse_machine._transport.commands import Transfer
from sse_machine.testing import Answer, Turn
from tests import frames
from tests.sse_machine.transport.virtual import Run
from tests.support import ANSWER, BASE_URL, DONE, REQUEST, STOP, text


def run_with_feed(turn, **options):
    """Return the run, and for each read that `feed` served whether the transfer may continue."""
    results = []

    def answer(network, step):
        if not (isinstance(step, Transfer) and step.feed):
            return ...
        while type(received := type(network).perform(network, step)) is bytes:
            output, may_continue = step.feed(received)
            results.append(may_continue)
            if not may_continue:
                return output
            run.events += output
        return received

    run = Run(turn, answer=answer, **options)
    run.finish()
    return run, results


@pytest.mark.parametrize("http2", [False, True])
@pytest.mark.parametrize(
    "ending", [{}, {"cut_at_event": 4}, {"cut_at_event": 4, "ending": "stall"}]
)
def test_the_events_and_the_time_are_those_of_the_plain_path(http2, ending):
    turn = Turn(ANSWER, pace=1, **ending)
    (run, results), plain = run_with_feed(turn, http2=http2), Run(turn, http2=http2)
    assert (run.call.verdict.to_dict(), run.events) == (plain.finish().to_dict(), plain.events)
    assert run.network.now == plain.network.now and True in results


def test_only_the_verdict_resumes_the_call():
    run, results = run_with_feed(Turn([*[text("a")] * 5, STOP + DONE], pace=1))
    assert run.events == [TextDelta("a")] * 5
    assert len(results) >= 5 and all(results[:-1]) and not results[-1]


def test_the_wait_for_a_late_error_resumes_the_call():
    request = Request.streaming(BASE_URL, {"model": "m"}, dialect="messages")
    events = Answer("Hi", output_tokens=0).events("messages")
    run, results = run_with_feed(Turn(events, pace=1, ending="stall"), request=request)
    assert run.call.verdict.ok and not results[-1] and run.network.now < len(events) + 3


def test_a_compressed_body_is_always_read_by_the_call():
    body = gzip.compress(text("a") + STOP + DONE)
    turn = Turn([body[:20], body[20:]], pace=1, headers={"content-encoding": "gzip"})
    run, results = run_with_feed(turn)
    assert run.call.verdict.ok and results == []


def test_http2_says_when_a_read_may_need_a_reply():
    connection = Http2Connection()
    connection.start(StreamMachine(REQUEST))
    connection.feed(frames.OK + frames.body(b"\n"))
    replies = []
    for read in [frames.A_PING, *[frames.body(b":" + b"x" * 16_000 + b"\n")] * 70]:
        connection.data_to_send()
        connection.feed(read)
        replies.append((connection.may_have_data_to_send, bool(connection.data_to_send())))
    assert replies[0] == (True, True) and replies.count((True, True)) == 2
    assert (False, True) not in replies and replies.count((False, False)) > 60
