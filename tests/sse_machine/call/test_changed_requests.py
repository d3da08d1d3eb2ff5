"""What the client receives after a retry whose request was corrected or continued."""

import json
from dataclasses import replace

import pytest

from sse_machine import Policy, ResponseHead, StreamRejected
from sse_machine._dialects import NAMES, find_dialect
from sse_machine._types.no_retry import NoRetry
from sse_machine._validator.continuation import choose_anchor
from sse_machine.testing import Answer
from sse_machine.testing._writing import BodyWriter
from tests.sse_machine.call.guard_driver import OK, GuardDriver
from tests.sse_machine.downstream import streams as s
from tests.support import BODY, DONE, chunk, text

CONTINUE = {"retries": 1, "continue_text": True}
PREFIX = "To free some space I looked at the cache, and the files that are safe to delete are"
SUFFIX = " a.log and b.log, but never data.db."
STOP = chunk(finish_reason="stop") + DONE
MESSAGES = {"dialect": "messages", "tools": {"delete_files": {}}, "has_tools": True}


def parse_events(driver):
    lines = driver.delivered.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]


def get_text(driver):
    return "".join(each["choices"][0]["delta"].get("content", "") for each in parse_events(driver))


def list_blocks(driver):
    starts = [event for event in parse_events(driver) if "content_block" in event]
    return [(event["index"], event["content_block"]["type"]) for event in starts]


@pytest.mark.parametrize("reason", ["error", "length"])
def test_text_before_a_finish_reason_that_is_not_natural_needs_its_anchor(reason):
    first = [OK, text(PREFIX), chunk(finish_reason=reason) + DONE]
    options = CONTINUE | {"correct": True, "policy": Policy(require_complete_text=True)}
    driver = GuardDriver(first, [OK, text(SUFFIX), STOP], **options).run()
    assert (driver.call.verdict.ok, driver.call.verdict.attempts) == (False, 2)
    driver = GuardDriver(first, [OK, text(PREFIX + SUFFIX), STOP], **options).run()
    assert driver.call.verdict.ok and get_text(driver) == PREFIX + SUFFIX


@pytest.mark.parametrize("forwarded", [PREFIX, f"<think>Hm.</think>{PREFIX}"])
def test_an_anchor_that_is_quoted_in_inline_thinking_is_skipped(forwarded):
    thinking = f'<think>I must repeat "{PREFIX}" and go on.' + " Hm." * 200
    second = [OK, text(thinking), text(f"</think>{PREFIX}{SUFFIX}"), STOP]
    driver = GuardDriver([OK, text(forwarded)], second, **CONTINUE).run()
    assert driver.call.verdict.ok and get_text(driver) == forwarded + SUFFIX


def test_truncated_inline_thinking_is_continued_inside_its_block():
    complete = f"<think>{PREFIX}{SUFFIX}</think>Done."
    attempts = [OK, text(f"<think>{PREFIX}")], [OK, text(complete), STOP]
    assert get_text(GuardDriver(*attempts, **CONTINUE).run()) == complete


@pytest.mark.parametrize(
    "block",
    [
        {"type": "thinking", "thinking": "", "signature": "c2ln"},
        {"type": "redacted_thinking", "data": "c2ln"},
    ],
)
def test_a_corrected_tool_turn_keeps_a_required_thinking_block_without_text(block):
    attempts = (
        [OK, s.messages(*s.block(0, block), *s.block(1, s.DELETE, arguments))]
        for arguments in ('{"path": /a}', s.FIRST)
    )
    body = BODY | {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    driver = GuardDriver(*attempts, spec=MESSAGES, body=body, retries=1, correct=True).run()
    assert list_blocks(driver) == [(0, block["type"]), (1, "tool_use")]


def test_the_index_of_a_block_that_the_client_removes_is_reused():
    removed = [s.start(0, {"type": "text", "text": "Half"}), s.stop(0) | {"incomplete": True}]
    attempt = [OK, s.messages(*removed, *s.block(0, s.DELETE, s.FIRST))]
    spec = MESSAGES | {"base_url": "https://provider.test/v1?beta=true"}
    driver = GuardDriver(attempt, spec=spec, **CONTINUE).run()
    assert list_blocks(driver) == [(0, "text"), (0, "tool_use")]


def test_a_non_streaming_turn_that_requires_its_redacted_thinking_is_not_corrected():
    content = [{"type": "redacted_thinking", "data": "c2ln"}, s.DELETE]
    document = {"type": "message", "content": content, "stop_reason": "max_tokens"}
    attempt = [OK, json.dumps(document).encode()]
    body = BODY | {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    spec = MESSAGES | {"streamed": False}
    driver = GuardDriver(attempt, attempt, spec=spec, body=body, retries=1, correct=True).run()
    assert NoRetry.NEEDS_THINKING.value in str(StreamRejected(driver.call.verdict))


@pytest.mark.parametrize("dialect", [name for name in NAMES if name != "interactions"])
def test_the_turn_of_a_continued_response_is_joined_before_its_release(dialect):
    answer = Answer(PREFIX + SUFFIX, tool_calls=[("delete_files", {"path": "/a"})], piece_size=50)
    head = ResponseHead(200, "1.1", {"content-type": BodyWriter(dialect).stream_type})
    events, turns = answer.events(dialect), []
    count = next(index for index, event in enumerate(events) if b"data.db" in event)
    second = replace(answer, text=choose_anchor(answer.text[:100]) + answer.text[100:])

    def store(verdict):
        turns.extend(verdict.to_messages() if verdict.ok else ())
        return verdict

    attempts = [head, *events[:count]], [head, second.stream(dialect)]
    body = find_dialect(dialect).requests.prompt("Go.")
    driver = GuardDriver(*attempts, spec={"dialect": dialect}, body=body, **CONTINUE)
    assert driver.run(store=store).call.verdict.continued
    assert json.dumps(turns).count(answer.text) == json.dumps(turns).count("delete_files") == 1
    assert b"delete_files" in driver.delivered
