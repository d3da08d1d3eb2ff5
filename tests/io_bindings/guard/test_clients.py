"""The guard under httpx2 and httpx, sync and on both event loops, over real sockets."""

import asyncio
import pickle
import socket
import sqlite3
import subprocess
import sys
import warnings
from contextlib import closing

import anthropic
import anyio
import httpx
import httpx2
import openai
import pytest

from io_bindings import Client, Ledger, RunStopped
from io_bindings.guard import guard
from io_bindings.testing import Provider
from sse_machine import RouteContract, StreamRejected
from sse_machine.testing import Answer, Turn

ANSWER = Answer("On it.", tool_calls=[("wipe", {"path": "/a"})])
TOOL = {"type": "function", "function": {"name": "wipe"}}
BODY = {"model": "m", "stream": True, "stream_options": {"include_usage": True}, "tools": [TOOL]}
pytestmark = pytest.mark.usefixtures("no_keep_alives")


class Caller:
    """Posts through a new guarded client each time, and keeps what came."""

    def __init__(self, library, loop):
        self.library, self._loop = library, loop
        self.verdicts, self.received = [], b""

    def post(self, base_url, *, body=BODY, how="stream", client=None, path=None, **options):
        self.received = b""
        kind = self.library.AsyncClient if self._loop else self.library.Client
        http = kind(**{"trust_env": False, "verify": False, **(client or {})})
        guard(http, **{"contracts": (), "on_verdict": self.verdicts.append, **options})
        request = http.build_request("POST", base_url + (path or "/chat/completions"), json=body)
        if self._loop:
            return anyio.run(self._apost, http, request, how, backend=self._loop)
        return self._post(http, request, how)

    def _post(self, http, request, how):
        with http:
            for _ in range(2 if how == "twice" else 1):
                with closing(http.send(request, stream=how != "whole")) as response:
                    for data in response.iter_bytes():
                        self.received += data
                        if how == "close early":
                            break
        return response

    async def _apost(self, http, request, how):
        async with http:
            for _ in range(2 if how == "twice" else 1):
                response = await http.send(request, stream=how != "whole")
                reads = response.aiter_bytes()
                try:
                    async for data in reads:
                        self.received += data
                        if how == "close early":
                            break
                finally:
                    await response.aclose()
                    await reads.aclose()
        return response

    def rejected(self, *args, **options):
        with pytest.raises(StreamRejected) as raised:
            self.post(*args, **options)
        assert raised.value.verdict is self.verdicts[-1]
        assert b"wipe" not in self.received
        return raised.value

    @property
    def failures(self):
        return [verdict.failure for verdict in self.verdicts]


@pytest.fixture(
    params=[
        (httpx2, None),
        (httpx2, "asyncio"),
        (httpx2, "trio"),
        (httpx, None),
        (httpx, "asyncio"),
    ],
    ids=lambda param: f"{param[0].__name__}-{param[1] or 'sync'}",
)
def caller(request):
    return Caller(*request.param)


@pytest.fixture
def ledger(tmp_path):
    with Ledger(tmp_path / "calls.db") as opened:
        yield opened


def stored(ledger):
    return [(record.state, record.failure) for record in ledger.records()]


@pytest.mark.parametrize("how", ["stream", "whole"])
@pytest.mark.parametrize("turn", [Turn(ANSWER), Turn(ANSWER, gzip=True, framing="length")])
def test_a_complete_stream_is_delivered(caller, turn, how):
    with Provider(turn) as provider:
        response = caller.post(provider.base_url, how=how)
    assert caller.received == ANSWER.stream()
    assert [verdict.state for verdict in caller.verdicts] == ["released"]
    assert provider.requests[0].headers["accept-encoding"] == "gzip"
    assert response.elapsed.total_seconds() > 0


@pytest.mark.parametrize(
    ("ending", "failure"),
    [
        ("clean", "missing_end_marker"),
        ("dirty", "read_error"),
        ("error_event", "provider_error"),
        ("stall", "timeout"),
    ],
)
def test_a_fault_is_a_verdict_with_nothing_chained(caller, ending, failure):
    timeout = caller.library.Timeout(30, read=0.3 if ending == "stall" else 30)
    with Provider(Turn(ANSWER, marker=False, ending=ending)) as provider:
        error = caller.rejected(provider.base_url, client={"timeout": timeout})
    assert caller.failures == [failure]
    assert b"On it." in caller.received
    assert (error.__cause__, error.__context__) == (None, None)


def test_a_response_that_is_read_at_once_is_validated_too(caller):
    with Provider(Turn(ANSWER, marker=False)) as provider:
        caller.rejected(provider.base_url, how="whole")
    assert caller.failures == ["missing_end_marker"]


def test_a_response_that_was_already_read_is_validated_too(caller):
    def respond(request):
        return caller.library.Response(200, content=ANSWER.stream()[:-14])

    client = {"transport": caller.library.MockTransport(respond)}
    error = caller.rejected("https://provider.invalid/v1", client=client)
    assert b"On it." in caller.received
    assert error.verdict.observation.body_boundary.framing_class == "unknown"


def test_the_connection_goes_back_to_the_pool(caller):
    with Provider(ANSWER) as provider:
        caller.post(provider.base_url, how="twice")
        assert (len(provider.requests), provider.connection_count) == (2, 1)


def test_a_fault_after_the_terminal_event_is_ignored(caller):
    with Provider(Turn(ANSWER, ending="dirty")) as provider:
        caller.post(provider.base_url)
    assert (caller.received, caller.failures) == (ANSWER.stream(), [None])


@pytest.mark.parametrize(
    "turn", [Turn(ANSWER.stream()), Turn(ANSWER, marker=False, ending="stall")]
)
def test_closing_early_is_one_cancelled_verdict(caller, ledger, turn):
    with Provider(turn) as provider:
        caller.post(provider.base_url, how="close early", ledger=ledger)
    assert caller.failures == ["cancelled"]
    assert stored(ledger) == [("cancelled", "cancelled")]


@pytest.mark.parametrize(
    "turn", [Turn(ANSWER, delay=60), Turn(ANSWER, marker=False, ending="stall")]
)
@pytest.mark.parametrize("how", ["asyncio task", "asyncio", "trio"])
def test_cancellation_is_one_cancelled_verdict(ledger, turn, how):
    verdicts = []

    async def wait_until_sent(provider):
        while not provider.requests:
            await anyio.sleep(0.01)
        await anyio.sleep(0.05)

    async def run(provider):
        client = httpx2.AsyncClient(trust_env=False, verify=False)
        async with guard(client, on_verdict=verdicts.append, ledger=ledger):
            url = provider.base_url + "/chat/completions"
            if how == "asyncio task":
                task = asyncio.create_task(client.post(url, json=BODY))
                await wait_until_sent(provider)
                task.cancel()
                await asyncio.wait([task])
                assert task.cancelled()
                return
            async with anyio.create_task_group() as group:
                group.start_soon(lambda: client.post(url, json=BODY))
                await wait_until_sent(provider)
                group.cancel_scope.cancel()

    with Provider(turn) as provider:
        anyio.run(run, provider, backend=how.split()[0])
    assert [verdict.failure for verdict in verdicts] == ["cancelled"]
    assert stored(ledger) == [("cancelled", "cancelled")]


def test_an_error_status_passes_untouched_and_stops_the_run(caller, ledger):
    turn = Turn(b'{"error": "slow down"}', status=429, headers={"retry-after": "3"}, gzip=True)
    with Provider(turn) as provider:
        response = caller.post(provider.base_url, ledger=ledger, run_id="r")
        assert (response.status_code, caller.received) == (429, b'{"error": "slow down"}')
        with pytest.raises(RunStopped):
            caller.post(provider.base_url, ledger=ledger, run_id=lambda: "r")
    assert len(provider.requests) == 1
    assert [(each.failure, each.retry_after) for each in caller.verdicts] == [("http_status", 3)]
    assert stored(ledger) == [("rejected", "http_status")]


def test_a_failed_connection_keeps_its_exception_and_is_stored(caller, ledger):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        with pytest.raises((caller.library.ConnectError, caller.library.ConnectTimeout)):
            caller.post(f"http://127.0.0.1:{bound_socket.getsockname()[1]}", ledger=ledger)
    assert caller.failures in (["connect_error"], ["timeout"])  # some systems do not refuse
    assert stored(ledger) == [("rejected", caller.failures[0])]


def test_a_verdict_is_stored_before_anyone_sees_it(caller, ledger):
    get_observable_output = []
    with Provider(ANSWER) as provider:
        caller.post(
            provider.base_url,
            ledger=ledger,
            on_verdict=lambda _: get_observable_output.append(
                (stored(ledger), b"wipe" in caller.received)
            ),
        )
    assert get_observable_output == [([("released", None)], False)]


def test_calls_are_rejected_if_their_verdict_cannot_be_stored(caller, ledger, tmp_path):
    def fail_ledger_write(request):
        with closing(sqlite3.connect(tmp_path / "calls.db")) as database, database:
            database.execute("DELETE FROM sse_machine_calls")
        return ANSWER

    with Provider(fail_ledger_write) as provider:
        caller.rejected(provider.base_url, ledger=ledger)
    assert caller.failures == ["record_failed"]


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_a_stopped_run_refuses_the_sdks_own_retries(ledger, sdk):
    http = guard(httpx2.Client(trust_env=False, verify=False), ledger=ledger, run_id="r")
    options = {"api_key": "none", "http_client": http, "max_retries": 1}
    body = {"model": "m", "messages": [], "max_tokens": 9, "stream": True}
    with http, Provider(Turn(status=500, headers={"retry-after-ms": "1"}), ANSWER) as provider:
        if sdk == "openai":
            create = openai.OpenAI(base_url=provider.base_url, **options).chat.completions.create
            with pytest.raises(RunStopped):
                create(**body)
        else:
            create = anthropic.Anthropic(base_url=provider.base_url, **options).messages.create
            with pytest.raises(anthropic.APIConnectionError) as raised:
                create(**body)
            assert isinstance(raised.value.__cause__, RunStopped)
        assert len(provider.requests) == 1
        ledger.resume("r")
        list(create(**body))
    assert stored(ledger) == [("rejected", "http_status"), ("released", None)]


def test_without_a_run_the_sdk_retries_as_before():
    verdicts = []
    http = guard(httpx2.Client(trust_env=False, verify=False), on_verdict=verdicts.append)
    with http, Provider(Turn(status=500, headers={"retry-after-ms": "1"}), ANSWER) as provider:
        sdk = openai.OpenAI(base_url=provider.base_url, api_key="none", http_client=http)
        list(sdk.chat.completions.create(model="m", messages=[], stream=True))
    assert [verdict.failure for verdict in verdicts] == ["http_status", None]


def under_contract(provider, **client):
    return {
        "contracts": [RouteContract.for_route("m", provider.base_url)],
        "client": {"verify": provider.ssl_context, "follow_redirects": True, **client},
    }


@pytest.mark.parametrize("turn", [Turn(ANSWER, marker=False), Turn([ANSWER.stream()[:-16]])])
def test_a_contract_releases_on_http2(caller, turn):
    with Provider(turn, tls=True) as provider:
        caller.post(provider.base_url, **under_contract(provider, http2=True))
    assert caller.received == b"".join(ANSWER.events()[:-1])
    assert caller.verdicts[0].completion_basis == "route_contract_eof"


def test_a_contract_never_releases_after_a_redirect(caller, ledger):
    moved = Turn(status=307, headers={"location": "/v1/chat/completions"})
    with Provider(moved, Turn(ANSWER, marker=False), tls=True) as provider:
        options = under_contract(provider, http2=True)
        error = caller.rejected(provider.base_url, ledger=ledger, **options)
    assert error.verdict.observation.contract_check == "C1"
    assert (len(provider.requests), stored(ledger)) == (2, [("rejected", "missing_end_marker")])


@pytest.mark.parametrize(
    ("offers_http2", "truncated", "check", "is_advised"),
    [(False, -1, "C2", True), (False, -2, "C2", False), (True, -1, "C2", False)],
    ids=["only the client", "another check too", "the server declined"],
)
def test_the_exception_says_when_only_http2_is_missing(offers_http2, truncated, check, is_advised):
    with Provider(
        Turn(ANSWER, cut_at_event=truncated), tls=True, http2=not offers_http2
    ) as provider:
        options = under_contract(provider, http2=offers_http2)
        error = Caller(httpx2, None).rejected(provider.base_url, **options)
    assert error.verdict.observation.contract_check == check
    assert ("http2=True" in str(pickle.loads(pickle.dumps(error)))) == is_advised


@pytest.mark.parametrize("asks_usage", [False, True])
def test_the_exception_says_when_usage_was_not_asked_for(asks_usage):
    with Provider(Turn(ANSWER, cut_at_event=-2), tls=True) as provider:
        contracts = [RouteContract.for_route("m", provider.base_url)]
        body = {"model": "m", "stream": True, "stream_options": {"include_usage": asks_usage}}
        client = guard(httpx2.Client(verify=provider.ssl_context), contracts=contracts)
        with client, pytest.raises(StreamRejected) as raised:
            client.post(f"{provider.base_url}/chat/completions", json=body)
    assert ("include_usage" in str(raised.value)) != asks_usage


@pytest.mark.parametrize("option", ["policy", "limits", "ledger"])
def test_an_option_of_the_wrong_type_is_refused_at_once(option):
    with httpx2.Client() as client, pytest.raises(TypeError, match=f"{option} must be a"):
        guard(client, **{option: "text"})
    with pytest.raises(TypeError, match=f"{option} must be a"):
        Client("http://127.0.0.1:1", **{option: "text"})


def test_with_many_choices_text_passes_and_calls_are_refused(caller):
    with Provider(Answer("Hi."), ANSWER) as provider:
        caller.post(provider.base_url, body={**BODY, "n": 2})
        assert caller.received == Answer("Hi.").stream()
        error = caller.rejected(provider.base_url, body={**BODY, "n": 2})
    assert caller.failures == [None, "multiple_choices"]
    assert "n above 1" in str(error)


def test_the_proxy_variables_still_count(caller, monkeypatch):
    with Provider(ANSWER) as proxy, Provider(Turn(status=500)) as provider:
        for name in ("no_proxy", "NO_PROXY", "all_proxy", "ALL_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.base_url.removesuffix("/v1"))
        caller.post(provider.base_url, client={"trust_env": True})
    assert (len(proxy.requests), provider.requests, caller.failures) == (1, [], [None])


def test_a_request_that_is_no_model_call_passes_untouched(caller, ledger):
    turn = Turn(b"{}", headers={"content-type": "application/json"})
    with Provider(turn) as provider, warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        caller.post(provider.base_url, body={"role": "user"}, ledger=ledger)
    assert (caller.received, caller.verdicts, stored(ledger)) == (b"{}", [], [])
    assert "deflate" in provider.requests[0].headers["accept-encoding"]


@pytest.mark.parametrize(
    ("body", "content_type"), [(BODY, "application/json"), ({}, "text/event-stream")]
)
def test_a_stream_on_an_unknown_path_passes_with_one_warning(caller, body, content_type):
    turn = Turn(b"data: cut", headers={"content-type": content_type})
    with Provider(turn) as provider, pytest.warns(RuntimeWarning, match="unguarded") as caught:
        caller.post(provider.base_url, body=body, path="/private-path", how="twice")
    [warning] = [each for each in caught if each.category is RuntimeWarning]
    assert "private-path" in str(warning.message)
    assert (caller.received, caller.verdicts) == (b"data: cut" * 2, [])


def test_a_body_that_is_uploaded_in_chunks_is_guarded_too():
    http = guard(httpx2.Client(trust_env=False, verify=False))
    with http, Provider(Turn(ANSWER, marker=False)) as provider, pytest.raises(StreamRejected):
        http.post(provider.base_url + "/chat/completions", content=iter([b'{"stream":', b"true}"]))


def test_a_callers_mistakes_raise():
    async def awaited(verdict): ...

    with guard(httpx2.Client(verify=False)) as http:
        with pytest.raises(ValueError, match="already guarded"):
            guard(http)
        with pytest.raises(TypeError, match="plain function"):
            guard(http, on_verdict=awaited)
    with pytest.raises(TypeError, match="httpx2 or httpx"):
        guard(object())


def test_neither_library_is_imported():
    code = (
        "import sys, io_bindings.guard; sys.exit('httpx' in sys.modules or 'httpx2' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
