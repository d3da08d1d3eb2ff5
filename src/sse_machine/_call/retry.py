"""Whether to retry after a failed attempt, with which request, and after what backoff.

A retry is safe, because no tool of a failed attempt has run, unless the provider ran it. No call
sends more than `retries + 1` requests, or waits past its `total`.
"""

from collections.abc import Callable

from msgspec import Struct, structs

from .._downstream.attempt import Attempt, Resumption
from .._downstream.states import Delivered
from .._framing.messages import WEBSOCKET
from .._http.head import is_success
from .._types.enums import Failure
from .._types.finish import NATURAL_FINISHES
from .._types.no_retry import NoRetry
from .._types.options import CallOptions
from .._types.rules import Rule
from .._validator.continuation import Continuation, choose_anchor, ends_with_question
from .._validator.decision import is_resumable_truncation
from .._validator.snapshot import ResponseSnapshot
from .._validator.verdict import Verdict
from .correction import Sent, change_body, choose_note
from .resumption import build_resumption

_INITIAL_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 8.0
_MAX_RETRY_AFTER_SECONDS = 60.0  # a provider that asks for more is down, and the caller should know
_JITTER = 0.25  # so that the calls which one outage ended do not all return at the same moment
_MISSED_ANCHOR = (Rule.ANCHOR_MISSING, Rule.TEXT_REPEATED)
_BAD_CONTINUATION = (*_MISSED_ANCHOR, Rule.NOTHING_ADDED, Rule.INTERRUPTED_CALL_MISSING)
# The model meant to make a call, although none reached us.
_LOST_CALL = (
    Rule.UNPARSED_CALL,
    Rule.DROPPED_CALL,
    Rule.ANNOUNCED_CALL_MISSING,
    Rule.FORCED_CALL_MISSING,
)


class FailedAttempt(Struct, frozen=True):
    """`get_request` returns the caller's own request, and `get_capture` what this attempt read."""

    attempt: Attempt
    verdict: Verdict
    snapshot: ResponseSnapshot
    delivered: Delivered
    get_request: Callable[[], Sent]
    get_capture: Callable[[], bytes]


def choose_next_attempt(
    failed: FailedAttempt, options: CallOptions, jitter: float, remaining_seconds: float
) -> Attempt | NoRetry | None:
    """Return the next attempt, or why there is none, or `None` if no option would bring one."""
    attempt, verdict, snapshot = failed.attempt, failed.verdict, failed.snapshot
    if snapshot.parsed.may_have_side_effects and not _has_job(failed):  # a job is only resumed
        return NoRetry.SIDE_EFFECTS
    note = choose_note(verdict, snapshot)
    if snapshot.head and snapshot.head.http_version == WEBSOCKET:  # a failed turn evicts its parent
        return NoRetry.WEBSOCKET if note or verdict.retryable else None
    if not options.retries:
        return NoRetry.NEEDS_CORRECT if note and not verdict.retryable else None
    if reason := _find_obstacle(failed):
        return reason
    if not (verdict.retryable or (note and options.correct)):
        return NoRetry.NEEDS_CORRECT if note else NoRetry.PERMANENT
    if attempt.number > options.retries:
        return NoRetry.EXHAUSTED
    delay = verdict.retry_after
    if delay is None:
        is_model_error = verdict.observation.rule in _BAD_CONTINUATION  # which is no outage
        delay = 0.0 if is_model_error else compute_backoff(attempt.number, jitter)
    following = structs.replace(attempt, number=attempt.number + 1, delay=delay)
    if _has_job(failed):
        retry = _resume(failed, following)
    else:
        retry = _resend(failed, following, note if options.correct else None, options)
    if isinstance(retry, Attempt) and (
        retry.delay > _MAX_RETRY_AFTER_SECONDS or retry.delay >= remaining_seconds
    ):
        return NoRetry.BACKGROUND if _has_job(failed) else NoRetry.DELAY_TOO_LONG
    return retry


def compute_backoff(attempt_number: int, jitter: float) -> float:
    """Jitter only lengthens a delay, so the cap leaves room for it."""
    exponential: float = _INITIAL_BACKOFF_SECONDS * 2 ** min(attempt_number - 1, 10)
    return min(exponential, _MAX_BACKOFF_SECONDS / (1 + _JITTER)) * (1 + _JITTER * jitter)


def _find_obstacle(failed: FailedAttempt) -> NoRetry | None:
    spec, head = failed.snapshot.spec, failed.snapshot.head
    assert spec
    if not (head and is_success(head)):
        # A client that has no head retries such a failure itself, and attempts must not multiply.
        return None if failed.delivered.has_headers else NoRetry.LEFT_TO_CLIENT
    if spec.is_fetched and not is_resumable_truncation(failed.snapshot, failed.verdict):
        return NoRetry.RETRIEVED
    return None if head.status == 200 else NoRetry.ACCEPTED


def _has_job(failed: FailedAttempt) -> bool:
    """Whether the provider has, or may have, a background job for this call."""
    spec = failed.snapshot.spec
    assert spec
    is_refused = failed.verdict.failure in (Failure.HTTP_STATUS, Failure.CONNECT_ERROR)
    is_resumed = type(failed.attempt.change) is Resumption
    return is_resumed or ((spec.is_background or spec.is_fetched) and not is_refused)


def _resume(failed: FailedAttempt, following: Attempt) -> Attempt | NoRetry:
    snapshot, change = failed.snapshot, failed.attempt.change
    previous = change if type(change) is Resumption else None
    has_stream = snapshot.head is not None and is_success(snapshot.head)
    if has_stream and not is_resumable_truncation(snapshot, failed.verdict):
        return NoRetry.BACKGROUND
    change = build_resumption(snapshot, failed.get_capture(), failed.get_request().query, previous)
    return structs.replace(following, change=change) if change else NoRetry.BACKGROUND


def _resend(
    failed: FailedAttempt, following: Attempt, note: str | None, options: CallOptions
) -> Attempt | NoRetry:
    delivered, continuation = failed.delivered, None
    if not delivered.is_replaceable:
        if not options.continue_text:
            return NoRetry.CONTENT_FORWARDED
        continuation = _build_continuation(failed) if delivered.text else None
        if reason := _decline_joining(failed, continuation):
            return reason
    if not (note or continuation):
        return following
    kept_note = note or following.note
    request, requests = failed.get_request(), failed.snapshot.dialect.requests
    change = change_body(request, requests, kept_note, continuation, _loses_thinking(failed))
    if isinstance(change, NoRetry):
        return following if failed.verdict.retryable and not continuation else change
    delay = 0.0 if note else following.delay  # a model error is no outage
    return Attempt(following.number, delay, change, kept_note, continuation)


def _loses_thinking(failed: FailedAttempt) -> bool:
    """A changed request's thinking is dropped, since it is bound to that request. That matters only
    where the model thinks in reply to the caller's own request."""
    snapshot = failed.snapshot
    if failed.attempt.change or failed.delivered.has_bound_thinking:
        return False
    has_thinking = snapshot.parsed.thinking.utf8 or snapshot.parsed.has_thinking_block
    return bool(snapshot.spec and snapshot.spec.has_tools and has_thinking)


def _build_continuation(failed: FailedAttempt) -> Continuation:
    parsed, previous, text = (
        failed.snapshot.parsed,
        failed.attempt.continuation,
        failed.delivered.text,
    )
    has_begun_call = parsed.tool_seen or failed.verdict.observation.rule in _LOST_CALL
    has_finished = bool(parsed.finish_categories) and parsed.finish_categories <= NATURAL_FINISHES
    is_complete = (has_begun_call or has_finished) and failed.verdict.text == text
    if previous and previous.forwarded == text:  # the attempt added nothing
        offset = previous.find_offset(str(parsed.text), is_final=True)
        is_complete = previous.is_text_complete or (has_begun_call and offset not in _MISSED_ANCHOR)
    requires_call = has_begun_call or bool(previous and previous.requires_call)
    return Continuation(text, choose_anchor(text), is_complete, requires_call)


def _decline_joining(failed: FailedAttempt, continuation: Continuation | None) -> NoRetry | None:
    spec, parsed = failed.snapshot.spec, failed.snapshot.parsed
    assert spec
    if spec.is_stored:
        return NoRetry.STORED
    if spec.many_choices:
        return NoRetry.SEVERAL_CHOICES
    has_other_output = parsed.has_hosted_call or parsed.has_media or parsed.refusal.utf8
    if has_other_output or not failed.delivered.is_joinable:
        return NoRetry.OTHER_OUTPUT
    if continuation is None:
        return None
    if spec.has_prefill:
        return NoRetry.PREFILL
    if spec.expects_json:
        return NoRetry.JSON_OUTPUT
    # "Shall I delete it?" must never be followed by a user's "go on".
    is_question = not continuation.requires_call and ends_with_question(continuation.forwarded)
    return NoRetry.QUESTION if is_question else None
