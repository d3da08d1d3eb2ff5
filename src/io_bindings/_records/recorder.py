"""Executes a call's record commands, for every driver.

Each attempt is numbered, started, stored and reported, in that order. Nothing is sent before its
number is durable, and no tool is released before its verdict is. A call that is only observed waits
for neither, and continues if the ledger is unavailable.
"""

import encodings.utf_16_le  # noqa: F401 - a call needs it, and must import nothing (see `telemetry`)
import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from sse_machine import Failure, Verdict
from sse_machine._call.commands import Abandon, NumberAttempt, RecordCommand, StoreVerdict
from sse_machine._stored.buffered_capture import BufferedCapture
from sse_machine._transport.commands import NEVER
from sse_machine._types.spec import CallSpec
from sse_machine._validator.verdict import reject_verdict

from .._finalizers import is_collecting, is_finalizing
from .._waiting import Pauses, Pending, sleep, start_in_thread, wait_until
from .errors import LedgerError, NotNumbered, RunStopped
from .ledger import Ledger, get_store
from .record import sanitize_name
from .rejected import CaptureDirectory
from .store import Store
from .telemetry import CallTelemetry, get_route_digest, log_unsent
from .writes import Entry, Write

_log = logging.getLogger("sse_machine")
_STOPPED = (
    "an earlier call of this run failed; nothing is sent until it is resumed, "
    "by Ledger.resume or `sse-machine ledger resume`"
)
_STOPPED_HERE = (
    "a verdict of this run could not be stored; this process sends nothing for the run until it "
    "calls Ledger.resume, or is restarted"
)
_CAPTURE_TIMEOUT_SECONDS = 2.0  # after this, a call continues without waiting for a stalled disk


@dataclass(frozen=True, slots=True, kw_only=True)
class Recording:
    """Where a driver's calls are recorded. `on_attempt` receives each attempt's spec, verdict and
    duration in seconds."""

    ledger: Ledger | None = None
    rejected: CaptureDirectory | None = None
    upstream: str | None = None
    observe: bool = False
    on_attempt: Callable[[CallSpec, Verdict, float], object] | None = None


def check_run_id(run_id: object) -> None:
    if run_id is not None and not (isinstance(run_id, str) and run_id and run_id.isprintable()):
        raise ValueError("run_id must be a non-empty printable str")


class _Phase(Enum):
    UNSENT = auto()  # from the start until the first attempt has its number
    RUNNING = auto()  # until the attempt's verdict is stored
    BETWEEN = auto()  # from then until the next attempt has its number


class CallRecorder:
    """`on_verdict` is called for each started attempt, and for a cancellation between
    two attempts."""

    def __init__(
        self,
        spec: CallSpec,
        recording: Recording,
        run_id: str | None,
        on_verdict: Callable[[Verdict], object] | None = None,
    ) -> None:
        check_run_id(run_id)
        self.attempts = 0  # how many were started
        self._seconds_to_output: float | None = None  # in the current attempt
        self._spec = spec
        self._recording = recording  # keeps the ledger alive, which closes when collected
        self._store = get_store(recording.ledger) if recording.ledger else None
        self._capture: Pending[str | None] | None = None  # the current attempt's file
        self._run_id = run_id or ""
        self._on_verdict = on_verdict
        self._process = os.getpid()
        self._phase = _Phase.UNSENT
        self._entry: Entry | None = None  # of the current attempt
        self._first_number: int | None = None
        self._saving: Write | None = None
        self._retried: tuple[Entry | None, Verdict] | None = None  # the attempt before this one
        self._telemetry: CallTelemetry | None = None
        # Another thread may close a response while this one reads it. Both then append here, and
        # the first has ended the call. No lock is needed, so a finalizer can do it too.
        self._outcomes: list[tuple[Verdict | None]] = []

    @property
    def verdict(self) -> Verdict | None:
        """The final verdict. `None` while the call is in progress, and if its first attempt was
        refused."""
        return self._outcomes[0][0] if self._outcomes else None

    @property
    def has_ended(self) -> bool:
        return bool(self._outcomes)

    def perform(
        self, command: RecordCommand, clock: Callable[[], float] = time.monotonic
    ) -> Pauses[Any]:
        """The first `NumberAttempt` raises `RunStopped` if the ledger refuses the call."""
        if isinstance(command, NumberAttempt):
            return self.begin(command.deadline, clock)
        if isinstance(command, Abandon):
            self._seconds_to_output = command.last.seconds_to_output
            self._save_capture(command.last)
            return self.abandon(command.last.verdict, may_stop=command.last.may_stop)
        if isinstance(command, StoreVerdict):
            self._seconds_to_output = command.seconds_to_output
            self._save_capture(command)
            return self.finish(
                command.verdict, may_stop=command.may_stop, will_retry=command.will_retry
            )
        return sleep(command.seconds, clock)

    def begin(
        self, deadline: float = NEVER, clock: Callable[[], float] = time.monotonic
    ) -> Pauses[bool]:
        """Number an attempt and start its clock. Nothing may be sent unless this returns true.

        A first attempt that is refused raises `RunStopped`. If `deadline` comes before its number,
        this returns false: pass a timeout verdict to `abandon`. For a retry, both return false, and
        the call has ended with the verdict of the previous attempt.
        """
        try:
            if self._store and not (yield from self._assign_number(self._store, deadline, clock)):
                return self._cancel_retry(Failure.TIMEOUT)
        except RunStopped:
            if self._retried:
                return self._cancel_retry(Failure.RECORD_FAILED)
            self._end_call(None)
            raise
        if self._outcomes:  # another thread has abandoned the call
            return False
        self.attempts += 1
        self._telemetry = CallTelemetry(
            self._spec, self.attempts, self._recording.upstream, self._recording.observe
        )
        self._capture = None
        self._phase = _Phase.RUNNING
        return True

    def finish(
        self, verdict: Verdict, *, may_stop: bool = True, will_retry: bool = False
    ) -> Pauses[Verdict]:
        """Store and report a verdict, and return the verdict to act on.

        That is `record_failed` if it could not be stored, or `cancelled` if another thread has
        abandoned the call. Either ends the call, regardless of `will_retry`. With `may_stop` false
        the run always continues, as it must when the driver does not reject the response.
        """
        if not self._outcomes and (write := self._save_verdict(verdict, may_stop, not will_retry)):
            self._saving = write
            if not (yield from self._confirm_write(write)):
                verdict, will_retry = reject_verdict(verdict, Failure.RECORD_FAILED), False
                # The unconfirmed write may still commit, and must not record its tools as released.
                self._save_verdict(verdict, may_stop)
        yield from self._await_capture()
        if will_retry and not self._outcomes:
            self._phase, self._retried = _Phase.BETWEEN, (self._entry, verdict)
            self._entry = self._saving = None
        elif not self._end_call(verdict):
            verdict = self.verdict or verdict
            if self._saving:  # which may have been submitted after the other thread's write
                self._save_verdict(verdict, may_stop=False)
            return verdict
        self._report(verdict, will_retry)
        return verdict

    def abandon(self, verdict: Verdict, *, may_stop: bool = True) -> Pauses[None]:
        """End the call now, in any phase. After its end, this does nothing.

        The write is submitted before the first pause, and continues if the pause is interrupted. In
        a finalizer, or if nothing was sent, there is no pause.
        """
        if self._outcomes:
            return
        in_finalizer = is_finalizing()
        if in_finalizer and os.getpid() != self._process:
            return  # a forked child only holds a copy of its parent's call
        if not self._end_call(verdict):
            return
        is_numbering = self._phase is not _Phase.RUNNING and self._entry is not None
        if self._phase is _Phase.BETWEEN:
            self._mark_unsent(verdict.failure or Failure.CANCELLED)
            write = self._stop_after_retried(verdict.failure if may_stop else None)
        else:
            write = self._save_verdict(verdict, may_stop)
        try:
            if write and not in_finalizer and not is_numbering:
                yield from self._confirm_write(write, shield=True)
            if not in_finalizer:
                yield from self._await_capture(shield=True)
        finally:
            if in_finalizer and is_collecting():
                # Log handlers, exporters and `on_verdict` take locks, which the code that the
                # collector has interrupted may hold.
                start_in_thread(lambda: self._report(verdict))
            else:
                self._report(verdict)

    def _end_call(self, verdict: Verdict | None) -> bool:
        """End the call, and return false if it had ended already."""
        self._outcomes.append(outcome := (verdict,))
        return self._outcomes[0] is outcome

    def _assign_number(
        self, store: Store, deadline: float, clock: Callable[[], float]
    ) -> Pauses[bool]:
        spec, recording = self._spec, self._recording
        names = sanitize_name(spec.model), sanitize_name(recording.upstream)
        entry = Entry(
            self._run_id, get_route_digest(spec), self._first_number, *names, recording.observe
        )
        self._entry = entry
        write = store.number(entry)
        if recording.observe:
            _log_if_lost(write)
            return True
        expires_first = deadline - clock() < write.deadline - time.monotonic()
        if expires_first and not (yield from wait_until(write.done, deadline, clock)):
            return False
        try:
            yield from store.confirm(write)
        except LedgerError as error:
            self._mark_unsent(Failure.RECORD_FAILED)
            raise NotNumbered(f"the call was not sent, because {error}") from None
        if entry.number is None:
            raise RunStopped(_STOPPED_HERE if store.is_stopped_here(self._run_id) else _STOPPED)
        self._first_number = self._first_number or entry.number
        return True

    def _cancel_retry(self, reason: Failure) -> bool:
        """The previous attempt is now the last, so its failure can stop the run."""
        if self._retried and self._end_call(verdict := self._retried[1]):
            self._mark_unsent(reason)
            self._stop_after_retried(verdict.failure)
        return False

    def _mark_unsent(self, reason: Failure) -> None:
        entry, self._entry = self._entry, None
        if self._store and entry:
            self._store.withdraw(entry, reason)

    def _save_verdict(self, verdict: Verdict, may_stop: bool, is_last: bool = True) -> Write | None:
        if not (self._store and self._entry):
            return None
        stop_for = verdict.failure if is_last else None
        return self._store.save(self._entry, verdict, stop_for, may_stop=may_stop)

    def _stop_after_retried(self, failure: Failure | None) -> Write | None:
        """The attempt keeps its record as it was validated, and only the run changes."""
        if not (self._store and self._retried and self._retried[0] and failure):
            return None
        return self._store.save(self._retried[0], self._retried[1], failure, may_stop=True)

    def _confirm_write(self, write: Write, *, shield: bool = False) -> Pauses[bool]:
        assert self._store
        if self._recording.observe:
            _log_if_lost(write)
            return True
        try:
            # A cancel in the middle of a wait does not begin a second lock wait.
            by = self._saving.deadline if self._saving else NEVER
            yield from self._store.confirm(write, shield=shield, by=by)
        except LedgerError as error:
            _log.error("a verdict was not stored: %s", error)
            return False
        return True

    def _save_capture(self, command: StoreVerdict) -> None:
        """Start writing the capture in a thread, since an event loop must not block on a disk."""
        directory, capture, failure = (
            self._recording.rejected,
            command.capture,
            command.verdict.failure,
        )
        if directory and capture and self._phase is _Phase.RUNNING and not self._capture:
            self._capture = start_in_thread(
                lambda: _write_capture(directory, capture, str(failure)), allow_inline=True
            )

    def _await_capture(self, *, shield: bool = False) -> Pauses[None]:
        if self._capture:
            yield from wait_until(
                self._capture, time.monotonic() + _CAPTURE_TIMEOUT_SECONDS, shield=shield
            )

    def _report(self, verdict: Verdict, will_retry: bool = False) -> None:
        telemetry, self._telemetry = self._telemetry, None
        if telemetry:
            path = self._capture.result() if self._capture and self._capture.done else None
            telemetry.finish(verdict, will_retry, self._seconds_to_output, path)
            if self._recording.on_attempt:
                self._recording.on_attempt(self._spec, verdict, telemetry.seconds)
        elif self._phase is not _Phase.RUNNING and (self._entry or self._retried):
            log_unsent(self._spec, verdict, self.attempts + 1, self._recording.upstream)
        if self._on_verdict and self.attempts:
            self._on_verdict(verdict)


def _write_capture(
    directory: CaptureDirectory, capture: BufferedCapture, failure: str
) -> str | None:
    try:
        if not capture.overflow:
            return directory.save(capture.iter_chunks(), failure)
        _log.warning("a rejected attempt was not saved: %s", capture.overflow)
    except OSError as error:
        _log.warning("a rejected attempt was not saved: %s", error.strerror)
    finally:
        capture.discard()
    return None


def _log_if_lost(write: Write) -> None:
    def log() -> None:
        try:
            write.done.result()
        except Exception as error:
            _log.error("an observed call was not recorded: %s", error)

    write.done.add_done_callback(log)
