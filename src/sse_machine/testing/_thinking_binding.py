"""Anthropic's rules for the thinking blocks in a request's history, in Messages and Converse.

This shares no code with the product's handling of such blocks, so it can detect a fault in it.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any

from .._json import Json, get_field
from ._answer import Answer
from ._request import ReceivedRequest
from ._turn import Turn, build_error_turn, to_turn


@dataclass(frozen=True)
class ThinkingBinding:
    """A handler that plays `turn`, with its thinking signed for the request's `system`, tools and
    messages. It responds with HTTP 400 to a history that Anthropic would refuse."""

    turn: Turn | Answer | Callable[[ReceivedRequest], Turn | Answer]

    def __call__(self, request: ReceivedRequest) -> Turn:
        body = request.body
        if message := find_history_error(body):
            return build_error_turn(400, message)
        turn = to_turn(self.turn(request) if callable(self.turn) else self.turn)
        if not isinstance(turn.body, Answer):
            return turn
        signature = compute_signature(body, len(body["messages"]))
        return replace(turn, body=replace(turn.body, signature=signature))


def compute_signature(body: Json, message_count: int) -> str:
    messages = [(each["role"], _get_blocks(each)) for each in body["messages"][:message_count]]
    prefix = [body.get("system"), body.get("tools") or body.get("toolConfig"), messages]
    return sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()


def find_history_error(body: Json) -> str | None:
    for index, message in enumerate(body["messages"]):
        for block in _get_blocks(message):
            if "text" in block and not block["text"].strip():
                return f"messages.{index}: a text block is empty"
            if (signature := _get_signature(block)) == "":
                return f"messages.{index}: a thinking block has no signature"
            if signature not in (None, compute_signature(body, index)):
                return f"messages.{index}: a thinking block is bound to a different conversation"
    config = get_field(body, "additionalModelRequestFields", "thinking") or body.get("thinking")
    is_manual = get_field(config, "type") == "enabled"
    if is_manual and (turn := _get_open_turn(body["messages"])):
        first_block, *_ = _get_blocks(turn[0]) or [{}]
        if _get_signature(first_block) is None:
            return "with manual thinking, a turn with tool calls must begin with a thinking block"
    return None


def _get_blocks(message: Json) -> list[Json]:
    """A string is equivalent to one text block, and a cache breakpoint may move between turns."""
    content = message["content"]
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [{k: v for k, v in block.items() if k != "cache_control"} for block in blocks]


def _get_signature(block: Json) -> str | None:
    """Return `None` if `block` is not thinking."""
    is_thinking = block.get("type") == "thinking"
    thinking: Any = block if is_thinking else get_field(block, "reasoningContent", "reasoningText")
    return None if thinking is None else thinking.get("signature") or ""


def _get_open_turn(messages: list[Json]) -> list[Json]:
    """Return the messages after the last user message that has no tool result."""
    turn: list[Json] = []
    for message in messages:
        blocks = _get_blocks(message)
        has_result = any("toolResult" in each or "tool_use_id" in each for each in blocks)
        turn = [*turn, message] if has_result or message["role"] == "assistant" else []
    return turn
