"""Checks that a dialect's fast paths equal its general paths, and counts their frames."""

import random
from unittest.mock import create_autospec

from sse_machine import Limits, Policy, ResponseHead
from sse_machine._dialects import find_dialect
from sse_machine._dialects.encoder import Encoder
from sse_machine._dialects.parser import Parser
from sse_machine._types.spec import CallSpec
from tests.sse_machine.downstream.relaying import SteppedRelay
from tests.support import normalize_events


def build_relay(dialect, media_type="", limits=Limits(), base_url="http://h"):  # noqa: B008
    relay = SteppedRelay(CallSpec(dialect=dialect, base_url=base_url), (), Policy(), limits)
    relay.begin(ResponseHead(200, "1.1", {"content-type": media_type}))
    return relay


def run_relay(relay, reads):
    """Return a relay's output. The clock is frozen, so it has at most one keep-alive."""
    forwarded = b"".join(relay.feed(read, 0) for read in reads)
    relay.end()
    return forwarded + b"".join(relay.release(relay.verdict))


def _get_outcome(dialect, reads, options):
    machine, relay = build_relay(dialect, **options).machine, build_relay(dialect, **options)
    machine.listen(None)  # a relay checks its own limit only after each run of frames
    events = [event for read in reads for event in machine.feed(read)] + machine.end()
    turn = machine.verdict.ok and machine.verdict.to_messages()
    return normalize_events(events), turn, machine.get_output_counter(), run_relay(relay, reads)


def count_normalized_frames(monkeypatch, dialect, reads, **options):
    """How many frames the encoder had to parse before the verdict."""
    encoder = find_dialect(dialect).encoder
    spy = create_autospec(encoder.normalize, side_effect=encoder.normalize)
    monkeypatch.setattr(encoder, "normalize", spy)
    run_relay(build_relay(dialect, **options), reads)
    return spy.call_count


def count_fast_path_frames(monkeypatch, dialect, reads, **options):
    """How many frames `read_fast_path` took, after checking that taking none gives the same."""
    definition, taken = find_dialect(dialect), []
    fast_path = definition.parser.read_fast_path

    def count_frames(self, frames, start):
        stop = fast_path(self, frames, start)
        taken.append(stop - start)
        return stop

    with monkeypatch.context() as patch:
        patch.setattr(definition.parser, "read_fast_path", count_frames)
        expected = _get_outcome(dialect, reads, options)
        count = sum(taken) // 2  # the outcome reads the body twice
        patch.setattr(definition.encoder, "normalize_fast_path", Encoder.normalize_fast_path)
        assert _get_outcome(dialect, reads, options) == expected
        patch.setattr(definition.parser, "read_fast_path", Parser.read_fast_path)
        assert _get_outcome(dialect, reads, options) == expected
    return count


def count_random_fast_path_frames(monkeypatch, dialect, build_stream):
    """The same over seeded streams, read by the event or immediately, and some under a tight
    limit."""
    taken = 0
    for seed in range(150):
        rng = random.Random(seed)
        reads = rng.choice([list, lambda events: [b"".join(events)]])(build_stream(rng))
        limits = Limits(content_bytes=rng.choice([10**6, 10**6, rng.randint(200, 900)]))
        taken += count_fast_path_frames(monkeypatch, dialect, reads, limits=limits)
    return taken
