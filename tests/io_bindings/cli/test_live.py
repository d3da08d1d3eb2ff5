"""The commands that talk to a provider, or are one."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from importlib import metadata

import pytest

from io_bindings import Client, Settings
from io_bindings._cli import fuzz
from io_bindings.testing import Provider
from sse_machine import RouteContract
from sse_machine.testing import Answer, Simulation, Turn
from tests.support import ALL_DIALECTS, ANSWER, BASE_URL, BODY, CONTRACT, SECRET


def test_the_demo_shows_its_five_verdicts(cli):
    shown = cli("demo").stdout
    assert re.search(r'"/srv\n +restarted .*\n +arrived .*/srv/tmp/cache', shown)
    headlines = re.findall(r"^(RELEASED by \w+|REJECTED \(\w+\))", shown, re.MULTILINE)
    rejected = ["REJECTED (missing_end_marker)"] * 2
    assert headlines == [
        "RELEASED by done_marker",
        *rejected,
        "RELEASED by route_contract_eof",
        "RELEASED by done_marker",
    ]


@pytest.mark.parametrize("dialect", ALL_DIALECTS)
def test_call_streams_the_response_and_then_its_verdict(cli, dialect):
    with Provider(Answer("Hello \x1b[0m there", thinking="Hm")) as provider:
        flags = ["--base-url", provider.base_url, "--model", "m", "--dialect", dialect]
        result = cli("call", "Say hi", *flags, env={"SSE_MACHINE_API_KEY": SECRET})
    assert result.stdout.startswith("Hm\n\nHello \\x1b[0m there\n\nCOMPLETED by done_marker")
    [request] = provider.requests
    assert SECRET in str(request.headers) and b"Say hi" in request.content and result.exit_code == 0


@pytest.mark.parametrize("dialect", ALL_DIALECTS)
def test_call_asks_for_a_non_streaming_response_and_its_recording_replays(cli, dialect):
    with Provider(Turn(ANSWER, whole=True)) as provider:
        flags = ["--base-url", provider.base_url, "--model", "m", "--dialect", dialect]
        result = cli("call", "Go", *flags, "--whole", "--record", "call.jsonl", "--json")
    assert json.loads(result.stdout)["completion_basis"] == "whole_document"
    assert cli("replay", "call.jsonl", "--json").stdout == result.stdout


def test_call_retries_and_says_so(cli):
    truncated = Turn(Answer("First try"), marker=False, headers={"retry-after": "0"})
    with Provider(truncated, Answer("Second try")) as provider:
        flags = ["--base-url", provider.base_url, "--model", "m", "--record", "call.jsonl"]
        shown = cli("call", "Go", *flags, "--retries", "3", "--complete-text").stdout
    notice = "That attempt failed (missing_end_marker). Retrying."
    assert shown.startswith(f"First try\n\n{notice}\n\nSecond try\n\nCOMPLETED")
    replayed = json.loads(cli("replay", "call.jsonl", "--json").stdout)
    assert (replayed["text"], replayed["attempts"]) == ("Second try", 2) and "attempts" in shown


def test_fuzz_shares_many_seeds_among_processes(cli, monkeypatch):
    alone = cli("fuzz", "--runs", "30").stdout
    monkeypatch.setattr(fuzz, "_BATCH_SIZE", 8)
    assert cli("fuzz", "--runs", "30").stdout == alone and alone.endswith(" 0 failed\n")


def test_call_takes_defaults_from_settings_and_its_recording_replays(cli, system_file, tmp_path):
    (tmp_path / "request.json").write_text(json.dumps(BODY))
    with Provider(Turn(ANSWER, marker=False)) as provider:
        system_file.write_text(f"baseUrl = \"{provider.base_url}\"\nledger = '{tmp_path / 'l.db'}'")
        flags = ["--request", "request.json", "--run-id", "a", "--json"]
        (tmp_path / "call.jsonl").write_text("An older, longer file.\n" * 9999)
        result, again = (cli("call", *flags, "--record", "call.jsonl") for _ in range(2))
    assert (result.exit_code, json.loads(result.stdout)["failure"]) == (1, "missing_end_marker")
    assert cli("replay", "call.jsonl", "--json").stdout == result.stdout
    assert (again.exit_code, len(provider.requests)) == (2, 1) and "resumed" in again.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "either a prompt or --request"),
        (["Hi"], "give --model"),
        (["Hi", "--model", "m", "--run-id", "a"], "needs a ledger"),
        (["Hi", "--model", "m", "--ledger", "l.db", "--record", "./l.db"], "would overwrite"),
        (["Hi", "--model", "m"], "give --base-url"),
        (
            ["Hi", "--model", "m", "--base-url", "http://127.0.0.1:1", "--api-key-env", SECRET],
            "not set",
        ),
    ],
)
def test_a_usage_error_exits_2(cli, flags, message):
    result = cli("call", *flags)
    assert result.exit_code == 2 and message in result.stderr and SECRET not in result.stderr


BLUE = Answer(SECRET, tool_calls=[("report_colour", {"colour": SECRET})])
PROBES = {
    "a marker": (Turn(BLUE), True, "sends_done", "needs no contract"),
    "no marker": (Turn(BLUE, marker=False), True, "qualifies", "[[models.routeContractEOF]]"),
    "chunked": (Turn(BLUE, marker=False), False, "does_not_qualify", "C2 requires"),
    "no usage": (Turn(BLUE, cut_at_event=-2), True, "does_not_qualify", "C5 requires"),
    "no call": (Turn(Answer("No"), marker=False), True, "does_not_qualify", "called no tool"),
    "refused": (Turn(SECRET.encode(), status=401), True, "does_not_qualify", "HTTP 401"),
    "busy": (Turn(b"-", status=503, headers={"retry-after": "0"}), True, "does_not_qualify", "503"),
    "moved": (Turn(b"-", status=307, headers={"location": "/"}), True, "does_not_qualify", "307"),
}


@pytest.mark.parametrize("name", PROBES)
def test_probe_makes_one_request_and_gives_one_of_three_conclusions(cli, name, tmp_path):
    turn, http2, conclusion, words = PROBES[name]
    with Provider(turn, tls=True, http2=http2) as provider:
        (tmp_path / "ca.pem").write_bytes(provider.ca_pem)
        flags = ["--base-url", provider.base_url, "--model", "m", "--extra", '{"split": true}']
        plain, as_json = (
            cli("probe", *flags, *more, env={"SSL_CERT_FILE": "ca.pem"})
            for more in ([], ["--json"])
        )
    assert [each.body["split"] for each in provider.requests] == [True, True]
    assert words in plain.stdout and SECRET not in plain.stdout + as_json.stdout
    found = json.loads(as_json.stdout)
    assert (found["answer"], plain.exit_code) == (conclusion, conclusion == "does_not_qualify")
    assert all(found["checks"].values()) == bool(found["table"]) == (conclusion == "qualifies")


def test_contract_prints_a_table_that_the_system_file_takes(cli, system_file):
    odd = RouteContract.for_route('a"\\b', BASE_URL)
    tables = [
        cli("contract", "--base-url", BASE_URL, "--model", each).stdout for each in ("m", odd.model)
    ]
    system_file.write_text("".join(["# No line end", *tables]))
    assert Settings.load().contracts == (CONTRACT, odd)
    assert cli("contract", "--base-url", "http://plain.example", "--model", "m").exit_code == 2


@contextmanager
def serving(*flags):
    command = [sys.executable, "-c", "from io_bindings._cli import main; main()", "serve"]
    command += ["--port", "0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1], server.stdout
        finally:
            server.terminate()


def test_serve_without_its_terminal_event_qualifies_for_a_contract(cli):
    with serving("--no-marker", "--tls", "ca.pem") as (url, _):
        route, env = ["--base-url", url, "--model", "m"], {"SSL_CERT_FILE": "ca.pem"}
        assert "This route qualifies" in cli("probe", *route, env=env).stdout
        untrusted = cli("probe", *route).stdout
    assert "until it gives a stream: the connection" in untrusted and "C1" not in untrusted


def test_the_version_is_the_distributions(cli):
    assert cli("--version").stdout.strip() == metadata.version("sse-machine")


def test_serve_plays_a_truncation_and_tells_when_a_tool_ran():
    with (
        serving("--cut-at-event", "4", "--ending", "dirty") as (url, output),
        Client(url) as client,
    ):
        truncated = client.call(BODY)
        closing = client.call({"messages": [{"role": "tool", "tool_call_id": "call_1"}]})
        reports = [output.readline() for _ in range(2)]
    assert (truncated.failure, truncated.observation.tool_call_count, closing.text) == (
        "read_error",
        1,
        "Done.",
    )
    assert ["the agent ran a tool" in line for line in reports] == [False, True]


def test_fuzz_counts_its_runs_and_names_a_failing_seed(cli, monkeypatch):
    result = cli("fuzz", "--seed", 5, "--runs", 20)
    assert result.exit_code == 0 and re.search(r"20 runs from seed 5: .* 0 failed", result.stdout)
    monkeypatch.setattr(
        fuzz, "simulate", lambda seed: Simulation(seed, "chat", None, ("it broke",))
    )
    result = cli("fuzz", "--seed", 7, "--runs", 1)
    assert result.exit_code == 1 and "seed 7 (chat): it broke" in result.stdout
