"""Stores the output items of the Responses API, and extracts their text.

An item is sent twice: when it is done, and in the final output. Either may be missing, or lack
fields such as encrypted reasoning, so the turn to send back is made from both.
"""

from collections.abc import Callable, Sequence
from itertools import chain, repeat

from ..._json import get_field
from ..._types.enums import ToolKind
from ..._types.events import ToolCall
from ..._types.finish import FinishCategory
from ..content import StoredJson
from ..encoder import get_arguments_text
from ..parser import Message, get_text_field
from ..state import ParserState
from .events import CALL_KEYS, Item, get_call_id_key


class OutputItems:
    __slots__ = ("_done", "_done_text_size", "_final", "_is_call", "_parsed", "_restored_text_size")

    def __init__(self, parsed: ParserState, is_call: Callable[[Item], object]) -> None:
        self._is_call = is_call
        self._parsed = parsed
        self._done: list[StoredJson] = []
        self._final: list[StoredJson] = []
        self._done_text_size = 0  # bytes of text that belong to done items
        self._restored_text_size = 0  # bytes of text that came only in done items

    @property
    def has_done_item(self) -> bool:
        return bool(self._done)

    def add_done(self, item: Item) -> None:
        if item.get("type") == "message":
            self._complete_text(item)
        self._done.append(self._store_item(item))

    def _complete_text(self, message: Item) -> None:
        """Some servers send no deltas, and some close a message only after later items."""
        utf8 = self._parsed.text.utf8
        size = len(utf8)
        if size == self._done_text_size:
            text = _get_text(message)
            has_deltas = size > self._restored_text_size
            if not (has_deltas and utf8.endswith(text.encode(errors="replace"))):
                self._parsed.add_text(text)
                self._restored_text_size += len(utf8) - size
        self._done_text_size = len(utf8)

    def add_final(self, output: list[Item]) -> None:
        parsed = self._parsed
        if parsed.is_document:
            parsed.add_thinking("".join(map(_get_thinking, output)))
        if not parsed.refusal.utf8 and (refusal := "".join(map(_get_refusal, output))):
            parsed.refusal.add(refusal)
        if not parsed.text.utf8:
            parsed.add_text("".join(map(_get_text, output)))
        # A generated image is tens of megabytes, and comes in both.
        done_items = chain(self._done, repeat(None))
        self._final = [*map(self._store_item, output, done_items, strict=False)]

    def record_hosted_call(self, item: Item) -> None:
        """xAI reports its searches as custom calls, whose names say which."""
        item_type = str(item.get("type"))
        if item_type.endswith(("_call", "_results")) and not self._is_call(item):
            is_custom = item_type == "custom_tool_call"
            self._parsed.add_hosted_call(item.get("name") if is_custom else item_type)

    def _store_item(self, item: Item, done_item: StoredJson | None = None) -> StoredJson:
        parsed = self._parsed
        if item.get("status") == "incomplete":
            parsed.has_unfinished_item = True
            if item.get("type") == "message":
                parsed.finish_categories.add(FinishCategory.OTHER)
        parsed.has_media |= item.get("type") == "image_generation_call" and bool(item.get("result"))
        self.record_hosted_call(item)
        # The code interpreter and the hosted shell each name their container in their own way.
        if container := item.get("container_id") or (
            "environment" in item and get_field(item, "environment", "container_id")
        ):
            parsed.set_provider_field("container", {"id": container})
        return StoredJson(item, parsed.budget, done_item)

    def turn(self, calls: Sequence[ToolCall]) -> list[Message]:
        """The longer list of items, filled in from the other, with each validated call once."""
        is_call = self._is_call
        done = [stored.load() for stored in self._done]
        final = [stored.load() for stored in self._final]
        items, others = (final, done) if len(final) >= len(done) else (done, final)
        counterparts = {_get_identity(item): item for item in others if item.get("id")}
        unsent, turn = {call.id: call for call in calls}, []
        for index, item in enumerate(items + others):
            call = (
                unsent.pop(get_text_field(item, get_call_id_key(item)), None)
                if is_call(item)
                else None
            )
            if call or (index < len(items) and not is_call(item)):
                counterpart = counterparts.get(_get_identity(item), {})
                turn.append(
                    item | {k: value for k, value in counterpart.items() if item.get(k) is None}
                )
            if call and call.kind is not ToolKind.BUILTIN:
                turn[-1][CALL_KEYS[call.kind]] = get_arguments_text(call)
            if call and call.namespace:
                turn[-1]["namespace"] = call.namespace
        unfinished_text = self._parsed.text.utf8[self._done_text_size :].decode()
        if unfinished_text and not any(map(_get_text, final)):
            turn.append({"role": "assistant", "content": unfinished_text})
        # The API rejects reasoning that no other item follows.
        return turn if any(item.get("type") != "reasoning" for item in turn) else []


def is_placeholder(item: Item) -> bool:
    """Some gateways send an empty reasoning item as a keep-alive before `response.created`."""
    is_reasoning = item.get("type") == "reasoning"
    return is_reasoning and not (item.get("encrypted_content") or _get_thinking(item).strip())


def _get_identity(item: Item) -> tuple[str, object]:
    return str(item.get("id")), item.get("type")


def _get_text(item: Item) -> str:
    return _join_parts(item.get("content"), "text") if item.get("type") == "message" else ""


def _get_refusal(item: Item) -> str:
    parts = item.get("content") if item.get("type") == "message" else None
    return _join_parts(parts, "refusal") if isinstance(parts, list) else ""


def _get_thinking(item: Item) -> str:
    if item.get("type") != "reasoning":
        return ""
    return _join_parts(item.get("content"), "text") + _join_parts(item.get("summary"), "text")


def _join_parts(parts: object, key: str) -> str:
    """Some compatible servers give a string in place of the list of parts."""
    texts = [get_field(part, key) for part in parts] if isinstance(parts, list) else [parts]
    return "".join([text for text in texts if isinstance(text, str)])
