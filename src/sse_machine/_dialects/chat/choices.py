"""Selects the primary choice of a chat stream, so that no other choice's text is mixed in.

The first index seen is the primary one. Some servers, though, put a chunk counter in that field.
This is accepted only if the request is known to ask for one choice, three or more chunks increment
it by one, and only the last has a finish reason. The second chunk is deferred until the third shows
which case applies. If the sequence breaks later, the content of the other indexes is removed from
the verdict.
"""

from ..._json import get_field
from ..state import ParserState
from .chunks import Choice
from .content import contains_call


class Choices:
    __slots__ = (
        "_count",
        "_counted_calls",
        "_first_sizes",
        "_has_finished",
        "_parsed",
        "confirmed_index",
        "index",
        "may_be_counter",
        "waiting",
    )

    def __init__(self, parsed: ParserState, may_be_counter: bool) -> None:
        self._parsed = parsed
        self.index: float | None = None  # of the primary choice
        self.confirmed_index: float | None = None  # the same, once it cannot be a counter
        self.may_be_counter = may_be_counter  # every chunk so far is consistent with a counter
        self.waiting: Choice | None = None
        self._count = 0
        self._has_finished = False
        self._counted_calls = False  # a chunk after the first had a tool fragment
        self._first_sizes: list[int] = []

    def select(self, choices: list[Choice]) -> list[Choice]:
        """Return those of one chunk's `choices`, and any deferred one, to parse as the primary
        choice."""
        first, index = choices[0], choices[0].index or 0
        if self.index is None:
            self.index = index
        if self.may_be_counter:
            if len(choices) == 1 and index == self.index + self._count and not self._has_finished:
                return self._advance_counter(first)
            self._stop_counting()
        self.confirmed_index = self.index
        is_primary = index == self.index
        for other in choices[is_primary:]:
            self._parsed.multiple_choices = True
            if has_call(other):
                self._parsed.tool_seen = self._parsed.tool_in_other_choice = True
        return choices[:is_primary]

    def confirm_index(self, index: int) -> bool:
        """For the fast path: if a second chunk has the first one's index, that is no counter."""
        if self._count == 1 and index == self.index:
            self.may_be_counter, self.confirmed_index = False, index
        return index == self.confirmed_index

    def _advance_counter(self, choice: Choice) -> list[Choice]:
        parsed = self._parsed
        self._count += 1
        self._has_finished = bool(choice.finish_reason)
        if self._count == 1:
            return [choice]
        if has_call(choice):
            parsed.tool_seen = self._counted_calls = True
        if self._count == 2:
            self._first_sizes = [
                len(t.utf8) for t in (parsed.text, parsed.thinking, parsed.refusal)
            ]
            self.waiting = choice
            return []
        waiting, self.waiting = self.waiting, None
        return [waiting, choice] if waiting else [choice]

    def _stop_counting(self) -> None:
        """Reclassify everything after the first chunk as other choices."""
        parsed = self._parsed
        self.may_be_counter, self.waiting = False, None
        parsed.multiple_choices |= self._count > 1
        parsed.tool_in_other_choice |= self._counted_calls
        if self._count > 2:
            texts = (parsed.text, parsed.thinking, parsed.refusal)
            for text, size in zip(texts, self._first_sizes, strict=True):
                del text.utf8[size:]

    def close(self) -> None:
        if self.waiting:  # two chunks are too few to show a counter
            self._stop_counting()
        elif self.may_be_counter and self._counted_calls and not self._has_finished:
            # The text of a truncated stream is kept, but calls need the complete pattern.
            self._parsed.multiple_choices = self._parsed.tool_in_other_choice = True


def has_call(choice: Choice) -> bool:
    """Whether a choice holds any fragment of a tool call, in any form."""
    if (delta := choice.delta) is not None:
        legacy = delta.function_call
        is_legacy = legacy is not None and bool(legacy.name or legacy.arguments)
        return bool(delta.tool_calls) or is_legacy or contains_call(delta.content)
    return message_has_call(choice.message)


def message_has_call(message: object) -> bool:
    """The same for a message or a delta that has not been converted."""
    return bool(
        get_field(message, "tool_calls")
        or get_field(message, "function_call", "name")
        or get_field(message, "function_call", "arguments")
        or contains_call(get_field(message, "content"))
    )
