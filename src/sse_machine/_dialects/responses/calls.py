"""Assembles the tool calls among the output items of the Responses API.

A call is sent up to four times: as deltas, as their concatenation, as a done item and in the final
output. Compatible servers omit any of these. A call is finished only by one of the last two, and
wherever two of them disagree, a violation is recorded.
"""

from ..._json import (
    encode_json_text,
    get_field,
    has_duplicate_key,
    is_same_json,
    parse_lenient_object,
)
from ..._types.enums import ToolKind
from ..._types.rules import Rule
from ..._types.spec import STORED_TOOLS, DeclaredTools, has_stored_tools
from ..object_arguments import check_object_arguments
from ..parser import get_text_field
from ..schemas import declares_empty_input
from ..state import ParserState, PartialToolCall
from .events import APPROVAL, CALL_KEYS, Item, get_call_id_key
from .request import get_added_tools

# An item's `output_index`, or else its id. The index comes first, because GitHub Copilot encrypts
# the id again in every event.
ItemKey = float | str | None

_BUILTINS = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call", APPROVAL)
_HOSTED = "container_reference"
_ACTION_KEYS = ("action", "actions", "operation", "arguments")
_NAME_OVERHEAD = 100  # the memory overhead of a string in a set


class ResponsesCalls:
    __slots__ = (
        "_added_tools",
        "_object_keys",
        "_parsed",
        "_stated_sizes",
        "_tools",
        "by_item_key",
        "withdrawn_indexes",
    )

    def __init__(self, parsed: ParserState, tools: DeclaredTools | None) -> None:
        self._parsed = parsed
        self._tools = tools
        self.withdrawn_indexes: set[ItemKey] = set()  # of searches that opened as function calls
        self._added_tools: set[str] = set()  # loaded by this response
        self._object_keys: set[str] = set()  # of the fields that held arguments as an object
        # The size of each call's complete arguments.
        self._stated_sizes: dict[PartialToolCall, int] = {}
        # `None` is a call that the provider runs.
        self.by_item_key: dict[ItemKey, PartialToolCall | None] = {}

    def get_call_kind(self, item: Item) -> ToolKind | None:
        """What the client must run for this item, if anything."""
        if item.get("type") == "function_call":
            return ToolKind.FUNCTION
        item_type = get_text_field(item, "type")
        if item_type == "custom_tool_call":
            return (
                ToolKind.CUSTOM if self._may_be_client_tool(get_text_field(item, "name")) else None
            )
        is_builtin = item_type in _BUILTINS and get_field(item, "environment", "type") != _HOSTED
        if is_builtin or item.get("execution") == "client":
            return None if item_type.endswith("_output") else ToolKind.BUILTIN
        return None

    def _may_be_client_tool(self, name: str) -> bool:
        """xAI reports searches that it has run as custom calls. If in doubt, a call is the
        client's."""
        tools = self._tools
        if tools is None or not name or STORED_TOOLS in tools:
            return True
        return name in tools or name in self._added_tools

    def is_run_by_provider(self, item_key: ItemKey) -> bool:
        return self.by_item_key.get(item_key, True) is None

    def add(self, item_key: ItemKey, item: Item) -> None:
        """Handle an added item. Its arguments are ignored, since its deltas start from an empty
        string."""
        self._record_added_tools(item)
        if kind := self.get_call_kind(item):
            self._identify(call := self._start_call(item_key, kind, item), kind, item)
            self._parsed.add_arguments(call, "")
        elif item.get("type") == "custom_tool_call":
            self._parsed.budget.spend(len(encode_json_text(item)))
            self.by_item_key[item_key] = None

    def _record_added_tools(self, item: Item) -> None:
        for tool in get_added_tools(item) if "tools" in item else ():
            if (name := tool["name"]) not in self._added_tools:
                self._parsed.budget.spend(len(name) + _NAME_OVERHEAD)
                self._added_tools.add(name)

    def _start_call(self, item_key: ItemKey, kind: ToolKind, item: Item) -> PartialToolCall:
        call = self.by_item_key[item_key] = self._parsed.start_call(kind)
        if item_id := _get_item_id(item):
            self._parsed.budget.spend(len(item_id))
            self.by_item_key[item_id] = call
        return call

    def extend(self, item_key: ItemKey, kind: ToolKind, delta_text: str) -> None:
        if call := self._get_or_start_call(item_key, kind):
            if call.kind is not kind:
                self._parsed.add_violation(Rule.KIND_CHANGED)
            if call.finished and delta_text:
                self._parsed.add_violation(Rule.ORPHAN_FRAGMENT)
            self._parsed.add_arguments(call, delta_text)

    def restate(self, item_key: ItemKey, kind: ToolKind, complete_text: str) -> None:
        """Handle the concatenation of the deltas. Some servers send only this, and some send it
        empty."""
        if (
            complete_text.strip()
            and (call := self._get_or_start_call(item_key, kind))
            and not call.finished
        ):
            self._complete_arguments(call, complete_text)

    def _get_or_start_call(self, item_key: ItemKey, kind: ToolKind) -> PartialToolCall | None:
        if (
            item_key not in self.by_item_key
        ):  # it was never added, but its done item may still name it
            self.by_item_key[item_key] = self._parsed.start_call(kind)
        return self.by_item_key[item_key]

    def finish(self, item_key: ItemKey, item: Item) -> None:
        """Handle a done item. Some servers give every call the same index."""
        self._record_added_tools(item)
        if kind := self.get_call_kind(item):
            call = self.by_item_key.get(item_key)
            if call is None or (call.finished and call.id != _get_call_id(item)):
                call = self._start_call(item_key, kind, item)
            elif kind is ToolKind.BUILTIN and self.by_item_key.get(_get_item_id(item)) is call:
                call.id = ""  # a tool search is added with a temporary call id
            self._finish_call(call, kind, item)
            self._check_keys()
        elif (call := self.by_item_key.get(item_key)) and self._is_hosted_search(call, item):
            self._parsed.withdraw_call(call)
            call.finished = True  # so that no second index can withdraw it again
            self.by_item_key[item_key] = None
            self._parsed.budget.spend(_NAME_OVERHEAD)
            self.withdrawn_indexes.add(item_key)

    def _is_hosted_search(self, call: PartialToolCall, done_item: Item) -> bool:
        """Perplexity opens its own search as a function call, and closes it as its results."""
        tools = self._tools
        if tools is None or has_stored_tools(tools) or not is_search_item(done_item):
            return False
        is_declared = call.name in tools or call.name in self._added_tools
        is_open_function = call.kind is ToolKind.FUNCTION and not call.finished
        return is_open_function and bool(call.name) and not is_declared

    def finish_all(self, output: list[Item]) -> None:
        """The final output may omit items, so its calls are matched by id."""
        for item in output:
            self._record_added_tools(item)
        final = [
            (index, kind, item)
            for index, item in enumerate(output)
            if (kind := self.get_call_kind(item))
        ]
        if not final:
            return
        ids = {_get_call_id(item) for _, _, item in final}
        unmatched = {call.id: call for call in self._parsed.calls}
        omitted = [call for call in self._parsed.calls[::-1] if call.id and call.id not in ids]
        for item_key, kind, item in final:
            call = unmatched.pop(_get_call_id(item), None)
            self._finish_call(
                call or self._find_call_for_new_id(item_key, kind, omitted), kind, item
            )
        self._check_keys()

    def _find_call_for_new_id(
        self, item_key: ItemKey, kind: ToolKind, omitted: list[PartialToolCall]
    ) -> PartialToolCall:
        """The call for an id that first shows in the final output."""
        if (unnamed := self.by_item_key.get(item_key)) and not unnamed.id:
            return unnamed
        if omitted and omitted[-1].finished:
            # Some servers generate new ids there. Treated as another call, this one would run
            # twice.
            omitted[-1].id = ""
            return omitted.pop()
        return self._parsed.start_call(kind)

    def _finish_call(self, call: PartialToolCall, kind: ToolKind, item: Item) -> None:
        self._identify(call, kind, item)
        self._parsed.has_unfinished_item |= not _has_final_status(item)
        if kind is ToolKind.BUILTIN:
            self._complete_builtin(call, item)
        elif type(arguments := item.get(CALL_KEYS[kind])) is dict:
            self._object_keys.add(CALL_KEYS[kind])
            self._complete_arguments(call, encode_json_text(arguments))
        else:
            self._complete_arguments(call, get_text_field(item, CALL_KEYS[kind]))
        call.finished = True
        if self._parsed.is_document and call.has_blank_arguments():  # no delta can have been lost
            call.blank_is_empty = declares_empty_input(self._tools or {}, call.name)

    def _check_keys(self) -> None:
        """Once for each event, so that many calls in one take no more than linear time."""
        while self._object_keys:
            check_object_arguments(self._parsed, self._object_keys.pop())

    def _identify(self, call: PartialToolCall, kind: ToolKind, item: Item) -> None:
        name = item.get("type" if kind is ToolKind.BUILTIN else "name")
        self._parsed.identify(call, _get_call_id(item), name, item.get("namespace"))
        if call.kind is not kind:
            self._parsed.add_violation(Rule.KIND_CHANGED)

    def _complete_builtin(self, call: PartialToolCall, item: Item) -> None:
        """Its arguments are the item itself, and what the model wrote is in one of these."""
        self._object_keys.update(key for key in _ACTION_KEYS if key in item)
        if not call.finished:
            return self._complete_arguments(call, encode_json_text(item))
        self._parsed.budget.spend(len(call.arguments.utf8))  # bounds the parsing
        earlier = parse_lenient_object(bytes(call.arguments.utf8)) or {}
        if _get_action(earlier) != _get_action(item):
            self._parsed.add_violation(Rule.RESTATEMENT_MISMATCH)
        return None

    def _complete_arguments(self, call: PartialToolCall, complete_text: str) -> None:
        """Deltas may be truncated, so they need only be a prefix. A finished call may
        not change."""
        parsed = self._parsed
        if parsed.call_violation:
            return  # already rejected, and repeated comparisons would be quadratic
        is_blank = not complete_text.strip()
        if is_blank and self._stated_sizes.get(call) == len(call.arguments.utf8):
            return  # some servers send the arguments once, and omit them afterwards
        received = str(call.arguments)
        if complete_text.startswith(received) and not call.finished:
            if complete_text != received:
                parsed.add_arguments(call, complete_text[len(received) :])
        elif complete_text != received:
            parsed.budget.spend(len(received))  # bounds the parsing
            is_json = call.kind is ToolKind.FUNCTION and not is_blank
            if is_json and is_same_json(received, complete_text, parsed.limits.depth):
                # A parser may read the other formatting differently.
                call.has_repeated_key |= has_duplicate_key(complete_text.encode().strip())
            else:
                parsed.add_violation(Rule.RESTATEMENT_MISMATCH)
        self._stated_sizes[call] = len(call.arguments.utf8)


def is_search_item(item: Item) -> bool:
    return str(item.get("type")).endswith(("_results", "search_call"))


def get_item_key(index: float | None, item_id: str | None, item: Item | None) -> ItemKey:
    return (item_id or _get_item_id(item or {})) if index is None else index


def _has_final_status(item: Item) -> bool:
    """A call that the model's own program makes stays in progress until its result comes."""
    # vLLM sends a null status, and servers written in Go an empty one.
    status = str(item.get("status") or "completed").lower()
    is_awaited = status == "in_progress" and get_field(item, "caller", "type") == "program"
    return status == "completed" or is_awaited


def _get_call_id(item: Item) -> str:
    return get_text_field(item, get_call_id_key(item))


def _get_item_id(item: Item) -> str:
    """An item without an id is identified by its call id in its deltas."""
    return get_text_field(item, "id") or get_text_field(item, "call_id")


def _get_action(item: Item) -> Item:
    return {k: v for k, v in item.items() if k not in ("id", "status") and v is not None}
