"""Drives a bare relay, with no HTTP library and no SDK."""

from math import inf

from sse_machine import Failure, ResponseHead, StreamMachine
from sse_machine._call.commands import StoreVerdict
from sse_machine._downstream.attempt import Attempt
from sse_machine._downstream.client_traits import ClientTraits
from sse_machine._downstream.downstream import Downstream, Mode
from sse_machine._downstream.states import DownstreamState
from sse_machine._types.limits import DEFAULT_LIMITS, DEFAULT_POLICY
from sse_machine._types.options import CallOptions
from sse_machine._types.spec import CallSpec
from tests.sse_machine.call.guard_driver import GuardDriver

OK = ResponseHead(200, "1.1", ())


class SteppedRelay:
    """One attempt of a `Downstream`, whose end the test delivers itself with `release`."""

    def __init__(
        self, spec, contracts, policy, limits, hold="tools", *, for_sdk=False, may_retry=False
    ):
        self._now = -inf
        options = CallOptions(policy=policy, limits=limits, hold=hold)
        self.downstream = Downstream(
            Mode.GUARD, spec, options, lambda: self._now, traits=ClientTraits(is_sdk=for_sdk)
        )
        self.machine = StreamMachine(spec, contracts=contracts, policy=policy, limits=limits)
        self.downstream.begin_attempt(self.machine, Attempt(), may_retry)
        self.begin, self.end, self.fail = (
            self.downstream.begin,
            self.downstream.end,
            self.machine.fail,
        )
        self.is_blocked = self.downstream.is_blocked
        self.error_events = self.downstream.encode_error_events
        self.error_body = self.downstream.filter.encoder.error_body

    @property
    def verdict(self):
        return self.downstream.verdict

    @property
    def has_headers(self):
        return self.downstream.state is not DownstreamState.NOTHING

    @property
    def has_content(self):
        return self.downstream.state is DownstreamState.CONTENT

    def feed(self, data, now=-inf):
        self._now = now
        return b"".join(each for each in self.downstream.feed(data) if type(each) is bytes)

    def release(self, verdict):
        batches = self.downstream.finish(verdict)
        return [each for batch in batches for each in batch if type(each) is bytes]


def build_relay(
    dialect,
    *,
    head=OK,
    policy=DEFAULT_POLICY,
    limits=DEFAULT_LIMITS,
    hold="tools",
    for_sdk=False,
    may_retry=False,
    **spec,
):
    spec = CallSpec(dialect=dialect, base_url="http://h", **spec)
    relay = SteppedRelay(spec, (), policy, limits, hold, for_sdk=for_sdk, may_retry=may_retry)
    if head:
        relay.begin(head)
    return relay


def run_response(relay, body, size=None, is_cut=False):
    """All the bytes that leave the relay."""
    size = size or len(body) + 1
    reads = (body[at : at + size] for at in range(0, len(body), size))
    passed = b"".join(relay.feed(read) for read in reads)
    relay.machine.fail(Failure.READ_ERROR) if is_cut else relay.end()
    return passed + b"".join(relay.release(relay.verdict))


def relay_response(body, dialect, *, size=None, is_cut=False, **options):
    relay = build_relay(dialect, **options)
    return run_response(relay, body, size, is_cut), relay.verdict


def parse_tool_calls(stream, dialect):
    machine = StreamMachine(dialect=dialect)
    machine.feed(stream)
    machine.end()
    return [(call.name, call.arguments) for call in machine.verdict.tool_calls]


def get_store_command(body, *, head=OK, spec=(), dialect="chat", **options):
    """What a guarded call asks the ledger to store of its first attempt."""
    attempt, spec = [head, body], {"dialect": dialect, **dict(spec)}
    driver = GuardDriver(attempt, attempt, spec=spec, keep_alives=True, retries=1, **options)
    return driver.run().filter_by_type(StoreVerdict)[0]
