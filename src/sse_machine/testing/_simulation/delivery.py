"""Scenarios for the rarer paths to a client: slow and padded responses, `observe`, non-model
endpoints, error statuses and failed connections."""

from dataclasses import replace
from typing import cast, override

from ..._dialects import NAMES
from ..._downstream.client_traits import ClientTraits
from ..._request import Request
from ..._types.options import CallOptions
from .._answer import Answer
from .._request import ReceivedRequest
from .._turn import Turn
from .._writing import BodyWriter
from .base import BASE_URL, Invariants, Outcome, Scenario, build_request, truncate_randomly
from .replies import SECRET, TOOL_NAMES
from .seeded import SeededRandom

_ANSWER = Answer("On it.", tool_calls=[(TOOL_NAMES[0], {SECRET: 1})])
_APPLICATION_EVENTS = [b'data: {"progress": %d}\n\n' % percent for percent in (0, 50, 100)]


class DeliveryScenario(Scenario):
    def __init__(self, random: SeededRandom) -> None:
        super().__init__(random)
        self._kind = random.pick(("streaming", "streaming", "padded", "observe", "non-model"))
        self.driver = random.pick(("guard", "proxy", "proxy"))
        self.uses_http2 = random.one_in(2)
        self.proxy_traits = ClientTraits(
            accepts_placeholders=self._kind != "padded" and random.one_in(2),
            prefers_error_event=random.one_in(4),
            retries_only_aborts=random.one_in(4),
        )
        self.options = CallOptions(
            retries=0 if self._kind == "observe" else random.below(3),
            hold="tools" if self._kind == "observe" else random.pick(("tools", "all")),
            observe=self._kind == "observe",
        )
        if self._kind == "non-model":
            self._dialect = "messages"
            self.request = Request.streaming(BASE_URL, {"text": "Hi."}, dialect=self._dialect)
        else:
            self._dialect = random.pick(NAMES)
            self.request = build_request(self._dialect, None, self._kind != "padded")
        self._faults: list[str] = []
        self._sent = b""

    def __str__(self) -> str:
        words = [self._dialect, self.driver, f"hold {self.options.hold}"]
        words += [f"{self.options.retries} retries"]
        return f"{self._kind}, {', '.join(words)}: {'; then '.join(self._faults)}"

    @override
    def refuses_connection(self) -> bool:
        if is_refused := self._random.one_in(8):
            self._faults.append("failed connection")
        return is_refused

    @override
    def respond(self, request: ReceivedRequest) -> Turn:
        random, writer = self._random, BodyWriter(self._dialect)
        fault = random.pick(("none", "none", "truncation", "truncation", "error status"))
        self._faults.append(fault)
        media_type, writes = writer.stream_type, _ANSWER.events(self._dialect)
        if fault == "error status":
            media_type, writes = "application/json", [writer.error_document()]
        elif self._kind == "padded":
            media_type, writes = "application/json", [_ANSWER.document(self._dialect)]
        elif self._kind == "non-model":
            writes = _APPLICATION_EVENTS
        turn = Turn(
            writes,
            status=503 if fault == "error status" else 200,
            headers={"content-type": media_type},
            pace=random.pick((0, 10, 40)),
        )
        if fault == "truncation":
            turn = truncate_randomly(turn, writes, random)
        padding = [b" "] * 3 if self._kind == "padded" else []
        turn = replace(turn, body=padding + cast(list[bytes], turn.body))
        self._sent = b"".join(cast(list[bytes], turn.body))
        return turn

    def check(self, outcome: Outcome) -> Invariants:
        delivery, verdict, fault = outcome.delivery, outcome.verdicts[-1], self._faults[-1]
        assert delivery
        is_success = delivery.has_ended and not delivery.has_raised and delivery.status == 200
        if self._kind == "observe" and fault != "failed connection":
            yield "an observed response was changed", delivery.body == self._sent
        elif self._kind == "non-model" and fault == "none":
            is_unchanged = delivery.body.endswith(self._sent)
            yield "a non-model response was changed", is_success and is_unchanged
        elif self._kind != "non-model":
            received = self.parse_delivery(delivery)
            yield "a valid response was rejected", verdict.ok or fault != "none"
            yield (
                "the SDK did not get what was validated",
                received.tool_calls == verdict.tool_calls,
            )
            has_error = not is_success or received.failure == "provider_error"
            yield "the SDK was not made to raise", has_error != verdict.ok
