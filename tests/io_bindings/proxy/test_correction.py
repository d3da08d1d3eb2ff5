"""`correct=True` reports a model error to the model, in every dialect and from every driver."""

import gzip
import json
from copy import deepcopy
from dataclasses import replace

import aiohttp
import anyio
import httpx
import pytest
import requests

from io_bindings import Client, Toolbox
from io_bindings.guard import guard, install
from io_bindings.testing import Provider
from sse_machine import Policy, StreamRejected
from sse_machine._call.correction import NOTE_PREFIX, Sent, change_body
from sse_machine._dialects import NAMES, find_dialect
from sse_machine._types.no_retry import NoRetry
from sse_machine.testing import Answer, Turn
from sse_machine.testing._answer import reply_of
from sse_machine.testing._request import find_results
from sse_machine.testing._writing import BodyWriter
from tests.io_bindings.guard.libraries import ALL, PATH, each_of

pytestmark = pytest.mark.usefixtures("quick_retries")

PAYMENT = Answer(tool_calls=[("transfer", {"amount": 1500})])
AT_LIMIT = replace(PAYMENT, hit_token_limit=True)
REQUEST_BODY = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Pay."}]}
# Each model error, and a word that its note must have.
MODEL_ERRORS = {
    "bad JSON": "valid JSON",
    "invalid arguments": "required parameters",
    "a dropped call": "malformed",
    "a dropped call after a complete one": "malformed",
    "the token limit": "token limit",
}


def count_notes(request) -> int:
    return request.content.count(NOTE_PREFIX.encode())


def build_faulty_turn(model_error: str, request) -> Turn:
    reply, writer = reply_of(PAYMENT), BodyWriter(request.dialect, request.platform)
    call, dropped = reply.calls[0], "MALFORMED_FUNCTION_CALL"
    changes = {
        "bad JSON": {"calls": (replace(call, pieces=('{"amount": 1500,}',)),)},
        "invalid arguments": {"calls": (replace(call, pieces=('{"sum": 1500}',)),)},
        "a dropped call": {"calls": (), "finish_reason": dropped},
        "a dropped call after a complete one": {"finish_reason": dropped},
        "the token limit": {"hit_token_limit": True},
    }[model_error]
    reply = replace(reply, **changes)
    if request.streamed:
        return Turn(writer.events(writer.script.stream(reply)))
    return Turn(writer.document(reply), whole=True)


def can_make(model_error: str, dialect: str) -> bool:
    if model_error == "bad JSON":  # other APIs send arguments as an object
        return BodyWriter(dialect).script.splits_arguments
    return "dropped" not in model_error or dialect not in (
        "responses",
        "interactions",
    )  # only a status


def build_script(model_error: str):
    """Make two payments. Before each, repeat the model error until the request has its note."""

    def respond(request):
        if len(find_results(request)) == 2:
            return Answer("Done.")
        return (
            PAYMENT
            if MODEL_ERRORS[model_error].encode() in request.content
            else build_faulty_turn(model_error, request)
        )

    return respond


@pytest.mark.parametrize(
    ("dialect", "model_error"),
    [
        (name, model_error)
        for name in NAMES
        for model_error in MODEL_ERRORS
        if can_make(model_error, name)
    ],
)
def test_an_agent_finishes_on_a_model_that_errs_until_it_is_corrected(dialect, model_error):
    paid, definition, toolbox = [], find_dialect(dialect), Toolbox()

    @toolbox.add
    def transfer(amount: int) -> str:
        """Send money."""
        paid.append(amount)
        return "sent"

    body = {
        **definition.requests.prompt("Pay."),
        **definition.tools.build_request_fields(toolbox.declarations(dialect)),
    }
    history, options = body[definition.requests.input_key], {"retries": 1, "correct": True}
    policy = Policy(require_valid_arguments=True)
    with (
        Provider(build_script(model_error), unique_ids=True) as provider,
        Client(provider.base_url, dialect=dialect, model="m", policy=policy, **options) as client,
    ):
        while (verdict := client.call(body)).tool_calls:
            history += verdict.to_messages() + toolbox.run(verdict)
    assert (verdict.text, paid) == ("Done.", [1500, 1500])
    assert [*map(count_notes, provider.requests)] == [0, 1, 0, 1, 0]
    lengths = [len(each.body[definition.requests.input_key]) for each in provider.requests]
    assert (lengths[0], lengths[2]) == (lengths[1], lengths[3])
    assert NOTE_PREFIX not in json.dumps(body)


@pytest.mark.parametrize("streamed", [True, False], ids=["streaming", "non-streaming"])
@each_of(ALL)
def test_each_library_sends_the_latest_note_and_keeps_it_after_truncation(library, streamed):
    bad_json, truncated = (
        lambda request: build_faulty_turn("bad JSON", request),
        Turn(PAYMENT, marker=False),
    )
    with (
        Provider(AT_LIMIT, bad_json, truncated, PAYMENT) as provider,
        install(retries=3, correct=True),
    ):
        body = json.dumps({**REQUEST_BODY, "stream": streamed}).encode()
        headers = {"idempotency-key": "1", "x-own": "kept"}
        assert b"transfer" in library.send(provider.base_url + PATH, body, headers=headers)
    first, second, third, fourth = provider.requests
    assert first.content == body
    assert [*map(count_notes, provider.requests)] == [0, 1, 1, 1]
    assert b"token limit" in second.content
    assert b"valid JSON" in third.content
    assert fourth.content == third.content
    assert ("idempotency-key" in second.headers, second.headers["x-own"]) == (False, "kept")


@each_of(["httpx", "aiohttp", "requests"])
def test_a_compressed_request_is_corrected(library):
    turns = Turn(AT_LIMIT, whole=True), Turn(PAYMENT, whole=True)
    with Provider(*turns) as provider, install(retries=1, correct=True):
        body = gzip.compress(json.dumps({**REQUEST_BODY, "stream": False}).encode())
        library.send(provider.base_url + PATH, body, headers={"content-encoding": "gzip"})
    assert "content-encoding" not in provider.requests[1].headers
    assert provider.requests[1].body["messages"][0]["content"].startswith("Pay.\n\n[Automatic")


def test_the_proxy_corrects(serve, http):
    with Provider(AT_LIMIT, PAYMENT) as provider:
        url = f"{serve(provider, retries=1, correct=True)}/v1{PATH}"
        assert (
            "transfer" in http.post(url, json=REQUEST_BODY, headers={"idempotency-key": "1"}).text
        )
    assert [*map(count_notes, provider.requests)] == [0, 1]
    assert "idempotency-key" not in provider.requests[1].headers


def test_the_callers_own_request_never_has_the_note():
    async def send_with_aiohttp(url, body):
        async with aiohttp.ClientSession() as session, session.post(url, json=body) as response:
            await response.read()

    with Provider(*[AT_LIMIT, PAYMENT] * 3) as provider, install(retries=1, correct=True):
        url, body = provider.base_url + PATH, deepcopy(REQUEST_BODY)
        with httpx.Client() as client, requests.Session() as session:
            client.send(httpx_request := client.build_request("POST", url, json=body))
            session.send(requests_request := requests.Request("POST", url, json=body).prepare())
        anyio.run(send_with_aiohttp, url, body)
    assert [*map(count_notes, provider.requests)] == [0, 1] * 3
    assert (
        json.loads(httpx_request.content)
        == json.loads(requests_request.body)
        == body
        == REQUEST_BODY
    )
    assert provider.requests[5].headers["content-type"] == "application/json"


@pytest.mark.parametrize(
    ("options", "respond", "body", "notes"),
    [
        ({"retries": 2}, AT_LIMIT, REQUEST_BODY, [0]),
        ({"correct": True}, AT_LIMIT, REQUEST_BODY, [0]),
        ({"retries": 2, "correct": True}, AT_LIMIT, REQUEST_BODY, [0, 1, 1]),
        ({"retries": 1, "correct": True}, Turn(PAYMENT, marker=False), REQUEST_BODY, [0, 0]),
        ({"retries": 1, "correct": True}, replace(AT_LIMIT, text="Paying."), REQUEST_BODY, [0]),
        ({"retries": 1, "correct": True}, AT_LIMIT, {**REQUEST_BODY, "messages": []}, [0]),
    ],
    ids=["disabled", "no retries", "exhausted", "truncated", "text forwarded", "no message"],
)
def test_when_a_note_is_sent(options, respond, body, notes):
    client = guard(httpx.Client(), **options)
    with Provider(respond) as provider, client, pytest.raises(StreamRejected):
        client.post(provider.base_url + PATH, json=body)
    assert [*map(count_notes, provider.requests)] == notes


def test_correct_must_be_a_bool():
    with pytest.raises(TypeError, match="correct must be a bool"):
        Client("http://127.0.0.1", correct="no")


def apply_note(dialect, body, headers=(), query=""):
    sent = Sent(tuple(dict(headers).items()), query, json.dumps(body).encode())
    change = change_body(sent, find_dialect(dialect).requests, "N", None, loses_thinking=False)
    if isinstance(change, NoRetry):
        return None
    return json.loads(change.content.replace(f"{NOTE_PREFIX} N]".encode(), b"N"))


def build_user_message(content):
    return {"role": "user", "content": content}


def build_text_part(value, kind="text"):
    return {"type": kind, "text": value}


IMAGE, SYSTEM = {"type": "image"}, {"role": "system", "content": "Be brief."}
REFERENCE = {"type": "tool_result", "content": [{"type": "tool_reference"}]}
CACHE_POINT = {"cachePoint": {}}


@pytest.mark.parametrize(
    ("dialect", "before", "after"),
    [
        (
            "chat",
            [build_user_message("a"), build_user_message("b")],
            [build_user_message("a"), build_user_message("b\n\nN")],
        ),
        ("chat", [build_user_message("a"), SYSTEM], [build_user_message("a\n\nN"), SYSTEM]),
        (
            "chat",
            [build_user_message([build_text_part("a"), IMAGE])],
            [build_user_message([build_text_part("a\n\nN"), IMAGE])],
        ),
        (
            "chat",
            [build_user_message([IMAGE])],
            [build_user_message([IMAGE, build_text_part("N")])],
        ),
        ("chat", [{"role": "tool", "content": None}], [{"role": "tool", "content": "N"}]),
        ("chat", [build_user_message("\ud83d")], [build_user_message("\ud83d\n\nN")]),
        ("chat", [build_user_message({"odd": 1})], None),
        ("chat", [build_user_message("a"), {"role": "assistant", "content": "{"}], None),
        ("chat", [SYSTEM], None),
        ("ollama", [{"role": "tool", "content": "r"}], [{"role": "tool", "content": "r\n\nN"}]),
        (
            "messages",
            [build_user_message([{"type": "tool_result", "content": "r"}])],
            [build_user_message([{"type": "tool_result", "content": "r\n\nN"}])],
        ),
        (
            "messages",
            [build_user_message([REFERENCE])],
            [build_user_message([REFERENCE, build_text_part("N")])],
        ),
        ("messages", [build_user_message("a"), {"role": "assistant", "content": "{"}], None),
        (
            "converse",
            [build_user_message([{"text": "a"}])],
            [build_user_message([{"text": "a\n\nN"}])],
        ),
        (
            "converse",
            [build_user_message([{"toolResult": {"content": [{"json": {}}]}}, CACHE_POINT])],
            [
                build_user_message(
                    [{"toolResult": {"content": [{"json": {}}, {"text": "N"}]}}, CACHE_POINT]
                )
            ],
        ),
        ("converse", [{"role": "user"}], None),
        ("gemini", [{"parts": [{"text": "a"}]}], [{"parts": [{"text": "a\n\nN"}]}]),
        (
            "gemini",
            [{"parts": [{"function_response": {"response": {"id": "7"}}}]}],
            [{"parts": [{"function_response": {"response": {"id": "7", "automatic_note": "N"}}}]}],
        ),
        ("gemini", [{"role": "model", "parts": [{"text": "{"}]}], None),
        ("responses", "a", "a\n\nN"),
        (
            "responses",
            [build_user_message([IMAGE])],
            [build_user_message([IMAGE, build_text_part("N", "input_text")])],
        ),
        (
            "responses",
            [{"type": "function_call_output", "output": "r"}],
            [{"type": "function_call_output", "output": "r\n\nN"}],
        ),
        ("responses", [build_user_message("a"), {"type": "reasoning"}], None),
        ("cohere", [{"role": "tool", "content": "r"}], [{"role": "tool", "content": "r\n\nN"}]),
        ("interactions", "a", "a\n\nN"),
        ("interactions", build_text_part("a"), [build_text_part("a\n\nN")]),
        ("interactions", [IMAGE], [IMAGE, build_text_part("N")]),
        (
            "interactions",
            [{"type": "user_input", "content": [build_text_part("a")]}, {"type": "system_input"}],
            [
                {"type": "user_input", "content": [build_text_part("a\n\nN")]},
                {"type": "system_input"},
            ],
        ),
        (
            "interactions",
            [{"type": "function_result", "result": "r"}],
            [{"type": "function_result", "result": "r\n\nN"}],
        ),
        (
            "interactions",
            [{"type": "function_result", "result": {"id": 7}}],
            [{"type": "function_result", "result": {"id": 7, "automatic_note": "N"}}],
        ),
        ("interactions", [{"type": "model_output", "content": [build_text_part("{")]}], None),
        ("interactions", None, None),
    ],
)
def test_the_location_of_the_note(dialect, before, after):
    key = find_dialect(dialect).requests.input_key
    assert apply_note(dialect, {key: before, "seed": 2**70}) == (
        after and {key: after, "seed": 2**70}
    )


def test_a_stored_conversation_is_not_corrected():
    assert apply_note("responses", {"input": "a", "conversation": "conv_1"}) is None
    assert apply_note("responses", {"input": "a", "previous_response_id": "resp_1"})


@pytest.mark.parametrize(
    ("headers", "query", "is_signed"),
    [
        ({"authorization": "AWS4-HMAC-SHA256 Credential=a, Signature=b"}, "", True),
        ({"authorization": 'Signature keyId="a"'}, "", True),
        ({"authorization": 'Custom id="a", signature="b"'}, "", True),
        ({"signature-input": "a"}, "", True),
        ({"content-digest": "a"}, "", True),
        ({}, "X-Amz-Signature=a", True),
        ({"authorization": "Bearer sk-hmac"}, "alt=sse", False),
        ({"authorization": "Api-Key a"}, "", False),
        ({"authorization": "sk-hmac"}, "", False),
    ],
)
def test_a_signed_request_is_not_corrected(headers, query, is_signed):
    assert (apply_note("chat", REQUEST_BODY, headers, query) is None) == is_signed
