"""Forwards a request that is not a model call, and its response, chunk by chunk over HTTP/1.1.

It generates the same commands as an exchange, so it shares the pool, TLS and forward proxies. Both
bodies are streamed concurrently: an upstream may respond before the upload ends. A truncated
response is aborted. No redirect is followed.
"""

from collections.abc import Generator
from typing import Any

import h11

from .._dialects.encoder import build_error_notice
from .._downstream.errors import BAD_GATEWAY, MAX_HTTP_STATUS, get_gateway_status
from .._downstream.output import END
from .._http.head import ResponseHead
from .._http.headers import HeaderPairs
from .._http.outgoing import Outgoing
from .._transport.commands import NEVER, Checkin, Close, Idle, Signal, Transfer, TransportCommand
from .._transport.connect import Unreachable, get_idle_lifetime, open_connection, reuse
from .._transport.runtime import Runtime
from .._types.options import CallOptions
from .._validator.descriptions import describe_cause
from .._wire.http1 import Http1Connection
from . import headers
from .reply import Head, Part, refusal
from .upstreams import Destination


class Passthrough:
    """`body_header` specifies how the upload is framed: by its length, in chunks, or not at all."""

    _needs_tunnel = False  # through a forward proxy, even without TLS

    def __init__(
        self,
        method: str,
        destination: Destination,
        client_headers: HeaderPairs,
        body_header: HeaderPairs,
        options: CallOptions,
        runtime: Runtime,
    ) -> None:
        url = destination.url
        self._destination = destination
        self._options, self._clock = options, runtime.clock
        self._proxy = runtime.proxies.choose(url.origin)
        request = Outgoing(url, headers.build_upstream_headers(client_headers), b"")
        if self._proxy and url.origin.scheme == "http" and not self._needs_tunnel:
            request = request.for_forward_proxy(self._proxy)
        pairs = (("host", url.origin.authority), *request.headers, *body_header)
        encoded = [(name.encode(), value.encode("latin-1")) for name, value in pairs]
        self._h11 = h11.Connection(h11.CLIENT, options.limits.header_bytes)
        self._unsent = self._h11.send(
            h11.Request(method=method, target=request.target, headers=encoded)
        )
        self._head: ResponseHead | None = None

    @property
    def needs_upload(self) -> bool:
        """Whether the socket has accepted all data passed to `upload`."""
        return not self._unsent

    def upload(self, data: bytes, is_last: bool) -> None:
        self._unsent += self._h11.send(h11.Data(data=data)) if data else b""
        self._unsent += self._h11.send(h11.EndOfMessage()) if is_last else b""

    def commands(self) -> Generator[TransportCommand, Any]:
        """Yield transport commands, and lists of response parts."""
        origin, clock = self._destination.url.origin, self._clock
        key = (origin, self._proxy, "http/1.1")  # separate from model calls, which may use HTTP/2
        idle = yield from reuse(key, clock)
        if not idle and (error_reply := (yield from self._connect())):
            yield error_reply
            return
        parts: list[Any] = yield from self._read()
        is_done = self._h11.our_state is self._h11.their_state is h11.DONE
        is_in_step = is_done and not self._unsent and not any(self._h11.trailing_data)
        # HTTP/1.1 has no state between requests, so a new `Http1Connection` can monitor the idle
        # socket.
        kept = Idle(Http1Connection(), clock(), idle is not None, get_idle_lifetime(self._head))
        yield Checkin(key, kept) if is_in_step else Close()
        yield parts

    def _connect(self) -> Generator[TransportCommand, Any, list[Any]]:
        """Open a new connection. Return the reply for the client if that fails."""
        origin, clock = self._destination.url.origin, self._clock
        deadline = clock() + (self._options.timeouts.connect or NEVER)
        try:
            yield from open_connection(
                origin, self._proxy, False, deadline, clock, self._needs_tunnel
            )
        except Unreachable as error:
            yield Close()
            reason = f"the upstream cannot be reached: {describe_cause(error.cause)}"
            return self._refuse("connect_error", reason, get_gateway_status(error.cause))
        return []

    def _read(self) -> Generator[TransportCommand, Any, list[Part]]:
        """Deliver parts until the response is over, and return the last ones."""
        clock, idle_for = self._clock, self._options.timeouts.idle or NEVER
        deadline = clock() + idle_for
        while clock() < deadline:
            received = yield Transfer(self._take_unsent, deadline)
            if received is Signal.BROKEN:
                return self._refuse("read_error", "the connection to the upstream was reset")
            if received is Signal.CLOSED or isinstance(received, bytes):
                parts: list[Any] = []
                if self._parse(b"" if received is Signal.CLOSED else received, parts):
                    return parts
                yield parts
            if received is not Signal.NOTHING:
                deadline = clock() + idle_for
        return self._refuse("timeout", "the upstream sent no bytes for Timeouts.idle")

    def _parse(self, data: bytes, parts: list[Part]) -> bool:
        """Add to `parts`, and return whether the response is over."""
        self._h11.receive_data(data)
        try:
            while (event := self._h11.next_event()) is not h11.NEED_DATA:
                if isinstance(event, h11.Data):
                    parts.append(bytes(event.data))
                elif isinstance(event, h11.Response) and event.status_code <= MAX_HTTP_STATUS:
                    parts.append(self._begin(event))
                elif isinstance(event, h11.EndOfMessage):
                    parts.append(END)
                    return True
                elif not isinstance(event, h11.InformationalResponse):
                    break
                elif self._switch_protocols(event):
                    return True
            else:
                return False
        except h11.ProtocolError:  # whose text quotes the peer
            pass
        parts += self._refuse("read_error", "the upstream sent an invalid HTTP response")
        return True

    def _switch_protocols(self, response: h11.InformationalResponse) -> bool:
        """Return whether HTTP ends here, which it does only for a request that asks to upgrade."""
        return False

    def _begin(self, response: h11.Response) -> Head:
        head = ResponseHead(response.status_code, response.http_version.decode(), response.headers)
        self._head = head
        return Head(head.status, headers.build_passthrough_headers(head, self._destination))

    def _take_unsent(self) -> bytes:
        data, self._unsent = self._unsent, b""
        return data

    def _refuse(self, code: str, reason: str, status: int = BAD_GATEWAY) -> list[Any]:
        """After the response head is sent, the only option is to abort the response."""
        url = self._destination.url
        return (
            []
            if self._head
            else refusal(build_error_notice(status, code, reason), url.path, url.query)
        )
