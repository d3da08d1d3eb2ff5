import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from io_bindings import Client, Ledger, RunStopped
from io_bindings._records.report import _GROUPS, _RETRIES
from io_bindings.testing import Provider
from sse_machine import RouteContract
from sse_machine.testing import Turn
from tests.support import ANSWER, BODY


@pytest.fixture
def command(cli, store):
    """A route that keeps its contract twice, and then stops sending usage."""
    turns = Turn(ANSWER), *[Turn(ANSWER, marker=False)] * 2, Turn(ANSWER, cut_at_event=-2)
    with Provider(*turns, tls=True) as provider, Ledger(store.location) as ledger:
        url, context = provider.base_url, provider.ssl_context
        contracts = [RouteContract.for_route("m", url)]
        with Client(url, ssl_context=context, contracts=contracts, ledger=ledger) as client:
            for run_id in (None, "a", "a", "a"):
                client.call(BODY, run_id=run_id)
    return lambda *arguments: cli("ledger", *arguments, "--ledger", store.location)


def test_list_and_export_give_the_records(command, store, tmp_path):
    lines = command("list", "--run-id", "a").stdout.splitlines()
    assert [line.split()[3:5] for line in lines[1:]] == [
        ["1", "released"],
        ["2", "released"],
        ["3", "rejected"],
    ]
    assert command("export").stderr == "Records written to provider-records.json: 4\n"
    with Ledger(store.location) as ledger:
        records = [record.to_dict() for record in ledger.records()]
    exported = (tmp_path / "provider-records.json").read_text()
    assert json.loads(exported) == json.loads(command("list", "--json").stdout) == records


def test_report_shows_the_drift(command):
    days = json.loads(command("report", "--json").stdout)
    assert sum(day["calls"] for day in days) == 4 and sum(day["input_tokens"] for day in days) == 36
    assert (days[-1]["failures"], days[-1]["contract_checks"]) == (
        {"missing_end_marker": 1},
        {"C5": 1},
    )
    shown = command("report").stdout
    assert all(words in shown for words in ("route_contract_eof", "done_marker 1", "C5 1"))


def test_resume(command):
    assert [command("resume", "a").stdout for _ in range(2)] == [
        "The run is resumed.\n",
        "The run was not stopped.\n",
    ]
    assert command("resume", "typo").exit_code == 2


def test_list_marks_the_runs_that_are_stopped(command):
    def marks():
        return [line.endswith("a (stopped)") for line in command("list").stdout.splitlines()[1:]]

    assert marks() == [False, True, True, True]
    command("resume", "a")
    assert marks() == [False] * 4


def test_list_and_report_show_attempts(cli, store):
    busy = Turn(status=503, headers={"retry-after-ms": "1"})
    with (
        Provider(busy, busy, ANSWER, busy) as provider,
        Ledger(store.location) as ledger,
        Client(provider.base_url, ledger=ledger, retries=2) as client,
    ):
        assert [client.call(BODY).ok for _ in range(2)] == [True, False]

    def run(*arguments):
        return cli("ledger", *arguments, "--ledger", store.location).stdout

    notes = [line.partition("(retry of ")[2] for line in run("list").splitlines()[1:]]
    assert notes == ["", "1)", "1)", "", "4)", "4)"]
    days = json.loads(run("report", "--json"))
    assert [sum(day[key] for day in days) for key in ("calls", "retries", "recovered")] == [6, 4, 1]
    assert "recovered" in run("report")


def test_resume_says_what_lifts_a_stop_that_only_a_process_knows(sqlite, provider):
    with Ledger(sqlite.location) as ledger, Client(provider.base_url, ledger=ledger) as client:
        with client.stream(BODY, run_id="a") as stream, sqlite.broken(ledger, "read-only"):
            assert list(stream)[-1].failure == "record_failed"
        program = [sys.executable, "-c", "from io_bindings._cli import main; main()"]
        output = subprocess.check_output(
            [*program, "ledger", "resume", "a", "--ledger", sqlite.location], text=True
        )
        generated = " ".join(output.split())
        assert "not stopped in the ledger" in generated
        assert "Ledger.resume(run_id) in that process, or restart it" in generated
        with pytest.raises(RunStopped, match=r"calls Ledger\.resume, or is restarted"):
            client.call(BODY, run_id="a")
        assert ledger.resume("a") and client.call(BODY, run_id="a").ok


def test_a_mistyped_path_makes_no_ledger_and_an_export_never_overwrites_one(cli, tmp_path):
    assert cli("ledger", "list", "--ledger", "absent.db").exit_code == 2
    assert not list(tmp_path.iterdir())
    Ledger("l.db").close()
    assert cli("ledger", "export", "--ledger", "l.db", "--output", "l.db").exit_code == 2
    assert cli("ledger", "list", "--ledger", "l.db", "--json").stdout == "[\n]\n"


def test_another_database_is_not_taken_for_an_empty_ledger(cli, store):
    store.execute("CREATE TEMPORARY TABLE other (id INTEGER)")  # which makes an SQLite file
    for _ in range(2):  # the first has left no tables
        result = cli("ledger", "report", "--fail-above", "1", "--ledger", store.location)
        assert result.exit_code == 2 and "holds no ledger" in result.stderr


def test_the_report_reads_only_the_retries_to_count_them(tmp_path):
    Ledger(tmp_path / "calls.db").close()
    with closing(sqlite3.connect(tmp_path / "calls.db")) as connection:
        group = "upstream, model, substr(started_at, 1, 10)"
        retries, groups = (
            str(
                connection.execute(f"EXPLAIN QUERY PLAN {sql.format(group=group)}", [""]).fetchall()
            )
            for sql in (_RETRIES, _GROUPS)
        )
    assert "sse_machine_retries" in retries
    assert "sse_machine_report" in groups and "TEMP" not in groups


def age(store, call_numbers, **time):
    then = (datetime.now(UTC) - timedelta(**time)).isoformat()
    store.execute(
        f"UPDATE sse_machine_calls SET started_at = '{then}' "
        f"WHERE run_id = 'a' AND call_number IN ({call_numbers})"
    )


def test_report_shows_the_model_and_the_share_that_failed(command, store):
    def rows(*flags):
        return json.loads(command("report", "--json", *flags).stdout)

    age(store, "1, 2", hours=30)
    store.execute("DELETE FROM sse_machine_calls WHERE run_id = ''")
    old, new = rows()
    assert (old["model"], old["hour"], old["calls"], old["failed_percent"]) == ("m", None, 2, 0)
    assert rows("--since", "2h") == rows("--since", "1.2D") == [new] and new["failed"] == 1
    assert [row["hour"] in range(24) for row in rows("--by", "Hour")] == [True] * 2
    assert "100.0%" in (shown := command("report").stdout) and "#" * 10 in shown
    assert [command("report", "--fail-above", n).exit_code for n in (99.9, 100)] == [1, 0]
    for wrong in (("--since", "2"), ("--since", "9" * 20 + "d"), ("--by", "week")):
        assert command("report", *wrong).exit_code == 2


def test_prune_keeps_stops_numbers_and_calls_under_way(command, store, provider, monkeypatch):
    monkeypatch.setattr("io_bindings._records.store._PAGE_SIZE", 2)
    age(store, "1, 2, 3", days=31)
    assert command("prune", "--older-than", "30d").stdout == "Records deleted: 3\n"
    with Ledger(store.location) as ledger, Client(provider.base_url, ledger=ledger) as client:
        assert [each.run_id for each in ledger.records()] == [None]
        with pytest.raises(RunStopped):
            client.call(BODY, run_id="a")
        assert command("resume", "a").stdout == "The run is resumed.\n"
        with client.stream(BODY, run_id="a") as stream:
            assert command("prune", "--older-than", "0s").stdout == "Records deleted: 1\n"
            assert list(stream)[-1].ok
        assert [each.call_number for each in ledger.records()] == [4]


def test_any_name_of_a_model_can_be_stored(store, provider):
    with Ledger(store.location) as ledger, Client(provider.base_url, ledger=ledger) as client:
        assert client.call({"model": "\0\x1b[2J" + "é" * 9000}).ok
        assert ledger.records()[0].model == "\ufffd\ufffd[2J" + "é" * 195
