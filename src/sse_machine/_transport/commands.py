"""The commands that an exchange sends to its binding. Each docstring states the result.

A list of events is a command too: deliver them to the caller. A deadline is a time on the
exchange's clock; a command that reaches it returns `Cause.CONNECT` or `Signal.NOTHING`.
"""

from collections.abc import Callable, Hashable
from enum import Enum, auto
from typing import Any

from msgspec import Struct

from .._wire.connection import Connection

NEVER = float("inf")
IMMEDIATELY = float("-inf")
_MAX_IDLE_SECONDS = 30.0  # middleboxes silently drop idle connections


class Signal(Enum):
    """The result of a `Transfer` that received no bytes."""

    NOTHING = auto()
    PROGRESS = auto()  # bytes were sent, or part of a TLS record arrived
    CLOSED = auto()
    BROKEN = auto()  # a reset, or TLS that ended without its close_notify


class Idle(Struct):
    """The state of a connection in the pool."""

    connection: Connection
    since: float
    was_reused: bool = False  # so its server is known to keep connections open
    lifetime: float = NEVER  # the seconds for which the server will keep it open

    @property
    def expiry(self) -> float:
        """The time from which the connection must not be reused."""
        return self.since + min(self.lifetime, _MAX_IDLE_SECONDS)


class Checkout(Struct):
    """Make the newest idle connection for `key` the current one. Returns its `Idle`, or `None`."""

    key: Hashable


class Checkin(Struct):
    """Put the current connection in the pool."""

    key: Hashable
    idle: Idle


class Close(Struct):
    """Close the current connection, if there is one, without waiting for the peer."""


class Resolve(Struct):
    """Returns a list of addresses, or a `Cause`."""

    host: str
    port: int
    deadline: float


class Connect(Struct):
    """Open a connection and make it the current one. Returns `None`, or a `Cause`."""

    address: Any
    deadline: float


class StartTls(Struct):
    """Returns the protocol that ALPN chose (`None` if none), or a `Cause`."""

    host: str
    protocols: tuple[str, ...]
    deadline: float


class Transfer(Struct, gc=False):
    """Send the bytes from `source` while waiting to read. Returns bytes, or a `Signal`.

    `source` is called only after all its previous bytes were sent. A failed write is not a failure:
    the peer may have responded already.

    If there is a `feed`, the driver may pass it the bytes, and return its output in their place.
    Its second result says that the call needs nothing else, so a driver that can deliver the output
    without waiting may go on with this transfer, and save resuming the call for each read.
    """

    source: Callable[[], bytes]
    deadline: float
    feed: Callable[[bytes], tuple[list[Any], bool]] | None = None


TransportCommand = Checkout | Checkin | Close | Resolve | Connect | StartTls | Transfer | list[Any]
