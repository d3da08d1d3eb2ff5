"""A lane's open responses, in order, and which of them a server's message belongs to.

Most events name no response, so order is all there is to go by. Wherever that is ambiguous, a
tool call still leaves only through a verdict.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from .._types.enums import Cause, Failure
from .call import SocketCall, Steps
from .messages import STEER_ACCEPTED, STEER_PENDING, Envelope, Role, extract_provider_error
from .requests import SocketRequest


@dataclass(eq=False, slots=True, repr=False)
class OpenResponse:
    """A response whose terminal event has not come.

    After a rejection it has no `call`, and its remaining events are discarded. Nor has one that
    `is_unvalidated`, whose events are forwarded.
    """

    request: SocketRequest
    call: SocketCall | None
    is_unvalidated: bool = False
    earlier_command_count: int = 0  # of the commands that the client sent before this request
    id: object = None
    has_started: bool = False
    has_start_event: bool = False
    # An error that the client has received, and that may have been about another of its messages.
    # It ended this response if no event of the response follows.
    ambiguous_error: bytes | None = None
    may_be_next_error: bool = False  # no command explains it, so else it ended the next response
    refusals: list[bytes] = field(default_factory=list)  # of later requests, sent after its end

    @property
    def is_discarded(self) -> bool:
        return not (self.call or self.is_unvalidated)


class Lane:
    """`open_response` starts a response that has no `response.create`. `deliver` takes each
    message for the client."""

    def __init__(
        self,
        request: SocketRequest,
        open_response: Callable[[SocketRequest], Steps[OpenResponse]],
        deliver: Callable[[bytes], object],
        clock: Callable[[], float],
    ) -> None:
        self.request = request  # of the latest response, whose successor inherits it
        self._open_response, self._deliver, self._clock = open_response, deliver, clock
        self.responses: deque[OpenResponse] = deque()
        self.streaming_call: SocketCall | None = None  # the one that any delta certainly is for
        self.expects_successor = False
        self._ended_id: object = None
        self._was_rejected = self._has_provider_error = False  # the latest response to end

    @property
    def current(self) -> OpenResponse | None:
        """The response that the client waits for."""
        return next((each for each in self.responses if not each.is_discarded), None)

    def add(self, response: OpenResponse) -> Steps:
        """A client that sends a request after an error has taken the error for its last one's."""
        self.responses.append(response)
        first = self.responses[0]
        if first.ambiguous_error and not first.has_started:
            yield from self._end_by_ambiguous_error(first, first.ambiguous_error)

    def receive_reply(self, message: bytes, envelope: Envelope) -> None:
        if envelope.type.startswith("response.steer."):
            self.expects_successor = envelope.type == STEER_ACCEPTED
        if not (envelope.type == STEER_PENDING and self._was_rejected):  # it lists the calls
            self._deliver(message)

    def receive_ambiguous_error(self, message: bytes, may_be_next_error: bool) -> None:
        first, self.streaming_call = self.responses[0], None
        first.ambiguous_error, first.may_be_next_error = message, may_be_next_error
        self._deliver(message)

    def receive(self, message: bytes, envelope: Envelope, role: Role) -> Steps:
        yield from self._advance(envelope, role)
        first = self.responses[0] if self.responses else None
        is_late = role is Role.TERMINAL and not (first and first.has_started)
        if is_late and self._ended_id and envelope.response_id == self._ended_id:
            # `response.failed` follows an `error`, and some clients read only that.
            if self._has_provider_error and (error := extract_provider_error(message, envelope)):
                self._deliver(error)
            return
        is_successor = role is Role.START and self.expects_successor
        if (is_successor and not (first and first.has_started)) or (
            first is None and role in (Role.START, Role.TERMINAL)
        ):
            first, self.expects_successor = (yield from self._open_response(self.request)), False
            self.responses.appendleft(first)
        if first:
            yield from self._feed(first, message, envelope, role)
        elif not envelope.may_have_call:
            self._deliver(message)

    def receive_malformed(self, response: OpenResponse, message: bytes) -> Steps:
        if response.call:
            response.call.feed(message, self._clock())
            if response.call.machine.verdict:
                yield from self.finish(response)

    def fail(self, response: OpenResponse, failure: Failure | None, cause: Cause | None) -> Steps:
        """Reject a response that the upstream has not ended. `None` stands for a clean close."""
        if response.ambiguous_error:
            yield from self._end_by_ambiguous_error(response, response.ambiguous_error)
        elif call := response.call:
            call.machine.fail(failure, cause) if failure else call.machine.end()
            yield from self.finish(response)

    def finish(
        self, response: OpenResponse, provider_error: bytes | None = None, is_sent: bool = False
    ) -> Steps:
        """Give the client the end of `response`, unless that `is_sent`."""
        self.streaming_call = None
        if response.call:
            error = yield from response.call.finish()
            self._was_rejected, self._has_provider_error = bool(error), bool(provider_error)
            if error and not is_sent:
                self._deliver(provider_error or error)
        response.call, response.is_unvalidated = None, False
        for refusal in response.refusals:
            self._deliver(refusal)
        response.refusals.clear()
        if (current := self.current) and current.call and not current.has_started:
            current.call.deadlines.start_reading(self._clock())

    def _advance(self, envelope: Envelope, role: Role) -> Steps:
        """End the first response if this message shows that its terminal event will never come."""
        if not self.responses:
            return
        first, has_next = self.responses[0], len(self.responses) > 1
        if role is Role.START and first.has_start_event:
            is_over = has_next or self.expects_successor or bool(first.ambiguous_error)
        else:
            is_request_error = role is Role.ERROR and envelope.sequence_number is None
            is_over = is_request_error and has_next and first.is_discarded and first.has_started
        if is_over:
            yield from self.fail(first, None, None)
            self._remove(first)
        elif error := first.ambiguous_error:
            first.ambiguous_error = None
            if first.may_be_next_error and has_next:
                yield from self._end_by_ambiguous_error(self.responses[1], error)

    def _feed(
        self, response: OpenResponse, message: bytes, envelope: Envelope, role: Role
    ) -> Steps:
        self.request, call = response.request, response.call
        response.id = envelope.response_id or response.id
        response.has_start_event |= role is Role.START
        response.has_started |= bool(role is Role.START or envelope.item or envelope.delta)
        is_last = role in (Role.TERMINAL, Role.ERROR)
        if call:
            call.feed(message, self._clock())
            if is_last:
                call.machine.end()  # which does nothing if the parser knows this event as terminal
        elif response.is_unvalidated:
            self._deliver(message)
        if is_last:
            yield from self.finish(response, extract_provider_error(message, envelope))
            self._remove(response)
        elif call and call.machine.verdict:
            yield from self.finish(response)
        elif response.has_started:
            self.streaming_call = call

    def _end_by_ambiguous_error(self, response: OpenResponse, error: bytes) -> Steps:
        self._remove(response)
        if call := response.call:
            call.feed(error, self._clock())
        yield from self.finish(response, error, is_sent=True)

    def _remove(self, response: OpenResponse) -> None:
        if response in self.responses:
            self.responses.remove(response)
            self._ended_id = response.id
