"""Opens a WebSocket to an upstream (RFC 6455, 4.1), by the same steps as any other connection.

No extension is offered: compression would cost CPU twice, and hide a message's size.
"""

from base64 import b64encode
from collections.abc import Generator
from dataclasses import dataclass
from hashlib import sha1
from typing import Any, override

import h11

from .._downstream.output import END
from .._http.head import ResponseHead, first_header
from .._http.headers import HeaderPairs
from .._transport.commands import TransportCommand
from .._transport.runtime import Runtime
from .._types.options import CallOptions
from . import headers
from .passthrough import Passthrough
from .reply import Head, Part
from .upstreams import Destination

_ACCEPT_SUFFIX = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_SWITCHING_PROTOCOLS = 101
_MAX_REFUSAL_BYTES = 1024 * 1024
_OF_ONE_HANDSHAKE = ("sec-websocket-", "content-length")
_SUBPROTOCOL = "sec-websocket-protocol"


@dataclass(frozen=True, slots=True, repr=False)
class Accepted:
    headers: HeaderPairs  # for the client
    subprotocol: str | None
    first_bytes: bytes  # of the upstream's frames


class Upgrade(Passthrough):
    """`nonce` is 16 random bytes."""

    _needs_tunnel = True  # a forward proxy would drop the `upgrade` header

    def __init__(
        self,
        destination: Destination,
        client_headers: HeaderPairs,
        nonce: bytes,
        options: CallOptions,
        runtime: Runtime,
    ) -> None:
        key = b64encode(nonce)
        self._expected_accept = b64encode(
            sha1(key + _ACCEPT_SUFFIX, usedforsecurity=False).digest()
        )
        own_headers = (
            ("connection", "Upgrade"),
            ("upgrade", "websocket"),
            ("sec-websocket-version", "13"),
            ("sec-websocket-key", key.decode()),
            *(pair for pair in client_headers if pair[0] == _SUBPROTOCOL),
        )
        forwarded = _remove_handshake_headers(client_headers)
        super().__init__("GET", destination, forwarded, own_headers, options, runtime)
        self.upload(b"", is_last=True)
        self.accepted: Accepted | None = None
        self.refusal: list[Part] = []  # the upstream's response, or our error
        self._refusal_size = 0

    def open(self) -> Generator[TransportCommand, Any]:
        """Set `accepted` or `refusal`. The last step is the only list that is not empty, and the
        connection stays open while the driver waits there."""
        self.refusal = (yield from self._connect()) or (yield from self._read())
        if not self.accepted:
            self.refusal = self._check_refusal()
        yield [self]

    @override
    def _parse(self, data: bytes, parts: list[Part]) -> bool:
        """A refusal is collected, since ASGI servers send it only once it is complete."""
        is_over = super()._parse(data, self.refusal)
        self._refusal_size += len(data)
        if not is_over and self._refusal_size <= _MAX_REFUSAL_BYTES:
            return False
        parts += self.refusal
        return True

    @override
    def _switch_protocols(self, response: h11.InformationalResponse) -> bool:
        if response.status_code != _SWITCHING_PROTOCOLS:
            return False
        head = ResponseHead(response.status_code, "1.1", response.headers)
        is_proven = first_header(head, "sec-websocket-accept").encode() == self._expected_accept
        if is_proven and not first_header(head, "sec-websocket-extensions"):
            self.accepted = Accepted(
                _remove_handshake_headers(headers.build_validated_headers(head)),
                first_header(head, _SUBPROTOCOL) or None,
                bytes(self._h11.trailing_data[0]),
            )
        return True

    def _check_refusal(self) -> list[Part]:
        head, upstream_head = next(iter(self.refusal), None), self._head
        self._head = None  # the client has received nothing
        if not (isinstance(head, Head) and self.refusal[-1] is END):
            return self._refuse("read_error", "the upstream gave no valid WebSocket handshake")
        location = upstream_head and first_header(upstream_head, "location")
        if head.status // 100 == 3 and location and not self._destination.relocate(location):
            return self._refuse("redirect", "a client that followed would bypass validation")
        return self.refusal


def _remove_handshake_headers(pairs: HeaderPairs) -> HeaderPairs:
    return tuple(pair for pair in pairs if not pair[0].startswith(_OF_ONE_HANDSHAKE))
