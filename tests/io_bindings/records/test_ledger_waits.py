"""A ledger that is locked or frozen: how long calls wait, and what is stored afterwards."""

import gc
import logging
from functools import partial

import anyio
import httpx
import pytest

from io_bindings import AsyncClient, Client, Ledger, LedgerError, RunStopped
from io_bindings._records import engines, writer
from io_bindings._records.ledger import get_store
from io_bindings._records.writes import Entry, Write
from io_bindings.guard import guard
from sse_machine import Timeouts
from tests.drivers import DRIVERS, wait_until
from tests.support import BODY

STALL = {**BODY, "user": "stall", "stream": True}
on_both_loops = pytest.mark.parametrize("loop", ["asyncio", "trio"])
OBSTACLES = pytest.mark.parametrize(
    ("store", "obstacle"),
    [("sqlite", "locked"), ("postgresql", "locked"), ("postgresql", "frozen")],
    indirect=["store"],
)


@pytest.fixture
def endless_lock_wait(monkeypatch):
    """Longer than a test may take, so a test that waits for the lock fails."""
    monkeypatch.setattr(engines, "WRITE_TIMEOUT_SECONDS", 3600)


def stored(ledger):
    return [(record.state, record.failure) for record in ledger.records()]


@OBSTACLES
def test_a_queue_of_calls_shares_one_lock_wait(store, obstacle, provider, request):
    async def refused(client):
        with pytest.raises(RunStopped, match="not sent"):
            await client.call(BODY, run_id="run")

    async def scenario(client):
        with getattr(store, obstacle)(), anyio.fail_after(50 * 0.5 / 3):
            async with anyio.create_task_group() as group:
                for _ in range(50):
                    group.start_soon(refused, client)
        assert not provider.requests
        engines.WRITE_TIMEOUT_SECONDS = 60
        assert (await client.call(BODY, run_id="run")).ok

    with Ledger(store.location) as ledger:
        request.getfixturevalue("short_lock_wait")
        DRIVERS["asyncio"].run(provider, scenario, ledger=ledger)
        *late, last = stored(ledger)
    assert last == ("released", None) and set(late) <= {("rejected", "record_failed")}


@OBSTACLES
def test_no_tool_is_released_without_its_record(store, obstacle, provider, request):
    with Ledger(store.location) as ledger, Client(provider.base_url, ledger=ledger) as client:
        with client.stream(BODY, run_id="run") as stream, getattr(store, obstacle)():
            request.getfixturevalue("short_lock_wait")
            verdict = list(stream)[-1]
        engines.WRITE_TIMEOUT_SECONDS = 60
        assert (verdict.failure, verdict.tool_calls) == ("record_failed", ())
        with pytest.raises(RunStopped):
            client.call(BODY, run_id="run")
        assert stored(ledger) in ([("rejected", "record_failed")], [("unfinished", None)])
        assert ledger.resume("run") and client.call(BODY, run_id="run").ok


def test_a_verdict_that_lands_too_late_is_corrected_and_its_stop_is_shared(
    sqlite, provider, monkeypatch
):
    with Ledger(sqlite.location) as ledger, Client(provider.base_url, ledger=ledger) as client:
        with client.stream(BODY, run_id="run") as stream, sqlite.locked():
            monkeypatch.setattr(engines, "WRITE_TIMEOUT_SECONDS", 0.2)
            # The error is logged between the write that fails and the one that corrects it.
            log = logging.getLogger("sse_machine")
            monkeypatch.setattr(
                log, "error", lambda *_: setattr(engines, "WRITE_TIMEOUT_SECONDS", 60)
            )
            assert list(stream)[-1].failure == "record_failed"
        [record] = ledger.records()
        assert (record.failure, record.usage.total_tokens) == ("record_failed", 17)
        sqlite.execute("UPDATE sse_machine_runs SET stopped = 0")  # as another process resumes
        assert client.call(BODY, run_id="run").ok


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
def test_a_frozen_backend_is_replaced(store, provider, monkeypatch):
    with Ledger(store.location) as ledger, store.frozen():
        monkeypatch.setattr(engines, "WRITE_TIMEOUT_SECONDS", 0.2)
        with pytest.raises(LedgerError, match="does not respond"):
            ledger.records()
        engines.WRITE_TIMEOUT_SECONDS = 60
        assert DRIVERS["sync"].call(provider, ledger=ledger).ok


def test_total_ends_the_wait_for_a_number(driver, sqlite, provider, endless_lock_wait):
    with Ledger(sqlite.location) as ledger:
        with sqlite.locked():
            verdict = driver.call(provider, ledger=ledger, timeouts=Timeouts(total=0.05))
        assert (verdict.failure, verdict.cause, provider.requests) == ("timeout", "total", [])
        assert stored(ledger) == [("rejected", "timeout")]


@on_both_loops
@pytest.mark.parametrize("entry_point", ["client", "guard"])
def test_a_cancel_ends_the_wait_for_a_number(
    loop, entry_point, sqlite, provider, endless_lock_wait
):
    async def main():
        call = partial(AsyncClient(provider.base_url, ledger=ledger).call, BODY)
        if entry_point == "guard":
            http = guard(httpx.AsyncClient(trust_env=False, verify=False), ledger=ledger)
            call = partial(http.post, f"{provider.base_url}/chat/completions", json=STALL)
        async with anyio.create_task_group() as group:
            group.start_soon(call)
            await anyio.wait_all_tasks_blocked()
            group.cancel_scope.cancel()

    with Ledger(sqlite.location) as ledger:
        with sqlite.locked():
            anyio.run(main, backend=loop)
        assert (stored(ledger), provider.requests) == ([("cancelled", "cancelled")], [])


@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_a_finaliser_does_not_wait_for_the_lock(sqlite, provider, endless_lock_wait, in_a_cycle):
    with Ledger(sqlite.location) as ledger:
        holder = [Client(provider.base_url, ledger=ledger).stream(STALL)]
        next(holder[0])
        holder += [holder] * in_a_cycle
        with sqlite.locked():
            del holder
            gc.collect()
        assert stored(ledger) == [("cancelled", "cancelled")]
    wait_until(lambda: not provider.open_connections)


def test_a_stream_that_another_thread_finalises_is_closed_on_its_loop(provider):
    async def scenario(client):
        holder = [client.stream(STALL)]
        await anext(holder[0])
        await anyio.to_thread.run_sync(holder.clear)
        while provider.open_connections:
            await anyio.sleep(0.01)
        return await client.call(BODY)  # on the descriptor that has come free

    assert DRIVERS["asyncio"].run(provider, scenario).ok


@pytest.fixture
def batches(monkeypatch):
    """The number of writes in each transaction that got the lock."""
    sizes, apply = [], writer.apply

    def counted(database, writes, stopped):
        sizes.append(len(writes))
        return apply(database, writes, stopped)

    monkeypatch.setattr(writer, "apply", counted)
    return sizes


def at_once(provider, ledger, store, run_ids):
    """Queue a call for each run behind a lock, and return their states or exceptions."""

    async def call(client, position):
        try:
            results[position] = (await client.call(BODY, run_id=run_ids[position])).state
        except RunStopped as error:
            results[position] = str(error)

    async def scenario(client):
        async with anyio.create_task_group() as group:
            with store.locked():
                for position in range(len(run_ids)):
                    group.start_soon(call, client, position)
                await anyio.wait_all_tasks_blocked()

    results = [None] * len(run_ids)
    DRIVERS["asyncio"].run(provider, scenario, ledger=ledger)
    return results


def test_writes_that_wait_together_share_a_transaction(store, provider, batches):
    with Ledger(store.location) as ledger:
        DRIVERS["sync"].call(provider, {**BODY, "user": "cut"}, ledger=ledger, call={"run_id": "c"})
        results = at_once(provider, ledger, store, ["a", "b", "c", None] * 10)
        numbers = {run: [each.call_number for each in ledger.records(run)] for run in "abc"}
    assert [result == "released" for result in results] == [True, True, False, True] * 10
    assert numbers == {"a": [*range(1, 11)], "b": [*range(1, 11)], "c": [1]}
    assert sum(batches[2:4]) >= 40


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
def test_one_bad_write_does_not_fail_those_beside_it(store, provider):
    too_long_to_index = "".join(str(hash((number,))) for number in range(1000))
    with Ledger(store.location) as ledger:
        results = at_once(provider, ledger, store, ["a"] * 9 + [too_long_to_index] + ["a"] * 2)
    assert "ProgramLimitExceeded" in results.pop(9)
    assert results == ["released"] * 11


def test_a_number_that_nobody_waits_for_is_given_up_in_time(sqlite):
    """An observed call's would otherwise stay in the queue for as long as the ledger is stalled."""
    with Ledger(sqlite.location) as ledger:
        write = get_store(ledger)._submit(Write(Entry("", "route", None), deadline=0))
        assert ledger.records() == []
    with pytest.raises(LedgerError, match="stalled"):
        write.done.result()
