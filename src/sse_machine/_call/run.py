"""The retry loop, as one generator of commands: number, attempt, store, back off, and again.

The clients, the guard, the proxy and the simulation only perform these commands. Nothing is sent
before its attempt has a number, and nothing that was buffered is delivered before its verdict is
stored.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import final

from .._downstream.attempt import Attempt
from .._response.machine import StreamMachine
from .._stored.buffered_capture import BufferedCapture
from .._stored.capture import CaptureWriter, RecordingMachine
from .._transport.commands import NEVER
from .._transport.deadlines import Deadlines
from .._transport.runtime import Runtime
from .._types.enums import Cause, Failure, State
from .._types.no_retry import NoRetry
from .._types.options import CallOptions
from .._types.spec import CallSpec
from .._validator.verdict import Verdict, reject_verdict
from .commands import Abandon, Commands, NumberAttempt, Sleep, StoreVerdict
from .consumers import Consumer
from .retry import FailedAttempt, choose_next_attempt
from .sources import Source


@final
class Call:
    """Perform the commands of `run`. To end the call early, perform what `cancel` returns.

    `open_capture` returns the writer for an attempt's capture, by the attempt's number.
    """

    def __init__(
        self,
        spec: CallSpec,
        source: Source,
        consumer: Consumer,
        options: CallOptions,
        runtime: Runtime,
        open_capture: Callable[[int], CaptureWriter] | None = None,
    ) -> None:
        self._spec, self._source, self._consumer = spec, source, consumer
        self._options, self._runtime, self._open_capture = options, runtime, open_capture
        self.verdict: Verdict | None = None  # how the call ended
        self._is_in_backoff = False
        self._deadlines: Deadlines | None = None
        self._begin_attempt(Attempt())

    def run(self) -> Commands:
        source, consumer, clock = self._source, self._consumer, self._runtime.clock
        total_at = clock() + (self._options.timeouts.total or NEVER)
        if not (yield NumberAttempt(total_at)):
            self.machine.fail(Failure.TIMEOUT, Cause.TOTAL)
            yield self._abandon(self._get_attempt_verdict())
        while self.verdict is None:
            self._deadlines = Deadlines(self.machine, self._options, total_at, clock())
            if clock() >= total_at:  # as after a backoff that overslept
                output = consumer.fail(Failure.TIMEOUT, Cause.TOTAL)
            else:
                output = yield from source.read_response(self._attempt, consumer, self._deadlines)
            if output and type(output[-1]) is Verdict:
                output.pop()  # a caller gets only the verdict that was stored, from `finish`
            if self.machine.head:
                yield output
            verdict = self._get_attempt_verdict()
            retry = self._choose_retry(verdict, total_at - clock())
            if isinstance(retry, NoRetry):
                verdict, retry = replace(verdict, _no_retry=retry), None
            stored = yield self._build_store_command(verdict, will_retry=retry is not None)
            if retry and stored.failure is verdict.failure:
                yield from self._back_off(stored, retry)
                if (yield NumberAttempt(total_at)) and self.verdict is None:
                    self._begin_attempt(retry)
                    continue
            self.verdict = self.verdict or stored
        if self._capture and self.verdict.failure is Failure.RECORD_FAILED:
            self._capture.add(withheld=Failure.RECORD_FAILED)
        yield from consumer.finish(self.verdict)
        if consumer.is_passthrough:
            yield from source.read_remainder()

    def cancel(self, *, keeps_failure: bool = False) -> Abandon:
        """A caller who leaves gets no tools, even if the bytes that prove them had been read.

        An SDK may leave at the last text before a failure. With `keeps_failure`, that failure is
        recorded in place of the cancellation.
        """
        verdict = self._consumer.verdict
        if keeps_failure and verdict and not (verdict.ok or self._is_in_backoff):
            return self._abandon(self._get_attempt_verdict())
        if self._capture and verdict:
            self._capture.add(withheld=Failure.CANCELLED)
        self.machine.cancel()  # which does nothing if there is a verdict
        return self._abandon(reject_verdict(self._get_attempt_verdict(), Failure.CANCELLED))

    def _begin_attempt(self, attempt: Attempt) -> None:
        spec, options, runtime = self._spec, self._options, self._runtime
        self._attempt, self._is_in_backoff = attempt, False
        self._capture = self._open_capture(attempt.number) if self._open_capture else None
        may_retry = attempt.number <= options.retries
        may_resume = may_retry and spec.streamed and (spec.is_background or spec.is_fetched)
        self._buffered_capture = (
            BufferedCapture(attempt.number, runtime.capture_budget, may_resume=may_resume)
            if may_resume or runtime.records_rejected
            else None
        )
        contracts, policy, limits = runtime.contracts, options.policy, options.limits
        self.machine: StreamMachine
        if captures := [*filter(None, (self._capture, self._buffered_capture))]:
            self.machine = RecordingMachine(
                spec, contracts, policy, limits, *captures, attempt=attempt
            )
        else:
            self.machine = StreamMachine(spec, contracts=contracts, policy=policy, limits=limits)
        self.machine.continuation = attempt.continuation
        self._consumer.begin_attempt(self.machine, attempt, may_retry)

    def _choose_retry(self, verdict: Verdict, remaining_seconds: float) -> Attempt | NoRetry | None:
        snapshot = self.machine.snapshot
        assert snapshot
        if verdict.ok or verdict.failure is Failure.CANCELLED or snapshot.is_non_model:
            return None
        failed = FailedAttempt(
            self._attempt,
            verdict,
            snapshot,
            self._consumer.get_delivered(),
            self._source.get_request,
            self._buffered_capture.read if self._buffered_capture else bytes,
        )
        retry = choose_next_attempt(
            failed, self._options, self._runtime.jitter(), remaining_seconds
        )
        is_discarded = self._buffered_capture and self._buffered_capture.overflow
        return NoRetry.CAPTURE_DISCARDED if retry is NoRetry.BACKGROUND and is_discarded else retry

    def _back_off(self, verdict: Verdict, retry: Attempt) -> Commands:
        consumer, clock = self._consumer, self._runtime.clock
        self._is_in_backoff = True
        due_at = clock() + retry.delay  # the time that the consumer takes now counts
        yield from self._source.discard_response()
        yield consumer.restart(verdict, retry)
        remaining_seconds = due_at - clock()
        while remaining_seconds > 0 and self.verdict is None:
            yield Sleep(pause := min(remaining_seconds, consumer.backoff_poll_seconds))
            if (remaining_seconds := remaining_seconds - pause) > 0:
                yield consumer.poll_in_backoff(clock())

    def _build_store_command(self, verdict: Verdict, will_retry: bool = False) -> StoreVerdict:
        snapshot = self.machine.snapshot
        # A non-model endpoint's response is no model's fault, and its content is not ours to keep.
        is_saved = verdict.state is State.REJECTED and not (snapshot and snapshot.is_non_model)
        capture = self._buffered_capture
        return StoreVerdict(
            verdict,
            self._consumer.may_stop_run(verdict),
            will_retry,
            self._deadlines.seconds_to_output if self._deadlines else None,
            capture and capture.finalize(is_saved=is_saved and self._runtime.records_rejected),
        )

    def _abandon(self, verdict: Verdict) -> Abandon:
        self.verdict = self.verdict or verdict
        return Abandon(self._build_store_command(verdict))

    def _get_attempt_verdict(self) -> Verdict:
        verdict, number = self._consumer.verdict, self._attempt.number
        assert verdict
        return verdict if verdict.attempts == number else replace(verdict, attempts=number)
