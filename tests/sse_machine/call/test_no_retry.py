"""Each reason for which `retries` goes unused, and the message that reports it."""

import re

import pytest

from sse_machine import ResponseHead, StreamRejected, Timeouts
from sse_machine._call.commands import Send
from sse_machine._types.no_retry import NoRetry
from sse_machine.testing import Answer
from tests.sse_machine.call.guard_driver import CALL, OK, GuardDriver
from tests.support import BODY, DONE, FINISH, call, chunk, text

TEXT = text("I will remove the old files from the cache, and")
TOKEN_LIMIT = CALL + chunk(finish_reason="length") + DONE
CONTINUE = {"retries": 1, "continue_text": True}
THINKING = Answer(thinking="Hm.", tool_calls=[("remove", {"path": "/a"})], hit_token_limit=True)


def run_messages_call(thinking):
    spec = {"dialect": "messages", "tools": {"remove": {}}, "has_tools": True}
    attempt = [OK, THINKING.stream("messages")]
    options = {"retries": 1, "correct": True, "hold": "all"}
    return GuardDriver(
        attempt, attempt, spec=spec, body=BODY | {"thinking": thinking}, **options
    ).run()


CASES = [
    (NoRetry.PERMANENT, [OK, CALL + chunk(finish_reason="content_filter") + DONE], {"retries": 1}),
    (NoRetry.NEEDS_CORRECT, [OK, TOKEN_LIMIT], {}),
    (NoRetry.NEEDS_CORRECT, [OK, TOKEN_LIMIT], {"retries": 1}),
    (NoRetry.CONTENT_FORWARDED, [OK, TEXT], {"retries": 1}),
    (NoRetry.LEFT_TO_CLIENT, [ResponseHead(503, "1.1", {})], {"retries": 1}),
    (NoRetry.ACCEPTED, [ResponseHead(202, "1.1", {}), CALL], {"retries": 1}),
    (
        NoRetry.RETRIEVED,
        [OK, call("{") + FINISH + DONE],
        {"retries": 1, "spec": {"is_fetched": True}},
    ),
    (NoRetry.DELAY_TOO_LONG, [OK, CALL], {"retries": 1, "timeouts": Timeouts(total=0.1)}),
    (NoRetry.UNCHANGEABLE, [OK, TEXT], {**CONTINUE, "body": {"prompt": "Go."}}),
    (NoRetry.QUESTION, [OK, text("Shall I delete it?")], CONTINUE),
    (NoRetry.JSON_OUTPUT, [OK, TEXT], {**CONTINUE, "spec": {"expects_json": True}}),
    (NoRetry.SEVERAL_CHOICES, [OK, TEXT], {**CONTINUE, "spec": {"many_choices": True}}),
    (NoRetry.PREFILL, [OK, TEXT], {**CONTINUE, "spec": {"has_prefill": True}}),
    (NoRetry.STORED, [OK, TEXT], {**CONTINUE, "spec": {"is_stored": True}}),
    (NoRetry.OTHER_OUTPUT, [OK, TEXT + chunk({"refusal": "No."})], CONTINUE),
]


@pytest.mark.parametrize(("reason", "attempt", "options"), CASES)
def test_one_request_is_sent_and_the_rejection_says_why(reason, attempt, options):
    driver = GuardDriver(attempt, **options).run()
    message = str(StreamRejected(driver.call.verdict))
    assert len(driver.filter_by_type(Send)) == 1
    assert reason.value in message and "no tool ran" in message


def test_the_last_attempt_names_the_option_that_allows_more():
    driver = GuardDriver([OK, CALL], [OK, CALL], retries=1).run()
    assert NoRetry.EXHAUSTED.value in str(StreamRejected(driver.call.verdict))


def test_a_question_is_continued_once_a_call_has_begun():
    attempt = [OK, text("Shall I delete it?") + CALL]
    assert len(GuardDriver(attempt, attempt, **CONTINUE).run().filter_by_type(Send)) == 2


def test_a_turn_that_requires_its_thinking_block_is_not_corrected():
    driver = run_messages_call({"type": "enabled", "budget_tokens": 1024})
    assert NoRetry.NEEDS_THINKING.value in str(StreamRejected(driver.call.verdict))
    assert len(run_messages_call({"type": "adaptive"}).filter_by_type(Send)) == 2


def test_nothing_is_sent_after_a_backoff_that_passed_the_total_timeout():
    def oversleep(step):
        driver.now += 10 * (type(step).__name__ == "Sleep")

    driver = GuardDriver([OK, CALL], retries=1, timeouts=Timeouts(total=5))
    driver.run(cancel_at=oversleep)
    assert (len(driver.filter_by_type(Send)), driver.outcome) == (1, ("timeout", "total"))


@pytest.mark.parametrize("reason", NoRetry)
def test_no_reason_has_a_word_that_makes_a_coding_agent_retry(reason):
    words = r"429|50[0234]|exhausted|unavailable|overloaded|\btime(d )?out\b|terminated|try again"
    assert not re.search(words, reason.value, re.IGNORECASE)
