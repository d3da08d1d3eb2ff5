"""Scenarios for a background stream, which is resumed by its cursor and never started again."""

from dataclasses import replace
from typing import cast, override

from ..._types.options import CallOptions
from .._answer import Answer
from .._background_jobs import BackgroundJobs
from .._request import ReceivedRequest
from .._turn import Turn
from .base import Invariants, Outcome, Scenario, build_request, truncate_randomly
from .replies import SECRET, TOOL_NAMES
from .seeded import SeededRandom

_TEXT = "The report has twelve sections."


class BackgroundScenario(Scenario):
    def __init__(self, random: SeededRandom) -> None:
        super().__init__(random)
        self._dialect = random.pick(("responses", "interactions"))
        self.request = build_request(self._dialect, None, True, '{"background": true}')
        self.driver = random.pick(("client", "guard", "proxy"))
        self.uses_http2 = random.one_in(2)
        self.options = CallOptions(
            retries=random.pick((0, 1, 3)),
            continue_text=random.one_in(3),
            correct=random.one_in(3),
            hold=random.pick(("tools", "tools", "thinking", "all")),
        )
        self._calls = [(name, {SECRET: 1}) for name in TOOL_NAMES[: random.below(3)]]
        answer = Answer(_TEXT, tool_calls=self._calls, thinking="Hm." * random.below(2))
        self._jobs = BackgroundJobs(answer)
        self._faults: list[str] = []

    def __str__(self) -> str:
        words = [self._dialect, self.driver, f"hold {self.options.hold}"]
        words += [f"{self.options.retries} retries"]
        return f"background, {', '.join(words)}: {'; then '.join(self._faults)}"

    @override
    def respond(self, request: ReceivedRequest) -> Turn:
        random = self._random
        fault = (
            random.pick(("none", "truncation", "error status")) if self._faults else "truncation"
        )
        self._faults.append(fault)
        if fault == "error status":
            return Turn([b"{}"], status=503, headers={"content-type": "application/json"})
        turn = replace(
            self._jobs(request),
            headers={"content-type": "text/event-stream"},
            pace=random.pick((0, 0, 1, 16)),
            gzip=random.one_in(8),
        )
        writes = cast(list[bytes], turn.body)
        return truncate_randomly(turn, writes, random) if fault == "truncation" else turn

    def check(self, outcome: Outcome) -> Invariants:
        first, verdict = outcome.verdicts[0], outcome.verdicts[-1]
        received = self.parse_delivery(outcome.delivery) if outcome.delivery else verdict
        text = received.text if outcome.text is None else outcome.text
        yield "a job was created twice", self._jobs.job_count == 1
        yield "text was duplicated or skipped", _TEXT.startswith(text)
        if verdict.ok:
            calls = [(call.name, call.arguments) for call in received.tool_calls]
            yield "the SDK did not get the job's output", (text, calls) == (_TEXT, self._calls)
            return
        has_delta = outcome.delivery and received.observation.tool_call_count
        yield "a delta of a call reached the SDK", not has_delta
        yield "a valid resumption was rejected", self._faults[-1] != "none"
        is_exhausted = verdict.attempts > self.options.retries
        may_decline = first.response_id is None
        yield "a retry was left unused", is_exhausted or may_decline
