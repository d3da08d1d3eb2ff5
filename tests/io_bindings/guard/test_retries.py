"""`retries` and `hold` under each HTTP library: which requests are sent, and whose bytes pass."""

import asyncio
import sqlite3
from contextlib import closing

import httpx2
import pytest

from benchmarks.agents.clients import no_trust
from io_bindings import Ledger, RunStopped
from io_bindings.guard import guard, install
from io_bindings.testing import Provider
from sse_machine import Policy, Request, Timeouts
from sse_machine._downstream import keep_alive
from sse_machine.testing import Answer, Turn
from tests.io_bindings.guard.libraries import (
    ALL,
    HTTPX,
    NON_STREAMING,
    PATH,
    STREAM,
    Library,
    each_of,
)
from tests.sse_machine.downstream.assembly import build_scripted_client
from tests.sse_machine.downstream.relaying import parse_tool_calls, relay_response
from tests.support import ALL_DIALECTS

FIRST = Answer("Wiping all.", tool_calls=[("wipe", {"path": "/"})], id="x")
SECOND = Answer("On it.", tool_calls=[("pay", {"n": 15})])
TRUNCATED, TRUNCATED_WITHOUT_TEXT = (
    Turn(FIRST, marker=False),
    Turn(Answer(tool_calls=FIRST.tool_calls), marker=False),
)
CONFIRMED = {"hold": "all", "policy": Policy(require_end_marker=True)}
HTTPX2 = Library("httpx2")

pytestmark = pytest.mark.usefixtures("no_backoff", "no_keep_alives")


def with_retry_after(turn, seconds):
    return Turn(turn.body, marker=False, headers={"retry-after-ms": str(seconds * 1000)})


@pytest.mark.parametrize("dialect", ALL_DIALECTS)
@pytest.mark.parametrize("streamed", [True, False])
def test_after_any_truncation_exactly_the_second_attempt_passes(dialect, streamed):
    make = Request.streaming if streamed else Request.whole
    request = make("http://127.0.0.1", {}, dialect=dialect, model="m")
    second = SECOND.stream(dialect) if streamed else SECOND.document(dialect)
    expected = relay_response(second, dialect)[0] if streamed else second
    forms = FIRST.damaged(dialect, streamed=streamed)
    bodies = [body for form in forms if form.name[:3] == "cut" for body in (form.body, second)]
    client, verdicts = build_scripted_client(None, turns=iter(bodies), retries=1, **CONFIRMED)
    for _ in bodies[::2]:
        assert client.post(request.url, content=request.content).content == expected
    assert [(each.ok, each.attempts) for each in verdicts] == [(False, 1), (True, 2)] * (
        len(bodies) // 2
    )


@each_of(ALL)
@pytest.mark.parametrize("body", [STREAM, NON_STREAMING], ids=["streaming", "non-streaming"])
def test_each_library_sends_the_same_request_again_and_has_the_last_head(library, body):
    turns = (
        TRUNCATED,
        Turn(FIRST, cut_at_byte=-20, ending="dirty"),
        Turn(SECOND, headers={"n": "3"}),
    )
    with Provider(*turns) as provider, install(retries=2, **CONFIRMED):
        received = library.send(provider.base_url + PATH, body)
    assert received == (SECOND.stream() if body is STREAM else SECOND.document())
    assert (provider.requests, library.headers["n"]) == (provider.requests[:1] * 3, "3")


@each_of(ALL)
@pytest.mark.parametrize("retries", [0, 2])
def test_requests_never_outnumber_the_retries_by_more_than_one(library, retries):
    with Provider(TRUNCATED) as provider, install(retries=retries, **CONFIRMED):
        verdict = library.rejected(provider.base_url + PATH)
    assert (library.received, verdict.attempts) == (b"", retries + 1)
    assert len(provider.requests) == retries + 1


@each_of(["httpx2", "aiohttp"])
def test_text_that_has_passed_is_never_followed_by_another_attempts(library):
    with Provider(TRUNCATED_WITHOUT_TEXT, TRUNCATED, SECOND) as provider, install(retries=5):
        assert library.rejected(provider.base_url + PATH).attempts == 2
    assert library.received == b"".join(FIRST.events()[:3])


def test_a_truncated_non_streaming_response_is_retried_with_no_sign_of_a_call():
    turns = Turn(Answer("Only text."), cut_at_byte=-9), SECOND
    with Provider(*turns) as provider, install(retries=1):
        assert HTTPX2.send(provider.base_url + PATH, NON_STREAMING) == SECOND.document()


@pytest.mark.parametrize(
    "turn",
    [
        Turn(Answer(tool_calls=FIRST.tool_calls, hit_token_limit=True)),
        with_retry_after(TRUNCATED, 61),
        with_retry_after(TRUNCATED, 31),  # which would pass `total`
        Turn(FIRST, marker=False, status=202),
    ],
    ids=["token limit", "long wait", "total", "accepted"],
)
def test_a_permanent_verdict_is_not_retried(turn):
    options = {"retries": 3, "hold": "all", "timeouts": Timeouts(total=30)}
    with Provider(turn, SECOND) as provider, install(**options):
        assert HTTPX2.rejected(provider.base_url + PATH).attempts == len(provider.requests) == 1


def test_text_that_is_only_unconfirmed_is_not_retried():
    turn = Turn(Answer("Only text."), marker=False)
    with Provider(turn, SECOND) as provider, install(retries=3, hold="all"):
        assert b"Only tex" in HTTPX2.send(provider.base_url + PATH)


@each_of(["httpx2", "httpx2 on trio", "aiohttp", "botocore"])
@pytest.mark.parametrize("status", [401, 503])
def test_an_error_status_is_left_to_the_sdk(library, status):
    with (
        Provider(TRUNCATED, Turn(b"no", status=status), SECOND) as provider,
        install(retries=5, **CONFIRMED),
    ):
        assert (library.send(provider.base_url + PATH), library.status) == (b"no", status)
    assert len(provider.requests) == 2


def test_a_failed_connection_is_left_to_the_sdk():
    turns = iter([b"", httpx2.ConnectError("refused"), SECOND.stream()])
    client, verdicts = build_scripted_client(None, turns=turns, retries=5, **CONFIRMED)
    with pytest.raises(httpx2.ConnectError):
        client.post("http://127.0.0.1" + PATH, json=STREAM)
    assert [verdict.failure for verdict in verdicts] == ["not_event_stream", "connect_error"]


@each_of(HTTPX)
def test_once_a_keep_alive_has_gone_out_the_guard_retries_what_the_sdk_no_longer_can(
    library, eager_keep_alives
):
    turns = TRUNCATED, Turn(status=503), SECOND, TRUNCATED, Turn(status=401), SECOND
    with Provider(*turns) as provider, install(retries=5, **CONFIRMED):
        assert parse_tool_calls(library.send(provider.base_url + PATH), "chat") == SECOND.tool_calls
        assert b"Wiping" not in library.received
        verdict = library.rejected(provider.base_url + PATH)
    assert (verdict.failure, verdict.attempts, len(provider.requests)) == ("http_status", 2, 5)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_connection_that_fails_after_a_keep_alive_is_retried_and_validated_once(
    is_async, eager_keep_alives, monkeypatch
):
    monkeypatch.setattr(keep_alive, "_BACKOFF_GRACE_SECONDS", 0)
    turns, verdicts = iter([b"", None, SECOND.stream()]), []

    def respond(request):
        if (body := next(turns)) is None:
            raise httpx2.ConnectError("refused")
        return httpx2.Response(200, headers={"retry-after-ms": "500"}, content=body)

    kind = httpx2.AsyncClient if is_async else httpx2.Client
    client = guard(
        kind(transport=httpx2.MockTransport(respond)), on_verdict=verdicts.append, retries=2
    )
    response = client.post("http://127.0.0.1" + PATH, json=STREAM)
    response = asyncio.run(response) if is_async else response
    assert parse_tool_calls(response.content, "chat") == SECOND.tool_calls
    assert [each.failure for each in verdicts] == ["not_event_stream", "connect_error", None]


def test_a_cancel_during_the_wait_ends_the_call():
    verdicts = []

    async def run(url):
        async with httpx2.AsyncClient(verify=no_trust()) as client:
            task = asyncio.create_task(client.post(url, json=STREAM))
            while not verdicts:
                await asyncio.sleep(0.01)
            task.cancel()
            await asyncio.wait([task])

    with (
        Provider(with_retry_after(TRUNCATED, 50)) as provider,
        install(on_verdict=verdicts.append, retries=5, **CONFIRMED),
    ):
        asyncio.run(run(provider.base_url + PATH))
    assert [verdict.failure for verdict in verdicts] == ["missing_end_marker", "cancelled"]
    assert len(provider.requests) == 1


def test_the_ledger_has_each_attempt_and_only_the_last_stops_the_run(tmp_path):
    with (
        Ledger(tmp_path / "calls.db") as ledger,
        install(ledger=ledger, run_id="r", retries=1, **CONFIRMED),
        Provider(TRUNCATED, SECOND, TRUNCATED) as provider,
    ):
        HTTPX2.send(provider.base_url + PATH)
        HTTPX2.rejected(provider.base_url + PATH)
        with pytest.raises(RunStopped):
            HTTPX2.send(provider.base_url + PATH)
        assert [record.retry_of for record in ledger.records()] == [None, 1, None, 3]
    assert len(provider.requests) == 4


@each_of(["httpx2", "httpx2 on asyncio"])
def test_a_run_that_is_stopped_meanwhile_gets_no_retry(library, tmp_path):
    def fail_concurrent_call(request):
        with guard(httpx2.Client(verify=no_trust()), ledger=ledger, run_id="r") as client:
            client.post(provider.base_url + PATH, json=STREAM)
        return TRUNCATED

    with (
        Ledger(tmp_path / "calls.db") as ledger,
        install(ledger=ledger, run_id="r", retries=5, **CONFIRMED),
        Provider(fail_concurrent_call, Turn(status=401), SECOND) as provider,
    ):
        assert library.rejected(provider.base_url + PATH).failure == "missing_end_marker"
    assert len(provider.requests) == 2


def test_total_ends_the_wait_for_a_locked_ledger(tmp_path):
    with (
        Ledger(tmp_path / "calls.db") as ledger,
        install(ledger=ledger, timeouts=Timeouts(total=0.05)),
        closing(sqlite3.connect(tmp_path / "calls.db")) as other,
        Provider(SECOND) as provider,
    ):
        other.execute("BEGIN EXCLUSIVE")
        verdict = HTTPX2.rejected(provider.base_url + PATH)
    assert (verdict.failure, verdict.cause, provider.requests) == ("timeout", "total", [])


def test_closing_at_the_last_text_before_a_failure_records_that_failure():
    body = b"".join(Answer("Wiping.").events()[:2]) + b"data: {\n\ndata: {}\n\n"
    with Provider(Turn(body)) as provider, install(on_verdict=(verdicts := []).append):
        assert b"Wiping" in Library("requests").send(provider.base_url + PATH, close_early=True)
    assert [each.failure for each in verdicts] == ["invalid_frame"]
