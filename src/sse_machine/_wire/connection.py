"""What the HTTP/1.1 and HTTP/2 connections have in common.

A connection calls `end` on its receiver only when the protocol signals that the response is
complete. Any other EOF, and any protocol error, reaches the receiver as `fail`.
"""

from abc import ABC, abstractmethod
from typing import Any, Protocol

from .._http.head import ResponseHead
from .._http.outgoing import Outgoing
from .._request import unpack
from .._response.machine import StreamMachine
from .._types.enums import Cause, Failure
from .._validator.verdict import Event


class Receiver(Protocol):
    """The consumer of a response: a machine, or a wrapper around one."""

    def begin(self, head: ResponseHead) -> list[Any]: ...

    def feed(self, data: bytes) -> list[Any]: ...

    def end(self) -> list[Any]: ...

    def fail(self, failure: Failure, cause: Cause | None = None) -> list[Any]: ...


class _NullReceiver:
    def _discard(self, *_: Any, **__: Any) -> list[Any]:
        return []

    begin = feed = end = fail = _discard


NULL_RECEIVER = _NullReceiver()  # discards a response


class Connection(ABC):
    """Serves one call at a time. It does no I/O: the caller moves the bytes both ways."""

    def __init__(self) -> None:
        self._receiver: Receiver | None = None  # until its response has ended
        self._has_failed = False
        self._request_count = 0
        self.may_have_data_to_send = False  # because of what was fed; for the exchange
        self._events: list[Event] = []  # of the current read
        self._body: list[bytes] = []  # of the current read, and not yet fed to the receiver

    @property
    @abstractmethod
    def reusable(self) -> bool:
        """Whether `start` may be called: the last response has ended, and nothing went wrong."""

    def start(self, machine: StreamMachine) -> None:
        """Queue the machine's request. A connection serves one call at a time."""
        if machine.request is None:
            raise ValueError("the machine has no request to send")
        header_bytes = machine.parsed.limits.header_bytes
        self.send_request(unpack(machine.request)[1], machine, header_bytes)

    @abstractmethod
    def data_to_send(self) -> bytes:
        """Return the bytes to write to the peer. Call it after `start` and after every `feed`."""

    @abstractmethod
    def feed(self, wire_bytes: bytes) -> list[Event]:
        """Pass bytes from the peer, also after the verdict. Empty input does nothing."""

    @abstractmethod
    def end(self) -> list[Event]:
        """Signal that the peer has closed the connection."""

    # The next four are for the exchange, and are not documented for users.

    def send_request(self, request: Outgoing, receiver: Receiver, header_bytes: int) -> None:
        """`start`, for any request and any receiver."""
        if not self.reusable:
            raise RuntimeError(
                "start() requires reusable=True: a response is in progress or the connection is "
                "closed"
            )
        self._receiver = receiver
        self._request_count += 1
        self._send(request, header_bytes)

    @property
    def is_mid_response(self) -> bool:
        return self._receiver is not None

    def detach_call(self) -> None:
        """Drop the request and the receiver, which an idle connection must not keep alive. The rest
        of the response is still read, so that the connection can be used again."""
        if self._receiver:
            self._receiver = NULL_RECEIVER
        self._drop_upload()

    def abort(self) -> list[Event]:
        """Signal that the connection was reset. Unlike a close, that never ends a body."""
        self._fail_connection()
        return self.end()

    @abstractmethod
    def _send(self, request: Outgoing, header_bytes: int) -> None:
        """Pass the request to the protocol."""

    @abstractmethod
    def _drop_upload(self) -> None:
        """Release the request. If part of it was never sent, the connection cannot be reused."""

    def _take_events(self) -> list[Event]:
        """Feed the buffered body to the receiver in one call, and return the events."""
        events = self._receiver.feed(b"".join(self._body)) if self._body and self._receiver else []
        self._body.clear()
        if self._events:
            events, self._events = self._events + events, []
        return events

    def _end_response(self, machine: Receiver) -> None:
        self._events = self._take_events() + machine.end()
        self._receiver = None

    def _fail_connection(self, limit: Cause | None = None) -> None:
        """Feed the buffered body, fail the current response, and prevent reuse.

        h11's and h2's exceptions quote the bytes that they reject, so their text is not forwarded.
        """
        self._events = self._take_events()
        if self._receiver:
            failure = Failure.LIMIT_EXCEEDED if limit else Failure.READ_ERROR
            self._events += self._receiver.fail(failure, limit)
        self._receiver, self._has_failed = None, True
