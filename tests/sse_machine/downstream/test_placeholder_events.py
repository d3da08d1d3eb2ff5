"""The keep-alive events that are sent while nothing of an attempt may be."""

import json

import pytest

from sse_machine import Failure, ResponseHead, SSEDecoder
from sse_machine.testing import Answer
from tests.sse_machine.call.guard_driver import BUSY, OK, GuardDriver
from tests.sse_machine.downstream import streams as s
from tests.sse_machine.downstream.relaying import parse_tool_calls
from tests.support import DIALECTS

CALLS = [("wipe", {"path": "/a"})]
TEXT = s.sse(s.chunk(role="assistant", content="Hi"))
SLOW_EMPTY = [OK, 2]  # an attempt that takes long enough for a placeholder in its backoff


def run_call(*attempts, dialect="chat", **options):
    options = {"retries": len(attempts) - 1, "spec": {"dialect": dialect}, **options}
    return GuardDriver(*attempts, keep_alives=True, **options).run()


def get_role_indexes(stream):
    chunks = [json.loads(each.data) for each in SSEDecoder().feed(stream)[:-1]]
    return [index for index, each in enumerate(chunks) if "role" in json.dumps(each["choices"])]


def test_placeholders_are_spaced_by_the_clock_and_sent_while_the_model_writes():
    silent = b": busy\n\n" + s.sse(s.chunk())
    reads = [0.1, TEXT, 0.9, silent, 1, TEXT, 0.1, TEXT, 0.9, TEXT, 1, TEXT + b"data: {\n\n"]
    sent = run_call([OK, *reads], hold="all").delivered_at
    assert [*sent] == [2, 3] and b"Hi" not in b"".join(sent.values())


def test_events_without_output_get_a_placeholder_after_a_longer_interval():
    empty, comment = s.sse(s.chunk()), b": busy\n\n"
    reads = [10, empty, 10, empty, 10, empty, 10, empty, 20, comment]
    assert [*run_call([OK, *reads], hold="all").delivered_at] == [20, 40]


def test_there_are_none_once_text_is_forwarded():
    assert run_call([OK, 5, TEXT], [OK]).delivered == TEXT


def test_a_dialect_without_placeholders_keeps_its_head():
    first_event = Answer("On it, then.").events("gemini")[0]
    driver = run_call([OK, 5, first_event], [BUSY], dialect="gemini", hold="all")
    assert driver.story.endswith("send store headers end") and not driver.delivered


def test_a_short_backoff_has_none_unless_one_was_sent():
    assert [*run_call([OK], [OK], [OK], hold="all").delivered_at] == pytest.approx([1.3, 1.5])
    assert [*run_call([OK, 1, TEXT], [OK], hold="all").delivered_at][:2] == [1, 1.2]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("hold", ["all", "tools"])
@pytest.mark.parametrize("retries", [1, 2])
def test_another_attempt_may_follow_them(dialect, hold, retries):
    valid = [OK, Answer("On it.", tool_calls=CALLS).stream(dialect)]
    driver = run_call(SLOW_EMPTY, valid, dialect=dialect, hold=hold, retries=retries)
    assert (
        "sleep headers bytes" in driver.story
        and parse_tool_calls(driver.delivered, dialect) == CALLS
    )
    if dialect == "chat":
        assert get_role_indexes(driver.delivered) == [0]


@pytest.mark.parametrize("hold", ["all", "tools"])
@pytest.mark.parametrize("retries", [1, 2])
def test_a_role_on_a_buffered_chunk_does_not_come_again_after_a_placeholder(hold, retries):
    second = [OK, 1, s.sse(s.chunk(s.delete(), role="assistant")), s.sse(s.FINISH, s.DONE)]
    driver = run_call(SLOW_EMPTY, second, hold=hold, retries=retries)
    assert get_role_indexes(driver.delivered) == [0]


@pytest.mark.parametrize("failed", [BUSY, Failure.CONNECT_ERROR], ids=["status", "no head"])
def test_placeholders_keep_their_framing_after_an_attempt_that_brought_no_stream(failed):
    binary = ResponseHead(200, "1.1", {"content-type": "application/vnd.amazon.eventstream"})
    driver = run_call([binary, 2], [failed], [failed], dialect="messages", hold="all")
    (event,) = set(driver.filter_by_type(bytes))
    assert event.startswith(b"\0") and max(driver.delivered_at) > 3


@pytest.mark.parametrize(("hold", "is_forwarded"), [("tools", True), ("thinking", False)])
def test_thinking_after_a_placeholder_is_buffered_only_on_request(hold, is_forwarded):
    thinking = s.sse(s.chunk(role="assistant", reasoning_content="Hm"))
    assert (b"Hm" in run_call(SLOW_EMPTY, [OK, thinking], hold=hold).delivered) is is_forwarded
