"""Moves one Responses socket's messages through its `SocketConnection`, for the proxy.

Each direction has a task, which reads only when its last write has finished, so a slow peer slows
the other one and nothing queues up. However the socket ends, each open response gets its record.
"""

from collections.abc import Awaitable, Callable, Generator
from contextlib import closing, suppress
from functools import partial

import anyio
import anyio.lowlevel

from sse_machine._proxy.upgrade import Upgrade
from sse_machine._socket.call import RequestRefused
from sse_machine._socket.connection import SocketConnection
from sse_machine._transport.commands import NEVER, Signal

from .._net.network import Network
from .._net.waiters import Wait
from .._waiting import Pause, async_pause, async_wait
from .caller import ClientDisconnected
from .socket_client import SocketClient
from .socket_upstream import SocketUpstream
from .status import DRAINING, Status

PING_INTERVAL_SECONDS = 20.0
_DRAIN_POLL_SECONDS = 0.05
_SERVICE_RESTART = 1012


class SocketRelay:
    """`count_refusal` takes the code of each request that is refused."""

    def __init__(
        self,
        connection: SocketConnection,
        client: SocketClient,
        status: Status,
        count_refusal: Callable[[str], object],
    ) -> None:
        self._connection, self._client, self._count_refusal = connection, client, count_refusal
        self._status, self._clock = status, client.waiter.clock
        self._sending_since = NEVER

    async def run(self, upgrade: Upgrade, network: Network, max_message_bytes: int) -> None:
        client = self._client
        with closing(network.perform(upgrade.open())) as steps:
            for item in steps:
                if type(item) is Wait:
                    await client.waiter.wait(item)
                elif isinstance(item, Pause):
                    await async_pause(item)
                elif item:
                    break
            if not (upgrade.accepted and network.connection):
                return await client.send(upgrade.refusal)
            await client.accept(upgrade.accepted)
            self._upstream = SocketUpstream(network.connection, max_message_bytes)
            return await self._relay(upgrade.accepted.first_bytes)

    async def _relay(self, first_bytes: bytes) -> None:
        async def run_until_end(task: Callable[[], Awaitable[None]]) -> None:
            with suppress(ClientDisconnected):
                await task()
            group.cancel_scope.cancel()

        try:
            async with anyio.create_task_group() as group:
                group.start_soon(run_until_end, self._upload)
                group.start_soon(run_until_end, self._watch)
                await run_until_end(lambda: self._download(first_bytes))
        finally:
            self._upstream.close(self._client.close_code)
            await async_wait(self._connection.abandon())

    async def _download(self, first_bytes: bytes) -> None:
        with closing(self._forward_messages(first_bytes)) as steps:
            advance = partial(next, steps, None)
            step = advance()
            while step is not None:
                if isinstance(step, Wait):
                    step = await self._client.waiter.wait_and_advance(step, advance)
                else:
                    await step()
                    step = advance()

    def _forward_messages(
        self, first_bytes: bytes
    ) -> Generator[Wait | Callable[[], Awaitable[None]]]:
        """Yield what the task must wait for or run. The code in between may run outside it."""
        connection, client, upstream = self._connection, self._client, self._upstream
        source, clock, output = upstream.connection, self._clock, connection.output
        received: bytes | Signal = first_bytes
        while True:  # this loop is hot
            if (messages := upstream.receive(received)) is not None:
                connection.last_read_at = clock()
                for message in messages:
                    if steps := connection.receive(message):
                        yield partial(async_wait, steps)
            if upstream.has_ended:
                yield partial(async_wait, connection.close(*upstream.get_failure()))
            elif clock() >= connection.wake_at:
                yield partial(async_wait, connection.check_timeouts())
            if output and not client.try_flush(output):
                started_at = clock()
                yield partial(client.flush, output)
                connection.exclude_consumer_time(clock() - started_at)
            if connection.is_closed:
                yield partial(client.close, *upstream.get_close())
                return
            if not (source.unread or source.end_signal):
                yield Wait(source.socket, False, connection.wake_at)
            received = source.receive()

    async def _upload(self) -> None:
        connection, client, status = self._connection, self._client, self._status
        while True:
            message, is_text = await client.read_message()
            try:
                await async_wait(connection.send(message, DRAINING if status.is_draining else None))
            except RequestRefused as refused:
                self._count_refusal(refused.notice.code)
                connection.refuse(message, refused.notice)
                await client.flush(connection.output)
            else:
                self._sending_since = self._clock()
                await self._upstream.send(message, is_text)
                self._sending_since = NEVER
            await anyio.lowlevel.checkpoint()

    async def _watch(self) -> None:
        """Return when a peer has kept a write waiting for too long, or a drain has closed us."""
        client, status = self._client, self._status
        idle_seconds = client.timeouts.idle or NEVER
        while self._clock() < min(client.writing_since, self._sending_since) + idle_seconds:
            if not status.is_draining:
                await status.sleep_unless_draining(min(PING_INTERVAL_SECONDS, idle_seconds / 2))
                self._upstream.ping()
            elif self._connection.is_idle and not self._connection.output:
                return await client.close(_SERVICE_RESTART, "sse-machine: shutting down")
            else:
                await anyio.sleep(_DRAIN_POLL_SECONDS)
        return None
