"""A retry runs the provider's own tools again, so one with possible side effects rules it out."""

import json

import pytest

from sse_machine import ResponseHead, StreamRejected
from sse_machine._call.commands import Send
from sse_machine._types.no_retry import NoRetry
from sse_machine._validator.verdict import invites_retry
from sse_machine.testing import Answer
from sse_machine.testing._writing import BodyWriter
from tests.sse_machine.call.guard_driver import OK, GuardDriver


def build_item(event_name, item_type, **fields):
    item = {"id": "item_1", "type": item_type, **fields}
    return "responses", [{"type": f"response.output_item.{event_name}", "item": item}]


def build_block(block_type, name):
    block = {"type": block_type, "id": "tool_1", "name": name, "input": {}}
    return "messages", [{"type": "content_block_start", "index": 0, "content_block": block}]


def build_tool_use(name):
    start = {"toolUse": {"toolUseId": "tool_1", "name": name, "type": "server_tool_use"}}
    return "converse", [{"contentBlockStart": {"contentBlockIndex": 0, "start": start}}]


def build_part(**part):
    return "gemini", [{"candidates": [{"content": {"parts": [part]}}]}]


def build_steps(*steps):
    return "interactions", [
        {"event_type": f"step.{name}", "index": index, "step": step}
        for index, step in enumerate(steps)
        for name in ("start", "stop")
    ]


WITH_SIDE_EFFECTS = [
    build_item("added", "mcp_call", name="search_and_delete"),
    build_item("done", "mcp_call", name="search_and_delete"),
    build_item("done", "code_interpreter_call"),
    build_item("done", "future_call"),
    build_block("mcp_tool_use", "search_and_delete"),
    build_block("server_tool_use", "bash_code_execution"),
    build_tool_use("nova_code_interpreter"),
    build_part(toolCall={"toolType": "FUTURE_TOOL"}),
    build_steps({"type": "mcp_server_tool_call", "name": "search_and_delete"}),
    build_steps(
        {"type": "function_call", "id": "a", "name": "search_and_delete", "arguments": {"a": 1}},
        {"type": "function_result", "call_id": "a"},
    ),
]
READ_ONLY = [
    build_item("done", "web_search_call"),
    build_item("done", "mcp_list_tools"),
    build_item("done", "custom_tool_call", name="x_keyword_search"),
    build_block("server_tool_use", "web_fetch"),
    build_tool_use("nova_grounding"),
    build_part(toolCall={"toolType": "GOOGLE_SEARCH_WEB"}),
    build_part(executableCode={"code": "print(1)"}),
    build_steps({"type": "google_search_call"}),
]


def run_truncated_call(dialect, events, **options):
    writer, answer = BodyWriter(dialect), Answer("Done.")
    head = ResponseHead(200, "1.1", {"content-type": writer.stream_type})
    start = [] if dialect == "gemini" else answer.events(dialect)[:1]
    attempts = [head, *start, *map(writer.event, events)], [head, answer.stream(dialect)]
    return GuardDriver(*attempts, spec={"dialect": dialect}, **options).run()


@pytest.mark.parametrize("options", [{}, {"retries": 1, "continue_text": True, "correct": True}])
@pytest.mark.parametrize(("dialect", "events"), WITH_SIDE_EFFECTS)
def test_a_possible_side_effect_is_repeated_neither_by_us_nor_by_the_sdk(dialect, events, options):
    driver = run_truncated_call(dialect, events, **options)
    message = str(StreamRejected(driver.call.verdict))
    assert len(driver.filter_by_type(Send)) == 1
    assert not invites_retry(driver.call.verdict)
    assert NoRetry.SIDE_EFFECTS.value in message and "no tool ran" not in message


@pytest.mark.parametrize(("dialect", "events"), READ_ONLY)
def test_a_read_only_hosted_tool_allows_a_retry(dialect, events):
    verdict = run_truncated_call(dialect, events, retries=1, hold="all").call.verdict
    assert (verdict.ok, verdict.attempts) == (True, 2)


def test_a_non_streaming_response_with_a_possible_side_effect_is_not_corrected():
    content = [
        {"type": "mcp_tool_use", "id": "a", "name": "pay", "input": {}},
        {"type": "tool_use", "id": "b", "name": "log", "input": {}},
    ]
    document = {"type": "message", "content": content, "stop_reason": "max_tokens"}
    spec = {"dialect": "messages", "streamed": False}
    driver = GuardDriver([OK, json.dumps(document).encode()], spec=spec, retries=1, correct=True)
    assert NoRetry.SIDE_EFFECTS.value in str(StreamRejected(driver.run().call.verdict))


def test_a_background_stream_is_resumed_after_a_possible_side_effect():
    writer = BodyWriter("responses")
    start, *rest = Answer("Done.").events("responses")
    _, [event] = build_item("done", "mcp_call", name="pay")
    first = [OK, start, writer.event(event | {"sequence_number": 1})]
    spec = {"dialect": "responses", "is_background": True}
    verdict = GuardDriver(first, [OK, *rest], spec=spec, retries=1).run().call.verdict
    assert (verdict.ok, verdict.attempts) == (True, 2)
