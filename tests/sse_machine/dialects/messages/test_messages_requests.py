"""Messages requests on Anthropic's own API, on Bedrock and on Vertex."""

import json

import pytest

from sse_machine import Request, ToolCall, ToolKind
from sse_machine._classifier.requests import describe_request
from sse_machine._dialects import find_dialect, find_dialect_by_path
from sse_machine._dialects.tool_format import Function, SentResult, ToolResult

BASE = "https://cloud.example/base"
ARN = "arn:aws:bedrock:us-east-1:1:profile/claude"
ENCODED_ARN = "arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aprofile%2Fclaude"
ON_BEDROCK = {"anthropic_version": "bedrock-2023-05-31"}
ON_VERTEX = {"anthropic_version": "vertex-2023-10-16"}


@pytest.mark.parametrize(
    ("build", "platform", "model", "path", "sent", "accept"),
    [
        (
            Request.streaming,
            "bedrock",
            ARN,
            f"/model/{ENCODED_ARN}/invoke-with-response-stream",
            ON_BEDROCK,
            "application/vnd.amazon.eventstream",
        ),
        (Request.whole, "bedrock", "c", "/model/c/invoke", ON_BEDROCK, "application/json"),
        (
            Request.streaming,
            "vertex",
            "c@1?",
            "/models/c@1%3F:streamRawPredict",
            {**ON_VERTEX, "stream": True},
            "text/event-stream",
        ),
        (
            Request.whole,
            "vertex",
            "c",
            "/models/c:rawPredict",
            {**ON_VERTEX, "stream": False},
            "application/json",
        ),
    ],
)
@pytest.mark.parametrize("is_in_body", [False, True])
def test_a_platform_has_the_model_in_its_path(
    build, platform, model, path, sent, accept, is_in_body
):
    body, options = ({"model": model}, {}) if is_in_body else ({}, {"model": model})
    request = build(BASE, body, dialect="messages", platform=platform, api_key="k", **options)
    assert (request.url, json.loads(request.content)) == (BASE + path, sent)
    headers = dict(request.http_headers)
    assert (headers["authorization"], headers["accept"]) == ("Bearer k", accept)
    assert not {"x-api-key", "anthropic-version"} & headers.keys()

    spec = describe_request(
        "https://cloud.example", "", *find_dialect_by_path("/base" + path), sent
    )
    assert (spec.dialect, spec.base_url) == ("messages", BASE)
    assert (spec.model, spec.streamed) == (model, request.streamed)
    assert find_dialect_by_path(path)[1].platform == platform


def test_anthropics_own_api_has_its_version_and_key_in_headers():
    request = Request.streaming(BASE, {}, dialect="messages", model="c", api_key="k")
    assert request.url == f"{BASE}/messages"
    assert json.loads(request.content) == {"model": "c", "stream": True}
    assert {("x-api-key", "k"), ("anthropic-version", "2023-06-01")} < set(request.http_headers)


@pytest.mark.parametrize("action", ["invoke", "converse"])
def test_a_base_path_may_look_like_the_path_of_a_model(action):
    _, endpoint = find_dialect_by_path(f"/model/gateway/model/m/{action}")
    assert (endpoint.base_path, endpoint.model) == ("/model/gateway", "m")


def test_a_schema_that_is_no_object_declares_nothing():
    body = {"tools": [{"name": "odd", "input_schema": "text"}]}
    assert find_dialect("messages").requests.declared_tools(body) == {"odd": None}


def test_the_callers_own_version_is_kept():
    body = {"anthropic_version": "next"}
    request = Request.whole(BASE, body, dialect="messages", model="c", platform="bedrock")
    assert json.loads(request.content) == body


@pytest.mark.parametrize(
    ("model", "expected_message"), [(None, "pass model="), (".", "path"), ("..", "path")]
)
@pytest.mark.parametrize("platform", ["bedrock", "vertex"])
def test_a_model_that_cannot_stand_in_a_path(model, expected_message, platform):
    with pytest.raises(ValueError, match=expected_message):
        Request(BASE, {}, dialect="messages", model=model, platform=platform)


@pytest.mark.parametrize(
    "path", ["/model/a/b/invoke", "/models/m:rawPredict", "/models/m%3AstreamRawPredict"]
)
def test_other_families_on_a_platforms_path_are_not_ours(path):
    found = find_dialect_by_path(path)
    assert describe_request("", "", *found, {"messages": [], "tools": []}) is None
    assert describe_request("", "", *found, {"anthropic_version": None})


@pytest.mark.parametrize(
    ("path", "is_unvalidated"),
    [
        ("/v1/messages/count_tokens", False),
        ("/model/m/count-tokens", False),
        ("/anthropic/models/count-tokens:rawPredict", False),
        ("/jobs/1/invoke", None),
        ("/endpoints/1:rawPredict", None),
        ("/model/m/invoke-with-response-stream", True),
        ("/models/m:streamRawPredict", True),
    ],
)
def test_paths_whose_responses_are_not_validated(path, is_unvalidated):
    assert find_dialect("messages").requests.is_unvalidated("POST", path) is is_unvalidated
    assert bool(find_dialect_by_path(path)) is bool(is_unvalidated)


@pytest.mark.parametrize(("kind", "forces"), [("any", True), ("tool", True), ("auto", False)])
def test_a_forced_call(kind, forces):
    spec = describe_request(
        "", "", *find_dialect_by_path("/messages"), {"tools": 5, "tool_choice": {"type": kind}}
    )
    assert spec.forces_call is forces


def test_the_smallest_prompt_has_the_token_cap_that_the_api_demands():
    messages = [{"role": "user", "content": "Hi"}]
    assert find_dialect("messages").requests.prompt("Hi") == {
        "messages": messages,
        "max_tokens": 4096,
    }


def test_functions_are_declared_with_their_schema():
    functions = [
        Function("rm", "Remove.", {"type": "object"}, strict=True),
        Function("now", "", {}),
    ]
    assert find_dialect("messages").tools.declare(functions) == [
        {
            "name": "rm",
            "description": "Remove.",
            "input_schema": {"type": "object"},
            "strict": True,
        },
        {"name": "now", "input_schema": {}},
    ]


def test_results_go_in_one_message_and_name_their_toolset():
    tools = find_dialect("messages").tools
    own = ToolCall("c1", "rm", ToolKind.FUNCTION, {}, "{}")
    toolset_call = ToolCall("c2", "click", ToolKind.FUNCTION, {}, "{}", "browser")
    messages = tools.results([ToolResult(own, "Yes."), ToolResult(toolset_call, "No.", True)])
    first = {"type": "tool_result", "tool_use_id": "c1", "content": "Yes."}
    second = {**first, "tool_use_id": "c2", "content": "No."}
    second |= {"toolset_name": "browser", "is_error": True}
    assert messages == [{"role": "user", "content": [first, second]}]
    body = {"messages": [{"content": "Hi"}, {"content": [{"type": "text"}]}, *messages]}
    assert tools.find_results(body) == [SentResult("c1", "Yes."), SentResult("c2", "No.")]
    assert tools.results([]) == []
