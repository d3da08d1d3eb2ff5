"""The ASGI client of one request: reads its body and writes its response.

Output is not queued. A write returns only when the server can accept more, so a slow client applies
backpressure to the upstream. The call's timeouts disconnect a stalled client.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from contextlib import suppress
from email.utils import formatdate
from functools import partial
from typing import Any

import anyio

from sse_machine._downstream.output import END, Delay
from sse_machine._http.headers import HeaderPairs
from sse_machine._proxy.admission import get_client_deadline, get_upload_deadline
from sse_machine._proxy.headers import build_client_headers
from sse_machine._proxy.reply import Head, Part
from sse_machine._transport.commands import NEVER
from sse_machine._types.limits import DEFAULT_TIMEOUTS

from .._net.waiters import create_waiter

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

http_date = partial(formatdate, usegmt=True)


class ClientDisconnected(Exception):
    """The client has disconnected, or has stopped reading."""


class UploadTimeout(Exception):
    """The client has stalled during its upload."""


class DirectSend(ABC):
    """An ASGI `send` that can also write without a task. Middleware that wraps `send` hides this
    type, and so still sees every byte."""

    @abstractmethod
    def __call__(self, message: Any) -> Awaitable[None]: ...

    @abstractmethod
    def try_write(self, chunks: list[bytes]) -> bool:
        """Write all `chunks` of a body, or all these WebSocket text messages, unless `send` would
        wait or fail. Return whether they were written."""


def _decline_write(chunks: list[bytes]) -> bool:
    return False


class Caller:
    def __init__(self, scope: Message, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.http_version: str = scope.get("http_version", "1.1")
        self.headers: HeaderPairs = tuple(
            (name.decode("latin-1").lower(), value.decode("latin-1"))
            for name, value in scope["headers"]
        )
        self.has_more = True  # whether more of the request's body is to come
        self.has_head = False  # whether the response head has been sent
        self.timeouts = DEFAULT_TIMEOUTS  # until the request's upstream is known
        self.waiter = create_waiter()
        self._clock = self.waiter.clock
        self._started = self._clock()
        self._writing_since = NEVER
        self._receive = receive
        self._send = send
        self.try_write = send.try_write if isinstance(send, DirectSend) else _decline_write

    async def read(self) -> bytes:
        """The next body chunk. After the last, this waits to raise `ClientDisconnected`."""
        message = await self._receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnected
        self.has_more = message.get("more_body", False)
        chunk: bytes = message.get("body", b"")
        return chunk

    async def read_with_deadline(self) -> bytes:
        """`read`, before there is an upstream connection whose timeouts would end the wait."""
        now = self._clock()
        if now < (deadline := get_upload_deadline(self.timeouts, self._started, now)):
            with anyio.CancelScope(deadline=deadline):
                return await self.read()
        raise UploadTimeout

    async def send(self, parts: Iterable[Part]) -> None:
        """`write`, with its own deadline."""
        with anyio.CancelScope(deadline=self._get_write_deadline()):
            return await self.write(parts)
        raise ClientDisconnected

    async def write(self, parts: Iterable[Part]) -> None:
        """Send the parts, with all their bytes in one write.

        This is a hot path, and sets no timer. Another task must `watch` meanwhile.
        """
        chunks: list[bytes] = []
        has_more = True
        self._writing_since = self._clock()
        try:
            for part in parts:
                if type(part) is bytes:
                    chunks.append(part)
                elif part is END:
                    has_more = False
                elif isinstance(part, Head):
                    await self._send_head(part)
                elif isinstance(part, Delay):
                    await self.write(chunks)
                    chunks = []
                    await anyio.sleep(part.seconds)
            body = b"".join(chunks)
            if body or not has_more:
                await self._send(
                    {"type": "http.response.body", "body": body, "more_body": has_more}
                )
        except OSError:  # how servers report a closed connection, from ASGI 2.4 on
            raise ClientDisconnected from None
        finally:
            self._writing_since = NEVER

    async def watch(self) -> None:
        """Return when the client has disconnected, or a write has passed its deadline.

        A failed write also reveals a disconnect, but not while the upstream is silent.
        """
        with suppress(ClientDisconnected):
            while (deadline := self._get_write_deadline()) > self._clock():
                with anyio.CancelScope(deadline=deadline):
                    await self.read()

    def _get_write_deadline(self) -> float:
        """For the write in progress, or else for one that would begin now."""
        since = min(self._writing_since, self._clock())
        return get_client_deadline(self.timeouts, self._started, since)

    async def _send_head(self, head: Head) -> None:
        pairs = build_client_headers(head.status, head.headers, self.headers, http_date)
        headers = [(name.encode(), value.encode("latin-1")) for name, value in pairs]
        self.has_head = True
        await self._send({"type": "http.response.start", "status": head.status, "headers": headers})
