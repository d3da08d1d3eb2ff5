"""One response's call on a socket: the same `Call` and `Downstream` as over HTTP.

Messages arrive unasked and for several responses, so they are pushed into the downstream, and the
call's generator runs only before the first message and after the verdict.
"""

from collections.abc import Callable, Generator
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any, override

from .._call.commands import READ, Commands, RecordCommand
from .._call.correction import Sent
from .._call.run import Call
from .._call.sources import LibrarySource
from .._dialects.encoder import ErrorNotice
from .._downstream.attempt import Attempt
from .._downstream.client_traits import ClientTraits
from .._downstream.downstream import Downstream, Mode
from .._downstream.errors import OK
from .._downstream.live_events import LiveEvents
from .._downstream.output import Output
from .._framing.messages import TERMINATOR, WEBSOCKET
from .._http.head import ResponseHead
from .._transport.deadlines import Deadlines
from .._transport.exchange import ResponseReceiver
from .._transport.runtime import Runtime
from .._types.limits import Timeouts
from .._types.options import CallOptions
from .._validator.verdict import Event
from .messages import add_stream_id, build_error
from .requests import SocketRequest

# What it yields is the driver's own: whatever a `Record` needs it to wait for.
type Steps[Result = None] = Generator[Any, None, Result]
type Record = Callable[[RecordCommand], Steps[Any]]

_HEAD = ResponseHead(OK, WEBSOCKET, ())


class RequestRefused(Exception):
    """A `response.create` must not be sent."""

    def __init__(self, notice: ErrorNotice) -> None:
        super().__init__(notice.message)
        self.notice = notice


@dataclass(frozen=True, slots=True)
class CallSetup:
    """What a driver supplies for one response. `record` performs its record commands."""

    options: CallOptions
    runtime: Runtime
    record: Record
    on_event: Callable[[Event], object] | None = None


class _SocketSource(LibrarySource):
    """Suspends the call until its machine has a verdict. Nothing is retried on a socket."""

    deadlines: Deadlines

    @override
    def read_response(
        self, attempt: Attempt, receiver: ResponseReceiver, deadlines: Deadlines
    ) -> Commands[list[Any]]:
        self.deadlines = deadlines
        receiver.begin(_HEAD)
        yield READ
        return []

    @override
    def read_remainder(self) -> Commands:
        yield from ()


class SocketCall:
    """`deliver` takes each message for the client."""

    def __init__(
        self,
        request: SocketRequest,
        setup: CallSetup,
        timeouts: Timeouts,
        deliver: Callable[[bytes], object],
    ) -> None:
        options, runtime = replace(setup.options, retries=0, timeouts=timeouts), setup.runtime
        if not request.has_output:
            options = replace(options, policy=replace(options.policy, require_answer=False))
        self._stream_id, self._record, self._deliver = request.stream_id, setup.record, deliver
        self._downstream = downstream = Downstream(
            Mode.RELAY,
            request.spec,
            options,
            runtime.clock,
            traits=ClientTraits(is_sdk=True, accepts_placeholders=options.hold != "tools"),
            live_events=LiveEvents(setup.on_event, may_void_text=True) if setup.on_event else None,
        )
        self._source = _SocketSource(partial(Sent, (), "", b""), runtime.clock)
        self._call = Call(request.spec, self._source, downstream, options, runtime)
        self._commands = self._call.run()
        self._partial_event: list[bytes] = []  # a batch of the backlog may end inside an event
        self._is_finishing = False
        self._has_timeouts = any(astuple(options.timeouts))
        self.machine = self._call.machine

    @property
    def buffered_size(self) -> int:
        parsed = self.machine.parsed
        content_size = parsed.limits.content_bytes - parsed.budget.remaining_bytes
        return content_size + self._downstream.filter.buffer.size

    def start(self) -> Steps:
        """Number the attempt. Raises `RequestRefused` if the request must not be sent."""
        try:
            yield from self._resume()
        except GeneratorExit:
            next(self.abandon(), None)  # which submits its write before it waits
            raise
        if error := self._downstream.error:
            raise RequestRefused(error.notice)
        self.deadlines = self._source.deadlines

    def feed(self, message: bytes, now: float) -> None:
        """This is on the hot path."""
        if output := self._downstream.feed(message):
            if output == [message + TERMINATOR]:
                self._deliver(message)
            else:
                self._split(output)
        if self._has_timeouts or self.deadlines.seconds_to_output is None:
            self.deadlines.record_read(now)

    def finish(self) -> Steps[bytes | None]:
        """Store the verdict, and deliver what it releases. Return the error for a rejection."""
        if self._is_finishing:  # in the other direction's steps
            return None
        self._is_finishing = True
        yield from self._resume()
        error = self._downstream.error
        return build_error(error.notice.status, error.body, self._stream_id) if error else None

    def abandon(self) -> Steps:
        if self._call.verdict is None:
            yield from self._record(self._call.cancel(keeps_failure=True))

    def _resume(self) -> Steps:
        result = None
        while True:
            try:
                command, result = self._commands.send(result), None
            except StopIteration:
                return
            if isinstance(command, RecordCommand):
                result = yield from self._record(command)
            elif not isinstance(command, list):
                return
            elif not self._downstream.error:  # whose events are those for SSE
                self._split(command)

    def _split(self, output: list[Output]) -> None:
        for item in output:
            if type(item) is bytes and not self._downstream.is_passthrough:
                *endings, rest = item.split(TERMINATOR)
                for ending in endings:
                    event, stream_id = b"".join([*self._partial_event, ending]), self._stream_id
                    self._partial_event.clear()
                    self._deliver(event if stream_id is None else add_stream_id(event, stream_id))
                self._partial_event += filter(None, [rest])
