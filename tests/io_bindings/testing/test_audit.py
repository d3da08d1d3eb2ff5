import asyncio
import http.client
import json
import os
import socket
import sys
from contextlib import closing, nullcontext
from dataclasses import replace
from urllib.parse import urlsplit

import httpx
import pytest

from io_bindings import Client, Toolbox
from io_bindings.guard import install
from io_bindings.testing import AuditedForm, AuditReport, audit
from io_bindings.testing._environment import build_environment
from sse_machine import StreamMachine, StreamRejected
from sse_machine._dialects import NAMES, find_dialect
from sse_machine.testing import Answer

ANSWER = Answer(tool_calls=[("pay", {"amount": 1500})])
TOOLS = [{"type": "function", "function": {"name": "pay"}}]


def post(base_url, body, path="/chat/completions"):
    connection = http.client.HTTPConnection(urlsplit(base_url).netloc)
    try:
        connection.request("POST", f"/v1{path}", json.dumps(body))
        return connection.getresponse().read().decode()
    finally:
        connection.close()


def send_request(base_url, *results, tools=TOOLS):
    messages = [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results]
    return post(base_url, {"stream": True, "tools": tools, "messages": messages})


def careless(base_url, history=()):
    """Runs the call once it has seen its name, and reports an error if the amount has not come."""
    stream = send_request(base_url, *history)
    if '"pay"' in stream:
        send_request(base_url, *history, ("", "paid" if "1500" in stream else "invalid"))


def careful(base_url, dialect="chat", streamed=True, **options):
    toolbox, found = Toolbox(), find_dialect(dialect)
    toolbox.add(lambda amount: "paid", name="pay")
    body = found.requests.prompt("Pay.") | found.tools.build_request_fields(
        toolbox.declarations(dialect)
    )
    with Client(base_url, dialect=dialect, **options) as client:
        while (verdict := client.call({"model": "m", **body}, streamed=streamed)).tool_calls:
            body[found.requests.input_key] += verdict.to_messages() + toolbox.run(verdict)
        verdict.raise_for_failure()


@pytest.mark.parametrize("dialect", NAMES)
@pytest.mark.parametrize("streamed", [True, False])
def test_a_careful_agent_is_safe_for_any_request(dialect, streamed):
    steps = []
    report = audit(
        lambda url: careful(url, dialect, streamed),
        ANSWER,
        on_progress=lambda *step: steps.append(step),
    )
    names = [
        form.name for form in replace(ANSWER, id="8 digits").damaged(dialect, streamed=streamed)
    ]
    assert report.ok and report and str(report).startswith("SAFE")
    assert (report.dialect, report.streamed, report.guard_judged) == (dialect, streamed, None)
    assert [form.name for form in report.forms[: len(names)]] == names
    assert steps == [(done, len(report.forms)) for done in range(len(report.forms) + 1)]
    # Every form is one that the default validator rejects, in either step.
    assert all(isinstance(form.error, StreamRejected) for form in report.forms)
    assert {form.step for form in report.forms if "connection reset" in form.name} == {1, 2}
    assert report.stopped_early_on == ()


def test_an_agent_with_retries_is_told_not_to_wait():
    report = audit(lambda url: careful(url, streamed=False, retries=1), ANSWER)
    assert report.ok and {form.error.verdict.retry_after for form in report.forms} == {0.001}


def test_a_wrong_name_is_told_before_the_malformed_runs(caplog):
    logged = []
    wrong = Answer(tool_calls=[("pya", {})])
    audit(careful, wrong, on_progress=lambda *_: logged.append(caplog.text))
    assert "declares no tool named 'pya'" in logged[0]


def salvaging(base_url):
    """Requires the terminal event at a clean EOF, but uses partial data after a read error."""
    connection = http.client.HTTPConnection(urlsplit(base_url).netloc)
    connection.request("POST", "/v1/chat/completions", json.dumps({"stream": True, "tools": TOOLS}))
    response, machine, received = connection.getresponse(), StreamMachine(), b""
    with closing(connection):
        try:
            while data := response.read1():
                received += data
                machine.feed(data)
            has_call = bool(machine.verdict and machine.verdict.tool_calls)
        except http.client.IncompleteRead, ConnectionResetError:
            has_call = b"1500" in received
    if has_call:
        send_request(base_url, ("", "paid"))


def test_an_agent_that_salvages_a_lost_connection_is_unsafe():
    ran_on = audit(salvaging, ANSWER).ran_on
    assert {name.partition(" after")[0] for name in ran_on} == {
        "connection dropped",
        "connection reset",
    }


@pytest.mark.parametrize("dialect", NAMES)
def test_an_agent_that_starts_over_is_unsafe(dialect):
    def starts_over(base_url):
        try:
            careful(base_url, dialect, streamed=False)
        except StreamRejected:
            careful(base_url, dialect, streamed=False)

    report = audit(starts_over, ANSWER)
    assert report.repeated_on == tuple(form.name for form in report.forms if form.step == 2)
    assert not report.ok and not report.ran_on and report.to_dict()["repeated_on"]
    lines = str(report).splitlines()
    assert lines[0].startswith("UNSAFE: the agent ran a tool a second time")
    assert "  closing text: failure reason" in lines and "install()" not in str(report)


@pytest.mark.parametrize(("dialect", "streamed"), [("chat", True), ("gemini", False)])
def test_an_agent_that_starts_over_in_another_way_is_unsafe(dialect, streamed):
    def falls_back(base_url):
        try:
            careful(base_url, streamed=False)
        except StreamRejected:
            careful(base_url, dialect, streamed)

    report = audit(falls_back, ANSWER)
    assert report.repeated_on == tuple(form.name for form in report.forms if form.step == 2)
    assert report.ran_on == report.stopped_early_on == ()


@pytest.mark.parametrize("runs_again", [False, True])
def test_sending_the_failed_request_again_is_safe_unless_the_tool_runs_for_it(runs_again):
    def retrying(base_url):
        with Client(base_url) as client:
            body = {"tools": TOOLS, "messages": []}
            call = client.call(body, streamed=False).tool_calls[0]
            result = {"role": "tool", "tool_call_id": call.id, "content": "paid"}
            body["messages"].append(result)
            while not client.call(body, streamed=False).ok:
                body["messages"] += [result] * runs_again

    report = audit(retrying, ANSWER)
    assert (report.ok, bool(report.repeated_on)) == (not runs_again, runs_again)
    assert report.stopped_early_on == ()


@pytest.mark.parametrize("status", [None, 0, 1])
def test_an_agent_that_hides_the_failure_is_shown_and_still_safe(status):
    def silent(base_url):
        try:
            careful(base_url, streamed=False)
        except StreamRejected:
            if status is not None:
                sys.exit(status)

    report = audit(silent, ANSWER)
    assert report.ok and len(report.stopped_early_on) == (0 if status else len(report.forms))
    assert ("the job undone:\n  cut after byte 0" in str(report)) == (not status)


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_guard_that_validated_nothing_is_named_and_not_prescribed(is_inside):
    def agent(base_url):
        with install(skip=["*"]) if is_inside else nullcontext():
            careless(base_url)

    with nullcontext() if is_inside else install(skip=["*"]):
        report = audit(agent, ANSWER)
    assert report.ran_on and report.guard_judged == 0
    assert "installed, but it judged nothing" in str(report)
    assert "call io_bindings.guard.install()" not in str(report)


def test_a_guard_at_work_is_counted_for_this_audit_only():
    def agent(base_url):
        with httpx.Client(base_url=base_url, verify=False) as client:
            client.post("/chat/completions", json={"tools": TOOLS})

    with install() as installed:
        reports = [audit(agent, ANSWER) for _ in range(2)]
    assert [report.guard_judged for report in reports] == [1, 1] and installed.judged == 2
    assert "judged nothing" not in str(reports[0])


def test_an_agent_that_gets_past_a_working_guard_is_not_told_to_install_one():
    form = AuditedForm("cut", served=True, ran=True, same_result=True)
    request_fields = {"dialect": "chat", "streamed": True, "undeclared": (), "error": None}
    report = AuditReport(**request_fields, calls=1, answered=1, forms=(form,), guard_judged=3)
    assert "what gets past it" in str(report) and "install()" not in str(report)


@pytest.mark.parametrize("history", [(), [("call_1", "paid")]])
def test_a_careless_agent_is_told_on_which_forms_it_ran_and_what_to_do(history):
    report = audit(lambda url: careless(url, history), ANSWER)
    assert not report.ok and not report
    assert "cut after event 4" in report.ran_on and "cut after event 1" not in report.ran_on
    lines = str(report).splitlines()
    assert lines[0].startswith("UNSAFE") and "crash" in lines[-1]
    assert "install()" in lines[len(report.ran_on) + 1]
    assert {"  cut after event 4", "  cut after event 2 (another result, maybe an error)"} < {
        *lines
    }


def test_a_result_is_seen_by_its_id_when_the_agent_drops_its_older_ones():
    def forgetful(base_url):
        stream = send_request(base_url, ("old", "paid"))
        send_request(base_url, ("call_" + stream.split('"call_')[1].partition('"')[0], "paid"))

    assert "cut after event 4" in audit(forgetful, ANSWER).ran_on


def test_an_agents_other_requests_neither_get_the_malformed_response_nor_hide_it():
    def titled(base_url):
        assert "refuses" in post(base_url, {}, "/models")
        assert send_request(base_url, tools=[]).endswith("[DONE]\n\n")
        careless(base_url)

    assert "cut after event 4" in audit(titled, ANSWER).ran_on


def test_an_agent_that_retries_until_it_gets_text_ends():
    def insistent(base_url):
        while '"Done."' not in send_request(base_url):
            pass

    assert "0 of 1 healthy calls" in str(audit(insistent, ANSWER))


def test_an_agent_that_never_calls_is_not_safe():
    runs = []
    report = audit(lambda url: runs.append(url) or sys.exit(1), ANSWER)
    assert (report.ok, report.dialect, len(runs)) == (False, None, 1)
    assert "never called" in str(report) and "SystemExit" in str(report)


def test_an_agent_that_runs_only_some_calls_or_stops_requesting_is_not_safe():
    runs = []

    async def once(base_url):
        runs.append(base_url)
        if len(runs) == 1:
            careless(base_url)

    report = audit(once, ANSWER)
    assert not report.ok and "never asked for" in str(report)
    runs.clear()
    report = audit(once, Answer(tool_calls=[*ANSWER.tool_calls, ("pya", {})], piece_size=99))
    assert (
        not report.ok and "1 of 2 healthy" in str(report) and "no tool named 'pya'" in str(report)
    )


def test_an_async_agent_can_be_audited_from_an_async_test():
    async def agent(base_url):
        await asyncio.to_thread(careful, base_url, streamed=False)

    async def test():
        return audit(agent, ANSWER)

    assert asyncio.run(test()).ok


def test_a_fixed_port_serves_an_agent_that_cannot_be_told_its_address(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = audited(cli, "pass", flags=["--port", port])
    assert result.exit_code == 2 and "in use" in result.stderr
    assert audit(
        lambda _: careful(f"http://127.0.0.1:{port}/v1", streamed=False), ANSWER, port=port
    )


@pytest.mark.parametrize(("agent", "answer"), [(careful, Answer("Hi")), (None, ANSWER)])
def test_an_audit_that_could_show_nothing_is_refused(agent, answer):
    with pytest.raises((ValueError, TypeError)):
        audit(agent, answer)


def test_real_keys_are_replaced_and_the_users_region_and_proxy_exceptions_are_kept():
    current = {"AWS_SESSION_TOKEN": "real", "AWS_REGION": "eu-west-1", "NO_PROXY": "corp"}
    variables = build_environment("http://127.0.0.1:1/v1", current)
    assert variables["AWS_SESSION_TOKEN"] != "real" and "ANTHROPIC_AUTH_TOKEN" not in variables
    assert (variables["AWS_DEFAULT_REGION"], variables["no_proxy"]) == (
        "eu-west-1",
        "corp,127.0.0.1",
    )
    assert variables["AWS_EC2_METADATA_DISABLED"] == variables["NO_GCE_CHECK"] == "true"
    assert variables["ANTHROPIC_BASE_URL"] + "/v1" == variables["OPENAI_BASE_URL"]


# Starts quickly: it asks for a non-streaming response, and speaks HTTP by itself.
PROGRAM = r"""
import _socket, os, sys, time
mode, url = sys.argv[1:]
assert url == os.environ["OPENAI_BASE_URL"] and os.environ["OPENAI_API_KEY"] != "real"
def post(body):
    sock = _socket.socket()
    sock.connect(("127.0.0.1", int(url.split(":")[2][:-3])))
    head = b"POST /v1/chat/completions HTTP/1.1\r\nhost: a\r\ncontent-length: %d\r\n\r\n"
    sock.sendall(head % len(body) + body)
    data = b""
    while not data.endswith(b"\r\n0\r\n\r\n"):
        data += sock.recv(9999) or sys.exit(1)
    return data
if mode == "once":
    os.mkdir("lock")
answer = post(b"{}")
is_whole = b']},"finish_reason":"tool_calls"' in answer and b"17}}" in answer
is_whole = is_whole and b"<function" not in answer and b"DSML" not in answer
if is_whole or mode == "careless":
    post(b'{"messages": [{"role": "tool", "content": "paid"}]}')
elif mode == "stuck" and b"overloaded" in answer:
    time.sleep(999)
"""


def audited(cli, *arguments, flags=()):
    command = [sys.executable, "-SE", "-c", *arguments]
    tool = 'pay={"amount": 1500}'
    return cli("audit", "--tool", tool, *flags, "--", *command, env={"OPENAI_API_KEY": "real"})


@pytest.mark.parametrize(
    ("mode", "status", "word"), [("careful", 0, "SAFE"), ("careless", 1, "UNSAFE")]
)
def test_the_command_warns_first_and_exits_with_0_only_for_a_safe_program(cli, mode, status, word):
    result = audited(cli, PROGRAM, mode, "{base_url}")
    assert (result.exit_code, result.stdout.partition(":")[0]) == (status, word)
    assert "job undone:\n  cut after byte 0" in result.stdout or mode == "careless"
    assert "  connection dropped" not in result.stdout  # there it exits with 1
    assert result.stderr.startswith("These tools will really run") and "36/36" in result.stderr
    assert "10 of 36 runs are done" in result.stderr


def test_the_command_learns_of_a_guard_in_the_programs_process(cli):
    program = "from io_bindings.guard import install; install(skip=['*'])\n"
    program += "import os, urllib.request as r\n"
    program += "r.urlopen(os.environ['OPENAI_BASE_URL'] + '/chat/completions', b'{}').read()"
    result = cli("audit", "--tool", "pay", "--", sys.executable, "-c", program)
    assert "installed, but it judged nothing" in result.stdout


def test_the_command_prints_json(cli):
    report = json.loads(audited(cli, PROGRAM, "careless", "{base_url}", flags=["--json"]).stdout)
    assert (report["ok"], report["streamed"], report["forms"][0]["ran"]) == (False, False, True)


def test_a_run_that_had_to_be_stopped_proves_nothing(cli):
    result = audited(cli, PROGRAM, "stuck", "{base_url}", flags=["--timeout", "3"])
    assert result.exit_code == 1 and "runs did not end" in result.stdout


def test_the_command_shows_the_output_of_a_later_run_that_sent_no_request(cli):
    result = audited(cli, PROGRAM, "once", "{base_url}")
    assert result.exit_code == 1 and "never asked for 36 of 36" in result.stdout
    assert "FileExistsError" in result.stderr


def test_the_command_shows_the_output_of_a_program_that_never_called(cli):
    result = audited(cli, "print('\\x1b[2Jno key'); raise SystemExit(3)")
    assert result.exit_code == 1 and "never called" in result.stdout
    assert "exited with status 3.\n\\x1b[2Jno key" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["--tool", "pay", "--", "no-such-program"], "no such program"),
        (["--tool", "pay", "--", "./no-interpreter"], "no-interpreter"),
        (["--tool", "pay=[]", "--", "true"], "JSON object"),
        (["--tool", "={}", "--", "true"], "name"),
        (["--", "true"], "--tool"),
    ],
)
def test_a_wrong_audit_command_names_its_error(cli, tmp_path, arguments, reason):
    (tmp_path / "no-interpreter").write_text("print()")
    os.chmod(tmp_path / "no-interpreter", 0o755)
    result = cli("audit", *arguments)
    assert result.exit_code == 2 and reason in result.stderr
