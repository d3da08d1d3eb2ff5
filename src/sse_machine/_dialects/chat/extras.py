"""Keeps the fields of a call's fragments that are not parsed, so that they can be sent back.

Gemini rejects the next request unless each call's thought signature returns with it, and every
gateway has its own field for that: `extra_content`, `thoughtSignature`, or inside `function`.
"""

from typing import Any

from ..content import Budget, StoredJson
from ..state import PartialToolCall

_KNOWN_FIELDS = frozenset(("index", "id", "type", "function", "custom"))
_KNOWN_BODY_FIELDS = frozenset(("name", "arguments", "input"))


class Extras:
    __slots__ = ("_budget", "_inner", "_last", "_outer")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        # By a call's index: fields beside its `function` or `custom`, and fields within.
        self._outer: dict[int, dict[str, StoredJson]] = {}
        self._inner: dict[int, dict[str, StoredJson]] = {}
        self._last: object = None

    def keep(self, call: PartialToolCall, fragment: dict[str, Any]) -> None:
        """The last value wins, but an empty value never replaces another."""
        body = fragment.get(call.kind) or {}
        if _KNOWN_FIELDS.issuperset(fragment) and _KNOWN_BODY_FIELDS.issuperset(body):
            self._last = None
            return
        outer = {key: value for key, value in fragment.items() if key not in _KNOWN_FIELDS}
        inner = {key: value for key, value in body.items() if key not in _KNOWN_BODY_FIELDS}
        if self._last == (call, outer, inner):
            return  # what every fragment repeats counts once against the limit
        self._last = (call, outer, inner)
        for fields, by_call in ((outer, self._outer), (inner, self._inner)):
            stored = by_call.setdefault(call.index, {})
            for key, value in fields.items():
                if value or (value is not None and key not in stored):
                    self._budget.spend(len(key))
                    stored[key] = StoredJson(value, self._budget)

    def load(self, call: PartialToolCall) -> tuple[dict[str, Any], dict[str, Any]]:
        """The fields beside the call's body, and those within it."""
        return _load_fields(self._outer.get(call.index)), _load_fields(self._inner.get(call.index))


def _load_fields(fields: dict[str, StoredJson] | None) -> dict[str, Any]:
    return {key: value.load() for key, value in fields.items()} if fields else {}
