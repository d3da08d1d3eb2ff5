"""The one table of finish reasons, for every dialect and in any letter case.

It only maps a reason to a category. The validator decides what each category implies.
"""

from enum import Enum, auto


class FinishCategory(Enum):
    """How the model's response ended, as the provider reports it."""

    NATURAL = auto()
    CALLS = auto()  # a natural finish that also announces tool calls
    PAUSED = auto()  # the provider continues when the turn is sent back
    FAILED = auto()
    FAILED_PERMANENTLY = auto()  # the same request would fail again
    DROPPED_CALL = auto()  # the provider omitted a call that was malformed
    LIMIT = auto()
    FILTER = auto()
    OTHER = auto()

    __hash__ = object.__hash__  # Enum's is written in Python, and categories are kept in sets


NATURAL_FINISHES = frozenset({FinishCategory.NATURAL, FinishCategory.CALLS})
FAILED_FINISHES = frozenset({FinishCategory.FAILED, FinishCategory.FAILED_PERMANENTLY})

_REASONS = {
    FinishCategory.NATURAL: "stop end_turn stop_sequence eos eos_token complete",
    FinishCategory.CALLS: "tool_calls tool_call tool_use function_call",
    FinishCategory.PAUSED: "pause_turn compaction steered",
    FinishCategory.FAILED: (
        "error failed network_error abort aborted timeout insufficient_system_resource "
        "schema_enforcement_failed malformed_model_output malformed_response"
    ),
    FinishCategory.FAILED_PERMANENTLY: "too_many_tool_calls missing_thought_signature",
    FinishCategory.LIMIT: (
        "length model_length max_tokens max_output_tokens model_context_window_exceeded"
    ),
    FinishCategory.FILTER: (
        "content_filter content_filtered safety refusal recitation prohibited_content blocklist "
        "spii guardrail_intervened image_safety image_prohibited_content image_recitation "
        "model_armor"
    ),
}
_CATEGORIES = {
    reason: category for category, reasons in _REASONS.items() for reason in reasons.split()
}
# Gateways put their own prefix before these.
_DROPPED_CALL_SUFFIXES = ("malformed_function_call", "unexpected_tool_call", "malformed_tool_use")


def categorize_finish_reason(reason: str) -> FinishCategory:
    if category := _CATEGORIES.get(reason) or _CATEGORIES.get(reason := reason.lower()):
        return category
    return (
        FinishCategory.DROPPED_CALL
        if reason.endswith(_DROPPED_CALL_SUFFIXES)
        else FinishCategory.OTHER
    )
