"""Thinking blocks whose signature covers the request that produced them.

Anthropic refuses such a block on every later turn if the messages before it differ. So one that
came from a request that we changed must never reach the caller's history. Gateways carry these
blocks in other dialects too, which is why they are recognized by their shape.
"""

from typing import Any

from .._json import get_field

# The fields that lead to a response's own blocks, and never into a call's arguments.
_CONTAINERS = ("choices", "message", "output", "provider_specific_fields")
_BLOCK_LISTS = ("content", "output", "thinking_blocks", "reasoning_details")


def is_bound_thinking(block: object) -> bool:
    if get_field(block, "type") == "thinking":  # Mistral's is a list of parts, and is not bound
        return isinstance(get_field(block, "thinking"), str) and bool(get_field(block, "signature"))
    reasoning = get_field(block, "reasoningContent")
    return bool(
        get_field(block, "type") == "redacted_thinking"
        or str(get_field(block, "format")).startswith("anthropic")
        or get_field(reasoning, "redactedContent")
        or get_field(reasoning, "signature")
        or get_field(reasoning, "reasoningText", "signature")
    )


def remove_bound_thinking(value: Any) -> Any:
    """Return a copy of a non-streaming response, or of a turn's messages, without such blocks."""
    if isinstance(value, list):
        return [remove_bound_thinking(each) for each in value if not is_bound_thinking(each)]
    if not isinstance(value, dict):
        return value
    keys = value.keys() & {*_CONTAINERS, *_BLOCK_LISTS}
    return value | {key: remove_bound_thinking(value[key]) for key in keys}
