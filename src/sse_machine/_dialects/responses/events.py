"""The names of the Responses events that are read, and their fields. msgspec skips all others.

A call's own fields are checked where they are used, and any impossible type there makes the frame
invalid. A non-streaming response's other fields may have any type, since an SDK would have accepted
them.
"""

from typing import Any, Literal

from ..._types.enums import ToolKind
from ..errors import ErrorIndicators

Item = dict[str, Any]

CREATED = "response.created"
COMPLETED, INCOMPLETE, FAILED = "response.completed", "response.incomplete", "response.failed"
DONE = "response.done"  # the Realtime API's name for all three, which some gateways use here
ITEM_ADDED, ITEM_DONE = "response.output_item.added", "response.output_item.done"
TEXT_DELTA, REFUSAL_DELTA = "response.output_text.delta", "response.refusal.delta"
THINKING_DELTAS = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")

# For each kind of call: what its events' names begin with, and the field that holds its text.
CALL_PREFIXES = {
    ToolKind.FUNCTION: "response.function_call_arguments",
    ToolKind.CUSTOM: "response.custom_tool_call_input",
}
CALL_KEYS = {ToolKind.FUNCTION: "arguments", ToolKind.CUSTOM: "input"}
CALL_DELTAS = {f"{prefix}.delta": kind for kind, prefix in CALL_PREFIXES.items()}
CALL_TEXTS = {f"{prefix}.done": kind for kind, prefix in CALL_PREFIXES.items()}

# The provider runs this call, but only once the client has approved it.
APPROVAL = "mcp_approval_request"


def get_call_id_key(item: Item) -> str:
    """The field that holds the id that the client's result must reference."""
    return "id" if item.get("type") == APPROVAL else "call_id"


class Document(ErrorIndicators[Any], gc=False):
    """A non-streaming response, which is one response object."""

    id: Any = None
    object: Any = None
    status: Any = None
    output: list[Any] | None = None
    usage: Any = None
    incomplete_details: Any = None
    stop_reason: Any = None
    conversation: Any = None
    type: Any = None


class Response(Document, gc=False):
    """The same object within an event, where a field of another type may be a malformed frame."""

    status: str | None = None
    output: list[Item] | None = None
    usage: dict[str, Any] | None = None


class Event(ErrorIndicators[Any], gc=False):
    type: str = ""
    item_id: str | None = None
    output_index: int | float | None = None
    delta: Any = None
    item: Item | None = None
    arguments: Any = None
    input: Any = None
    response: Response | None = None
    object: Any = None


class FastEvent(ErrorIndicators[None], gc=False):
    """A delta of text, of thinking, of a call or of a hosted tool, or an event that repeats text.

    Other fields that matter are typed as empty here, so msgspec rejects an event that sets one.
    """

    type: Literal[
        "response.output_text.delta",
        "response.reasoning_text.delta",
        "response.reasoning_summary_text.delta",
        "response.function_call_arguments.delta",
        "response.custom_tool_call_input.delta",
        "response.code_interpreter_call_code.delta",
        "response.mcp_call_arguments.delta",
        "response.content_part.added",
        "response.content_part.done",
        "response.output_text.annotation.added",
        "response.output_text.done",
        "response.reasoning_summary_part.added",
        "response.reasoning_summary_part.done",
        "response.reasoning_summary_text.done",
        "response.reasoning_text.done",
    ]
    delta: str = ""
    item_id: str | None = None
    output_index: int | None = None
    item: None = None
    response: None = None
    object: None = None
