"""Validates that partial calls are complete, and that they match the request's declared tools.

This is the only place where a `ToolCall` is made. No byte is ever added to its arguments.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec

from .._dialects.schemas import takes_no_parameters
from .._dialects.state import PartialToolCall
from .._json import exceeds_depth, has_duplicate_key, is_truncated_json, parse_strict_object
from .._types.constructors import create_mutable_class
from .._types.enums import Cause, ToolKind
from .._types.events import ToolCall
from .._types.finish import FinishCategory
from .._types.rules import RULE_OUTCOMES, Rule
from .._types.spec import has_stored_tools
from .arguments import check_arguments
from .markup import ends_in_delimiter, has_unparsed_arguments
from .snapshot import ResponseSnapshot

_MutableToolCall = create_mutable_class(ToolCall)
_PLACEHOLDER = b"{}"
# The model is told to correct itself only when nothing else is wrong.
_CAUSE_PRIORITY = (Cause.FRAGMENTS, Cause.CUT, Cause.BAD_JSON)


def assemble_calls(snapshot: ResponseSnapshot) -> tuple[ToolCall, ...] | Rule:
    """All of the response's calls, or the rule that one of them violates."""
    parsed = snapshot.parsed
    if not parsed.tool_seen:
        if FinishCategory.DROPPED_CALL in parsed.finish_categories:
            return Rule.DROPPED_CALL
        is_announced = FinishCategory.CALLS in parsed.finish_categories
        return Rule.ANNOUNCED_CALL_MISSING if is_announced else ()
    for partial_call in parsed.calls:
        if _is_too_deep(partial_call, parsed.limits.depth):
            return Rule.ARGUMENT_DEPTH
    if parsed.call_violation:
        return parsed.call_violation
    if parsed.spliced:
        return Rule.SPLICED_RESPONSE
    if snapshot.has_json_outside_data:
        return Rule.JSON_OUTSIDE_DATA
    if not parsed.calls:  # a call was seen only where none is assembled
        return Rule.UNCLOSED_CALL
    calls, rules = [], []
    for partial_call in parsed.calls:
        if isinstance(result := _validate_call(partial_call, snapshot), ToolCall):
            calls.append(result)
        else:
            rules.append(result)
    if rules:
        return min(rules, key=lambda rule: _CAUSE_PRIORITY.index(RULE_OUTCOMES[rule][1]))
    return _find_batch_violation(calls, snapshot) or tuple(calls)


def _find_batch_violation(calls: Sequence[ToolCall], snapshot: ResponseSnapshot) -> Rule | None:
    """The rules for calls that are each well formed."""
    parsed, spec = snapshot.parsed, snapshot.spec
    if len(calls) > 1:
        ids = [each.id for each in parsed.calls if each.id and not each.id_may_repeat]
        if len(set(ids)) < len(ids):
            return Rule.DUPLICATE_ID
    if len(parsed.block_indexes) > 1 and _has_index_gap(parsed.block_indexes):
        return Rule.INDEX_GAP
    if spec and spec.forbids_parallel_calls and _has_repeated_call(calls):
        return Rule.REPEATED_CALL
    if snapshot.policy.require_parsed_calls:
        if parsed.text.utf8 and has_unparsed_arguments(calls, parsed.text.utf8.decode()):
            return Rule.UNPARSED_ARGUMENTS
        if any(map(ends_in_delimiter, calls)):
            return Rule.DELIMITER_IN_ARGUMENTS
    return None


def _has_index_gap(indexes: Collection[float]) -> bool:
    """The first block may have any index, and blocks may start out of order."""
    lowest = min(indexes)
    return any(index > lowest and index - 1 not in indexes for index in islice(indexes, 1, None))


def _has_repeated_call(calls: Sequence[ToolCall]) -> bool:
    if len(calls) < 2:
        return False
    return len({(call.namespace, call.name, _encode_input(call)) for call in calls}) < len(calls)


def _encode_input(call: ToolCall) -> bytes:
    is_free_text = call.kind is ToolKind.CUSTOM
    return msgspec.json.encode(
        call.raw_arguments if is_free_text else call.arguments, order="sorted"
    )


def _is_too_deep(partial_call: PartialToolCall, depth: int) -> bool:
    raw = partial_call.arguments.utf8
    return (
        len(raw) > depth
        and partial_call.kind is not ToolKind.CUSTOM
        and exceeds_depth(bytes(raw), depth)
    )


def _validate_call(partial_call: PartialToolCall, snapshot: ResponseSnapshot) -> ToolCall | Rule:
    if not partial_call.name:
        return Rule.MISSING_NAME
    if partial_call.needs_id and not partial_call.id:
        return Rule.MISSING_ID
    if partial_call.arguments.has_lone_surrogate:
        return Rule.LONE_SURROGATE
    if not partial_call.finished:
        return Rule.UNCLOSED_CALL
    if partial_call.has_repeated_key:
        return Rule.DUPLICATE_KEY
    raw = bytes(partial_call.arguments.utf8)
    if partial_call.kind is ToolKind.CUSTOM:
        return (
            _build_call(partial_call, {}, raw)
            if raw or snapshot.is_proven
            else Rule.BLANK_ARGUMENTS
        )
    arguments = parse_strict_object(raw)
    if arguments is None:
        if partial_call.has_blank_arguments():
            is_valid = _is_blank_valid(partial_call, snapshot)
            return _build_call(partial_call, {}, raw) if is_valid else Rule.BLANK_ARGUMENTS
        candidates = [raw, *_iter_reduced_arguments(partial_call, raw, snapshot)]
        for raw in candidates[1:]:
            if (arguments := parse_strict_object(raw)) is not None:
                break
        else:
            is_truncated = any(map(is_truncated_json, candidates))
            return Rule.TRUNCATED_ARGUMENTS if is_truncated else Rule.INVALID_JSON_ARGUMENTS
    # Parsers disagree on which of two equal keys counts, so the tool might get the other.
    if has_duplicate_key(raw, arguments):
        return Rule.DUPLICATE_KEY
    return _build_call(partial_call, arguments, raw)


def _is_blank_valid(partial_call: PartialToolCall, snapshot: ResponseSnapshot) -> bool:
    """Blank arguments can result from a truncation, so they are valid only if no loss
    is possible."""
    schema = snapshot.declared_tools.get(partial_call.name)
    has_no_parameters = schema is not None and takes_no_parameters(schema)
    return snapshot.is_proven and (partial_call.blank_is_empty or has_no_parameters)


def _iter_reduced_arguments(
    partial_call: PartialToolCall, raw: bytes, snapshot: ResponseSnapshot
) -> Iterator[bytes]:
    """The arguments without one fragment that adds nothing.

    Some gateways send `{}` before or after the real arguments, or send all of them once more.
    """
    if (
        partial_call.may_be_restated
        and snapshot.has_terminal_event
        and partial_call.last_start >= partial_call.first_end
    ):
        before, last = (
            raw[: partial_call.last_start],
            raw[partial_call.last_start : partial_call.last_end],
        )
        if raw[: partial_call.first_end].strip() == _PLACEHOLDER:
            yield raw[partial_call.first_end :]
        if last.strip() == _PLACEHOLDER or last == before:
            yield before + raw[partial_call.last_end :]


def _build_call(
    partial_call: PartialToolCall, arguments: dict[str, object], raw: bytes
) -> ToolCall:
    call: Any = _MutableToolCall()
    call.id = partial_call.id or None
    call.name = partial_call.name
    call.kind = partial_call.kind
    call.arguments = arguments
    call.raw_arguments = raw.decode()
    call.namespace = partial_call.namespace or None
    call.__class__ = ToolCall
    return call  # type: ignore[no-any-return]


def match_declarations(calls: Sequence[ToolCall], snapshot: ResponseSnapshot) -> bool:
    """Built-in calls have neither a declared name nor a schema to validate against, and neither
    have the calls of a tool that the provider stores."""
    tools = snapshot.declared_tools
    return all(
        (call.name in tools or has_stored_tools(tools))
        and not check_arguments(tools.get(call.name) or {}, call.arguments)
        for call in calls
        if call.kind is not ToolKind.BUILTIN
    )
