"""The scripts of Gemini and Ollama: quirks keep the meaning, and faults are rejected."""

import pytest

from sse_machine import Request
from sse_machine.testing._scripts import find_script
from sse_machine.testing._scripts.script import Reply, dump
from tests.sse_machine.dialects.scripted import (
    CALLS,
    REPLY,
    build_events,
    build_malformed_bodies,
    build_valid_bodies,
    encode_body,
)
from tests.support import BASE_URL, get_tool_calls, run_response

pytestmark = pytest.mark.parametrize("dialect", ["gemini", "ollama"])


def validate_body(dialect, body):
    return run_response([body], None, dialect=dialect)[-1]


def get_content(verdict):
    counts = verdict.usage.input_tokens, verdict.usage.output_tokens
    return verdict.thinking, verdict.text, get_tool_calls(verdict), counts


def test_each_quirk_changes_the_body_and_keeps_the_meaning(dialect):
    bodies, calls = build_valid_bodies(dialect), [(each.name, each.arguments) for each in CALLS]
    assert len(set(bodies)) == len(bodies) > 1
    for body in bodies:
        assert get_content(validate_body(dialect, body)) == ("Hm", "On it.", calls, (12, 5))


def test_no_quirk_invalidates_a_response_without_calls(dialect):
    for quirk in find_script(dialect).quirks:
        events = quirk(build_events(dialect, Reply((), ("Hi",), (), 12, 5)))
        verdict = validate_body(dialect, encode_body(dialect, events))
        assert (verdict.state, verdict.text) == ("completed", "Hi")


def test_each_fault_is_rejected(dialect):
    assert {validate_body(dialect, body).state for body in build_malformed_bodies(dialect)} == {
        "rejected"
    }


def test_no_quirk_hides_an_error(dialect):
    script = find_script(dialect)
    for quirk in script.quirks:
        events = quirk([script.error_event, *build_events(dialect)])
        assert validate_body(dialect, encode_body(dialect, events)).failure == "provider_error"


@pytest.mark.parametrize("reply", [REPLY, Reply((), (), CALLS, 12, 5)])
def test_a_non_streaming_response_is_the_same_turn(dialect, reply):
    request = Request.whole(BASE_URL, {"model": "m"}, dialect=dialect)
    non_streaming = run_response([dump(find_script(dialect).document(reply))], request)[-1]
    streamed = validate_body(dialect, encode_body(dialect, build_events(dialect, reply)))
    assert (get_content(non_streaming), non_streaming.to_messages()) == (
        get_content(streamed),
        streamed.to_messages(),
    )
