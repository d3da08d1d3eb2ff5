"""A compressed body is read in short turns, with the same result as in one."""

import gzip
import random
import zlib
from itertools import count, pairwise
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sse_machine import ResponseHead, Timeouts
from sse_machine._call.commands import NumberAttempt, StoreVerdict
from sse_machine._transport import commands as transport_commands
from sse_machine._transport.pacing import TIME_SLICE_SECONDS, Pacer
from sse_machine.testing.strategies import splits
from tests.sse_machine.transport.virtual import build_client_call
from tests.support import DONE, FINISH, STOP, call, normalize_events, run_response, text

HEADERS = {"content-encoding": "gzip", "transfer-encoding": "chunked"}
HEAD = b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ntransfer-encoding: chunked\r\n\r\n"
TEXT = text("a") * 20_000


def run_call(
    body, ending, tick=TIME_SLICE_SECONDS, close=transport_commands.Signal.CLOSED, **options
):
    """The lists of events and the verdict. The response comes in one read, and then a close."""
    ticks = count(0, tick)
    commands = build_client_call(clock=ticks.__next__, **options)[0].run()
    compressed = gzip.compress(body)
    reads = iter([HEAD + b"%x\r\n%b\r\n" % (len(compressed), compressed) + ending, close])
    lists, result = [], None
    while not isinstance(step := commands.send(result), StoreVerdict):
        result = isinstance(step, NumberAttempt) or None
        if isinstance(step, list):
            lists.append(step)
        elif isinstance(step, transport_commands.Resolve):
            result = [step.host]
        elif isinstance(step, transport_commands.Transfer):
            result = next(reads)
    return lists, step.verdict


def fail_read(machine):
    return machine.fail("read_error")


@pytest.mark.parametrize(
    ("tail", "ending", "state"),
    [
        (call() + FINISH + DONE, b"0\r\n\r\n", "released"),
        (STOP, b"0\r\n\r\n", "unconfirmed"),
        (call(), b"junk\r\n", "rejected"),
        (call(), b"", "rejected"),
    ],
)
def test_a_gzip_burst_is_read_in_turns_with_a_pause_after_each(tail, ending, state):
    lists, verdict = run_call(TEXT + tail, ending)
    assert verdict.state == state and max(map(len, lists)) < 1000
    assert not any(all(pair) for pair in pairwise(lists[:-1]))
    options = {"ending": fail_read} if state == "rejected" else {}
    expected = run_response(
        [gzip.compress(TEXT + tail)], head=ResponseHead(200, "1.1", HEADERS), **options
    )
    events = [event for each in lists for event in each]
    assert normalize_events([*events, verdict]) == normalize_events(expected)


def test_a_reset_waits_for_the_body_that_came_before_it():
    _, verdict = run_call(TEXT + call(), b"", close=transport_commands.Signal.BROKEN)
    assert (verdict.failure, len(verdict.text), verdict.tool_calls) == ("read_error", 20_000, ())


def get_slices(reads):
    """The slices that a receiver is given, one for each turn."""
    receiver = Mock(**{"feed.return_value": []})
    pacer = Pacer(receiver, count().__next__)
    for read in reads:
        pacer.feed(read)
        while pacer.waiting:
            pacer.run_time_slice()
    return [each.args[0] for each in receiver.feed.call_args_list]


def test_a_slice_is_as_large_as_its_decompressed_size_allows():
    noise = random.Random(0).randbytes(100_000)
    compressed = gzip.compress(noise + bytes(1_000_000) + noise)
    slices, decompressor = get_slices([compressed]), zlib.decompressobj(31)
    sizes = [len(decompressor.decompress(each)) for each in slices]
    assert decompressor.eof and all(24_000 < size < 42_000 for size in sizes[:-1])


MEMBERS = [gzip.compress(body, mtime=0) for body in (b"", text("a") * 2000, call(), DONE)]


@given(st.lists(st.sampled_from(MEMBERS) | st.binary(min_size=1), min_size=1), st.data())
def test_any_gzip_data_and_split_reaches_the_receiver_unchanged(parts, data):
    reads = data.draw(splits(b"".join(parts)))
    assert b"".join(get_slices(reads)) == b"".join(parts)


def test_each_gzip_member_is_sliced_and_a_fault_ends_the_slicing():
    assert len(get_slices([MEMBERS[1] * 3])) == 3 * len(get_slices([MEMBERS[1]])) > 3
    assert get_slices([MEMBERS[0] + b"junk" + MEMBERS[1]]) == [MEMBERS[0], b"junk" + MEMBERS[1]]


def test_quick_work_needs_no_pause():
    lists, verdict = run_call(TEXT + STOP + DONE, b"", tick=0)
    assert verdict.ok and [len(each) for each in lists if each] == [20_000]


def test_a_deadline_ends_a_burst_that_is_still_being_read():
    _, verdict = run_call(
        TEXT + call() + FINISH + DONE, b"", timeouts=Timeouts(total=40 * TIME_SLICE_SECONDS)
    )
    assert (verdict.failure, verdict.cause) == ("timeout", "total")
    assert 0 < len(verdict.text) < 20_000
