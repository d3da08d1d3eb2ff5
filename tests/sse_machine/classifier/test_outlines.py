"""A request's conversation is decoded only in outline, with the same result as in full."""

import json
import tracemalloc
from dataclasses import asdict

import pytest

from sse_machine._dialects import NAMES, find_dialect
from sse_machine._json import parse_lazy_object

TOOL = {"type": "function", "name": "late", "parameters": {}, "input_schema": {}}
ADDITION = {"type": "tool_addition", "tool": {"definition": TOOL}}
USER = {"role": "user", "content": [{"type": "text", "text": "Go."}]}
# Each with the dialect, if any, in which it declares `TOOL`.
CONVERSATIONS = [
    ([USER, {"role": "assistant", "content": "Sure"}, {"role": "system", "content": None}], None),
    ([{"type": "model_output"}], None),
    ([{"type": "item_reference"}], None),
    ([USER, "not an object", {"role": "model", "content": 1}], None),
    ([{"role": "assistant", "content": "\ud83d"}], None),
    ("Go.", None),
    ([{"role": "user", "content": [ADDITION]}], "messages"),
    ([{"content": [{"type": "compaction", "tool_changes": [ADDITION]}]}, USER], "messages"),
    ([{"type": "additional_tools", "tools": [TOOL]}, USER], "responses"),
    ([{"added_tools": [TOOL]}, USER], "interactions"),
    ([{"type": "tool_search_result", "result": [TOOL]}], "interactions"),
]


def describe(name, body):
    return asdict(find_dialect(name).requests.describe(name, "https://h", body, None, True))


@pytest.mark.parametrize("name", NAMES)
def test_the_outline_gives_the_same_spec(name):
    for conversation, declaring_dialect in CONVERSATIONS:
        body = {"model": "m", find_dialect(name).requests.input_key: conversation}
        spec = describe(name, parse_lazy_object(json.dumps(body).encode()))
        assert spec == describe(name, body)
        assert ("late" in spec["tools"]) is (name == declaring_dialect)


@pytest.mark.parametrize("name", NAMES)
def test_the_text_of_a_conversation_is_not_built(name):
    message = {"role": "user", "content": [{"type": "text", "text": "x" * 1_000_000}]}
    body = parse_lazy_object(
        json.dumps({find_dialect(name).requests.input_key: [message]}).encode()
    )
    tracemalloc.start()
    describe(name, body)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100_000
