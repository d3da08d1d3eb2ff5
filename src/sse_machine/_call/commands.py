"""What a call asks its driver to do. Each docstring says what the driver sends back.

A list is a command too: give its items, which are `Event`s or `Output`s, to the consumer.
"""

from collections.abc import Generator
from enum import Enum, auto
from typing import Any

from msgspec import Struct

from .._downstream.attempt import NewBody, Resumption
from .._stored.buffered_capture import BufferedCapture
from .._transport.commands import TransportCommand
from .._validator.verdict import Verdict


class NumberAttempt(Struct):
    """Give the next attempt its number in the ledger. Returns whether it may be sent."""

    deadline: float


class StoreVerdict(Struct):
    """Store and report an attempt's verdict. Returns the verdict to act on, which is another one if
    this could not be stored. `may_stop` says whether a failure may stop the call's run.
    `capture` is that of a rejected attempt, if such are to be saved."""

    verdict: Verdict
    may_stop: bool = True
    will_retry: bool = False
    seconds_to_output: float | None = None
    capture: BufferedCapture | None = None


class Abandon(Struct):
    """End the call's record with a verdict that no attempt has reached by itself."""

    last: StoreVerdict


class Sleep(Struct):
    seconds: float


class Send(Struct):
    """Send the request through the SDK's HTTP library, with the `change` if there is one.
    Returns the response's head, or a `Failure`."""

    change: NewBody | Resumption | None


class ResponseCommand(Enum):
    READ = auto()  # returns bytes, `None` at the body's end, or a `Failure`
    DISCARD = auto()  # close the response of an attempt that another will follow


READ, DISCARD = ResponseCommand
RecordCommand = NumberAttempt | StoreVerdict | Abandon | Sleep
type Command = RecordCommand | Send | ResponseCommand | TransportCommand
type Commands[Result = None] = Generator[Command, Any, Result]
