"""Scenarios for `continue_text`: truncations, and a model that continues well or badly."""

import json
from dataclasses import replace
from typing import get_args, override

from ..._dialects import NAMES
from ..._types.options import CallOptions
from .._answer import Answer, reply_of
from .._continuing_model import Behavior, ContinuingModel, parse_continuation
from .._request import ReceivedRequest
from .._thinking_binding import compute_signature, find_history_error
from .._turn import Turn
from .._writing import BodyWriter
from .base import Invariants, Outcome, Scenario, build_request, truncate_randomly
from .quirks import EVENT_QUIRKS
from .replies import SECRET, TOOL_NAMES
from .seeded import SeededRandom

_DIALECTS = [name for name in NAMES if name != "interactions"]  # which is always stored
_WORDS = ("I", "a", "Sure", "there", "é", "数据", "\U0001f600", '"', "\\", "/srv")
_SEPARATORS = (" ", " ", " ", "", ", ", ". ", "\n\n", "  ")
_BEHAVIORS: tuple[Behavior, ...] = get_args(Behavior)
_COMPLIANT_BEHAVIORS = ("repeat_anchor", "restart_before_anchor")
_MANUAL_THINKING = {"thinking": {"type": "enabled", "budget_tokens": 32}}
# These add the call of a hosted tool, after which no continuation is made.
_HOSTED_TOOL_QUIRKS = ("_code_is_run_first", "_server_tool_first")


class ContinuationScenario(Scenario):
    def __init__(self, random: SeededRandom) -> None:
        super().__init__(random)
        self._dialect = random.pick(_DIALECTS)
        self._writer = BodyWriter(self._dialect)
        self._is_manual = self._dialect == "messages" and random.one_in(3)
        fields = {"store": False, **(_MANUAL_THINKING if self._is_manual else {})}
        self.request = build_request(self._dialect, None, True, json.dumps(fields))
        self.driver = random.pick(("client", "guard", "proxy"))
        self.uses_http2 = random.one_in(2)
        self.options = CallOptions(
            retries=random.pick((1, 3, 5)),
            continue_text=True,
            hold=random.pick(("tools", "tools", "tools", "thinking")),
        )
        # The numbers keep any part of the text from recurring.
        words = [
            f"{random.pick(_WORDS)}{random.pick(_SEPARATORS)}w{index}{random.pick(_SEPARATORS)}"
            for index in range(random.pick((1, 8, 20)))
        ]
        self._text = "".join(words) + random.pick(("end.", "end.", "end.\n", "end:", "may I?"))
        self._call_count = random.below(3)
        self._has_thinking = self._is_manual or random.one_in(2)
        self._quirk = random.pick((*EVENT_QUIRKS, *self._writer.script.quirks))
        self._answers: list[Answer] = []
        self._anchors: list[str | None] = []
        self._descriptions: list[str] = []
        self._is_last_valid = self._is_last_empty = False

    def __str__(self) -> str:
        words = [self._dialect, self.driver, f"hold {self.options.hold}", self._quirk.__name__]
        words += [f"{self.options.retries} retries", *["manual thinking"] * self._is_manual]
        return f"continuation, {', '.join(words)}: {'; then '.join(self._descriptions)}"

    @override
    def respond(self, request: ReceivedRequest) -> Turn:
        random, number, body = self._random, len(self._answers) + 1, request.body
        answer = Answer(
            self._text,
            tool_calls=[(name, {SECRET: number}) for name in TOOL_NAMES[: self._call_count]],
            thinking=f"Attempt {number} thinks." * self._has_thinking,
            piece_size=random.pick((1, 5, 12, 30) if len(self._text) < 100 else (12, 30)),
            id=str(number),
        )
        if self._dialect in ("messages", "converse"):
            answer = replace(answer, signature=compute_signature(body, len(body["messages"])))
        continuation = parse_continuation(request)
        # After an anchor of one word, "the there" may be a restart or a valid continuation.
        may_deviate = continuation and len(continuation[1].split()) > 1
        behavior = random.pick(_BEHAVIORS) if may_deviate and random.one_in(2) else "repeat_anchor"
        rewritten = ContinuingModel(answer, behavior)(request).body
        assert isinstance(rewritten, Answer)
        events = self._quirk(self._writer.script.stream(reply_of(rewritten)).events())
        writes = [*map(self._writer.event, events)]
        headers = {"content-type": self._writer.stream_type}
        turn = Turn(writes, headers=headers, pace=random.pick((0, 0, 1, 16)), gzip=random.one_in(8))
        is_truncated = number == 1 or random.one_in(2)
        self._answers.append(rewritten)
        self._anchors.append(continuation[1] if continuation else None)
        self._is_last_valid = behavior in _COMPLIANT_BEHAVIORS and not is_truncated
        self._is_last_empty = behavior == "add_nothing"
        self._descriptions.append(behavior + ", truncated" * is_truncated)
        return truncate_randomly(turn, writes, random) if is_truncated else turn

    def check(self, outcome: Outcome) -> Invariants:
        *earlier, verdict = outcome.verdicts
        received = self.parse_delivery(outcome.delivery) if outcome.delivery else verdict
        text = received.text if outcome.text is None else outcome.text
        yield "text was duplicated or skipped", self._text.startswith(text)
        for index, anchor in enumerate(self._anchors):
            has_call = any(each.observation.tool_call_count for each in earlier[:index])
            yield "a question was continued", has_call or "?" not in (anchor or "")
        if not verdict.ok:
            may_decline = (
                "?" in text or self._is_manual or self._quirk.__name__ in _HOSTED_TOOL_QUIRKS
            )
            yield "a retry was left unused", may_decline or len(earlier) == self.options.retries
            # Text that ends without punctuation cannot be told from an unfinished sentence.
            is_ambiguous = text == self._text and text.endswith(":") and not self._call_count
            yield "a valid continuation was rejected", is_ambiguous or not self._is_last_valid
            has_delta = outcome.delivery and received.observation.tool_call_count
            yield "a delta of a call reached the SDK", not has_delta
            return
        # A model that adds nothing to a complete sentence is taken to have finished.
        has_finished = self._is_last_empty and text.rstrip().rstrip('"').endswith(".")
        yield "the text is incomplete", has_finished or text.rstrip() == self._text.rstrip()
        yield "the SDK did not get what was validated", received.ok and text == verdict.text
        calls = [(call.name, call.arguments) for call in received.tool_calls]
        yield "the calls are not the last attempt's", calls == [*self._answers[-1].tool_calls]
        had_call = self._anchors[-1] and any(each.observation.tool_call_count for each in earlier)
        yield "an interrupted call was lost", bool(calls) or not had_call
        yield "`continued` is wrong", verdict.continued == bool(self._anchors[-1])
        if self._dialect in ("messages", "converse"):
            body = json.loads(self.request.content)
            body["messages"] += received.to_messages()
            body["messages"] += [] if calls else [body["messages"][0]]
            yield "the next turn would be refused", find_history_error(body) is None
