"""One attempt of a call, as a value: how it differs from the caller's own request."""

from msgspec import Struct

from .._validator.continuation import Continuation


class NewBody(Struct, frozen=True):
    """Send this JSON as the request's body."""

    content: bytes


class Resumption(Struct, frozen=True):
    """Send a GET for the rest of a background stream, with `path_suffix` after the request's path.
    `events` are those before the cursor in `query`."""

    path_suffix: str
    query: str
    events: bytes


class Attempt(Struct, frozen=True):
    number: int = 1
    delay: float = 0.0  # seconds before it is sent
    change: NewBody | Resumption | None = None
    note: str = ""  # about a model error, which later attempts repeat
    continuation: Continuation | None = None
