"""A ledger in real processes that fork, exit, are interrupted and run short of things."""

import json
import sys
from collections import Counter

import pytest

from io_bindings import Ledger
from tests.drivers import DRIVERS, wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")


def outcome(process):
    """What it printed last, once it and all its children have ended."""
    lines = process.communicate(timeout=150)[0].splitlines()
    assert process.returncode == 0
    return json.loads(lines[-1])


def states(store):
    with Ledger(store.location) as ledger:
        return Counter(record.state for record in ledger.records())


def released_runs(store):
    with Ledger(store.location) as ledger:
        return {record.run_id for record in ledger.records() if record.state == "released"}


@pytest.mark.parametrize(
    ("store", "ending"),
    [("sqlite", "close"), ("sqlite", "exit"), ("postgresql", "close")],
    indirect=["store"],
)
def test_forked_workers_lose_nothing_when_their_parent_closes_the_ledger(start, store, ending):
    outcome(start("preload_and_fork", store, ending))
    assert states(store) == {"released": 31, "rejected": 3}
    with Ledger(store.location) as ledger:
        assert [ledger.resume(f"worker {number}") for number in range(3)] == [True] * 3


def test_a_fork_in_the_middle_of_writes_harms_neither_side(start, sqlite):
    count = outcome(start("fork_under_load", sqlite))
    assert states(sqlite) == {"released": count}


def test_a_call_imports_nothing_since_a_fork_in_mid_import_would_hang_the_child(start, sqlite):
    assert outcome(start("first_calls", sqlite)) == []


def test_a_worker_writes_its_own_cancel_at_exit_and_not_its_parents(start, sqlite):
    assert outcome(start("leave_in_a_worker", sqlite)) == "released"
    assert states(sqlite) == {"released": 1, "cancelled": 1}


def test_a_stream_that_the_collector_closes_is_cancelled_without_a_deadlock(start, sqlite):
    assert outcome(start("keep_the_exception", sqlite)) == {"cancelled": 101}
    assert states(sqlite) == {"cancelled": 101}


@pytest.mark.parametrize(("backend", "awaited"), [("asyncio", "ledger"), ("trio", "name")])
def test_a_child_that_lives_on_does_not_hold_up_a_wait(start, sqlite, backend, awaited):
    process = start("fork_while_waiting", sqlite, backend, awaited)
    assert process.stdout.readline() == "open\n"
    with sqlite.locked():
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "forked\n"
    assert process.wait(60) == 0
    assert json.loads(process.stdout.read()) == [{"released": 30}, int(awaited == "name")]


def test_a_wait_takes_no_descriptor_and_running_out_is_a_verdict(start, sqlite):
    seen = outcome(start("many_calls", sqlite))
    assert seen == {"released": 801, "connect_error": 2}
    assert states(sqlite) == {"released": 801, "rejected": 2}


def test_calls_work_after_the_main_thread_and_all_is_written_at_exit(start, sqlite):
    outcome(start("outlive_the_main_thread", sqlite))
    with Ledger(sqlite.location) as ledger:
        assert {record.run_id: record.state for record in ledger.records()} == {
            "left open": "cancelled",
            "thread": "released",
            "dropped": "cancelled",
            "atexit": "released",
        }


def test_a_callback_that_raises_at_exit_is_logged_and_costs_no_record(start, sqlite):
    output = start("fail_at_exit", sqlite).communicate(timeout=150)[0]
    assert output.count("a stream failed to close at exit") == 2
    assert states(sqlite) == {"cancelled": 2}


@pytest.mark.parametrize("entry_point", ["client", "guard"])
def test_interrupts_at_random_moments_hang_nothing(start, sqlite, entry_point):
    whole = outcome(start("interrupt_at_random", sqlite, entry_point))
    stored = states(sqlite)
    assert stored["released"] >= whole and stored["cancelled"] > 100
    assert set(stored) <= {"released", "cancelled", "unfinished"}


@pytest.mark.parametrize("entry_point", ["client", "guard"])
def test_an_interrupt_at_any_line_comes_out_and_leaves_no_call_unfinished(
    start, sqlite, entry_point
):
    assert outcome(start("interrupt_each_line", sqlite, entry_point)) > 200
    assert set(states(sqlite)) == {"released", "cancelled"}


def test_no_verdict_that_was_seen_is_lost_to_a_kill(start, store):
    seen = []
    for count in (1, 10, 40):
        process = start("call_from_threads", store)
        seen += [process.stdout.readline().strip() for _ in range(count)]
        process.kill()
        seen += process.stdout.read().split()
    assert set(seen) <= released_runs(store)


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
def test_calls_go_on_after_postgresql_crashes_and_none_that_was_seen_is_lost(start, store, cluster):
    process = start("call_from_threads", store)
    seen = [process.stdout.readline().strip() for _ in range(40)]
    cluster.stop("immediate")
    cluster.start()
    before = released_runs(store)
    while seen[-1] in before:
        seen.append(process.stdout.readline().strip())
    process.kill()
    assert {*seen, *process.stdout.read().split()} <= released_runs(store)


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
def test_a_process_that_freezes_in_a_transaction_loses_its_locks(start, store, provider):
    assert start("freeze_in_a_transaction", store).stdout.readline() == "frozen\n"
    with Ledger(store.location) as ledger:
        assert DRIVERS["sync"].call(provider, ledger=ledger).ok


def test_the_guard_borrows_none_of_the_applications_threads(start, sqlite):
    assert outcome(start("beside_busy_threads", sqlite)) == [0, 0]
    assert states(sqlite) == {"released": 10}


def test_a_break_without_a_with_block_is_a_cancel(start, sqlite, provider):
    output = start("break_out", sqlite).communicate(timeout=150)[0]
    assert output == "call cancelled\n" * 3 + '["cancelled", "cancelled", "cancelled"]\n'
    wait_until(lambda: not provider.open_connections)
