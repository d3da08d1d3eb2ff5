"""The rules on the text of a response that has no tool call."""

import json
import re

from .._dialects.state import ParserState
from .._json import exceeds_depth, is_truncation_error
from .._types.finish import FinishCategory
from .._types.limits import Policy
from .._types.rules import Rule
from .._types.spec import CallSpec
from .continuation import Continuation, join_text
from .markup import has_call_markup, split_inline_thinking

_MAX_PROBE_TOKENS = 16
_JSON_START = re.compile(r'\s*+(?=[{\["])')
_OPENING_FENCE = re.compile(r"```(?i:json)?+")
# Lenient parsers, which complete a truncated document, also accept raw control characters.
_decode_value = json.JSONDecoder(strict=False, parse_int=str).raw_decode


def is_probe(spec: CallSpec) -> bool:
    """A request for so few tokens tests a route or warms a cache."""
    return any(cap <= _MAX_PROBE_TOKENS for cap in spec.token_caps)


def find_text_violation(
    parsed: ParserState, spec: CallSpec | None, policy: Policy, continuation: Continuation | None
) -> Rule | None:
    is_paused = parsed.is_resumable or FinishCategory.PAUSED in parsed.finish_categories
    if spec is None or parsed.is_pending or is_paused:
        return None
    checks_markup = policy.require_parsed_calls and any(spec.tools) and not spec.forbids_calls
    if not (checks_markup or spec.expects_json):
        return None
    inline_thinking, text = split_inline_thinking(
        join_text(parsed.text.utf8.decode(), continuation)
    )
    if checks_markup:
        is_blank = not text or text.isspace()
        if has_call_markup(
            str(parsed.thinking) + inline_thinking if is_blank else text, spec.tools
        ):
            return Rule.UNPARSED_CALL
    if spec.expects_json and not is_probe(spec) and _is_json_prefix(text, parsed.limits.depth):
        return Rule.TRUNCATED_JSON
    return None


def _is_json_prefix(text: str, depth: int) -> bool:
    """Whether `text` ends inside a JSON value. Several messages give several values in a row."""
    document = _strip_code_fence(text).rstrip()
    if exceeds_depth(document.encode(), depth):
        return False
    offset = 0
    try:
        while start := _JSON_START.match(document, offset):
            offset = _decode_value(document, start.end())[1]
    except json.JSONDecodeError as error:
        return is_truncation_error(error)
    return False


def _strip_code_fence(text: str) -> str:
    """A server that does not enforce the format lets the model put its JSON in a code block."""
    if _JSON_START.match(text) or not (fence := _OPENING_FENCE.search(text)):
        return text
    block = text[fence.end() :].rstrip()
    return block.rstrip("`") if block.endswith("```") else block
