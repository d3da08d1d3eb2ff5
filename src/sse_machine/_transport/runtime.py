"""What a driver supplies to a call, since the core reads no clock, environment or randomness."""

from collections.abc import Callable

from msgspec import Struct

from .._stored.buffered_capture import CaptureBudget
from .._validator.contract import RouteContract
from .proxies import Proxies


class Runtime(Struct, frozen=True, kw_only=True):
    clock: Callable[[], float]
    jitter: Callable[[], float] = float  # returns a number from 0 to 1, which spreads retries out
    http_date: Callable[[], str] = str  # returns the current time as an HTTP date
    contracts: tuple[RouteContract, ...] = ()
    records_rejected: bool = False  # capture each attempt, in case it is rejected
    capture_budget: CaptureBudget = CaptureBudget()  # one instance for the whole process
    proxies: Proxies = Proxies()
    http2: bool = True
    same_origin: bool = False  # follow a redirect only within the request's own origin
    max_redirects: int = 5
