"""The scripts of OpenAI's two dialects: quirks keep the meaning, and faults reject the calls."""

import pytest

from sse_machine import Request
from sse_machine._dialects import find_dialect
from sse_machine.testing._scripts import find_script
from sse_machine.testing._scripts.script import Reply, ReplyCall, dump
from tests.sse_machine.dialects.chat import chunks
from tests.sse_machine.dialects.chat.sdk import run_relay
from tests.sse_machine.dialects.responses import events as responses
from tests.support import BASE_URL, get_tool_calls, run_response

CALLS = (ReplyCall("c1", "rm", ('{"a": ', '"\U0001f600"}')), ReplyCall("c2", "now", ("{}",)))
REPLY = Reply(("H", "m"), ("On ", "it."), CALLS, input_tokens=12, output_tokens=5)
EXPECTED_CONTENT = ("Hm", "On it.", [("rm", {"a": "\U0001f600"}), ("now", {})], 12, 5)
SCRIPTS = {name: find_script(name) for name in ("chat", "responses")}


def parametrize_forms(*kinds):
    forms = [(name, form) for name in SCRIPTS for k in kinds for form in getattr(SCRIPTS[name], k)]
    return pytest.mark.parametrize(("dialect", "form"), forms)


def build_valid_events(dialect):
    return [event for part in SCRIPTS[dialect].stream(REPLY) for event in part]


def relay_body(dialect, events):
    encode = find_dialect(dialect).framings[0].encode
    reads = [encode([SCRIPTS[dialect].to_frame(event)]) for event in events]
    return run_relay(Request(BASE_URL, {}, dialect=dialect), reads, pace=1)


def get_content(verdict):
    counts = verdict.usage.input_tokens, verdict.usage.output_tokens
    return verdict.thinking, verdict.text, get_tool_calls(verdict), *counts


def assemble_arguments(dialect, body):
    if dialect == "chat":
        return [call.function.arguments for call in chunks.assemble_message(body).tool_calls]
    return [item["arguments"] for item in responses.assemble_output(body) if "call_id" in item]


@parametrize_forms("quirks", "marker_quirks")
def test_a_quirk_changes_the_events_and_keeps_the_meaning_for_the_sdk_too(dialect, form):
    events = form(build_valid_events(dialect))
    verdict, sent = relay_body(dialect, events)
    assert events != build_valid_events(dialect) and get_content(verdict) == EXPECTED_CONTENT
    assert assemble_arguments(dialect, sent) == ["".join(call.pieces) for call in CALLS]


@parametrize_forms("quirks", "marker_quirks")
def test_no_quirk_makes_a_truncated_stream_complete(dialect, form):
    for count in range(len(build_valid_events(dialect))):
        assert not relay_body(dialect, form(build_valid_events(dialect)[:count]))[0].tool_calls


@parametrize_forms("faults")
def test_a_fault_rejects_every_call(dialect, form):
    verdict, sent = relay_body(dialect, form(REPLY))
    assert (verdict.state, b'"rm"' in sent) == ("rejected", False)


@pytest.mark.parametrize("dialect", SCRIPTS)
def test_a_non_streaming_response_is_the_same_turn(dialect):
    request = Request.whole(BASE_URL, {}, dialect=dialect)
    verdict = run_response([dump(SCRIPTS[dialect].document(REPLY))], request)[-1]
    assert get_content(verdict) == EXPECTED_CONTENT
    assert (
        verdict.to_messages() == relay_body(dialect, build_valid_events(dialect))[0].to_messages()
    )


@pytest.mark.parametrize("dialect", SCRIPTS)
def test_a_non_streaming_response_may_have_only_text(dialect):
    document = SCRIPTS[dialect].document(Reply((), ("Hi",), (), 12, 5))
    verdict = run_response([dump(document)], Request.whole(BASE_URL, {}, dialect=dialect))[-1]
    assert get_content(verdict) == ("", "Hi", [], 12, 5)
