"""Which note a model gets for which model error, and how the next attempt carries it."""

import gzip
import json

import pytest

from sse_machine import Policy, Request, Restarted
from sse_machine._call.commands import Send, Sleep, StoreVerdict
from sse_machine._call.correction import NOTE_PREFIX
from sse_machine.testing import Turn
from tests.sse_machine.call.guard_driver import CALL, COMPLETE, OK, TRUNCATED, GuardDriver
from tests.sse_machine.transport.virtual import Run
from tests.support import BASE_URL, BODY, DONE, FINISH, PATH_SCHEMA, STOP, USAGE, call, chunk, text

BAD_JSON = call('{"path": /a}') + FINISH + DONE
LIMITED = CALL + chunk(finish_reason="length") + DONE
DROPPED = chunk(finish_reason="malformed_function_call") + DONE


def notes_in(content):
    message = [message["content"] for message in json.loads(content)["messages"]]
    return str(message).split(NOTE_PREFIX)[1:]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (BAD_JSON, "not valid JSON"),
        (LIMITED, "token limit"),
        (CALL + FINISH + USAGE.replace(b"5}", b"50}") + DONE, "token limit"),
        (DROPPED, "malformed tool call"),
        (CALL + DROPPED, "malformed tool call"),
        (call("{}") + FINISH + DONE, "did not fit"),
        (CALL + chunk(finish_reason="content_filter") + DONE, None),
        (CALL + chunk(finish_reason="length"), None),
        (CALL + chunk(finish_reason="malformed_function_call"), None),
        (text("Hi") + chunk(finish_reason="length") + DONE, None),
        (CALL, None),
        (text("<function=remove>") + STOP + DONE, "through the tool interface"),
        (text('{"path": "/s') + STOP + DONE, "complete JSON"),
        (text('{"path": "/s') + chunk(finish_reason="content_filter") + DONE, None),
        (CALL + call(id="c2", index=1) + FINISH + DONE, "with one call"),
    ],
)
def test_a_note_names_the_models_error(body, words):
    spec = {"tools": {"remove": PATH_SCHEMA}, "token_caps": (50,), "expects_json": True}
    spec["forbids_parallel_calls"] = True
    policy = Policy(require_valid_arguments=True)
    driver = GuardDriver(
        [OK, body], COMPLETE, spec=spec, policy=policy, hold="all", retries=1, correct=True
    )
    notes = notes_in(driver.run().content)
    assert [words in note for note in notes] == ([True] if words else [])


def test_a_corrected_request_goes_at_once_and_any_other_after_a_wait():
    def story(body, **options):
        return GuardDriver([OK, body], COMPLETE, retries=1, **options).run().story

    assert "store discard number send" in story(LIMITED, correct=True)
    assert "sleep number send" in story(CALL, correct=True)
    assert "sleep number send" in story(BAD_JSON)
    assert story(LIMITED).count("send") == 1


def test_the_latest_note_replaces_the_one_before_and_outlasts_a_truncation():
    driver = GuardDriver(
        [OK, BAD_JSON], [OK, LIMITED], TRUNCATED, COMPLETE, retries=3, correct=True
    ).run()
    sent = [notes_in(step.change.content) for step in driver.filter_by_type(Send)[1:]]
    assert [["token limit" in note for note in notes] for notes in sent] == [[False], *[[True]] * 2]


def test_a_request_with_no_field_for_a_note_is_not_sent_again_to_the_same_limit():
    driver = GuardDriver([OK, LIMITED], COMPLETE, retries=1, correct=True)
    driver.content = b'{"messages": 7}'
    assert [step.will_retry for step in driver.run().filter_by_type(StoreVerdict)] == [False]


@pytest.mark.parametrize(("coding", "request_count"), [("gzip", 2), ("br", 1)])
def test_a_compressed_request_is_corrected_and_an_unreadable_one_is_not(coding, request_count):
    driver = GuardDriver([OK, LIMITED], COMPLETE, retries=1, correct=True)
    driver.content, driver.headers = gzip.compress(driver.content), (("content-encoding", coding),)
    assert len(driver.run().filter_by_type(Send)) == request_count


def test_a_client_sends_the_note_without_the_headers_of_the_old_body():
    request = Request.streaming(BASE_URL, BODY, headers={"idempotency-key": "k", "x-team": "a"})
    run = Run(Turn(BAD_JSON), Turn(COMPLETE[1]), request=request, retries=1, correct=True)
    assert run.finish().ok and not run.filter_by_type(Sleep)
    first, second = run.requests
    assert [len(notes_in(each.content)) for each in (first, second)] == [0, 1]
    assert "idempotency-key" in first.headers and "idempotency-key" not in second.headers
    assert second.headers["x-team"] == "a"
    (restart,) = [event for event in run.events if isinstance(event, Restarted)]
    assert restart.verdict.cause == "bad_json"
