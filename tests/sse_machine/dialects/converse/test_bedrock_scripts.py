"""The scripts of the two dialects that Bedrock serves: quirks keep the meaning, faults are
rejected."""

import pytest

from sse_machine import Request, Usage
from sse_machine.testing._scripts import find_script
from sse_machine.testing._scripts.script import Reply, ReplyCall, dump
from sse_machine.testing._writing import BodyWriter
from tests.support import BASE_URL, get_tool_calls, run_response

CALLS = (ReplyCall("c1", "rm", ('{"a": ', '"\U0001f600"}')), ReplyCall("c2", "now", ("{}",)))
REPLY = Reply(("H", "m"), ("On ", "it."), CALLS, input_tokens=12, output_tokens=5)
DIALECTS = ("messages", "converse")


def parametrize_forms(forms):
    return pytest.mark.parametrize(
        ("dialect", "form"),
        [(name, form) for name in DIALECTS for form in getattr(find_script(name), forms)],
    )


def build_valid_events(dialect, reply=REPLY):
    return [event for part in find_script(dialect).stream(reply) for event in part]


def validate_events(dialect, events):
    return run_response(map(BodyWriter(dialect).event, events), None, dialect=dialect)[-1]


def get_content(verdict):
    usage = Usage(
        input_tokens=verdict.usage.input_tokens, output_tokens=verdict.usage.output_tokens
    )
    return verdict.thinking, verdict.text, get_tool_calls(verdict), usage


EXPECTED_CONTENT = (
    "Hm",
    "On it.",
    [("rm", {"a": "\U0001f600"}), ("now", {})],
    Usage(input_tokens=12, output_tokens=5),
)


@parametrize_forms("quirks")
def test_a_quirk_changes_the_events_and_keeps_the_meaning(dialect, form):
    events = form(build_valid_events(dialect))
    assert events != build_valid_events(dialect)
    assert get_content(validate_events(dialect, events)) == EXPECTED_CONTENT


@parametrize_forms("faults")
def test_no_quirk_corrects_a_fault(dialect, form):
    for quirk in (list, *find_script(dialect).quirks):
        assert validate_events(dialect, quirk(form(REPLY))).state == "rejected"


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("reply", [REPLY, Reply((), (), CALLS, 12, 5)])
def test_a_non_streaming_response_is_the_same_turn(dialect, reply):
    request = Request.whole(BASE_URL, {"model": "m"}, dialect=dialect)
    non_streaming = run_response([dump(find_script(dialect).document(reply))], request)[-1]
    streamed = validate_events(dialect, build_valid_events(dialect, reply))
    assert (
        get_content(non_streaming) == get_content(streamed)
        and get_tool_calls(non_streaming) == EXPECTED_CONTENT[2]
    )
    assert non_streaming.to_messages() == streamed.to_messages()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_error_or_data_that_is_no_json_may_come_first(dialect):
    script = find_script(dialect)
    for first, failure in ((script.error_event, "provider_error"), ("[DONE]", "invalid_frame")):
        assert validate_events(dialect, [first, *build_valid_events(dialect)]).failure == failure
    for quirk in script.quirks:
        assert validate_events(dialect, quirk([script.error_event])).failure == "provider_error"


def test_input_that_is_truncated_does_not_move_to_the_start():
    script = find_script("messages")
    truncated = Reply((), (), (ReplyCall("c1", "rm", ('{"a',)),), 12, 5)
    for quirk in script.quirks:
        events = quirk([event for part in script.stream(truncated) for event in part])
        assert validate_events("messages", events).failure == "incomplete_tool_call"
