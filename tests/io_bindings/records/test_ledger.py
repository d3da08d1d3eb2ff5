import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import replace

import anyio
import pytest

from io_bindings import Client, Ledger, LedgerError, RunStopped
from io_bindings._records.recorder import CallRecorder, Recording
from io_bindings._waiting import wait
from io_bindings.testing import Provider
from sse_machine import RouteContract, Usage, Verdict
from sse_machine._types.spec import CallSpec
from sse_machine.testing import Turn
from tests.drivers import DRIVERS, wait_until
from tests.support import ANSWER, BODY, DONE, HTTP2, ROOT, SECRET, validate_response

UNMARKED = Turn(ANSWER, marker=False)
IN_RUN = {"run_id": "run"}


def another_process(provider, store, calls):
    arguments = [provider.base_url, store.location, str(calls)]
    command = [sys.executable, "-m", "tests.io_bindings.records.caller", *arguments]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


def test_a_failed_call_is_stored_and_stops_its_run_until_it_is_resumed(driver, store):
    with Provider(UNMARKED, ANSWER) as provider, Ledger(store.location) as ledger:
        verdict = driver.call(provider, ledger=ledger, call=IN_RUN)
        [record] = ledger.records("run")
        assert (verdict.tool_calls, record.usage.total_tokens, record.run_id) == ((), 17, "run")
        assert (record.failure, record.observation) == (verdict.failure, verdict.observation)
        with pytest.raises(RunStopped):
            driver.call(provider, ledger=ledger, call=IN_RUN)
        assert len(provider.requests) == 1

        assert driver.call(provider, ledger=ledger, call={"run_id": "other"}).ok
        assert (ledger.resume("run"), ledger.resume("run")) == (True, False)
        assert driver.call(provider, ledger=ledger, call=IN_RUN).ok
        numbers = [(each.run_id, each.call_number) for each in ledger.records()]
    assert numbers == [("run", 1), ("other", 1), ("run", 2)]


def test_the_stop_holds_in_another_process(store):
    with Provider(UNMARKED, ANSWER) as provider:
        outputs = [another_process(provider, store, 1).communicate()[0] for _ in range(2)]
    assert (outputs, len(provider.requests)) == (["rejected\n", "stopped\n"], 1)


def test_without_a_run_nothing_is_stopped_and_the_route_is_the_contracts_digest(store):
    with Provider(Turn(status=500), tls=True) as provider, Ledger(store.location) as ledger:
        url, context = provider.base_url, provider.ssl_context
        for each in (url, f"{url}/?key=1"):
            DRIVERS["sync"].call(each, ssl_context=context, ledger=ledger)
        stored = {(each.run_id, each.route, each.failure, each.usage) for each in ledger.records()}
    assert stored == {
        (None, RouteContract.for_route("m", url).identity_sha256, "http_status", None)
    }
    assert len(provider.requests) == 2


def test_a_verdict_is_stored_before_it_is_seen_and_an_open_call_stops_nothing(store):
    with (
        Provider(Turn(ANSWER, pace=0.01)) as provider,
        Ledger(store.location) as ledger,
        Ledger(store.location) as outside,
        Client(provider.base_url, ledger=ledger) as client,
        client.stream(BODY, **IN_RUN) as stream,
    ):
        assert client.call(BODY, **IN_RUN).ok
        assert [each.state for each in outside.records()] == ["unfinished", "released"]
        next(event for event in stream if isinstance(event, Verdict))
        assert [each.state for each in outside.records()] == ["released", "released"]


@pytest.mark.parametrize("how", ["read-only", "full or stopped"])
def test_a_ledger_that_cannot_be_written_sends_and_releases_nothing(driver, store, how):
    async def scenario(client):
        with store.broken(ledger, how), pytest.raises(RunStopped):
            await client.call(BODY, **IN_RUN)
        assert not provider.requests

        async with client.stream(BODY, **IN_RUN) as stream:
            with store.broken(ledger, how):
                verdict = [event async for event in stream][-1]
        assert (verdict.state, verdict.failure) == ("rejected", "record_failed")
        assert (verdict.tool_calls, verdict.usage.total_tokens) == ((), 17)
        with pytest.raises(RunStopped):  # although the ledger is well again
            await client.call(BODY, **IN_RUN)
        assert len(provider.requests) == 1
        assert ledger.resume("run") and (await client.call(BODY, **IN_RUN)).ok

    with Provider(ANSWER) as provider, Ledger(store.location) as ledger:
        driver.run(provider, scenario, ledger=ledger)


@pytest.mark.parametrize("loop", ["trio", "asyncio"])
def test_the_event_loop_runs_while_the_ledger_is_busy(loop, tmp_path):
    async def scenario(client):
        async with anyio.create_task_group() as group:
            group.start_soon(client.call, BODY)
            await anyio.sleep(0.2)
            assert not provider.requests
            lock.rollback()

    with (
        Provider(ANSWER) as provider,
        Ledger(tmp_path / "ledger") as ledger,
        closing(sqlite3.connect(tmp_path / "ledger")) as lock,
    ):
        lock.execute("BEGIN IMMEDIATE")
        DRIVERS[loop].run(provider, scenario, ledger=ledger)
        assert [each.state for each in ledger.records()] == ["released"]


def test_four_processes_on_one_run_get_distinct_numbers(store):
    with Provider(ANSWER) as provider:
        processes = [another_process(provider, store, 20) for _ in range(4)]
        assert [each.communicate()[0] for each in processes] == ["released\n" * 20] * 4
    with Ledger(store.location) as ledger:
        assert [each.call_number for each in ledger.records("run")] == list(range(1, 81))


def test_a_call_whose_process_died_is_unfinished(store):
    with (
        Provider(Turn(ANSWER, delay=60)) as provider,
        another_process(provider, store, 1) as process,
    ):
        wait_until(lambda: provider.requests, 60)
        process.kill()
    with Ledger(store.location) as ledger:
        assert [(each.state, each.observation) for each in ledger.records()] == [
            ("unfinished", None)
        ]


def test_a_stuffed_observation_is_stored_sanitized(store):
    verdict = validate_response(DONE, head=HTTP2)
    boundary = replace(verdict.observation.body_boundary, protocol_class=SECRET, bytes_read=10**30)
    stuffed = {"read_outcome": SECRET, "finish_count": -5, "tail_event_count": 10**9}
    observation = replace(verdict.observation, body_boundary=boundary, **stuffed)
    with Ledger(store.location) as ledger:
        recorder = CallRecorder(
            CallSpec(dialect="chat", base_url="http://h"), Recording(ledger=ledger), None
        )
        wait(recorder.begin())
        forged = replace(verdict, observation=observation, usage=Usage(input_tokens=2**63))
        wait(recorder.finish(forged))
        [record] = ledger.records()
        assert SECRET.encode() not in store.contents()
    seen = record.observation
    assert (seen.read_outcome, seen.finish_count, seen.tail_event_count) == ("unknown", 0, 10_000)
    assert (seen.body_boundary.protocol_class, seen.body_boundary.bytes_read) == (
        "other",
        2**25 + 1,
    )


def test_a_newer_schema_is_refused_untouched(store):
    Ledger(store.location).close()
    store.execute("UPDATE sse_machine_schema SET version = 4")
    before = store.contents()
    with pytest.raises(LedgerError, match="version 4"):
        Ledger(store.location)
    assert store.contents() == before


def test_an_old_sqlite_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(LedgerError, match=r"needs SQLite 3\.35 or later.* has 3\.34\.1"):
        Ledger(tmp_path / "ledger.db")
    assert not list(tmp_path.iterdir())


def test_stop_on_names_the_failures_that_stop_a_run(store):
    turns = Turn(status=429), UNMARKED, ANSWER
    with (
        Provider(*turns) as provider,
        Ledger(store.location, stop_on=["missing_end_marker"]) as ledger,
        Client(provider.base_url, ledger=ledger) as client,
    ):
        failures = [client.call(BODY, **IN_RUN).failure for _ in range(2)]
        with pytest.raises(RunStopped):
            client.call(BODY, **IN_RUN)
    assert failures == ["http_status", "missing_end_marker"]


@pytest.mark.parametrize(
    ("stop_on", "turn", "is_stopped"),
    [
        ((), ANSWER, False),
        (["record_failed"], ANSWER, True),
        (["missing_end_marker"], ANSWER, False),
        (["missing_end_marker"], UNMARKED, True),
    ],
)
def test_a_lost_verdict_stops_the_run_if_either_failure_would(sqlite, stop_on, turn, is_stopped):
    def lose_the_record(request):
        sqlite.execute("DELETE FROM sse_machine_calls")
        return turn

    with Provider(lose_the_record) as provider, Ledger(sqlite.location, stop_on=stop_on) as ledger:
        verdict = DRIVERS["sync"].call(provider, ledger=ledger, call=IN_RUN)
        assert (verdict.failure, ledger.resume("run")) == ("record_failed", is_stopped)


@pytest.mark.parametrize(
    ("stop_on", "error", "message"),
    [
        ("timeout", TypeError, "a collection"),
        (5, TypeError, "a collection"),
        (["timeot"], ValueError, "'timeot'.*the failures are.*timeout"),
    ],
)
def test_a_wrong_stop_on_raises_at_once(tmp_path, stop_on, error, message):
    with pytest.raises(error, match=message):
        Ledger(tmp_path / "ledger.db", stop_on=stop_on)
    assert not list(tmp_path.iterdir())


def test_a_closed_ledger_refuses_calls_and_a_collected_one_ends_its_thread(sqlite, provider):
    before = set(threading.enumerate())
    Ledger(sqlite.location)
    [thread] = set(threading.enumerate()) - before
    with Ledger(sqlite.location) as ledger:
        ledger.close()
    with pytest.raises(RunStopped, match="the ledger is closed"):
        DRIVERS["sync"].call(provider, ledger=ledger)
    with pytest.raises(LedgerError, match="the ledger is closed"):
        ledger.records()
    wait_until(lambda: not thread.is_alive())


@pytest.mark.parametrize(
    ("location", "message"),
    [
        (f"mysql://me:{SECRET}@127.0.0.1/db", "path or a postgresql"),
        (f"postgresql://me:{SECRET}@127.0.0.1:1/db", "unreachable"),
        (f"postgresql://me:{SECRET}@127.0.0.1/db?{SECRET}", "cannot be used"),
        (__file__, "not a database"),
        (f"{__file__}/ledger.db", "unable to open"),
    ],
)
def test_a_bad_location_says_why_without_its_password(location, message):
    with pytest.raises(LedgerError, match=message) as raised:
        Ledger(location)
    assert SECRET not in str(raised.value)
