"""The content that a response leaves in memory, counted against `Limits.content_bytes`."""

import json
from typing import Any

import msgspec

from .._json import join_surrogates
from .._types.enums import Cause, Halt, ReadOutcome

# Approximate bytes of memory for each stored object, so that empty ones are bounded too.
_OVERHEAD = 128


class Budget:
    __slots__ = ("blank_size", "remaining_bytes")

    def __init__(self, remaining_bytes: int) -> None:
        self.remaining_bytes = remaining_bytes
        self.blank_size = 0  # how much was spent on white space in arguments, which is no progress

    def spend(self, size: int) -> None:
        self.remaining_bytes -= size
        if self.remaining_bytes < 0:
            raise Halt(ReadOutcome.LIMIT_EXCEEDED, Cause.CONTENT_BYTES)


class Text:
    """A string that arrives in deltas. Stored as UTF-8, since a list of tokens takes 15 times the
    memory."""

    __slots__ = ("_budget", "has_lone_surrogate", "pending_surrogate", "utf8")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.pending_surrogate = ""  # a high surrogate that awaits its low surrogate
        self.has_lone_surrogate = False
        self.utf8 = bytearray()

    def __str__(self) -> str:
        return self.utf8.decode()

    def add(self, delta_text: str) -> str:
        """Append `delta_text`, and return the part that can be emitted now."""
        if self.pending_surrogate:
            return self._add_with_surrogates(delta_text)
        try:
            encoded = delta_text.encode()
        except UnicodeEncodeError:
            return self._add_with_surrogates(delta_text)
        budget = self._budget
        budget.remaining_bytes -= len(encoded)  # `spend` inlined: this runs for every token
        if budget.remaining_bytes < 0:
            budget.spend(0)
        self.utf8 += encoded
        return delta_text

    def close(self) -> str:
        """Finalize the text. Replace a pending surrogate with U+FFFD, and return what was added."""
        added = ""
        if self.pending_surrogate:
            added, self.pending_surrogate, self.has_lone_surrogate = "\ufffd", "", True
            self.utf8 += added.encode()
        return added

    def _add_with_surrogates(self, delta_text: str) -> str:
        delta_text, self.pending_surrogate, pending_surrogate = (
            self.pending_surrogate + delta_text,
            "",
            "",
        )
        if "\ud800" <= delta_text[-1] <= "\udbff":
            delta_text, pending_surrogate = delta_text[:-1], delta_text[-1]
        joined = join_surrogates(delta_text)
        self.has_lone_surrogate |= joined.count("\ufffd") > delta_text.count("\ufffd")
        self.add(joined)
        self.pending_surrogate = pending_surrogate
        return joined


class StoredJson:
    """A JSON value to be sent back later. Stored as text: as objects it can be 25 times larger."""

    __slots__ = ("encoded",)

    def __init__(self, value: object, budget: Budget, earlier: StoredJson | None = None) -> None:
        """If `earlier` has the same text, the two share it, and it is counted once."""
        try:
            self.encoded = msgspec.json.encode(value)
        except ValueError:  # a lone surrogate
            self.encoded = json.dumps(value).encode()
        if earlier is not None and earlier.encoded == self.encoded:
            self.encoded = earlier.encoded
            budget.spend(_OVERHEAD)
        else:
            budget.spend(len(self.encoded) + _OVERHEAD)

    def load(self) -> Any:
        return json.loads(self.encoded)


class StreamedObject:
    """A JSON object whose strings grow by deltas."""

    __slots__ = ("_budget", "_patches", "texts")

    def __init__(self, start: dict[str, Any], budget: Budget) -> None:
        self._budget = budget
        self._patches = [StoredJson(start, budget)]
        self.texts: dict[str, Text] = {}

    def update(self, fields: dict[str, Any]) -> None:
        self._patches.append(StoredJson(fields, self._budget))

    def append(self, key: str, delta_text: str) -> None:
        if key not in self.texts:
            self._budget.spend(len(key) + _OVERHEAD)
            self.texts[key] = Text(self._budget)
        self.texts[key].add(delta_text)

    def load(self) -> dict[str, Any]:
        fields = {key: value for patch in self._patches for key, value in patch.load().items()}
        for key, text in self.texts.items():
            text.close()
            start = fields.get(key)
            fields[key] = (start if isinstance(start, str) else "") + str(text)
        return fields
