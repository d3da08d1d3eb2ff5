"""`sse-machine proxy` as a process: its flags, its log, its replicas and its end."""

import inspect
import json
import os
import resource
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

from io_bindings import Ledger
from io_bindings._cli import proxy_plan, proxy_server
from io_bindings._cli.proxy import proxy as proxy_command
from io_bindings.testing import Provider
from sse_machine import Limits, Policy, RouteContract, Timeouts
from sse_machine._types.options import CallOptions
from sse_machine.testing import Answer, Turn
from tests.io_bindings.proxy.support import (
    STREAM_HEAD,
    TIMEOUT_SECONDS,
    UPGRADE_HEADERS,
    build_model_request,
    encode_http_chunk,
    get_root_url,
    read_to_end,
    read_until,
    run_proxy_command,
    send_raw_request,
    wait_until,
)
from tests.io_bindings.records.conftest import PostgresStore, cluster  # noqa: F401 - a fixture
from tests.support import ANSWER, BODY, CALLS, SECRET

TRUNCATED = Turn(Answer(tool_calls=CALLS), marker=False)
UNUSED_URL = "http://127.0.0.1:1"  # nothing is ever sent to it
RUN = {"x-sse-machine-run-id": "run-1"}
CLOSE = {"connection": "close"}


@contextmanager
def set_hangup_handler(handler):
    """A child process inherits `SIG_IGN`, which the test runner itself may have."""
    previous = signal.signal(signal.SIGHUP, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, previous)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_lets_a_stream_in_flight_finish(upstream, tmp_path, http, workers, number):
    *events, terminal_event = ANSWER.events()
    options = ("--upstream", upstream.url, "--workers", workers, "--ledger", tmp_path / "calls.db")
    with (
        set_hangup_handler(signal.SIG_DFL),
        run_proxy_command(*options) as (process, url),
        send_raw_request(url) as client,
    ):
        sock, _ = upstream.accept(b"}")
        sock.sendall(STREAM_HEAD + encode_http_chunk(b"".join(events)))
        read_until(client, b"On it")
        process.send_signal(number)
        wait_until(lambda: http.get(f"{url}/_sse_machine/ready", headers=CLOSE).status_code == 503)
        sock.sendall(encode_http_chunk(terminal_event))
        rest = read_to_end(client)
        assert process.wait(TIMEOUT_SECONDS) == 0
    assert b"remove" in rest and rest.endswith(b"[DONE]\n\n\r\n0\r\n\r\n")
    with Ledger(tmp_path / "calls.db") as ledger:
        assert [record.state for record in ledger.records()] == ["released"]


@pytest.mark.parametrize("workers", [1, 2])
def test_sighup_stays_ignored_under_nohup(http, workers):
    with (
        set_hangup_handler(signal.SIG_IGN),
        run_proxy_command("--upstream", UNUSED_URL, "--workers", workers) as (process, url),
    ):
        assert http.get(f"{url}/_sse_machine/ready").status_code == 200
        for each in (parent := psutil.Process(process.pid), *parent.children()):
            each.send_signal(signal.SIGHUP)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1.5)
        assert http.get(f"{url}/_sse_machine/ready").status_code == 200


def can_bind(url):
    with suppress(OSError), socket.create_server(("127.0.0.1", int(url.rpartition(":")[2]))):
        return True
    return False


def test_orphaned_workers_release_the_port_finish_their_streams_and_exit(upstream, tmp_path):
    *events, terminal_event = ANSWER.events()
    options = {"env": os.environ | {"TMPDIR": str(tmp_path)}, "process_group": 0}
    with (
        run_proxy_command("--upstream", upstream.url, "--workers", 2, **options) as (process, url),
        send_raw_request(url) as client,
    ):
        try:
            sock, _ = upstream.accept(b"}")
            sock.sendall(STREAM_HEAD + encode_http_chunk(b"".join(events)))
            read_until(client, b"On it")
            process.kill()
            wait_until(lambda: can_bind(url))
            sock.sendall(encode_http_chunk(terminal_event))
            assert read_to_end(client).endswith(b"[DONE]\n\n\r\n0\r\n\r\n")
            process.communicate(timeout=TIMEOUT_SECONDS)  # EOF comes when the last worker exits
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise


def test_an_upstream_that_ends_in_v1_gets_a_note():
    with run_proxy_command("--upstream", f"{UNUSED_URL}/v1/", stderr=subprocess.PIPE) as (
        process,
        _,
    ):
        assert "already ends in /v1" in process.stderr.readline()


def test_the_log_has_a_line_for_each_call_and_no_key_or_content(http):
    answer = Answer(SECRET, tool_calls=[(SECRET, {SECRET: SECRET})], piece_size=99)
    error = b'data: {"error": {"message": "%b"}}\n\n' % SECRET.encode()
    turns = answer, Turn(answer, marker=False), Turn(error), Turn(error, status=500, ending="dirty")
    body = {"model": "m", "messages": [SECRET], "stream": True}
    headers = {"authorization": SECRET, "x-sse-machine-run-id": SECRET}
    with (
        Provider(*turns) as provider,
        run_proxy_command(
            "--upstream", get_root_url(provider), "--verbose", stderr=subprocess.PIPE
        ) as started,
    ):
        process, url = started
        for path in ["/v1/chat/completions"] * 4 + [f"/{SECRET * 3}"]:
            with http.stream(
                "POST", f"{url}{path}?key={SECRET}", json=body, headers=headers
            ) as response:
                response.status_code == 500 or response.read()
        http.get(f"{url}/{SECRET}", headers=UPGRADE_HEADERS)
        with send_raw_request(url, f"{SECRET} \0: {SECRET}\r\n".encode()) as client:
            assert read_to_end(client).startswith(b"HTTP/1.1 400")
        process.terminate()
        output, log = process.communicate(timeout=TIMEOUT_SECONDS)
    assert SECRET not in output + log
    assert [" ".join(line.split()[2:5]) for line in log.splitlines()] == [
        "INFO call released:",
        *["WARNING call rejected:"] * 3,
        "WARNING a request",
        "WARNING Invalid HTTP",
    ]


def test_a_run_that_one_replica_stops_is_stopped_in_all(http, cluster, cli):  # noqa: F811
    location = PostgresStore(cluster).location
    with Provider(TRUNCATED, ANSWER) as provider:
        options = ("--upstream", get_root_url(provider), "--ledger", location)
        with run_proxy_command(*options) as (_, one), run_proxy_command(*options) as (_, two):
            assert http.post(**build_model_request(one), headers=RUN).status_code == 502
            refused = http.post(**build_model_request(two), headers=RUN)
            assert (refused.json()["error"]["code"], len(provider.requests)) == ("run_stopped", 1)
            assert cli("ledger", "resume", "run-1", "--ledger", location).exit_code == 0
            assert b"remove" in http.post(**build_model_request(two), headers=RUN).content


@pytest.fixture
def start_proxy(cli, host, monkeypatch):
    """Runs the command here, and puts what a worker would build on the tests' own server."""
    ledgers, addresses = [], []

    def serve(plan, listener):
        ledgers.append(proxy_server.open_ledger(plan))
        addresses.append(listener.getsockname()[:2])
        host.app = proxy_server.build(plan, ledgers[-1])

    def start_proxy(*arguments):
        result = cli("proxy", "--listen", "0", *arguments)
        assert result.output == "Listening at http://{}:{}\n".format(*addresses[-1])
        assert addresses[-1][0] == "127.0.0.1"
        return host.url

    monkeypatch.setattr(proxy_server, "serve", serve)
    yield start_proxy
    wait_until(lambda: not host.in_flight)
    for ledger in filter(None, ledgers):
        ledger.close()


UNCONFIRMED_TEXT = Turn(Answer("Half"), marker=False)
TOKEN_LIMITED = Answer("Half", hit_token_limit=True)


@pytest.mark.parametrize(
    ("flags", "turns", "by_default", "with_flags"),
    [
        (["--retries", 1], [TRUNCATED, ANSWER], b"missing_end_marker", b"remove"),
        (["--hold", "all"], [Turn(ANSWER, marker=False)], b"On it", b"missing_end_marker"),
        (["--strict"], [UNCONFIRMED_TEXT], b"Half", b"missing_end_marker"),
        (["--complete-text"], [TOKEN_LIMITED], b"[DONE]", b"truncated_by_provider"),
    ],
)
def test_each_flag_has_its_effect(
    start_proxy, http, quick_retries, flags, turns, by_default, with_flags
):
    contents = []
    for given in ([], flags):
        with Provider(*turns) as provider:
            url = start_proxy("--upstream", get_root_url(provider), *given)
            contents.append(http.post(**build_model_request(url)).content)
    assert by_default in contents[0] and with_flags in contents[1]
    assert with_flags not in contents[0] or by_default not in contents[1]


def test_named_upstreams_and_the_unjudged_flag(start_proxy, http):
    with Provider(ANSWER) as provider:
        named = (f"--upstream=a={UNUSED_URL}", f"--upstream=b={get_root_url(provider)}")
        url = start_proxy(*named, "--unjudged", "refuse")
        assert b"remove" in http.post(**build_model_request(f"{url}/b")).content
        assert http.post(f"{url}/b/generate", json=BODY).json()["error"]["code"] == "unjudged"


def test_only_the_named_failures_stop_a_run(start_proxy, http):
    with Provider(Turn(status=429), TRUNCATED) as provider:
        ledger = ("--ledger", "calls.db", "--stop-on", "missing_end_marker")
        request = build_model_request(start_proxy("--upstream", get_root_url(provider), *ledger))
        assert [http.post(**request, headers=RUN).status_code for _ in "123"] == [429, 502, 400]


def test_the_settings_give_contracts_timeouts_and_the_ledger(
    start_proxy, http, system_file, tmp_path, monkeypatch
):
    body = {**BODY, "stream": True, "stream_options": {"include_usage": True}}
    with Provider(TRUNCATED, Turn(b"", ending="stall"), tls=True) as provider:
        (tmp_path / "ca.pem").write_bytes(provider.ca_pem)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        digest = RouteContract.for_route("m", provider.base_url).identity_sha256
        settings = (
            f"ledger = {json.dumps(str(tmp_path / 'calls.db'))}\n[[models.routeContractEOF]]\n"
            f'model = "m"\nbaseUrl = "{provider.base_url}"\nidentitySha256 = "{digest}"\n'
        )
        for timeouts in ("", "[timeouts]\nidle = 0.05"):
            system_file.write_text(settings + timeouts)
            url = start_proxy("--upstream", get_root_url(provider))
            http.post(f"{url}/v1/chat/completions", json=body)
    with Ledger(tmp_path / "calls.db") as ledger:
        assert [each.failure or each.state for each in ledger.records()] == ["released", "timeout"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--upstream", "b=" + UNUSED_URL], "each needs its own name"),
        (["--listen", "127.0.0.1"], "HOST:PORT"),
        (["--listen", "127.0.0.1:65536"], "HOST:PORT"),
        (["--hold", "some"], "hold must be"),
        (["--unjudged", "block"], "unjudged must be"),
        (["--stop-on", "timeout"], "needs a ledger"),
        (["--stop-on", "boredom", "--ledger", "calls.db"], "the failures are"),
    ],
)
def test_an_invalid_flag_is_named_before_listening(cli, arguments, expected_message):
    result = cli("proxy", "--upstream", UNUSED_URL, *arguments)
    assert (result.exit_code, expected_message in result.output) == (2, True)


def test_a_port_in_use_is_named(cli, upstream):
    result = cli(
        "proxy", "--upstream", UNUSED_URL, "--listen", upstream.url.removeprefix("http://")
    )
    assert (result.exit_code, "in use" in result.output) == (2, True)


def test_without_the_extra_the_error_names_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    result = cli("proxy", "--upstream", UNUSED_URL)
    assert (result.exit_code, ".[proxy]" in result.output) == (2, True)


def test_by_default_it_listens_on_loopback(cli):
    assert "127.0.0.1:8787" in cli("proxy", "--help").output


def test_a_drain_refuses_new_calls_and_is_bounded(upstream, http, tmp_path):
    options = ("--upstream", upstream.url, "--drain-seconds", 1, "--ledger", tmp_path / "calls.db")
    with run_proxy_command(*options) as (process, url), send_raw_request(url) as begun:
        upstream.accept(b"}")[0].sendall(
            STREAM_HEAD + encode_http_chunk(b"".join(ANSWER.events()[:-1]))
        )
        read_until(begun, b"On it")
        with send_raw_request(url) as waiting:
            upstream.accept(b"}")
            process.terminate()
            wait_until(lambda: http.get(f"{url}/_sse_machine/ready").status_code == 503)
            refused = http.post(**build_model_request(url))
            assert "draining" in refused.text and refused.headers["connection"] == "close"
            assert read_to_end(waiting).startswith(b"HTTP/1.1 503")
        assert not read_to_end(begun).endswith(encode_http_chunk(b""))
        assert process.wait(TIMEOUT_SECONDS) == 0
    with Ledger(tmp_path / "calls.db") as ledger:
        assert [record.state for record in ledger.records()] == ["cancelled"] * 2


BATCHED_SPANS = """
import os
import resource
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
spans = export.ConsoleSpanExporter(out=open("spans", "a"), formatter=lambda span: span.name + "\\n")
tracers = TracerProvider(shutdown_on_exit=False)
tracers.add_span_processor(export.BatchSpanProcessor(spans, schedule_delay_millis=600_000))
trace.set_tracer_provider(tracers)
"""


def test_workers_sum_their_metrics_log_json_and_flush_their_telemetry(http, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(BATCHED_SPANS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), os.pathsep)
    flags = ("--workers", 2, "--log-format", "json", "--upstream")
    with (
        Provider(TRUNCATED) as provider,
        run_proxy_command(
            *flags, f"a={get_root_url(provider)}", cwd=tmp_path, stderr=subprocess.PIPE
        ) as started,
    ):
        process, url = started
        for _ in range(10):
            http.post(**build_model_request(f"{url}/a"), headers=CLOSE)
        for _ in range(4):
            scraped = http.get(f"{url}/_sse_machine/metrics", headers=CLOSE).text
            assert 'model="m",state="rejected",upstream="a"} 10.0' in scraped
        process.terminate()
        lines = [
            json.loads(line)
            for line in process.communicate(timeout=TIMEOUT_SECONDS)[1].splitlines()
        ]
    assert [(each["message"], each["sse_machine.upstream"]) for each in lines] == [
        ("call rejected", "a")
    ] * 10
    assert ((tmp_path / "spans").read_text(), process.returncode) == ("chat m\n" * 10, 0)


def test_it_starts_with_no_home_directory(start_proxy, monkeypatch):
    def raise_key_error(_):
        raise KeyError

    for name in ("HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", raise_key_error)
    assert start_proxy("--upstream", UNUSED_URL)


@pytest.fixture
def load_plan(cli, tmp_path, monkeypatch):
    """Return the plan for a config file and flags, or the command's error message."""

    def load_plan(text, *flags):
        plans = []
        monkeypatch.setattr(proxy_server, "serve", lambda plan, listener: plans.append(plan))
        (tmp_path / "etc").mkdir(exist_ok=True)
        (tmp_path / "etc/proxy.toml").write_bytes(text.encode())
        result = cli("proxy", "--listen", "0", "--config", "etc/proxy.toml", *flags)
        assert result.exit_code == (0 if plans else 2)
        return plans[0] if plans else result.output

    return load_plan


CONFIG = f"""
retries = 1
observe = true
complete-text = true
max-calls = 9
ledger = "calls.db"
stop-on = "none"

[upstreams.a]
url = "{UNUSED_URL}"

[upstreams.B]
url = "{UNUSED_URL}/b"
retries = 3
correct = true
hold = "thinking"
observe = false
unjudged = "pass"
policy = {{ require_answer = true, require_complete_text = false }}
timeouts = {{ idle = 7, progress = inf }}
"""


def test_an_upstreams_table_overrides_the_file_and_a_flag_over_both(load_plan):
    plan = load_plan(CONFIG)
    assert (plan.max_calls, plan.ledger, plan.stop_on) == (9, "etc/calls.db", [])
    a, b = (each.options for each in plan.upstreams.values())
    assert a == CallOptions(retries=1, observe=True, policy=Policy(require_complete_text=True))
    assert b == CallOptions(
        retries=3,
        correct=True,
        hold="thinking",
        unjudged="pass",
        policy=Policy(require_answer=True),
        timeouts=Timeouts(idle=7, progress=float("inf")),
    )
    flags = ("--retries", 0, "--no-observe", "--complete-text", "--upstream", f"B={UNUSED_URL}/c")
    upstreams = load_plan(CONFIG, *flags).upstreams
    a, b = (each.options for each in upstreams.values())
    assert (a.retries, a.observe, b.retries, b.hold) == (0, False, 0, "thinking")
    assert upstreams["B"].url.endswith("/c")
    assert b.policy.require_complete_text and b.policy.require_answer
    assert list(load_plan(CONFIG, "--upstream", UNUSED_URL).upstreams) == [""]


def test_limits_come_from_the_top_of_the_file_and_from_an_upstreams_table(load_plan):
    text = f"""
        no-parsed-calls = true
        limits = {{ tool-calls = 3, depth = 20 }}
        upstreams.a = {{ url = "{UNUSED_URL}" }}
        upstreams.b = {{ url = "{UNUSED_URL}", limits = {{ depth = 9 }} }}
    """
    a, b = (each.options for each in load_plan(text).upstreams.values())
    assert (a.limits, b.limits) == (Limits(tool_calls=3, depth=20), Limits(tool_calls=3, depth=9))
    assert a.policy == Policy(require_parsed_calls=False)


def test_a_config_file_with_a_bom_crlf_and_mixed_case_is_equivalent(load_plan):
    messy = "\ufeff" + CONFIG.replace("\n", "\r\n\r\n").replace("max-calls", "Max_Calls")
    assert load_plan(messy.replace('"thinking"', '"Thinking"')) == load_plan(CONFIG)


def test_every_flag_is_a_key_of_the_config_file():
    flags = set(inspect.signature(proxy_command).parameters) - {"context", "config"}
    assert flags == proxy_plan._FILE_KEYS.keys() - {"upstreams", "policy", "limits", "timeouts"}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("retrys = 1", "unknown key retrys: did you mean retries?"),
        ("[[models.routeContractEOF]]", "only in the system settings file"),
        ("[limits]\nevent_bytes = 0", "limits.event_bytes: it must be a positive integer"),
        ("[upstreams.a.limits]\nevents = 2", "unknown key upstreams.a.limits.events"),
        ('url = "x"', "put it in [upstreams.NAME]"),
        ("[upstreams.a]\nworkers = 2", "upstreams.a.workers: put it at the top"),
        ("[upstreams.a.timeouts]\nread = 2", "unknown key upstreams.a.timeouts.read"),
        ("[upstreams.a.timeouts]\nidle = 0", "a positive number of seconds"),
        ("[upstreams.a]\nretries = 1", "[upstreams.a] needs url"),
        ('upstreams.a = "x"', "needs a name and a table"),
        ('upstream = "x"\n[upstreams.a]', "needs a name too"),
        ('observe = "false"', "true or false"),
        ("max-calls = 1\nmax_calls = 2", "twice"),
        ("workers = 0", "a positive integer"),
        ("workers = ", "not valid TOML"),
        ('log-format = "xml"', "one of: text, json"),
        (f'upstream = "{UNUSED_URL}"\nstop-on = ["none", "timeout"]', "combined with a failure"),
        ("", "give --upstream"),
    ],
)
def test_an_error_in_the_config_file_is_named(load_plan, text, expected_message):
    assert expected_message in load_plan(text)


def test_a_missing_config_file_is_an_error(cli):
    assert cli("proxy", "--upstream", UNUSED_URL, "--config", "absent.toml").exit_code == 2


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_running_out_of_descriptors_is_a_503_that_names_the_cause(http, host):
    with run_proxy_command("--upstream", f"http://{host}:1") as (process, url):
        http.get(f"{url}/_sse_machine/health")  # while a connection can still be made
        limits = resource.prlimit(process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        responses = [
            http.post(**build_model_request(url, "messages")),
            http.get(f"{url}/v1/models"),
        ]
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, limits)
        assert http.post(**build_model_request(url)).status_code == 502
    for response in responses:
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        assert "no file descriptor left" in response.text
