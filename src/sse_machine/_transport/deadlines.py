"""The one timer of an attempt: its idle, first-output, progress and total timeouts."""

from .._response.machine import StreamMachine
from .._types.enums import Cause
from .._types.options import CallOptions
from .commands import NEVER

# Where an error may follow the terminal event, a stream is read until it is silent for this long.
_LATE_ERROR_TIMEOUT_SECONDS = 1.0
_MAX_LATE_ERROR_TIMEOUTS = 10  # in total, so that keep-alives cannot prolong the wait forever
_CAUSES = (Cause.TOTAL, Cause.FIRST_OUTPUT, Cause.IDLE, Cause.PROGRESS)


class Deadlines:
    """`total_at` is the end of `Timeouts.total`, which covers all attempts of the call.

    `wake_at` is never later than the next deadline. Deadlines mostly move later and waking early is
    harmless, so it changes only once it is reached, and a driver can keep one timer for many reads.
    """

    __slots__ = (
        "_first_output_at",
        "_idle_at",
        "_idle_seconds",
        "_late_error_at",
        "_late_error_limit_at",
        "_late_error_seconds",
        "_machine",
        "_output_counter",
        "_progress_at",
        "_progress_seconds",
        "_sent_at",
        "seconds_to_output",
        "total_at",
        "wake_at",
    )

    def __init__(
        self, machine: StreamMachine, options: CallOptions, total_at: float, now: float
    ) -> None:
        self._machine = machine
        self._idle_seconds = options.timeouts.idle or NEVER
        self._progress_seconds = options.timeouts.progress or NEVER
        self._late_error_seconds = NEVER if options.observe else _LATE_ERROR_TIMEOUT_SECONDS
        self._output_counter = machine.get_output_counter()
        self._first_output_at = now + (options.timeouts.first_output or NEVER)
        self._sent_at, self._late_error_at, self._late_error_limit_at = now, NEVER, NEVER
        self.total_at = total_at
        self.seconds_to_output: float | None = None  # from sending to the model's first output
        self.start_reading(now)

    def start_reading(self, now: float) -> None:
        self._idle_at, self._progress_at = now + self._idle_seconds, now + self._progress_seconds
        self.wake_at = now

    def record_read(self, now: float) -> None:
        """Note that bytes came, after the machine has parsed them. This is on the hot path."""
        self._idle_at = now + self._idle_seconds
        if (counter := self._machine.get_output_counter()) != self._output_counter:
            self._output_counter, self._progress_at = counter, now + self._progress_seconds
            if self.seconds_to_output is None:
                self.seconds_to_output, self._first_output_at = now - self._sent_at, NEVER
        if self._machine.parsed.awaits_late_error:
            limit_at = now + self._late_error_seconds * _MAX_LATE_ERROR_TIMEOUTS
            self._late_error_limit_at = min(self._late_error_limit_at, limit_at)
            self._late_error_at, self.wake_at = now + self._late_error_seconds, now

    def exclude_consumer_time(self, seconds: float) -> None:
        """The time that the consumer spends between reads counts only toward `total`."""
        self._idle_at += seconds
        self._progress_at += seconds
        self._first_output_at += seconds
        self._late_error_at += seconds
        self._late_error_limit_at += seconds

    def check_expiry(self, now: float) -> Cause | None:
        """Return the timeout that has expired, if any, and advance `wake_at`."""
        idle_at = min(self._idle_at, self._late_error_at, self._late_error_limit_at)
        deadlines = (self.total_at, self._first_output_at, idle_at, self._progress_at)
        self.wake_at = min(deadlines)
        return _CAUSES[deadlines.index(self.wake_at)] if now >= self.wake_at else None
