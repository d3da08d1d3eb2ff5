"""Runs one call for both clients, which differ only in how they wait for what `work` yields."""

from collections.abc import Generator
from contextlib import closing

from sse_machine import Verdict
from sse_machine._call.commands import RecordCommand
from sse_machine._call.consumers import build_event_consumer
from sse_machine._call.run import Call
from sse_machine._call.sources import NetworkSource
from sse_machine._request import Parts
from sse_machine._transport.runtime import Runtime
from sse_machine._types.options import CallOptions

from .._net.network import Item, Network
from .._records.recorder import CallRecorder
from .._waiting import Pause, Pauses, wait
from .capture import CaptureFile


class RunningCall:
    def __init__(
        self,
        request: Parts,
        options: CallOptions,
        runtime: Runtime,
        network: Network,
        recorder: CallRecorder,
        capture: CaptureFile | None,
    ) -> None:
        self._clock = runtime.clock
        self._recorder = recorder
        self._capture = capture
        self._is_refused = False  # before anything was sent, so that it has no verdict
        spec, outgoing = request
        self._source = NetworkSource(outgoing, options, runtime)
        open_capture = capture.start_attempt if capture else None
        consumer = build_event_consumer(spec, options)
        self.call = Call(spec, self._source, consumer, options, runtime, open_capture)
        work = network.perform(self.call.run(), self._record)
        self.work = self._write_capture(work, capture) if capture else work

    @property
    def verdict(self) -> Verdict | None:
        return self._recorder.verdict

    @property
    def response_headers(self) -> dict[str, str]:
        exchange, headers = self._source.exchange, dict[str, str]()
        head = exchange and exchange.hop.response_head
        for name, value in head.headers if head else ():
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        return headers

    def abandon(self) -> Pauses[None]:
        """Close the connection and make the verdict `cancelled`, unless the call has ended."""
        self.work.close()
        try:
            if not (self._recorder.has_ended or self._is_refused):
                yield from self._recorder.perform(self.call.cancel())
        finally:
            if self._capture:
                self._capture.close(write=self.verdict is not None)

    def drop(self) -> None:
        """`abandon`, for a finalizer, in which it never pauses."""
        wait(self.abandon())

    def _record(self, command: RecordCommand) -> Generator[Pause | None, None, object]:
        yield None  # a pending cancellation is delivered here, even with nothing to wait for
        return (yield from self._recorder.perform(command, self._clock))

    def _write_capture(self, work: Generator[Item], capture: CaptureFile) -> Generator[Item]:
        """Write the file as the response arrives, and complete it before yielding the verdict."""
        with closing(work):
            yield None
            try:
                capture.open()
            except OSError:
                self._is_refused = True
                raise
            for item in work:
                if isinstance(item, list) and self.call.verdict:
                    capture.close()
                elif self._recorder.attempts:
                    capture.flush()
                yield item
