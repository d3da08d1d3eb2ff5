"""What ends the buffering of a response, and that the buffer is forwarded unchanged."""

import codecs
import json

import pytest

from sse_machine import Relay, ResponseHead
from sse_machine.testing import Answer
from tests.sse_machine.downstream.relaying import OK, build_relay, relay_response
from tests.support import DONE, REQUEST, STOP, chunk, text

START_EVENT = chunk({"role": "assistant"})
THOUGHT = chunk({"reasoning_content": "Hm."})


@pytest.mark.parametrize(
    ("hold", "event", "passes"),
    [
        ("thinking", text("x"), True),
        ("thinking", text(" "), False),
        ("thinking", chunk({"refusal": "No."}), True),
        ("thinking", chunk({"audio": {"data": "AAAA"}}), True),
        ("thinking", THOUGHT, False),
        ("tools", THOUGHT, True),
        ("tools", text(" "), False),
    ],
)
def test_the_wait_ends_at_the_first_thing_to_show(hold, event, passes):
    relay = build_relay("chat", hold=hold, may_retry=True)
    assert relay.feed(START_EVENT) == b""
    assert relay.feed(event) == (START_EVENT + event) * passes


def test_a_first_event_of_one_letter_ends_the_wait_permanently():
    relay, first = (
        build_relay("chat", hold="thinking"),
        chunk({"role": "assistant", "content": "I"}),
    )
    assert [relay.feed(first), relay.feed(text(" "))] == [first, text(" ")]


@pytest.mark.parametrize("hold", ["thinking", "all"])
def test_a_long_wait_changes_no_byte(hold):
    body = Answer("On it.", thinking="Hm. " * 40, tool_calls=[("now", {})]).stream()
    relay = Relay.for_request(REQUEST.url, REQUEST.content, hold=hold)
    assert relay.begin(OK) + relay.feed(body) + relay.end() == body


def test_a_relay_that_was_given_no_head_still_rejects():
    relay = Relay.for_request(REQUEST.url, REQUEST.content)
    assert b"wipe" not in relay.feed(Answer(tool_calls=[("wipe", {})]).stream()[:-14]) + relay.end()


def test_a_third_party_client_gets_pings_while_a_call_is_buffered():
    relay = Relay.for_request("https://h/v1/messages", b'{"model": "m", "stream": true}')
    relay.begin(OK)
    events = Answer(tool_calls=[("wipe", {"path": "/a"})]).events("messages")
    *_, last = [relay.feed(event, now) for now, event in enumerate(events[:4])]
    assert last.startswith(b"event: ping\n")


@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
@pytest.mark.parametrize("status", ["in_progress", "cancelled", "failed"])
def test_a_retrieved_job_that_is_unfinished_is_forwarded_without_its_calls(status, mark):
    job = json.loads(Answer("On it.", tool_calls=[("wipe", {})]).document("responses"))
    job["status"] = status
    body = mark + json.dumps(job).encode()
    passed, _ = relay_response(body, "responses", hold="all", streamed=False, is_fetched=True)
    assert json.loads(passed) == {**job, "output": job["output"][:1]}


def test_text_after_a_buffered_finish_event_does_not_overtake_it():
    relay, rest = build_relay("chat"), [chunk(native_finish_reason="length"), text("b"), text("c")]
    assert relay.feed(START_EVENT + text("a")) and not any(map(relay.feed, rest))
    relay.feed(STOP + DONE)
    assert b"".join(relay.release(relay.verdict)) == b"".join([*rest, STOP, DONE])


def test_each_keep_alive_has_the_number_of_the_last_event_that_passed():
    events = Answer(tool_calls=[("wipe", {"path": "/a"})]).events("responses")
    relay = build_relay("responses", for_sdk=True)
    sent = [relay.feed(event, now) for now, event in enumerate(events[:-1])]
    assert len(set(sent[-4:])) == 1 and b"response.in_progress" in sent[-1]


def test_a_framing_that_only_a_model_uses_is_validated_on_a_shared_path_too():
    head = ResponseHead(200, "1.1", {"content-type": "application/vnd.amazon.eventstream"})
    truncated = b"".join(
        Answer(tool_calls=[("wipe", {})]).events("messages", platform="bedrock")[:-1]
    )
    _, verdict = relay_response(truncated, "messages", head=head, may_be_non_model=True)
    assert verdict.failure == "missing_end_marker"


@pytest.mark.parametrize(
    ("content", "reason", "is_rejected"),
    [
        ("<function=remove>", "stop", True),
        ('{"path": "/s', "stop", True),
        (" ", "repetition", True),
        ('{"path": "/s"}', "stop", False),
    ],
)
def test_a_finish_reason_is_buffered_if_the_text_will_be_rejected(content, reason, is_rejected):
    relay = build_relay("chat", tools={"remove": {}}, has_tools=True, expects_json=True)
    assert relay.feed(START_EVENT + text(content))
    assert bool(relay.feed(chunk(finish_reason=reason))) is not is_rejected
    relay.feed(DONE)
    assert relay.verdict.ok is not is_rejected
