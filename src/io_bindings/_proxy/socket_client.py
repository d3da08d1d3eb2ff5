"""The ASGI client of one WebSocket. A write waits for the server's buffer to drain."""

from collections import deque
from collections.abc import Iterable
from typing import override

import anyio

from sse_machine._http.headers import HeaderPairs
from sse_machine._proxy.headers import build_client_headers
from sse_machine._proxy.reply import Head, Part
from sse_machine._proxy.upgrade import Accepted
from sse_machine._transport.commands import NEVER

from .caller import Caller, ClientDisconnected, Message, Receive, Send, http_date

_HTTP_RESPONSE = "websocket.http.response"
_NORMAL_CLOSURE = 1000
_WRITE_POLL_SECONDS = 0.01
_BATCH_BYTES = 16 * 1024  # of messages in one write, after which backpressure is checked again


class SocketClient(Caller):
    def __init__(self, scope: Message, receive: Receive, send: Send) -> None:
        super().__init__({**scope, "method": "GET"}, receive, send)
        self._can_respond = _HTTP_RESPONSE in (scope.get("extensions") or {})
        self.close_code = _NORMAL_CLOSURE  # the client's own, once it has left

    @property
    def writing_since(self) -> float:
        return self._writing_since

    @override
    async def write(self, parts: Iterable[Part]) -> None:
        """Refuse the upgrade with a complete HTTP response."""
        head, *rest = parts
        assert isinstance(head, Head)
        self.has_head = True
        await self._receive()  # `websocket.connect`
        if not self._can_respond:
            return await self._write({"type": "websocket.close"})  # the server then sends HTTP 403
        headers = _encode_headers(build_client_headers(head.status, head.headers, (), http_date))
        start = {"type": f"{_HTTP_RESPONSE}.start", "status": head.status, "headers": headers}
        await self._write(start)
        body = b"".join(part for part in rest if isinstance(part, bytes))
        return await self._write({"type": f"{_HTTP_RESPONSE}.body", "body": body})

    async def accept(self, accepted: Accepted) -> None:
        self.has_head = True
        await self._receive()
        headers, subprotocol = _encode_headers(accepted.headers), accepted.subprotocol
        await self._write(
            {"type": "websocket.accept", "headers": headers, "subprotocol": subprotocol}
        )

    async def read_message(self) -> tuple[bytes, bool]:
        """Return the next message, and whether it is text."""
        message = await self._receive()
        if message["type"] == "websocket.disconnect":
            self.close_code = message.get("code", _NORMAL_CLOSURE)
            raise ClientDisconnected
        text = message.get("text")
        return (message["bytes"], False) if text is None else (text.encode(), True)

    def try_flush(self, messages: deque[bytes]) -> bool:
        """Write the `messages` that need no wait, and return whether none remains. This is hot."""
        while messages and self._writing_since == NEVER:
            batch, size = [], 0
            while messages and size < _BATCH_BYTES:
                batch.append(message := messages.popleft())
                size += len(message)
            if not self.try_write(batch):
                messages.extendleft(reversed(batch))
                break
        return not messages

    async def flush(self, messages: deque[bytes]) -> None:
        """It seldom overlaps with another task's write, so it polls and takes no lock."""
        while self._writing_since != NEVER:
            await anyio.sleep(_WRITE_POLL_SECONDS)
        try:
            while messages:
                self._writing_since = self._clock()
                text = messages.popleft().decode(errors="replace")
                await self._send({"type": "websocket.send", "text": text})
        except OSError:
            raise ClientDisconnected from None
        finally:
            self._writing_since = NEVER

    async def close(self, code: int, reason: str) -> None:
        await self.flush(deque())  # which waits for a write in progress
        await self._write({"type": "websocket.close", "code": code, "reason": reason})
        self._send = _raise_disconnected  # for a task that runs once more before it is cancelled

    async def _write(self, message: Message) -> None:
        self._writing_since = self._clock()
        try:
            await self._send(message)
        except OSError:
            raise ClientDisconnected from None
        finally:
            self._writing_since = NEVER


async def _raise_disconnected(message: Message) -> None:
    raise ClientDisconnected


def _encode_headers(pairs: HeaderPairs) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode("latin-1")) for name, value in pairs]
