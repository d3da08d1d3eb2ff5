"""Builds a `Verdict` from the validator's decision and the snapshot. Nothing is decided here."""

import json
from typing import Any

from .._dialects.parser import Parser
from .._dialects.state import ParserState
from .._http.head import retry_after
from .._json import Json, encode_json_text, join_surrogates
from .._states import Trigger
from .._types.constructors import create_mutable_class
from .._types.enums import Failure, State
from .._types.events import ProviderError
from .continuation import join_text
from .decision import Decision
from .descriptions import describe, describe_missing_terminal_event
from .retryable import is_retryable
from .snapshot import ResponseSnapshot, observe
from .turn import LazyTurn
from .verdict import Verdict

_MutableVerdict = create_mutable_class(Verdict)


def get_trigger(decision: Decision) -> Trigger:
    if decision.failure:
        return Trigger.CANCEL if decision.failure is Failure.CANCELLED else Trigger.REJECT
    if decision.calls:
        return Trigger.RELEASE
    return Trigger.COMPLETE if decision.basis else Trigger.TOLERATE


def build_verdict(
    state: State, decision: Decision, snapshot: ResponseSnapshot, parser: Parser
) -> Verdict:
    parsed, failure = snapshot.parsed, decision.failure
    verdict: Any = _MutableVerdict()
    verdict.state = state
    verdict.failure = failure
    verdict.cause = decision.cause
    verdict.error = failure and _describe_error(failure, decision, snapshot)
    verdict.stream_complete = snapshot.has_terminal_event
    verdict.completion_basis = decision.basis
    verdict.finish_reason = parsed.finish_reason
    verdict.text = join_text(parsed.text.utf8.decode(), snapshot.continuation)
    verdict.thinking = parsed.thinking.utf8.decode()
    verdict.refusal = parsed.refusal.utf8.decode()
    verdict.tool_calls = decision.calls
    verdict.usage = parsed.usage
    verdict.provider_error = _get_provider_error(snapshot) if failure else None
    verdict.retryable = failure is not None and is_retryable(failure, decision.rule, snapshot)
    verdict.retry_after = _get_retry_after(snapshot) if failure else None
    verdict.observation = observe(snapshot, decision.basis, decision.failed_check, decision.rule)
    verdict.response_id = parsed.response_id
    verdict.provider_fields = _load_provider_fields(parsed) if parsed.provider_fields else {}
    verdict.attempts = 1
    verdict.continued = snapshot.continuation is not None
    verdict._no_retry = None  # noqa: SLF001
    verdict._uncounted_input_tokens = parsed.uncounted_input_tokens  # noqa: SLF001
    verdict._dialect = snapshot.dialect.name  # noqa: SLF001
    verdict._turn = list if failure else LazyTurn(lambda: parser, decision.calls)  # noqa: SLF001
    verdict.__class__ = Verdict
    return verdict  # type: ignore[no-any-return]


def _load_provider_fields(parsed: ParserState) -> Json:
    """As in text, a lone surrogate becomes U+FFFD, so that the verdict can be encoded as UTF-8."""
    stored = {key: value.load() for key, value in parsed.provider_fields.items()}
    fields: Json = json.loads(join_surrogates(encode_json_text(stored)))
    return fields


def _get_provider_error(snapshot: ResponseSnapshot) -> ProviderError | None:
    parsed = snapshot.parsed
    if parsed.error:
        return parsed.error.provider_error
    return ProviderError(None, parsed.failure_reason) if parsed.failure_reason else None


def _get_retry_after(snapshot: ResponseSnapshot) -> float | None:
    seconds = retry_after(snapshot.head) if snapshot.head else None
    error = snapshot.parsed.error
    return error.retry_after if seconds is None and error else seconds


def _describe_error(failure: Failure, decision: Decision, snapshot: ResponseSnapshot) -> str:
    if failure is Failure.MISSING_END_MARKER:
        return describe_missing_terminal_event(
            snapshot.dialect.terminal_event, snapshot.parsed.tool_seen
        )
    return describe(failure, decision.cause, decision.rule)
