"""`install` under each HTTP library: what it validates, what it ignores, and how it attaches."""

import asyncio
import gzip
import importlib
import io
import json
import pickle
import subprocess
import sys
import time
import types
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.machinery import SourceFileLoader

import aiohttp
import httpx2
import pytest
import requests
from websockets.client import ClientProtocol
from websockets.exceptions import InvalidHandshake
from websockets.uri import parse_uri

from benchmarks.agents.clients import no_trust
from io_bindings import Ledger, RunStopped
from io_bindings._guard.patching import ImportWatch
from io_bindings.guard import Unguarded, guard, install
from io_bindings.testing import Provider
from sse_machine import Policy, StreamRejected, Timeouts
from sse_machine.testing import Answer, Turn
from tests.io_bindings.guard.libraries import (
    ALL,
    GENERAL,
    NON_STREAMING,
    PATH,
    STREAM,
    Library,
    each_of,
)

ANSWER = Answer("On it.", tool_calls=[("wipe", {"path": "/a"})])
TRUNCATED = Turn(ANSWER, marker=False)
JSON = {"content-type": "application/json"}
HTTPX2 = Library("httpx2")

pytestmark = [
    pytest.mark.usefixtures("no_keep_alives"),
    pytest.mark.filterwarnings("error:a request is passing unguarded"),
]


@pytest.fixture
def verdicts():
    with install(on_verdict=(seen_verdicts := []).append):
        yield seen_verdicts


@each_of(ALL)
@pytest.mark.parametrize("body", [STREAM, NON_STREAMING], ids=["streaming", "non-streaming"])
def test_a_valid_response_is_delivered_however_it_is_framed(library, body, verdicts):
    expected = ANSWER.stream() if body is STREAM else ANSWER.document()
    forms = [{}, {"framing": "length"}, {"framing": "close"}, {"framing": "length", "gzip": True}]
    with Provider(*(Turn(ANSWER, **form) for form in forms)) as provider:
        for _ in forms:
            assert library.send(provider.base_url + PATH, body) == expected
            assert "content-encoding" not in library.headers
            assert library.headers.get("content-length") in (None, str(len(expected)))
    assert [verdict.state for verdict in verdicts] == ["released"] * len(forms)


@each_of(ALL)
@pytest.mark.parametrize("body", [STREAM, NON_STREAMING], ids=["streaming", "non-streaming"])
def test_a_truncated_response_is_rejected_however_it_ends(library, body, verdicts):
    forms = [{}, {"ending": "dirty"}, {"ending": "short_length"}, {"framing": "close"}]
    turns = [Turn(ANSWER, cut_at_byte=-20, **form) for form in forms]
    with Provider(*turns) as provider:
        assert [library.rejected(provider.base_url + PATH, body) for _ in turns] == verdicts


@each_of(GENERAL)
def test_another_encoding_is_decoded_by_the_library_and_validated(library, verdicts):
    bodies = ANSWER.stream(), ANSWER.stream()[:-14]
    turns = [Turn(zlib.compress(each), headers={"content-encoding": "deflate"}) for each in bodies]
    with Provider(*turns) as provider:
        assert library.send(provider.base_url + PATH) == ANSWER.stream()
        assert library.rejected(provider.base_url + PATH).failure == "missing_end_marker"


@each_of(ALL)
def test_text_passes_at_once_and_closing_is_one_cancelled_verdict(library, verdicts):
    with Provider(Turn(ANSWER, marker=False, ending="stall")) as provider:
        assert b"assistant" in library.send(provider.base_url + PATH, close_early=True)
    assert [verdict.failure for verdict in verdicts] == ["cancelled"]


@each_of(ALL)
def test_a_truncated_non_streaming_text_is_rejected_and_an_error_status_is_not(library, verdicts):
    half = Answer("Only text.").document()[:-20]
    with Provider(Turn(half), Turn(half, ending="dirty"), Turn(b"no", status=429)) as provider:
        for _ in range(2):
            library.rejected(provider.base_url + PATH, NON_STREAMING)
            assert library.received == b""
        assert (library.send(provider.base_url + PATH, NON_STREAMING), library.status) == (
            b"no",
            429,
        )
    assert [each.failure for each in verdicts] == ["invalid_frame", "read_error", "http_status"]


@each_of(GENERAL)
def test_a_request_in_chunks_or_compressed_is_validated(library, verdicts):
    content = json.dumps(STREAM).encode()
    with Provider(Turn(ANSWER.stream()[:-14])) as provider:
        url = provider.base_url + PATH
        library.rejected(url, [content[:9], content[9:]])
        members = gzip.compress(content[:9]) + gzip.compress(content[9:])
        library.rejected(url, members, headers={"content-encoding": "gzip"})
    assert provider.requests[0].content == content


@each_of(ALL)
def test_what_is_no_model_call_passes_untouched_and_unbuffered(library, verdicts):
    with Provider(Turn(b'{"tool_calls": [', headers=JSON, ending="stall")) as provider:
        for method, path, body in [
            ("GET", "/files/1/content", None),
            ("POST", "/embeddings", {"model": "m", "input": "x"}),
            ("POST", "/messages/batches", {"requests": [{"params": STREAM}]}),
            ("POST", "/threads/1/messages", {"role": "user", "content": "Hi"}),
        ]:
            url = provider.base_url + path
            assert library.send(url, body, method=method, close_early=True) == b'{"tool_calls": ['
    assert verdicts == []


@each_of(["httpx2", "httpx2 on asyncio", "aiohttp", "requests"])
def test_an_upload_is_not_buffered(library, verdicts):
    with Provider(Turn(b"{}", headers=JSON)) as provider:
        library.send(provider.base_url + "/files", [b"one", b"two"])
    assert provider.requests[0].headers["transfer-encoding"] == "chunked"


@each_of(ALL)
def test_what_cannot_be_validated_is_warned_of_passed_or_refused(library):
    with Provider(Turn(b"data: x\n\n")) as provider:
        url = provider.base_url + "/elsewhere"
        with install(), pytest.warns(RuntimeWarning, match="unguarded") as caught:
            assert library.send(url) == library.send(url, {}) == b"data: x\n\n"
        assert len([each for each in caught if each.category is RuntimeWarning]) == 1
        with install(unjudged="pass"):
            assert library.send(url) == b"data: x\n\n"
        provider.requests.clear()
        with install(unjudged="refuse"):
            # Only the response shows the last one, so that one is sent.
            for target, method, body in [
                (url, "POST", {"tools": [{}]}),
                (provider.base_url + "/chat/completions/c_1", "GET", None),
                (url, "POST", {}),
            ]:
                with pytest.raises(Unguarded) as raised:
                    library.send(target, body, method=method)
                assert library.received == b""
            assert library.send(url, None, method="GET") == b"data: x\n\n"  # some other feed
    assert [request.content for request in provider.requests] == [b"{}", b""]
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


@each_of(GENERAL)
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/chat", {"model": "m", "messages": []}),
        ("/conversations/7/messages", {"text": "Hi", "stream": True}),
        ("/conversations/7/messages", {"messages": []}),
    ],
)
def test_a_web_apps_own_route_works_as_unguarded(library, path, body, tmp_path):
    events = b'event: message\ndata: {"type": "text-delta"}\n\ndata: [DONE]\n\n'
    responses = [
        ("text/event-stream", events),
        ("text/plain", b"Hello"),
        ("application/json", b'{\n "reply": "Hello"\n}'),
    ]
    turns = [Turn(each, headers={"content-type": label}, gzip=True) for label, each in responses]
    turns += Turn(b"Hel", ending="stall"), Turn(b"Hel", ending="dirty"), Turn(status=202)
    options = {"retries": 1, "hold": "all", "policy": Policy.strict()}
    with (
        Ledger(tmp_path / "calls.db") as ledger,
        install(ledger=ledger, on_verdict=(seen_verdicts := []).append, **options),
        Provider(*turns) as provider,
    ):
        url = provider.base_url + path
        for _, content in responses:
            assert library.send(url, body) == content
        assert library.send(url, body, close_early=True) == b"Hel"
        with pytest.raises(Exception) as raised:
            library.send(url, body)
        assert not isinstance(raised.value, StreamRejected | RunStopped)
        assert (library.send(url, body), library.status) == (b"", 202)
    assert len(provider.requests) == len(seen_verdicts) == len(turns)
    assert {verdict.failure for verdict in seen_verdicts[:3]} == {"not_event_stream"}


@pytest.mark.parametrize("label", ["application/x-ndjson", "text/plain", "text/event-stream"])
def test_ollamas_response_is_validated_whatever_its_label(label, verdicts):
    truncated = Turn(ANSWER.events("ollama")[:-1], headers={"content-type": label})
    with Provider(truncated) as provider:
        HTTPX2.rejected(provider.base_url + "/api/chat", {"messages": []})


@each_of(ALL)
@pytest.mark.parametrize("body", [STREAM, NON_STREAMING], ids=["streaming", "non-streaming"])
def test_an_empty_response_is_retried_on_request(library, body, no_backoff):
    turns = Answer(), Answer("\n\n", piece_size=1), ANSWER
    with (
        install(
            retries=2, policy=Policy(require_answer=True), on_verdict=(seen_verdicts := []).append
        ),
        Provider(*turns) as provider,
    ):
        received = library.send(provider.base_url + PATH, body)
    assert received == (ANSWER.stream() if body is STREAM else ANSWER.document())
    assert (seen_verdicts[-1].attempts, len(provider.requests)) == (3, 3)


def test_a_payload_that_only_aiohttp_can_read_does_not_pass_silently():
    async def post(url, data):
        async with aiohttp.ClientSession() as session, session.post(url, data=data) as response:
            return await response.read()

    with install(unjudged="refuse"), Provider(Turn(b"{}", headers=JSON)) as provider:
        url, form = provider.base_url + "/messages", aiohttp.MultipartWriter("form-data")
        form.append("Hi")
        assert asyncio.run(post(url, form)) == b"{}"
        with pytest.raises(Unguarded):
            asyncio.run(
                post(url, aiohttp.BytesIOPayload(io.BytesIO(json.dumps(NON_STREAMING).encode())))
            )


def test_a_websocket_to_a_model_is_not_opened_silently():
    with install(unjudged="refuse"):
        assert ClientProtocol(parse_uri("ws://127.0.0.1/chat")).connect()
        with pytest.raises(Unguarded):
            ClientProtocol(parse_uri("ws://127.0.0.1/v1/responses")).connect()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_legacy_websocket_to_a_model_is_not_opened_silently():
    from websockets.legacy import client as legacy  # importing it warns

    async def connect(url):
        await legacy.connect(url.replace("http", "ws"))

    with Provider(Turn(status=404)) as provider, install():
        with pytest.raises(Unguarded):
            asyncio.run(connect(provider.base_url + "/responses"))
        with pytest.raises(InvalidHandshake):
            asyncio.run(connect(provider.base_url + "/prices"))
    assert len(provider.requests) == 1


@each_of(ALL)
def test_the_requests_token_cap_reaches_the_validator(library, verdicts):
    with Provider(ANSWER) as provider:
        url = provider.base_url + PATH
        assert library.rejected(url, {**STREAM, "max_tokens": 5}).failure == "truncated_by_provider"
        assert library.send(url, {**STREAM, "max_tokens": 6}) == ANSWER.stream()


def test_truncated_code_is_rejected_where_text_matters():
    limited = Answer("os.remove(", hit_token_limit=True)
    with Provider(limited) as provider:
        for body in STREAM, NON_STREAMING:
            with install():
                assert b"os.remov" in HTTPX2.send(provider.base_url + PATH, body)
            with install(policy=Policy(require_complete_text=True)):
                verdict = HTTPX2.rejected(provider.base_url + PATH, body)
            assert verdict.failure == "truncated_by_provider"


@each_of(["httpx2", "aiohttp"])
@pytest.mark.parametrize("cause", ["progress", "total"])
def test_a_stream_of_pings_times_out(library, cause, monkeypatch):
    monkeypatch.setattr("io_bindings._guard.request_filter.clock", time.monotonic)
    turn = Turn([b": busy\n\n"] * 3000, pace=0.01)
    with Provider(turn) as provider, install(timeouts=Timeouts(**{cause: 0.05})):
        verdict = library.rejected(provider.base_url + PATH)
    assert (verdict.failure, verdict.cause) == ("timeout", cause)


def test_a_non_streaming_request_stops_its_run_only_when_its_response_is_rejected(tmp_path):
    turns = Turn(status=429), ANSWER, Turn(ANSWER, cut_at_byte=-5)
    with (
        Ledger(tmp_path / "calls.db") as ledger,
        install(ledger=ledger, run_id="r"),
        Provider(*turns) as provider,
    ):
        url = provider.base_url + PATH
        HTTPX2.send(url, NON_STREAMING)
        assert HTTPX2.send(url, NON_STREAMING) == ANSWER.document()
        HTTPX2.rejected(url, NON_STREAMING)
        with pytest.raises(RunStopped):
            HTTPX2.send(url, NON_STREAMING)
        failures = [record.failure for record in ledger.records()]
    assert failures == ["http_status", None, "invalid_frame"]


@pytest.mark.parametrize("is_own", [False, True], ids=["install", "guard"])
@pytest.mark.parametrize("hook_reads", [False, True])
@pytest.mark.parametrize("body", [STREAM, NON_STREAMING], ids=["streaming", "non-streaming"])
def test_elapsed_is_known_even_if_a_hook_has_read_the_response(is_own, hook_reads, body, verdicts):
    hooks = {"response": [httpx2.Response.read] * hook_reads}
    client = httpx2.Client(verify=no_trust(), event_hooks=hooks)
    turns = ANSWER, Turn(ANSWER, cut_at_byte=-20)
    with guard(client) if is_own else client, Provider(*turns) as provider:
        response = client.post(provider.base_url + PATH, json=body)
        with pytest.raises(StreamRejected):
            client.post(provider.base_url + PATH, json=body)
    assert b"wipe" in response.content and response.elapsed.total_seconds() > 0
    assert len(verdicts) == (0 if is_own else 2)  # a client's own guard wins


@pytest.mark.parametrize(
    ("target", "headers", "is_signed"),
    [
        ("", {"authorization": "Bearer key"}, False),
        ("", {"authorization": "AWS4-HMAC-SHA256 Credential=x"}, True),
        ("", {"signature-input": "sig=()"}, True),
        ("?X-Amz-Signature=1", {}, True),
    ],
)
def test_a_signed_request_keeps_its_headers(target, headers, is_signed, verdicts):
    with Provider(ANSWER) as provider:
        HTTPX2.send(provider.base_url + PATH + target, headers=headers)
    assert ("deflate" in provider.requests[0].headers["accept-encoding"]) == is_signed


def test_the_latest_options_are_in_force_and_uninstalling_restores_the_library():
    before, first, second = dict(vars(httpx2.Client)), [], []
    with Provider(ANSWER) as provider:
        outer, inner = install(on_verdict=first.append), install(on_verdict=second.append)
        for installed in inner, outer, outer:
            HTTPX2.send(provider.base_url + PATH)
            installed.uninstall()
    assert (len(first), len(second), dict(vars(httpx2.Client))) == (1, 1, before)


def test_uninstalling_leaves_a_tracers_later_patch_working(monkeypatch):
    kind, traced = requests.Session, []
    monkeypatch.setattr(kind, "send", kind.send)
    with install():
        ours = kind.send
        kind.send = lambda *given, **options: traced.append(1) or ours(*given, **options)
    with Provider(TRUNCATED) as provider:
        assert b"wipe" in Library("requests").send(provider.base_url + PATH)
    assert traced == [1]


def test_a_version_that_cannot_be_patched_is_warned_of(monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", types.ModuleType("aiohttp"))
    with pytest.warns(RuntimeWarning, match="this version of aiohttp is unguarded"):
        install().uninstall()


def test_every_thread_is_guarded(verdicts):
    with Provider(TRUNCATED) as provider, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: Library(name).rejected(provider.base_url + PATH), ALL * 2))
    assert len(verdicts) == 2 * len(ALL)


def test_a_model_call_made_by_a_hook_is_validated_in_its_own_right(verdicts):
    with Provider(TRUNCATED, ANSWER) as provider:
        url = provider.base_url + PATH
        hooks = {"request": [lambda _: Library("requests").rejected(url, {**STREAM, "n": 1})]}
        with httpx2.Client(verify=no_trust(), event_hooks=hooks) as client:
            client.post(url, json=STREAM)
    assert [verdict.ok for verdict in verdicts] == [False, True]


def test_each_way_to_give_aiohttp_a_body_and_to_read_its_response_is_guarded(verdicts):
    content = json.dumps(STREAM).encode()
    bodies = [content.decode(), bytearray(content), io.BytesIO(content)]
    bodies.append(aiohttp.BytesPayload(content))

    async def reads_first(response):
        await response.read()

    async def run(base_url):
        async with aiohttp.ClientSession(base_url + "/") as session:
            for options in [
                *({"data": body} for body in bodies),
                {"json": STREAM, "params": {"v": "1"}},
                {"json": STREAM, "raise_for_status": reads_first},
            ]:
                async with session.post(PATH[1:], **options) as response:
                    for read in response.content.read, response.text, response.content.readline:
                        with pytest.raises((StreamRejected, aiohttp.ClientConnectionError)):
                            await read()
            with pytest.raises(TypeError):
                await session.post(5)

    with Provider(TRUNCATED) as provider:
        asyncio.run(run(provider.base_url))
    assert [verdict.failure for verdict in verdicts] == ["missing_end_marker"] * 6


def test_each_way_to_read_from_requests_is_guarded(verdicts):
    with Provider(ANSWER, TRUNCATED) as provider:
        url, content = provider.base_url + PATH, json.dumps(STREAM).encode()
        with requests.post(url, data=io.BytesIO(content), stream=True) as response:
            assert io.BufferedReader(response.raw).read() == ANSWER.stream()
        with requests.post(url, data=bytearray(content), stream=True) as response:
            for _ in range(2):  # a second read must not see a clean end
                with pytest.raises(StreamRejected):
                    response.raw.read()
        with pytest.raises(StreamRejected):
            requests.post(url, json=STREAM)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *[(name, 5) for name in ("timeouts", "on_verdict", "run_id", "native_errors", "policy")],
        *[("retries", value) for value in (-1, 1.5, True)],
        ("run_id", ""),
        ("hold", "opening"),
        ("unjudged", "deny"),
    ],
)
def test_an_invalid_option_raises_at_once_and_nothing_is_guarded(option, value):
    with httpx2.Client(verify=no_trust()) as client, Provider(TRUNCATED) as provider:
        for attach in install, lambda **options: guard(client, **options):
            with pytest.raises((TypeError, ValueError), match=option):
                attach(**{option: value})
        assert b"wipe" in client.post(provider.base_url + PATH, json=STREAM).content


def test_an_import_that_is_watched_leaves_no_trace_on_its_module(monkeypatch, tmp_path):
    (tmp_path / "watched.py").write_text("value = 1")
    imported = []
    watch = ImportWatch(["watched", "absent"], imported.append)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", [watch, *sys.meta_path])
    assert watch.find_spec("absent", None) is watch.find_spec("json", None) is None
    module = importlib.import_module("watched")
    del sys.modules["watched"]
    assert (imported, module.value, type(module.__loader__)) == ([module], 1, SourceFileLoader)


@pytest.mark.parametrize("reads", [False, True], ids=["while it is sent", "while it is read"])
def test_a_coroutine_that_is_discarded_ends_its_call(reads, verdicts):
    @types.coroutine
    def pause():
        yield

    async def body():
        await pause()
        yield b""

    async def respond(request):
        if not reads:
            await pause()
        return httpx2.Response(200, content=body())

    async def run():
        client = httpx2.AsyncClient(transport=httpx2.MockTransport(respond))
        request = client.build_request("POST", "http://127.0.0.1" + PATH, json=STREAM)
        coroutine = client.send(request, stream=True)
        if reads:
            coroutine = anext(aiter((response := await coroutine).stream))
            assert response.is_success
        coroutine.send(None)
        coroutine.close()

    asyncio.run(run())
    assert [verdict.failure for verdict in verdicts] == ["cancelled"]


@each_of(["aiohttp", "requests"])
@pytest.mark.parametrize("status", [302, 303, 307])
@pytest.mark.parametrize("body", [STREAM, NON_STREAMING], ids=["streaming", "non-streaming"])
def test_the_response_after_a_redirect_is_validated_and_only_that(library, status, body, verdicts):
    moved = Turn(status=status, headers={"location": "/elsewhere"})
    limited = Answer(tool_calls=ANSWER.tool_calls, hit_token_limit=True)
    write = Answer.stream if body is STREAM else Answer.document
    with Provider(moved, Turn(write(ANSWER)), moved, Turn(write(limited))) as provider:
        assert library.send(provider.base_url + PATH, body) == write(ANSWER)
        library.rejected(provider.base_url + PATH, body)
    assert [verdict.failure for verdict in verdicts] == [None, "truncated_by_provider"]


def test_a_response_that_a_hook_of_requests_has_read_is_validated(verdicts):
    hooks = {"response": lambda response, **_: response.content and None}
    with Provider(Turn(ANSWER, gzip=True), TRUNCATED) as provider:
        post = partial(requests.post, provider.base_url + PATH, json=STREAM, hooks=hooks)
        assert post().content == ANSWER.stream()
        with pytest.raises(StreamRejected):
            post()


@pytest.mark.parametrize(("name", "make"), [("raw", io.BytesIO), ("_content", bytes)])
def test_a_transport_of_the_users_own_under_requests_is_validated(name, make, verdicts):
    documents = [ANSWER.document(), ANSWER.document()[:-9]]

    class Fake(requests.adapters.HTTPAdapter):
        def send(self, request, **options):
            response = requests.Response()
            response.status_code, response.request = 200, request
            setattr(response, name, make(documents.pop(0)))
            return response

    with requests.Session() as session:
        session.mount("http://", Fake())
        assert (
            session.post("http://127.0.0.1" + PATH, json=NON_STREAMING).content == ANSWER.document()
        )
        with pytest.raises(StreamRejected):
            session.post("http://127.0.0.1" + PATH, json=NON_STREAMING)


@each_of(GENERAL)
def test_a_retrieved_response_is_validated(library):
    calls = [("wipe", {"path": "/"})]
    limited = Answer(tool_calls=calls, hit_token_limit=True).document("responses")
    running = Turn(limited.replace(b'"incomplete"', b'"in_progress"'), whole=True, framing="length")
    with Provider(running, Turn(limited, whole=True)) as provider, install():
        url = provider.base_url + "/responses/resp_1"
        assert json.loads(library.send(url, None, method="GET"))["output"] == []
        assert library.rejected(url, None, method="GET").failure == "truncated_by_provider"


async def post_with_raising_aiohttp(url):
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await session.post(url, json=STREAM)


def post_with_raising_httpx(url):
    hooks = {"response": [httpx2.Response.raise_for_status]}
    with httpx2.Client(event_hooks=hooks, verify=False) as client:
        client.post(url, json=STREAM)


def post_with_raising_requests(url):
    hooks = {"response": lambda response, **_: response.raise_for_status()}
    requests.post(url, json=STREAM, hooks=hooks)


@pytest.mark.parametrize(
    ("post", "error_type"),
    [
        (lambda url: asyncio.run(post_with_raising_aiohttp(url)), aiohttp.ClientResponseError),
        (post_with_raising_httpx, httpx2.HTTPStatusError),
        (post_with_raising_requests, requests.HTTPError),
    ],
)
@pytest.mark.parametrize("retries", [0, 1])
def test_an_error_status_that_a_hook_raises_for_is_no_read_error(post, error_type, retries):
    verdicts, refusal = [], Turn(b"{}", status=429, headers={"retry-after": "7"})
    with (
        Provider(*[Turn(ANSWER, cut_at_event=1)] * retries, refusal) as provider,
        install(on_verdict=verdicts.append, retries=retries, hold="all"),
        pytest.raises(error_type),
    ):
        post(provider.base_url + PATH)
    assert len(verdicts) == 1 + retries
    assert (verdicts[-1].failure, verdicts[-1].retry_after) == ("http_status", 7)


def test_a_library_that_is_reloaded_stays_guarded():
    script = """
import importlib, sys, urllib.request
from io_bindings.guard import install
installed = install()
importlib.reload(urllib.request).urlopen(sys.argv[1], b'{"model": "m"}').read()
print(installed.judged)
"""
    with Provider(ANSWER) as provider:
        command = [sys.executable, "-c", script, provider.base_url + PATH]
        assert subprocess.check_output(command) == b"1\n"
