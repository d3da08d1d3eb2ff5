"""Acquires a connection: a live one from the pool, or else a new one.

A request sent on a dead connection cannot be retried automatically, since the provider may have
acted on it. So an idle connection is reused only after a read shows that it is open.
"""

import re
from collections.abc import Callable, Generator, Hashable
from typing import Any, cast

import h11

from .._http.head import ResponseHead, first_header
from .._http.url import Origin, Url
from .._types.enums import Cause
from .._wire.connection import Connection
from .._wire.http1 import Http1Connection
from .._wire.http2 import Http2Connection
from .commands import (
    IMMEDIATELY,
    NEVER,
    Checkout,
    Close,
    Connect,
    Idle,
    Resolve,
    Signal,
    StartTls,
    Transfer,
    TransportCommand,
)

Clock = Callable[[], float]

_KEEP_ALIVE_TIMEOUT = re.compile(r'(?:^|[,;\s])timeout\s*=\s*"?([0-9]{1,9}(?:\.[0-9]{1,9})?)', re.I)
_KEEP_ALIVE_MARGIN_SECONDS = 1.0
# How long after its terminal event a response may take to end, or its server to close unannounced.
_DRAIN_GRACE_SECONDS = 0.05
_MAX_DRAIN_READS = 16
_MIN_ATTEMPT_SECONDS = 2.0
_MAX_PROXY_HEAD_BYTES = 64 * 1024


class Unreachable(Exception):
    """No connection could be made. The exchange catches this and converts it to a verdict."""

    def __init__(self, cause: Cause) -> None:
        self.cause = cause


def get_idle_lifetime(head: ResponseHead | None) -> float:
    """How long the connection of this response may stay idle and still be used.

    Node and Apache announce when they will close it, as `Keep-Alive: timeout=5`. Their clock starts
    before the client's, and the next request takes time to arrive, so a margin is subtracted.
    """
    value = first_header(head, "keep-alive") if head else ""
    found = value and _KEEP_ALIVE_TIMEOUT.search(value)
    if not found:
        return NEVER
    seconds = float(found[1])
    return max(seconds - _KEEP_ALIVE_MARGIN_SECONDS, seconds / 2)


def reuse(key: Hashable, clock: Clock) -> Generator[TransportCommand, Any, Idle | None]:
    """Check out a usable idle connection, and close the unusable ones before it."""
    while idle := (yield Checkout(key)):
        is_fresh = idle.since <= clock() < idle.expiry
        if is_fresh and (yield from _drain_idle(idle, clock)):
            return cast(Idle, idle)
        yield Close()
    return None


def _drain_idle(idle: Idle, clock: Clock) -> Generator[TransportCommand, Any, bool]:
    """Read what arrived while it was idle: the end of the last response, a GOAWAY or EOF."""
    connection, grace = idle.connection, idle.since + _DRAIN_GRACE_SECONDS
    for _ in range(_MAX_DRAIN_READS):
        # Some servers, such as llama.cpp's, advertise keep-alive and close just after the response.
        is_proven = connection.reusable and idle.was_reused
        deadline = IMMEDIATELY if is_proven else grace
        received = yield Transfer(connection.data_to_send, deadline)
        if isinstance(received, bytes):
            connection.feed(received)
        elif received is Signal.NOTHING and clock() >= deadline:
            return connection.reusable
        elif received in (Signal.CLOSED, Signal.BROKEN):
            break
    return False


def open_connection(
    origin: Origin,
    proxy: Url | None,
    http2: bool,
    deadline: float,
    clock: Clock,
    needs_tunnel: bool = False,
) -> Generator[TransportCommand, Any, Connection]:
    """Raises `Unreachable`; its cause is `CONNECT` if the deadline passed."""
    if proxy is None:
        yield from _connect_tcp(origin, deadline, clock)
    else:
        try:
            yield from _connect_proxy(origin, proxy, deadline, clock, needs_tunnel)
        except Unreachable as error:
            is_local = error.cause in (Cause.CONNECT, Cause.DESCRIPTORS)
            raise Unreachable(error.cause if is_local else Cause.PROXY) from None
    if origin.scheme == "https":
        protocols = ("h2", "http/1.1") if http2 else ("http/1.1",)
        if _raise_if_failed((yield StartTls(origin.host, protocols, deadline))) == "h2":
            return Http2Connection()
    return Http1Connection()


def _connect_tcp(origin: Origin, deadline: float, clock: Clock) -> Generator[TransportCommand, Any]:
    addresses = _raise_if_failed((yield Resolve(origin.host, origin.port, deadline)))
    cause = Cause.NAME  # a refusal or a timeout is more informative than an unreachable address
    for index, address in enumerate(addresses):
        # One unresponsive address, typically IPv6, must not use up the time of the others.
        now = clock()
        timeout = max((deadline - now) / (len(addresses) - index), _MIN_ATTEMPT_SECONDS)
        failure = yield Connect(address, min(deadline, now + timeout))
        if failure is None:
            return
        yield Close()
        cause = failure if cause in (Cause.NAME, Cause.NETWORK) else cause
    raise Unreachable(cause)


def _connect_proxy(
    origin: Origin, proxy: Url, deadline: float, clock: Clock, needs_tunnel: bool
) -> Generator[TransportCommand, Any]:
    yield from _connect_tcp(proxy.origin, deadline, clock)
    if proxy.origin.scheme == "https":
        _raise_if_failed((yield StartTls(proxy.origin.host, ("http/1.1",), deadline)))
    if needs_tunnel or origin.scheme == "https":
        yield from _open_tunnel(origin, proxy, deadline, clock)


def _open_tunnel(
    origin: Origin, proxy: Url, deadline: float, clock: Clock
) -> Generator[TransportCommand, Any]:
    """Ask the proxy for a tunnel. Its credentials go in this request and in no other."""
    http = h11.Connection(h11.CLIENT)
    headers = [("host", origin.host_and_port), *proxy.proxy_credentials]
    request = h11.Request(method="CONNECT", target=origin.host_and_port, headers=headers)
    unsent = iter([http.send(request) + http.send(h11.EndOfMessage())])
    size = 0
    while size <= _MAX_PROXY_HEAD_BYTES:
        try:
            event = http.next_event()
        except h11.ProtocolError:
            break
        if isinstance(event, h11.Response):
            if 200 <= event.status_code < 300:
                return
            break
        if event is h11.NEED_DATA:
            if clock() >= deadline:
                raise Unreachable(Cause.CONNECT)
            received = yield Transfer(lambda: next(unsent, b""), deadline)
            if isinstance(received, bytes):
                size += len(received)
                http.receive_data(received)
            elif received in (Signal.CLOSED, Signal.BROKEN):
                break
    raise Unreachable(Cause.PROXY)


def _raise_if_failed(result: Any) -> Any:
    if isinstance(result, Cause):
        raise Unreachable(result)
    return result
