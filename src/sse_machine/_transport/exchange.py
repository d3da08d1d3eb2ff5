"""One attempt over our own HTTP connection: connect, send, read and follow redirects.

Its generators yield commands for a driver to perform. Whatever the network does, the machine
reaches a verdict, and the connection is closed or returned to the pool.
"""

from collections.abc import Generator
from typing import Any, Protocol

from .._http.outgoing import Outgoing
from .._response.machine import StreamMachine
from .._types.enums import Cause, Failure
from .._types.options import CallOptions
from .._wire.connection import Connection, Receiver
from .commands import NEVER, Checkin, Close, Idle, Signal, Transfer, TransportCommand
from .connect import Unreachable, get_idle_lifetime, open_connection, reuse
from .deadlines import Deadlines
from .hop import Hop
from .runtime import Runtime


class ResponseReceiver(Receiver, Protocol):
    """Feeds a response to `machine`. Each list that it returns is output for the consumer."""

    machine: StreamMachine
    poll_at: float  # when `poll` is next due

    @property
    def is_passthrough(self) -> bool:
        """Whether the body is being forwarded unchanged, and so must be read past the verdict."""

    def poll(self, now: float) -> list[Any]:
        """Return the keep-alive that is due, if any."""


class Exchange:
    def __init__(
        self,
        request: Outgoing,
        receiver: ResponseReceiver,
        deadlines: Deadlines,
        options: CallOptions,
        runtime: Runtime,
    ) -> None:
        self._receiver, self._deadlines = receiver, deadlines
        self._options, self._runtime, self._clock = options, runtime, runtime.clock
        self.hop = Hop(request, receiver, runtime, 0)

    def read_response(self) -> Generator[TransportCommand, Any, list[Any]]:
        """Yield output until the verdict, and return that of the last read.

        The first list is yielded, even if empty, once the final head has come. After that, an
        empty list asks the driver to let other tasks run.
        """
        receiver, runtime = self._receiver, self._runtime
        while True:
            hop = self.hop
            try:
                idle = yield from reuse(hop.pool_key, runtime.clock)
                connection = idle.connection if idle else (yield from self._connect())
            except Unreachable as error:
                self._fail_to_connect(error.cause)
                yield Close()
                return []
            self._connection, self._is_reused = connection, idle is not None
            connection.send_request(hop.sent, hop, self._options.limits.header_bytes)
            output = yield from self._read(stops_at_verdict=True)
            if not receiver.is_passthrough:
                yield self._release_connection()
            if hop.redirect is None:
                return output
            self.hop = Hop(hop.redirect, receiver, runtime, hop.redirect_count + 1)

    def read_remainder(self) -> Generator[TransportCommand, Any]:
        """Yield the rest of a body that is forwarded unchanged."""
        output = yield from self._read(stops_at_verdict=False)
        yield self._release_connection()
        yield output

    def _connect(self) -> Generator[TransportCommand, Any, Connection]:
        clock, origin = self._clock, self.hop.request.url.origin
        deadline = min(
            clock() + (self._options.timeouts.connect or NEVER), self._deadlines.total_at
        )
        return open_connection(origin, self.hop.proxy, self._runtime.http2, deadline, clock)

    def _fail_to_connect(self, cause: Cause) -> None:
        if cause is not Cause.CONNECT:
            self._receiver.fail(Failure.CONNECT_ERROR, cause)
        elif self._clock() >= self._deadlines.total_at:
            self._receiver.fail(Failure.TIMEOUT, Cause.TOTAL)
        else:
            self._receiver.fail(Failure.TIMEOUT, cause)

    def _release_connection(self) -> Checkin | Close:
        connection, verdict = self._connection, self._receiver.machine.verdict
        connection.detach_call()
        # After a terminal event the rest is read on the next use, so that the verdict never waits.
        may_end_soon = verdict and verdict.stream_complete and connection.is_mid_response
        if not (connection.reusable or may_end_soon):
            return Close()
        lifetime = get_idle_lifetime(self.hop.response_head)
        idle = Idle(connection, self._clock(), self._is_reused, lifetime)
        return Checkin(self.hop.pool_key, idle)

    def _read(self, stops_at_verdict: bool) -> Generator[TransportCommand, Any, list[Any]]:
        """Yield output until the hop is over, and return the last of it. This loop is hot."""
        connection, hop, receiver = self._connection, self.hop, self._receiver
        machine, deadlines, clock = receiver.machine, self._deadlines, self._clock
        transfer, has_head = Transfer(connection.data_to_send, NEVER), hop.response_head is not None
        deadlines.start_reading(now := clock())
        while True:
            if now >= deadlines.wake_at or now >= receiver.poll_at:
                if cause := deadlines.check_expiry(now):
                    return receiver.fail(Failure.TIMEOUT, cause)
                if keep_alive := receiver.poll(now):
                    yield keep_alive
                transfer.deadline = min(deadlines.wake_at, receiver.poll_at)
            if hop.pacer and hop.pacer.waiting:
                received, output = Signal.PROGRESS, hop.pacer.run_time_slice()
            elif type(received := (yield transfer)) is bytes:
                output = connection.feed(received)
            elif type(received) is list:
                output = received
            elif received is Signal.CLOSED:
                return connection.end()
            elif received is Signal.BROKEN:
                return connection.abort()
            else:
                output = []
            now = clock()
            if received is not Signal.NOTHING:
                deadlines.record_read(now)
            if hop.redirect or (
                machine.verdict and (stops_at_verdict or not receiver.is_passthrough)
            ):
                return output
            if output or (not has_head and hop.response_head):
                if not has_head:  # which may have started the receiver's timer
                    has_head, deadlines.wake_at = True, now
                    transfer.feed = None if hop.pacer else self._feed_between_commands
                yield output
                read_at, now = now, clock()
                deadlines.exclude_consumer_time(now - read_at)
            if hop.pacer and hop.pacer.waiting and received is Signal.PROGRESS:
                yield []  # between two turns

    def _feed_between_commands(self, data: bytes) -> tuple[list[Any], bool]:
        """`Transfer.feed`. This is hot."""
        connection, deadlines = self._connection, self._deadlines
        output = connection.feed(data)
        deadlines.record_read(now := self._clock())
        return output, not (
            self._receiver.machine.verdict
            or connection.may_have_data_to_send
            or now >= deadlines.wake_at
        )
