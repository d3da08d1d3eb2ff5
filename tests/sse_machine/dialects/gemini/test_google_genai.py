"""How Google's client handles guarded responses, and our declarations and turns."""

from contextlib import suppress

import httpx
import pytest
from google import genai

from io_bindings import Toolbox
from io_bindings.guard import guard
from sse_machine import StreamRejected
from sse_machine._dialects.encoder import ErrorNotice
from sse_machine.testing import Answer, Turn
from tests.sse_machine.dialects.gemini.events import (
    CALL,
    CLOSE,
    CODE,
    OPEN,
    RESULT,
    RM,
    SIGNED,
    STOP,
    build_args_chunk,
    build_chunk,
    build_finish,
    build_function_call,
    build_open_string,
    build_partial_arg,
    build_text,
    build_usage,
    validate_response,
)
from tests.sse_machine.dialects.messages.fast_paths import build_relay
from tests.sse_machine.dialects.provider import drain_stream, run_provider
from tests.sse_machine.dialects.scripted import build_malformed_bodies, build_valid_bodies

ANSWER = Answer(
    "On it.", thinking="Hm.", tool_calls=[("rm", {"path": "/é"}), ("rm", {"path": "/b"})]
)


@pytest.fixture(scope="module")
def provider():
    with run_provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def clients(provider):
    """One that is not guarded, and one that is."""

    def build_client(http_client):
        options = {"base_url": provider.base_url, "httpx_client": http_client}
        options["async_client_args"] = {"transport": httpx.AsyncBaseTransport()}  # never used
        return genai.Client(vertexai=False, api_key="none", http_options=options)

    options = {"trust_env": False, "verify": False}
    with httpx.Client(**options) as plain, guard(httpx.Client(**options)) as guarded:
        yield build_client(plain), build_client(guarded)


def read_stream(client):
    chunks, failure = drain_stream(client.models.generate_content_stream(model="m", contents="Go."))
    return [each.model_copy(update={"sdk_http_response": None}) for each in chunks], failure


def get_calls(chunks):
    return [call for each in chunks for call in each.function_calls or ()]


def test_a_valid_stream_is_read_exactly_as_unguarded(provider, clients):
    signed = [
        build_text("a\u2028b", **SIGNED).replace(b"\n", b"\r\n"),
        build_chunk({"functionCall": {"name": "now"}, **SIGNED}),
        *(
            OPEN,
            build_args_chunk(build_open_string("$.a[0]", "x")),
            build_args_chunk(build_partial_arg("$.a[0]"), build_partial_arg("$.a[]")),
            CLOSE,
        ),
        *(build_finish("STOP", CODE), build_chunk(RESULT)),
        build_finish("STOP", {"text": "", **SIGNED}, top=build_usage(prompt=3)),
    ]
    for body in (*build_valid_bodies("gemini"), b"".join(signed)):
        provider.turns = [Turn(body)]
        (expected, _), guarded = map(read_stream, clients)
        assert guarded == (expected, None) and get_calls(expected)
    assert expected[1].parts[0].thought_signature == b"signed"


def test_no_malformed_stream_delivers_a_call(provider, clients):
    for body in (
        *build_malformed_bodies("gemini"),
        *(each.body for each in ANSWER.damaged("gemini")),
    ):
        provider.turns = [Turn(body)]
        chunks, failure = read_stream(clients[1])
        assert not get_calls(chunks) and (failure or b"functionCall" not in body)
    provider.turns = [Turn(CALL + STOP, ending="dirty")]
    assert read_stream(clients[1]) == ([], "read_error")


def test_a_non_streaming_response_is_validated_too(provider, clients):
    def fetch_candidates(client):
        return client.models.generate_content(model="m", contents="Go.").candidates

    provider.turns = [ANSWER]
    assert fetch_candidates(clients[0]) == fetch_candidates(clients[1])
    provider.turns = [Answer(tool_calls=ANSWER.tool_calls, hit_token_limit=True)]
    with pytest.raises(StreamRejected):
        fetch_candidates(clients[1])


def test_automatic_function_calling_runs_a_complete_batch_or_none_of_it(provider, clients):
    def run_removals(client, first):
        def rm(path: str) -> None:
            paths.append(path)

        paths, provider.turns = [], [first, Answer("Done.")]
        chat = client.chats.create(model="m", config={"tools": [rm]})
        with suppress(StreamRejected):
            list(chat.send_message_stream("Go."))
        return paths, chat.get_history(curated=True)

    truncated = Turn(ANSWER, cut_at_event=-2)
    assert [run_removals(client, truncated)[0] for client in clients] == [["/é"], []]
    plain, guarded = (run_removals(client, ANSWER) for client in clients)
    assert guarded == plain and guarded[0] == ["/é", "/b"]


def test_the_client_skips_our_keep_alive_and_raises_on_our_rejection(provider, clients):
    relay = build_relay("gemini")
    forwarded = relay.feed(b": hi\n" + build_text("Hi") + b": hi\n" + CALL, 0)
    provider.turns = [Turn(forwarded + relay.error_events(ErrorNotice(502, "read_error", "Cut.")))]
    stream = clients[0].models.generate_content_stream(model="m", contents="Go.")
    assert next(stream).text == "Hi"
    with pytest.raises(genai.errors.ServerError, match=r"502 UNAVAILABLE.*Cut"):
        next(stream)


def test_the_client_takes_our_declarations_turn_and_results():
    toolbox = Toolbox()

    @toolbox.add
    def rm(path: str) -> str:
        return f"Removed {path}."

    verdict = validate_response(
        build_chunk({**RM, **SIGNED}, build_function_call("ls", id="c2")), STOP
    )
    [tool] = map(genai.types.Tool.model_validate, toolbox.declarations("gemini"))
    assert tool.function_declarations[0].parameters_json_schema["required"] == ["path"]
    turn, results = map(
        genai.types.Content.model_validate, verdict.to_messages() + toolbox.run(verdict)
    )
    assert (turn.parts[0].thought_signature, results.role) == (b"signed", "user")
    first, second = (each.function_response for each in results.parts)
    assert (first.id, first.name, first.response) == (None, "rm", {"output": "Removed /a."})
    assert (second.id, second.name, list(second.response)) == ("c2", "ls", ["error"])
