"""Ledgers of every released version open intact, and a migration is all or nothing."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from io_bindings import Client, Ledger, LedgerError, RunStopped
from io_bindings._records import engines
from io_bindings.testing import Provider
from sse_machine.testing import Turn
from tests.io_bindings.proxy.support import wait_until
from tests.support import ANSWER, BODY

VERSION_1 = [("sample", 1, "released"), ("sample", 2, "rejected"), (None, 1, "unfinished")]


def recover(ledger):
    """Resume the sample's run, make a call of two attempts, and return their records."""
    busy = Turn(status=503, headers={"retry-after-ms": "1"})
    with (
        Provider(busy, ANSWER) as provider,
        Client(provider.base_url, ledger=ledger, retries=1) as client,
    ):
        with pytest.raises(RunStopped):
            client.call(BODY, run_id="sample")
        assert ledger.resume("sample") and client.call(BODY, run_id="sample").ok
    return [(each.call_number, each.retry_of) for each in ledger.records("sample")[-2:]]


def check_version_1(location):
    with Ledger(location) as ledger:
        records = ledger.records()
        assert [(each.run_id, each.call_number, each.state) for each in records] == VERSION_1
        assert [each.retry_of for each in records] == [None] * 3
        assert records[1].usage.total_tokens == 17
        assert records[1].observation.read_outcome == "clean_eof"
        assert recover(ledger) == [(3, None), (4, 3)]


def test_the_sample_of_version_1_opens(store):
    store.load(1)
    check_version_1(store.location)


def test_the_sample_of_version_2_opens(store):
    store.load(2)
    with Ledger(store.location) as ledger:
        records = ledger.records()
        assert [(each.run_id, each.call_number, each.retry_of, each.state) for each in records] == [
            ("sample", 1, None, "rejected"),
            ("sample", 2, 1, "released"),
            ("sample", 3, None, "rejected"),
            (None, 1, None, "unfinished"),
        ]
        assert (records[1].usage.total_tokens, records[2].failure) == (17, "missing_end_marker")
        assert recover(ledger) == [(4, None), (5, 4)]
        assert [each.model for each in ledger.records()] == [None] * 4 + ["m"] * 2


def test_the_sample_of_version_3_opens(store):
    store.load(3)
    with Ledger(store.location) as ledger:
        assert [(r.upstream, r.model, r.observed, r.state) for r in ledger.records()] == [
            ("main", "m", False, "rejected"),
            ("main", "m", False, "released"),
            ("trial", "m", True, "rejected"),
            ("plain", "m", False, "rejected"),
            (None, "m", False, "unfinished"),
        ]
        assert recover(ledger) == [(5, None), (6, 5)]


def test_processes_that_open_version_1_at_once_migrate_it_once(start, store):
    store.load(1)
    processes = [start("open_on_a_signal", store) for _ in range(2)]
    assert [each.stdout.readline() for each in processes] == ["ready\n"] * 2
    with store.locked():  # so that both see version 1 before either can change it
        for each in processes:
            print(file=each.stdin, flush=True)
        assert [each.stdout.readline() for each in processes] == ["migrating\n"] * 2
    assert [each.stdout.read() for each in processes] == ["3\n"] * 2
    check_version_1(store.location)


def test_a_process_that_is_killed_in_mid_migration_leaves_version_1_intact(start, store):
    store.load(1)
    process = start("open_and_wait", store, "2")
    assert process.stdout.readline() == "midway\n"
    process.kill()
    check_version_1(store.location)


def test_an_opener_waits_for_a_migration_that_outlasts_the_write_timeout(
    start, store, short_lock_wait, caplog
):
    store.load(1)
    migrator = start("open_and_wait", store, "2")
    assert migrator.stdout.readline() == "midway\n"
    with ThreadPoolExecutor() as executor:
        opening = executor.submit(Ledger, store.location)
        try:
            wait_until(lambda: opening.done() or "waiting up to 600 s" in caplog.text)
            assert not opening.done()
        finally:
            print(file=migrator.stdin, flush=True)
        with opening.result() as ledger:
            assert len(ledger.records()) == 3
    assert (migrator.wait(), caplog.text.count("waiting up to")) == (0, 1)


def test_the_wait_for_a_migration_times_out(start, store, short_lock_wait, monkeypatch):
    monkeypatch.setattr(engines, "MIGRATION_TIMEOUT_SECONDS", 0.8)
    store.load(1)
    assert start("open_and_wait", store, "2").stdout.readline() == "midway\n"
    with pytest.raises(LedgerError, match=r"migration from schema version 1 .* after 0\.8 s"):
        Ledger(store.location)


def test_a_read_only_file_of_version_1_is_read_as_it_is(sqlite, cli, monkeypatch):
    def read_only(engine):  # root ignores a file's mode
        address = f"file:{sqlite.location}?mode=ro"
        return sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)

    sqlite.load(1)
    monkeypatch.setattr(engines.Sqlite, "connect", read_only)
    with Ledger(sqlite.location) as ledger:
        assert [
            (each.run_id, each.call_number, each.state) for each in ledger.records()
        ] == VERSION_1
    days = json.loads(cli("ledger", "report", "--json", "--ledger", sqlite.location).stdout)
    assert sum(day["calls"] for day in days) == 3


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
@pytest.mark.parametrize(
    ("version", "added"), [(1, [(3, None), (4, None)]), (2, [(4, None), (5, 4)])]
)
def test_a_role_that_may_not_migrate_goes_on_writing_its_version(store, cli, version, added):
    store.load(version)
    store.execute(
        f"CREATE ROLE agent{version} LOGIN; "
        f"GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA public TO agent{version}"
    )
    location = store.location.replace("tester", f"agent{version}")
    with Ledger(location) as ledger:
        assert recover(ledger) == added and ledger.records()[-1].model is None
    rows = json.loads(cli("ledger", "report", "--json", "--ledger", location).stdout)
    assert sum(row["calls"] for row in rows) == 4 + version


def test_a_ledger_without_its_version_is_refused(sqlite):
    sqlite.load(1)
    sqlite.execute("DELETE FROM sse_machine_schema")
    with pytest.raises(LedgerError, match="no schema version"):
        Ledger(sqlite.location)
