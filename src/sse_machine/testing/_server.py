"""A scripted server for one connection, with no socket: bytes in, actions out.

It answers in the dialect and the framing that each request's path names, and in chat's where the
path names none. The simulation and the provider on loopback both play this one server.
"""

from collections.abc import Callable, Iterator

from .._dialects import DEFAULT
from ._request import ReceivedRequest
from ._turn import Turn, build_body_writes, build_response_headers
from ._wires import Action, Hangup, Http1Wire, Http2Wire, ServerPause
from ._writing import BodyWriter

_PING_INTERVAL_SECONDS = 0.05
_INTERNAL_ERROR = 2


class ScriptedServer:
    def __init__(self, script: Callable[[ReceivedRequest], Turn], http2: bool) -> None:
        self._script = script
        self._wire = Http2Wire() if http2 else Http1Wire()

    def feed(self, data: bytes) -> bytes:
        """Take the client's bytes, and return what the protocol answers by itself."""
        return self._wire.feed(data)

    def actions(self) -> Iterator[Action]:
        """What to do next, for as long as the connection lasts."""
        while True:
            while not self._wire.requests:
                yield ServerPause(None)
            request = self._wire.requests.popleft()
            turn = self._script(request)
            if turn.delay:
                yield ServerPause(turn.delay)
            for action in self._play(
                turn, BodyWriter(request.dialect or DEFAULT, request.platform)
            ):
                yield action
                if self._wire.abandoned:
                    break

    def _play(self, turn: Turn, writer: BodyWriter) -> Iterator[Action]:
        wire, writes = self._wire, build_body_writes(turn, writer)
        headers = build_response_headers(turn, writer.stream_type, sum(map(len, writes)))
        yield wire.head(turn.status, headers, turn.framing)
        if turn.graceful_goaway:
            yield wire.goaway(0)
        for write in writes:
            yield from wire.data(write)
            if turn.pace:
                yield ServerPause(turn.pace)
        yield from self._end(turn, _build_keep_alive(turn, writer))

    def _end(self, turn: Turn, keep_alive: bytes) -> Iterator[Action]:
        wire = self._wire
        while turn.ending == "stall" or (turn.ending == "pings" and not keep_alive):
            yield ServerPause(None)
        while turn.ending == "pings":
            yield from wire.data(keep_alive)
            yield ServerPause(turn.pace or _PING_INTERVAL_SECONDS)
        if turn.ending == "reset":
            yield wire.reset()
        elif turn.ending in ("dirty", "goaway"):
            yield wire.goaway(_INTERNAL_ERROR) if turn.ending == "goaway" else b""
            yield Hangup()
        else:
            yield from wire.end(is_short=turn.ending == "short_length")


def _build_keep_alive(turn: Turn, writer: BodyWriter) -> bytes:
    """Padding for a non-streaming response, and the framing's comment for a stream."""
    comment = b" " if turn.whole else writer.framing.comment
    return comment.replace(b":", b": ping")
