"""The events that wait for a verdict, in memory that does not grow with their count.

Each event of a stream repeats an envelope that is fifty times the size of its token, so a long
response that is buffered unchanged would exceed the content limit although its text is small. What
is kept, and so where the limit is exceeded, never depends on how the reads were split.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence

from .._framing.framing import EventFrame, NamedEvent, to_named_event

_EVENT_OVERHEAD_BYTES = 100  # Python's memory for each event, so that tiny ones are bounded too
_MAX_VERBATIM_BYTES = 256 * 1024  # beyond this, argument deltas are dropped and rebuilt at the end
_BATCH_BYTES = 256 * 1024
_START_EVENT_COUNT = 8

Encode = Callable[[Sequence[EventFrame]], bytes]


class Backlog:
    """The events before the first tool fragment, while they may not be forwarded. They need no more
    rewriting, but for the first few, so they are kept encoded and then compressed."""

    __slots__ = ("_batches", "_recent", "size", "start_events")

    def __init__(self) -> None:
        self.start_events: Sequence[NamedEvent] = ()
        self._batches: list[bytes] = []
        self._recent = bytearray()
        self.size = 0  # the memory that it takes

    def add(self, events: Sequence[EventFrame], encode: Encode) -> None:
        remaining_count = _START_EVENT_COUNT - len(self.start_events)
        start_events, data = (
            [*map(to_named_event, events[:remaining_count])],
            encode(events[remaining_count:]),
        )
        self.start_events = [*self.start_events, *start_events]
        self._recent += data
        self.size += _sum_sizes(start_events) + len(data)
        while len(self._recent) >= _BATCH_BYTES:
            self._batches.append(zlib.compress(self._recent[:_BATCH_BYTES], zlib.Z_BEST_SPEED))
            self.size += len(self._batches[-1]) - _BATCH_BYTES
            del self._recent[:_BATCH_BYTES]

    def drain(self, encode: Encode) -> Iterator[bytes]:
        start_events, batches, recent = self.start_events, self._batches, bytes(self._recent)
        self.start_events, self._batches, self._recent, self.size = (), [], bytearray(), 0
        if start_events:
            yield encode(start_events)
        yield from map(zlib.decompress, batches)
        if recent:
            yield recent


class CallEvents:
    """The first tool fragment and all after it. The machine has each call's arguments already, so
    the events that bring nothing else need not be kept."""

    __slots__ = ("_is_argument_delta", "events", "size")

    def __init__(self, is_argument_delta: Callable[[bytes, bytes], bool]) -> None:
        self._is_argument_delta = is_argument_delta
        self.events: list[NamedEvent] = []
        self.size = 0

    def add(self, events: Sequence[EventFrame]) -> None:
        size, keep = self.size, self.events.append
        for event in events:
            name, data = named = (b"", event) if isinstance(event, bytes) else event
            if size < _MAX_VERBATIM_BYTES or not self._is_argument_delta(name, data):
                keep(named)
                size += len(name) + len(data) + _EVENT_OVERHEAD_BYTES
        self.size = size

    def take(self) -> list[NamedEvent]:
        events, self.events, self.size = self.events, [], 0
        return events


def _sum_sizes(events: Sequence[NamedEvent]) -> int:
    return sum(len(name) + len(data) + _EVENT_OVERHEAD_BYTES for name, data in events)
