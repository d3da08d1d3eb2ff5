"""Parses Google's Interactions API, streaming or non-streaming.

The terminal event is `interaction.completed`, and its status is the finish reason.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from ..._json import Json, get_field
from ..._types.enums import Halt, ReadOutcome
from ..._types.events import ToolCall, Usage, create_usage
from ..._types.finish import FinishCategory
from ..._types.rules import Rule
from ..._types.spec import CallSpec
from ..encoder import parse
from ..errors import ErrorFields, read_error
from ..object_arguments import check_object_arguments
from ..parser import PENDING_STATUSES, UNFINISHED_STATUSES, Message, Parser
from ..request_format import entries
from ..state import ParserState, TokenCountReader
from .request import InteractionsRequests
from .steps import CALL, OUTPUT, THOUGHT, Steps, remove_unresolved_calls

START_EVENT, TERMINAL_EVENT, STATUS = (
    "interaction.created",
    "interaction.completed",
    "interaction.status_update",
)
STEP_START, STEP_DELTA, STEP_STOP = "step.start", "step.delta", "step.stop"

_OWN_TYPES = (START_EVENT, TERMINAL_EVENT, STATUS, STEP_START, STEP_DELTA, STEP_STOP)
_COUNTS = TokenCountReader(
    "total_input_tokens",
    "total_output_tokens",
    "total_tokens",
    "total_cached_tokens",
    "total_thought_tokens",
)
_FINISH_CATEGORIES = {
    "completed": FinishCategory.NATURAL,
    "requires_action": FinishCategory.CALLS,
    "incomplete": FinishCategory.LIMIT,
    "failed": FinishCategory.FAILED,
    **dict.fromkeys((*PENDING_STATUSES, "cancelled", "budget_exceeded"), FinishCategory.OTHER),
    "requires_continuation": FinishCategory.OTHER,
}


class Interaction(ErrorFields):
    """A non-streaming response, or the same object within an event."""

    id: Any = None
    status: Any = None
    steps: list[Json] | None = None
    outputs: list[Any] | None = None  # what an earlier form of the API had in place of steps
    usage: Any = None
    errors: Any = None
    continuation_token: Any = None
    environment_id: Any = None


class Event(ErrorFields):
    event_type: str | None = None
    index: int | None = None
    step: Json | None = None
    delta: Json | None = None
    interaction: Interaction | None = None
    interaction_id: Any = None


class InteractionsParser(Parser):
    chunk_decoder = msgspec.json.Decoder(Event)
    document_decoder = msgspec.json.Decoder(Interaction)

    __slots__ = ("_has_start_event", "_spec", "is_typed", "parsed", "steps")

    def __init__(self, parsed: ParserState, spec: CallSpec | None) -> None:
        self.parsed = parsed
        self.steps = Steps(parsed, spec.tools if spec else {})
        self._spec = spec
        self._has_start_event = False
        self.is_typed = True  # the last event's data had its type, and not only its name

    @staticmethod
    def matches_shape(name: bytes, fields: Mapping[str, Any]) -> bool:
        kind = fields.get("event_type") or name.decode("utf-8", "replace")
        if kind in _OWN_TYPES or fields.get("object") == "interaction":
            return True
        steps = entries(fields.get("steps"))
        return any(step.get("type") in (CALL, OUTPUT, THOUGHT) for step in steps)

    def read(self, name: bytes, event: Event) -> None:
        kind = (event.event_type or name.decode("utf-8", "replace")) if name else event.event_type
        parsed, steps, index = self.parsed, self.steps, event.index or 0
        self.is_typed = kind == event.event_type
        if error := event.find_error():
            parsed.halt_on(error)
        if kind == STEP_DELTA:
            steps.extend(index, event.delta or {})
        elif kind == STEP_START:
            if steps.start(index, event.step or {}).has_start_arguments:
                check_object_arguments(parsed, "arguments")
        elif kind == STEP_STOP:
            # Unless the stream was resumed within it, a step is lost, and it may have been a call.
            if not steps.stop(index) and (self._has_start_event or parsed.tool_seen):
                parsed.add_violation(Rule.ORPHAN_FRAGMENT)
        elif kind == START_EVENT:
            # A gateway that retries upstream sends a second start event, which is harmless before
            # any output.
            parsed.spliced |= bool(steps.all) or parsed.has_output
            self._has_start_event, interaction = True, event.interaction or Interaction()
            self._read_envelope(interaction)
            steps.check_listed(interaction.steps or [])
        elif kind == TERMINAL_EVENT:
            self._read_final_state(event.interaction or Interaction())
            raise Halt(ReadOutcome.DONE_MARKER)
        elif kind == STATUS:
            parsed.set_response_id(event.interaction_id)
        elif kind == "error":
            parsed.halt_on(read_error(None))
        elif CALL in (get_field(event.delta, "type"), get_field(event.step, "type")):
            parsed.add_unusable_fragment(Rule.UNSUPPORTED_CALL_FORM)

    def read_document(self, document: Interaction) -> None:
        parsed, status = self.parsed, _get_status(document).lower()
        key = "steps"
        if document.steps is None and document.outputs is not None:
            key, document.steps = "outputs", entries(document.outputs)
        # Error pages have a `status` too.
        has_status = status in _FINISH_CATEGORIES or (status and document.object == "interaction")
        parsed.lacks_response_fields = document.steps is None and not has_status
        if parsed.lacks_response_fields:
            document.status = None
        if self._spec and self._spec.is_fetched and status in UNFINISHED_STATUSES:
            others = remove_unresolved_calls(document.steps or [])
            parsed.report_job(key, document.steps or [], others)
            document.steps = others
        self._read_final_state(document)
        # With calls, the validator treats any status but a natural finish as a truncation.
        parsed.is_pending = parsed.is_job_report or status in PENDING_STATUSES
        if parsed.tool_seen or not parsed.is_pending:
            raise Halt(ReadOutcome.DONE_MARKER)

    def _read_final_state(self, interaction: Interaction) -> None:
        parsed, steps, status = self.parsed, self.steps, _get_status(interaction)
        try:
            self._read_envelope(interaction)
            if steps.all:
                steps.check_listed(interaction.steps or [])
            else:
                steps.add_complete(interaction.steps or [])
                if parsed.calls:
                    check_object_arguments(parsed, "arguments")
        finally:  # a rejection keeps these too
            if status:
                parsed.add_finish(status, _FINISH_CATEGORIES.get(status.lower()))
            parsed.add_usage(_read_usage(interaction.usage))
        if error := interaction.find_error():
            parsed.halt_on(error)
        if parsed.failure_reason and (errors := entries(interaction.errors)):
            parsed.halt_on(read_error(errors[0]))

    def _read_envelope(self, interaction: Interaction) -> None:
        parsed = self.parsed
        parsed.replace_response_id(interaction.id)
        if (spec := parsed.echoed_spec or self._spec) and spec.is_fetched:
            document = parse(parsed.frame)
            echo = document if parsed.is_document else document.get("interaction") or {}
            parsed.echoed_spec = InteractionsRequests().with_echo(spec, echo)
            self.steps.tools = parsed.echoed_spec.tools
        parsed.set_provider_field("continuation_token", interaction.continuation_token or None)
        parsed.is_resumable = bool(interaction.continuation_token)
        parsed.set_provider_field("environment_id", interaction.environment_id or None)

    def turn(self, calls: Sequence[ToolCall]) -> list[Message]:
        return self.steps.turn(calls)


def _get_status(interaction: Interaction) -> str:
    return interaction.status if isinstance(interaction.status, str) else ""


def _read_usage(usage: object) -> Usage:
    """The API counts thinking separately from the rest of the output, but its cap is for both."""
    input_tokens, output, total, cached, thought = _COUNTS.read(usage)
    output = output if thought is None else (output or 0) + thought
    return create_usage(input_tokens, output, total, cached, thought)
