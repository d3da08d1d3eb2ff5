"""What `on_event` shows, and what our clients yield, across the attempts of a call."""

import pytest

from sse_machine import Restarted, TextDelta, ThinkingDelta, ToolProgress
from sse_machine.testing import Answer, Turn
from tests.sse_machine.call.guard_driver import CALL, OK, GuardDriver
from tests.sse_machine.transport.virtual import Run
from tests.support import CALLS, DONE, FINISH, STOP, chunk, text

START_EVENT, REST = "I will remove the old files", " from the cache."
THINKING = chunk({"reasoning_content": "Hm."})
CONTINUE = {"retries": 1, "continue_text": True}


def render(events):
    """Return the text that a UI shows, which clears it at each `Restarted`."""
    shown = ""
    for event in events:
        if isinstance(event, Restarted):
            shown = ""
        elif isinstance(event, TextDelta):
            shown += event.text
    return shown


def list_types(events):
    return [type(event) for event in events]


def test_buffered_output_is_shown_at_once_and_voided_by_a_retry():
    second = [OK, text("Two.") + CALL + FINISH + DONE]
    driver = GuardDriver([OK, THINKING + text("One.") + CALL], second, retries=1, hold="all").run()
    assert list_types(driver.events) == [
        *(ThinkingDelta, TextDelta, ToolProgress, Restarted, TextDelta, ToolProgress)
    ]
    assert render(driver.events) == "Two." and b"One." not in driver.delivered


def test_continued_text_is_shown_once_with_no_restart_and_no_later_thinking():
    second = [OK, THINKING, text(START_EVENT), text(REST), STOP + DONE]
    driver = GuardDriver([OK, text(START_EVENT)], second, **CONTINUE).run()
    assert set(list_types(driver.events)) == {TextDelta}
    assert render(driver.events) == START_EVENT + REST


def test_a_discarded_call_is_voided_and_the_kept_text_follows():
    second = [OK, text(START_EVENT), CALL + FINISH + DONE]
    driver = GuardDriver([OK, text(START_EVENT) + CALL], second, **CONTINUE).run()
    assert list_types(driver.events) == [
        TextDelta,
        ToolProgress,
        Restarted,
        TextDelta,
        ToolProgress,
    ]
    assert render(driver.events) == START_EVENT


@pytest.mark.parametrize("first_thinking", ["", " "])
def test_a_client_restarts_only_before_its_text(first_thinking):
    truncated = Turn(Answer(thinking=first_thinking, tool_calls=CALLS), marker=False)
    run = Run(truncated, Turn(Answer(START_EVENT, thinking="Hm.", tool_calls=CALLS)), **CONTINUE)
    verdict = run.finish()
    assert (verdict.state, verdict.text, verdict.attempts) == ("released", START_EVENT, 2)
    assert render(run.events) == START_EVENT
    assert verdict.to_messages()[0]["content"] == START_EVENT


def test_a_client_that_continues_text_reports_an_error_status():
    assert Run(Turn(status=400), **CONTINUE).finish().failure == "http_status"
