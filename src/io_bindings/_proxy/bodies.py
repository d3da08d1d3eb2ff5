"""Reads the body of a request that may be a model call, within its own limit and the budget that
all bodies share."""

from collections.abc import Callable

import anyio.to_thread

from sse_machine._http import decompression
from sse_machine._http.decompression import TooLarge, decompress_request, is_encoded
from sse_machine._proxy.admission import Reservation
from sse_machine._proxy.headers import get_header_value

from .caller import Caller


class Body:
    """The part of a request's body that has been read. It is complete unless `Caller.has_more` is
    true.

    `decompression_limiter` bounds concurrent decompression, since a small body can expand to the
    limit.
    """

    def __init__(
        self, caller: Caller, memory: Reservation, decompression_limiter: anyio.CapacityLimiter
    ) -> None:
        self._caller, self._memory, self._decompression_limiter = (
            caller,
            memory,
            decompression_limiter,
        )
        self._chunks: list[bytes] = []
        self._size = 0

    @property
    def content(self) -> bytes:
        self._chunks = [b"".join(self._chunks)]
        return self._chunks[0]

    async def read_chunk(self) -> bytes:
        """Raises `CapacityExceeded`, and keeps the chunk even then."""
        self._chunks.append(chunk := await self._caller.read_with_deadline())
        self._size += len(chunk)
        self._memory.take(len(chunk))
        return chunk

    async def read_remainder(self) -> None:
        """Raises `TooLarge`, without reading if `content-length` is above the limit."""
        declared = get_header_value(self._caller.headers, "content-length")
        if declared.isdecimal() and float(declared) > decompression.MAX_REQUEST_BYTES:
            raise TooLarge
        while self._caller.has_more and self._size <= decompression.MAX_REQUEST_BYTES:
            await self.read_chunk()
        if self._size > decompression.MAX_REQUEST_BYTES:
            raise TooLarge

    async def inspect[T](self, classify: Callable[[bytes | None], T]) -> T:
        """Return the result of `classify` on the decompressed body, which is not retained."""
        content, coding = self.content, get_header_value(self._caller.headers, "content-encoding")
        if not is_encoded(coding):
            return classify(content)

        def decompress_and_classify() -> T | ValueError:
            try:
                return classify(decompress_request(content, coding))
            except TooLarge as error:
                return type(error)()  # the original traceback references the decompressed body

        result = await anyio.to_thread.run_sync(
            decompress_and_classify, limiter=self._decompression_limiter
        )
        if isinstance(result, ValueError):
            raise result
        return result
