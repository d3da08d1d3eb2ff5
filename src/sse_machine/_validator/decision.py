"""The validator. Tool calls leave the machine through `decide` and nowhere else.

They leave all together or not at all, and only when the end of the response is proven and no rule
in `_find_violation` applies. A route contract can replace the terminal event, and nothing else.
"""

from collections.abc import Sequence

from msgspec import Struct

from .._types.enums import Cause, CompletionBasis, ContractCheck, Failure, TailKind
from .._types.events import ToolCall
from .._types.finish import FAILED_FINISHES, NATURAL_FINISHES, FinishCategory
from .._types.rules import RULE_OUTCOMES, Rule
from .._types.spec import STORED_TOOLS
from .calls import assemble_calls, match_declarations
from .contract import RouteContract, run_checks
from .snapshot import ResponseSnapshot
from .text import find_text_violation, is_probe
from .verdict import Verdict

_TRUNCATING_FINISHES = frozenset(
    {FinishCategory.LIMIT, FinishCategory.FILTER, FinishCategory.OTHER}
)
_TRANSPORT_FAILURES = (None, Failure.READ_ERROR, Failure.INVALID_FRAME, Failure.TIMEOUT)
_PARTIAL_TAILS = (TailKind.PARTIAL_FRAME, TailKind.EMPTY_DATA)
_INTERRUPTIONS = (Rule.MISSING_END_MARKER, Rule.READ_ERROR, Rule.TIMEOUT, Rule.TRUNCATED_FRAME)


class Decision(Struct, frozen=True, gc=False):
    failure: Failure | None = None
    cause: Cause | None = None
    calls: tuple[ToolCall, ...] = ()
    basis: CompletionBasis | None = None
    failed_check: ContractCheck | None = None
    rule: Rule | None = None


def decide(snapshot: ResponseSnapshot, contracts: Sequence[RouteContract]) -> Decision:
    failure, cause, rule = snapshot.failure, snapshot.cause, snapshot.read_violation
    has_failed = not FAILED_FINISHES.isdisjoint(snapshot.parsed.finish_categories)
    if has_failed and failure in _TRANSPORT_FAILURES:
        # The provider's own failure explains whatever came after it.
        failure, cause, rule = Failure.PROVIDER_ERROR, None, Rule.ERROR_FINISH_REASON
    if failure is None:
        calls = assemble_calls(snapshot)
        rule = _find_violation(snapshot, calls)
        if rule is None:
            return _accept(calls, _get_completion_basis(snapshot))
        failure, cause = RULE_OUTCOMES[rule]

    if not (contracts and _may_use_contract(snapshot)):
        return Decision(failure, cause, rule=rule)
    for check, has_passed in run_checks(contracts, snapshot).items():
        if not has_passed:
            return Decision(failure, cause, failed_check=check, rule=rule)
    return _accept(assemble_calls(snapshot), CompletionBasis.ROUTE_CONTRACT_EOF)


def is_forwarded_unchanged(snapshot: ResponseSnapshot) -> bool:
    """Whether a relay forwards this response although it is rejected. That holds for a non-model
    endpoint's response, and for a document from which programs read a blocked prompt or a job's
    failure."""
    if snapshot.is_non_model:
        return snapshot.failure is None
    if snapshot.parsed.is_job_report:
        return snapshot.failure in (None, Failure.PROVIDER_ERROR)
    return snapshot.parsed.is_document and snapshot.parsed.is_prompt_blocked


def is_resumable_truncation(snapshot: ResponseSnapshot, verdict: Verdict) -> bool:
    """Whether a background job's stream was interrupted, while the job itself goes on."""
    spec, rule = snapshot.spec, verdict.observation.rule
    if not (spec and spec.streamed and (spec.is_background or spec.is_fetched)):
        return False
    # A gateway ends the body cleanly wherever its upstream broke off: in a frame, or before any.
    ends_in_frame = rule is Rule.MALFORMED_FRAME and snapshot.tail_kind in _PARTIAL_TAILS
    return rule in _INTERRUPTIONS or ends_in_frame or snapshot.is_empty


def _find_violation(snapshot: ResponseSnapshot, calls: Sequence[ToolCall] | Rule) -> Rule | None:
    """For a body that was read to its terminal event or a clean EOF. The first matching
    rule wins."""
    parsed, policy = snapshot.parsed, snapshot.policy
    if calls is Rule.ARGUMENT_DEPTH:
        return Rule.ARGUMENT_DEPTH
    if snapshot.is_wrong_dialect:
        return Rule.WRONG_DIALECT
    if not parsed.data_events or parsed.lacks_response_fields:
        return Rule.NO_RESPONSE
    if not snapshot.is_proven and _needs_proof(snapshot):
        return Rule.MISSING_END_MARKER
    if parsed.spliced:
        return Rule.SPLICED_RESPONSE
    if snapshot.has_call_among_choices:
        return Rule.MULTIPLE_CHOICES
    if snapshot.is_stopped_early and (rule := _find_truncation(snapshot)):
        return rule
    continuation, text_rule = snapshot.continuation, None
    if not parsed.tool_seen:
        text_rule = find_text_violation(parsed, snapshot.spec, policy, continuation)
    if isinstance(calls, Rule):
        return text_rule if text_rule is Rule.UNPARSED_CALL else calls
    if not parsed.finish_count and _needs_finish_reason(snapshot):
        return Rule.RUNNING_OUTPUT_COUNT if parsed.has_running_count else Rule.MISSING_FINISH_REASON
    if continuation and (rule := continuation.find_violation(str(parsed.text), bool(calls))):
        return rule
    if text_rule:
        return text_rule
    if policy.require_valid_arguments and not match_declarations(calls, snapshot):
        return Rule.SCHEMA_MISMATCH
    if policy.require_answer and not calls and (rule := _find_missing_answer(snapshot)):
        return rule
    return snapshot.frame_loss if snapshot.frame_loss and _may_have_calls(snapshot) else None


def _needs_proof(snapshot: ResponseSnapshot) -> bool:
    """Text with a finish reason may lack the terminal event, since some valid routes never send
    one."""
    parsed, spec = snapshot.parsed, snapshot.spec
    if parsed.tool_seen:
        return True
    if parsed.is_pending:  # a background job's acknowledgement, which has no output yet
        return False
    has_stopped = parsed.finish_count and not parsed.continues_after_finish
    if not has_stopped and (not parsed.is_document or (spec and spec.forces_call)):
        return True  # it was truncated, perhaps just before a call
    return snapshot.policy.require_end_marker or snapshot.policy.require_complete_text


def _find_truncation(snapshot: ResponseSnapshot) -> Rule | None:
    """For a response that the provider stopped early. Its text is valid: the finish reason reports
    the truncation, and chat programs continue from it."""
    parsed, spec = snapshot.parsed, snapshot.spec
    categories = parsed.finish_categories
    if parsed.tool_seen:
        return Rule.TRUNCATED_CALLS
    if parsed.is_pending or FinishCategory.PAUSED in categories:
        return None
    if snapshot.policy.require_complete_text and (
        categories & _TRUNCATING_FINISHES or snapshot.is_at_token_cap
    ):
        return Rule.TRUNCATED_TEXT
    if spec is None or is_probe(spec):
        return None
    is_unexplained = FinishCategory.OTHER in categories and not (
        FinishCategory.FILTER in categories or parsed.is_resumable
    )
    # An agent would take a response without output for the end of its job.
    if (
        (snapshot.has_hit_token_limit or is_unexplained)
        and spec.has_tools
        and not parsed.has_answer
    ):
        return Rule.TRUNCATED_BEFORE_OUTPUT
    if _lacks_forced_call(snapshot) and snapshot.has_hit_token_limit and not parsed.is_resumable:
        return Rule.TRUNCATED_BEFORE_FORCED_CALL
    return None


def _needs_finish_reason(snapshot: ResponseSnapshot) -> bool:
    """Gateways add the terminal event after a truncation, so by itself it proves nothing."""
    parsed, spec = snapshot.parsed, snapshot.spec
    if snapshot.policy.require_finish_reason is not None:
        return snapshot.policy.require_finish_reason
    # OpenAI's audio models send no finish reason, and a count only if they are asked for one.
    is_audio = spec is not None and spec.asks_audio and not spec.asks_usage
    has_final_count = parsed.has_counted_output and not parsed.has_running_count
    return not (parsed.is_document or has_final_count or is_audio)


def _find_missing_answer(snapshot: ResponseSnapshot) -> Rule | None:
    parsed = snapshot.parsed
    categories = parsed.finish_categories
    if not (snapshot.is_proven or parsed.finish_count) or FinishCategory.PAUSED in categories:
        return None
    is_natural = categories <= NATURAL_FINISHES
    if not parsed.has_answer:
        return Rule.EMPTY_ANSWER if is_natural or FinishCategory.FILTER in categories else None
    is_prose = is_natural and not parsed.refusal.utf8
    return Rule.FORCED_CALL_MISSING if is_prose and _lacks_forced_call(snapshot) else None


def _lacks_forced_call(snapshot: ResponseSnapshot) -> bool:
    """For a response without calls. A tool that the provider ran satisfies `tool_choice` too."""
    is_forced = snapshot.spec is not None and snapshot.spec.forces_call
    return is_forced and _may_have_calls(snapshot) and not snapshot.parsed.has_hosted_call


def _may_have_calls(snapshot: ResponseSnapshot) -> bool:
    spec = snapshot.spec
    if spec is None or snapshot.parsed.tool_seen:
        return True
    return (
        spec.has_tools or any(spec.tools) or STORED_TOOLS in spec.tools
    ) and not spec.forbids_calls


def _get_completion_basis(snapshot: ResponseSnapshot) -> CompletionBasis | None:
    if not snapshot.is_proven:
        return None
    return (
        CompletionBasis.DONE_MARKER
        if snapshot.has_terminal_event
        else CompletionBasis.WHOLE_DOCUMENT
    )


def _may_use_contract(snapshot: ResponseSnapshot) -> bool:
    is_streamed = snapshot.spec is None or snapshot.spec.streamed
    lacks_literal = snapshot.dialect.parser.end_literal is not None and not snapshot.is_proven
    return is_streamed and lacks_literal and snapshot.parsed.tool_seen


def _accept(calls: tuple[ToolCall, ...] | Rule, basis: CompletionBasis | None) -> Decision:
    assert not isinstance(calls, Rule)  # `_find_violation` and C7 have each rejected that
    return Decision(calls=calls, basis=basis)
