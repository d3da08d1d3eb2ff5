"""Builders of Messages events, and a request that declares tools of each kind."""

from functools import partial

from sse_machine import Request
from tests import support
from tests.support import BASE_URL, PATH_SCHEMA, data

TOOLS = [
    {"name": "now", "input_schema": {"type": "object"}},
    {"name": "bash", "type": "bash_1"},
    {"name": "needs", "input_schema": PATH_SCHEMA},
    {"name": "may", "input_schema": {**PATH_SCHEMA, "required": []}},
]
REQUEST = Request(BASE_URL, {"tools": TOOLS}, dialect="messages")
validate_response = partial(support.validate_response, request=REQUEST)


def build_start(index=0, **block):
    return data({"type": "content_block_start", "index": index, "content_block": block})


def build_delta(kind, index=0, **fields):
    return data({"type": "content_block_delta", "index": index, "delta": {"type": kind, **fields}})


def build_stop(index=0, **fields):
    return data({"type": "content_block_stop", "index": index, **fields})


def build_text_delta(text, index=0):
    return build_delta("text_delta", index, text=text)


def build_tool_use(index=0, **fields):
    return build_start(
        index, **{"type": "tool_use", "id": "c1", "name": "rm", "input": {}, **fields}
    )


def build_fragment(text, index=0):
    return build_delta("input_json_delta", index, partial_json=text)


def build_end_events(reason="tool_use"):
    return data({"type": "message_delta", "delta": {"stop_reason": reason}}) + TERMINAL_EVENT


def build_message_start(**message):
    return data({"type": "message_start", "message": message})


TERMINAL_EVENT = data({"type": "message_stop"})
COMPLETE_CALL = build_tool_use() + build_fragment('{"a": 1}') + build_stop()
