"""A Responses stream that is resumed from a cursor, and so may begin anywhere.

What came before the cursor is unseen, and may have held calls. Only the final output then lists all
the calls.
"""

from ..._types.rules import Rule
from ..content import Text
from ..parser import get_text_field, require_text
from ..state import ParserState
from .calls import ItemKey, ResponsesCalls
from .events import CALL_DELTAS, CALL_TEXTS, ITEM_DONE, Event, Item, get_call_id_key


class Resumption:
    __slots__ = ("_calls", "_parsed", "_tail", "first", "is_after_a_call", "may_have_missed_calls")

    def __init__(self, parsed: ParserState, calls: ResponsesCalls) -> None:
        self._parsed, self._calls = parsed, calls
        self.first: ItemKey = None  # of the item in which the stream begins
        self._tail = Text(parsed.budget)  # of the arguments, if that item is a call
        self.may_have_missed_calls = True  # unless the stream begins within its first item
        self.is_after_a_call = False  # or inside one; known for certain only at the end

    def consume_fragment(self, event: Event) -> bool:
        """Whether this is a fragment of a call that began before the cursor."""
        if event.output_index is None:
            return False
        item_key = event.output_index
        if self.first is None:
            self.first, is_fragment = (
                item_key,
                event.type in CALL_DELTAS or event.type in CALL_TEXTS,
            )
            is_done = event.type == ITEM_DONE and self._calls.get_call_kind(event.item or {})
            self.is_after_a_call = bool(is_fragment or is_done)
            self.may_have_missed_calls = self.is_after_a_call or item_key != 0
        if (
            event.type not in CALL_DELTAS
            or item_key != self.first
            or item_key in self._calls.by_item_key
        ):
            return False
        self._parsed.tool_seen = True
        self._tail.add(require_text(event.delta))
        return True

    def finalize(self, output: list[Item]) -> None:
        """Check the calls against the final `output`, and sort them in its order."""
        parsed = self._parsed
        if not (self.may_have_missed_calls and parsed.tool_seen):
            return
        ids = [
            get_text_field(item, get_call_id_key(item))
            for item in output
            if self._calls.get_call_kind(item)
        ]
        order = {call_id: index for index, call_id in enumerate(ids)}
        streamed = set(self._calls.by_item_key.values())
        self.is_after_a_call |= not streamed.issuperset(parsed.calls)
        first = self._calls.by_item_key.get(self.first)
        has_own_tail = (first.arguments.utf8 if first else b"").endswith(self._tail.utf8)
        if not (has_own_tail and ids and all(call.id in order for call in parsed.calls)):
            parsed.add_violation(Rule.RESUMPTION_MISMATCH)
        parsed.calls.sort(key=lambda call: order.get(call.id, 0))
