"""Captures in memory: their compression, their limits and their shared budget."""

import random

from sse_machine._stored import buffered_capture
from sse_machine._stored.buffered_capture import BufferedCapture, CaptureBudget

MEBIBYTE = 1 << 20
INCOMPRESSIBLE = random.Random(0).randbytes(300_000)


def create_capture(budget, *lines, may_resume=False):
    capture = BufferedCapture(1, budget, may_resume=may_resume)
    for line in lines:
        capture.add_line(line)
    return capture


def test_lines_are_compressed_and_read_back_unchanged():
    budget, lines = CaptureBudget(), [b'{"read": "%200d"}\n' % index for index in range(5000)]
    capture = create_capture(budget, *lines)
    assert capture.read() == capture.read() == b"".join(lines)
    assert 0 < budget.used_bytes < len(capture.read()) / 10


def test_only_the_capture_that_exceeds_the_budget_is_discarded():
    budget = CaptureBudget(MEBIBYTE)
    *kept, discarded = [create_capture(budget, INCOMPRESSIBLE, b"end") for _ in range(3)]
    assert [(each.read(), each.overflow) for each in kept] == [(INCOMPRESSIBLE + b"end", None)] * 2
    assert discarded.read() == b"" and "budget of 1 MiB" in discarded.overflow
    assert 600_000 < budget.used_bytes < 610_000


def test_a_part_of_the_budget_is_reserved_for_resumption():
    budget = CaptureBudget(MEBIBYTE)
    captures = [
        create_capture(budget, INCOMPRESSIBLE, may_resume=may_resume)
        for may_resume in (False, False, False, True, True)
    ]
    assert [bool(each.read()) for each in captures] == [True, True, False, True, False]


def test_one_capture_is_limited_by_its_uncompressed_size(monkeypatch):
    monkeypatch.setattr(buffered_capture, "MAX_CAPTURE_BYTES", MEBIBYTE)
    budget = CaptureBudget()
    capture = create_capture(budget, bytes(MEBIBYTE))
    assert not capture.overflow
    capture.add_line(bytes(MEBIBYTE))
    assert (capture.overflow, budget.used_bytes) == ("its capture is over 1 MiB", 0)


def test_a_capture_that_is_not_saved_or_is_collected_releases_its_bytes():
    budget = CaptureBudget()
    capture = create_capture(budget, INCOMPRESSIBLE)
    assert (capture.finalize(is_saved=False), budget.used_bytes) == (None, 0)
    create_capture(budget, INCOMPRESSIBLE)
    assert budget.used_bytes == 0


def test_a_cancellation_does_not_discard_a_capture_that_is_being_saved():
    capture = create_capture(CaptureBudget(), INCOMPRESSIBLE)
    assert capture.finalize(is_saved=True) is capture
    assert (capture.finalize(is_saved=False), capture.read()) == (None, INCOMPRESSIBLE)
