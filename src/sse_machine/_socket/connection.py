"""One Responses socket: it routes each message to its lane, and applies limits and timeouts.

A driver gives it the messages of both directions, runs the `Steps` that it returns, and sends the
client what collects in `output`. The steps of `send` may interleave with the others, which must
run one at a time.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from itertools import chain

from .._dialects.encoder import ErrorNotice, build_error_notice, build_openai_error, encode
from .._downstream.errors import BAD_REQUEST
from .._transport.commands import NEVER
from .._types.enums import Cause, Failure
from .._types.options import CallOptions
from .call import CallSetup, RequestRefused, SocketCall, Steps
from .lane import Lane, OpenResponse
from .messages import (
    DELTA_TYPES,
    MAX_SHALLOW_BYTES,
    Envelope,
    Role,
    build_error,
    decode_address,
    parse_envelope,
)
from .requests import SocketRequest, assume_request, parse_request

_SIZE_CHECKS_PER_LIMIT = 1024  # so `Limits.socket_bytes` holds to about a thousandth
_MIN_CONSUMER_SECONDS = 0.01  # a shorter delay is not worth a visit to every lane


class SocketConnection:
    """`options` gives the timeouts and the socket's own limits.

    `set_up_call` returns `None` for a request that is to pass unvalidated, and must not return
    anything else for one that cannot be validated. It, and a record's first command, may raise
    `RequestRefused`.
    """

    def __init__(
        self,
        base_url: str,
        options: CallOptions,
        clock: Callable[[], float],
        set_up_call: Callable[[SocketRequest], CallSetup | None],
    ) -> None:
        self._base_url, self._clock, self._set_up_call = base_url, clock, set_up_call
        timeouts = replace(options.timeouts, connect=None)
        self._response_timeouts = replace(timeouts, idle=None)  # which is for the whole socket
        self._limits, self._observe = options.limits, options.observe
        self._idle_seconds = timeouts.idle or NEVER
        self._min_timeout_seconds: float = min(each or NEVER for each in asdict(timeouts).values())
        self.output: deque[bytes] = deque()
        self._deliver = _discard if options.observe else self.output.append
        self._lanes: dict[str | None, Lane] = {}
        self._command_count = self._reply_count = 0
        self._unchecked_size = 0  # of the messages since the buffered bytes were last summed
        self._size_check_interval = options.limits.socket_bytes // _SIZE_CHECKS_PER_LIMIT
        self._has_response = False  # or this may be an application's own socket
        self.is_closed = False
        self.last_read_at = self._clock()  # a driver that sees partial messages may set it too
        # When `check_timeouts` is due. No request that is sent meanwhile can time out sooner.
        self.wake_at = self.last_read_at + self._min_timeout_seconds

    @property
    def is_idle(self) -> bool:
        """Whether the client waits for no response."""
        return not any(lane.current or lane.expects_successor for lane in self._lanes.values())

    # The client's messages.

    def send(
        self, message: bytes, refusal: ErrorNotice | None = None
    ) -> Steps[OpenResponse | None]:
        """Call this before `message` is sent. Raises `RequestRefused` if it must not be, which
        holds for every request while there is a `refusal`."""
        if (request := parse_request(message, self._base_url)) is None:
            self._command_count += 1
            return None
        if refusal:
            raise RequestRefused(refusal)
        try:
            response = yield from self._open_response(request, is_requested=True)
        except RequestRefused:
            if self._observe:
                return None
            raise
        if self.is_idle:
            self.last_read_at = self._clock()
        yield from self._get_lane(request.stream_id).add(response)
        if self.is_closed:
            yield from self.withdraw(response)
        return response

    def withdraw(self, response: OpenResponse) -> Steps:
        """Cancel a response whose request could not be sent."""
        for lane in self._lanes.values():
            if response in lane.responses:
                lane.responses.remove(response)
        if response.call:
            yield from response.call.abandon()

    def refuse(self, message: bytes, notice: ErrorNotice) -> None:
        """Send an error for the request in `message`, after its lane's earlier responses."""
        request = parse_request(message, self._base_url)
        assert request
        error = _build_refusal(notice, request)
        lane = self._lanes.get(request.stream_id)
        last = lane.responses[-1] if lane and lane.responses else None
        if last and not last.is_discarded and len(last.refusals) < self._limits.socket_responses:
            last.refusals.append(error)
        else:
            self.output.append(error)

    # The server's messages.

    def receive(self, message: bytes) -> Steps | None:
        """This is on the hot path, and returns `None` if nothing remains to be done."""
        self.last_read_at = now = self._clock()
        self._unchecked_size += (size := len(message))
        if self._observe:
            self.output.append(message)
        if size > MAX_SHALLOW_BYTES or self._unchecked_size > self._size_check_interval:
            return self._route(message)
        try:
            address = decode_address(message)
        except ValueError, RecursionError:
            return self._route(message)
        lane = self._lanes.get(address.stream_id)
        if not (lane and (call := lane.streaming_call) and address.type in DELTA_TYPES):
            return self._route(message)
        call.feed(message, now)
        return lane.finish(lane.responses[0]) if call.machine.verdict else None

    def exclude_consumer_time(self, seconds: float) -> None:
        """The time that the client takes between reads counts only toward `Timeouts.total`."""
        if seconds >= _MIN_CONSUMER_SECONDS:
            self.last_read_at = min(self.last_read_at + seconds, self._clock())
            for _, _, call in self._list_current_calls():
                call.deadlines.exclude_consumer_time(seconds)

    def check_timeouts(self) -> Steps:
        """Call this from `wake_at` on. After an idle timeout, the driver must close the socket."""
        now = self._clock()
        idle_at = NEVER if self.is_idle else self.last_read_at + self._idle_seconds
        if now >= idle_at:
            yield from self.close(Failure.TIMEOUT, Cause.IDLE)
        for lane, response, call in self._list_current_calls():
            if cause := call.deadlines.check_expiry(now):
                yield from lane.fail(response, Failure.TIMEOUT, cause)
        wake_times = (call.deadlines.wake_at for _, _, call in self._list_current_calls())
        self.wake_at = min(now + self._min_timeout_seconds, idle_at, *wake_times)

    def close(self, failure: Failure | None, cause: Cause | None = None) -> Steps:
        """Reject every open response. `failure` is `None` if the upstream closed normally."""
        self.is_closed = True
        for lane, response in self._list_responses():
            yield from lane.fail(response, failure, cause)
        self._lanes.clear()

    def abandon(self) -> Steps:
        """The client has left. All records are submitted before the first wait."""
        self.is_closed = True
        calls = [response.call for _, response in self._list_responses() if response.call]
        self._lanes.clear()
        started = [(steps, next(steps, None)) for steps in map(SocketCall.abandon, calls)]
        for steps, first_wait in started:
            yield from chain(filter(None, [first_wait]), steps)

    def _route(self, message: bytes) -> Steps:
        if self.is_closed:
            return
        if (envelope := parse_envelope(message)) is None:
            yield from self._route_malformed(message)
        elif (role := envelope.role) is Role.OTHER:
            self._deliver(message)
        elif role is Role.REPLY:
            self._reply_count += envelope.is_first_reply and self._reply_count < self._command_count
            self._get_lane(envelope.stream_id).receive_reply(message, envelope)
        elif envelope.is_protocol_error and envelope.sequence_number is None:
            yield from self._route_error(self._get_lane(envelope.stream_id), message, envelope)
        else:
            yield from self._get_lane(envelope.stream_id).receive(message, envelope, role)
        if len(self._lanes) > self._limits.socket_lanes:
            self._evict_unused_lanes()
        if len(self._lanes) > self._limits.socket_lanes:  # the upstream opens lanes of its own
            yield from self.close(Failure.LIMIT_EXCEEDED)
        if self._unchecked_size > self._size_check_interval:
            yield from self._enforce_size_limit()

    def _route_malformed(self, message: bytes) -> Steps:
        """It names no lane, so it may be a lost part of any response. Some clients would parse it,
        so it is forwarded only if it cannot hold an event, or there has been no response."""
        may_be_event = b"{" in message and self._has_response
        firsts = [(lane, lane.responses[0]) for lane in self._lanes.values() if lane.responses]
        affected = [(lane, first) for lane, first in firsts if first.has_started or may_be_event]
        for lane, response in affected:
            yield from lane.receive_malformed(response, message)
        if not (affected or may_be_event):
            self._deliver(message)

    def _route_error(self, lane: Lane, message: bytes, envelope: Envelope) -> Steps:
        """An error with no sequence number may refer to a command, or a request that is queued."""
        first = lane.responses[0] if lane.responses else None
        is_waiting = first and not first.has_started
        sent_count = first.earlier_command_count if first and is_waiting else self._command_count
        is_reply = self._reply_count < sent_count
        self._reply_count += is_reply
        has_queued = len(lane.responses) > 1
        if first and first.ambiguous_error and has_queued and not is_reply:
            yield from lane.fail(first, None, None)  # two requests, and two errors
            yield from self._route_error(lane, message, envelope)
        elif first and (is_reply or (has_queued and not (is_waiting or first.is_discarded))):
            lane.receive_ambiguous_error(message, may_be_next_error=not is_reply)
        else:
            yield from lane.receive(message, envelope, Role.ERROR)

    # Responses, lanes and their limits.

    def _open_response(self, request: SocketRequest, is_requested: bool) -> Steps[OpenResponse]:
        self._check_capacity(request)
        call, self._has_response = None, True
        if setup := self._set_up_call(request):
            if is_requested and setup.options.observe != self._observe:
                self._toggle_observe()
            setup = replace(setup, options=replace(setup.options, observe=self._observe))
            call = SocketCall(request, setup, self._response_timeouts, self._deliver)
            yield from call.start()
        return OpenResponse(request, call, call is None, self._command_count)

    def _toggle_observe(self) -> None:
        """The guard's options may differ for each request on a socket that an SDK reuses."""
        if self._list_responses():
            raise ValueError("observe cannot change while the socket has open responses")
        self._observe = not self._observe
        self._deliver = _discard if self._observe else self.output.append
        self._lanes.clear()

    def _open_unrequested(self, request: SocketRequest) -> Steps[OpenResponse]:
        try:
            return (yield from self._open_response(request, is_requested=False))
        except RequestRefused as refused:
            self._deliver(_build_refusal(refused.notice, request))
            return OpenResponse(request, None)

    def _get_lane(self, stream_id: str | None) -> Lane:
        if (lane := self._lanes.get(stream_id)) is None:
            if len(self._lanes) >= self._limits.socket_lanes:
                self._evict_unused_lanes()
            request = assume_request(self._base_url, stream_id)
            lane = Lane(request, self._open_unrequested, self._deliver, self._clock)
            self._lanes[stream_id] = lane
        return lane

    def _evict_unused_lanes(self) -> None:
        self._lanes = {key: lane for key, lane in self._lanes.items() if lane.responses}

    def _check_capacity(self, request: SocketRequest) -> None:
        limits, responses = self._limits, [response for _, response in self._list_responses()]
        stream_ids = {request.stream_id, *(each.request.stream_id for each in responses)}
        needs = {
            "socket_lanes": len(stream_ids),
            "socket_responses": len(responses) + 1,
            "socket_bytes": self._sum_sizes() + request.size,
        }
        for name, need in needs.items():
            if need > (limit := getattr(limits, name)):
                reason = f"this request would take the socket past Limits.{name} ({limit})"
                raise RequestRefused(build_error_notice(BAD_REQUEST, "limit_exceeded", reason))

    def _enforce_size_limit(self) -> Steps:
        self._unchecked_size = 0
        calls = sorted(self._list_current_calls(), key=lambda each: each[2].buffered_size)
        while calls and self._sum_sizes() > self._limits.socket_bytes:
            lane, response, _ = calls.pop()
            yield from lane.fail(response, Failure.LIMIT_EXCEEDED, Cause.CONTENT_BYTES)

    def _sum_sizes(self) -> int:
        return sum(
            response.request.size + (response.call.buffered_size if response.call else 0)
            for _, response in self._list_responses()
        )

    def _list_responses(self) -> list[tuple[Lane, OpenResponse]]:
        return [(lane, each) for lane in self._lanes.values() for each in lane.responses]

    def _list_current_calls(self) -> Iterator[tuple[Lane, OpenResponse, SocketCall]]:
        for lane in list(self._lanes.values()):
            if (response := lane.current) and response.call:
                yield lane, response, response.call


def _build_refusal(notice: ErrorNotice, request: SocketRequest) -> bytes:
    return build_error(
        notice.status, encode({"error": build_openai_error(notice)}), request.stream_id
    )


def _discard(message: bytes) -> None:
    """Under `observe`, the client gets each message unchanged, and none of ours."""
