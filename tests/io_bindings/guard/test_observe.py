"""An observing guard changes nothing that a program sees, under every library."""

import gzip
import json
import urllib.request
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from http.client import IncompleteRead

import httpx
import openai
import pytest
import requests
import urllib3

from io_bindings import Ledger
from io_bindings.guard import guard, install
from io_bindings.testing import Provider
from sse_machine import Timeouts
from sse_machine._stored.capture import read_capture
from sse_machine.testing import Answer, Turn
from tests.io_bindings.guard.libraries import ALL, NON_STREAMING, PATH, STREAM, Library, each_of
from tests.io_bindings.guard.test_retrieved import stored
from tests.support import BODY, REFUSING_URL

ANSWER = Answer("On it.", tool_calls=[("wipe", {})])
CASES = [
    (STREAM, Turn(ANSWER), None),
    (STREAM, Turn(ANSWER, marker=False), "missing_end_marker"),
    (STREAM, Turn(ANSWER, marker=False, ending="dirty", pace=0.002), "read_error"),
    (STREAM, Turn([b"data: x\n\ndata: {}\n\n", b"data: more\n\n"], pace=0.01), "invalid_frame"),
    (STREAM, Turn([ANSWER.stream(), b": more\n\n"], ending="dirty", pace=0.01), None),
    (STREAM, Turn(status=429), "http_status"),
    (NON_STREAMING, Turn(ANSWER, framing="length"), None),
    (NON_STREAMING, Turn(ANSWER, marker=False), "invalid_frame"),
    (NON_STREAMING, Turn(ANSWER, framing="length", gzip=True), None),
]


def outcome(library, url, body, method="POST"):
    error = None
    try:
        library.send(url, body, method=method)
    except Exception as raised:
        error = type(raised)
    headers = [library.headers.get(name) for name in ("content-encoding", "content-length")]
    return library.status, headers, library.received, error


@each_of(ALL)
def test_each_response_is_validated_and_passes_unchanged(library, tmp_path):
    verdicts = []
    options = {"retries": 2, "hold": "all", "timeouts": Timeouts(total=1e-9), "contracts": ()}
    with Provider(*(turn for _, turn, _ in CASES for _ in "12")) as provider:
        for body, _, _ in CASES:
            unguarded = outcome(library, provider.base_url + PATH, body)
            with install(
                observe=True, on_verdict=verdicts.append, record_rejected=tmp_path, **options
            ):
                assert outcome(library, provider.base_url + PATH, body) == unguarded
    failures = [failure for _, _, failure in CASES]
    assert [verdict.failure for verdict in verdicts] == failures
    captures = [read_capture(path.read_bytes()) for path in sorted(tmp_path.iterdir())]
    assert [each.replay((), each.policy).failure for each in captures] == [*filter(None, failures)]


@each_of(ALL)
def test_a_retrieved_job_keeps_its_calls(library):
    cases = [
        ("GET", "/responses/1", stored("responses", status="in_progress")),
        ("GET", "/responses/1", replace(stored("responses", status="failed"), gzip=True)),
        ("POST", "/interactions/1/cancel", stored("interactions", status="cancelled")),
        ("GET", "/responses/1?stream=true", Turn(ANSWER.stream("responses")[:-40])),
    ]
    with Provider(*(turn for _, _, turn in cases for _ in "12")) as provider:
        for method, path, _ in cases:
            request = library, provider.base_url + path, None, method
            unguarded = outcome(*request)
            with install(observe=True) as installed:
                assert (outcome(*request), installed.judged) == (unguarded, 1)


@pytest.mark.parametrize("decodes", [False, True])
def test_gzip_is_decoded_only_for_a_program_that_asks(decodes):
    def read(url):
        with urllib3.PoolManager() as pools:
            post = partial(pools.request, "POST", url, body=json.dumps(NON_STREAMING))
            return [
                post(decode_content=decodes).data,
                b"".join(post(preload_content=False).stream(decode_content=decodes)),
                requests.post(url, json=NON_STREAMING, stream=True).raw.read(
                    decode_content=decodes
                ),
            ]

    with Provider(Turn(ANSWER, gzip=True)) as provider, install(observe=True):
        bodies = read(provider.base_url + PATH)
    assert [each if decodes else gzip.decompress(each) for each in bodies] == [
        ANSWER.document()
    ] * 3


@each_of(ALL)
def test_a_failed_connection_is_the_librarys_own_error(library):
    url, errors = f"{REFUSING_URL}/v1{PATH}", []
    for observe in (False, True):
        with (
            install(observe=True) if observe else nullcontext(),
            pytest.raises(Exception) as raised,
        ):
            library.send(url)
        errors.append(raised.type)
    assert errors[0] is errors[1]


def test_urllib_still_notices_a_short_body():
    with Provider(Turn(ANSWER, ending="short_length")) as provider, install(observe=True):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        response = opener.open(provider.base_url + PATH, b'{"model": "m"}')
        with response, pytest.raises(IncompleteRead):
            response.read()


def test_nothing_is_refused_or_stopped(tmp_path, caplog):
    library = Library("httpx")
    with Provider(Turn(ANSWER, marker=False)) as provider, Ledger(tmp_path / "calls.db") as ledger:
        url = provider.base_url + PATH
        with install(ledger=ledger, run_id="stopped"):
            library.rejected(url)
        for run_id in ("stopped", "new", "new"):
            with install(observe=True, ledger=ledger, run_id=run_id):
                assert b"wipe" in library.send(url)
        assert [each.observed for each in ledger.records()] == [False, True, True, True]
        assert ledger.resume("stopped") and not ledger.resume("new")
        ledger.close()
        with install(observe=True, ledger=ledger, unjudged="refuse"):
            assert b"wipe" in library.send(url)
            with pytest.warns(RuntimeWarning, match="unguarded"):
                library.send(f"{provider.base_url}/unknown", BODY)
    assert "only observes this process, and protects nothing" in caplog.text


def test_an_enforcing_guard_saves_each_rejected_attempt(tmp_path, no_backoff):
    options = {"retries": 1, "hold": "all", "record_rejected": tmp_path}
    with Provider(Turn(ANSWER, marker=False)) as provider, install(**options):
        Library("httpx").rejected(provider.base_url + PATH)
    assert [read_capture(path.read_bytes()).attempts for path in sorted(tmp_path.iterdir())] == [
        1,
        2,
    ]


def test_an_sdk_gets_the_malformed_call_from_an_observing_client():
    verdicts = []
    with Provider(Turn(ANSWER, marker=False)) as provider:
        client = guard(httpx.Client(), observe=True, on_verdict=verdicts.append)
        with openai.OpenAI(base_url=provider.base_url, api_key="k", http_client=client) as sdk:
            with sdk.chat.completions.stream(model="m", messages=[]) as stream:
                message = stream.get_final_completion().choices[0].message
            assert message.tool_calls[0].function.name == "wipe"
    assert [verdict.failure for verdict in verdicts] == ["missing_end_marker"]
