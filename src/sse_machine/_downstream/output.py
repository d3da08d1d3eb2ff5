"""What a `Downstream` asks its driver to give the client. `bytes` are a part of the body."""

from enum import Enum, auto

from msgspec import Struct

from .._dialects.encoder import ErrorNotice
from .._http.head import ResponseHead


class WriteHeaders(Struct, frozen=True):
    """Start the response with the upstream's `head`. Unless it `is_passthrough`, the body is
    decompressed and may be rewritten; `content_length` is its new length, if that is known."""

    head: ResponseHead
    is_passthrough: bool = False
    content_length: int | None = None


class WriteError(Struct, frozen=True):
    """Send an error status with a JSON `body`, in place of the response that had `head`."""

    notice: ErrorNotice
    body: bytes
    head: ResponseHead | None
    is_retryable: bool
    retry_after: float | None


class Delay(Struct, frozen=True):
    """Send what came before, and wait, so that what follows arrives in a read of its own."""

    seconds: float


class Close(Enum):
    END = auto()  # the body is complete
    ABORT = auto()  # leave it incomplete; the guard raises the library's error, if there was one
    RAISE = auto()  # the guard raises the rejection


END, ABORT, RAISE = Close
type Output = bytes | WriteHeaders | WriteError | Delay | Close
