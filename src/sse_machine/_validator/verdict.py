"""The verdict, which is the last event of every call.

A verdict holds the response's content. Its `repr`, its `error` and `StreamRejected`'s text do not,
so they are safe to log.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import msgspec

from .._dialects.bound_thinking import remove_bound_thinking
from .._types.enums import Cause, CompletionBasis, Failure, State
from .._types.events import ProviderError, TextDelta, ThinkingDelta, ToolCall, ToolProgress, Usage
from .._types.no_retry import NoRetry
from .._types.rules import Rule
from .descriptions import describe
from .observation import Observation


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Verdict:
    """How a call ended. `tool_calls` is empty unless `state` is `released`."""

    state: State
    failure: Failure | None
    cause: Cause | None
    error: str | None
    stream_complete: bool
    completion_basis: CompletionBasis | None
    finish_reason: str | None
    text: str
    thinking: str
    refusal: str
    tool_calls: tuple[ToolCall, ...]
    usage: Usage | None
    provider_error: ProviderError | None
    retryable: bool
    retry_after: float | None
    observation: Observation
    # What the next request may need. Like the text, these are content.
    response_id: str | None = None
    provider_fields: dict[str, Any] = field(default_factory=dict, hash=False)
    attempts: int = 1
    continued: bool = False  # whether `text` joins several attempts
    _no_retry: NoRetry | None = field(default=None, compare=False)
    _uncounted_input_tokens: int = field(default=0, compare=False)
    _dialect: str = field(compare=False)
    _turn: Callable[[], list[dict[str, Any]]] = field(compare=False)

    @property
    def ok(self) -> bool:
        """True in `released`, `completed` and `unconfirmed`."""
        return self.failure is None

    def raise_for_failure(self) -> None:
        """Raise `StreamRejected` unless the verdict is ok."""
        if not self.ok:
            raise StreamRejected(self)

    def to_messages(self) -> list[dict[str, Any]]:
        """The assistant's turn to send back. Raises `StreamRejected` unless the verdict is ok."""
        self.raise_for_failure()
        return self._turn()

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values. Unlike `observation`, this holds content."""
        return {
            "state": self.state.value,
            "failure": self.failure and self.failure.value,
            "cause": self.cause and self.cause.value,
            "error": self.error,
            "stream_complete": self.stream_complete,
            "completion_basis": self.completion_basis and self.completion_basis.value,
            "finish_reason": self.finish_reason,
            "text": self.text,
            "thinking": self.thinking,
            "refusal": self.refusal,
            "tool_calls": msgspec.to_builtins(list(self.tool_calls)),
            "usage": self.usage and asdict(self.usage),
            "provider_error": self.provider_error and asdict(self.provider_error),
            "retryable": self.retryable,
            "retry_after": self.retry_after,
            "observation": self.observation.to_dict(),
            "response_id": self.response_id,
            "provider_fields": msgspec.to_builtins(self.provider_fields),
            "attempts": self.attempts,
            "continued": self.continued,
        }

    def __repr__(self) -> str:
        why = f"{self.failure}" if self.failure else f"{len(self.tool_calls)} tool calls"
        return f"<Verdict {self.state}: {why}>"


@dataclass(frozen=True, slots=True)
class Restarted:
    """An attempt failed with `verdict`, and another follows. All events before this are void."""

    verdict: Verdict


Event = TextDelta | ThinkingDelta | ToolProgress | Restarted | Verdict


class StreamRejected(Exception):
    """A verdict that is not ok, as an exception. Its text holds no content.

    Task queues such as Celery rebuild an exception from its `args`, which are its text alone. Such
    a copy has no `verdict`.
    """

    def __init__(self, verdict: Verdict | str) -> None:
        if isinstance(verdict, Verdict):
            self.verdict, verdict = verdict, f"{verdict.failure}: {explain_rejection(verdict)}"
        Exception.__init__(self, verdict)  # a subclass may also derive from an SDK's error


def explain_rejection(verdict: Verdict, reason: str | None = None) -> str:
    """Return `reason`, by default the verdict's error, with what follows from the rejection."""
    no_retry = verdict._no_retry  # noqa: SLF001
    effect = "no local tool ran" if no_retry is NoRetry.SIDE_EFFECTS else "no tool ran"
    return f"{reason or verdict.error}; {effect}{f'; {no_retry.value}' if no_retry else ''}"


def invites_retry(verdict: Verdict) -> bool:
    """Return whether the client should retry. It must not multiply our own attempts, nor repeat a
    background job or a side effect, unless the provider itself says that its error is temporary."""
    final_reasons = (
        NoRetry.EXHAUSTED,
        NoRetry.BACKGROUND,
        NoRetry.CAPTURE_DISCARDED,
        NoRetry.SIDE_EFFECTS,
    )
    is_final = verdict._no_retry in final_reasons  # noqa: SLF001
    is_providers_own = verdict.failure in (Failure.PROVIDER_ERROR, Failure.HTTP_STATUS)
    return verdict.retryable and (is_providers_own or not is_final)


def drop_bound_thinking(verdict: Verdict) -> Verdict:
    """Return the verdict of an attempt whose request we changed, with a turn that can be sent."""
    return replace(verdict, _turn=partial(_build_unbound_turn, verdict._turn))  # noqa: SLF001


def _build_unbound_turn(build_turn: Callable[[], object]) -> list[dict[str, Any]]:
    turn: list[dict[str, Any]] = remove_bound_thinking(build_turn())
    return turn


def get_dialect_name(verdict: Verdict) -> str:
    return verdict._dialect  # noqa: SLF001


def get_total_input_tokens(verdict: Verdict) -> int | None:
    """The input tokens with cache reads and writes, which some APIs count separately."""
    counted = verdict.usage.input_tokens if verdict.usage else None
    return None if counted is None else counted + verdict._uncounted_input_tokens  # noqa: SLF001


def reject_verdict(verdict: Verdict, failure: Failure) -> Verdict:
    """The replacement for `verdict` if the caller cancelled before it, or if it was not stored."""
    rule = Rule.RECORD_FAILED if failure is Failure.RECORD_FAILED else None
    return replace(
        verdict,
        state=State.CANCELLED if failure is Failure.CANCELLED else State.REJECTED,
        failure=failure,
        cause=None,
        error=describe(failure),
        completion_basis=None,
        tool_calls=(),
        retryable=False,
        observation=replace(verdict.observation, completion_basis=None, rule=rule),
        _turn=list,
    )
