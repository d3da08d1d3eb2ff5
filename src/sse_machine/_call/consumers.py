"""Who receives a call's output: the caller of one of our clients, or a `Downstream`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Protocol

from .._downstream.attempt import Attempt, NewBody, Resumption
from .._downstream.downstream import Downstream, Mode
from .._downstream.live_events import LiveEvents
from .._downstream.states import Delivered
from .._http.head import ResponseHead, is_success
from .._response.machine import StreamMachine
from .._transport.commands import NEVER
from .._transport.exchange import ResponseReceiver
from .._types.enums import Cause, Failure
from .._types.events import ThinkingDelta
from .._types.options import CallOptions
from .._types.spec import CallSpec
from .._validator.verdict import Event, Restarted, Verdict, drop_bound_thinking


class Consumer(ResponseReceiver, Protocol):
    @property
    def verdict(self) -> Verdict | None:
        """The current attempt's."""

    @property
    def backoff_poll_seconds(self) -> float:
        """How often `poll_in_backoff` must be called."""

    def begin_attempt(self, machine: StreamMachine, attempt: Attempt, may_retry: bool) -> None: ...

    def get_delivered(self) -> Delivered: ...

    def restart(self, verdict: Verdict, following: Attempt) -> list[Any]:
        """Return the output that announces a retry."""

    def poll_in_backoff(self, now: float) -> list[Any]: ...

    def may_stop_run(self, verdict: Verdict) -> bool:
        """Return whether the ledger may stop the run, if `verdict` is not ok or is not stored."""

    def finish(self, verdict: Verdict) -> Iterable[list[Any]]:
        """Yield the last output, by the call's stored `verdict`."""


def build_event_consumer(spec: CallSpec, options: CallOptions) -> Consumer:
    is_joined = options.continue_text and options.retries and spec.streamed
    return JoinedEventConsumer(spec, options) if is_joined else EventConsumer()


class _Caller:
    """A client's caller needs no keep-alives, and is given no response unchanged."""

    poll_at = backoff_poll_seconds = NEVER
    is_passthrough = False

    def poll(self, now: float) -> list[Event]:
        return []

    poll_in_backoff = poll

    def may_stop_run(self, verdict: Verdict) -> bool:
        return True


class EventConsumer(_Caller):
    """Gives the machine's events to a client's caller. Nothing is buffered, because the caller can
    discard text: a `Restarted` event says to."""

    def begin_attempt(self, machine: StreamMachine, attempt: Attempt, may_retry: bool) -> None:
        self.machine, self._change = machine, attempt.change
        # These are the machine's own methods, so that a read pays for no further call.
        self.feed, self.end, self.fail = machine.feed, machine.end, machine.fail

    def begin(self, head: ResponseHead) -> list[Event]:
        events = self.machine.begin(head)
        if type(self._change) is Resumption and is_success(head) and not events:
            return self.machine.replay(self._change.events)
        return events

    @property
    def verdict(self) -> Verdict | None:
        verdict = self.machine.verdict
        return (
            drop_bound_thinking(verdict) if verdict and type(self._change) is NewBody else verdict
        )

    def get_delivered(self) -> Delivered:
        return Delivered(has_headers=True, is_replaceable=True)

    def restart(self, verdict: Verdict, following: Attempt) -> list[Event]:
        return [Restarted(verdict)]

    def finish(self, verdict: Verdict) -> Iterable[list[Event]]:
        return ([verdict],)


class JoinedEventConsumer(_Caller):
    """For `continue_text`. The attempts are joined as for an SDK."""

    def __init__(self, spec: CallSpec, options: CallOptions) -> None:
        self._events: list[Event] = []
        self._thinking: list[str] = []
        live_events = LiveEvents(self._events.append, may_void_text=False)
        self._downstream = Downstream(Mode.CLIENT, spec, options, float, live_events=live_events)

    def get_delivered(self) -> Delivered:
        return self._downstream.get_delivered()

    def begin_attempt(self, machine: StreamMachine, attempt: Attempt, may_retry: bool) -> None:
        self.machine, self._is_retry = machine, attempt.number > 1
        self._downstream.begin_attempt(machine, attempt, may_retry)

    def begin(self, head: ResponseHead) -> list[Event]:
        return self._take_events(self._downstream.begin(head))

    def feed(self, data: bytes) -> list[Event]:
        return self._take_events(self._downstream.feed(data))

    def end(self) -> list[Event]:
        return self._take_events(self._downstream.end())

    def fail(self, failure: Failure, cause: Cause | None = None) -> list[Event]:
        return self._take_events(self._downstream.fail(failure, cause))

    @property
    def verdict(self) -> Verdict | None:
        verdict = self._downstream.verdict
        if not (verdict and self._is_retry):
            return verdict
        return replace(verdict, thinking="".join(self._thinking))

    def restart(self, verdict: Verdict, following: Attempt) -> list[Event]:
        return self._take_events(self._downstream.restart(verdict, following))

    def finish(self, verdict: Verdict) -> Iterable[list[Event]]:
        batches = [*self._downstream.finish(verdict)] if verdict.ok else []
        return ([*self._take_events(batches), verdict],)

    def _take_events(self, _output: object) -> list[Event]:
        """The caller gets the live events in place of the downstream's output."""
        events, self._events[:] = self._events.copy(), []
        for event in events:
            if type(event) is ThinkingDelta:
                self._thinking.append(event.text)
            elif type(event) is Restarted:
                self._thinking.clear()
        return events
