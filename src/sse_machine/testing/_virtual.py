"""Performs a call's network steps against a scripted server, with no socket and no real time."""

from collections.abc import Callable
from typing import Any

from .._transport import commands
from .._transport.commands import Signal
from .._types.enums import Cause
from ._request import ReceivedRequest
from ._server import ScriptedServer
from ._turn import Turn
from ._wires import Hangup, ServerPause


class VirtualNetwork:
    """`read_size` gives the size of each read. Every connection is new, and none is kept."""

    def __init__(
        self,
        script: Callable[[ReceivedRequest], Turn],
        *,
        http2: bool,
        read_size: Callable[[], int],
        refuses_connection: Callable[[], bool] = bool,
    ) -> None:
        self.now = 0.0
        self.open_links = 0
        self._script = script
        self._http2 = http2
        self._read_size = read_size
        self._refuses_connection = refuses_connection

    def perform(self, step: commands.TransportCommand) -> Any:
        if isinstance(step, commands.Transfer):
            return self._transfer(step)
        if isinstance(step, commands.Resolve):
            return [step.host]
        if isinstance(step, commands.Connect):
            if self._refuses_connection():
                return Cause.NETWORK
            self.open_links += 1
            self._accept(http2=False)
        elif isinstance(step, commands.StartTls) and self._http2 and "h2" in step.protocols:
            self._accept(http2=True)
            return "h2"
        elif isinstance(step, commands.Close | commands.Checkin):
            self.open_links = max(0, self.open_links - 1)  # a failed connection is closed too
        return None

    def _accept(self, http2: bool) -> None:
        self._server = ScriptedServer(self._script, http2)
        self._actions = self._server.actions()
        self._in_flight = b""
        self._paused_until = self.now
        self._ending: Signal | None = None

    def _transfer(self, step: commands.Transfer) -> bytes | Signal:
        if (sent := step.source()) and not self._ending:
            self._in_flight += self._server.feed(sent)
        size = self._read_size()
        while len(self._in_flight) < size and not self._ending:
            if self._paused_until > self.now:
                if self._in_flight or self._paused_until > step.deadline:
                    break
                self.now = self._paused_until
            action = next(self._actions)
            if isinstance(action, Hangup):
                self._ending = Signal.BROKEN if action.reset else Signal.CLOSED
            elif not isinstance(action, ServerPause):
                self._in_flight += action
            elif action.seconds is None:
                break
            else:
                self._paused_until = self.now + action.seconds
        received, self._in_flight = self._in_flight[:size], self._in_flight[size:]
        if not (received or self._ending):
            self.now = step.deadline
        return received or self._ending or Signal.NOTHING
