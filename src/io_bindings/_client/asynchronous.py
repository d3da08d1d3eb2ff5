"""The client for trio and asyncio. It only waits for what a call asks, and yields its events.

It has no async generator and no background task, so nothing of a call outlives the task that
made it.
"""

from collections.abc import Mapping
from typing import Any, cast

import anyio.lowlevel

from sse_machine import Event, Verdict
from sse_machine._http.headers import Headers

from .._finalizers import DropWatch
from .._net.waiters import AsyncWaiter, Wait, create_waiter
from .._waiting import async_pause, async_wait
from .base import BaseClient
from .call import RunningCall
from .capture import StrPath


class AsyncStream:
    """One call's events; the last is the `Verdict`. Entering it sends the request.

    Leaving before the verdict, by `break`, cancellation or any exception, closes the connection
    and makes the verdict `cancelled`. The exception still propagates. A stream that is dropped
    unclosed is cancelled in the same way.
    """

    def __init__(self, call: RunningCall, waiter: AsyncWaiter) -> None:
        self._call = call
        self._waiter = waiter
        self._watch = DropWatch(call.drop)
        self._events: list[Event] = []  # last first
        self._is_finished = False  # so that closing has nothing to do

    @property
    def verdict(self) -> Verdict | None:
        """`None` until the stream has ended or was left."""
        return self._call.verdict

    @property
    def response_headers(self) -> dict[str, str]:
        """With lower-case names. Empty if no response came."""
        return self._call.response_headers

    async def __aenter__(self) -> AsyncStream:
        if not self._events:
            await self._advance()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __aiter__(self) -> AsyncStream:
        return self

    async def __anext__(self) -> Event:
        while not self._events:
            if not await self._advance():
                raise StopAsyncIteration
        return self._events.pop()

    async def aclose(self) -> None:
        if self._is_finished:
            return
        self._events = []
        self._watch.cancel()
        # The verdict is finalized before anything is awaited, because `asyncio.Task.cancel` pierces
        # a shield. The ledger's write continues in its own thread even then.
        await async_wait(self._call.abandon())

    async def _advance(self) -> bool:
        """Work until there is a list of events, and return false if the call has none left."""
        try:
            for item in self._call.work:
                if isinstance(item, Wait):
                    await self._waiter.wait(item)
                elif isinstance(item, list):
                    if not item:  # the exchange yields control during a long decompression
                        await anyio.lowlevel.checkpoint()
                    self._events = item[::-1]
                    return True
                elif item is None:
                    await self._waiter.raise_if_cancelled()
                else:
                    await async_pause(item)
        except BaseException:
            await self.aclose()  # after `GeneratorExit` this awaits nothing, as it must not
            raise
        self._watch.cancel()
        self._is_finished = True
        return False


class AsyncClient(BaseClient):
    """`Client` for trio and asyncio. Safe to share among tasks."""

    def stream(
        self,
        body: Mapping[str, Any],
        *,
        base_url: str | None = None,
        headers: Headers = (),
        run_id: str | None = None,
        record: StrPath | None = None,
        model: str | None = None,
        streamed: bool = True,
    ) -> AsyncStream:
        """Prepare a call, to be used in an `async with` block.

        With `streamed=False` a non-streaming response is requested, and validated the same way.
        A bad URL, header or body, or a request for several candidates, raises `ValueError` at once.
        """
        waiter = create_waiter()
        request = self._build_request(body, base_url, headers, model, streamed)
        return AsyncStream(self._create_call(request, run_id, record, waiter), waiter)

    async def call(
        self,
        body: Mapping[str, Any],
        *,
        base_url: str | None = None,
        headers: Headers = (),
        run_id: str | None = None,
        record: StrPath | None = None,
        model: str | None = None,
        streamed: bool = True,
    ) -> Verdict:
        """`stream`, without the events."""
        async with self.stream(
            body,
            base_url=base_url,
            headers=headers,
            run_id=run_id,
            record=record,
            model=model,
            streamed=streamed,
        ) as stream:
            async for _ in stream:
                pass
        return cast(Verdict, stream.verdict)

    async def aclose(self) -> None:
        """Close the idle connections. Calls in progress finish, and then close theirs."""
        self._pool.close()

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()
