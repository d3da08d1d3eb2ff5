"""Where a call's responses come from: our own connections, or the HTTP library under an SDK."""

from collections.abc import Callable, Iterable
from copy import replace
from typing import Any, Protocol

from .._downstream.attempt import Attempt, NewBody, Resumption
from .._http.outgoing import Outgoing
from .._transport.deadlines import Deadlines
from .._transport.exchange import Exchange, ResponseReceiver
from .._transport.runtime import Runtime
from .._types.enums import Failure
from .._types.options import CallOptions
from .commands import DISCARD, READ, Command, Commands, Send
from .correction import STALE_HEADERS, Sent


class Source(Protocol):
    def get_request(self) -> Sent:
        """Return the request of the first attempt."""

    def read_response(
        self, attempt: Attempt, receiver: ResponseReceiver, deadlines: Deadlines
    ) -> Commands[list[Any]]:
        """Send the request, yield output until the verdict, and return that of the last read."""

    def read_remainder(self) -> Commands:
        """Yield the rest of a body that is forwarded unchanged."""

    def discard_response(self) -> Iterable[Command]:
        """Free the response of an attempt that another will follow."""


class NetworkSource:
    """For the clients and the proxy."""

    def __init__(self, request: Outgoing, options: CallOptions, runtime: Runtime) -> None:
        self._request, self._options, self._runtime = request, options, runtime
        self.exchange: Exchange | None = None  # of the current attempt

    def get_request(self) -> Sent:
        return Sent(self._request.headers, self._request.url.query, self._request.content)

    def read_response(
        self, attempt: Attempt, receiver: ResponseReceiver, deadlines: Deadlines
    ) -> Commands[list[Any]]:
        request = _apply_change(self._request, attempt.change) if attempt.change else self._request
        self.exchange = Exchange(request, receiver, deadlines, self._options, self._runtime)
        return self.exchange.read_response()

    def read_remainder(self) -> Commands:
        assert self.exchange
        return self.exchange.read_remainder()

    def discard_response(self) -> Iterable[Command]:
        return ()  # the exchange has released its connection


def _apply_change(request: Outgoing, change: NewBody | Resumption) -> Outgoing:
    headers = tuple(pair for pair in request.headers if pair[0] not in STALE_HEADERS)
    if isinstance(change, NewBody):
        return replace(request, headers=headers, content=change.content)
    url = replace(request.url, path=request.url.path + change.path_suffix, query=change.query)
    return replace(request, url=url, headers=headers, content=b"", method="GET")


class LibrarySource:
    """For the guard. `get_request` is called only if a retry changes the request."""

    def __init__(self, get_request: Callable[[], Sent], clock: Callable[[], float]) -> None:
        self._get_library_request, self._clock = get_request, clock
        self._request: Sent | None = None

    def get_request(self) -> Sent:
        self._request = self._request or self._get_library_request()  # which a retry may replace
        return self._request

    def read_response(
        self, attempt: Attempt, receiver: ResponseReceiver, deadlines: Deadlines
    ) -> Commands[list[Any]]:
        """This loop is hot. A read cannot be interrupted, so the deadlines are checked whenever
        bytes come, and silence is left to the library's own read timeout."""
        self._receiver, machine, clock = receiver, receiver.machine, self._clock
        head = yield Send(attempt.change)
        output = receiver.fail(head) if isinstance(head, Failure) else receiver.begin(head)
        deadlines.start_reading(now := clock())
        while machine.verdict is None:
            if output:
                yield output
                deadlines.exclude_consumer_time(clock() - now)
            received = yield READ
            output = receiver.feed(received) if type(received) is bytes else self._take(received)
            deadlines.record_read(now := clock())
            if now >= deadlines.wake_at and (cause := deadlines.check_expiry(now)):
                output += receiver.fail(Failure.TIMEOUT, cause)
        return output

    def read_remainder(self) -> Commands:
        while self._receiver.is_passthrough:
            yield self._take((yield READ))

    def discard_response(self) -> Iterable[Command]:
        return (DISCARD,)

    def _take(self, received: bytes | Failure | None) -> list[Any]:
        if isinstance(received, Failure):
            return self._receiver.fail(received)
        return self._receiver.end() if received is None else self._receiver.feed(received)
