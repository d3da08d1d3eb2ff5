"""A client's real call on a virtual clock."""

from sse_machine._call.commands import NumberAttempt, Sleep, StoreVerdict
from sse_machine._call.consumers import build_event_consumer
from sse_machine._call.run import Call
from sse_machine._call.sources import NetworkSource
from sse_machine._request import unpack
from sse_machine._transport.runtime import Runtime
from sse_machine._types.options import CallOptions
from sse_machine.testing._virtual import VirtualNetwork
from tests.support import REQUEST

NOW = "Fri, 25 Dec 2026 12:00:00 GMT"


def split_options(**options):
    runtime = {key: options.pop(key) for key in Runtime.__struct_fields__ if key in options}
    return CallOptions(**options).apply_observe(), Runtime(**runtime)


def build_client_call(request=REQUEST, open_capture=None, **options):
    """Return the call and its source."""
    (spec, outgoing), (options, runtime) = unpack(request), split_options(**options)
    source = NetworkSource(outgoing, options, runtime)
    return Call(
        spec, source, build_event_consumer(spec, options), options, runtime, open_capture
    ), source


class Run:
    """`answer(network, step)` may replace the network by returning anything but `...`."""

    def __init__(
        self, *turns, request=REQUEST, http2=False, capture_writer=None, answer=None, **options
    ):
        self.requests, self.transport_commands, self.events = [], [], []
        self._turns = turns
        self.network = VirtualNetwork(self._next_turn, http2=http2, read_size=lambda: 65536)
        perform = self.network.perform

        def record_step(step):
            self.transport_commands.append(step)
            result = answer(self.network, step) if answer else ...
            return perform(step) if result is ... else result

        self.network.perform = record_step
        options |= {"clock": lambda: self.network.now, "http_date": lambda: NOW}
        open_capture = capture_writer and (lambda _: capture_writer)
        self.call, self._source = build_client_call(request, open_capture, **options)

    @property
    def exchange(self):
        return self._source.exchange

    def finish(self, seconds_per_event=0, store=lambda verdict: verdict):
        self.advance_until(lambda _: self.call.verdict, seconds_per_event, store)
        return self.call.verdict

    def advance_until(self, should_stop, seconds_per_event=0, store=lambda verdict: verdict):
        transport_commands, result = self.call.run(), None
        while not should_stop(step := transport_commands.send(result)):
            if isinstance(step, list):
                self.events += step
                self.network.now += seconds_per_event * len(step)
            elif isinstance(step, Sleep):
                self.network.now += step.seconds
            if isinstance(step, NumberAttempt | StoreVerdict):
                result = isinstance(step, NumberAttempt) or store(step.verdict)
            else:
                result = self.network.perform(step)

    def filter_by_type(self, kind):
        return [step for step in self.transport_commands if isinstance(step, kind)]

    def _next_turn(self, request):
        self.requests.append(request)
        return self._turns[min(len(self.requests), len(self._turns)) - 1]
