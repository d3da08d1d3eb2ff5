"""How Ollama's client handles guarded responses, and our declarations and turns."""

import ollama
import pytest

from io_bindings import Toolbox
from io_bindings.guard import install
from sse_machine import StreamRejected
from sse_machine._dialects.encoder import ErrorNotice
from sse_machine.testing import Answer, Turn
from tests.sse_machine.dialects.messages.fast_paths import build_relay
from tests.sse_machine.dialects.ollama.events import (
    CALL,
    DONE,
    REMOVE,
    build_calls,
    build_entry,
    build_text,
    validate_response,
)
from tests.sse_machine.dialects.provider import drain_stream, run_provider
from tests.sse_machine.dialects.scripted import build_malformed_bodies, build_valid_bodies
from tests.support import TOOLS

ANSWER = Answer("On it.", thinking="Hm.", tool_calls=[("rm", {"path": "/é"}), ("rm", {})])


@pytest.fixture(scope="module")
def provider():
    with run_provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def client(provider):
    with ollama.Client(provider.base_url, trust_env=False, verify=False) as client:
        yield client


def read_stream(client, **fields):
    """Omits the empty lines, which the server and the guard may both send at any time."""
    lines, failure = drain_stream(client.chat("m", [], stream=True, **fields))
    empty = ollama.Message(role="assistant", content="").model_dump()
    return [each for each in lines if each.done or each.message.model_dump() != empty], failure


def get_calls(lines):
    return [call.function for each in lines for call in each.message.tool_calls or ()]


def test_a_valid_stream_is_read_as_unguarded(provider, client):
    for body in build_valid_bodies("ollama"):
        provider.turns = [Turn(body)]
        expected, _ = read_stream(client)
        with install():
            assert read_stream(client) == (expected, None) and len(get_calls(expected)) == 3


def test_lines_that_the_client_cannot_parse_are_normalized(provider, client):
    separator = build_text("a\u2028b").replace(b"\\u2028", "\u2028".encode())
    provider.turns = [
        Turn([b"\n", separator, b"ping\n", CALL, build_calls(build_entry("now")), DONE])
    ]
    with install():
        lines, failure = read_stream(client)
    assert (lines[0].message.content, failure) == ("a\u2028b", None)
    assert [each.arguments for each in get_calls(lines)] == [{"path": "/a"}, {}]


def test_no_malformed_stream_delivers_a_call(provider, client):
    provider.turns = [Turn(ANSWER, cut_at_event=-2)]
    assert len(get_calls(read_stream(client)[0])) == 1
    with install():
        for body in (
            *build_malformed_bodies("ollama"),
            *(each.body for each in ANSWER.damaged("ollama")),
        ):
            provider.turns = [Turn(body)]
            # With no tools, an error as the first line could be a non-model endpoint's.
            lines, failure = read_stream(client, tools=TOOLS[:1])
            assert not get_calls(lines) and (failure or b"tool_calls" not in body)


def test_a_non_streaming_response_is_validated_too(provider, client):
    provider.turns = [ANSWER]
    expected = client.chat("m", [])
    with install():
        assert client.chat("m", []) == expected and len(get_calls([expected])) == 2
        for body in (CALL, CALL[:-9]):
            provider.turns = [Turn(body, whole=True)]
            with pytest.raises(StreamRejected):
                client.chat("m", [])


def test_the_client_raises_on_our_rejection(provider, client):
    relay = build_relay("ollama")
    forwarded = relay.feed(build_text("Hi") + CALL + b"ping\n", 0)
    provider.turns = [Turn(forwarded + relay.error_events(ErrorNotice(502, "read_error", "Cut.")))]
    with pytest.raises(ollama.ResponseError, match="Cut"):
        read_stream(client)


def test_the_client_takes_our_declarations_turn_and_results(provider, client):
    toolbox = Toolbox()

    @toolbox.add
    def remove(path: str) -> str:
        return f"Removed {path}."

    verdict = validate_response(build_calls(REMOVE, {**REMOVE, "id": "c2"}), DONE)
    result = {"role": "tool", "tool_name": "remove", "content": "Removed /a."}
    assert toolbox.run(verdict) == [result, result | {"tool_call_id": "c2"}]
    provider.turns = [Answer("Done.")]
    client.chat("m", [*verdict.to_messages(), result], tools=toolbox.declarations("ollama"))
    sent = provider.requests[-1].body
    assert sent["messages"] == [{"role": "assistant", "tool_calls": [REMOVE] * 2}, result]
    assert sent["tools"][0]["function"]["parameters"]["required"] == ["path"]
