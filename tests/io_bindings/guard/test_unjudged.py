"""What the guard does about a request that it cannot validate, and about one that it is to skip."""

import gzip
import io
import json
import re
import tracemalloc
import warnings

import pytest
import requests

from io_bindings.guard import Unguarded, install
from io_bindings.testing import Provider
from sse_machine import Relay
from sse_machine._classifier.requests import (
    RequestKind,
    classify_request,
    classify_rpc,
    classify_sent_request,
)
from sse_machine._classifier.unvalidated import SkipList, address
from sse_machine._http import decompression
from sse_machine.testing import Answer, Turn
from tests.io_bindings.guard.libraries import ALL, GENERAL, PATH, Library, each_of
from tests.support import SECRET

HARMLESS, UNJUDGED, TOOLS, UNKNOWN = RequestKind
WITH_TOOLS = {"model": "m", "messages": [], "tools": [{}]}
TRUNCATED = Turn(Answer(tool_calls=[("wipe", {})]), marker=False)
EMPTY = Turn(b"{}", headers={"content-type": "application/json"})

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize(
    ("request_line", "body", "expected"),
    [
        *[
            ("POST /run", {key: [], "tools": [{}]}, TOOLS)
            for key in ("messages", "input", "inputs", "contents", "message")
        ],
        ("POST /run", {"request": WITH_TOOLS}, UNKNOWN),
        ("POST /run", {"messages": [], "tools": []}, UNKNOWN),
        ("POST /v1/chat", {"model": "m", "message": "Hi"}, UNJUDGED),
        ("POST /v1/chat", {"model": "m", "message": "Hi", "tools": [{}]}, TOOLS),
        ("POST /v1/chat", {"room": 7}, UNKNOWN),
        ("POST /v1beta/models/m:streamGenerateContent", {"contents": [], "tools": [{}]}, TOOLS),
        # One provider's harmless path is not another's.
        ("POST /api/generate", {"model": "m", "stream": True}, HARMLESS),
        ("POST /api/generate", WITH_TOOLS, TOOLS),
        ("POST /v1/agents/run", WITH_TOOLS, TOOLS),
        ("POST /v1/agents", {"model": "m", "tools": [{}]}, UNKNOWN),
        ("POST /v1/assistants/asst_1", {"tools": [{}]}, UNKNOWN),
        # Tools that the provider keeps.
        ("POST /v1/agents/sessions", {}, TOOLS),
        ("GET /v1/agents/sessions/s1/events", {}, TOOLS),
        ("GET /v1/agents/sessions/s1/turns/t1/items", {}, UNJUDGED),
        ("GET /v1/agents/sessions/s1/items", {}, UNJUDGED),
        ("GET /v1/agents/sessions", {}, UNKNOWN),
        ("GET /v1/sessions/s1/events/stream", {}, TOOLS),
        ("GET /v1/sessions/sesn_1/threads/t1/stream", {}, TOOLS),
        ("POST /v1/sessions/sesn_1/events", {}, TOOLS),
        ("POST /v1/sessions/s1/events", {}, UNKNOWN),
        ("POST /v1/threads/runs", {}, TOOLS),
        ("POST /ai/threads/thread_1/runs", {}, TOOLS),
        ("POST /openai/threads/t1/runs/r1/submit_tool_outputs", {}, TOOLS),
        ("GET /v1/threads/t1/runs/r1", {}, TOOLS),
        ("POST /v1/threads/t1/runs/r1/cancel", {}, UNJUDGED),
        ("POST /threads/7f3c/runs", {"assistant_id": "graph", "input": {}}, UNKNOWN),
        ("POST /v1/conversations", {"agent_id": "a", "inputs": "Hi"}, TOOLS),
        ("POST /v1/conversations/c1", {"inputs": "Hi"}, UNJUDGED),
        ("POST /v1/conversations", {"items": []}, UNKNOWN),
        ("POST /agents/a/agentAliases/b/sessions/c/text", {}, TOOLS),
        ("POST /agents/s1", {"foundationModel": "m"}, TOOLS),
        ("POST /harnesses/invoke?harnessArn=a", {}, TOOLS),
        *[
            (f"UPGRADE {target}", {}, TOOLS)
            for target in (
                *("/v1/live/sessions", "/v1/live/sessions/s1/attach", "/v1beta/interactions/live"),
                *("/v1/responses", "/v1/realtime", "/voice/realtime?model=m"),
            )
        ],
        ("UPGRADE /graphql/realtime", {}, UNJUDGED),
        ("UPGRADE /v1/realtime?intent=transcription", {}, HARMLESS),
        ("UPGRADE /v1/realtime/translations", {}, HARMLESS),
        *[
            (f"POST {path}", {**WITH_TOOLS, "stream": True}, HARMLESS)
            for path in (
                *("/utils/token_counter", "/tokenize", "/apply-template", "/v1/batches"),
                *("/v1beta/models/m:batchGenerateContent", "/v1/audio/transcriptions"),
            )
        ],
    ],
)
def test_each_request_is_classified_as_what_it_is(request_line, body, expected):
    method, path, query = re.split("[ ?]", request_line + "?")[:3]
    assert classify_request(method, "https://h", path, query, json.dumps(body).encode()) is expected


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/agents/completions", {"agent_id": "a", "messages": []}),
        ("/v2/chat", {"model": "m", "messages": []}),
        ("/v1beta/interactions", {"model": "m", "input": "Hi"}),
        ("/v1/responses/resp_1/cancel", {}),
        ("/v1beta/interactions/i1/cancel", {}),
    ],
)
def test_a_models_response_is_validated_or_reported(path, body):
    kind = classify_request("POST", "https://h", path, "", body)
    assert kind not in (HARMLESS, UNKNOWN)


@pytest.mark.parametrize(
    ("path", "has_tools", "expected"),
    [
        ("/xai_api.Chat/GetCompletionChunk", True, TOOLS),
        ("/google.cloud.aiplatform.v1.PredictionService/GenerateContent", False, UNJUDGED),
        ("/google.ai.generativelanguage.v1.GenerativeService/BidiGenerateContent", False, TOOLS),
        ("/google.ai.generativelanguage.v1.GenerativeService/CountTokens", True, HARMLESS),
    ],
)
def test_a_grpc_call_is_classified_by_its_method_and_its_tools(path, has_tools, expected):
    assert classify_rpc(path, has_tools) is expected


def test_a_relay_is_refused_for_hidden_tools():
    with pytest.raises(ValueError, match="cannot be relayed"):
        Relay.for_request("https://h/v1/threads/runs", b"{}")


def test_a_compressed_body_is_decompressed_only_as_far_as_it_can_matter(monkeypatch):
    def classify(path, content, coding="gzip"):
        return classify_sent_request(
            "POST", "https://h", path, "", gzip.compress(content, 1), coding
        )

    large = b'{"tools": [{}], "input": "%b"}' % (b"x" * 300_000)
    assert classify("/run", large) is TOOLS
    monkeypatch.setattr(decompression, "MAX_REQUEST_BYTES", 280_000)
    assert (classify("/run", large), classify("/v1/messages", large)) == (UNJUDGED, TOOLS)
    assert classify("/v1/messages/batches", large) is HARMLESS
    assert classify("/_bulk", b'{"level": "info"}\n' * 30_000) is UNKNOWN


@each_of(ALL)
def test_tools_are_refused_by_default_and_the_error_says_how_to_skip_them(library):
    with Provider(EMPTY) as provider:
        url = f"{provider.base_url}/bot{SECRET * 3}/run[1]"
        with install(), pytest.raises(Unguarded) as raised:
            library.send(f"{url}?key={SECRET}", WITH_TOOLS)
        assert provider.requests == [] and SECRET not in str(raised.value)
        with install(skip=json.loads(re.search(r"skip=(\S+)", str(raised.value))[1])):
            assert library.send(f"{url}?key={SECRET}", WITH_TOOLS) == b"{}"


def test_each_host_gets_one_warning_that_names_it():
    with Provider(EMPTY) as one, Provider(EMPTY) as two, install():
        urls = [one.base_url + "/a", two.base_url + "/b", one.base_url + "/c"]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default", RuntimeWarning)  # which shows each text once
            for url in urls:
                Library("requests").send(url.replace("//", f"//user:{SECRET}@"), {"stream": True})
    assert [str(each.message).split()[6][:-1] for each in caught] == urls[:2]


@each_of(ALL)
def test_a_skipped_request_is_neither_validated_nor_counted(library):
    with Provider(TRUNCATED) as provider, install(skip=["*/mine/*"]) as installed:
        assert b"wipe" in library.send(f"{provider.base_url}/mine{PATH}")
        assert installed.judged == 0
        library.rejected(f"{provider.base_url}{PATH}?next=/mine/")
    assert installed.judged == 1


def test_each_attempt_is_counted(no_backoff):
    with Provider(TRUNCATED) as provider, install(retries=2) as installed:
        Library("httpx2").rejected(provider.base_url + PATH)
    assert installed.judged == 3


@pytest.mark.parametrize(
    ("pattern", "origin", "fits"),
    [
        ("https://h/v1/*", "https://u:p@H:443", True),
        ("https://h:443/*", "https://h", True),
        ("https://h/*", "https://h:8443", False),
        ("https://h/*", "https://h@other", False),
        ("https://h", "https://h", False),
        ("http://[::1]:8/v1/run", "http://[::1]:8", True),
    ],
)
def test_a_pattern_matches_the_full_url_however_its_host_is_written(pattern, origin, fits):
    assert SkipList([pattern]).fits(origin, "/v1/run") is fits


@pytest.mark.parametrize("patterns", ["https://h/*", 5, [5], ["example.com/*"]])
def test_patterns_that_cannot_mean_what_was_meant_are_refused(patterns):
    with pytest.raises((TypeError, ValueError), match="skip"):
        install(skip=patterns)


def test_a_path_stays_text_in_a_message():
    assert address("https://h", '/a%2F\x1b[2J"\n') == "https://h/a%2F%1B%5B2J%22%0A"


@each_of(GENERAL)
@pytest.mark.parametrize(
    ("first", "options"), [(b"From: me", {}), (b'{"model": ', {"skip": ["*/messages"]})]
)
def test_an_upload_on_a_models_path_continues_chunk_by_chunk(library, first, options):
    with Provider(EMPTY) as provider, install(**options):
        library.send(provider.base_url + "/users/me/messages", [first, b"and the rest"])
    (request,) = provider.requests
    assert request.content == first + b"and the rest"
    assert request.headers["transfer-encoding"] == "chunked"


def test_a_file_that_is_no_json_is_sent_as_a_file():
    with Provider(EMPTY) as provider, install():
        file = io.BytesIO(b"From: me" * 99)
        assert requests.post(provider.base_url + "/messages", data=file).request.body is file
    assert provider.requests[0].content == b"From: me" * 99


def test_compressed_logs_are_not_buffered_in_memory():
    logs = gzip.compress(b'{"stream": "stdout"}\n' * 500_000, 1)
    tracemalloc.start()
    try:
        assert classify_sent_request("POST", "https://h", "/_bulk", "", logs, "gzip") is UNKNOWN
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


@each_of(GENERAL)
def test_a_chunked_model_call_on_an_unknown_path_is_refused_before_its_response_is_read(library):
    content = json.dumps(WITH_TOOLS, indent=1).encode()
    with Provider(EMPTY) as provider, install():
        with pytest.raises(Unguarded, match="belongs to no dialect"):
            library.send(provider.base_url + "/run", [b"", content[:9], content[9:]])
        assert library.received == b""
        lines = [json.dumps(WITH_TOOLS).encode() + b"\n"] * 3  # as in a training set
        assert library.send(provider.base_url + "/run", lines) == b"{}"
    assert [each.content for each in provider.requests] == [content, b"".join(lines)]
    assert {each.headers["transfer-encoding"] for each in provider.requests} == {"chunked"}


@each_of(["httpx2", "aiohttp", "requests", "urllib3", "urllib"])
def test_a_model_call_from_a_file_on_an_unknown_path_is_refused(library):
    content = json.dumps(WITH_TOOLS).encode()
    with Provider(EMPTY) as provider, install(), pytest.raises(Unguarded):
        library.send(provider.base_url + "/run", io.BytesIO(content))
    assert provider.requests[0].content == content


def test_chunked_json_that_is_too_large_to_inspect_is_reported(monkeypatch):
    monkeypatch.setattr(decompression, "MAX_REQUEST_BYTES", 8)
    with Provider(EMPTY) as provider, install(), pytest.warns(RuntimeWarning, match="too large"):
        requests.post(provider.base_url + "/run", data=iter([b'{"a": ', b"1234", b"}"]))
    assert provider.requests[0].content == b'{"a": 1234}'
