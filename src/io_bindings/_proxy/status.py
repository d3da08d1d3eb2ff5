"""The proxy's health, readiness and metrics endpoints."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import anyio
import anyio.to_thread

from sse_machine._dialects.encoder import build_error_notice
from sse_machine._proxy.reply import Part, build_json_reply, build_reply

from .._records.errors import LedgerError
from .._records.ledger import Ledger, get_store
from .._waiting import Pending, async_wait, wait_until
from .metrics import CONTENT_TYPE, Metrics

STATUS_PATH_PREFIX = "/_sse_machine/"
DRAINING = build_error_notice(503, "draining", "the proxy is shutting down")
_PROBE_TIMEOUT_SECONDS = 2.0
_DRAIN_POLL_SECONDS = 0.05

_log = logging.getLogger("sse_machine")


class Status:
    """`ledger` is the ledger that calls require, if any."""

    def __init__(self, metrics: Metrics, ledger: Ledger | None) -> None:
        self.is_draining = False
        self._metrics = metrics
        self._ledger = ledger
        self._probe: Pending[Any] | None = None
        self._was_writable = True
        self._requests: set[anyio.CancelScope] = set()
        self._sleepers: set[anyio.CancelScope] = set()

    async def build_response(self, name: str) -> list[Part] | None:
        """The response to a GET of the status endpoint `name`, or `None` if it does not exist."""
        if name == "health":
            return build_json_reply(200, {"status": "ok"})
        if name == "metrics":
            return build_reply(
                200, CONTENT_TYPE, await anyio.to_thread.run_sync(self._metrics.render)
            )
        if name != "ready":
            return None
        if self.is_draining:
            return build_json_reply(503, {"status": "draining"})
        if self._ledger and not await self._is_writable(self._ledger):
            return build_json_reply(503, {"status": "ledger_unavailable"})
        return build_json_reply(200, {"status": "ok"})

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Track a request in progress, which is cancelled when a drain times out."""
        with anyio.CancelScope() as scope:
            self._requests.add(scope)
            try:
                yield
            finally:
                self._requests.discard(scope)

    async def sleep_unless_draining(self, seconds: float) -> None:
        with anyio.CancelScope() as scope:
            self._sleepers.add(scope)
            try:
                await anyio.sleep(seconds)
            finally:
                self._sleepers.discard(scope)

    async def drain(self, seconds: float) -> None:
        self.is_draining = True
        for scope in self._sleepers:
            scope.cancel()
        with anyio.move_on_after(seconds):
            await self._until_idle()
        if self._requests:
            _log.warning("the drain timed out; aborting %d requests", len(self._requests))
        for scope in self._requests:
            scope.cancel()
        await self._until_idle()

    async def _until_idle(self) -> None:
        while self._requests:
            await anyio.sleep(_DRAIN_POLL_SECONDS)

    async def _is_writable(self, ledger: Ledger) -> bool:
        """Probe with a write. Concurrent requests share one probe."""
        if self._probe is None or self._probe.done:
            self._probe = get_store(ledger).probe()
        probe, reason = self._probe, ""
        try:
            if not await async_wait(wait_until(probe, time.monotonic() + _PROBE_TIMEOUT_SECONDS)):
                raise LedgerError("the ledger is locked or stalled")
            probe.result()
        except LedgerError as error:
            reason = str(error)
        if reason and self._was_writable:
            _log.error("the proxy is not ready, because %s", reason)
        elif not (reason or self._was_writable):
            _log.warning("the proxy is ready again")
        self._was_writable = not reason
        return self._was_writable
