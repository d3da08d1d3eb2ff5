"""Tells an inner guard that an outer one has handled a request, so it is validated only once.

A claim that outlived its send would let the same request pass unjudged the next time, and
`KeyboardInterrupt` can skip any code that would end it. So a claim counts only while the generator
or coroutine that sends is running, which the interpreter itself tracks.
"""

from collections.abc import Iterator
from contextvars import ContextVar
from types import GeneratorType
from typing import Any

from .adapter import Adapter, LibraryRequest


class Claim:
    """It covers one request alone. A hook, or a server in the same process, may make a model call
    of its own meanwhile, and a task that starts now inherits the claim permanently."""

    __slots__ = ("adapter", "is_skipped", "is_validated", "owner", "sending")

    def __init__(
        self,
        owner: object,
        adapter: Adapter,
        *,
        is_validated: bool = False,
        is_skipped: bool = False,
    ) -> None:
        self.owner, self.adapter = owner, adapter
        self.is_validated, self.is_skipped = is_validated, is_skipped
        self.sending: Any = None

    def skips(self, inner: LibraryRequest) -> bool:
        """The body of a skipped request is never read, so only its path can tell."""
        return self.is_skipped and self.adapter.path == inner.path

    def covers(self, inner: LibraryRequest) -> bool:
        if self.adapter.body != inner.body:
            return False
        return self.is_validated or self.adapter.path == inner.path  # a redirect changes the path

    def send(self) -> Any:
        self.sending = sending = self._send()
        return next(sending)

    async def send_async(self) -> Any:
        self.sending = sending = self._send_async()
        return await sending

    def _send(self) -> Iterator[Any]:
        outer = _claim.get()
        try:
            _claim.set(self)
            response = self.adapter.send()
        finally:
            self._end(outer)
        yield response

    async def _send_async(self) -> Any:
        outer = _claim.get()
        try:
            _claim.set(self)
            return await self.adapter.send()
        finally:
            self._end(outer)

    def _end(self, outer: Claim | None) -> None:
        self.sending = None
        if _claim.get() is self:  # a coroutine that is collected ends in some other context
            _claim.set(outer)


_claim: ContextVar[Claim | None] = ContextVar("sse_machine_claim", default=None)


def get_live_claim() -> Claim | None:
    if (claim := _claim.get()) is None or (sending := claim.sending) is None:
        return None
    is_live = sending.gi_running if type(sending) is GeneratorType else sending.cr_frame is not None
    return claim if is_live else None
