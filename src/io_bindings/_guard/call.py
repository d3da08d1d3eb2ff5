"""What a guarded call needs on the driver's side, apart from waiting: its record and its errors."""

from _thread import RLock
from dataclasses import replace
from typing import Any

from sse_machine import Failure, ResponseHead, StreamRejected
from sse_machine._call.commands import Command
from sse_machine._call.run import Call
from sse_machine._call.sources import LibrarySource
from sse_machine._downstream.advice import get_advice
from sse_machine._downstream.client_traits import ClientTraits, is_beta_stream_helper
from sse_machine._downstream.downstream import Downstream, Mode
from sse_machine._downstream.live_events import LiveEvents
from sse_machine._transport.runtime import Runtime
from sse_machine._types.spec import CallSpec

from .._records.recorder import CallRecorder, Recording
from .._waiting import Pauses
from .adapter import Adapter, classify_failure, find_error_head
from .errors import build_rejection
from .libraries import find_calling_sdk, is_in_stream_helper, is_supported
from .options import GuardOptions


class GuardedCall:
    """Perform each `next_command` until it returns `None`. `abandon` ends the call at any point."""

    def __init__(
        self,
        spec: CallSpec,
        options: GuardOptions,
        runtime: Runtime,
        recording: Recording,
        adapter: Adapter,
    ) -> None:
        run_id = options.run_id() if callable(options.run_id) else options.run_id
        if (spec.is_background or spec.is_fetched) and not adapter.can_resume:
            options = replace(options, retries=0)  # which leaves resuming to the client
        self._spec, self._runtime, self._adapter = spec, runtime, adapter
        self._sdk = sdk = find_calling_sdk()
        self._native_sdk = sdk if sdk and is_supported(sdk) and options.native_errors else None
        self.recorder = CallRecorder(spec, recording, run_id, options.on_verdict)
        may_delay_head = spec.streamed and (options.hold != "tools" or options.retries > 0)
        adapter.is_observed = options.observe
        # The SDKs' stream helpers take the first event for the response's own, or raise.
        may_send_events = may_delay_head and adapter.can_change_source and not is_in_stream_helper()
        traits = ClientTraits(
            is_sdk=sdk is not None,
            accepts_placeholders=may_send_events,
            drops_incomplete_blocks=spec.dialect == "messages"
            and is_beta_stream_helper(adapter.request_header),
        )
        live_events = LiveEvents(options.on_event, may_void_text=True) if options.on_event else None
        self._downstream = Downstream(
            Mode.GUARD, spec, options, runtime.clock, traits=traits, live_events=live_events
        )
        source = LibrarySource(adapter.as_sent, runtime.clock)
        self._call = Call(spec, source, self._downstream, options, runtime)
        self._commands = self._call.run()
        self._lock = RLock()  # another thread may close the response during a read
        self.library_error: Exception | None = None  # of the current attempt

    @property
    def is_rejected(self) -> bool:
        verdict = self._call.verdict
        return verdict is not None and self._downstream.is_blocked(verdict)

    @property
    def would_be_resent(self) -> bool:
        """Whether the SDK reads this rejected response inside its own retry loop."""
        is_read_in_loop = self._sdk and self._sdk.resends_on_any_error and not self._spec.streamed
        return bool(is_read_in_loop) and self.is_rejected

    @property
    def stale_headers(self) -> tuple[str, ...]:
        """Those that describe the body as it came, and not as it is forwarded."""
        is_as_unguarded = self._adapter.is_observed and self._adapter.decodes_beneath
        is_unchanged = is_as_unguarded or self._downstream.is_body_unchanged
        return () if is_unchanged else ("content-encoding", "content-length")

    def drop_stale_headers(self, headers: Any) -> None:
        for name in self.stale_headers:
            headers.pop(name, None)

    def next_command(self, result: object) -> Command | None:
        """`result` is that of the previous command."""
        with self._lock:
            try:
                return self._commands.send(result)
            except StopIteration:
                return None

    def note_send_error(self, error: Exception) -> ResponseHead | Failure:
        failure = self.note_error(error)
        return find_error_head(error) or failure

    def note_error(self, error: Exception) -> Failure:
        self.library_error = error
        return classify_failure(error)

    def abandon(self) -> Pauses[None]:
        """End the call as `cancelled`, unless it has failed or ended already."""
        if not self.recorder.has_ended:
            with self._lock:
                command = self._call.cancel(keeps_failure=True)
            yield from self.recorder.perform(command)

    def drop(self) -> None:
        """`abandon`, where nothing may wait. The ledger's write goes on by itself."""
        steps = self.abandon()
        next(steps, None)
        steps.close()

    def rejection(self) -> StreamRejected:
        call, adapter = self._call, self._adapter
        assert call.verdict
        contracts = self._runtime.contracts
        advice = get_advice(call.verdict, call.machine.snapshot, contracts, adapter.offers_http2())
        return build_rejection(
            call.verdict, call.machine.parsed.error, advice, self._native_sdk, adapter
        )
