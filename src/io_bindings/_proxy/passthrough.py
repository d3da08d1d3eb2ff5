"""Forwards one request that is not a model call, streaming its upload and its response
concurrently.

The next chunk of the upload is read only after the socket has accepted the previous one, so neither
body accumulates in memory.
"""

from contextlib import closing, suppress

import anyio

from sse_machine._classifier.unvalidated import Refused
from sse_machine._proxy.passthrough import Passthrough
from sse_machine._proxy.reply import Head

from .._net.network import Network
from .._net.waiters import Wait
from .._waiting import async_pause
from .caller import Caller, ClientDisconnected
from .unvalidated import UnvalidatedCheck


class PassthroughCall:
    def __init__(
        self, passthrough: Passthrough, caller: Caller, network: Network, check: UnvalidatedCheck
    ) -> None:
        self._passthrough = passthrough
        self._caller = caller
        self._network = network
        self._check = check
        self._wait_scope = anyio.CancelScope()  # cancelled to signal more upload data
        self._can_upload = anyio.Event()

    async def run(self, first_chunk: bytes) -> None:
        """Raises `Refused`, before any byte is delivered, if the response shows a
        model's stream."""
        refused = None
        self._add_upload(first_chunk)
        async with anyio.create_task_group() as group:
            group.start_soon(self._read_upload, group.cancel_scope)
            try:
                with suppress(ClientDisconnected):
                    await self._exchange()
            except Refused as error:  # which the task group would wrap in an exception group
                refused = error
            group.cancel_scope.cancel()
        if refused:
            raise refused

    async def _read_upload(self, scope: anyio.CancelScope) -> None:
        with suppress(ClientDisconnected):
            while self._caller.has_more:
                await self._can_upload.wait()
                self._add_upload(await self._caller.read())
            while True:
                await self._caller.read()
        scope.cancel()

    def _add_upload(self, chunk: bytes) -> None:
        self._passthrough.upload(chunk, is_last=not self._caller.has_more)
        self._can_upload = anyio.Event()
        self._wait_scope.cancel()

    async def _exchange(self) -> None:
        with closing(self._network.perform(self._passthrough.commands())) as work:
            for item in work:
                if isinstance(item, Wait):
                    if self._passthrough.needs_upload:
                        self._can_upload.set()
                    with anyio.CancelScope() as self._wait_scope:
                        await self._caller.waiter.wait(item)
                elif isinstance(item, list):
                    if item and isinstance(item[0], Head):
                        self._check.check_head(item[0])
                    await self._caller.send(item)
                elif item:
                    await async_pause(item)
