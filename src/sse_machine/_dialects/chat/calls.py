"""Assembles chat's tool calls: it finds the call that each fragment belongs to.

No fragment is dropped or guessed at. One that has no single owner, or that contradicts the others,
is recorded as a violation, and then the validator rejects every call.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from ..._json import encode_json_text, get_field, is_same_json
from ..._types.enums import ToolKind
from ..._types.events import ToolCall
from ..._types.rules import InvalidFrame, Rule
from ..._types.spec import DeclaredTools
from ..object_arguments import check_object_arguments
from ..parser import Message, get_request_arguments
from ..schemas import declares_empty_input
from ..state import ParserState, PartialToolCall
from .chunks import Fragment, Function
from .content import contains_call
from .extras import Extras
from .splices import SpliceDetector

_MAX_NAME_LENGTH = 256
_ID_OVERHEAD = 100  # the memory overhead of a string in a set


class ChatCalls:
    __slots__ = (
        "_by_id",
        "_checked_frame",
        "_extras",
        "_joined_names",
        "_legacy",
        "_object_sizes",
        "_parsed",
        "_per_fragment_id_counts",
        "_per_fragment_ids",
        "_restated",
        "_splices",
        "_tools",
        "by_index",
    )

    def __init__(self, parsed: ParserState, splices: SpliceDetector, tools: DeclaredTools) -> None:
        self._tools = tools
        self._joined_names: set[PartialToolCall] = set()
        self._parsed = parsed
        self._splices = splices
        self.by_index: dict[float | None, PartialToolCall] = {}
        self._by_id: dict[str, PartialToolCall] = {}
        self._extras = Extras(parsed.budget)
        # These two are keyed by a call's index.
        self._object_sizes: dict[int, int] = {}  # of arguments that came as an object
        self._per_fragment_id_counts: dict[int, int] = {}  # how many new ids came without a name
        self._per_fragment_ids: set[str] = set()
        self._restated: list[tuple[str, str, str]] | None = None
        self._legacy: PartialToolCall | None = None
        self._checked_frame = b""

    def read(self, fields: dict[str, Any], frame: bytes) -> None:
        """Parse one fragment of a stream, which arrived in `frame`."""
        fragment = convert(fields, Fragment)
        name = _unpack_fragment(fragment)[1]
        call_count = len(self._parsed.calls)
        call = self._find_call(fragment, name)
        if call is None:
            return self._parsed.add_unusable_fragment(Rule.ORPHAN_FRAGMENT)
        is_delta = len(self._parsed.calls) == call_count and name in ("", call.name)
        if is_delta and fragment.function and fragment.function.arguments is not None:
            call.has_delta = True
        self._splices.record_fragment(fragment.index, name, call)
        self._add_fragment(call, fragment, fields, frame)
        self._by_id[call.id] = self.by_index[fragment.index] = call
        return None

    def _find_call(self, fragment: Fragment, name: str) -> PartialToolCall | None:
        """The latest call at the fragment's index; without one, its id's call or the only call.

        Gemini's chat endpoint and others put every call at index 0, or give no index, so a new id
        together with a name starts a call at any index.
        """
        # Until a fragment specifies another kind.
        calls, kind = self._parsed.calls, ToolKind.FUNCTION
        if fragment.index is not None:
            call = self.by_index.get(fragment.index)
        elif fragment.id and fragment.id in self._by_id:
            call = self._by_id[fragment.id]
        elif len(calls) > 1:
            return self._parsed.start_call(kind) if fragment.id and name else None
        else:
            call = calls[0] if calls else None
        if call is None:
            return self._parsed.start_call(kind)
        if not (fragment.id and call.id) or fragment.id == call.id:
            return call
        if name:
            return self._parsed.start_call(kind)
        if fragment.index is None or fragment.id in self._per_fragment_ids:
            return None  # a repeated id may belong to another call, whose name was lost
        # Some gateways generate a new id for each fragment. `close` checks that this is such a
        # stream.
        self._parsed.budget.spend(len(fragment.id) + _ID_OVERHEAD)
        self._per_fragment_ids.add(fragment.id)
        self._per_fragment_id_counts[call.index] = (
            self._per_fragment_id_counts.get(call.index, 0) + 1
        )
        fragment.id = None
        return call

    def _add_fragment(
        self, call: PartialToolCall, fragment: Fragment, fields: dict[str, Any], frame: bytes
    ) -> None:
        parsed = self._parsed
        kind, name, arguments = _unpack_fragment(fragment)
        if kind is ToolKind.CUSTOM and _unpack_fragment(Fragment(function=fragment.function))[0]:
            return parsed.add_unusable_fragment(Rule.KIND_CHANGED)  # it is a function call as well
        if kind and kind is not call.kind:
            if call.name or call.arguments.utf8:
                parsed.add_violation(Rule.KIND_CHANGED)
            call.kind = kind
        if call.name and self._is_name_fragment(call, name):
            self._joined_names.add(call)
            name, call.name = call.name + name, ""
        parsed.identify(call, fragment.id, name)
        self._extras.keep(call, fields)
        if isinstance(arguments, str):
            return parsed.add_arguments(call, arguments)
        # An object is the complete arguments, so no other fragment may be sent for this call.
        if call.arguments.utf8:
            parsed.add_violation(Rule.MIXED_ARGUMENT_FORMS)
        parsed.add_arguments(call, encode_json_text(arguments))
        self._object_sizes[call.index] = len(call.arguments.utf8)
        return self._check_keys(frame)

    def _is_name_fragment(self, call: PartialToolCall, name: str) -> bool:
        """Whether `name` may continue `call.name`. `close` checks that the result is declared."""
        if name in ("", call.name) or call.arguments.utf8:
            return False
        is_declared = call.name in self._tools or name in self._tools
        return not is_declared and len(call.name) < _MAX_NAME_LENGTH

    def _check_keys(self, frame: bytes) -> None:
        """Check `frame` once for duplicate keys. It may be a deferred frame, not the
        current one."""
        if frame is not self._checked_frame:
            parsed = self._parsed
            self._checked_frame, current_frame, parsed.frame = frame, parsed.frame, frame
            check_object_arguments(parsed, "arguments")
            parsed.frame = current_frame

    def read_document_calls(self, entries: list[dict[str, Any]], legacy: Function | None) -> None:
        """Parse a non-streaming response's calls. Each entry is a complete call."""
        parsed = self._parsed
        fragments = [(_convert_document_call(entry), entry) for entry in entries]
        as_fragment = Fragment(function=legacy)
        # For compatibility with old clients, some servers repeat their first call in the legacy
        # form.
        if (
            legacy
            and _unpack_fragment(as_fragment)[0]
            and all(_unpack_fragment(as_fragment) != _unpack_fragment(f) for f, _ in fragments)
        ):
            fragments.append((as_fragment, {}))
        for fragment, entry in fragments:
            call = parsed.start_call(ToolKind.FUNCTION)
            self._add_fragment(call, fragment, entry, parsed.frame)
            call.finished, call.needs_id, call.id_may_repeat = True, False, True
            call.blank_is_empty = call.has_blank_arguments() and declares_empty_input(
                self._tools, call.name
            )
            if fragment is as_fragment:
                self._legacy = call

    def restate(self, message: object) -> None:
        """Some servers end with a `message` that repeats the response. It must match the assembled
        calls."""
        parsed = self._parsed
        fragments = convert(get_field(message, "tool_calls") or [], list[Fragment])
        if get_field(message, "function_call", "name") or contains_call(
            get_field(message, "content")
        ):
            parsed.add_unusable_fragment(Rule.UNSUPPORTED_CALL_FORM)
        if not fragments and not parsed.calls:
            return
        restated = []
        for fragment in fragments:
            _, name, arguments = _unpack_fragment(fragment)
            text = arguments if isinstance(arguments, str) else encode_json_text(arguments)
            restated.append((fragment.id or "", name, text))
        parsed.tool_seen = True
        if self._restated not in (None, restated):
            parsed.add_violation(Rule.RESTATEMENT_MISMATCH)
        self._restated = restated

    def close(self) -> None:
        """Apply the rules that need the complete stream."""
        parsed = self._parsed
        for call in parsed.calls:
            # Free text has no closing brace to show that it is complete.
            call.finished = call.kind is ToolKind.FUNCTION or parsed.finish_count > 0
            size = self._object_sizes.get(call.index)
            if size not in (None, len(call.arguments.utf8)):
                parsed.add_violation(Rule.MIXED_ARGUMENT_FORMS)
            if call in self._joined_names and call.name not in self._tools:
                parsed.add_violation(Rule.IDENTITY_CHANGED)
            if call.has_delta and not call.first_end and parsed.finish_count:
                call.blank_is_empty = declares_empty_input(self._tools, call.name)
            # With per-fragment ids, an apparent repetition may be a separate call.
            call.may_be_restated = call.index not in self._per_fragment_id_counts
        if 1 in self._per_fragment_id_counts.values() or not self._per_fragment_ids.isdisjoint(
            self._by_id
        ):
            parsed.add_violation(Rule.AMBIGUOUS_FRAGMENT_ID)
        if self._restated is not None and not self._matches_calls(self._restated):
            parsed.add_violation(Rule.RESTATEMENT_MISMATCH)

    def _matches_calls(self, restated: list[tuple[str, str, str]]) -> bool:
        parsed = self._parsed
        return len(restated) == len(parsed.calls) and all(
            (call.id, call.name) == (call_id, name)
            and is_same_json(str(call.arguments), text, parsed.limits.depth)
            for call, (call_id, name, text) in zip(parsed.calls, restated, strict=True)
        )

    def fields(self, calls: Sequence[ToolCall]) -> Message:
        """The validated calls as fields of the assistant's message, in the form that they
        came in."""
        fields: Message = {}
        for partial_call, call in zip(self._parsed.calls, calls, strict=False):
            if call.kind is ToolKind.CUSTOM:
                body = {"name": call.name, "input": call.raw_arguments}
            else:
                body = {"name": call.name, "arguments": get_request_arguments(call)}
            if partial_call is self._legacy:
                fields["function_call"] = body
            else:
                outer, inner = self._extras.load(partial_call)
                entry = {"id": call.id, "type": call.kind.value, call.kind.value: body | inner}
                fields.setdefault("tool_calls", []).append(entry | outer)
        return fields


def convert[T](value: object, target_type: type[T]) -> T:
    try:
        return msgspec.convert(value, target_type)
    except ValueError:
        raise InvalidFrame(Rule.FIELD_TYPE) from None


def _convert_document_call(entry: dict[str, Any]) -> Fragment:
    """A non-streaming response's index is ignored, and any empty part is treated as absent."""
    function, custom = entry.get("function") or None, entry.get("custom") or None
    return convert({"function": function, "id": entry.get("id"), "custom": custom}, Fragment)


def _unpack_fragment(fragment: Fragment) -> tuple[ToolKind | None, str, str | dict[str, object]]:
    """Kind, name and arguments. Snowflake sends both parts, so an empty one is ignored."""
    function, custom = fragment.function, fragment.custom
    if custom and (custom.name or custom.input):
        return ToolKind.CUSTOM, custom.name or "", custom.input or ""
    if function and (function.name or function.arguments not in (None, "")):
        arguments = "" if function.arguments is None else function.arguments
        return ToolKind.FUNCTION, function.name or "", arguments
    return None, "", ""
