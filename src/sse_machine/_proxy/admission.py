"""Admission control for the proxy: limits on calls, bodies, slow clients and metric labels.

A request above a limit is rejected immediately with HTTP 503, which clients retry.
"""

from .._transport.commands import NEVER
from .._types.limits import Timeouts

BODY_BUDGET = 512 * 1024 * 1024
_MAX_MODEL_LABELS = 100
_GRACE_SECONDS = 1.0  # for a client to read the error that `Timeouts.total` caused


class CapacityExceeded(Exception):
    """The request exceeds the remaining capacity."""


class Capacity:
    """A resource that all requests of a process share, such as bytes of memory."""

    def __init__(self, size: float) -> None:
        self.left = size


class Reservation:
    """One request's part of a `Capacity`. Leaving its `with` block releases all of it."""

    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self._size = 0

    def take(self, size: int) -> None:
        if size > self._capacity.left:
            raise CapacityExceeded
        self._capacity.left -= size
        self._size += size

    def __enter__(self) -> Reservation:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._capacity.left += self._size


class ModelLabels:
    """Bounds the cardinality of the model label, since a client can send any name.

    A second quota of the same size is reserved for models with an ok verdict, so that invented
    names cannot displace real ones.
    """

    def __init__(self) -> None:
        self._labels: set[tuple[str, str]] = set()

    def label(self, upstream: str, model: str, is_ok: bool) -> str:
        if len(self._labels) < _MAX_MODEL_LABELS * (2 if is_ok else 1):
            self._labels.add((upstream, model))
        return model if (upstream, model) in self._labels else "other"


def get_client_deadline(timeouts: Timeouts, started: float, stalled_since: float) -> float:
    """The deadline for a client that has neither sent nor read a byte since `stalled_since`."""
    total = started + (timeouts.total or NEVER)
    return min(stalled_since + (timeouts.idle or NEVER), max(total, stalled_since + _GRACE_SECONDS))


def get_upload_deadline(timeouts: Timeouts, started: float, now: float) -> float:
    """The deadline for the next chunk of a buffered request body."""
    return min(
        now + (timeouts.idle or NEVER), started + max(timeouts.total or NEVER, _GRACE_SECONDS)
    )
