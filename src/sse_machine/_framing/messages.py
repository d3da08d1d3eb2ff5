"""The framing of a WebSocket, where each message is one event and each read is one message."""

import re
from collections.abc import Sequence

from .framing import EventFrame, Frame, Framing, Mark

# The `http_version` of a head that selects this framing. No HTTP response can have it.
WEBSOCKET = "WEBSOCKET"
# Follows each encoded event. UTF-8 has no such byte.
TERMINATOR = b"\xff"
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}".encode()
_match_type = re.compile(rb'\{"type": ?"([\w.]{1,100})"').match


class MessageFramer:
    """Names an event that starts with its `type`, as SSE would, so the encoder need not."""

    __slots__ = ("_limit", "_name", "_prefix")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._prefix, self._name = b'{"type":""', b""  # of the last named event

    def feed(self, data: bytes) -> list[Frame]:
        if len(data) > self._limit:
            return [(Mark.OVERSIZE, b"")]
        if not data.startswith(self._prefix):
            if not (start := _match_type(data)):
                return [data]
            self._prefix, self._name = start[0], start[1]
        return [(self._name, data)]

    def end(self) -> list[Frame]:
        return []


def _encode(events: Sequence[EventFrame]) -> bytes:
    if len(events) == 1:  # nearly always
        event = events[0]
        data = event[1] if isinstance(event, tuple) else event
        return data.replace(TERMINATOR, _REPLACEMENT) + TERMINATOR
    return b"".join([_encode([event]) for event in events])


MESSAGES = Framing(media_type="", framer=MessageFramer, encode=_encode)
