"""Rewrites Interactions events, so that frameworks assemble the arguments that were validated.

They put steps together by index, so the order of the events may stay as it is.
"""

from collections.abc import Iterator, Sequence

from ..._framing.framing import NamedEvent
from ..._json import Json, get_field
from ..._types.events import ToolCall
from ..blocks import split_arguments
from ..encoder import MAX_REPEATED_ID_LENGTH, Encoder, ErrorNotice, encode, parse
from ..parser import Message
from .parser import STATUS, STEP_DELTA, STEP_STOP, InteractionsParser
from .steps import ARGUMENTS, Step


class InteractionsEncoder(Encoder):
    # google-genai gives an error event to its caller as it does any other, and raises nothing.
    aborts_after_error = True

    def __init__(self, parser: InteractionsParser) -> None:
        self._parser = parser
        self._has_checkpoint = False

    def normalize(self, name: bytes, data: bytes) -> list[NamedEvent]:
        """The clients go by the type in the data, and not by the event's name."""
        self._has_checkpoint = self._has_checkpoint or b'"continuation_token"' in data
        if not self._parser.is_typed:
            data = encode({**parse(data), "event_type": name.decode("utf-8", "replace")})
        return [(name, data)]

    def keep_alive_event(self, first_buffered: bytes) -> NamedEvent:
        """It has no `event_id`, so a client resumes from before the buffered events."""
        known_id = self._parser.parsed.response_id or ""
        return _build_in_progress_event(known_id if len(known_id) <= MAX_REPEATED_ID_LENGTH else "")

    def build_placeholder_event(self, is_first: bool) -> NamedEvent:
        return _build_in_progress_event("")

    def is_argument_delta(self, name: bytes, data: bytes) -> bool:
        event = parse(data)
        return _is_argument_event(event) and self._get_call_step(event) is not None

    def release(
        self, buffered: Sequence[NamedEvent], calls: Sequence[ToolCall], turn: list[Message]
    ) -> Iterator[NamedEvent]:
        """The arguments come from the parser, which also has those of the provider's own calls."""
        fragments: dict[Step, dict[int, str]] = {}  # for each call, by index in `buffered`
        replaced: dict[int, list[NamedEvent]] = {}
        stopped: set[Step] = set()
        for event_index, (_, data) in enumerate(buffered):
            event = parse(data)
            if (step := self._get_call_step(event)) is None:
                continue
            if _is_argument_event(event):
                fragments.setdefault(step, {})[event_index] = event["delta"].get("arguments") or ""
            elif event.get("event_type") == STEP_STOP and step not in stopped:
                stopped.add(step)
                sent, expected = fragments.pop(step, {}), _get_streamed_arguments(step)
                if not _matches_arguments(list(sent.values()), expected):
                    replaced |= {each: [] for each in sent}
                    replaced[event_index] = [
                        *_build_deltas(event.get("index") or 0, expected),
                        buffered[event_index],
                    ]
        for event_index, each in enumerate(buffered):
            yield from replaced.get(event_index, (each,))

    def _get_call_step(self, event: Json) -> Step | None:
        step = self._parser.steps.by_index.get(event.get("index") or 0)
        return step if step and step.call else None

    def build_closing_events(self) -> list[NamedEvent]:
        """After a checkpoint, google-genai takes any error for a disconnect and sends the request
        again, unless it has had a final status."""
        interaction_id = self._parser.parsed.response_id or ""
        closing = _build_event(STATUS, interaction_id=interaction_id, status="incomplete")
        return [closing] if self._has_checkpoint else []

    def error_body(self, notice: ErrorNotice) -> Json:
        error = {"code": notice.code, "message": notice.message}
        return {"error": error | notice.provider_fields}

    def error_events(self, notice: ErrorNotice) -> list[NamedEvent]:
        return [_build_event("error", **self.error_body(notice))]


def _build_event(kind: str, **fields: object) -> NamedEvent:
    return kind.encode(), encode({"event_type": kind, **fields})


def _build_in_progress_event(interaction_id: str) -> NamedEvent:
    return _build_event(STATUS, interaction_id=interaction_id, status="in_progress")


def _is_argument_event(event: Json) -> bool:
    return event.get("event_type") == STEP_DELTA and get_field(event, "delta", "type") == ARGUMENTS


def _get_streamed_arguments(step: Step) -> str:
    """What a call's deltas must add up to. Empty or `null` ones would make clients raise."""
    assert step.call
    text = str(step.call.arguments)
    return "" if step.has_start_arguments else text if "{" in text else "{}"


def _matches_arguments(fragments: list[str], expected: str) -> bool:
    if not fragments:
        return expected in ("", "{}")
    return bool(expected) and "".join(fragments) == expected


def _build_deltas(index: int, arguments: str) -> Iterator[NamedEvent]:
    for delta_text in split_arguments(arguments):
        yield _build_event(
            STEP_DELTA, index=index, delta={"type": ARGUMENTS, "arguments": delta_text}
        )
