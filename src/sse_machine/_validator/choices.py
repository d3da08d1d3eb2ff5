"""A non-streaming response with several choices. SDKs keep them separate, so it is valid if each
choice is."""

from collections.abc import Sequence
from dataclasses import replace

from .._types.enums import Cause
from .verdict import Verdict


def merge_choice_verdicts(
    combined: Verdict, choices: Sequence[Verdict], expects_multiple_choices: bool
) -> Verdict:
    """The verdict of the first choice that fails, or else of the first that has calls."""
    if not expects_multiple_choices and any(each.tool_calls for each in choices):
        # The provider has split one response, and each part repeats its finish reason.
        choices = [each for each in choices if not _is_text_announcing_calls(each)]
    failed = [each for each in choices if not each.ok]
    deciding = failed or [each for each in choices if each.tool_calls]
    if not deciding:
        return combined
    basis, rule = deciding[0].completion_basis, deciding[0].observation.rule
    observation = replace(combined.observation, completion_basis=basis, rule=rule)
    return replace(deciding[0], observation=observation, usage=combined.usage)


def _is_text_announcing_calls(choice: Verdict) -> bool:
    has_no_call = choice.cause is Cause.CUT and not choice.observation.tool_call_count
    return has_no_call and bool(choice.text or choice.thinking)
