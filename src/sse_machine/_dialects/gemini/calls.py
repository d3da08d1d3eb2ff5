"""Converts `functionCall` parts into partial calls, and stores what must be sent back with each.

A part is a complete call unless it sets `willContinue`. Then the nameless parts that follow belong
to it, up to the first that does not set it. Calls are never merged by name: a batch often calls one
function several times, and most models give no ids.
"""

from typing import Any

from ..._json import encode_json_text
from ..._types.enums import ToolKind
from ..._types.events import ToolProgress
from ..._types.rules import InvalidFrame, Rule
from ..._types.spec import DeclaredTools
from ..content import StoredJson
from ..schemas import allows_empty_input
from ..state import ParserState, PartialToolCall
from .keys import field, without
from .partial_args import InvalidPartialArgument, PartialArguments, is_continued
from .turn import TurnParts


class GeminiCalls:
    __slots__ = ("_extra_fields", "_open_call", "_parsed", "_partial", "_tools", "_turn")

    def __init__(self, parsed: ParserState, turn: TurnParts, tools: DeclaredTools) -> None:
        self._parsed = parsed
        self._tools = tools
        self._turn = turn
        self._open_call: PartialToolCall | None = None
        # Of the open call, after a `partialArgs` entry.
        self._partial: PartialArguments | None = None
        self._extra_fields: list[StoredJson] = []  # the open call's entry in the turn

    def read(self, part: dict[str, Any]) -> None:
        parsed, function_call = self._parsed, field(part, "functionCall")
        parsed.tool_seen = True
        parsed.fragments_after_finish |= parsed.finish_count > 0
        arguments, partial_args = field(function_call, "args"), field(function_call, "partialArgs")
        if not (
            isinstance(function_call, dict) and (arguments is None or isinstance(arguments, dict))
        ):
            raise InvalidFrame(Rule.FIELD_TYPE)
        if not (partial_args is None or isinstance(partial_args, list)):
            raise InvalidFrame(Rule.FIELD_TYPE)
        previous_call = self._open_call
        call = self._find_call(function_call)
        if call is None:
            return parsed.add_unusable_fragment(Rule.ORPHAN_FRAGMENT)
        is_single_part = call is not previous_call
        # With both spellings in one part, a client might take the one that was not validated.
        if part.get("function_call") not in (None, function_call):
            return parsed.add_unusable_fragment(Rule.UNSUPPORTED_CALL_FORM)
        parsed.identify(call, function_call.get("id"), function_call.get("name"))
        self._store_extra_fields(part, function_call)
        if arguments:
            if self._partial or call.arguments.utf8:
                parsed.add_violation(Rule.MIXED_ARGUMENT_FORMS)
            parsed.add_arguments(call, encode_json_text(arguments))
        will_continue = is_continued(function_call)
        if partial_args or (will_continue and not arguments):
            self._add_partial_args(call, partial_args or [])
        return None if will_continue else self._close_call(call, is_single_part)

    def _add_partial_args(self, call: PartialToolCall, partial_args: list[Any]) -> None:
        parsed, visible_text = self._parsed, []
        for partial_arg in partial_args:
            if not isinstance(partial_arg, dict):
                raise InvalidFrame(Rule.FIELD_TYPE)
            if self._partial is None:
                if call.arguments.utf8:
                    parsed.add_violation(Rule.MIXED_ARGUMENT_FORMS)
                self._partial = PartialArguments(parsed.budget, parsed.limits.depth)
            try:
                visible_text.append(self._partial.add(partial_arg))
            except InvalidPartialArgument:
                parsed.add_violation(Rule.INVALID_PARTIAL_ARGUMENTS)
        parsed.events.append(ToolProgress(call.index, call.name, "".join(visible_text)))

    def _find_call(self, function_call: dict[str, Any]) -> PartialToolCall | None:
        """A call that is still open when the next one starts stays unfinished."""
        is_same_call = (
            self._open_call and self._open_call.id and self._open_call.id == function_call.get("id")
        )
        if function_call.get("name") not in (None, "") and not is_same_call:
            self._open_call, self._partial = self._parsed.start_call(ToolKind.FUNCTION), None
            self._open_call.needs_id = False
            self._extra_fields = self._turn.add_call()
        return self._open_call

    def _store_extra_fields(self, part: dict[str, Any], function_call: dict[str, Any]) -> None:
        """The signature comes beside the call, on whichever of its parts the server chooses."""
        part_fields = without(part, "functionCall", "text")
        call_fields = without(function_call, "id", "name", "args", "partialArgs", "willContinue")
        if part_fields or call_fields:
            self._extra_fields.append(StoredJson([part_fields, call_fields], self._parsed.budget))

    def _close_call(self, call: PartialToolCall, is_single_part: bool) -> None:
        parsed, partial = self._parsed, self._partial
        self._open_call = self._partial = None
        call.finished = not (partial and partial.has_open_string)
        if partial:
            call.add(partial.finish())
            parsed.events.append(
                ToolProgress(call.index, call.name, partial.get_closing_brackets())
            )
        elif not call.arguments.utf8:  # the server leaves `args` out when there are none
            parsed.add_arguments(call, "{}")
        if call.arguments.utf8 == b"{}" and not parsed.is_document:
            # Bridges from other APIs send the start of a call as if it were the complete call.
            # Vertex sends a call without arguments in one part, and opens only those with some.
            call.finished = allows_empty_input(self._tools, call.name, was_sent=is_single_part)
