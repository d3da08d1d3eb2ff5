"""The machine's events for a UI, as they come and whatever is buffered."""

from collections.abc import Callable, Iterable

from .._dialects.joiner import Joiner
from .._types.events import TextDelta, ThinkingDelta
from .._validator.verdict import Event, Restarted, Verdict
from .attempt import Attempt, Resumption


class LiveEvents:
    """With `may_void_text`, a `Restarted` event may void text that the client has had. Without it,
    only text that has been delivered is emitted, so that none need be voided."""

    def __init__(self, emit: Callable[[Event], object], may_void_text: bool) -> None:
        self._emit, self._may_void_text = emit, may_void_text
        self._drops_thinking = False

    def begin_attempt(self, attempt: Attempt, joiner: Joiner | None) -> None:
        has_joined_text = attempt.continuation or not self._may_void_text
        self._joiner = joiner if has_joined_text else None
        self._delta_count = len(joiner.text_deltas) if joiner else 0

    def emit(self, events: Iterable[Event]) -> None:
        for event in events:
            if type(event) is ThinkingDelta:
                if not self._drops_thinking:
                    self._emit(event)
            elif self._joiner and type(event) is TextDelta:
                self._emit_joined_text()
            elif type(event) is not Verdict:
                self._emit_joined_text()
                self._emit(event)
        self._emit_joined_text()

    def restart(self, verdict: Verdict, following: Attempt, has_content: bool) -> None:
        if type(following.change) is Resumption:
            return
        continuation = following.continuation
        is_shown_kept = bool(
            continuation
            and continuation.forwarded == verdict.text
            and not verdict.observation.tool_call_count
        )
        is_seamless = is_shown_kept or (has_content and not self._may_void_text)
        self._drops_thinking = is_seamless or continuation is not None
        if not is_seamless:
            self._emit(Restarted(verdict))
            if continuation:
                self._emit(TextDelta(continuation.forwarded))

    def _emit_joined_text(self) -> None:
        if self._joiner:
            deltas = self._joiner.text_deltas[self._delta_count :]
            self._delta_count += len(deltas)
            for delta in deltas:
                self._emit(TextDelta(delta))
