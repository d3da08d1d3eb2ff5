"""Our own Gemini requests, and how third-party ones are recognized."""

import json

import pytest

from io_bindings.testing import Provider
from sse_machine import Request
from sse_machine._classifier.requests import RequestKind, classify_request
from sse_machine._dialects import find_dialect
from sse_machine._dialects.tool_format import SentResult
from sse_machine.testing import Answer
from tests.sse_machine.dialects.gemini.events import BODY, SCHEMA
from tests.support import BASE_URL, PATH_SCHEMA

STREAM = ":streamGenerateContent"
VERTEX = "/v1/projects/p/locations/l/publishers/google"


def classify(body, path=f"/v1beta/models/m{STREAM}", query="alt=sse", method="POST"):
    return classify_request(method, "https://h", path, query, json.dumps(body).encode())


@pytest.mark.parametrize(
    ("build", "model", "path"),
    [
        (Request, "m", f"/models/m{STREAM}?alt=sse"),
        (Request.streaming, "models/m", f"/models/m{STREAM}?alt=sse"),
        (Request.whole, "m@001", "/models/m@001:generateContent"),
        (Request.whole, "tunedModels/m", "/tunedModels/m:generateContent"),
        (Request.whole, "models/a/b", "/models/a%2Fb:generateContent"),
        (Request.whole, "models", "/models/models:generateContent"),
        (Request.whole, "../a?b#c:d", "/models/..%2Fa%3Fb%23c%3Ad:generateContent"),
    ],
)
def test_the_path_names_the_model_and_asks_for_the_stream(build, model, path):
    request = build(BASE_URL, BODY, dialect="gemini", model=model)
    assert (request.url, json.loads(request.content)) == (BASE_URL + path, BODY)


@pytest.mark.parametrize(
    "base", ["/projects/p/locations/l/publishers/google", "/publishers/google"]
)
@pytest.mark.parametrize(
    "model",
    ["m", "meta/m", "publishers/meta/models/m@1", "projects/q/locations/k/endpoints/7"],
)
def test_a_name_on_vertex_gives_the_path_that_google_genai_gives(base, model):
    from google import genai

    with Provider(Answer("Hi.")) as provider:
        root = provider.base_url.removesuffix("/v1")
        options = {"http_options": {"base_url": root, "api_version": "v1"}, "vertexai": True}
        if "projects" in base:
            from google.oauth2.credentials import Credentials

            options |= {"project": "p", "location": "l", "credentials": Credentials("dummy")}
        else:
            options["api_key"] = "dummy"
        with genai.Client(**options) as client:
            client.models.generate_content(model=model, contents="Go.")
    request = Request.whole(
        f"{root}/v1{base}", BODY, dialect="gemini", model=model, platform="vertex"
    )
    assert request.url == root + provider.requests[0].target


def test_no_segment_of_a_full_name_may_change_the_path():
    with pytest.raises(ValueError, match="would change the path"):
        Request(BASE_URL, BODY, dialect="gemini", model="projects/../x", platform="vertex")


def test_the_model_may_come_from_the_body_which_then_loses_it():
    request = Request.streaming(BASE_URL, {**BODY, "model": "m", "stream": True}, dialect="gemini")
    assert (request.model, json.loads(request.content)) == ("m", BODY)
    with pytest.raises(ValueError, match="pass model="):
        Request(BASE_URL, BODY, dialect="gemini")


@pytest.mark.parametrize(
    ("platform", "header"),
    [(None, ("x-goog-api-key", "k3y")), ("vertex", ("authorization", "Bearer k3y"))],
)
def test_the_key_goes_where_the_platform_expects_it(platform, header):
    request = Request(BASE_URL, BODY, dialect="gemini", model="m", api_key="k3y", platform=platform)
    assert [each for each in request.http_headers if "k3y" in each[1]] == [header]
    assert request.url == f"{BASE_URL}/models/m{STREAM}?alt=sse"


def test_a_prompt_is_one_user_turn():
    assert find_dialect("gemini").requests.prompt("Go.") == {"contents": BODY["contents"]}


@pytest.mark.parametrize(
    ("base", "rest", "query", "model", "platform"),
    [
        ("/v1beta", f"/models/m{STREAM}", "key=k&alt=sse", "m", None),
        ("/v1beta", "/models/m%3AstreamGenerateContent", "%24alt=sse", "m", None),
        ("/v1beta", "/tunedModels/a%2Fb:generateContent", "", "a/b", None),
        ("/models/v1", "/models/m:generateContent", "", "m", None),
        (VERTEX, "/models/m@1:generateContent", "", "m@1", "vertex"),
        ("/v1/publishers/google", "/models/m:generateContent", "", "m", "vertex"),
        ("/v1/projects/p/locations/l", "/endpoints/7:generateContent", "", "7", "vertex"),
    ],
)
def test_a_call_is_known_by_its_path_whatever_its_body(base, rest, query, model, platform):
    spec = classify({}, base + rest, query)
    assert (spec.dialect, spec.model, spec.streamed) == ("gemini", model, bool(query))
    endpoint = find_dialect("gemini").requests.locate(base + rest, query)
    assert (endpoint.base_path, endpoint.platform) == (base, platform)


@pytest.mark.parametrize(
    ("method", "path", "query", "expected"),
    [
        ("POST", f"/v1beta/models/m{STREAM}", "", RequestKind.UNJUDGED),
        ("POST", f"/v1beta/models/m{STREAM}", "alt=json&b=sse", RequestKind.UNJUDGED),
        ("POST", f"/v1internal{STREAM}", "alt=sse", RequestKind.UNJUDGED),
        ("POST", "/v1internal:generateContent", "", RequestKind.UNJUDGED),
        ("UPGRADE", "/ws/GenerativeService.BidiGenerateContent", "", RequestKind.UNJUDGED_TOOLS),
        ("DELETE", "/v1beta/interactions/7", "", RequestKind.UNKNOWN),
        ("OPTIONS", "/v1beta/models/m:generateContent", "", RequestKind.HARMLESS),
        ("POST", "/v1beta/models/m:countTokens", "", RequestKind.HARMLESS),
        ("POST", "/v1beta/cachedContents", "", RequestKind.HARMLESS),
        ("POST", "/v1beta/files", "", RequestKind.UNKNOWN),
    ],
)
def test_what_can_bring_calls_and_is_not_read_is_unjudged(method, path, query, expected):
    assert classify({}, path, query, method) is expected


def test_the_body_is_read_in_either_spelling():
    functions = [
        {"name": "rm", "parameters": SCHEMA},
        {"name": "ls", "parameters_json_schema": PATH_SCHEMA},
        {"name": "now"},
    ]
    body = {
        "tools": {"function_declarations": functions},
        "toolConfig": {"functionCallingConfig": {"mode": "any"}},
        "generation_config": {"max_output_tokens": 7, "candidate_count": 2},
    }
    spec = classify(body)
    assert spec.tools == {"rm": SCHEMA, "ls": PATH_SCHEMA, "now": {}}
    assert (spec.forces_call, spec.token_caps, spec.many_choices) == (True, (7,), True)
    assert classify({"tools": [{"functionDeclarations": functions[2]}]}).tools == {"now": {}}


@pytest.mark.parametrize("invalid", [None, 1, "2", [5], {"mode": "AUTO", "candidateCount": 1}])
def test_any_other_body_asks_for_nothing(invalid):
    config = {"functionCallingConfig": invalid}
    spec = classify({"tools": invalid, "toolConfig": config, "generationConfig": invalid})
    assert (spec.tools, spec.token_caps) == ({}, ())
    assert not spec.forces_call and not spec.many_choices


def test_results_are_found_in_a_third_partys_request():
    parts = [
        {"text": "Go."},
        {"functionResponse": {"id": "c1", "response": {"result": "A"}}},
        {"function_response": {"response": {"a": 1, "b": 2}}},
    ]
    results = find_dialect("gemini").tools.find_results({"contents": [{"parts": parts}]})
    assert results == [SentResult("c1", "A"), SentResult(None, '{"a": 1, "b": 2}')]
