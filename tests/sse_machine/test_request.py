import json

import pytest

from sse_machine import Request
from sse_machine._request import RequestBuilder, unpack
from tests.support import BASE_URL, DONE, SECRET, call, validate_response


@pytest.mark.parametrize(
    ("base_url", "dialect", "url"),
    [
        ("HTTPS://Host.example:443/v1/", "chat", "https://host.example/v1/chat/completions"),
        ("http://[::1]:81?api-version=1#x", "responses", "http://[::1]:81/responses?api-version=1"),
        ("https://bücher.example/é", "messages", "https://xn--bcher-kva.example/%C3%A9/messages"),
    ],
)
def test_the_url(base_url, dialect, url):
    assert Request(base_url, {}, dialect=dialect).url == url


def test_each_dialect_has_its_key_header_and_the_caller_can_override_headers():
    chat = Request(BASE_URL, {}, api_key="k", headers={"User-Agent": "mine"}).http_headers
    assert ("authorization", "Bearer k") in chat and ("accept-encoding", "gzip") in chat
    assert [value for name, value in chat if name == "user-agent"] == ["mine"]
    messages = dict(Request(BASE_URL, {}, dialect="messages", api_key="k").http_headers)
    assert (messages["x-api-key"], messages["anthropic-version"]) == ("k", "2023-06-01")
    assert "authorization" not in messages


def test_userinfo_becomes_basic_authorization():
    request = Request("https://a:b%40@host.example", {})
    assert dict(request.http_headers)["authorization"] == "Basic YTpiQA=="
    assert "@" not in request.url


@pytest.mark.parametrize(
    ("dialect", "body", "sent"),
    [
        ("chat", {"x": 1}, {"x": 1, "stream": True, "stream_options": {"include_usage": True}}),
        ("chat", {"stream_options": {}}, {"stream": True, "stream_options": {}}),
        ("chat", {"stream_options": None, "stream": False}, {"stream": True}),
        ("messages", {"x": "\ud83d"}, {"x": "\ud83d", "stream": True}),
    ],
)
def test_only_streaming_changes_the_body(dialect, body, sent):
    assert json.loads(Request.streaming(BASE_URL, body, dialect=dialect).content) == sent
    assert json.loads(Request(BASE_URL, body, dialect=dialect).content) == body


def test_a_reused_builder_builds_what_a_new_request_would():
    for dialect in ("chat", "gemini"):
        options = {"dialect": dialect, "api_key": "k", "headers": {"a": "b"}, "platform": None}
        builder = RequestBuilder(BASE_URL, **options)
        calls = [("a", True), ("a", True), ("a", False), ("b", False), ("b", True), ("a", True)]
        for index, (model, streamed) in enumerate(calls):
            create_request = Request.streaming if streamed else Request.whole
            expected = create_request(BASE_URL, {"seed": index}, model=model, **options)
            assert builder.build({"seed": index}, model, streamed) == unpack(expected)


def test_a_schema_is_copied_at_every_depth():
    def create_schema():
        return {"anyOf": [{"required": ["a"]}], "prefixItems": ({"enum": [1, None]},)}

    schema = create_schema()
    request = Request(BASE_URL, {"tools": [{"function": {"name": "a", "parameters": schema}}]})
    schema["anyOf"][0]["required"].clear()
    schema["prefixItems"][0]["enum"].clear()
    assert unpack(request).spec.tools == {"a": create_schema()}


def test_a_later_change_to_the_body_does_not_reach_the_validator():
    parameters = {"properties": {"path": {}}}
    request = Request(BASE_URL, {"tools": [{"function": {"name": "a", "parameters": parameters}}]})
    parameters.clear()
    assert not validate_response(call("", "a"), DONE, request=request).ok


@pytest.mark.parametrize(
    "invalid_input",
    [
        {"base_url": f"ftp://{SECRET}"},
        {"base_url": f"https://h:{SECRET}"},
        {"base_url": f"https://h/{SECRET}\r\nx: y"},
        {"base_url": f"https://{SECRET}<>"},
        {"base_url": "https:///v1"},
        {"api_key": f"{SECRET}\n"},
        {"headers": {"a": f"{SECRET}\r\nb: c"}},
        {"headers": {"a": f"{SECRET}\0"}},
        {"headers": {f"{SECRET}:": "b"}},
        {"headers": {"a": 5}},
        {"headers": {"Content-Length": "5"}},
        {"body": [SECRET]},
        {"body": {SECRET: float("nan")}},
        {"body": {SECRET: object()}},
    ],
)
def test_an_invalid_argument_is_refused_without_being_quoted(invalid_input):
    with pytest.raises(ValueError) as raised:
        Request(**{"base_url": BASE_URL, "body": {}, **invalid_input})
    assert SECRET not in str(raised.value) and raised.value.__cause__ is None


def test_repr_hides_the_key_the_query_and_the_body():
    assert SECRET not in repr(Request(f"{BASE_URL}?{SECRET}", {"a": SECRET}, api_key=SECRET))


def test_a_request_exposes_its_arguments():
    request = Request.whole(BASE_URL, {}, dialect="messages", model="m", platform="vertex")
    assert (request.base_url, request.dialect, request.model) == (BASE_URL, "messages", "m")
    assert not request.streamed and Request(BASE_URL, {"stream": False}).streamed


@pytest.mark.parametrize(
    ("invalid_input", "expected_message"),
    [
        ({"model": 5}, "model must be a str"),
        ({"platform": "bedrock"}, "for the chat dialect, the platform must be None"),
        ({"dialect": "messages", "platform": "azure"}, "must be bedrock or vertex"),
    ],
)
def test_an_invalid_model_or_platform_is_refused_immediately(invalid_input, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        Request(BASE_URL, {}, **invalid_input)
