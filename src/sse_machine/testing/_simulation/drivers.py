"""Runs a scenario as each kind of user would, by performing the commands of a real call."""

from collections.abc import Callable, Iterator
from typing import Any, cast
from urllib.parse import urlsplit

from ..._call.commands import READ, Command, NumberAttempt, Send, Sleep, StoreVerdict
from ..._call.consumers import Consumer, build_event_consumer
from ..._call.correction import Sent
from ..._call.run import Call
from ..._call.sources import LibrarySource, NetworkSource, Source
from ..._downstream.attempt import NewBody, Resumption
from ..._downstream.client_traits import ClientTraits
from ..._downstream.downstream import Downstream, Mode
from ..._downstream.relay import Relay
from ..._http.head import ResponseHead
from ..._request import unpack
from ..._response.machine import StreamMachine
from ..._transport.runtime import Runtime
from ..._types.enums import Failure
from ..._validator.verdict import Event, Verdict
from .._request import ReceivedRequest
from .._turn import Turn
from .._virtual import VirtualNetwork
from .base import Delivery, Outcome, Scenario
from .seeded import SeededRandom

_READ_SIZES = ((1, 7, 40, 200, 200), (100, 1000), (65536,), (65536,))


class _Run:
    """What all drivers of a call do alike: keep its record, its clock and its network."""

    def __init__(self, scenario: Scenario, random: SeededRandom) -> None:
        sizes = random.pick(_READ_SIZES)
        self.outcome = Outcome()
        self.network = VirtualNetwork(
            scenario.respond,
            http2=scenario.uses_http2,
            read_size=lambda: random.pick(sizes),
            refuses_connection=scenario.refuses_connection,
        )
        self.options = scenario.options
        self._proxy_traits = scenario.proxy_traits
        self.runtime = Runtime(
            clock=lambda: self.network.now,
            jitter=lambda: random.below(100) / 100,
            contracts=scenario.contracts,
        )
        self.spec, request = unpack(scenario.request)
        self.network_source = NetworkSource(request, self.options, self.runtime)

    def build_downstream(self, mode: Mode) -> Downstream:
        return Downstream(
            mode,
            self.spec,
            self.options,
            self.runtime.clock,
            self.runtime.contracts,
            self._proxy_traits
            if mode is Mode.PROXY
            else ClientTraits(is_sdk=True, accepts_placeholders=self.spec.streamed),
        )

    def perform(
        self,
        source: Source,
        consumer: Consumer,
        receive: Callable[[list[Any]], object],
        perform_io: Callable[[Any], object],
    ) -> Outcome:
        outcome, delivery = self.outcome, self.outcome.delivery
        commands = Call(self.spec, source, consumer, self.options, self.runtime).run()
        result: object = None
        while True:
            try:
                command, result = commands.send(result), None
            except StopIteration:
                outcome.open_links += self.network.open_links
                return outcome
            match command:
                case list():
                    receive(command)
                case NumberAttempt():
                    result = True
                    if delivery:
                        delivery.sizes.append((len(delivery.body), None))
                case StoreVerdict(verdict):
                    outcome.verdicts.append(result := verdict)
                    outcome.had_response.append(delivery is None or delivery.status is not None)
                    if delivery:
                        delivery.sizes[-1] = (delivery.sizes[-1][0], len(delivery.body))
                case Sleep(seconds):
                    self.network.now += seconds
                case _:
                    result = perform_io(command)


def run_client(scenario: Scenario, random: SeededRandom) -> Outcome:
    run, events = _Run(scenario, random), list[Event]()
    consumer = build_event_consumer(run.spec, run.options)
    outcome = run.perform(run.network_source, consumer, events.extend, run.network.perform)
    outcome.record_events(events)
    return outcome


def run_proxy(scenario: Scenario, random: SeededRandom) -> Outcome:
    run = _Run(scenario, random)
    run.outcome.delivery = delivery = Delivery(has_ended=False)
    downstream = run.build_downstream(Mode.PROXY)
    run.perform(run.network_source, downstream, delivery.receive, run.network.perform)
    delivery.state = downstream.state
    return run.outcome


def run_guard(scenario: Scenario, random: SeededRandom) -> Outcome:
    run = _Run(scenario, random)
    run.outcome.delivery = delivery = Delivery(has_ended=False)
    downstream, content = run.build_downstream(Mode.GUARD), scenario.request.content
    reads: Iterator[bytes | Failure | None] = iter(())
    counter, pace = 0, 0.0

    def perform_io(command: Command) -> object:
        nonlocal reads, counter, pace
        previous_counter, counter = counter, downstream.machine.get_output_counter()
        if type(command) is Send:
            if scenario.refuses_connection():
                return Failure.CONNECT_ERROR
            turn = scenario.respond(_build_received_request(scenario, command.change))
            pace = turn.pace
            reads, delivery.reads_with_output = _generate_reads(turn, random), 0
            return ResponseHead(turn.status, "2", turn.headers)
        if command is not READ:
            return None
        delivery.reads_with_output += counter != previous_counter
        run.network.now += min(pace, 1) / 2
        return next(reads)

    source = LibrarySource(lambda: Sent((), "", content), run.runtime.clock)
    run.perform(source, downstream, delivery.receive, perform_io)
    delivery.state = downstream.state
    return run.outcome


def run_relay(scenario: Scenario, random: SeededRandom) -> Outcome:
    request, turn = scenario.request, scenario.respond(_build_received_request(scenario))
    contracts = scenario.contracts
    relay = Relay.for_request(request.url, request.content, contracts, hold=scenario.options.hold)
    assert relay
    body = relay.begin(ResponseHead(turn.status, "2", turn.headers))
    for tenths, read in enumerate(_generate_reads(turn, random)):
        if isinstance(read, bytes):
            body += relay.feed(read, tenths / 10)
        else:
            body += relay.fail(read) if read else relay.end()
    error = None if request.streamed else relay.error_response()
    delivery = Delivery(turn.status, turn.headers["content-type"], body)
    if error:
        delivery = Delivery(error[0], "application/json", error[2])
    return Outcome([cast(Verdict, relay.verdict)], delivery=delivery, had_response=[True])


def run_machine(scenario: Scenario, random: SeededRandom) -> Outcome:
    machine = StreamMachine(scenario.request, contracts=scenario.contracts)
    turn = scenario.respond(_build_received_request(scenario))
    events = machine.begin(ResponseHead(turn.status, "2", turn.headers))
    for read in _generate_reads(turn, random):
        if isinstance(read, bytes):
            events += machine.feed(read)
        else:
            events += machine.fail(read) if read else machine.end()
    outcome = Outcome([cast(Verdict, machine.verdict)], had_response=[True])
    outcome.record_events(events)
    return outcome


def _build_received_request(
    scenario: Scenario, change: NewBody | Resumption | None = None
) -> ReceivedRequest:
    """The request as an HTTP library would send it."""
    url = urlsplit(scenario.request.url)
    if isinstance(change, Resumption):
        target = f"{url.path}{change.path_suffix}?{change.query}"
        return ReceivedRequest("2", target, {}, b"", "GET")
    content = change.content if change else scenario.request.content
    return ReceivedRequest("2", f"{url.path}?{url.query}", {}, content)


def _generate_reads(turn: Turn, random: SeededRandom) -> Iterator[bytes | Failure | None]:
    """The body as someone else's HTTP client would hand it over, and then how it ended."""
    body = b"".join(cast(list[bytes], turn.body))[: turn.cut_at_byte]
    sizes, start = random.pick(_READ_SIZES), 0
    while start < len(body):
        yield body[start : (start := start + random.pick(sizes))]
    yield None if turn.ending == "clean" else Failure.READ_ERROR
