"""The gateway of the page on embedding, under uvicorn."""

import pytest

from io_bindings.testing import Provider
from sse_machine.testing import Answer, Turn
from tests.io_bindings.proxy.support import build_model_request, get_root_url
from tests.io_bindings.proxy.test_model_calls import MODES, contains_call, parse_response
from tests.project.test_docs import blocks
from tests.support import ALL_DIALECTS, CALLS, get_tool_calls

ANSWER = Answer("On it.", tool_calls=CALLS, piece_size=16)


@pytest.fixture(scope="module")
def gateway():
    [code] = [code for _, code in blocks("embed") if "Starlette(" in code]
    exec(code, namespace := {})
    return namespace


@pytest.fixture
def start_gateway(host, gateway):
    def start_gateway(provider):
        gateway["UPSTREAM"], host.app = get_root_url(provider), gateway["app"]
        return host.url

    yield start_gateway
    assert host.errors == []


@pytest.mark.parametrize("dialect", ALL_DIALECTS)
@MODES
def test_a_valid_response_arrives_and_each_malformed_one_is_an_error(
    start_gateway, http, dialect, streamed
):
    forms = ANSWER.damaged(dialect, streamed=streamed)
    turns = [Turn(ANSWER, marker=False, ending="dirty"), *(Turn(form.body) for form in forms)]
    with Provider(Turn(ANSWER, gzip=True), *turns) as provider:
        arguments = build_model_request(start_gateway(provider), dialect, streamed)
        verdict = parse_response(http.post(**arguments), dialect, streamed)
        assert (verdict.text, get_tool_calls(verdict)) == (ANSWER.text, CALLS)
        for _ in turns:
            response = http.post(**arguments)
            assert not contains_call(response) and b"sse-machine: " in response.content
            is_error = parse_response(response, dialect, streamed).failure == "provider_error"
            assert response.is_error or is_error


def test_errors_and_other_requests_are_forwarded_and_an_unjudged_one_is_refused(
    start_gateway, http
):
    with Provider(Turn(b"Slow down.", status=429), Turn(b"{}")) as provider:
        url = start_gateway(provider)
        response = http.post(**build_model_request(url))
        assert (response.status_code, response.text) == (429, "Slow down.")
        assert http.post(f"{url}/v1/embeddings", json={"input": "x"}).text == "{}"
        assert http.post(f"{url}/elsewhere", json={"tools": [{}]}).status_code == 400
    assert len(provider.requests) == 2
