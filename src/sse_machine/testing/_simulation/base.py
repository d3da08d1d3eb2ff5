"""What a driver needs from a scenario, and what it reports back."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache

from ..._dialects import find_dialect
from ..._dialects.tool_format import Function
from ..._downstream.client_traits import ClientTraits
from ..._downstream.output import END, RAISE, Output, WriteError, WriteHeaders
from ..._downstream.states import DownstreamState
from ..._http.head import ResponseHead, media_type
from ..._request import Request
from ..._response.machine import StreamMachine
from ..._types.events import TextDelta
from ..._types.options import CallOptions
from ..._validator.contract import RouteContract
from ..._validator.verdict import Event, Restarted, Verdict
from .._request import ReceivedRequest
from .._turn import Ending, Turn
from .replies import SECRET, TOKEN_CAP, TOOL_NAMES
from .seeded import SeededRandom

MODEL, BASE_URL = "simulated", f"https://{SECRET}.example/v1"
type Invariants = Iterator[tuple[str, bool]]  # each possible violation, and whether it is absent


@dataclass
class Delivery:
    """What reached the client behind a relay."""

    status: int | None = None
    media_type: str = ""
    body: bytes = b""
    has_raised: bool = False  # the guard raises in the client's own thread
    has_ended: bool = True
    reads_with_output: int = 0  # of the last attempt, before its verdict
    # For each attempt, how much of the body the client had when the attempt began and ended.
    sizes: list[tuple[int, int | None]] = field(default_factory=list)
    state: DownstreamState | None = None  # what the call says that the client has received

    def receive(self, output: list[Output]) -> None:
        for item in output:
            match item:
                case bytes():
                    self.body += item
                case WriteHeaders(head):
                    self.status, self.media_type = head.status, media_type(head)
                case WriteError(notice, body):
                    self.status, self.body, self.has_ended = notice.status, body, True
                    self.media_type = "application/json"
            self.has_ended |= item is END
            self.has_raised |= item is RAISE


@dataclass
class Outcome:
    """What the caller was given."""

    verdicts: list[Verdict] = field(default_factory=list)  # one for each attempt
    text: str | None = None  # as a client or a machine showed it, during the last attempt
    extra_verdicts: int = 0
    open_links: int = 0
    delivery: Delivery | None = None
    # Whether the caller had a response, and so could not retry by itself, after each attempt.
    had_response: list[bool] = field(default_factory=list)

    def record_events(self, events: list[Event]) -> None:
        """Take all the events of a call."""
        starts = [index for index, event in enumerate(events) if type(event) is Restarted]
        shown = events[starts[-1] if starts else 0 :]
        self.text = "".join([event.text for event in shown if type(event) is TextDelta])
        self.extra_verdicts = [*map(type, events)].count(Verdict) - 1


class Scenario(ABC):
    """A request, the call's options, and a response for each attempt."""

    driver: str
    request: Request
    options: CallOptions
    contracts: tuple[RouteContract, ...] = ()
    uses_http2 = True
    proxy_traits = ClientTraits(accepts_placeholders=True)

    def __init__(self, random: SeededRandom) -> None:
        self._random = random

    @abstractmethod
    def respond(self, request: ReceivedRequest) -> Turn:
        """Return a turn whose body is a list of writes, and whose headers have its content type."""

    def refuses_connection(self) -> bool:
        return False

    def parse_delivery(self, delivery: Delivery) -> Verdict:
        """A new machine stands in for the client's SDK."""
        sdk = StreamMachine(self.request, contracts=self.contracts)
        sdk.begin(ResponseHead(delivery.status or 500, "2", {"content-type": delivery.media_type}))
        sdk.feed(delivery.body)
        sdk.end()
        assert sdk.verdict
        return sdk.verdict


@cache
def build_request(
    dialect_name: str, platform: str | None, streamed: bool, fields_json: str = "{}"
) -> Request:
    """`fields_json` has more fields for the body, as text so that the request can be cached."""
    dialect = find_dialect(dialect_name)
    functions = [Function(each, "", {"type": "object"}) for each in TOOL_NAMES]
    body = {
        **dialect.requests.prompt("Go on."),
        **dialect.tools.build_request_fields(dialect.tools.declare(functions)),
        "max_tokens": TOKEN_CAP,
        **json.loads(fields_json),
    }
    build = Request.streaming if streamed else Request.whole
    return build(
        BASE_URL, body, dialect=dialect_name, api_key=SECRET, model=MODEL, platform=platform
    )


def truncate_randomly(turn: Turn, writes: list[bytes], random: SeededRandom) -> Turn:
    """Return `turn` with a proper prefix of `writes`, which ends after an event or inside one."""
    index = random.below(len(writes))
    # The first bytes of a body alone do not identify it as an event stream.
    is_inside = index > 0 and random.one_in(2)
    tail = writes[index][: random.below(len(writes[index].rstrip())) * is_inside]
    ending: Ending = random.pick(("clean", "clean", "dirty", "reset", "stall"))
    return replace(turn, body=[*writes[:index], tail], ending=ending)
