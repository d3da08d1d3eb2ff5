"""The public decoder of event streams, for programs that have nothing to do with models.

It follows the WHATWG standard exactly, on the same framer that the machine uses.
"""

from msgspec import Struct

from .._types.limits import DEFAULT_LIMITS
from .framing import Mark
from .sse import Framer


class ServerSentEvent(Struct, frozen=True, gc=False):
    """One event. `id` and `retry` are the last that the stream has set."""

    event: str
    data: str
    id: str
    retry: int | None


class SSEDecoder:
    """A WHATWG event-stream decoder for any use. An unfinished last event is never returned."""

    __slots__ = ("_framer", "_id", "_oversize", "_retry")

    def __init__(self, *, event_bytes: int = DEFAULT_LIMITS.event_bytes) -> None:
        self._framer = Framer(event_bytes)
        self._id = ""
        self._retry: int | None = None
        self._oversize = False

    @property
    def retry(self) -> int | None:
        """The reconnection time in milliseconds, which a block without data may set too."""
        return self._retry

    def feed(self, data: bytes) -> list[ServerSentEvent]:
        """Return the events that `data` completes.

        An event above `event_bytes` raises `ValueError`, once those before it have been returned.
        """
        events: list[ServerSentEvent] = []
        if data and not self._oversize:
            for frame in self._framer.feed(data if type(data) is bytes else bytes(data)):
                if isinstance(frame, bytes):
                    text = frame.decode("utf-8", "replace")
                    events.append(ServerSentEvent("message", text, self._id, self._retry))
                elif frame[0] is Mark.OVERSIZE:
                    self._oversize = True
                    break
                else:
                    self._read_other(*frame, events)
        if self._oversize and not events:
            raise ValueError("an event is larger than event_bytes")
        return events

    def _read_other(self, name: bytes | Mark, value: bytes, events: list[ServerSentEvent]) -> None:
        text = value.decode("utf-8", "replace")
        if isinstance(name, bytes):
            event = name.decode("utf-8", "replace")
            events.append(ServerSentEvent(event, text, self._id, self._retry))
        elif name is Mark.ID and "\0" not in text:
            self._id = text
        elif name is Mark.RETRY and value.isdigit() and len(value) <= 100:  # `int` is slow on more
            self._retry = int(value)
